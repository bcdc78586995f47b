//! Crashes under load, across segment rolls and checkpoints: nothing acknowledged is lost or duplicated.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kafka_protocol::messages::CreateTopicsRequest;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use crate::librdkafka::client;
use crate::support::process::{Broker, Product};
use crate::support::wire::{Connection, commit_request, metadata_request, new_topic};
use crate::support::{PATIENCE, eventually};

const PARTITIONS: i64 = 4;
const SETTINGS: [&str; 2] = ["log.segment.bytes=1048576", "log.journal.bytes=2000000"];

/// Partition 0 has records large enough to sync their own segment; the others go through the journal.
fn value(number: i64) -> Vec<u8> {
    let size = if number % (100 * PARTITIONS) == 0 { 300_000 } else { 100 + number as usize % 7 * 200 };
    number.to_be_bytes().repeat(size / 8)
}

#[derive(Default)]
struct Acknowledged {
    /// The number of the record at each partition and offset.
    records: Mutex<BTreeMap<(i32, i64), i64>>,
    failures: Mutex<Vec<String>>,
    commits: AtomicI64,
    topics: AtomicI64,
}

struct Deliveries(Arc<Acknowledged>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        match result {
            Ok(message) => {
                _ = self.0.records.lock().unwrap().insert((message.partition(), message.offset()), number as i64)
            }
            Err((error, _)) => self.0.failures.lock().unwrap().push(error.to_string()),
        }
    }
}

impl Acknowledged {
    /// Commits offsets and creates topics until the broker fails.
    fn administer(&self, mut client: Connection) -> Option<()> {
        loop {
            for _ in 0..20 {
                let request = commit_request("g", "load", 0, self.commits.load(SeqCst) + 1);
                (client.try_call(&request, 8).ok()?.topics[0].partitions[0].error_code == 0)
                    .then(|| self.commits.fetch_add(1, SeqCst))?;
            }
            let request = CreateTopicsRequest::default().with_topics(vec![new_topic(
                &format!("new-{}", self.topics.load(SeqCst)),
                1,
                &[],
            )]);
            // The last attempt may have worked unacknowledged.
            matches!(client.try_call(&request, 7).ok()?.topics[0].error_code, 0 | 36)
                .then(|| self.topics.fetch_add(1, SeqCst))?;
        }
    }

    fn check_offsets_and_topics(&self, client: &mut Connection) {
        assert!((0..=1).contains(&(client.committed("g", "load", 0) - self.commits.load(SeqCst))), "a commit was lost");
        let names: Vec<String> = (0..self.topics.load(SeqCst)).map(|number| format!("new-{number}")).collect();
        let topics =
            client.call(&metadata_request(&names.iter().map(String::as_str).collect::<Vec<_>>(), false), 12).topics;
        assert!(topics.iter().all(|topic| topic.error_code == 0), "a topic was lost");
    }
}

/// Sets a flag when its scope ends, even by a panic.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// One idempotent producer runs through all the crashes, retrying what was in flight.
fn survive(mut broker: Broker, crashes: usize, crash: impl Fn(&mut Broker)) {
    broker.connect().create_topic("load", PARTITIONS as i32, &[]);
    broker.connect().find_coordinator("g");
    let (acknowledged, finished) = (Arc::new(Acknowledged::default()), AtomicBool::new(false));
    let settings = [
        ("enable.idempotence", "true"),
        ("linger.ms", "0"),
        ("batch.num.messages", "20"),
        ("queue.buffering.max.messages", "500"),
    ];
    let producer: ThreadedProducer<_> =
        client(&broker, &settings).create_with_context(Deliveries(acknowledged.clone())).unwrap();
    let sent = std::thread::scope(|scope| {
        let finish = Finish(&finished);
        let producing = scope.spawn(|| {
            let mut number = 0;
            while !finished.load(SeqCst) {
                let (value, partition) = (value(number), (number % PARTITIONS) as i32);
                match producer.send(
                    BaseRecord::<(), _, _>::with_opaque_to("load", number as usize)
                        .partition(partition)
                        .payload(&value),
                ) {
                    Ok(()) => number += 1,
                    Err(_queue_is_full) => std::thread::sleep(Duration::from_millis(1)),
                }
            }
            number
        });
        for round in 0..crashes {
            let (client, acknowledged) = (broker.connect(), &acknowledged);
            let administering = scope.spawn(move || acknowledged.administer(client));
            let progress = || (acknowledged.records.lock().unwrap().len(), acknowledged.topics.load(SeqCst));
            let (records, topics) = progress();
            eventually("there is load", || {
                (progress().0 > records + 4000 + 700 * round && progress().1 > topics).then_some(())
            });
            crash(&mut broker);
            administering.join().unwrap();
            broker.restart();
            acknowledged.check_offsets_and_topics(&mut broker.connect());
        }
        drop(finish);
        producing.join().unwrap()
    });
    producer.flush(PATIENCE).unwrap();
    assert_eq!(acknowledged.failures.lock().unwrap().first(), None);

    let (mut client, records) = (broker.connect(), acknowledged.records.lock().unwrap());
    assert_eq!(records.len() as i64, sent);
    assert!(records.iter().all(|(&(partition, offset), &number)| number == offset * PARTITIONS + i64::from(partition)));
    for partition in 0..PARTITIONS {
        let expected = (partition..sent).step_by(PARTITIONS as usize).map(value);
        assert!(client.values("load", partition as i32).into_iter().eq(expected), "partition {partition} differs");
        assert!(broker.files(&format!("load-{partition}"), "log").len() > 2, "the load crossed segment rolls");
    }
    println!(
        "{sent} records, {:?} commits and {:?} topics survived {crashes} crashes",
        acknowledged.commits, acknowledged.topics
    );
}

