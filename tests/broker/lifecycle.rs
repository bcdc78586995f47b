//! Retention, compaction, deleted records, and settings that change while the broker runs.

use std::process::Command;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rdkafka::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::error;
use crate::librdkafka::{client, read_to_end};
use crate::support::batches::{batch, keyed, now_ms, timed};
use crate::support::process::{Broker, Product};
use crate::support::wire::*;
use crate::support::{PATIENCE, eventually};

pub const EAGER: [&str; 2] = ["log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50"];
pub const COMPACTED: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "50"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "50"),
];

pub fn start_of(client: &mut Connection, topic: &str) -> i64 {
    client.list_offset(topic, 0, -2).offset
}

pub fn delete_records(client: &mut Connection, topic: &str, offset: i64) -> Result<i64, String> {
    let answer = client.call(&delete_records_request(topic, offset), 2).topics.remove(0).partitions.remove(0);
    (answer.error_code == 0).then_some(answer.low_watermark).ok_or(error(answer.error_code))
}

#[test]
fn old_and_surplus_segments_go_and_offsets_are_never_reused() {
    let mut broker = Broker::start(&EAGER);
    let client = &mut broker.connect();
    client.create_topic("time", 1, &[("retention.ms", "3600000"), ("segment.ms", "60000")]);
    for hours in [3, 2, 0] {
        client.append("time", 0, timed([(now_ms() - hours * 3_600_000, "x")]));
    }
    client.create_topic("size", 1, &[("retention.bytes", "1500000"), ("segment.bytes", "1048576")]);
    (0..5).for_each(|_| _ = client.append("size", 0, batch([vec![0; 600_000]])));
    eventually("segments go", || (["time", "size"].map(|topic| start_of(client, topic)) == [2, 2]).then_some(()));
    assert_eq!(error(client.fetch("time", 0, 1).error_code), "OffsetOutOfRange");

    assert_eq!(client.call(&alter_topic_request("size", "retention.ms", 0, "0"), 1).responses[0].error_code, 0);
    eventually("the files go", || broker.files("size-0", "log").is_empty().then_some(()));
    broker.kill();
    broker.restart();
    let client = &mut broker.connect();
    assert_eq!((start_of(client, "size"), client.append("size", 0, batch(["x"])), start_of(client, "time")), (5, 5, 2));
}

#[test]
fn deleted_records_are_gone_for_every_kind_of_read_and_after_a_kill() {
    let mut broker = Broker::like_kafka(&[]);
    let (client, now) = (&mut broker.connect(), now_ms());
    client.create_topic("t", 1, &[]);
    client.create_topic("compacted", 1, &COMPACTED[..1]);
    client.append("t", 0, timed([(now, "a"), (now, "b"), (now, "c")]));
    let results = [("t", 4), ("t", -5), ("none", 0), ("compacted", 0), ("t", 2), ("t", 1)]
        .map(|(topic, offset)| delete_records(client, topic, offset));
    let refusals = ["OffsetOutOfRange", "OffsetOutOfRange", "UnknownTopicOrPartition", "PolicyViolation"]
        .map(|it| Err(it.to_owned()));
    assert_eq!((&results[..4], &results[4..]), (&refusals[..], &[Ok(2), Ok(2)][..]));
    if broker.product == Product::Ottla {
        broker.kill();
        broker.restart();
    }
    let client = &mut broker.connect();
    assert_eq!(
        (error(client.fetch("t", 0, 1).error_code), client.fetch("t", 0, 2).log_start_offset),
        ("OffsetOutOfRange".to_owned(), 2)
    );
    assert_eq!((client.list_offset("t", 0, 0).offset, delete_records(client, "t", -1)), (2, Ok(3)));
}

#[tokio::test]
async fn librdkafka_reads_what_compaction_leaves_in_each_codec_that_a_topic_asks_for() {
    let broker = Broker::start(&EAGER);
    let producer: FutureProducer =
        client(&broker, &[("compression.type", "gzip"), ("enable.idempotence", "true")]).create().unwrap();
    for (id, codec) in (0..).zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"]) {
        broker.connect().create_topic(codec, 1, &[&COMPACTED[..], &[("compression.type", codec)]].concat());
        for round in 0..3 {
            // The last round writes only the even keys, and deletes the first.
            let deliveries = (0..100).filter(|key| round < 2 || key % 2 == 0).map(|key| {
                let (name, value) =
                    (format!("{key:02}"), (round < 2 || key > 0).then(|| round.to_string().repeat(200)));
                producer
                    .send_result(FutureRecord { payload: value.as_ref(), ..FutureRecord::to(codec).key(&name) })
                    .unwrap()
            });
            for delivery in deliveries.collect::<Vec<_>>() {
                delivery.await.unwrap().unwrap();
            }
        }
        let expected = (1..100).step_by(2).map(|key| (100 + key, b'1')).chain((1..50).map(|place| (200 + place, b'2')));
        let expected: Vec<_> = expected.map(|(offset, value)| (offset, Some(value))).collect();
        eventually("it is compacted", || {
            let records = read_to_end(&broker.address, codec, 1);
            records
                .iter()
                .map(|it| (it.offset(), it.payload().map(|it| it[199])))
                .eq(expected.iter().copied())
                .then_some(())
        });
        assert_eq!(broker.connect().fetch(codec, 0, 249).records.unwrap()[22] & 7, id);
    }
    producer.send(FutureRecord::<(), _>::to("lz4").payload("no key"), PATIENCE).await.unwrap_err();
}

