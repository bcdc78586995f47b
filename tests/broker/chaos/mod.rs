//! Real nodes and real clients under random faults, one on top of the other: `make chaos`.
//!
//! A round has topics and clients of its own. After its faults the cluster is healed, and the histories are checked.

mod clients;
mod history;
mod site;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use clients::{PROCESSORS, Topic};
use history::{Outcome, Seen, Value};
use site::{CLIENTS, NODES, Site};
use topics::{Kind, PARTITIONS};

use crate::librdkafka::read_to_end;
use crate::support::eventually;
use crate::support::wire::reassign_request;

/// So that rolls, checkpoints and cleaning happen all the time.
const SETTINGS: &[&str] = &[
    "log.journal.bytes=1000000",
    "log.cleaner.backoff.ms=500",
    "log.retention.check.interval.ms=500",
    "offsets.retention.check.interval.ms=2000",
    "offsets.topic.num.partitions=3",
    "offsets.topic.segment.bytes=1048576",
    "transaction.state.log.num.partitions=3",
    "transaction.state.log.segment.bytes=1048576",
    "replica.lag.time.max.ms=3000",
    "leader.imbalance.check.interval.seconds=2",
    "group.consumer.min.session.timeout.ms=6000",
    "group.consumer.session.timeout.ms=6000",
];
const FAULTS_A_ROUND: usize = 16;
const GROUPS: [(&str, &[(&str, &str)]); 2] = [
    ("classic", &[("partition.assignment.strategy", "cooperative-sticky"), ("session.timeout.ms", "6000")]),
    ("kip-848", &[("group.protocol", "consumer")]),
];
/// In the second half its process is never ended, so that a leak would show.
const SURVIVOR: i32 = 1;

/// How much of each kind has been done.
type Tally = BTreeMap<&'static str, usize>;
type Fault<'a> = (&'static str, &'a dyn Fn(&mut Site));

/// Returns the fault's name.
fn do_harm(site: &mut Site, topics: &[Arc<Topic>], mortals: &[i32]) -> &'static str {
    let [node, other, mortal] = [&NODES[..], &NODES, mortals].map(|ids| *fastrand::choice(ids).unwrap());
    let faults: [Fault<'_>; _] = [
        ("kills", &|site| site.kill(mortal)),
        ("stops", &|site| site.terminate(mortal)),
        ("freezes", &|site| site.freeze(node)),
        ("power cuts", &|site| site.cut_power(&[mortal])),
        ("power cuts of several nodes", &|site| site.cut_power(mortals)),
        ("one-way partitions", &|site| site.cut(node, if node == other { CLIENTS } else { other })),
        ("one-way partitions", &|site| NODES.into_iter().for_each(|to| site.cut(node, to))),
        ("one-way partitions", &|site| NODES.into_iter().for_each(|from| site.cut(from, node))),
        ("full disks", &|site| site.fill(mortal)),
        ("wiped disks", &|site| site.wipe(mortal)),
        ("reassignments", &|site| {
            site.heal();
            let (mut replicas, topic) = (NODES, fastrand::choice(topics).unwrap());
            fastrand::shuffle(&mut replicas);
            let replicas = &replicas[..fastrand::usize(2..=3)];
            let request = reassign_request(&topic.name, fastrand::i32(0..PARTITIONS), Some(replicas));
            site.cluster.ask("it is reassigned", &request, 1, |it| (it.error_code == 0).then_some(()));
        }),
        ("starts", &|site| NODES.into_iter().for_each(|id| site.start(id))),
        ("healings", &Site::heal),
        ("healings", &Site::heal),
    ];
    let (name, fault) = fastrand::choice(faults).unwrap();
    site.reap();
    site.note(&format!("{name}: node {node}, other {other}, mortal {mortal}"));
    fault(site);
    name
}

/// Ends the clients when its scope ends, even by a panic.
struct Finish<'a>(&'a [Arc<Topic>]);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.iter().flat_map(|it| [&it.stops_writing, &it.stops_reading]).for_each(|flag| flag.store(true, SeqCst));
    }
}

/// Once no transaction is open.
fn read_log(site: &Site, topic: &Topic) -> Vec<Seen> {
    for index in 0..PARTITIONS {
        eventually("all transactions have ended", || {
            let mut leader = site.cluster.leader(&topic.name, index);
            let end = leader.list_offset(&topic.name, index, -1).offset;
            (end >= 0 && leader.fetch(&topic.name, index, end).last_stable_offset == end).then_some(())
        });
    }
    read_to_end(&topic.bootstrap, &topic.name, PARTITIONS).iter().map(|record| topic.kind.read(record)).collect()
}