#[test]
fn kill_9_loses_and_duplicates_nothing() {
    survive(Broker::start(&SETTINGS), 5, Broker::kill);
}

#[test]
fn kill_9_loses_and_duplicates_nothing_in_page_cache_mode() {
    survive(Broker::start(&[SETTINGS[0], SETTINGS[1], "log.durability=page-cache"]), 5, Broker::kill);
}

/// An ext4 file system in a file.
struct LoopDisk {
    home: tempfile::TempDir,
    mounted: PathBuf,
}

fn run(program: &str, arguments: &[&Path]) {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

impl LoopDisk {
    fn new() -> LoopDisk {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let disk = LoopDisk { mounted: home.path().join("mounted"), home };
        std::fs::create_dir(&disk.mounted).unwrap();
        run("mkfs.ext4", &[&disk.home.path().join("image"), "8G".as_ref()]);
        disk.mount();
        disk
    }

    fn mount(&self) {
        run("mount", &["-oloop".as_ref(), &self.home.path().join("image"), &self.mounted]);
    }

    fn broker(&self, settings: &[&str]) -> Broker {
        let data = self.mounted.join("data");
        let mut broker =
            Broker::prepare(Product::Ottla, &[settings, &[&format!("log.dirs={}", data.display())]].concat());
        broker.data = data;
        broker.started()
    }

    /// Stops the file system dead: whatever it has not written is gone.
    #[allow(unsafe_code)]
    fn cut_power(&self, broker: &mut Broker) {
        const EXT4_IOC_SHUTDOWN: u32 = 0x8004_587d;
        const NO_LOG_FLUSH: u32 = 2;
        let dir = std::fs::File::open(&self.mounted).unwrap();
        // SAFETY: the descriptor is open, and the call only reads the flag.
        let status = unsafe { libc::ioctl(dir.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &NO_LOG_FLUSH) };
        assert_eq!(status, 0);
        drop(dir);
        broker.kill();
        eventually("it is unmounted", || {
            Command::new("umount").arg(&self.mounted).status().unwrap().success().then_some(())
        });
        self.mount();
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.mounted).status();
    }
}

#[test]
#[ignore = "needs root on Linux: make test-power-cut"]
fn a_power_cut_loses_and_duplicates_nothing() {
    let disk = LoopDisk::new();
    survive(disk.broker(&SETTINGS), 12, |broker| disk.cut_power(broker));
}

/// Shows that the test above can fail.
#[test]
#[ignore = "needs root on Linux: make test-power-cut"]
fn a_power_cut_loses_records_in_page_cache_mode_but_the_node_starts() {
    let disk = LoopDisk::new();
    let mut broker = disk.broker(&["log.durability=page-cache"]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    (0..1000).for_each(|number| _ = client.append("t", 0, crate::support::batches::batch([value(number)])));
    disk.cut_power(&mut broker);
    broker.restart();
    let kept = broker.connect().values("t", 0);
    assert!(kept.len() < 1000 && (0..).zip(kept).all(|(number, kept)| kept == value(number)));
}
