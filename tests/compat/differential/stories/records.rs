use std::io::Write;

use serde_json::{Value, json};

use super::super::codec::decode_batch;
use super::{Run, TIMEOUT_MS, Topic, batch, with};
use crate::support::batches::{self, HEADER_BYTES};

const GZIP: u8 = 1;
const ZSTD: u8 = 4;

fn compressed(time_ms: i64, codec: u8) -> Value {
    let plain = batches::timed([(time_ms, "c"), (time_ms + 20, "d"), (time_ms + 10, "e")]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&plain[HEADER_BYTES..]).unwrap();
    let body = if codec == GZIP { gzip.finish() } else { zstd::encode_all(&plain[HEADER_BYTES..], 0) };
    decode_batch(&batches::with_body(&plain, codec, &body.unwrap())).unwrap()
}

pub fn round_trip(run: &mut Run<'_>) {
    let (topic, time) = (Topic::create(run, "records", 2, &[]), run.time_ms);
    run.ask("ListOffsets", topic.list_offsets(0, -3));
    run.ask("Produce", topic.produce(0, batch(time, &["a", "b"])));
    run.ask("Produce", with(&topic.produce(0, compressed(time + 100, GZIP)), json!({"Acks": 0})));
    run.ask("Produce", topic.produce(0, batch(time + 50, &["f"])));
    run.ask("Produce", topic.produce(1, compressed(time, ZSTD)));
    for offsets in [&[(0, 0)][..], &[(0, 3), (1, 0)], &[(0, 6)], &[(0, 7), (2, 0)]] {
        run.ask("Fetch", topic.fetch(offsets));
    }
    run.ask("Fetch", with(&topic.fetch(&[(0, 0), (1, 0)]), json!({"MaxBytes": 1, "IsolationLevel": 1})));
    run.ask("Fetch", Topic::unknown(run).fetch(&[(0, 0)]));
    for timestamp in [-1, -2, -3, -4, -5, -6, 0, time + 5, time + 105, time + 121] {
        run.ask("ListOffsets", topic.list_offsets(0, timestamp));
    }
    for (partition, epoch) in [(0, 0), (0, 1), (2, 0)] {
        let partitions = json!([{"Partition": partition, "LeaderEpoch": epoch}]);
        run.ask(
            "OffsetForLeaderEpoch",
            json!({"ReplicaId": -1, "Topics": [{"Topic": topic.name, "Partitions": partitions}]}),
        );
    }
    for offset in [3, 1, 9, -1] {
        let topics = json!([{"Name": topic.name, "Partitions": [{"PartitionIndex": 0, "Offset": offset}]}]);
        run.ask("DeleteRecords", json!({"Topics": topics, "TimeoutMs": TIMEOUT_MS}));
        run.ask("Fetch", topic.fetch(&[(0, 2)]));
        run.ask("ListOffsets", topic.list_offsets(0, time));
    }
    run.ask("Produce", topic.produce(0, batch(time, &["g"])));
}

pub fn refused(run: &mut Run<'_>) {
    let strict =
        [("cleanup.policy", "compact"), ("max.message.bytes", "200"), ("message.timestamp.before.max.ms", "3600000")];
    let (topic, time) = (Topic::create(run, "strict", 1, &strict), run.time_ms);
    let keyless = decode_batch(&batches::timed([(time, "a")])).unwrap();
    let sent = [keyless, batch(time, &[&"large".repeat(50)]), batch(1000, &["old"]), batch(2 * time, &["early"])];
    let good = batch(time, &["a", "b"]);
    let changes =
        [json!({"IsIntact": false}), json!({"Magic": 1}), json!({"Attributes": 32}), json!({"RecordCount": 3})];
    for batch in sent.into_iter().chain(changes.map(|it| with(&good, it))) {
        run.ask("Produce", topic.produce(0, batch));
    }
    let internal = run.ask_exactly("Metadata", 12, json!({"Topics": [{"Name": "__consumer_offsets"}]}));
    let internal = Topic { name: "__consumer_offsets".to_owned(), id: internal["Topics"][0]["TopicId"].clone() };
    for request in [
        topic.produce(1, good.clone()),
        Topic::unknown(run).produce(0, good.clone()),
        internal.produce(0, good.clone()),
    ] {
        run.ask("Produce", request.clone());
        run.ask("Produce", with(&request, json!({"Acks": 0})));
    }
    run.ask("Produce", with(&topic.produce(0, good.clone()), json!({"Acks": 2})));
    let records = json!([{"Name": topic.name, "Partitions": [{"PartitionIndex": 0, "Offset": -1}]}]);
    run.ask("DeleteRecords", json!({"Topics": records, "TimeoutMs": TIMEOUT_MS}));
    run.ask("Fetch", topic.fetch(&[(0, 0)]));
    let stamped = Topic::create(run, "stamped", 1, &[("message.timestamp.type", "LogAppendTime")]);
    run.ask("Produce", stamped.produce(0, good));
    run.ask("Fetch", stamped.fetch(&[(0, 0)]));
    run.ask("ListOffsets", stamped.list_offsets(0, time + 5));
}

pub fn idempotence(run: &mut Run<'_>) {
    let topic = Topic::create(run, "once", 2, &[]);
    let id = run.ask("InitProducerId", json!({"TransactionalId": null}))["ProducerId"].clone();
    let sent = [
        (0, 0),
        (0, 0),
        (0, 2),
        (0, 6),
        (0, 1),
        (0, 4),
        (0, 6),
        (0, 8),
        (0, 10),
        (0, 0),
        (0, 2),
        (1, 12),
        (1, 0),
        (0, 12),
    ];
    for (epoch, sequence) in sent {
        let producer = json!({"ProducerId": id, "ProducerEpoch": epoch, "BaseSequence": sequence});
        run.ask("Produce", topic.produce(0, with(&batch(run.time_ms, &["a", "b"]), producer)));
    }
    run.ask("DescribeProducers", topic.describe_producers());
    run.ask("DescribeProducers", Topic::unknown(run).describe_producers());
    run.ask("Fetch", topic.fetch(&[(0, 10)]));
    run.ask("InitProducerId", json!({"TransactionalId": null, "ProducerId": id, "ProducerEpoch": 1}));
}

pub fn sessions(run: &mut Run<'_>) {
    let topic = Topic::create(run, "session", 3, &[]);
    run.ask("Produce", topic.produce(0, batch(run.time_ms, &["a"])));
    let id = run.ask("Fetch", with(&topic.fetch(&[(0, 0), (1, 0)]), json!({"SessionEpoch": 0})))["SessionId"].clone();
    let step = |epoch: i32, request: Value| with(&request, json!({"SessionId": id, "SessionEpoch": epoch}));
    run.ask("Fetch", step(1, topic.fetch(&[(0, 1)])));
    run.ask("Produce", topic.produce(1, batch(run.time_ms, &["b"])));
    run.ask("Fetch", step(2, json!({})));
    run.ask("Fetch", step(2, json!({})));
    let forgotten = json!({"ForgottenTopicsData": [{"Topic": topic.name, "TopicId": topic.id, "Partitions": [1]}]});
    run.ask("Fetch", step(3, with(&topic.fetch(&[(2, 0)]), forgotten)));
    run.ask("DeleteTopics", topic.delete());
    run.ask("Fetch", step(4, json!({})));
    run.ask("Fetch", step(-1, json!({})));
    run.ask("Fetch", step(5, json!({})));
}
