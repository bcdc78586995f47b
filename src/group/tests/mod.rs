//! Stories of one group on simulated time.

mod classic;
mod consumer;
mod offsets;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use uuid::Uuid;

use super::history::{Cause, Event, Rebalance};
use super::messages::Joined;
use super::*;
use crate::config::{Config, Sources};
use crate::coordinator::{Machine, Now, StateRecord, Step, Stored, Waiter};
use crate::embedded;
use crate::fields::Writer;
use crate::metadata::{Image, Record, Topic};
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};

const SESSION: u64 = 10;
const REBALANCE: u64 = 30;
const TOPIC: TopicId = TopicId(Uuid::from_u128(1));

struct Sim {
    environment: Environment,
    groups: Groups,
    now: Now,
    log: Vec<(StateRecord, Timestamp)>,
    replies: HashMap<Waiter, Reply>,
    requests: u64,
}

fn request(client: &str, member_id: &str, protocols: &[&str]) -> Join {
    Join {
        member_id: member_id.to_owned(),
        instance_id: client.starts_with("static").then(|| client.to_owned()),
        client_id: client.to_owned(),
        client_host: "/127.0.0.1".to_owned(),
        session_timeout: Duration::from_secs(SESSION),
        rebalance_timeout: Duration::from_secs(REBALANCE),
        protocol_type: "consumer".to_owned(),
        protocols: protocols
            .iter()
            .map(|name| Protocol { name: name.to_string(), metadata: client.to_owned().into() })
            .collect(),
        nonce: Uuid::nil(),
        two_step: false,
        can_skip_assignment: true,
        reason: None,
    }
}

const OUTSIDER: Caller = Caller { member_id: "", instance_id: None, generation: -1 };

/// A join as a real consumer sends it, owning these partitions of "t".
fn subscribing(client: &str, member_id: &str, topics: &[&str], owned: &[i32]) -> Join {
    let mut metadata = Writer::new(1, false);
    metadata
        .array(topics, |it, name| it.string(name))
        .blob(&[])
        .i32(1)
        .string("t")
        .array(owned, |it, index| it.i32(*index));
    let protocols = vec![Protocol { name: "cooperative-sticky".to_owned(), metadata: metadata.bytes.into() }];
    Join { protocols, ..request(client, member_id, &[]) }
}

fn cause(member: &str, event: Event) -> Cause {
    Cause::member(member.into(), event, None)
}

fn caller(member: &Joined) -> Caller<'_> {
    let instance_id = member.member_id.starts_with("static").then(|| member.member_id.split('-').next()).flatten();
    Caller { member_id: &member.member_id, instance_id, generation: member.generation }
}

impl Sim {
    /// There is a topic "t" of four partitions.
    fn with(settings: &[&str]) -> Sim {
        let mut sources = Sources::default();
        sources.set("group.consumer.session.timeout.ms", &format!("{SESSION}000"));
        settings.iter().for_each(|setting| _ = sources.assignment(setting).unwrap());
        let environment = Environment::new(&Config::new(&sources).unwrap(), Arc::default());
        let (groups, now) = (Groups::new(environment.clone()), Now { instant: Instant::now(), wall: Timestamp(0) });
        let mut sim = Sim { groups, environment, now, log: Vec::new(), replies: HashMap::new(), requests: 0 };
        sim.set_topic(TOPIC, "t", 4);
        sim
    }

    fn new(initial_delay: u64, max_size: usize) -> Sim {
        Sim::with(&[
            &format!("group.initial.rebalance.delay.ms={initial_delay}000"),
            &format!("group.max.size={max_size}"),
        ])
    }

    fn apply(&mut self, record: Record) {
        let mut image = Image::clone(&self.environment.image);
        image.apply(&record);
        image.offset += 1;
        self.environment.image = Arc::new(image);
        self.groups.observe(&self.environment.image);
    }

    fn set_topic(&mut self, id: TopicId, name: &str, partitions: usize) {
        let (name, overrides, partitions) = (name.into(), Default::default(), vec![Default::default(); partitions]);
        self.apply(Record::CreateTopic(Arc::new(Topic { id, name, overrides, partitions, recreated: false })));
    }

    /// A stable group of these clients, led by the first.
    fn stable<const N: usize>(clients: [&str; N]) -> (Sim, [Joined; N]) {
        let mut sim = Sim::new(1, 100);
        let waiters = clients.map(|client| sim.join(request(client, "", &["range"])));
        sim.pass(1);
        let members = waiters.map(|waiter| sim.joined(waiter));
        members.iter().for_each(|member| assert_eq!(sim.sync_now(member), member.member_id));
        (sim, members)
    }