#[test]
fn the_offsets_topic_is_compacted_and_loads_again() {
    let mut broker =
        Broker::start(&[EAGER[1], "offsets.topic.num.partitions=1", "offsets.topic.segment.bytes=1048576"]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("g");
    assert_eq!(client.commit("early", "t", 0, 7), 0);
    for offset in 0..1000 {
        let mut request = commit_request("g", "t", 0, offset);
        request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4000).into());
        assert_eq!(client.call(&request, 8).topics[0].partitions[0].error_code, 0);
    }
    let size = |broker: &Broker| {
        broker.files("__consumer_offsets-0", "log").iter().flat_map(|it| it.metadata()).map(|it| it.len()).sum::<u64>()
    };
    eventually("it has shrunk", || (broker.log().contains("compacted") && size(&broker) < 1_200_000).then_some(()));
    broker.kill();
    broker.restart();
    assert_eq!(["early", "g"].map(|group| broker.connect().committed(group, "t", 0)), [7, 999]);
}

#[test]
fn a_brokers_defaults_for_topics_change_while_it_runs() {
    let mut broker = Broker::start(&["message.max.bytes=5000"]);
    broker.connect().create_topic("t", 1, &[]);
    let alter = |broker: &Broker, name, key, operation, value| {
        let mut request = alter_topic_request(name, key, operation, value);
        request.resources[0].resource_type = 4;
        let answer = broker.connect().call(&request, 1).responses.remove(0);
        format!("{} {}", error(answer.error_code), answer.error_message.unwrap_or_default())
    };
    let fits = |broker: &Broker| {
        [500, 1500, 3000]
            .map(|size| broker.connect().produce("t", 0, keyed([("k", Some(vec![0; size]))])).error_code == 0)
    };
    assert_eq!(
        (alter(&broker, "", "message.max.bytes", 0, "2000"), fits(&broker)),
        ("None ".to_owned(), [true, true, false])
    );
    alter(&broker, "1", "message.max.bytes", 0, "1000");
    broker.kill();
    broker.restart();
    assert_eq!(fits(&broker), [true, false, false]);
    let resource = DescribeConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_configuration_keys(Some(vec![text("max.message.bytes")]))]);
    let synonyms =
        broker.connect().call(&request.with_include_synonyms(true), 4).results.remove(0).configs.remove(0).synonyms;
    let synonyms: Vec<_> = synonyms.iter().map(|it| (it.source, it.value.as_deref().unwrap())).collect();
    assert_eq!(synonyms, [(2, "1000"), (3, "2000"), (4, "5000"), (5, "1048588")]);
    ["1", ""].into_iter().for_each(|name| _ = alter(&broker, name, "message.max.bytes", 1, ""));
    assert_eq!(fits(&broker), [true; 3]);

    alter(&broker, "", "log.cleaner.max.compaction.lag.ms", 0, "10");
    let refusals = [
        ("", "message.max.bytes", "lots", "expected a whole number"),
        ("", "message.max.byte", "1", "did you mean message.max.bytes?"),
        ("", "node.id", "2", "cannot be changed while the broker runs"),
        ("", "log.cleaner.min.compaction.lag.ms", "20", "above max.compaction.lag.ms"),
        ("1", "min.insync.replicas", "2", "only for all brokers"),
    ];
    for (name, key, value, cause) in refusals {
        let answer = alter(&broker, name, key, 0, value);
        let code = if key == "node.id" { "InvalidRequest" } else { "InvalidConfig" };
        assert!(answer.starts_with(code) && answer.contains(cause), "{answer}");
    }
}

#[test]
#[ignore = "needs root on Linux: make test-power-cut"]
fn a_full_disk_refuses_writes_until_retention_deletion_or_another_program_frees_space() {
    let (disk, mut broker) = (
        crate::crashes::LoopDisk::of_size("200M"),
        Broker::prepare(Product::Ottla, &["log.segment.bytes=4194304", "log.journal.bytes=4000000"]),
    );
    disk.hold(&mut broker, "data");
    broker.restart();
    let client = &mut broker.connect();
    client.find_coordinator("g");
    eventually("there is a reserve", || broker.data.join("ottla.reserve").metadata().ok().filter(|it| it.len() > 0));
    let write = |client: &mut Connection, topic| error(client.produce(topic, 0, batch([vec![7; 100_000]])).error_code);
    let fill = |client: &mut Connection, topic| {
        client.create_topic(topic, 1, &[]);
        let stored = (0..).take_while(|_| write(client, topic) == "None").count();
        let is_whole = client.list_offset(topic, 0, -1).offset == stored as i64
            && (stored == 0 || client.values(topic, 0).len() == stored);
        assert!(is_whole && write(client, topic) == "KafkaStorageError" && client.commit("g", topic, 0, 1) == 0);
    };
    let recover =
        |client: &mut Connection| eventually("it takes writes", || (write(client, "small") == "None").then_some(()));
    client.create_topic("small", 1, &[]);

    fill(client, "retained");
    client.call(&alter_topic_request("retained", "retention.bytes", 0, "1"), 1);
    recover(client);
    fill(client, "deleted");
    broker.kill();
    broker.restart();
    let client = &mut broker.connect();
    client.delete_topic("deleted");
    eventually("the space is free", || {
        (!broker.data.join("deleted-0").exists() && broker.log().contains("has space again")).then_some(())
    });
    recover(client);

    let other = broker.data.with_file_name("other");
    Command::new("dd").args(["if=/dev/zero", "bs=1M", &format!("of={}", other.display())]).output().unwrap();
    fill(client, "crowded");
    std::fs::remove_file(other).unwrap();
    recover(client);
}
