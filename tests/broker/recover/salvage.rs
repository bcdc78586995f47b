//! Damaged logs that have no other copy.

use std::fs;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, TopicPartitionList};
use serde_json::{Value, json};

use super::restore::append;
use super::{committed_values, execute, has, look, run, stored};
use crate::cluster::{PATIENT, topic_on};
use crate::error;
use crate::recovery::edit;
use crate::support::batches::{batch, offsets, sequenced, split, timed};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::{Broker, ottla};
use crate::support::transactions::{OLD, Transactional};
use crate::support::wire::reassign_request;

/// Changes each batch of a partition's first segment that starts at one of these offsets. Returns the file.
fn damage(node: &Broker, partition: &str, at: &[i64], change: impl Fn(&mut [u8])) -> Vec<u8> {
    edit(&node.files(partition, "log")[0], |bytes| {
        let mut position = 0;
        for batch in split(&bytes.clone()) {
            if at.contains(&offsets(batch).start) {
                change(&mut bytes[position..position + batch.len()]);
            }
            position += batch.len();
        }
    })
}

fn flip(batch: &mut [u8]) {
    batch[batch.len() - 2] ^= 1;
}

fn wipe(batch: &mut [u8]) {
    batch.fill(0);
}

fn gaps(log: &Value) -> Vec<[i64; 2]> {
    let gaps = log["gaps"].as_array().unwrap().iter();
    gaps.map(|gap| ["start", "end"].map(|bound| gap["offsets"][bound].as_i64().unwrap())).collect()
}

/// The offsets that librdkafka reads of partition 0, up to and including `last`.
fn offsets_read(broker: &Broker, last: i64) -> Vec<i64> {
    let consumer: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", &broker.address).set("group.id", "unused").create().unwrap();
    let (mut partitions, mut read) = (TopicPartitionList::new(), Vec::new());
    partitions.add_partition_offset("t", 0, rdkafka::Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    eventually("all is read", || {
        read.extend(consumer.poll(Duration::from_millis(20)).map(|record| record.unwrap().offset()));
        (read.last() == Some(&last)).then_some(())
    });
    read
}

#[test]
fn intact_batches_keep_their_offsets_and_the_original_is_kept() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[("retention.ms", "-1")]);
    let producer = client.init_producer_id(5);
    let nth = |n: i32| sequenced(&timed([(1_700_000_000_000 + 1000 * i64::from(n), "x"); 2]), producer, 0, 2 * n);
    (0..8).for_each(|n| _ = client.append("t", 0, nth(n)));
    client.append("t", 1, batch(["other"]));
    broker.stop();
    has(&look(&broker, "salvage", 0), &["No log is damaged."]);
    damage(&broker, "t-0", &[2, 14], flip);
    let original = damage(&broker, "t-0", &[6, 8], wipe);
    broker.restart();
    assert_eq!(error(broker.connect().fetch("t", 0, 0).error_code), "KafkaStorageError");
    broker.kill();

    let report = look(&broker, "salvage", 4);
    let first = "lost: offsets 2-3, after 2023-11-14T22:13:20.000Z, before 2023-11-14T22:13:22.000Z";
    has(&report, &["t-0 is damaged", first, "offsets 6-9", "offsets 14-15", "add --execute"]);
    has(&look(&broker, "salvage --partition t-1 --execute", 0), &["No log is damaged."]);
    let logs = execute(&broker, "salvage");
    assert_eq!((gaps(&logs[0]), &logs[1]), (vec![[2, 4], [6, 10], [14, 16]], &Value::Null));
    assert!(fs::read(logs[0]["originals"][0].as_str().unwrap()).unwrap() == original);
    has(&look(&broker, "salvage --execute", 0), &["No log is damaged."]);
    assert!(ottla().args(["log", "verify"]).arg(&broker.data).output().unwrap().status.success());

    broker.restart();
    let mut client = broker.connect();
    assert_eq!([6, 8].map(|n| client.append("t", 0, nth(n))), [12, 16], "the producer is remembered");
    assert_eq!(client.list_offset("t", 0, 1_700_000_003_000).offset, 10);
    broker.kill();
    broker.restart();
    assert_eq!(offsets_read(&broker, 17), [0, 1, 4, 5, 10, 11, 12, 13, 16, 17]);
    assert_eq!(broker.connect().values("t", 1), ["other"]);
}

#[test]
fn missing_segments_and_directories_keep_their_offsets() {
    let mut broker = Broker::start(&["log.index.size.max.bytes=4"]);
    broker.connect().create_topic("t", 2, &[]);
    (0..8).for_each(|n| _ = broker.connect().append("t", n % 2, batch(["x"])));
    broker.stop();
    fs::remove_file(&broker.files("t-0", "log")[1]).and_then(|()| fs::remove_dir_all(broker.data.join("t-1"))).unwrap();
    let logs = execute(&broker, "salvage");
    assert_eq!((gaps(&logs[0]), gaps(&logs[1]).len(), &logs[0]["originals"]), (vec![[1, 2]], 4, &json!([])));
    broker.restart();
    assert_eq!(committed_values(&mut broker.connect(), "t", 4), ["0:x", "2:x", "3:x"]);
    assert_eq!(broker.connect().append("t", 1, batch(["x"])), 4);
}

