//! Records that a client writes and reads back.

use std::collections::HashMap;

use kafka_protocol::records::Compression;
use serde_json::{Value, json};

use super::driver::Record;
use super::feature::codec_name;
use super::stored::{self, Batch};
use super::trial::{Trial, numbered};
use crate::support::batches::{edited, offsets};

fn there_and_back(trial: &mut Trial, producer: Value, records: &[Record]) -> Vec<Batch> {
    let batches = trial.produce(producer, records);
    trial.consume(json!({}), &stored::records(&batches));
    batches
}

/// With one that spans many blocks of a codec and many TLS records.
fn assorted() -> Vec<Record> {
    let mut records = numbered(0..90, 3);
    records[10].key = None;
    records[20].value = Some("žluťoučký kůň 🐎 ".repeat(30));
    records[30].value = Some((0..12_000).map(|number| format!("{number} in a long value ")).collect());
    records
}

pub fn round_trip(mut trial: Trial) {
    let mut records = assorted();
    records[40].value = None;
    there_and_back(&mut trial, json!({}), &records);
}

pub fn compressed(mut trial: Trial, codec: Compression) {
    for batch in there_and_back(&mut trial, json!({"compression.type": codec_name(codec)}), &assorted()) {
        assert_eq!(batch.header.compression, codec, "{:?}", batch.header);
    }
}

pub fn headers(mut trial: Trial) {
    let mut records = numbered(0..6, 1);
    let header = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    records[1].headers = vec![header("trace", "7f3a")];
    records[2].headers = vec![header("zebra", "first"), header("empty", ""), header("název", "kůň")];
    records[4].headers = vec![header("long", &"header ".repeat(300))];
    there_and_back(&mut trial, json!({}), &records);
}

pub fn secured(mut trial: Trial, mechanism: &str) {
    trial.common = trial.settings(trial.deployment.secure(mechanism));
    there_and_back(&mut trial, json!({}), &assorted());
}

pub fn idempotence(mut trial: Trial) {
    let batches = there_and_back(&mut trial, json!({"enable.idempotence": true}), &numbered(0..60, 2));
    let mut next_sequences = HashMap::new();
    for Batch { header, records, .. } in &batches {
        assert!(header.producer_id >= 0 && header.producer_epoch >= 0, "{header:?}");
        let next = next_sequences.entry((records[0].partition, header.producer_id, header.producer_epoch)).or_insert(0);
        assert_eq!(header.base_sequence, *next, "{header:?}");
        *next += header.record_count;
    }

    // As if the answer to the client's last batch had been lost.
    let (last, mut leader) = (&batches.last().unwrap().bytes, trial.cluster.leader(&trial.name, 1));
    assert_eq!(leader.append(&trial.name, 1, edited(last, |bytes| bytes[..8].fill(0))), offsets(last).start);
    assert_eq!(leader.list_offset(&trial.name, 1, -1).offset, offsets(last).end);
}

pub fn time_lookup(mut trial: Trial) {
    let mut records = numbered(0..8, 1);
    // In neither round is the last record the latest.
    for (record, seconds) in records.iter_mut().zip([10, 20, 40, 30, 50, 80, 60, 70]) {
        record.timestamp += seconds * 1000;
    }
    let stored = stored::records(&trial.produce(json!({}), &records));
    let time = |index: usize| stored[index].timestamp;
    for timestamp in [time(0) - 1, time(1), time(3) + 1, time(2) + 1, time(7) + 1, time(5) + 3_600_000] {
        let request = json!({"settings": trial.common, "topic": trial.name, "timestamp": timestamp});
        let found = trial.driver.call("offset_at", request).as_i64().unwrap();
        match stored.iter().find(|it| it.timestamp >= timestamp) {
            Some(first) => assert_eq!(found, first.offset, "at {timestamp}"),
            // Some clients then look up the end.
            None => assert!([-1, stored.len() as i64].contains(&found), "{found} is after the last record"),
        }
    }
}
