//! Stories of one group on simulated time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use uuid::Uuid;

use super::messages::Joined;
use super::*;
use crate::config::GroupConfig;
use crate::coordinator::{Machine, Now, StateRecord, Step, Waiter};
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};

const SESSION: u64 = 10;
const REBALANCE: u64 = 30;
const TOPIC: TopicId = TopicId(Uuid::from_u128(1));

struct Sim {
    config: GroupConfig,
    groups: Groups,
    now: Now,
    log: Vec<StateRecord>,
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
    }
}

fn caller(member: &Joined) -> Caller<'_> {
    let instance_id = member.member_id.starts_with("static").then(|| member.member_id.split('-').next()).flatten();
    Caller { member_id: &member.member_id, instance_id, generation: member.generation }
}

impl Sim {
    fn new(initial_delay: u64, max_size: usize) -> Sim {
        let config = GroupConfig {
            initial_rebalance_delay: Duration::from_secs(initial_delay),
            session_timeouts: Duration::from_secs(6)..=Duration::from_secs(60),
            max_size,
            offset_metadata_max_bytes: 4096,
        };
        let now = Now { instant: Instant::now(), wall: Timestamp(0) };
        Sim { groups: Groups::new(config.clone()), config, now, log: Vec::new(), replies: HashMap::new(), requests: 0 }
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
        self.log.extend(step.records);
        step.replies.into_iter().for_each(|(waiter, reply)| assert_eq!(self.replies.insert(waiter, reply), None));
        outcome
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.now.instant + Duration::from_secs(seconds);
        while let Some(deadline) = self.groups.next_deadline().filter(|deadline| *deadline <= end) {
            self.now.instant = deadline.max(self.now.instant);
            self.step(|groups, step, _| groups.expire(step));
        }
        self.now.instant = end;
    }

    fn restart(&mut self) {
        self.groups = Groups::new(self.config.clone());
        self.log.iter().for_each(|record| self.groups.replay(&record.key, record.value.as_deref(), self.now).unwrap());
        self.groups.resume(self.now);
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
        let assignments = member.members.iter().map(|it| (it.id.as_str(), it.id.as_bytes())).collect();
        let sync = Sync { caller: caller(member), protocol_type: None, protocol: None, assignments };
        self.step(|groups, step, waiter| groups.sync("g", sync, waiter, step));
        Waiter(self.requests)
    }

    fn sync_now(&mut self, member: &Joined) -> Bytes {
        let waiter = self.sync(member);
        let Some(Reply::Synced(synced)) = self.replies.get(&waiter) else { panic!("{:?}", self.replies.get(&waiter)) };
        synced.assignment.clone()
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
            committed_at: Timestamp(9),
            topic_id: TOPIC,
        };
        self.step(|groups, step, _| groups.commit("g", caller, vec![Commit { topic: "t", partition: 0, offset }], step))
    }

    fn state(&self) -> (State, usize) {
        self.groups.describe("g").map(|group| (group.state, group.members.len())).unwrap()
    }
}

#[test]
fn a_silent_member_expires_and_the_rest_rebalance() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    sim.pass(SESSION - 1);
    assert_eq!(sim.heartbeat(&b), Ok(()));
    sim.pass(1);
    assert_eq!(sim.heartbeat(&a), Err(GroupError::UnknownMember));
    assert_eq!(sim.heartbeat(&b), Err(GroupError::RebalanceInProgress));
    let waiter = sim.rejoin(&b);
    assert_eq!((sim.joined(waiter).generation, sim.joined(waiter).leader), (2, b.member_id));
    sim.pass(SESSION);
    assert_eq!((sim.state(), sim.groups.next_deadline()), ((State::Empty, 0), None));
}

#[test]
fn a_parked_member_outlives_its_session_and_one_that_never_rejoins_is_dropped() {
    let (mut sim, [a]) = Sim::stable(["a"]);
    let b = sim.join(request("b", "", &["range"]));
    for _ in 0..REBALANCE {
        assert_eq!((sim.heartbeat(&a), sim.replies.get(&b)), (Err(GroupError::RebalanceInProgress), None));
        sim.pass(1);
    }
    assert_eq!(sim.joined(b).members.len(), 1);
    assert_eq!(sim.heartbeat(&a), Err(GroupError::UnknownMember));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    let waiters = [sim.rejoin(&a), sim.rejoin(&b)];
    let [a, b] = waiters.map(|waiter| sim.joined(waiter));
    let waiting = sim.sync(&b);
    for _ in 0..REBALANCE {
        assert_eq!(sim.heartbeat(&a), Ok(()));
        sim.pass(1);
    }
    assert_eq!((sim.refusal(waiting), sim.state()), (GroupError::RebalanceInProgress, (State::PreparingRebalance, 1)));
}

#[test]
fn a_follower_that_rejoins_unchanged_causes_no_rebalance() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    let waiter = sim.rejoin(&b);
    assert_eq!((sim.joined(waiter), sim.heartbeat(&a)), (b, Ok(())));
}

