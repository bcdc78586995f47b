//! Crashes under load, across segment rolls and checkpoints: nothing acknowledged is lost or duplicated.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use kafka_protocol::messages::CreateTopicsRequest;

use crate::librdkafka::client;
use crate::load::{Load, PARTITIONS, SETTINGS, TOPIC, value};
use crate::support::eventually;
use crate::support::process::{Broker, Product};
use crate::support::wire::{Connection, commit_request, metadata_request, new_topic};

#[derive(Default)]
struct Acknowledged {
    commits: AtomicI64,
    topics: AtomicI64,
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

/// One idempotent producer runs through all the crashes, retrying what was in flight.
fn survive(mut broker: Broker, crashes: i64, crash: impl Fn(&mut Broker)) {
    broker.connect().create_topic(TOPIC, PARTITIONS as i32, &[]);
    broker.connect().find_coordinator("g");
    let (load, acknowledged) =
        (Load::start(client(&broker, &[]), Duration::ZERO), std::sync::Arc::new(Acknowledged::default()));
    for round in 0..crashes {
        let (client, shared, topics) = (broker.connect(), acknowledged.clone(), acknowledged.topics.load(SeqCst));
        let administering = std::thread::spawn(move || shared.administer(client));
        load.advance(1000 + 175 * round);
        eventually("a topic is created", || (acknowledged.topics.load(SeqCst) > topics).then_some(()));
        crash(&mut broker);
        administering.join().unwrap();
        broker.restart();
        acknowledged.check_offsets_and_topics(&mut broker.connect());
    }
    let sent = load.check(|partition| broker.connect().values(TOPIC, partition));
    assert!(
        (0..PARTITIONS).all(|it| broker.files(&format!("{TOPIC}-{it}"), "log").len() > 2),
        "the load crossed segment rolls"
    );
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
pub struct LoopDisk {
    home: tempfile::TempDir,
    mounted: PathBuf,
}

fn run(program: &str, arguments: &[&Path]) {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

impl LoopDisk {
    pub fn new() -> LoopDisk {
        LoopDisk::of_size("8G")
    }

    pub fn of_size(size: &str) -> LoopDisk {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let disk = LoopDisk { mounted: home.path().join("mounted"), home };
        std::fs::create_dir(&disk.mounted).unwrap();
        run("mkfs.ext4", &[&disk.home.path().join("image"), size.as_ref()]);
        disk.mount();
        disk
    }

    fn mount(&self) {
        run("mount", &["-oloop".as_ref(), &self.home.path().join("image"), &self.mounted]);
    }

    /// Puts a broker's data on this disk.
    pub fn hold(&self, broker: &mut Broker, name: &str) {
        broker.data = self.mounted.join(name);
        broker.configure(&[&format!("log.dirs={}", broker.data.display())]);
    }

    fn broker(&self, settings: &[&str]) -> Broker {
        let mut broker = Broker::prepare(Product::Ottla, settings);
        self.hold(&mut broker, "data");
        broker.started()
    }

    pub fn cut_power(&self, brokers: &mut [Broker]) {
        self.stop();
        brokers.iter_mut().for_each(Broker::kill);
        self.remount();
    }

    /// Stops the file system dead: whatever it has not written is gone.
    #[allow(unsafe_code)]
    pub fn stop(&self) {
        const EXT4_IOC_SHUTDOWN: u32 = 0x8004_587d;
        const NO_LOG_FLUSH: u32 = 2;
        let dir = std::fs::File::open(&self.mounted).unwrap();
        // SAFETY: the descriptor is open, and the call only reads the flag.
        let status = unsafe { libc::ioctl(dir.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &NO_LOG_FLUSH) };
        assert_eq!(status, 0);
    }

    pub fn remount(&self) {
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
    survive(disk.broker(&SETTINGS), 12, |broker| disk.cut_power(std::slice::from_mut(broker)));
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
    disk.cut_power(std::slice::from_mut(&mut broker));
    broker.restart();
    let kept = broker.connect().values("t", 0);
    assert!(kept.len() < 1000 && (0..).zip(kept).all(|(number, kept)| kept == value(number)));
}
