//! Transactions, request by request, in the original protocol and in KIP-890's.

use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;

use crate::error;
use crate::groups::Member;
use crate::support::batches::{batch, decode, sequenced};
use crate::support::eventually;
use crate::support::process::Broker;
use crate::support::transactions::{NEW, OLD, Transactional, patiently};
use crate::support::wire::*;

const MINUTE: i32 = 60_000;

/// The last stable offset, how many records and markers there are before it, and where aborted transactions begin.
fn committed(client: &mut Connection) -> (i64, usize, Vec<i64>) {
    let request = fetch_request("t", [(0, 0)], 1 << 20).with_isolation_level(1);
    let data = client.call(&request, BY_NAME).responses.remove(0).partitions.remove(0);
    let latest =
        client.call(&list_offsets_request("t", 0, -1).with_isolation_level(1), 11).topics[0].partitions[0].offset;
    let aborted = data.aborted_transactions.unwrap_or_default().iter().map(|it| it.first_offset).collect();
    (data.last_stable_offset.min(latest), decode(&data.records.unwrap()).len(), aborted)
}

#[track_caller]
fn wait_for(client: &mut Connection, expected: (i64, usize, Vec<i64>)) {
    eventually(&format!("the log shows {expected:?}"), || (committed(client) == expected).then_some(()));
}

fn write(producer: &mut Transactional, client: &mut Connection) -> String {
    let added = if producer.versions == OLD { producer.add(client, "t") } else { 0 };
    error(if added == 0 { producer.send(client, "t", 0, &batch(["x"])) } else { added })
}

pub fn marker_request(producer: &Transactional, topic: &str, coordinator_epoch: i32) -> WriteTxnMarkersRequest {
    let topics = vec![WritableTxnMarkerTopic::default().with_name(text(topic)).with_partition_indexes(vec![0])];
    let marker = WritableTxnMarker::default().with_producer_id(producer.id).with_producer_epoch(producer.epoch);
    WriteTxnMarkersRequest::default()
        .with_markers(vec![marker.with_coordinator_epoch(coordinator_epoch).with_topics(topics)])
}

#[test]
fn a_late_copy_of_a_marker_does_not_end_the_next_transaction() {
    let broker = Broker::start(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let mut old = Transactional::init(client, "old", OLD, MINUTE);
    assert_eq!(
        (write(&mut old, client), old.end(client, true), write(&mut old, client)),
        ("None".into(), 0, "None".into())
    );
    for (image_offset, expected) in [(u64::MAX, "None"), (0, "NotLeaderOrFollower")] {
        let (mut copy, decision) = (marker_request(&old, "t", 1000), format!("1 {image_offset}"));
        copy.markers[0].unknown_tagged_fields.insert(100, decision.into());
        assert_eq!(error(client.call(&copy, 2).markers[0].topics[0].partitions[0].error_code), expected);
    }
    assert_eq!((committed(client), client.fetch("t", 0, 0).high_watermark), ((2, 2, vec![]), 3));
}

#[test]
fn readers_of_committed_records_stop_at_an_open_transaction_and_are_told_of_aborted_ones() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let [mut old, mut new] =
        [("old", OLD), ("new", NEW)].map(|(name, versions)| Transactional::init(client, name, versions, MINUTE));
    client.append("t", 0, batch(["plain"]));
    assert_eq!([write(&mut old, client), write(&mut new, client)], ["None", "None"]);
    assert_eq!((committed(client), client.fetch("t", 0, 0).high_watermark), ((1, 1, vec![]), 3));
    assert_eq!(old.end(client, false), 0);
    wait_for(client, (2, 2, vec![1]));
    let before = new.clone();
    assert_eq!((new.end(client, true), new.epoch), (0, before.epoch + 1));
    wait_for(client, (5, 5, vec![1]));
    let repeats = [
        before.clone().end(client, true),
        before.clone().end(client, false),
        old.end(client, false),
        old.end(client, true),
    ];
    assert_eq!(repeats.map(error), ["None", "InvalidTxnState", "None", "InvalidTxnState"]);
    assert_eq!(write(&mut before.clone(), client), "InvalidProducerEpoch", "a late batch cannot open a transaction");
}

#[test]
fn a_batch_needs_its_partition_added_and_a_new_producer_fences_the_old() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let mut zombie = Transactional::init(client, "id", OLD, MINUTE);
    let mut older = Transactional { versions: (9, 1), ..zombie.clone() };
    assert_eq!(
        [&mut zombie, &mut older].map(|it| error(it.send(client, "t", 0, &batch(["x"])))),
        ["TransactionAbortable", "InvalidTxnState"]
    );
    let results =
        client.call(&zombie.add_request("t", &[0, 5]), 3).results_by_topic_v3_and_below.remove(0).results_by_partition;
    let mut codes: Vec<_> = results.iter().map(|it| error(it.partition_error_code)).collect();
    codes.sort();
    assert_eq!(codes, ["OperationNotAttempted", "UnknownTopicOrPartition"]);
    assert_eq!(write(&mut zombie, client), "None");
    assert_eq!(
        error(client.produce("t", 0, sequenced(&batch(["x"]), zombie.id.0, zombie.epoch, 1)).error_code),
        "InvalidTxnState"
    );

    let mut successor = Transactional::init(client, "id", OLD, MINUTE);
    wait_for(client, (2, 2, vec![0]));
    let codes = [
        zombie.send(client, "t", 0, &batch(["x"])),
        zombie.add(client, "t"),
        zombie.end(client, true),
        older.end(client, true),
    ];
    assert_eq!(codes.map(error), ["InvalidProducerEpoch", "ProducerFenced", "ProducerFenced", "InvalidProducerEpoch"]);
    assert_eq!((successor.id, write(&mut successor, client)), (zombie.id, "None".to_owned()));
    let request =
        InitProducerIdRequest::default().with_transactional_id(Some(text("id"))).with_transaction_timeout_ms(i32::MAX);
    assert_eq!(error(client.call(&request, 5).error_code), "InvalidTransactionTimeout");
    assert_eq!(error(Transactional { id: 999.into(), ..successor }.add(client, "t")), "InvalidProducerIdMapping");
}

