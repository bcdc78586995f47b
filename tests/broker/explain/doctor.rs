//! What the doctor finds in real clusters, and that its fixes help.

use rcgen::{CertificateParams, KeyPair};

use super::*;
use crate::support::certificates::{Authority, Issued};
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::{consumer_heartbeat_request, delete_records_request};

/// Each as one line. How full this machine's disk is, is not for a test to say.
#[track_caller]
fn findings(cli: &Cli) -> Vec<String> {
    let (status, output, errors) = cli.run("doctor --json");
    let all: Vec<Value> = serde_json::from_str(&output).expect(&errors);
    assert_eq!(status, if all.is_empty() { 0 } else { 4 });
    let line = |it: &Value| ["kind", "subject", "evidence", "fix"].map(|field| it[field].as_str().unwrap()).join(" | ");
    all.iter().filter(|it| it["kind"] != "filling-disk").map(line).collect()
}

/// It finds just these, each with all of its parts.
#[track_caller]
fn finds(cli: &Cli, expected: &[&[&str]]) {
    let found = findings(cli);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found.iter().zip(expected).for_each(|(line, parts)| has(line, parts));
}

#[test]
fn a_healthy_cluster_has_no_findings_until_replicas_and_leaders_go_astray() {
    let mut cluster = Cluster::start(3, &STEADY);
    let cli = Cli::of(&cluster[1]);
    let is_well = || eventually("all is well", || findings(&cli).is_empty().then_some(()));
    cluster.create_topic("t", 9, &[]);
    cli.feed("produce t -K :", String::from_iter((0..300).map(|number| format!("{}:x\n", number % 50))));
    assert_eq!(cli.text("consume t -g g -e").lines().count(), 300);
    cluster.settle();
    finds(&cli, &[]);

    cli.text("topics create lone -p 1 -r 1");
    cluster.partition_when("lone", "it is known", |_| true);
    finds(&cli, &[&["single-replica | topic lone", "`ottla topics alter lone --replication-factor 3`"]]);
    cli.text("topics alter lone --replication-factor 3");
    is_well();

    cluster[3].stop();
    cluster.settle();
    has(
        &findings(&cli).join("\n"),
        &["under-replicated | topic t | Partition(s) 0, 1, 2, 3, 4 and 4 more lack broker(s) 3"],
    );
    has(&cli.rows("cluster status").join("\n"), &["\n3 down "]);
    cluster.restart_all();
    finds(&cli, &[&["uneven-leaders", "broker 3 leads 0", "`ottla cluster balance`"]]);
    cli.text("cluster balance");
    is_well();
}

#[test]
fn idle_members_range_skew_and_a_rebalance_loop_are_found() {
    let broker = Broker::start(&[]);
    let (cli, client) = (Cli::of(&broker), &mut broker.connect());
    ["t", "u"].iter().for_each(|name| _ = client.create_topic(name, 1, &[]));
    let _alone = range_group(&broker, "alone", &["a"], &["t", "u"]);
    finds(&cli, &[]);
    let _crowded = range_group(&broker, "crowded", &["a", "b"], &["t"]);
    let _skewed = range_group(&broker, "skewed", &["a", "b"], &["t", "u"]);
    (0..6).for_each(|_| _ = cli.text("consume t -g job -e"));
    client.find_coordinator("restless");
    for topic in ["t", "u"].repeat(6) {
        assert_eq!(client.call(&consumer_heartbeat_request("restless", "m", 0, &[topic]), 1).error_code, 0);
    }
    let restless =
        ["rebalance-loop | group restless", "12 rebalances in 10 minutes", "\"test-m\" changed its subscription"];
    let crowded = ["idle-members | group crowded | 1 of 2 members have no partition: b."];
    let skewed = ["range-skew | group skewed", "one member 2 partitions and another 0", "cooperative-sticky"];
    finds(&cli, &[&restless, &crowded, &skewed]);
    has(
        &cli.run("doctor").1,
        &["URGENT group restless: rebalance-loop\n", "advice group crowded", "\n  Fix: Run fewer"],
    );
}

