//! Acknowledgements, ordering, timestamps and idempotence.

use std::io::Write;

use kafka_protocol::messages::{ListOffsetsRequest, ProduceRequest};

use crate::error;
use crate::support::batches::{batch, edited, now_ms, sequenced, timed};
use crate::support::process::Broker;
use crate::support::wire::{BY_NAME, encode, list_offsets_request, produce_request};

#[test]
fn pipelined_writes_are_stored_and_answered_in_order_and_nothing_overtakes_them() {
    for durability in ["log.durability=disk", "log.durability=page-cache"] {
        let broker = Broker::like_kafka(&[durability]);
        let mut client = broker.connect();
        client.create_topic("t", 1, &[]);
        let values: Vec<String> =
            (0..1500).map(|index| index.to_string().repeat(if index % 100 == 7 { 100_000 } else { 1 })).collect();
        let acks = |index: i32| [-1, 0, 1][index as usize % 3];
        let frames = (0..).zip(&values).map(|(index, value)| {
            encode(&produce_request("t", [(0, batch([value]))]).with_acks(acks(index)), BY_NAME, index)
        });
        let mut frames: Vec<u8> = frames.flatten().collect();
        frames.extend(encode(&list_offsets_request("t", 0, -1), 7, -5));
        let mut writer = client.stream.try_clone().unwrap();
        let writing = std::thread::spawn(move || writer.write_all(&frames).unwrap());

        for index in (0..1500).filter(|&index| acks(index) != 0) {
            let (id, response) = client.receive::<ProduceRequest>(BY_NAME).unwrap();
            assert_eq!((id, response.responses[0].partition_responses[0].base_offset), (index, index.into()));
        }
        assert_eq!(client.receive::<ListOffsetsRequest>(7).unwrap().1.topics[0].partitions[0].offset, 1500);
        writing.join().unwrap();
        assert!(client.values("t", 0) == values);
    }
}

#[test]
fn acks_0_is_stored_though_the_client_hangs_up_and_a_failure_closes_the_connection() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    broker.connect().send(&produce_request("t", [(0, batch(["x"]))]).with_acks(0), BY_NAME).unwrap();
    crate::support::eventually("the record is there", || (client.values("t", 0) == ["x"]).then_some(()));
    client.send(&produce_request("t", [(9, batch(["x"]))]).with_acks(0), BY_NAME).unwrap();
    assert!(client.is_closed());
}

#[test]
fn log_append_time_replaces_the_producers_and_a_wrong_maximum_is_corrected() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("append", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let time = client.produce("append", 0, timed([(5, "a"), (9, "b")])).log_append_time_ms;
    assert!((before..=now_ms()).contains(&time));
    let found = client.list_offset("append", 0, 10);
    assert_eq!((found.offset, found.timestamp, client.values("append", 0).len()), (0, time, 2));

    let (no_maximum, claims_append_time) =
        (|bytes: &mut Vec<u8>| bytes[35..43].fill(0xff), |bytes: &mut Vec<u8>| bytes[22] |= 0x08);
    for (topic, edit) in [("a", no_maximum as fn(&mut Vec<u8>)), ("b", claims_append_time)] {
        client.create_topic(topic, 1, &[]);
        let answer = client.produce(topic, 0, edited(&timed([(5, "a"), (9, "b"), (7, "c")]), edit));
        assert_eq!((answer.error_code, answer.log_append_time_ms), (0, -1));
        let stored = client.read_all(topic, 0).into_iter().map(|it| (it.timestamp, it.partition_leader_epoch));
        assert_eq!(stored.collect::<Vec<_>>(), [(5, 0), (9, 0), (7, 0)]);
        assert_eq!(client.list_offset(topic, 0, 8).offset, 1);
    }
}

#[test]
fn an_idempotent_producer_is_deduplicated_ordered_and_fenced() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let (first, second) = (client.init_producer_id(5), client.init_producer_id(5));
    let steps = [
        ((first, 0, 0), ("None", 0)),
        ((first, 0, 2), ("None", 2)),
        ((first, 0, 0), ("None", 0)),
        ((first, 0, 6), ("OutOfOrderSequenceNumber", -1)),
        ((first, 1, 4), ("OutOfOrderSequenceNumber", -1)),
        ((first, 1, 0), ("None", 4)),
        ((first, 0, 4), ("InvalidProducerEpoch", -1)),
        ((second, 0, 40), ("None", 6)),
    ];
    for ((producer, epoch, sequence), expected) in steps {
        let answer = client.produce("t", 0, sequenced(&batch(["a", "b"]), producer, epoch, sequence));
        assert_eq!(
            (error(answer.error_code).as_str(), answer.base_offset),
            expected,
            "epoch {epoch}, sequence {sequence}"
        );
    }
    assert_eq!(client.values("t", 0).len(), 8);
}

#[test]
fn the_batches_in_flight_behind_one_that_must_be_retried_neither_overtake_it_nor_hear_of_a_gap() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut client = broker.connect();
    let producer = client.init_producer_id(5);
    let mut send = |sequence| error(client.produce("t", 0, sequenced(&batch(["x"]), producer, 0, sequence)).error_code);
    assert_eq!(send(0), "UnknownTopicOrPartition");
    // Now an unknown producer may start anywhere.
    broker.connect().create_topic("t", 1, &[]);
    broker.connect().append("t", 0, batch(["another's"]));
    assert_eq!([1, 2, 3, 4].map(&mut send), ["NotEnoughReplicas"; 4]);
    assert_eq!([0, 1, 3].map(send), ["None", "None", "OutOfOrderSequenceNumber"]);
}

#[test]
fn a_first_batch_cannot_be_overtaken_unless_the_topic_was_recreated() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect();
    let second_batch = sequenced(&batch(["x"]), client.init_producer_id(5), 0, 1);
    client.create_topic("t", 1, &[]);
    assert_eq!(error(client.produce("t", 0, second_batch.clone()).error_code), "OutOfOrderSequenceNumber");
    client.delete_topic("t");
    client.create_topic("t", 1, &[]);
    assert_eq!(client.append("t", 0, second_batch), 0);
}