#[test]
fn offsets_wait_for_their_transaction_and_are_fenced_by_generation() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let member = Member::alone(client, "g");
    let mut producer = Transactional::init(client, "id", NEW, MINUTE);
    let commit = |client: &mut Connection, producer: &Transactional, offset, generation| {
        let request = producer.commit_request("g", "t", offset).with_member_id(member.id.clone());
        let request = request.with_generation_id_or_member_epoch(generation);
        error(patiently(|| (client.call(&request, 5).topics[0].partitions[0].error_code, ())).0)
    };
    let stable = |client: &mut Connection| {
        let topic = offset_fetch_request::OffsetFetchRequestTopic::default()
            .with_name(text("t"))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic]));
        let answer = client.call(&request.with_require_stable(true), 7).topics.remove(0).partitions.remove(0);
        (answer.error_code == 0).then_some(answer.committed_offset).ok_or(error(answer.error_code))
    };
    assert_eq!([commit(client, &producer, 4, 9), commit(client, &producer, 5, 1)], ["IllegalGeneration", "None"]);
    assert_eq!((stable(client), client.committed("g", "t", 0)), (Err("UnstableOffsetCommit".to_owned()), -1));
    let before = producer.clone();
    producer.end(client, true);
    assert_eq!(eventually("it is stable", || stable(client).ok()), 5);
    assert_eq!([commit(client, &before, 6, 1), commit(client, &producer, 7, 1)], ["InvalidProducerEpoch", "None"]);
    producer.end(client, false);
    assert_eq!(eventually("it is stable", || stable(client).ok()), 5);
}

#[test]
fn the_next_transaction_starts_at_once() {
    let broker = Broker::start(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let producer = Transactional::init(client, "id", OLD, MINUTE);
    for _ in 0..20 {
        client
            .send(&producer.add_request("t", &[0]), 3)
            .and_then(|_| client.send(&producer.end_request(true), 4))
            .unwrap();
    }
    for _ in 0..20 {
        let added = client.receive::<AddPartitionsToTxnRequest>(3).unwrap().1.results_by_topic_v3_and_below.remove(0);
        assert_eq!(
            [
                added.results_by_partition[0].partition_error_code,
                client.receive::<EndTxnRequest>(4).unwrap().1.error_code
            ],
            [0, 0]
        );
    }
}

#[test]
fn transactions_survive_a_kill_time_out_and_need_no_marker_on_a_deleted_topic() {
    let mut broker = Broker::start(&[]);
    let client = &mut broker.connect();
    ["t", "gone"].into_iter().for_each(|topic| _ = client.create_topic(topic, 1, &[]));
    client.find_coordinator("g");
    let mut slow = Transactional::init(client, "slow", OLD, 10 * MINUTE);
    assert_eq!((write(&mut slow, client), slow.add(client, "gone")), ("None".to_owned(), 0));
    assert_eq!(client.call(&slow.add_offsets_request("g"), 4).error_code, 0);
    assert_eq!(client.call(&slow.commit_request("g", "t", 8), 4).topics[0].partitions[0].error_code, 0);
    client.delete_topic("gone");
    let mut forgetful = Transactional::init(client, "forgetful", NEW, 1);
    write(&mut forgetful, client);
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("forgetful")]);
    eventually("it is aborted", || {
        (&*client.call(&describe, 0).transaction_states[0].transaction_state == "CompleteAbort").then_some(())
    });
    broker.kill();
    broker.restart();

    let client = &mut broker.connect();
    assert_eq!(
        (committed(client).0, client.committed("g", "t", 0), error(forgetful.end(client, true))),
        (0, -1, "InvalidTxnState".to_owned())
    );
    assert_eq!(slow.end(client, true), 0);
    eventually("all has ended", || {
        (committed(client).0 == client.fetch("t", 0, 0).high_watermark && client.committed("g", "t", 0) == 8)
            .then_some(())
    });
    assert_eq!(write(&mut slow, client), "None");
    let mut late =
        |epoch| error(client.call(&marker_request(&slow, "t", epoch), 1).markers[0].topics[0].partitions[0].error_code);
    assert_eq!([late(0), late(100)], ["TransactionCoordinatorFenced", "None"]);
}
