//! Fetch with its limits, waits and sessions, and the lookups beside it.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, OffsetForLeaderEpochRequest};

use crate::error;
use crate::support::batches::{batch, decode, timed};
use crate::support::process::Broker;
use crate::support::wire::{BY_NAME, Connection, fetch_request, text};

/// A fetch that waits this long is answered only because something happened.
const FOREVER: i32 = i32::MAX;

/// Each partition in the answer, with the offsets of its records.
fn contents(response: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|it| {
            (it.partition_index, decode(it.records.as_ref().unwrap()).iter().map(|record| record.offset).collect())
        })
        .collect()
}

#[test]
fn limits_cut_at_batches_but_the_first_batch_always_comes() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    let pair = batch([[0; 500]; 2]);
    (0..6).for_each(|index| _ = client.append("t", index % 2, pair.clone()));
    let size = pair.len() as i32;
    let mut fetch = |offset, partition_max, max| {
        contents(&client.call(&fetch_request("t", [(0, offset), (1, 0)], partition_max).with_max_bytes(max), BY_NAME))
    };
    assert_eq!(fetch(3, 2 * size + 99, i32::MAX), [(0, vec![2, 3, 4, 5]), (1, vec![0, 1, 2, 3])]);
    assert_eq!(fetch(0, 2 * size, 3 * size), [(0, vec![0, 1, 2, 3]), (1, vec![0, 1])]);
    assert_eq!(fetch(0, 1, 1), [(0, vec![0, 1]), (1, vec![])]);
    assert_eq!(fetch(6, 1, 1), [(0, vec![]), (1, vec![0, 1])]);
    assert_eq!([-1, 7].map(|offset| error(client.fetch("t", 0, offset).error_code)), ["OffsetOutOfRange"; 2]);
}

#[test]
fn a_fetch_waits_for_enough_bytes_or_its_time_or_the_topics_end() {
    let broker = Broker::like_kafka(&[]);
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    producer.create_topic("t", 2, &[]);
    let record = batch([[0; 1000]]);
    let waiting = |offsets: [i64; 2], wait| fetch_request("t", (0..).zip(offsets), 1 << 20).with_max_wait_ms(wait);

    consumer.send(&waiting([0, 0], FOREVER).with_min_bytes(3 * record.len() as i32), BY_NAME).unwrap();
    [1, 0, 1].into_iter().for_each(|partition| _ = producer.append("t", partition, record.clone()));
    assert_eq!(contents(&consumer.receive::<FetchRequest>(BY_NAME).unwrap().1), [(0, vec![0]), (1, vec![0, 1])]);

    let started = std::time::Instant::now();
    assert_eq!(
        contents(&consumer.call(&waiting([0, 2], 100).with_min_bytes(1 << 20), BY_NAME)),
        [(0, vec![0]), (1, vec![])]
    );
    assert!(started.elapsed().as_millis() >= 99);

    consumer.send(&waiting([1, 2], FOREVER), BY_NAME).unwrap();
    producer.delete_topic("t");
    assert!(
        consumer.receive::<FetchRequest>(BY_NAME).unwrap().1.responses[0]
            .partitions
            .iter()
            .any(|it| it.error_code != 0)
    );
}

#[test]
fn a_session_answers_only_with_what_changed() {
    let broker = Broker::like_kafka(&[]);
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    producer.create_topic("t", 3, &[]);
    let opened = consumer.call(&fetch_request("t", [(0, 0), (1, 0), (2, 0)], 1000).with_session_epoch(0), BY_NAME);
    assert!(opened.session_id != 0 && contents(&opened).len() == 3);
    let next = |epoch, moved: &[(i32, i64)]| {
        fetch_request("t", moved.to_vec(), 1000).with_session_id(opened.session_id).with_session_epoch(epoch)
    };
    assert_eq!(contents(&consumer.call(&next(1, &[]), BY_NAME)), []);

    consumer.send(&next(2, &[]).with_max_wait_ms(FOREVER), BY_NAME).unwrap();
    producer.append("t", 1, batch(["a"]));
    assert_eq!(contents(&consumer.receive::<FetchRequest>(BY_NAME).unwrap().1), [(1, vec![0])]);
    assert_eq!(
        contents(&consumer.call(&next(3, &[]), BY_NAME)),
        [(1, vec![0])],
        "it is sent until the client moves on"
    );

    [0, 2].into_iter().for_each(|partition| _ = producer.append("t", partition, batch(["b"])));
    let forget = vec![ForgottenTopic::default().with_topic(text("t")).with_partitions(vec![0])];
    assert_eq!(
        contents(&consumer.call(&next(4, &[(1, 1)]).with_forgotten_topics_data(forget), BY_NAME)),
        [(2, vec![0])]
    );

    assert_eq!(error(consumer.call(&next(4, &[]), BY_NAME).error_code), "InvalidFetchSessionEpoch");
    assert_eq!(consumer.call(&next(-1, &[]), BY_NAME).session_id, 0);
    assert_eq!(error(consumer.call(&next(5, &[]), BY_NAME).error_code), "FetchSessionIdNotFound");
}

