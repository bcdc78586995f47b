//! A node that holds some of everything, and the directory of it that is kept in `tests/data`.
//!
//! That directory was written with the clock two centuries ahead, so nothing in it expires. For a new format, add
//! another beside it:
//!
//! ```sh
//! cargo test --test broker --no-run
//! OTTLA_KEEP_DATA=$PWD/tests/data/format-N faketime --exclude-monotonic -f +200y \
//!     target/debug/deps/broker-* todays_directory
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use super::{committed_records, committed_values};
use crate::groups::Member;
use crate::recovery::{copy_dir, edit};
use crate::security::quotas::set_quota_request;
use crate::security::{READ, TOPIC, acl, set_password_request};
use crate::support::batches::{batch, keyed, sequenced};
use crate::support::eventually;
use crate::support::process::{Broker, Product, files_in, ottla};
use crate::support::security::{AUTHORIZER, secured};
use crate::support::transactions::{NEW, OLD, Transactional, patiently};
use crate::support::wire::*;
use crate::{consumer_groups, error};

/// The newest. Format 1 held less, and has a test of its own.
const FORMAT: u16 = 3;
const TIMEOUT_MS: i32 = 900_000;
const TABLE: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("delete.retention.ms", "9000000000000"), ("max.compaction.lag.ms", "1")];
/// The first that a cluster hands out.
const IDEMPOTENT: i64 = 0;

pub fn prepare() -> Broker {
    let settings = [
        AUTHORIZER,
        "offsets.topic.num.partitions=1\ntransaction.state.log.num.partitions=1",
        "log.cleaner.backoff.ms=10\nlog.reserve.bytes=0",
        "group.consumer.session.timeout.ms=600000\ngroup.consumer.max.session.timeout.ms=600000",
    ];
    secured(Product::Ottla, "SASL_PLAINTEXT", &settings)
}

fn nth(sequence: i32) -> bytes::Bytes {
    sequenced(&batch([format!("n{sequence}")]), IDEMPOTENT, 0, sequence)
}

fn send(producer: &mut Transactional, client: &mut Connection, value: &str) {
    assert_eq!([producer.add(client, "ledger"), producer.send(client, "ledger", 0, &batch([value]))], [0, 0]);
}

fn commit_in(producer: &Transactional, client: &mut Connection, offset: i64) {
    assert_eq!(patiently(|| (client.call(&producer.add_offsets_request("etl"), 3).error_code, ())).0, 0);
    assert_eq!(client.call(&producer.commit_request("etl", "t", offset), 3).topics[0].partitions[0].error_code, 0);
}

/// Returns it killed, so that there is a journal besides the checkpoint, and a metadata log besides the snapshot.
pub fn written() -> Broker {
    let mut broker = prepare();
    let launch = |broker: &mut Broker| {
        let mut command = broker.command();
        command.envs(std::env::vars().filter(|(name, _)| name == "LD_PRELOAD" || name.contains("FAKETIME")));
        broker.launch(command);
        broker.connect()
    };
    let client = &mut launch(&mut broker);
    client.create_topic("t", 2, &[("retention.ms", "-1"), ("index.interval.bytes", "1")]);
    client.create_topic("ledger", 1, &[("retention.ms", "-1")]);
    client.create_topic("table", 1, &TABLE);
    client.create_topic("gone", 1, &[]);
    client.delete_topic("gone");
    assert_eq!(client.init_producer_id(5), IDEMPOTENT);
    (0..2).for_each(|sequence| _ = client.append("t", 0, nth(sequence)));
    for pair in [("a", Some("old")), ("b", Some("old")), ("a", Some("new")), ("b", None)] {
        client.append("table", 0, keyed([pair]));
    }
    eventually("it is compacted", || (committed_records(client, "table", 4).len() == 2).then_some(()));

    let member = Member::alone(client, "classic");
    let epoch = consumer_groups::join(client, "modern", "m");
    for (group, id, generation, offset) in
        [("classic", member.id, member.generation, 1), ("modern", text("m"), epoch, 2)]
    {
        let request = commit_request(group, "t", 0, offset).with_member_id(id);
        let answer = client.call(&request.with_generation_id_or_member_epoch(generation), 9);
        assert_eq!(answer.topics[0].partitions[0].error_code, 0);
    }
    let [mut done, mut open] =
        [("done", NEW), ("open", OLD)].map(|(name, versions)| Transactional::init(client, name, versions, TIMEOUT_MS));
    for (value, commits, end) in [("committed", true, 2), ("aborted", false, 4)] {
        send(&mut done, client, value);
        commit_in(&done, client, end);
        assert_eq!(done.end(client, commits), 0);
        committed_records(client, "ledger", end);
    }
    send(&mut open, client, "open");

    client.call(&set_password_request("carol", 1, "carol-secret"), 0);
    client.call(&CreateAclsRequest::default().with_creations(vec![acl("carol", READ, TOPIC, "t")]), 3);
    for rate in 1..=260 {
        client
            .call(&set_quota_request(&[("user", Some("carol"))], "consumer_byte_rate", Some(f64::from(rate) * 1e6)), 1);
    }
    eventually("there is a snapshot", || broker.data.join("ottla.metadata.snapshot").exists().then_some(()));
    broker.stop();

    let client = &mut launch(&mut broker);
    client.call(&set_password_request("dave", 2, "dave-secret"), 0);
    client.call(&CreateAclsRequest::default().with_creations(vec![acl("dave", READ, TOPIC, "ledger")]), 3);
    client.append("t", 0, nth(2));
    client.append("t", 1, batch(["journaled"]));
    client.find_coordinator("etl");
    commit_in(&open, client, 3);
    broker.kill();
    broker
}

