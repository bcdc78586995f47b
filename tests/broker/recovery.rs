//! What a start makes of torn, damaged, missing and foreign files.

use std::fs;
use std::path::Path;

use crate::error;
use crate::server::refusal;
use crate::support::batches::{batch, sequenced};
use crate::support::process::{Broker, Product, files_in};
use crate::support::wire::metadata_request;

/// A stopped broker with `count` batches in each of two partitions. Returns the size of a batch.
fn stopped(count: usize, record_bytes: usize) -> (Broker, usize) {
    let (mut broker, record) = (Broker::start(&[]), batch([vec![7; record_bytes]]));
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    (0..2 * count as i32).for_each(|index| _ = client.append("t", index % 2, record.clone()));
    broker.stop();
    (broker, record.len())
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, &bytes).unwrap();
    bytes
}

#[test]
fn a_torn_tail_is_cut_and_indexes_are_rebuilt() {
    let (mut broker, size) = stopped(20, 3000);
    let [log, index, time_index] =
        ["log", "index", "timeindex"].map(|extension| broker.files("t-0", extension).remove(0));
    let before = [&log, &index, &time_index].map(|path| fs::read(path).unwrap());
    assert!(before.iter().all(|bytes| !bytes.is_empty()));
    edit(&log, |bytes| bytes.extend_from_within(..size / 2));
    fs::remove_file(&index).unwrap();
    edit(&time_index, Vec::clear);
    broker.restart();
    assert!([&log, &index, &time_index].map(|path| fs::read(path).unwrap()) == before);
    assert!(broker.log().contains(&format!("cut a torn tail of {} bytes from t-0", size / 2)));
    assert_eq!(broker.connect().append("t", 0, batch(["next"])), 20);
}

#[test]
fn producers_are_remembered_and_their_ids_never_reissued() {
    let mut broker = Broker::start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    let producer = broker.connect().init_producer_id(5);
    let nth = |sequence| sequenced(&batch(["x"]), producer, 0, sequence);
    for (sequence, end) in (0..).zip([Broker::kill, Broker::stop, Broker::kill]) {
        broker.connect().append("t", 0, nth(sequence));
        end(&mut broker);
        broker.restart();
        (0..=sequence)
            .for_each(|retried| assert_eq!(broker.connect().append("t", 0, nth(retried)), i64::from(retried)));
    }
    assert_eq!(broker.connect().values("t", 0).len(), 3);
    assert!(broker.connect().init_producer_id(5) > producer);
}

/// A small log is checked at the start, and a large one as it is read.
#[test]
fn damage_takes_one_partition_offline_until_it_is_repaired() {
    for record_bytes in [100, 1_000_000] {
        let (mut broker, size) = stopped(40, record_bytes);
        let log = broker.files("t-0", "log").remove(0);
        let flip = |bytes: &mut Vec<u8>| bytes[5 * size + 80] ^= 1;
        let damaged = edit(&log, flip);
        for restart in 0..2 {
            broker.restart();
            let mut client = broker.connect();
            if restart == 0 {
                assert_eq!(error(client.fetch("t", 0, 5).error_code), "KafkaStorageError");
            }
            assert!(broker.log().contains(&format!(
                "partition t-0 is offline: {} is damaged at byte {}:",
                log.display(),
                5 * size
            )));
            assert_eq!(error(client.produce("t", 0, batch(["x"])).error_code), "KafkaStorageError");
            let partitions = client.call(&metadata_request(&["t"], false), 12).topics.remove(0).partitions;
            assert_eq!(
                partitions.iter().map(|it| (it.leader_id.0, it.offline_replicas.len())).collect::<Vec<_>>(),
                [(-1, 1), (1, 0)]
            );
            assert_eq!(client.append("t", 1, batch(["x"])), 40 + restart);
            broker.stop();
            assert!(fs::read(&log).unwrap() == damaged);
        }
        edit(&log, flip);
        broker.restart();
        assert_eq!(broker.connect().values("t", 0).len(), 40);
    }
}

