//! A consumer group under churn: members of either protocol come, go and crash, the topic grows, and nodes fail.
//!
//! A member reads only while its session cannot have run out, as real ones do. The records are only counted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::clients::Client;
use super::network::Host;
use super::requests::*;
use super::world::World;
use crate::assign::{self, Assignor};
use crate::seeds::each_seed;

const GROUP: &str = "g";
const TOPIC: &str = "t";
const SESSION: Duration = Duration::from_secs(6);
/// One member reads so many of a partition's records for each commit.
const BATCH: i64 = 2;
const RECORDS: i64 = 300;
pub const SESSION_SETTING: &str = "group.consumer.session.timeout.ms=6000";
const UNKNOWN_MEMBER: i16 = 25;
const REBALANCING: i16 = 27;

#[derive(Default)]
struct Partition {
    owner: Option<usize>,
    consumed: i64,
    committed: i64,
}

#[derive(Default)]
struct Ledger {
    partitions: BTreeMap<i32, Partition>,
    size: u32,
    /// Until when each member may read.
    leases: BTreeMap<usize, Instant>,
    leaving: BTreeSet<usize>,
}

struct Member {
    number: usize,
    client: Client,
    coordinator: Option<Host>,
    ledger: Arc<Mutex<Ledger>>,
    id: StrBytes,
    epoch: i32,
    /// Each owned partition, with its position once that is known.
    owned: BTreeMap<i32, Option<i64>>,
}