#[test]
fn a_hot_partition_and_a_key_that_two_hashes_split_are_found() {
    let broker = Broker::start(&[]);
    let cli = Cli::of(&broker);
    cli.feed("produce even --partitioner round-robin", "x\n".repeat(40_000));
    cli.feed("produce keyed -k alice", "x");
    cli.feed("produce sticky", "x\n".repeat(20_000));
    finds(&cli, &[]);
    cli.feed("produce hot -p 2 -k big", "x\n".repeat(10_000));
    cli.feed("produce keyed -k alice --partitioner crc32", "x");
    let split = ["split-key | topic keyed | Key \"alice\"", "1 (by Java's murmur2)", "3 (by librdkafka's CRC-32)"];
    finds(&cli, &[&["hot-partition | topic hot | Partition 2 of 4 took 10000"], &split]);
}

#[test]
fn records_that_a_group_loses_and_a_stuck_transaction_are_found() {
    let broker = Broker::start(&[]);
    let (cli, client) = (Cli::of(&broker), &mut broker.connect());
    let old = || timed([(now_ms() - 9 * 3_600_000, "old")]);
    client.create_topic("t", 1, &[("retention.ms", "36000000")]);
    client.create_topic("held", 1, &[]);
    (0..3).for_each(|_| _ = client.append("t", 0, old()));
    commit(&broker, "done", "t", 3);
    finds(&cli, &[]);

    commit(&broker, "late", "t", 0);
    commit(&broker, "slow", "t", 2);
    assert_eq!(client.call(&delete_records_request("t", 2), 2).topics[0].partitions[0].error_code, 0);
    assert_eq!(Transactional::init(client, "p", NEW, 600_000).send(client, "held", 0, &old()), 0);
    let late = ["retention-risk | group late | t-0 has lost 2 unread records"];
    let slow = ["retention-risk | group slow", "keeps them for 36000 s"];
    // Its record is old, but it is not.
    finds(&cli, &[&late, &slow]);
    finds(
        &cli.with("--stuck-after 0s"),
        &[&late, &slow, &["stuck-transaction | topic held", "partition 0 at offset 0"]],
    );
}

#[test]
fn an_advertised_address_that_cannot_be_reached_is_found() {
    let [nobody] = free_addresses();
    let broker = Broker::start(&[&format!("advertised.listeners=PLAINTEXT://{nobody}")]);
    finds(&Cli::of(&broker), &[&["unreachable-address | broker 1", &nobody, "advertised.listeners"]]);
    has(&Cli::of(&broker).rows("cluster status")[2], &[&format!("1 unreachable {nobody}")]);
}

#[test]
fn a_certificate_that_expires_soon_is_found() {
    let (authority, mut broker) = (Authority::new(), Broker::prepare(Product::Ottla, &[]));
    let keys = authority.equip(broker.home.path(), "node", &[&broker.address]);
    broker.configure(&["listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT", &keys]);
    broker.access.tls = authority.client(None);
    let mut broker = broker.started();
    let cli = Cli::of(&broker).with(&format!("--tls-ca {}/ca.pem", broker.home.path().display()));
    finds(&cli, &[]);

    let mut parameters = CertificateParams::new([broker.address.rsplit_once(':').unwrap().0.to_owned()]).unwrap();
    parameters.not_after = (std::time::SystemTime::now() + Duration::from_hours(5 * 24 + 12)).into();
    let key = KeyPair::generate().unwrap();
    let issued = Issued { certificate: parameters.signed_by(&key, &authority.0).unwrap(), key };
    broker.stop();
    std::fs::write(broker.home.path().join("node.pem"), issued.pem()).unwrap();
    broker.restart();
    finds(&cli, &[&["expiring-certificate | broker 1", "listener PLAINTEXT expires in 5 day(s)"]]);
}
