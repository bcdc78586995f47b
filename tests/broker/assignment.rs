//! Assignors and partitioners, with real clients.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};
use ottla::assign::partitioner::{KeyHash, Partitioner};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::cases::{CASES, Shares};
use crate::support::consumers::{Consumers, Java, Librdkafka};
use crate::support::process::Broker;
use crate::support::wire::text;
use crate::support::{PATIENCE, eventually};

const TOPICS: [&str; 3] = ["T0", "T1", "T2"];
const FAST: [&str; 2] = ["group.consumer.heartbeat.interval.ms=100", "auto.create.topics.enable=false"];
const CLASSIC: (&str, &str) = ("heartbeat.interval.ms", "100");
const KIP_848: (&str, &str) = ("group.protocol", "consumer");

/// The type and assignor of a stable group of so many.
fn stable(broker: &Broker, group: &str, members: usize) -> Option<(&'static str, String)> {
    let mut client = broker.connect();
    let classic = client.call(&DescribeGroupsRequest::default().with_groups(vec![text(group)]), 6).groups.remove(0);
    let other =
        client.call(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]), 1).groups.remove(0);
    match ((&*classic.group_state, classic.members.len()), (&*other.group_state, other.members.len())) {
        (("Stable", count), _) if count == members => Some(("classic", classic.protocol_data.to_string())),
        (_, ("Stable", count)) if count == members => Some(("consumer", other.assignor_name.to_string())),
        _ => None,
    }
}

/// Waits until the group is stable, each of its partitions has one owner, and the shares are as wanted.
#[track_caller]
fn settle(
    broker: &Broker,
    group: &str,
    consumers: &mut impl Consumers,
    partitions: usize,
    is_wanted: impl Fn(&Shares) -> bool,
) -> Shares {
    let mut last = Shares::new();
    eventually(&format!("group {group} settles"), || {
        let shares = consumers.shares();
        if shares != last {
            println!("{group}: {shares:?}");
            last = shares.clone();
        }
        let owned: Vec<_> = shares.values().flatten().collect();
        let is_whole = [owned.len(), BTreeSet::from_iter(&owned).len()] == [partitions; 2];
        (is_whole && is_wanted(&shares) && stable(broker, group, shares.len()).is_some()).then_some(shares)
    })
}

fn is_even(shares: &Shares) -> bool {
    shares.values().all(|one| shares.values().all(|other| one.len() <= other.len() + 1))
}