/// The journal has only the place of a large batch, and not its offsets.
#[test]
fn after_a_crash_no_offset_of_a_lost_tail_is_used_again() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    client.append("t", 0, batch(["first"]));
    eventually("it is written", || fs::metadata(broker.files("t-0", "log").first()?).ok().filter(|it| it.len() > 0));
    client.append("t", 0, batch(vec![[7; 1000]; 300]));
    broker.kill();
    edit(&broker.files("t-0", "log")[0], |bytes| bytes.truncate(80));
    let [start, end] = gaps(&execute(&broker, "salvage")[0])[0];
    broker.restart();
    let next = broker.connect().append("t", 0, batch(["next"]));
    assert!(start == 1 && end >= 301 && next >= end);
    assert_eq!(offsets_read(&broker, next), [0, next]);
}

#[test]
fn transactions_keep_their_outcomes_though_their_markers_are_lost() {
    let mut broker = Broker::start(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let mut producer = Transactional::init(client, "id", OLD, 900_000);
    for (value, outcome) in [("yes", Some(true)), ("no", Some(false)), ("again", Some(true)), ("open", None)] {
        assert_eq!([producer.add(client, "t"), producer.send(client, "t", 0, &batch([value]))], [0, 0]);
        outcome.inspect(|commits| assert_eq!(producer.end(client, *commits), 0));
    }
    client.append("t", 0, batch(["lost"]));
    broker.stop();
    damage(&broker, "t-0", &[1, 3, 5, 7], wipe);
    let report = look(&broker, "salvage", 4);
    has(&report, &["at offset 0 had committed", "at offset 2 was aborted", "at offset 4 had committed"]);
    assert_eq!(execute(&broker, "salvage")[0]["transactions"].as_array().unwrap().len(), 3);

    broker.restart();
    let client = &mut broker.connect();
    assert_eq!(committed_values(client, "t", 6), ["0:yes", "4:again"]);
    assert_eq!(producer.end(client, true), 0);
    assert_eq!(committed_values(client, "t", 9), ["0:yes", "4:again", "6:open"]);
    assert_eq!(offsets_read(&broker, 6), [0, 4, 6]);
}

#[test]
fn the_internal_topics_go_on_from_what_is_left() {
    let mut broker = stored::written().started();
    broker.connect().find_coordinator("g");
    (1..=2).for_each(|offset| assert_eq!(broker.connect().commit("g", "t", 0, offset), 0));
    broker.stop();
    let segment = fs::read(&broker.files("__consumer_offsets-0", "log")[0]).unwrap();
    let markers = split(&segment).filter(|batch| batch[22] & 0x20 != 0);
    let lost = Vec::from_iter(markers.chain(split(&segment).last()).map(|batch| offsets(batch).start));
    damage(&broker, "__consumer_offsets-0", &lost, flip);
    damage(&broker, "__transaction_state-0", &[0], flip);
    has(
        &look(&broker, "salvage", 4),
        &["Groups may fall back to earlier offsets", "Restart the transactional producers"],
    );
    execute(&broker, "salvage");
    broker.restart();
    stored::check(&broker);
    assert_eq!(broker.connect().committed("g", "t", 0), 1);
}

#[test]
fn a_log_with_a_copy_elsewhere_is_left_alone_and_a_salvaged_one_can_be_replicated() {
    let mut cluster = Cluster::start(3, &PATIENT);
    for (topic, replicas) in [("t", &[1][..]), ("copied", &[2, 1, 3])] {
        topic_on(&cluster, topic, replicas, &[]);
        cluster.settle();
        ["a", "b", "c"].iter().for_each(|value| append(&cluster, topic, value));
    }
    cluster.compare_replicas("copied");
    cluster[1].stop();
    damage(&cluster[1], "t-0", &[1], flip);
    let damaged = damage(&cluster[1], "copied-0", &[1], flip);
    let (status, report) = run(&cluster[1].data, "salvage --execute");
    has(&report, &["t-0 is salvaged", "copied-0 is damaged", "left alone, since node(s) 2,3 had it in sync"]);
    assert!(status == 4 && fs::read(&cluster[1].files("copied-0", "log")[0]).unwrap() == damaged);
    assert_eq!(gaps(&execute(&cluster[1], "salvage --force --partition copied-0")[0]), [[1, 2]]);

    cluster.restart_all();
    cluster.ask("it moves", &reassign_request("t", 0, Some(&[2])), 1, Some);
    cluster.partition_when("t", "it has moved", |it| it.leader_id == 2);
    assert_eq!(committed_values(&mut cluster.leader("t", 0), "t", 3), ["0:a", "2:c"]);
}