fn embed(message: impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(1);
    message.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

fn unembed<T: Decodable>(mut bytes: Bytes) -> T {
    let version = bytes.get_i16();
    T::decode(&mut bytes, version).unwrap()
}

impl Member {
    /// `None` unless the coordinator has answered.
    async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        code: fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        let host = match self.coordinator.take() {
            Some(host) => host,
            None => self.client.coordinator(0, GROUP).await,
        };
        let response = self.client.call(host, request, version).await.filter(|it| !matches!(code(it), 15 | 16))?;
        self.coordinator = Some(host);
        Some(response)
    }

    fn may_read(&self) -> bool {
        self.ledger.lock().leases.get(&self.number).is_some_and(|until| *until > Instant::now())
    }

    /// Takes up an assignment that was asked for at `sent`.
    fn own(&mut self, partitions: &[i32], sent: Instant) {
        if !self.may_read() {
            self.owned.values_mut().for_each(|position| *position = None);
        }
        let Ledger { partitions: all, leases, .. } = &mut *self.ledger.lock();
        leases.insert(self.number, sent + SESSION);
        self.owned.retain(|index, _| partitions.contains(index));
        all.values_mut().for_each(|partition| _ = partition.owner.take_if(|owner| *owner == self.number));
        for index in partitions.iter().filter(|_| sent + SESSION > Instant::now()) {
            self.owned.entry(*index).or_default();
            let other = all.entry(*index).or_default().owner.replace(self.number);
            assert!(other.is_none_or(|other| leases[&other] <= Instant::now()), "partition {index} has two owners");
        }
    }

    fn indexes(&self) -> Vec<i32> {
        self.owned.keys().copied().collect()
    }

    async fn consume(&mut self) -> Option<()> {
        let index = *fastrand::choice(self.owned.keys())?;
        if self.owned[&index].is_none() {
            let acknowledged = self.ledger.lock().partitions[&index].committed;
            let request = OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(None);
            let topics = self.call(&request, 7, |it| it.error_code).await?.topics;
            let found = topics.iter().flat_map(|it| &it.partitions).find(|it| it.partition_index == index);
            let position = found.map_or(0, |it| it.committed_offset);
            assert!(position >= acknowledged, "partition {index} lost a commit");
            self.owned.insert(index, Some(position));
        }
        let position = self.owned[&index].filter(|_| self.may_read())?;
        let next = RECORDS.min(position + BATCH);
        self.owned.insert(index, Some(next));
        self.ledger.lock().partitions.entry(index).and_modify(|partition| {
            assert!(position <= partition.consumed, "partition {index} skipped records");
            partition.consumed = partition.consumed.max(next);
        });
        let request = commit_request(GROUP, TOPIC, index, next).with_member_id(self.id.clone());
        let code = |it: &OffsetCommitResponse| it.topics[0].partitions[0].error_code;
        let answer = self.call(&request.with_generation_id_or_member_epoch(self.epoch), 9, code).await?;
        self.ledger
            .lock()
            .partitions
            .entry(index)
            .and_modify(|it| it.committed = if code(&answer) == 0 { next } else { it.committed });
        Some(())
    }

    fn is_leaving(&self) -> bool {
        self.ledger.lock().leaving.contains(&self.number)
    }

    async fn run_kip_848(mut self, topic: Uuid) {
        self.id = text(&self.number.to_string());
        while self.epoch >= 0 {
            if self.is_leaving() {
                self.own(&[], Instant::now());
                self.epoch = -1;
            }
            let owned = consumer_group_heartbeat_request::TopicPartitions::default().with_topic_id(topic);
            let owned = Some(owned.with_partitions(self.indexes())).filter(|it| !it.partitions.is_empty());
            let request = consumer_heartbeat_request(GROUP, &self.id, self.epoch, &[TOPIC]);
            let (request, sent) = (request.with_topic_partitions(Some(owned.into_iter().collect())), Instant::now());
            if let Some(answer) = self.call(&request, 1, |it| it.error_code).await.filter(|_| self.epoch >= 0) {
                assert!(matches!(answer.error_code, 0 | UNKNOWN_MEMBER), "{answer:?}");
                let topics = answer.assignment.into_iter().flat_map(|it| it.topic_partitions);
                self.own(&topics.flat_map(|it| it.partitions).collect::<Vec<_>>(), sent);
                self.epoch = answer.member_epoch;
                self.consume().await;
            }
            sleep(Duration::from_millis(fastrand::u64(10..100))).await;
        }
    }

    /// Returns the error code, which is `REBALANCING` too if the member has given partitions up.
    async fn rebalance(&mut self, is_cooperative: bool) -> Option<i16> {
        if !is_cooperative {
            self.own(&[], Instant::now());
        }
        let owned = consumer_protocol_subscription::TopicPartition::default().with_topic(text(TOPIC));
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![text(TOPIC)])
            .with_owned_partitions(vec![owned.with_partitions(self.indexes())]);
        let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("cooperative-sticky"));
        let request = JoinGroupRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION.as_millis() as i32)
            .with_rebalance_timeout_ms(2 * SESSION.as_millis() as i32)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(embed(subscription))]);
        let joined = self.call(&request, 9, |it| it.error_code).await?;
        self.id = joined.member_id;
        if joined.error_code != 0 {
            return Some(joined.error_code);
        }
        self.epoch = joined.generation_id;

        let members = joined.members.iter().map(|member| {
            let owned = unembed::<ConsumerProtocolSubscription>(member.metadata.clone()).owned_partitions.remove(0);
            assign::Member::new(&member.member_id, [TOPIC]).owning(TOPIC, owned.partitions.iter().map(|it| *it as u32))
        });
        let group = assign::Group::new([(TOPIC, self.ledger.lock().size)], members);
        let shares = group.members().iter().zip(assign::CooperativeSticky.assign(&group).by_member(&group));
        let assignments = shares.map(|(member, share)| {
            let topic = consumer_protocol_assignment::TopicPartition::default().with_topic(text(TOPIC));
            let topics = vec![topic.with_partitions(share.iter().map(|it| it.index as i32).collect())];
            let assignment = embed(ConsumerProtocolAssignment::default().with_assigned_partitions(topics));
            sync_group_request::SyncGroupRequestAssignment::default()
                .with_member_id(text(member.id))
                .with_assignment(assignment)
        });
        let request = SyncGroupRequest::default().with_group_id(text(GROUP)).with_member_id(self.id.clone());
        let (request, sent) =
            (request.with_generation_id(self.epoch).with_assignments(assignments.collect()), Instant::now());
        let synced = self.call(&request, 3, |it| it.error_code).await?;
        if synced.error_code != 0 {
            return Some(synced.error_code);
        }
        let topics = unembed::<ConsumerProtocolAssignment>(synced.assignment).assigned_partitions;
        let (before, assigned): (_, Vec<i32>) =
            (self.indexes(), topics.into_iter().flat_map(|it| it.partitions).collect());
        self.own(&assigned, sent);
        Some(if before.iter().all(|index| assigned.contains(index)) { 0 } else { REBALANCING })
    }

    async fn run_classic(mut self, is_cooperative: bool) {
        // The size of the topic at its last rebalance, unless another is due.
        let mut settled_at = None;
        self.client.timeout = 3 * SESSION;
        while !self.is_leaving() {
            let (size, sent) = (self.ledger.lock().size, Instant::now());
            let code = if settled_at == Some(size) {
                let request = HeartbeatRequest::default().with_group_id(text(GROUP)).with_member_id(self.id.clone());
                let answer = self.call(&request.with_generation_id(self.epoch), 4, |it| it.error_code).await;
                answer.map(|it| it.error_code).inspect(|code| _ = (*code == 0).then(|| self.own(&self.indexes(), sent)))
            } else {
                self.rebalance(is_cooperative).await
            };
            settled_at = code.map_or(settled_at, |code| (code == 0).then_some(size));
            match code {
                Some(0) => drop(self.consume().await),
                None | Some(REBALANCING | 79) => {}
                Some(code) => {
                    assert!(matches!(code, 22 | UNKNOWN_MEMBER), "error {code}");
                    self.own(&[], sent);
                    self.id = if code == UNKNOWN_MEMBER { StrBytes::new() } else { self.id };
                }
            }
            sleep(Duration::from_millis(fastrand::u64(10..100))).await;
        }
        self.own(&[], Instant::now());
        let request = LeaveGroupRequest::default().with_group_id(text(GROUP)).with_member_id(self.id.clone());
        self.call(&request, 2, |it| it.error_code).await;
    }
}