#[test]
fn a_shortened_or_missing_segment_is_damage_not_an_empty_log() {
    let (mut broker, size) = stopped(3, 100);
    edit(&broker.files("t-0", "log")[0], |bytes| bytes.truncate(size));
    fs::remove_dir_all(broker.data.join("t-1")).unwrap();
    broker.restart();
    assert_eq!(
        [0, 1].map(|partition| error(broker.connect().list_offset("t", partition, -1).error_code)),
        ["KafkaStorageError"; 2]
    );
    assert!(
        broker.log().contains(&format!("the file ends here, but had {} bytes", 3 * size))
            && broker.log().contains("the file is missing")
    );
}

#[test]
fn a_directory_that_cannot_be_trusted_is_refused_and_left_alone() {
    let (broker, _) = stopped(1, 100);
    let contents = || files_in(&broker.data).into_iter().map(|path| (fs::read(&path).ok(), path)).collect::<Vec<_>>();
    let refused = |command: &mut std::process::Command, reason: &str| {
        let (before, message) = (contents(), refusal(command));
        assert!(message.contains(reason) && contents() == before, "{message}");
    };
    refused(
        broker.command().envs([("KAFKA_NODE_ID", "2"), ("KAFKA_CONTROLLER_QUORUM_VOTERS", "")]),
        "belongs to node 1, but node.id is 2",
    );
    fs::remove_file(broker.data.join("ottla.metadata.log")).unwrap();
    refused(&mut broker.command(), "ottla.metadata.log is missing");
    edit(&broker.data.join("ottla.identity"), |bytes| {
        bytes[9] += 1;
        let crc = crc32c::crc32c(&[&bytes[..24], &bytes[28..]].concat());
        bytes[24..28].copy_from_slice(&crc.to_be_bytes());
    });
    refused(&mut broker.command(), "has format version 4, and this release reads up to 3");
}

pub fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for path in files_in(from) {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() { copy_dir(&path, &copy) } else { _ = fs::copy(path, copy).unwrap() }
    }
}

/// It has a snapshot, a log after that, and a journal, since its node was killed.
#[test]
fn a_directory_of_format_1_opens_whole() {
    let broker = Broker::prepare(Product::Ottla, &[]);
    copy_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1").as_ref(), &broker.data);
    let mut broker = broker.started();
    for offset in [1, 2] {
        let mut client = broker.connect();
        assert_eq!([client.values("orders", 0), client.values("late", 0)].concat(), ["one", "two", "three", "late"]);
        assert_eq!((client.committed("readers", "orders", 0), client.append("orders", 1, batch(["x"]))), (2, offset));
        assert!(client.init_producer_id(4) >= 1000);
        broker.kill();
        broker.restart();
    }
    assert_eq!(fs::read(broker.data.join("ottla.identity")).unwrap()[9], 3, "an older release must refuse it now");
}

#[test]
fn a_segment_for_every_batch_needs_few_descriptors() {
    let mut broker = Broker::prepare(Product::Ottla, &["log.index.size.max.bytes=4"]);
    let limited = |broker: &Broker| {
        let mut command = std::process::Command::new("/bin/sh");
        command
            .env_clear()
            .args(["-c", r#"ulimit -n 128 && exec "$0" serve "$1""#])
            .arg(broker.command().get_program())
            .arg(broker.properties());
        command
    };
    broker.launch(limited(&broker));
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    (0..600).for_each(|_| _ = client.append("t", 0, batch(["x"])));
    broker.kill();
    broker.launch(limited(&broker));
    assert_eq!((broker.connect().values("t", 0).len(), broker.files("t-0", "log").len()), (600, 600));
}

#[test]
fn a_failing_disk_stops_acknowledgements_but_not_reads_and_loses_nothing() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let record = batch([vec![7; 600_000]]);
    // The second segment's file cannot be created.
    client.append("t", 0, record.clone());
    let obstacle = broker.data.join("t-0/00000000000000000001.log");
    crate::support::eventually("the directory exists", || fs::create_dir(&obstacle).ok());
    let second = client.produce("t", 0, record.clone()).error_code;
    broker.wait_for_log("takes no more writes");
    assert_eq!(error(client.produce("t", 0, record).error_code), "KafkaStorageError");
    assert_eq!(client.fetch("t", 0, 0).error_code, 0);
    assert!(!broker.signal(rustix::process::Signal::TERM).success());
    fs::remove_dir(obstacle).unwrap();
    broker.restart();
    assert!(broker.connect().values("t", 0).len() > usize::from(second == 0));
}