#[test]
fn an_id_that_is_never_used_lapses_with_its_group() {
    let mut sim = Sim::new(0, 1);
    let first = sim.join(Join { two_step: true, ..request("a", "", &["range"]) });
    let GroupError::MemberIdRequired(id) = sim.refusal(first) else { panic!() };
    let second = sim.join(request("b", "", &["range"]));
    assert_eq!(sim.refusal(second), GroupError::GroupFull);
    sim.pass(SESSION);
    assert_eq!(sim.groups.list().count(), 0);
    let late = sim.join(request("a", &id, &["range"]));
    assert_eq!(sim.refusal(late), GroupError::UnknownMember);
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let mut sim = Sim::new(3, 100);
    let offers: [&[&str]; 4] = [&["own", "range", "sticky"], &["sticky", "range"], &["sticky", "range"], &["other"]];
    let [a, _, _, stranger] = offers.map(|protocols| {
        sim.pass(2);
        sim.join(request("c", "", protocols))
    });
    assert_eq!((sim.refusal(stranger), sim.replies.get(&a)), (GroupError::InconsistentProtocol, None));
    sim.pass(1);
    assert_eq!((sim.joined(a).protocol.as_str(), sim.joined(a).members.len()), ("sticky", 3));
}

#[test]
fn a_static_member_returns_to_its_assignment_and_fences_its_predecessor() {
    let (mut sim, [old, b]) = Sim::stable(["static1", "b"]);
    let waiter = sim.join(request("static1", "", &["range"]));
    let new = sim.joined(waiter);
    assert!(new.skip_assignment && new.leader == new.member_id && new.generation == old.generation);
    sim.restart();
    assert_eq!(sim.sync_now(&new), old.member_id);
    assert_eq!((sim.heartbeat(&old), sim.heartbeat(&b)), (Err(GroupError::FencedInstance), Ok(())));
}

#[test]
fn commits_are_fenced_by_member_generation_and_state() {
    let outsider = Caller { member_id: "", instance_id: None, generation: -1 };
    let (mut sim, [a]) = Sim::stable(["a"]);
    assert_eq!(sim.commit(outsider, 1), Err(GroupError::UnknownMember));
    sim.join(request("b", "", &["range"]));
    assert_eq!(sim.commit(caller(&a), 2), Ok(()));
    let waiter = sim.rejoin(&a);
    assert_eq!(sim.commit(caller(&a), 3), Err(GroupError::IllegalGeneration));
    assert_eq!(sim.commit(caller(&sim.joined(waiter)), 4), Err(GroupError::RebalanceInProgress));
    assert_eq!(sim.groups.offsets("g").unwrap().get("t", TOPIC, 0).unwrap().offset, Offset(2));
    sim.pass(SESSION);
    assert_eq!(sim.commit(outsider, 5), Ok(()));
}

#[test]
fn replay_restores_members_and_offsets_with_fresh_sessions() {
    let (mut sim, [a, _]) = Sim::stable(["a", "static1"]);
    sim.commit(caller(&a), 7).unwrap();
    let view = |sim: &Sim| (sim.groups.describe("g"), sim.groups.offsets("g").unwrap().get("t", TOPIC, 0).cloned());
    let before = view(&sim);
    sim.pass(SESSION - 1);
    sim.restart();
    sim.pass(SESSION - 1);
    assert_eq!(view(&sim), before);
    sim.pass(1);
    assert_eq!(sim.state(), (State::Empty, 0));
}

#[test]
fn a_groups_record_stays_bounded() {
    let (mut sim, [a]) = Sim::stable(["a"]);
    let huge = vec![0; 17 << 20];
    let protocols = vec![Protocol { name: "range".to_owned(), metadata: huge.clone().into() }];
    let join = sim.join(Join { protocols, ..request("b", "", &[]) });
    let sync =
        Sync { caller: caller(&a), protocol_type: None, protocol: None, assignments: vec![(&a.member_id, &huge)] };
    sim.step(|groups, step, waiter| groups.sync("g", sync, waiter, step));
    assert_eq!([sim.refusal(join), sim.refusal(Waiter(sim.requests))], [GroupError::GroupFull, GroupError::GroupFull]);
}

#[test]
fn under_random_churn_every_request_is_answered_once_and_the_group_empties() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut sim, mut waiters) = (Sim::new(seed % 2, 4), Vec::new());
        for _ in 0..100 {
            let known = waiters.iter().rev().filter(|waiter| matches!(sim.replies.get(waiter), Some(Reply::Joined(_))));
            let member = known.take(4).nth(rng.usize(..3)).map(|waiter| sim.joined(*waiter));
            match (rng.u32(..8), member) {
                (0 | 1, Some(member)) => waiters.push(sim.rejoin(&member)),
                (2 | 3, Some(member)) => waiters.push(sim.sync(&member)),
                (4, Some(member)) => {
                    drop(sim.step(|groups, step, _| groups.leave("g", &[(&member.member_id, None)], step)))
                }
                (5, Some(member)) => drop(sim.heartbeat(&member)),
                (6, _) => sim.pass(rng.u64(..12)),
                _ => waiters.push(sim.join(request(["a", "static1", "static2"][rng.usize(..3)], "", &["range"]))),
            }
        }
        sim.pass(5 * REBALANCE);
        assert!(waiters.iter().all(|waiter| sim.replies.contains_key(waiter)), "seed {seed}");
        assert_eq!((sim.state(), sim.groups.next_deadline()), ((State::Empty, 0), None), "seed {seed}");
        sim.restart();
        assert_eq!(sim.state(), (State::Empty, 0), "seed {seed}");
    }
}
