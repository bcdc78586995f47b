//! How soon a group's members have their shares, and what that costs the broker.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, JoinGroupRequest, SyncGroupRequest};

use crate::measure::{CPU_MS, Mode, ONE_OFF, Plan, TIME_MS, brokers, create_wide_topic, median};
use crate::report::{Report, number, row};
use crate::support::consumers::{Consumers, Librdkafka};
use crate::support::eventually;
use crate::support::process::{Broker, Product};
use crate::support::wire::{Connection, consumer_heartbeat_request, text};
use crate::usage::spent;

const PARTITIONS_EACH: usize = 2;

/// Each member has a connection of its own, as its requests wait.
struct ClassicGroup {
    members: Vec<(Connection, JoinGroupRequest)>,
    round: u32,
}

impl ClassicGroup {
    fn new(broker: &Broker, size: usize) -> ClassicGroup {
        let join = JoinGroupRequest::default().with_group_id(text(&format!("classic-{size}")));
        let join =
            join.with_protocol_type(text("bench")).with_session_timeout_ms(300_000).with_rebalance_timeout_ms(300_000);
        let join = join.with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range"))]);
        broker.connect().find_coordinator(&join.group_id);
        let member = |_| {
            let mut client = broker.connect();
            let id = client.call(&join, 9).member_id;
            (client, join.clone().with_member_id(id))
        };
        let mut group = ClassicGroup { members: (0..size).map(member).collect(), round: 0 };
        // The first one waits for the initial delay.
        group.rebalance();
        group
    }

    /// All join with a new subscription, and get their assignments.
    fn rebalance(&mut self) {
        self.round += 1;
        let data = Bytes::from(format!("{:064}", self.round));
        for (client, join) in &mut self.members {
            join.protocols[0].metadata = data.clone();
            client.send(join, 9).unwrap();
        }
        let size = self.members.len();
        for (client, join) in &mut self.members {
            let joined = client.receive::<JoinGroupRequest>(9).unwrap().1;
            assert_eq!((joined.error_code, joined.members.len() % size), (0, 0));
            let share = |id| SyncGroupRequestAssignment::default().with_member_id(id).with_assignment(data.clone());
            let sync =
                SyncGroupRequest::default().with_group_id(join.group_id.clone()).with_member_id(joined.member_id);
            let shares = joined.members.into_iter().map(|it| share(it.member_id)).collect();
            client.send(&sync.with_generation_id(joined.generation_id).with_assignments(shares), 4).unwrap();
        }
        for (client, _) in &mut self.members {
            assert_eq!(client.receive::<SyncGroupRequest>(4).unwrap().1.assignment, data);
        }
    }
}

/// Members join at once, and beat when they are told to, or at once to confirm a change. Returns when each has its share.
fn form(client: &mut Connection, group: &str, topic: &str, size: usize) -> Vec<ConsumerGroupHeartbeatRequest> {
    let mut members =
        Vec::from_iter((0..size).map(|it| consumer_heartbeat_request(group, &format!("m{it}"), 0, &[topic])));
    let (mut due, mut shares) =
        (BinaryHeap::from_iter((0..size).map(|it| Reverse((Instant::now(), it)))), vec![0; size]);
    while shares.iter().any(|share| *share != PARTITIONS_EACH) {
        let Reverse((time, index)) = due.pop().unwrap();
        sleep(time.saturating_duration_since(Instant::now()));
        let (member, answer) = (&members[index], client.call(&members[index], 1));
        assert_eq!(answer.error_code, 0);
        let mut next = ConsumerGroupHeartbeatRequest::default().with_group_id(member.group_id.clone());
        (next.member_id, next.member_epoch) = (member.member_id.clone(), answer.member_epoch);
        let mut pause = Duration::from_millis(answer.heartbeat_interval_ms as u64);
        if let Some(assignment) = answer.assignment {
            let owned = assignment.topic_partitions.into_iter();
            let owned = Vec::from_iter(
                owned.map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)),
            );
            let share = owned.iter().map(|it| it.partitions.len()).sum();
            if std::mem::replace(&mut shares[index], share) != share {
                pause = Duration::ZERO;
            }
            next.topic_partitions = Some(owned);
        }
        members[index] = next;
        due.push(Reverse((Instant::now() + pause, index)));
    }
    members
}

pub fn large(plan: &Plan) -> Report {
    plan.compare(|product| {
        let (cluster, mut rows) = (
            brokers(product, 1, &[Mode::PageCache.setting(), "group.initial.rebalance.delay.ms=1000"]).started(),
            Vec::new(),
        );
        let timed = |work: &mut dyn FnMut()| {
            let (spent, ()) = spent(&cluster.nodes, work);
            vec![(TIME_MS, spent.time * 1e3), (CPU_MS, spent.cpu * 1e3)]
        };
        for size in [1000, 100] {
            let (mut group, members) = (ClassicGroup::new(&cluster[1], size), number(size as f64));
            if size == 1000 {
                plan.warm(&cluster.nodes, |_| spent(&[], || group.rebalance()).0.time);
            }
            let cells = plan.medians(|| timed(&mut || group.rebalance()));
            rows.push(row(ONE_OFF, format!("a classic group of {members} rebalances"), cells));

            let (topic, mut client, mut ids) = (&format!("t{size}"), cluster[1].connect(), 0..);
            create_wide_topic(&cluster, topic, (PARTITIONS_EACH * size) as i32);
            let mut phase = || {
                let (group, mut members) = (format!("g{size}-{}", ids.next().unwrap()), Vec::new());
                client.find_coordinator(&group);
                let cells = timed(&mut || members = form(&mut client, &group, topic, size));
                members.into_iter().for_each(|member| _ = client.call(&member.with_member_epoch(-1), 1));
                cells
            };
            if size == 1000 {
                plan.warm(&cluster.nodes, |_| phase()[0].1 / 1e3);
            }
            rows.push(row(ONE_OFF, format!("a KIP-848 group of {members} forms"), plan.medians(phase)));
        }
        rows
    })
}

pub fn joining(plan: &Plan) -> Report {
    let name = "a KIP-848 member that joins 20 others holds its share";
    plan.compare(|product| vec![row(ONE_OFF, name, [(TIME_MS, time_to_join(product, plan))])])
}

/// The median, in milliseconds, from creating a 21st librdkafka consumer until it has its 5 of 105 partitions.
fn time_to_join(product: Product, plan: &Plan) -> f64 {
    let (broker, mut consumers) = (Broker::prepare(product, &[]).started(), Librdkafka::default());
    broker.connect().create_topic("t", 105, &[]);
    let settings = [("bootstrap.servers", &*broker.address), ("group.id", "g"), ("group.protocol", "consumer")];
    let settle = |consumers: &mut Librdkafka| {
        eventually("the group settles", || {
            let sizes: Vec<usize> = consumers.shares().values().map(Vec::len).collect();
            (sizes.iter().sum::<usize>() == 105 && sizes.iter().all(|size| (5..=6).contains(size))).then_some(())
        });
    };
    (0..20).for_each(|number| consumers.join(&number.to_string(), &["t"], &settings));
    let phase = |_| {
        settle(&mut consumers);
        // At any point of the members' heartbeat intervals.
        sleep(Duration::from_millis(fastrand::u64(1000..3000)));
        let started = Instant::now();
        consumers.join("new", &["t"], &settings);
        settle(&mut consumers);
        let time = started.elapsed();
        consumers.leave("new");
        time.as_secs_f64() * 1e3
    };
    median(&(0..plan.phases).map(phase).collect::<Vec<_>>(), |time| *time)
}