#[test]
fn a_session_takes_turns_among_partitions_and_needs_a_free_slot() {
    let broker = Broker::start(&["max.incremental.fetch.session.cache.slots=1"]);
    let mut client = broker.connect();
    client.create_topic("t", 3, &[]);
    (0..3).for_each(|partition| _ = client.append("t", partition, batch(["x"])));
    let full = fetch_request("t", [(0, 0), (1, 0), (2, 0)], 1000).with_max_bytes(1).with_session_epoch(0);
    let id = client.call(&full, BY_NAME).session_id;
    let turns = [1, 2, 3].map(|epoch| {
        contents(&client.call(&full.clone().with_topics(vec![]).with_session_id(id).with_session_epoch(epoch), BY_NAME))
    });
    assert_eq!(turns, [1, 2, 0].map(|partition| vec![(partition, vec![0])]));
    let without = broker.connect().call(&full, BY_NAME);
    assert_eq!((without.session_id, contents(&without).len()), (0, 3));
}

/// A missed wake-up would hang a consumer, since nothing here times out.
#[test]
fn consumers_at_the_tail_see_every_record_across_buffers_rolls_and_checkpoints() {
    const PARTITIONS: i32 = 3;
    const RECORDS: i64 = 1200;
    let value = |offset: i64| {
        offset.to_be_bytes().repeat([2, 30, 2, 1500, 9, 2, 40_000][(offset % 7 * (offset % 3 / 2)) as usize])
    };
    for durability in ["log.durability=disk", "log.durability=page-cache"] {
        let broker = &Broker::start(&[durability, "log.segment.bytes=1048576", "log.journal.bytes=500000"]);
        broker.connect().create_topic("t", PARTITIONS, &[]);
        let consume = |with_session: bool| {
            let (mut client, mut next, mut session) =
                (broker.connect(), [0; PARTITIONS as usize], (0, if with_session { 0 } else { -1 }));
            let mut moved: Vec<(i32, i64)> = (0..).zip(next).collect();
            while next != [RECORDS; PARTITIONS as usize] {
                let request = fetch_request("t", moved, 100_000).with_max_wait_ms(FOREVER);
                let response = client.call(&request.with_session_id(session.0).with_session_epoch(session.1), BY_NAME);
                let before = next;
                for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
                    let next = &mut next[data.partition_index as usize];
                    for record in decode(data.records.as_ref().unwrap()) {
                        assert!(record.offset == *next && record.value.unwrap() == value(*next));
                        *next += 1;
                    }
                }
                moved = (0..)
                    .zip(next)
                    .filter(|&(index, offset)| !with_session || before[index as usize] != offset)
                    .collect();
                session = (response.session_id, session.1 + i32::from(with_session));
            }
        };
        std::thread::scope(|scope| {
            [true, false].into_iter().for_each(|with_session| _ = scope.spawn(move || consume(with_session)));
            for partition in 0..PARTITIONS {
                let mut client = broker.connect();
                scope.spawn(move || {
                    (0..RECORDS).for_each(|offset| _ = client.append("t", partition, batch([value(offset)])))
                });
            }
        });
    }
}

#[test]
fn offsets_are_found_by_time_across_segments() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic(
        "t",
        2,
        &[("segment.bytes", "1048576"), ("retention.ms", "-1"), ("segment.ms", "9000000000000")],
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let times: Vec<i64> = (0..900).map(|index| 10 * index + rng.i64(0..200)).collect();
    times.chunks(3).for_each(|times| _ = client.append("t", 0, timed(times.iter().map(|&time| (time, [0; 3000])))));
    let max = *times.iter().max().unwrap();
    let first_at = |target| (0..).zip(times.iter().copied()).find(|&(_, time)| time >= target).unwrap_or((-1, -1));
    let mut find = |partition, timestamp| {
        let found = client.list_offset("t", partition, timestamp);
        (found.offset, found.timestamp)
    };
    (0..max + 100).step_by(37).for_each(|target| assert_eq!(find(0, target), first_at(target)));
    assert_eq!(
        [-1, -2, -3, -4, -5].map(|special| find(0, special)),
        [(900, -1), (0, -1), first_at(max), (0, -1), (-1, -1)]
    );
    assert_eq!([-1, -2, -3, 0].map(|special| find(1, special)), [(0, -1), (0, -1), (-1, -1), (-1, -1)]);
    crate::support::eventually("the log has rolled", || (broker.files("t-0", "log").len() == 3).then_some(()));
}

#[test]
fn each_start_begins_a_leader_epoch_and_old_ones_are_fenced() {
    let mut broker = Broker::start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    for records in [2, 0, 3] {
        (0..records).for_each(|_| _ = broker.connect().append("t", 0, batch(["x"])));
        broker.kill();
        broker.restart();
    }
    let end_of = |client: &mut Connection, epoch, current| {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch).with_current_leader_epoch(current);
        let topic = OffsetForLeaderTopic::default().with_topic(text("t")).with_partitions(vec![partition]);
        let end = client
            .call(&OffsetForLeaderEpochRequest::default().with_topics(vec![topic]), 4)
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (end.error_code, end.leader_epoch, end.end_offset)
    };
    let mut client = broker.connect();
    assert_eq!(
        [0, 1, 2, 3, 4].map(|epoch| end_of(&mut client, epoch, 3)),
        [(0, 0, 2), (0, 0, 2), (0, 2, 5), (0, 3, 5), (0, -1, -1)]
    );
    assert_eq!(
        [2, 4].map(|current| error(end_of(&mut client, 0, current).0)),
        ["FencedLeaderEpoch", "UnknownLeaderEpoch"]
    );
    let mut stale = fetch_request("t", [(0, 0)], 100);
    stale.topics[0].partitions[0].current_leader_epoch = 2;
    assert_eq!(error(client.call(&stale, BY_NAME).responses[0].partitions[0].error_code), "FencedLeaderEpoch");
}