pub struct Churn {
    ledger: Arc<Mutex<Ledger>>,
    topic: Uuid,
    /// Of ten members, so many are on KIP-848.
    kip_848_in_ten: u8,
    members: Vec<(usize, JoinHandle<()>)>,
    leaving: Vec<JoinHandle<()>>,
    joined: usize,
}

impl Churn {
    pub fn start(world: &mut World, kip_848_in_ten: u8) -> Churn {
        let topic = world
            .ask("there is a topic", |mut client| async move { client.create_topic(new_topic(TOPIC, 3, &[])).await });
        let ledger = Arc::new(Mutex::new(Ledger { size: 3, ..Ledger::default() }));
        Churn { ledger, topic, kip_848_in_ten, members: Vec::new(), leaving: Vec::new(), joined: 0 }
    }

    /// A member joins, leaves or crashes.
    pub fn change(&mut self, world: &World) {
        let (action, members) = (fastrand::u8(..7), &mut self.members);
        if action < 4 || members.len() < 2 {
            let (number, client, ledger) = (self.joined, world.client(), self.ledger.clone());
            let member = Member {
                number,
                client,
                coordinator: None,
                ledger,
                id: StrBytes::new(),
                epoch: 0,
                owned: BTreeMap::new(),
            };
            self.joined += 1;
            return members.push(match fastrand::u8(..10) < self.kip_848_in_ten {
                true => (number, world.spawn(member.run_kip_848(self.topic))),
                false => (number, world.spawn(member.run_classic(fastrand::bool()))),
            });
        }
        let (number, task) = members.swap_remove(fastrand::usize(..members.len()));
        assert!(!task.is_finished(), "a member has failed");
        if action == 6 {
            task.abort();
        } else {
            self.ledger.lock().leaving.insert(number);
            self.leaving.push(task);
        }
    }

    fn grow(&self, world: &mut World) {
        let size = self.ledger.lock().size + 1;
        let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(text(TOPIC));
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic.with_count(size as i32).with_assignments(None)]);
        world.ask("the topic grows", |mut client| async move {
            client.any(&request, 3, |it| matches!(it.results[0].error_code, 0 | 37).then_some(())).await
        });
        world.settle();
        self.ledger.lock().size = size;
    }

    /// For a cluster that is whole.
    pub fn check(self, world: &mut World) {
        self.leaving.into_iter().for_each(|task| world.finish("the member has left", task));
        world.run_until("every record is consumed and committed", |_| {
            assert!(self.members.iter().all(|(_, task)| !task.is_finished()), "a member has failed");
            let ledger = self.ledger.lock();
            ledger.partitions.values().filter(|it| it.committed == RECORDS).count() == ledger.size as usize
        });
        self.members.iter().for_each(|(_, task)| task.abort());
    }
}

fn run(seed: u64, kip_848_in_ten: u8) {
    let mut world = World::new(seed, 3, &[SESSION_SETTING]);
    world.settle();
    let mut churn = Churn::start(&mut world, kip_848_in_ten);
    for _ in 0..25 {
        match fastrand::u8(..10) {
            ..7 => churn.change(&world),
            7 => churn.grow(&mut world),
            _ => {
                let host =
                    world.ask("there is a coordinator", |mut client| async move { client.coordinator(0, GROUP).await });
                [World::kill, World::cut_power, World::terminate][fastrand::usize(..3)](&mut world, host);
                world.run_for(Duration::from_millis(fastrand::u64(..1500)));
                world.heal();
            }
        }
        let longest = [50, 1500][fastrand::usize(..2)];
        world.run_for(Duration::from_millis(fastrand::u64(..longest)));
    }
    churn.check(&mut world);
}

#[test]
fn a_classic_group_survives_churn() {
    each_seed(0..2, |seed| run(seed, 0));
}

#[test]
fn a_kip_848_group_survives_churn() {
    each_seed(0..2, |seed| run(seed, 10));
}

#[test]
fn a_group_that_migrates_back_and_forth_survives_churn() {
    each_seed(0..4, |seed| run(seed, 3));
}
