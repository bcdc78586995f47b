//! Bad batches, names and frames get a clear answer, store nothing, and harm no one else.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest, FetchRequest, ProduceRequest};

use crate::error;
use crate::groups::join_request;
use crate::support::batches::{HEADER_BYTES, batch, edited, now_ms, sequenced, timed, with_body};
use crate::support::process::{Broker, files_in};
use crate::support::wire::*;

const CODECS: [(&str, u8); 5] = [("gzip", 1), ("snappy", 2), ("xerial", 2), ("lz4", 3), ("zstd", 4)];

fn compress(codec: &str, plain: &[u8]) -> Vec<u8> {
    let snappy = |bytes| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    match codec {
        "gzip" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).and_then(|()| encoder.finish()).unwrap()
        }
        "snappy" => snappy(plain),
        "xerial" => {
            let blocks = plain
                .chunks(32 << 10)
                .map(snappy)
                .flat_map(|block| [(block.len() as u32).to_be_bytes().to_vec(), block].concat());
            b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect()
        }
        "lz4" => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::encode_all(plain, 1).unwrap(),
    }
}

fn compressed(plain: &Bytes, (codec, id): (&str, u8)) -> Bytes {
    with_body(plain, id, &compress(codec, &plain[HEADER_BYTES..]))
}

