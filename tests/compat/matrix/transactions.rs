//! Transactions that commit and abort, with and without a group's offsets.

use serde_json::{Value, json};

use super::driver::Record;
use super::stored::{self, Batch};
use super::trial::{Trial, numbered};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::wire::{BY_NAME, fetch_request};

/// The keys of the markers.
const ABORT: &str = "\0\0\0\0";
const COMMIT: &str = "\0\0\0\x01";

fn producer_settings(trial: &Trial) -> Value {
    trial.settings(json!({"transactional.id": trial.name, "enable.idempotence": true}))
}

/// Waits for a partition's transactions to end in these ways, and returns the records of each.
fn ended(cluster: &Cluster, topic: &str, partition: i32, commits: &[bool]) -> Vec<Vec<Record>> {
    let batches = eventually("the markers are written", || {
        let batches = stored::batches(cluster, topic, partition);
        (batches.iter().filter(|it| it.header.control).count() >= commits.len()).then_some(batches)
    });
    let transactions: Vec<&[Batch]> = batches.split_inclusive(|it| it.header.control).collect();
    assert_eq!(transactions.len(), commits.len());
    let mut aborted = Vec::new();
    for (batches, &commit) in transactions.iter().zip(commits) {
        let (first, marker) = (&batches[0].header, batches.last().unwrap());
        assert!(batches.iter().all(|it| it.header.transactional && it.header.producer_id == first.producer_id));
        assert_eq!(marker.records[0].key.as_deref(), Some(if commit { COMMIT } else { ABORT }));
        aborted.extend((!commit).then_some((first.producer_id, first.min_offset)));
    }

    let request = fetch_request(topic, [(partition, 0)], 1 << 20).with_isolation_level(1);
    let listed = eventually("all is stable", || {
        let data = cluster.leader(topic, partition).call(&request, BY_NAME).responses.remove(0).partitions.remove(0);
        data.aborted_transactions.filter(|_| data.error_code == 0 && data.last_stable_offset == data.high_watermark)
    });
    assert_eq!(Vec::from_iter(listed.iter().map(|it| (it.producer_id.0, it.first_offset))), aborted);
    transactions.into_iter().map(stored::records).collect()
}

pub fn commit_and_abort(mut trial: Trial) {
    let (commits, sent) = ([true, false, true], numbered(0..30, 1));
    trial.create_topic(&trial.name, 1);
    trial.open_producer(producer_settings(&trial));
    for (records, commit) in sent.chunks(10).zip(commits) {
        trial.driver.call("begin", json!({}));
        trial.send(records);
        // kcat does not say when they are, and an abort drops what is unsent.
        eventually("the records are stored", || {
            let stored = stored::records(&stored::topic(trial.cluster, &trial.name));
            (stored.last()?.key == records.last()?.key).then_some(())
        });
        trial.driver.call("end", json!({"commit": commit}));
    }
    trial.close_producer();

    let transactions = ended(trial.cluster, &trial.name, 0, &commits);
    transactions.iter().zip(sent.chunks(10)).for_each(|(stored, sent)| trial.assert_stored(stored, sent));
    trial.consume(json!({"isolation.level": "read_committed"}), &[&transactions[0][..], &transactions[2]].concat());
    trial.consume(
        json!({"isolation.level": "read_uncommitted", "group.id": trial.name.clone() + "-all"}),
        &transactions.concat(),
    );
}

/// Copies a topic twice. The first transaction aborts, so the second must start from the same offsets.
pub fn relay(trial: Trial) {
    const PARTITIONS: i32 = 3;
    let copy = format!("{}-copy", trial.name);
    [&trial.name, &copy].into_iter().for_each(|topic| trial.create_topic(topic, PARTITIONS));
    let source = trial.append(10);
    for (commit, offsets) in [(false, &[][..]), (true, &[10; PARTITIONS as usize])] {
        let request = json!({
            "producer": producer_settings(&trial),
            "settings": trial.consumer_settings(json!({"enable.auto.commit": false, "isolation.level": "read_committed"})),
            "topic": trial.name,
            "to": copy,
            "count": source.len(),
            "commit": commit,
        });
        trial.driver.call("relay", request);
        eventually(&format!("the group's offsets are {offsets:?}"), || (trial.committed() == offsets).then_some(()));
    }
    for (partition, source) in (0..).zip(source.chunks(10)) {
        ended(trial.cluster, &copy, partition, &[false, true]).iter().for_each(|it| trial.assert_stored(it, source));
    }
}