/// Runs the cases for which `settings` has a client's own name for the assignor.
fn run_cases(
    mut consumers: impl Consumers,
    settings: impl Fn(&'static str) -> Option<[(&'static str, &'static str); 2]>,
) {
    for (case, settings) in CASES.iter().filter_map(|case| Some((case, settings(case.assignor)?))) {
        let (broker, group) = (Broker::start(&FAST), format!("case-{}-{}", case.number, case.assignor));
        TOPICS
            .iter()
            .zip(case.topics)
            .for_each(|(name, size)| _ = broker.connect().create_topic(name, *size as i32, &[]));
        let settings = [&settings[..], &[("bootstrap.servers", &broker.address), ("group.id", &group)]].concat();
        (0..)
            .zip(case.members)
            .for_each(|(number, topics)| consumers.join(&format!("C{number}"), &TOPICS[..*topics], &settings));
        let (partitions, mut before) = (case.topics.iter().sum::<u32>() as usize, Shares::new());
        if let Some(name) = case.leaves {
            before = settle(&broker, &group, &mut consumers, partitions, is_even);
            consumers.leave(name);
        }
        let shares = settle(&broker, &group, &mut consumers, partitions, |shares| case.is_met(&before, shares));
        shares.keys().for_each(|name| consumers.leave(name));
    }
}

fn on_the_broker(assignor: &'static str) -> Option<[(&'static str, &'static str); 2]> {
    Some([KIP_848, ("group.remote.assignor", assignor)])
}

#[test]
fn the_worked_cases_with_librdkafkas_assignors() {
    run_cases(Librdkafka::default(), |assignor| {
        Some([
            CLASSIC,
            ("partition.assignment.strategy", if assignor == "sticky" { "cooperative-sticky" } else { assignor }),
        ])
    });
}

#[test]
fn the_worked_cases_with_librdkafka_on_kip_848() {
    run_cases(Librdkafka::default(), on_the_broker);
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_the_worked_cases_with_javas_sticky_assignor() {
    let sticky = ("partition.assignment.strategy", "org.apache.kafka.clients.consumer.StickyAssignor");
    run_cases(Java::start(), |assignor| (assignor == "sticky").then_some([CLASSIC, sticky]));
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_the_worked_cases_with_java_on_kip_848() {
    run_cases(Java::start(), on_the_broker);
}

/// Restarts three members one by one with each of the settings in turn. Returns the group's type and assignor after each.
fn roll(mut consumers: impl Consumers, stages: &[&[(&str, &str)]]) -> Vec<String> {
    let broker = Broker::start(&FAST);
    broker.connect().create_topic("t", 6, &[]);
    let mut seen = Vec::new();
    for stage in stages {
        for name in ["a", "b", "c"] {
            if consumers.shares().contains_key(name) {
                consumers.leave(name);
            }
            consumers.join(
                name,
                &["t"],
                &[stage, &[("bootstrap.servers", &*broker.address), ("group.id", "g")][..]].concat(),
            );
            let members = settle(&broker, "g", &mut consumers, 6, is_even).len();
            let (kind, assignor) =
                eventually("it is stable", || consumers.shares().keys().next().and(stable(&broker, "g", members)));
            seen.push(format!("{kind} {assignor}"));
        }
    }
    consumers.shares().keys().for_each(|name| consumers.leave(name));
    seen
}

fn migrate(consumers: impl Consumers, eager: &str, cooperative: &str) {
    let [eager, cooperative] = [eager, cooperative].map(|it| [CLASSIC, ("partition.assignment.strategy", it)]);
    let mut seen = roll(consumers, &[&eager, &[KIP_848], &cooperative, &[KIP_848]]);
    seen.dedup();
    assert_eq!(seen, ["classic range", "consumer uniform", "classic cooperative-sticky", "consumer uniform"]);
}

#[test]
fn librdkafka_members_migrate_to_kip_848_and_back() {
    migrate(Librdkafka::default(), "range", "cooperative-sticky");
}

const RANGE: &str = "org.apache.kafka.clients.consumer.RangeAssignor";
const COOPERATIVE: &str = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_java_members_migrate_to_kip_848_and_back() {
    migrate(Java::start(), RANGE, COOPERATIVE);
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_java_members_roll_from_range_to_cooperative_sticky() {
    let both = format!("{COOPERATIVE},{RANGE}");
    let stages = [RANGE, &both, COOPERATIVE].map(|it| [CLASSIC, ("partition.assignment.strategy", it)]);
    let seen = roll(Java::start(), &stages.each_ref().map(|stage| &stage[..]));
    assert_eq!(seen, [&["classic range"; 5][..], &["classic cooperative-sticky"; 4]].concat());
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_a_pattern_finds_new_topics() {
    for protocol in [CLASSIC, KIP_848] {
        let (broker, mut consumers) = (Broker::start(&FAST), Librdkafka::default());
        broker.connect().create_topic("log-1", 4, &[]);
        broker.connect().create_topic("other", 1, &[]);
        let join = |consumers: &mut Librdkafka, name| {
            let settings = [("bootstrap.servers", &*broker.address), ("group.id", "g"), ("group.instance.id", name)];
            consumers.join(
                name,
                &["^log-.*"],
                &[&settings[..], &[protocol, ("topic.metadata.refresh.interval.ms", "200")]].concat(),
            );
        };
        ["a", "b"].into_iter().for_each(|name| join(&mut consumers, name));
        let before = settle(&broker, "g", &mut consumers, 4, is_even);
        let rebalances = || broker.log().matches("rebalanced").count();
        let count = rebalances();
        consumers.leave("b");
        join(&mut consumers, "b");
        assert_eq!((settle(&broker, "g", &mut consumers, 4, is_even), rebalances()), (before, count));
        broker.connect().create_topic("log-2", 2, &[]);
        settle(&broker, "g", &mut consumers, 6, is_even);
    }
}

#[tokio::test]
async fn keys_go_where_librdkafka_puts_them() {
    let broker = Broker::start(&[]);
    broker.connect().create_topic("t", 97, &[]);
    for (name, mut hash) in
        [("consistent_random", KeyHash::Crc32), ("murmur2", KeyHash::Murmur2), ("fnv1a", KeyHash::Fnv1a)]
    {
        let producer: FutureProducer =
            crate::librdkafka::client(&broker, &[("partitioner", name), ("linger.ms", "0")]).create().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 1..100 {
            let key: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
            let delivery = producer.send(FutureRecord::<_, ()>::to("t").key(&key), PATIENCE).await.unwrap();
            assert_eq!(hash.partition(Some(&key), 97.try_into().unwrap()), Some(delivery.partition as u32), "{name}");
        }
    }
}