    fn step<T>(&mut self, decide: impl FnOnce(&mut Groups, &mut Step<Reply>, Waiter) -> T) -> T {
        let mut step = Step::new(self.now);
        self.requests += 1;
        let outcome = decide(&mut self.groups, &mut step, Waiter(self.requests));
        self.log.extend(step.records.into_iter().map(|record| (record, self.now.wall)));
        step.replies.into_iter().for_each(|(waiter, reply)| assert_eq!(self.replies.insert(waiter, reply), None));
        outcome
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.now.instant + Duration::from_secs(seconds);
        while let Some(deadline) = self.groups.next_deadline().filter(|deadline| *deadline <= end) {
            self.move_to(deadline.max(self.now.instant));
            self.step(|groups, step, _| groups.expire(step));
        }
        self.move_to(end);
    }

    fn move_to(&mut self, instant: Instant) {
        self.now = Now { instant, wall: Timestamp(self.now.wall.0 + (instant - self.now.instant).as_millis() as i64) };
    }

    fn restart(&mut self) {
        self.groups = Groups::new(self.environment.clone());
        for (StateRecord { key, value }, written_at) in &self.log {
            self.groups
                .replay(Stored { key, value: value.as_deref(), written_at: *written_at, transaction: None }, self.now)
                .unwrap();
        }
        self.groups.resume(self.now);
    }

    /// Keeps only the last record of each key, unless that is a tombstone.
    fn compact(&mut self) {
        let last: HashMap<Vec<u8>, usize> = self.log.iter().map(|(record, _)| record.key.clone()).zip(0..).collect();
        let mut places = 0..;
        self.log.retain(|(record, _)| places.next() == Some(last[&record.key]) && record.value.is_some());
    }

    fn last_rebalance(&self) -> &Rebalance {
        self.groups.history("g").unwrap().finished().back().unwrap()
    }

    fn offset(&self) -> Option<i64> {
        Some(self.groups.offsets("g", None).unwrap()?.get("t", TOPIC, 0)?.offset.0)
    }

    fn join(&mut self, join: Join) -> Waiter {
        let nonce = Uuid::from_u128(self.requests.into());
        self.step(|groups, step, waiter| groups.join("g", Join { nonce, ..join }, waiter, step));
        Waiter(self.requests)
    }

    fn rejoin(&mut self, member: &Joined) -> Waiter {
        self.join(request(member.member_id.split('-').next().unwrap(), &member.member_id, &["range"]))
    }

    fn joined(&self, waiter: Waiter) -> Joined {
        let Some(Reply::Joined(joined)) = self.replies.get(&waiter) else { panic!("{:?}", self.replies.get(&waiter)) };
        joined.clone()
    }

    fn refusal(&self, waiter: Waiter) -> GroupError {
        let Some(Reply::Refused(error)) = self.replies.get(&waiter) else { panic!("{:?}", self.replies.get(&waiter)) };
        error.clone()
    }

    /// A leader assigns each member its own id.
    fn sync(&mut self, member: &Joined) -> Waiter {
        self.assign(member, member.members.iter().map(|it| (it.id.as_str(), it.id.as_bytes())).collect())
    }

    fn assign(&mut self, member: &Joined, assignments: Vec<(&str, &[u8])>) -> Waiter {
        let sync = Sync { caller: caller(member), protocol_type: None, protocol: None, assignments };
        self.step(|groups, step, waiter| groups.sync("g", sync, waiter, step));
        Waiter(self.requests)
    }

    fn sync_now(&mut self, member: &Joined) -> Bytes {
        let waiter = self.sync(member);
        let Some(Reply::Synced(synced)) = self.replies.get(&waiter) else { panic!("{:?}", self.replies.get(&waiter)) };
        synced.assignment.clone()
    }

    /// The leader gives each member, in order, these partitions of "t".
    fn share(&mut self, leader: &Joined, shares: &[&[i32]]) {
        let shares: Vec<Bytes> =
            shares.iter().map(|it| embedded::encode_assignment(1, &vec![("t", it.to_vec())])).collect();
        self.assign(
            leader,
            leader.members.iter().zip(&shares).map(|(it, share)| (it.id.as_str(), &share[..])).collect(),
        );
    }

    fn join_now(&mut self, join: Join) -> Joined {
        let waiter = self.join(join);
        self.joined(waiter)
    }

    fn leave(&mut self, member_id: &str, reason: Option<&str>) {
        let leaving = [Leaving { member_id, instance_id: None, reason }];
        self.step(|groups, step, _| groups.leave("g", &leaving, step)).unwrap();
    }

    fn heartbeat(&mut self, member: &Joined) -> Result<(), GroupError> {
        self.step(|groups, step, _| groups.heartbeat("g", caller(member), step))
    }

    fn commit(&mut self, caller: Caller<'_>, offset: i64) -> Result<(), GroupError> {
        let (leader_epoch, metadata) = (LeaderEpoch(3), "note".to_owned());
        let offset = CommittedOffset {
            offset: Offset(offset),
            leader_epoch,
            metadata,
            committed_at: self.now.wall,
            topic_id: TOPIC,
        };
        self.step(|groups, step, _| {
            groups.commit("g", caller, vec![Commit { topic: "t", partition: 0, offset }], None, step)
        })
    }

    fn state(&self) -> (State, usize) {
        self.groups.describe("g").map(|group| (group.state, group.members.len())).unwrap()
    }
}
