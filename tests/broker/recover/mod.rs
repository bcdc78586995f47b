//! The operator's ways back: `ottla recover`, and data that an earlier release has stored.

mod quorum;
mod restore;
mod salvage;
mod stored;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::records::Record;
use serde_json::Value;

use crate::support::batches::{decode, offsets, split};
use crate::support::eventually;
use crate::support::process::{Broker, files_in, ottla};
use crate::support::wire::{BY_NAME, Connection, fetch_request};

/// Every file in a directory and below it.
fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let read =
        |path: PathBuf| if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] };
    files_in(dir).into_iter().flat_map(read).collect()
}

/// Runs `ottla recover` with these words on a directory. Returns the exit status, and all that it has printed.
#[track_caller]
fn run(dir: &Path, words: &str) -> (i32, String) {
    let output = ottla().arg("recover").args(words.split(' ')).arg(dir).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// For a command that must change nothing. Returns what it has printed, with one space between columns.
#[track_caller]
fn look(node: &Broker, words: &str, expected_status: i32) -> String {
    let (before, (status, printed)) = (contents(&node.data), run(&node.data, words));
    assert!(status == expected_status && contents(&node.data) == before, "{words}: {status} {printed}");
    Vec::from_iter(printed.split(' ').filter(|word| !word.is_empty())).join(" ")
}

#[track_caller]
fn execute(node: &Broker, words: &str) -> Value {
    let (status, printed) = run(&node.data, &format!("{words} --execute --json"));
    assert_eq!(status, 0, "{words}: {printed}");
    serde_json::from_str(&printed).unwrap()
}

/// Returns the new cluster's id.
#[track_caller]
fn refound(node: &Broker, words: &str) -> String {
    execute(node, words)["cluster_id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// Starts a node that is to stop by itself, with this error.
#[track_caller]
fn is_turned_away(node: &mut Broker, reason: &str) {
    node.spawn(node.command());
    has_stopped(node, reason);
}

#[track_caller]
fn has_stopped(node: &mut Broker, reason: &str) {
    node.wait_for_log("error: ");
    node.wait_for_log(reason);
    node.kill();
}

/// What a `read_committed` consumer gets of partition 0, once its last stable offset is `end`.
#[track_caller]
fn committed_records(client: &mut Connection, topic: &str, end: i64) -> Vec<Record> {
    let mut fetch = |offset| {
        let request = fetch_request(topic, [(0, offset)], 1 << 20).with_isolation_level(1);
        client.call(&request, BY_NAME).responses.remove(0).partitions.remove(0)
    };
    eventually(&format!("{topic} is stable up to {end}"), || (fetch(0).last_stable_offset == end).then_some(()));
    let (mut offset, mut records) = (0, Vec::new());
    while offset < end {
        let data = fetch(offset);
        let (bytes, mut aborted) = (data.records.unwrap(), data.aborted_transactions.unwrap_or_default());
        let mut aborting = BTreeSet::new();
        for record in decode(&bytes) {
            aborting.extend(aborted.extract_if(.., |it| it.first_offset <= record.offset).map(|it| it.producer_id.0));
            if !record.control {
                records.extend((!aborting.contains(&record.producer_id)).then_some(record));
            } else if record.key.as_deref() == Some(&[0; 4]) {
                aborting.remove(&record.producer_id);
            }
        }
        offset = offsets(split(&bytes).last().unwrap()).end;
    }
    records
}

/// Each as `offset:value`.
#[track_caller]
fn committed_values(client: &mut Connection, topic: &str, end: i64) -> Vec<String> {
    let show = |it: Record| format!("{}:{}", it.offset, String::from_utf8_lossy(&it.value.unwrap_or_default()));
    committed_records(client, topic, end).into_iter().map(show).collect()
}

#[test]
fn each_command_refuses_a_running_node_and_a_directory_that_is_not_a_nodes() {
    let mut broker = Broker::start(&[]);
    let (empty, missing) = (tempfile::tempdir().unwrap(), broker.home.path().join("missing"));
    for words in ["restore", "quorum --lost 2", "rejoin --cluster-id x", "salvage"] {
        let refusal = |dir: &Path| Some(run(dir, &format!("{words} --execute"))).filter(|it| it.0 == 1).unwrap().1;
        has(&refusal(&broker.data), &["a running node has locked", "stop it first"]);
        for dir in [empty.path(), &missing, &broker.properties()] {
            has(&refusal(dir), &["is not the data directory of a node"]);
        }
    }
    assert!(files_in(empty.path()).is_empty() && !missing.exists());

    broker.stop();
    for (words, reason) in [
        ("restore --lost 1", "names node 1, whose directory this is"),
        ("quorum --lost 7", "names node 7, which this cluster does not know"),
        ("rejoin --cluster-id q1Sh-9_ISia_zwGINzRvyQ", "is not the id of a cluster that was restored or rebuilt from"),
        ("rejoin --cluster-id nonsense", "is not the id of a cluster"),
        ("salvage --partition t-0", "has no replica of t-0"),
    ] {
        has(&look(&broker, &format!("{words} --execute"), 1), &[reason]);
    }
    has(&look(&broker, "quorum", 2), &["--lost"]);
    crate::recovery::edit(&broker.data.join("ottla.metadata.log"), |bytes| bytes[30] ^= 1);
    for words in ["restore --execute", "salvage --execute"] {
        has(&look(&broker, words, 1), &["ottla.metadata.log is damaged at byte 0"]);
    }
}