fn settings_of(client: &mut Connection, topic: &str) -> BTreeMap<String, String> {
    let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let own = client.call(&request, 4).results.remove(0).configs.into_iter().filter(|it| it.config_source == 1);
    own.map(|it| (it.name.to_string(), it.value.unwrap().to_string())).collect()
}

fn check_topics(client: &mut Connection) {
    let all = MetadataRequest::default().with_topics(None);
    let topics = eventually("all partitions are led", || {
        Some(client.call(&all, 12).topics)
            .filter(|all| all.iter().flat_map(|it| &it.partitions).all(|it| it.leader_id == 1))
    });
    let topics = Vec::from_iter(topics.iter().map(|it| (it.name.as_ref().unwrap().as_str(), it.partitions.len())));
    assert_eq!(topics, [("__consumer_offsets", 1), ("__transaction_state", 1), ("ledger", 1), ("t", 2), ("table", 1)]);
    let owned =
        |settings: &[(&str, &str)]| settings.iter().map(|(key, it)| (key.to_string(), it.to_string())).collect();
    assert_eq!(settings_of(client, "t"), owned(&[("index.interval.bytes", "1"), ("retention.ms", "-1")]));
    assert_eq!(settings_of(client, "table"), owned(&TABLE));
    assert_eq!(committed_values(client, "table", 4), ["2:new", "3:"]);
    assert_eq!([client.values("t", 0), client.values("t", 1)].concat(), ["n0", "n1", "n2", "journaled"]);
    assert_eq!([0, 1, 2].map(|retried| client.append("t", 0, nth(retried))), [0, 1, 2]);
    assert_eq!(error(client.produce("t", 0, nth(4)).error_code), "OutOfOrderSequenceNumber");
    assert!(client.append("t", 0, nth(3)) == 3 && client.init_producer_id(5) >= 1000);
}

fn check_groups(client: &mut Connection) {
    client.find_coordinator("classic");
    assert_eq!(["classic", "modern", "etl"].map(|group| client.committed(group, "t", 0)), [1, 2, 2]);
    let classic = client.call(&DescribeGroupsRequest::default().with_groups(vec![text("classic")]), 5).groups.remove(0);
    assert!(classic.group_state.as_str() == "Stable" && classic.members[0].member_assignment == "everything");
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("modern")]);
    let member = client.call(&request, 0).groups.remove(0).members.remove(0);
    assert_eq!((member.member_id.as_str(), &member.assignment.topic_partitions[0].partitions[..]), ("m", &[0, 1][..]));
}