/// Runs the clients through faults. Returns each topic's log.
fn run_clients(site: &mut Site, topics: &[Arc<Topic>; 3], mortals: &[i32], tally: &mut Tally) -> [Vec<Seen>; 3] {
    let ([queue, compacted, window], read) = (topics, GROUPS.map(|_| Mutex::new(BTreeSet::<Value>::new())));
    thread::scope(|scope| {
        let _finish = Finish(topics);
        let producers = (1..).zip([(queue, "none"), (queue, "lz4"), (compacted, "zstd"), (window, "none")]);
        let mut writers = Vec::from_iter(producers.map(|(id, (to, codec))| scope.spawn(move || to.produce(id, codec))));
        writers.extend((0..PROCESSORS).map(|share| scope.spawn(move || queue.process(share))));
        for ((group, settings), read) in GROUPS.into_iter().zip(&read).flat_map(|member| [member; 2]) {
            scope.spawn(move || queue.consume(group, settings, |seen| _ = read.lock().unwrap().insert(seen.value)));
        }
        for _ in 0..FAULTS_A_ROUND {
            sleep(Duration::from_millis(fastrand::u64(..[100, 2000, 7000][fastrand::usize(..3)])));
            *tally.entry(do_harm(site, topics, mortals)).or_default() += 1;
        }
        site.note("the round's faults are over");
        site.settle();
        let before = queue.history().transactions.len();
        eventually("transactions commit again", || {
            queue.history().transactions[before..].iter().find(|it| it.outcome == Outcome::Committed).map(drop)
        });
        topics.iter().for_each(|topic| topic.stops_writing.store(true, SeqCst));
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        let logs = topics.each_ref().map(|topic| read_log(site, topic));
        for ((group, _), read) in GROUPS.iter().zip(&read) {
            let has_all = || logs[0].iter().all(|seen| read.lock().unwrap().contains(&seen.value));
            eventually(&format!("the group {group} has read everything"), || has_all().then_some(()));
        }
        logs
    })
}

fn run_round(site: &mut Site, round: usize, mortals: &[i32], tally: &mut Tally) {
    site.note(&format!("round {round}"));
    let topics = Kind::ALL.map(|kind| {
        let (name, bootstrap) = (format!("{kind:?}-{round}"), site.cluster.bootstrap());
        site.cluster.create_topic(&name, PARTITIONS, &kind.settings());
        let (history, stops_writing, stops_reading, restarts) = Default::default();
        Arc::new(Topic { name, kind, bootstrap, history, stops_writing, stops_reading, restarts })
    });
    for (topic, log) in topics.iter().zip(run_clients(site, &topics, mortals, tally)) {
        let (mut history, stored) = (topic.history(), BTreeSet::from_iter(log.iter().map(|seen| seen.value)));
        let removed = &topic.kind.expendable(&history.sent, &log) - &stored;
        history.sent.retain(|value| !removed.contains(value));
        let anomalies = history.anomalies(&log);
        let first = &anomalies[..anomalies.len().min(20)];
        assert!(first.is_empty(), "{} has {} anomalies: {first:#?}", topic.name, anomalies.len());
        for (what, count) in [
            ("records kept", log.len()),
            (if topic.kind == Kind::Compacted { "records compacted" } else { "records expired" }, removed.len()),
            ("transactions", history.transactions.len()),
        ] {
            *tally.entry(what).or_default() += count;
        }
        topic.restarts.lock().unwrap().iter().for_each(|why| *tally.entry(why).or_default() += 1);
    }
    site.settle();
    site.cluster.compare_replicas(&topics[0].name);
    topics.iter().for_each(|topic| site.cluster[SURVIVOR].connect().delete_topic(&topic.name));
}

/// The last third of the samples may exceed the first by a quarter, as its median against that one's peak.
fn is_flat(samples: &[f64]) -> bool {
    let third = samples.len().div_ceil(3);
    let mut last = samples[samples.len() - third..].to_vec();
    last.sort_by(f64::total_cmp);
    samples[..third].iter().any(|early| last[third / 2] <= 1.25 * early)
}

#[test]
#[ignore = "needs root on Linux, and an hour: make chaos"]
fn nothing_is_lost_duplicated_reordered_or_stuck() {
    let minutes = std::env::var("OTTLA_CHAOS_MINUTES").map_or(60, |minutes| minutes.parse().unwrap());
    let (time, diary) = (Duration::from_mins(minutes), Path::new(env!("CARGO_TARGET_TMPDIR")).join("chaos.log"));
    let seed = std::env::var("OTTLA_CHAOS_SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    fastrand::seed(seed);
    println!("OTTLA_CHAOS_SEED={seed} repeats the faults. They and the nodes' output go to {}", diary.display());
    let (mut site, mut tally, started) = (Site::new(SETTINGS, &diary), Tally::new(), Instant::now());
    let (mut memory, mut files) = (Vec::new(), Vec::new());
    for round in 1.. {
        let is_late = started.elapsed() > time / 2;
        let mortals = Vec::from_iter(NODES.into_iter().filter(|id| !is_late || *id != SURVIVOR));
        run_round(&mut site, round, &mortals, &mut tally);
        let survivor = &site.cluster[SURVIVOR];
        let (anonymous, open) = (survivor.memory_mb("RssAnon:"), survivor.open_files());
        println!("round {round} is sound; node {SURVIVOR} has {anonymous:.1} MB and {open} descriptors");
        if is_late {
            memory.push(anonymous);
            files.push(open);
            if started.elapsed() > time {
                break;
            }
        }
    }
    println!("{tally:#?}");
    assert!(is_flat(&memory) && is_flat(&files), "node {SURVIVOR} grows");
}