/// Sends each case, and checks its code and that only good batches were stored.
#[track_caller]
fn check(broker: &Broker, settings: &[(&str, &str)], cases: Vec<(&str, Bytes, &str)>) {
    let mut client = broker.connect();
    let topic = format!("t{}", fastrand::u64(..));
    client.create_topic(&topic, 1, settings);
    let answer = |(name, batch, expected): (&str, Bytes, &str)| {
        let found = error(client.produce(&topic, 0, batch).error_code);
        (found != expected).then(|| format!("{name}: {found}, not {expected}"))
    };
    assert_eq!(cases.into_iter().filter_map(answer).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(client.list_offset(&topic, 0, -1).offset, 0);
}

#[test]
fn a_bad_batch_gets_kafkas_code_and_is_not_stored() {
    let (broker, good) = (Broker::like_kafka(&[]), batch(["one", "two"]));
    let unsealed = |at: usize, byte: u8| Bytes::from([&good[..at], &[byte], &good[at + 1..]].concat());
    let cases = vec![
        ("bad checksum", unsealed(70, b'!'), "CorruptMessage"),
        ("length below a header's", unsealed(11, 5), "CorruptMessage"),
        ("oversized", batch([vec![0; 1 << 20]]), "MessageTooLarge"),
        ("empty", Bytes::new(), "InvalidRecord"),
        ("cut short", good.slice(..70), "InvalidRecord"),
        ("two batches", [&good[..], &good[..]].concat().into(), "InvalidRecord"),
        ("format 1", unsealed(16, 1), "InvalidRecord"),
        ("base offset", unsealed(7, 1), "InvalidRecord"),
        ("count against range", edited(&good, |bytes| bytes[26] = 5), "InvalidRecord"),
        ("too few records", edited(&good, |bytes| (bytes[26], bytes[60]) = (2, 3)), "InvalidRecord"),
        ("too many records", edited(&good, |bytes| (bytes[26], bytes[60]) = (0, 1)), "InvalidRecord"),
        ("record length", edited(&good, |bytes| bytes[61] += 2), "InvalidRecord"),
        ("control batch", edited(&good, |bytes| bytes[22] |= 0x20), "InvalidRecord"),
        ("negative sequence", sequenced(&good, 1, 0, -1), "InvalidRecord"),
        ("from the future", timed([(now_ms() + 7_200_000, "x")]), "InvalidTimestamp"),
    ];
    check(&broker, &[], cases);
    check(&broker, &[("cleanup.policy", "compact")], vec![("no key", good.clone(), "InvalidRecord")]);
    check(
        &broker,
        &[("message.timestamp.before.max.ms", "60000")],
        vec![("too old", timed([(5, "x")]), "InvalidTimestamp")],
    );
    let large = batch([vec![0; 2 << 20]]);
    check(
        &broker,
        &[("segment.bytes", "1048576"), ("max.message.bytes", "9000000")],
        vec![("over a segment", large.clone(), "RecordListTooLarge")],
    );
    let bombs = CODECS.map(|codec| (codec.0, compressed(&large, codec), "InvalidRecord"));
    check(&broker, &[("max.decompressed.message.bytes", "1000000")], bombs.into());

    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("g");
    let requests = [
        (produce_request("t", [(0, good.clone())]).with_acks(2), 9),
        (produce_request("t", [(0, compressed(&good, CODECS[4]))]), 6),
        (produce_request("__consumer_offsets", [(0, good.clone())]), 9),
        (produce_request("missing", [(0, good)]), 9),
    ];
    let codes = requests
        .map(|(request, version)| error(client.call(&request, version).responses[0].partition_responses[0].error_code));
    assert_eq!(
        codes,
        ["InvalidRequiredAcks", "UnsupportedCompressionType", "InvalidTopicException", "UnknownTopicOrPartition"]
    );
}

#[test]
fn every_refused_record_is_named_where_the_version_allows() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let request = produce_request("t", [(0, timed([0, 1, 0, 1].map(|days| (now_ms() + days * 86_400_000, "x"))))]);
    for (version, expected) in [(7, &[][..]), (8, &[1, 3])] {
        let answer = client.call(&request, version).responses.remove(0).partition_responses.remove(0);
        assert_eq!(error(answer.error_code), "InvalidTimestamp");
        assert_eq!(answer.record_errors.iter().map(|it| it.batch_index).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_bomb_or_undecodable_data_is_refused_but_a_large_batch_is_not() {
    let (broker, good) = (Broker::start(&[]), batch(["one"]));
    let mut cases: Vec<_> = CODECS
        .iter()
        .map(|&(name, id)| (name, with_body(&good, id, b"not compressed at all"), "InvalidRecord"))
        .collect();
    // Both formats allow one stream after another, so these hold 10 GiB and 200 MiB.
    cases.push(("zstd bomb", with_body(&good, 4, &compress("zstd", &vec![0; 16 << 20]).repeat(640)), "InvalidRecord"));
    cases.push(("gzip bomb", with_body(&good, 1, &compress("gzip", &vec![0; 1 << 20]).repeat(200)), "InvalidRecord"));
    cases.push(("snappy claims 4 GiB", with_body(&good, 2, b"\xff\xff\xff\xff\x0f\0\0"), "InvalidRecord"));
    cases.push(("unknown codec", with_body(&good, 7, b""), "UnsupportedCompressionType"));
    // Kafka stores this one, and its consumers then see an offset twice.
    cases.push(("record offset", edited(&good, |bytes| bytes[64] = 2), "InvalidRecord"));
    let bomb = cases[5].1.clone();
    check(&broker, &[("max.message.bytes", "9000000")], cases);

    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    assert!(client.produce("t", 0, bomb).error_message.unwrap().contains("decompresses to more than 134217728 bytes"));
    let large = timed([(1, vec![0; 5 << 20]), (2, vec![1])]);
    for (offset, codec) in (0..).step_by(2).zip(CODECS) {
        let sent = compressed(&large, codec);
        assert_eq!(client.append("t", 0, sent.clone()), offset);
        assert!(
            client.fetch("t", 0, offset).records.unwrap()[16..] == sent[16..],
            "{codec:?} is stored as it was sent"
        );
    }
    assert_eq!(client.list_offset("t", 0, 2).offset, 1);
}

#[test]
fn an_illegal_topic_name_creates_nothing() {
    let broker = Broker::like_kafka(&[]);
    let (mut client, before) = (broker.connect(), files_in(broker.home.path()));
    for name in ["", ".", "..", "../up", "a/b", "a b", "caf\u{e9}", "line\nbreak", &"x".repeat(250)] {
        let created = client.call(&CreateTopicsRequest::default().with_topics(vec![new_topic(name, 1, &[])]), 7);
        let described = client.call(&metadata_request(&[name], true), 9);
        assert_eq!(
            [created.topics[0].error_code, described.topics[0].error_code].map(error),
            ["InvalidTopicException"; 2],
            "{name:?}"
        );
    }
    assert!(client.call(&metadata_request(&[], true), 0).topics.is_empty());
    assert_eq!(files_in(broker.home.path()), before);

    let longest = "x".repeat(249);
    client.create_topic(&longest, 1, &[]);
    client.append(&longest, 0, batch([vec![0; 100_000]]));
    client.delete_topic(&longest);
}

#[test]
fn a_bad_frame_closes_only_its_connection_with_one_line_that_says_why() {
    let broker = Broker::start(&["socket.request.max.bytes=1000000"]);
    let mut bystander = broker.connect();
    let changed = |mut frame: Vec<u8>, at: usize, bytes: &[u8]| {
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let metadata = encode(&metadata_request(&["t"], true), 1, 1);
    let cases = [
        (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".to_vec(), "speaks HTTP"),
        (vec![0x16, 0x03, 0x01, 0x02, 0x00, 0x01], "TLS handshake"),
        (1_000_001u32.to_be_bytes().to_vec(), "socket.request.max.bytes is 1000000"),
        (vec![0xff; 4], "announced a request of 4294967295 bytes"),
        (vec![0, 0, 0, 2, 0, 3], "too short"),
        (changed(metadata.clone(), 4, &[0x7f]), "API 32515 version 1"),
        (changed(encode(&ProduceRequest::default(), 3, 1), 7, &[2]), "Produce version 2"),
        (changed(metadata, 18, &[0x7f]), "Metadata version 1 request is malformed"),
    ];
    for (bytes, reason) in cases {
        let mut client = broker.connect();
        let earlier = client.send(&ApiVersionsRequest::default(), 0).unwrap();
        client.stream.write_all(&bytes).unwrap();
        assert_eq!(client.receive::<ApiVersionsRequest>(0).unwrap().0, earlier);
        assert!(client.is_closed());
        let (log, address) = (broker.log(), format!("{}: ", client.stream.local_addr().unwrap()));
        assert_eq!(
            log.lines().filter(|line| line.contains(&address) && line.contains(reason)).count(),
            1,
            "{reason} in {log}"
        );
    }
    assert_eq!(broker.log().matches("closing the connection").count(), 8);
    assert_eq!(bystander.call(&ApiVersionsRequest::default(), 0).error_code, 0);
}

#[test]
fn mutated_requests_never_take_the_broker_down() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("g");
    client.append("t", 0, batch(["x"]));
    let fetch: FetchRequest = fetch_request("t", [(0, 0)], 1000).with_session_epoch(0);
    let samples = [
        encode(&produce_request("t", [(0, batch(["x"]))]), 9, 1),
        encode(&fetch, 11, 1),
        encode(&list_offsets_request("t", 0, 5), 7, 1),
        encode(&commit_request("g", "t", 0, 1), 7, 1),
        encode(&join_request("g"), 3, 1),
        encode(&metadata_request(&["t"], true), 10, 1),
        encode(
            &CreateTopicsRequest::default().with_validate_only(true).with_topics(vec![new_topic(
                "u",
                1,
                &[("segment.ms", "1")],
            )]),
            4,
            1,
        ),
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..3000 {
        let mut frame = samples[rng.usize(..samples.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(5..frame.len());
            frame[at] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..20)][rng.usize(..6)];
        }
        broker.connect().stream.write_all(&frame).unwrap();
    }
    assert_eq!(broker.connect().values("t", 0)[0], "x");
    assert!(!broker.log().contains("panicked") && !broker.log().contains("cannot be encoded"));
}