fn check_transactions(client: &mut Connection) {
    assert_eq!(committed_values(client, "ledger", 4), ["0:committed"]);
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("done"), text("open")]);
    let states =
        patiently(|| Some(client.call(&request, 0).transaction_states).map(|it| (it[0].error_code, it)).unwrap()).1;
    assert_eq!([0, 1].map(|index| states[index].transaction_state.as_str()), ["CompleteAbort", "Ongoing"]);
    let (id, epoch) = (states[1].producer_id, states[1].producer_epoch);
    assert_eq!(Transactional { name: "open".to_owned(), id, epoch, sequence: 1, versions: OLD }.end(client, true), 0);
    assert_eq!(committed_values(client, "ledger", 6), ["0:committed", "4:open"]);
    eventually("its offset counts", || (client.committed("etl", "t", 0) == 3).then_some(()));
}

fn check_rights(broker: &Broker) {
    let may_read = |user: &str, password: &str, hash: &str, topic: &str| {
        let login = ["--user", user, "--password", password, "--sasl-mechanism", &format!("SCRAM-SHA-{hash}")];
        let command =
            ottla().args(["consume", topic, "--from-start", "--to-end", "-b", &broker.address]).args(login).output();
        command.unwrap().status.success()
    };
    assert!(may_read("carol", "carol-secret", "256", "t") && may_read("dave", "dave-secret", "512", "ledger"));
    assert!(!may_read("carol", "carol-secret", "256", "ledger") && !may_read("carol", "wrong", "256", "t"));
    let quotas = broker.connect().call(&DescribeClientQuotasRequest::default(), 1).entries.unwrap();
    let quotas =
        quotas.iter().map(|it| (it.entity[0].entity_name.as_deref(), it.values[0].key.as_str(), it.values[0].value));
    assert_eq!(Vec::from_iter(quotas), [(Some("carol"), "consumer_byte_rate", 260e6)]);
}

/// Checks that a running node holds all that `written` gave it, and goes on from there.
pub fn check(broker: &Broker) {
    let client = &mut broker.connect();
    check_topics(client);
    check_groups(client);
    check_transactions(client);
    check_rights(broker);
}

pub fn copy_of(dir: &Path) -> Broker {
    let broker = prepare();
    copy_dir(dir, &broker.data);
    broker
}

fn kept(format: u16) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/format-{format}"))
}

#[test]
fn a_directory_of_each_format_opens_whole() {
    for format in 2..=FORMAT {
        let mut broker = copy_of(&kept(format)).started();
        // What it has made of the directory must open too.
        broker.kill();
        check(&broker.started());
    }
}

#[test]
fn damage_to_any_file_is_named_or_costs_nothing() {
    let original = &kept(FORMAT);
    let files = files_in(original).into_iter().chain(files_in(&original.join("t-0")));
    let files = files.filter(|path| path.is_file() && path.metadata().unwrap().len() > 0);
    for (file, is_cut) in files.flat_map(|file| [(file.clone(), false), (file, true)]) {
        let name = file.strip_prefix(original).unwrap().to_str().unwrap();
        let mut broker = copy_of(original);
        edit(&broker.data.join(name), |bytes| match bytes.len() / 2 {
            half if is_cut => bytes.truncate(half),
            half => bytes[half.min(40)] ^= 1,
        });
        broker.spawn(broker.command());
        eventually("it has started or ended", || {
            (broker.exit_status().is_some() || broker.log().contains("is ready")).then_some(())
        });
        println!("{name}, {}", if is_cut { "cut" } else { "flipped" });
        if ![&format!("{name} is damaged"), "t-0 is labelled with"].iter().any(|it| broker.log().contains(it)) {
            assert!(broker.has_process());
            check(&broker);
        }
    }
}

#[test]
fn todays_directory_opens_whole() {
    let broker = written();
    match std::env::var_os("OTTLA_KEEP_DATA") {
        Some(kept) => keep(&broker, kept.as_ref()),
        None => check(&copy_of(&broker.data).started()),
    }
}

fn keep(broker: &Broker, kept: &Path) {
    copy_dir(&broker.data, kept);
    ["ottla.lock", "ottla.reserve"].iter().for_each(|name| _ = fs::remove_file(kept.join(name)));
    // A journal is filled ahead of its frames, with zeros. One block of them is room enough.
    for name in ["ottla.journal.0", "ottla.journal.1"] {
        edit(&kept.join(name), |it| {
            it.truncate(it.iter().rposition(|byte| *byte != 0).unwrap_or(0).next_multiple_of(4096) + 4096)
        });
    }
}
