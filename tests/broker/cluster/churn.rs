//! librdkafka consumers, each a process, that come, go and crash while the topic grows and coordinators die.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::support::batches::batch;
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::Application;

/// Makes the test program a member. It holds the diary's path and the bootstrap servers.
const MEMBER: &str = "OTTLA_TEST_MEMBER";

/// What the members do, in the order in which it happens: process, event, partition, offset.
struct Diary(File);

impl Diary {
    fn open(path: &Path) -> Diary {
        Diary(File::options().append(true).create(true).open(path).unwrap())
    }

    fn note(&self, process: u32, event: &str, partition: i32, offset: i64) {
        (&self.0).write_all(format!("{process} {event} {partition} {offset}\n").as_bytes()).unwrap();
    }
}

impl ClientContext for Diary {}

impl ConsumerContext for Diary {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (event, partitions) = match rebalance {
            Rebalance::Assign(partitions) => ("takes", partitions),
            Rebalance::Revoke(partitions) => ("drops", partitions),
            Rebalance::Error(error) => panic!("{error}"),
        };
        partitions.elements().iter().for_each(|it| self.note(std::process::id(), event, it.partition(), 0));
    }
}

/// Until its standard input is closed.
fn be_a_member(orders: &str, settings: &[(&str, &str)]) {
    let (path, servers) = orders.rsplit_once(' ').unwrap();
    let mut config: ClientConfig = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    config.set("bootstrap.servers", servers).set("group.id", "g").set("auto.offset.reset", "earliest");
    config.set("enable.auto.commit", "false").set("topic.metadata.refresh.interval.ms", "500");
    config.set("metadata.max.age.ms", "600000").set("reconnect.backoff.max.ms", "200");
    let consumer: BaseConsumer<Diary> = config.create_with_context(Diary::open(path.as_ref())).unwrap();
    consumer.subscribe(&["t"]).unwrap();
    let input = std::thread::spawn(|| std::io::stdin().read_to_end(&mut Vec::new()));
    while !input.is_finished() {
        let Some(Ok(record)) = consumer.poll(Duration::from_millis(20)) else { continue };
        consumer.context().note(std::process::id(), "reads", record.partition(), record.offset());
        if consumer.commit_message(&record, CommitMode::Sync).is_ok() {
            consumer.context().note(std::process::id(), "commits", record.partition(), record.offset() + 1);
        }
    }
}

/// Returns how many records have been read.
fn check(diary: &str) -> i64 {
    let (mut owners, mut read, mut committed) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut dead = BTreeSet::new();
    for line in diary.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let [process, event, partition, offset] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!() };
        let (offset, next) = (offset.parse::<i64>().unwrap(), read.entry(partition).or_insert(0));
        match event {
            "dies" => drop(dead.insert(process)),
            "takes" => {
                let other = owners.insert(partition, process);
                assert!(other.is_none_or(|other| dead.contains(other)), "two owners at {line}in\n{diary}");
            }
            "drops" => owners.retain(|owned, owner| (*owned, *owner) != (partition, process)),
            "commits" => drop(committed.insert(partition, offset)),
            _ => {
                assert!(
                    (*committed.get(partition).unwrap_or(&0)..=*next).contains(&offset),
                    "lost at {line}in\n{diary}"
                );
                *next = (*next).max(offset + 1);
            }
        }
    }
    read.values().sum()
}

fn churn(settings: &[(&str, &str)]) {
    if let Ok(orders) = std::env::var(MEMBER) {
        return be_a_member(&orders, settings);
    }
    let broker_settings = ["group.consumer.session.timeout.ms=15000", "auto.leader.rebalance.enable=false"];
    let (mut cluster, mut size, mut written) = (Cluster::start(3, &broker_settings), 3, 0);
    cluster.create_topic("t", size, &[]);
    let path = cluster[1].home.path().join("diary");
    let (diary, orders) = (Diary::open(&path), format!("{} {}", path.display(), cluster.bootstrap()));
    let join = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).env(MEMBER, &orders);
        Application(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    };
    let mut rng = fastrand::Rng::with_seed(std::env::var("OTTLA_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut actions = ["join", "join", "join", "leave", "leave", "crash", "grow", "grow", "failover", "failover"];
    rng.shuffle(&mut actions);
    let mut members: Vec<Application> = (0..4).map(|_| join()).collect();
    for action in actions.into_iter().chain(["end"]) {
        let chosen = rng.usize(..members.len());
        for partition in 0..size {
            // A retry after an unknown outcome may add more, so the count comes from the offsets.
            eventually("it is written", || {
                (cluster.leader("t", partition).produce("t", partition, batch(["x"; 20])).error_code == 0).then_some(())
            });
        }
        let before = std::mem::replace(
            &mut written,
            (0..size).map(|it| cluster.leader("t", it).list_offset("t", it, -1).offset).sum(),
        );
        // The next change comes while records are being read.
        let wanted = if action == "end" { written } else { before + 1 };
        eventually("the group reads on", || (check(&fs::read_to_string(&path).unwrap()) >= wanted).then_some(()));
        match action {
            "join" => members.push(join()),
            "leave" => {
                let mut member = members.swap_remove(chosen);
                drop(member.0.stdin.take());
                assert!(eventually("it has left", || member.0.try_wait().unwrap()).success());
            }
            "crash" => diary.note(members.swap_remove(chosen).0.id(), "dies", 0, 0),
            "grow" => {
                size += 1;
                cluster.grow_topic("t", size);
            }
            "failover" => {
                let id = cluster.coordinator("g");
                cluster[id].kill();
                cluster.settle();
                cluster.restart_all();
            }
            _ => {}
        }
    }
}

#[test]
fn a_classic_group_survives_churn() {
    churn(&[
        ("partition.assignment.strategy", "range"),
        ("session.timeout.ms", "15000"),
        ("heartbeat.interval.ms", "200"),
    ]);
}

#[test]
fn a_kip_848_group_survives_churn() {
    churn(&[("group.protocol", "consumer")]);
}
