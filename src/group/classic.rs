//! Membership under the classic protocol: members join, the leader among them assigns, the broker relays.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;

use super::error::GroupError;
use super::members::{Member, Members};
use super::messages::{Caller, Description, Join, Joined, Reply, State, Sync, Synced};
use super::records::{self, Generation};
use crate::config::GroupConfig;
use crate::coordinator::Waiter;

type Step = crate::coordinator::Step<Reply>;

/// Limits above real use, which bound a group's record and the work of a join. Members and assignments may each
/// take `MAX_GROUP_BYTES`.
const MAX_GROUP_BYTES: usize = 16 << 20;
const MAX_PROTOCOLS: usize = 64;
const MAX_PENDING: usize = 4096;

#[derive(Debug, Default)]
pub struct ClassicGroup {
    id: String,
    state: State,
    generation: Generation,
    members: Members,
    /// Ids that were handed out but have not joined yet, and when they lapse.
    pending: BTreeMap<String, Instant>,
    /// When members that have not joined, or later not synced, are dropped.
    rebalance_deadline: Option<Instant>,
    /// A group that was empty waits until then for more members.
    initial_delay: Option<Instant>,
}

impl ClassicGroup {
    pub fn new(id: &str) -> ClassicGroup {
        ClassicGroup { id: id.to_owned(), ..ClassicGroup::default() }
    }

    /// The group as its last record left it.
    pub fn restore(id: &str, generation: Generation, members: Members) -> ClassicGroup {
        let state = if members.is_empty() { State::Empty } else { State::Stable };
        ClassicGroup { state, generation, members, ..ClassicGroup::new(id) }
    }

    /// Gives every member a full session from `now`.
    pub fn resume(&mut self, now: Instant) {
        self.members.all_mut().for_each(|member| member.last_seen = now);
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn protocol_type(&self) -> &str {
        &self.generation.protocol_type
    }

    /// Nothing would be lost by forgetting it.
    pub fn is_unused(&self) -> bool {
        self.generation.number == 0 && self.members.is_empty() && self.pending.is_empty()
    }

    pub fn describe(&self) -> Description {
        let protocol = self.generation.protocol.as_deref().filter(|_| self.state == State::Stable);
        Description {
            state: self.state,
            protocol_type: self.protocol_type().to_owned(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: self.members.views(protocol),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let sessions = self.members.all().filter_map(Member::expiry).chain(self.pending.values().copied());
        sessions.chain(self.rebalance_deadline).chain(self.initial_delay).min()
    }

    /// Unless it fails, `waiter` is answered in this step or a later one.
    pub fn join(
        &mut self,
        join: Join,
        config: &GroupConfig,
        waiter: Waiter,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let Join { ref member_id, ref protocol_type, nonce, two_step, can_skip_assignment, .. } = join;
        let compatible = (self.members.is_empty() || protocol_type == self.protocol_type())
            && !protocol_type.is_empty()
            && join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|protocol| self.members.all_offer(&protocol.name));
        if !compatible {
            return Err(GroupError::InconsistentProtocol);
        }
        let member = Member {
            instance_id: join.instance_id,
            client_id: join.client_id,
            client_host: join.client_host,
            session_timeout: join.session_timeout,
            rebalance_timeout: join.rebalance_timeout,
            protocols: join.protocols,
            assignment: Bytes::new(),
            last_seen: step.now.instant,
            parked: Some(waiter),
            synced: false,
        };
        if self.members.all().map(Member::size).sum::<usize>() + member.size() > MAX_GROUP_BYTES {
            return Err(GroupError::GroupFull);
        }
        if !member_id.is_empty() && (member.instance_id.is_some() || self.pending.remove(member_id).is_none()) {
            return self.rejoin(member_id, member, step);
        }

        let mut id = member_id.clone();
        if id.is_empty() {
            // Clients sort members by id, and franz-go expects a static member's to start with its instance id.
            let prefix = member.instance_id.as_deref().unwrap_or(&member.client_id);
            id = format!("{}-{nonce}", &prefix[..prefix.floor_char_boundary(records::MAX_STRING_BYTES - 37)]);
            if let Some(old_id) = member.instance_id.as_deref().and_then(|it| self.members.id_of_instance(it)).cloned()
            {
                self.replace(&old_id, id, member, can_skip_assignment, step);
                return Ok(());
            }
            if self.members.len() + self.pending.len() >= config.max_size {
                return Err(GroupError::GroupFull);
            }
            if two_step && member.instance_id.is_none() {
                if self.pending.len() >= MAX_PENDING {
                    // Its client, if there is one, is told to start over.
                    self.pending.pop_first();
                }
                self.pending.insert(id.clone(), step.now.instant + member.session_timeout);
                return Err(GroupError::MemberIdRequired(id));
            }
        }
        if self.members.is_empty() {
            self.generation.protocol_type.clone_from(protocol_type);
            self.generation.leader = Some(id.clone());
        }
        if (self.state == State::Empty || self.initial_delay.is_some()) && !config.initial_rebalance_delay.is_zero() {
            self.initial_delay = Some(step.now.instant + config.initial_rebalance_delay);
        }
        self.begin_rebalance(step);
        self.members.insert(id, member);
        self.complete_join_if_ready(step);
        Ok(())
    }

    fn rejoin(&mut self, id: &str, joining: Member, step: &mut Step) -> Result<(), GroupError> {
        let is_leader = self.generation.leader.as_deref() == Some(id);
        let member = self.members.identify(id, joining.instance_id.as_deref())?;
        member.last_seen = joining.last_seen;
        let unchanged = member.protocols == joining.protocols;
        // It has only missed our answer. But a stable group's leader rejoins to have its assignment redone.
        if unchanged && (self.state == State::CompletingRebalance || (self.state == State::Stable && !is_leader)) {
            step.replies.extend(joining.parked.map(|waiter| (waiter, Reply::Joined(self.joined(id)))));
            return Ok(());
        }
        self.begin_rebalance(step);
        if let Some(known) = self.evict(id, GroupError::RebalanceInProgress, step) {
            self.members.insert(id.to_owned(), Member { instance_id: known.instance_id, ..joining });
        }
        self.complete_join_if_ready(step);
        Ok(())
    }

    /// A static member has restarted. It takes over its assignment, and its predecessor is fenced.
    fn replace(&mut self, old_id: &str, id: String, mut member: Member, can_skip_assignment: bool, step: &mut Step) {
        let Some(old) = self.evict(old_id, GroupError::FencedInstance, step) else { return };
        let was_leader = self.generation.leader.as_deref() == Some(old_id);
        if was_leader {
            self.generation.leader = Some(id.clone());
        }
        let waiter = member.parked.take();
        self.members.insert(id.clone(), Member { assignment: old.assignment, synced: true, ..member });
        if self.state == State::Stable && self.members.elect_protocol() == self.generation.protocol.as_deref() {
            self.persist(step);
            let mut joined = Joined { skip_assignment: was_leader, ..self.joined(&id) };
            if was_leader && !can_skip_assignment {
                // Believing itself a follower, it computes no assignment.
                joined = Joined { leader: old_id.to_owned(), members: Vec::new(), skip_assignment: false, ..joined };
            }
            return step.replies.extend(waiter.map(|waiter| (waiter, Reply::Joined(joined))));
        }
        self.begin_rebalance(step);
        if let Some(member) = self.members.get_mut(&id) {
            member.parked = waiter;
        }
        self.complete_join_if_ready(step);
    }

    /// Unless it fails, `waiter` is answered in this step or a later one.
    pub fn sync(&mut self, sync: Sync<'_>, waiter: Waiter, step: &mut Step) -> Result<(), GroupError> {
        self.check_in(sync.caller, step.now.instant)?;
        if sync.protocol_type.is_some_and(|claimed| claimed != self.protocol_type())
            || sync.protocol.is_some_and(|claimed| Some(claimed) != self.generation.protocol.as_deref())
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.state == State::PreparingRebalance {
            return Err(GroupError::RebalanceInProgress);
        }
        if sync.assignments.iter().map(|(_, assignment)| assignment.len()).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(GroupError::GroupFull);
        }
        let member = self.members.identify(sync.caller.member_id, None)?;
        member.synced = true;
        if let Some(superseded) = member.parked.replace(waiter) {
            step.reply(superseded, Reply::Refused(GroupError::RebalanceInProgress));
        }
        if self.state == State::CompletingRebalance && self.generation.leader.as_deref() == Some(sync.caller.member_id)
        {
            for (id, assignment) in sync.assignments {
                if let Some(member) = self.members.get_mut(id) {
                    member.assignment = Bytes::copy_from_slice(assignment);
                }
            }
            self.state = State::Stable;
            self.persist(step);
            tracing::info!(
                "group {:?} is stable at generation {} with {} member(s)",
                self.id,
                self.generation.number,
                self.members.len()
            );
        }
        if self.state == State::Stable {
            let Generation { protocol_type, protocol, .. } = &self.generation;
            for member in self.members.all_mut() {
                let Some(waiter) = member.parked.take() else { continue };
                member.last_seen = step.now.instant;
                let (protocol_type, protocol) = (protocol_type.clone(), protocol.clone().unwrap_or_default());
                step.reply(
                    waiter,
                    Reply::Synced(Synced { protocol_type, protocol, assignment: member.assignment.clone() }),
                );
            }
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), GroupError> {
        self.check_in(caller, now)?;
        if self.state == State::PreparingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Only a current member may commit, or anyone outside a generation while the group is empty.
    pub fn allow_commit(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), GroupError> {
        if caller.generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.check_in(caller, now)?;
        // It has the new generation but not its assignment, so it cannot know what it owns.
        if self.state == State::CompletingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    fn check_in(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), GroupError> {
        let member = self.members.identify(caller.member_id, caller.instance_id)?;
        if caller.generation != self.generation.number {
            return Err(GroupError::IllegalGeneration);
        }
        member.last_seen = now;
        Ok(())
    }

    /// Removes members by id, or by instance id alone, with one rebalance for them all.
    pub fn leave(&mut self, leaving: &[(&str, Option<&str>)], step: &mut Step) -> Vec<Result<(), GroupError>> {
        let before = self.members.len();
        let results = leaving.iter().map(|&(id, instance_id)| {
            if self.pending.remove(id).is_some() {
                return Ok(());
            }
            let by_instance = instance_id.filter(|_| id.is_empty()).and_then(|it| self.members.id_of_instance(it));
            let id = by_instance.map_or(id, String::as_str).to_owned();
            self.members.identify(&id, instance_id)?;
            self.evict(&id, GroupError::UnknownMember, step);
            Ok(())
        });
        let results = results.collect();
        if self.members.len() < before {
            self.begin_rebalance(step);
        }
        self.complete_join_if_ready(step);
        results
    }

    pub fn expire(&mut self, step: &mut Step) {
        let now = step.now.instant;
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        self.pending.retain(|_, lapses| *lapses > now);
        let (overdue, joining) = (passed(self.rebalance_deadline), self.state == State::PreparingRebalance);
        if overdue {
            self.rebalance_deadline = None;
        }
        if overdue || passed(self.initial_delay) {
            self.initial_delay = None;
        }
        // A static member keeps its place through a rebalance that it misses.
        let late = |member: &Member| {
            if joining { member.parked.is_none() && member.instance_id.is_none() } else { !member.synced }
        };
        let gone = self.members.ids_where(|member| passed(member.expiry()) || (overdue && late(member)));
        for id in &gone {
            tracing::info!("group {:?} drops member {id:?}, which timed out", self.id);
            self.evict(id, GroupError::UnknownMember, step);
        }
        if !gone.is_empty() {
            self.begin_rebalance(step);
        }
        if overdue && joining && self.members.all().any(|member| member.parked.is_some()) {
            self.complete_join(step);
        } else {
            self.complete_join_if_ready(step);
        }
    }

    /// Removes a member, and fails its parked request with `error`.
    fn evict(&mut self, id: &str, error: GroupError, step: &mut Step) -> Option<Member> {
        let member = self.members.remove(id)?;
        step.replies.extend(member.parked.map(|waiter| (waiter, Reply::Refused(error))));
        Some(member)
    }

    /// Call before parking a join: whatever is parked outside a rebalance is a sync.
    fn begin_rebalance(&mut self, step: &mut Step) {
        if self.state == State::PreparingRebalance {
            return;
        }
        for member in self.members.all_mut() {
            if let Some(waiter) = member.parked.take() {
                member.last_seen = step.now.instant;
                step.reply(waiter, Reply::Refused(GroupError::RebalanceInProgress));
            }
        }
        (self.state, self.rebalance_deadline) = (State::PreparingRebalance, None);
    }

    fn complete_join_if_ready(&mut self, step: &mut Step) {
        if self.state != State::PreparingRebalance {
            return;
        }
        let all_joined = self.members.all().all(|member| member.parked.is_some());
        if self.members.is_empty() || (all_joined && self.pending.is_empty() && self.initial_delay.is_none()) {
            self.complete_join(step);
        } else if self.rebalance_deadline.is_none() {
            self.rebalance_deadline = Some(step.now.instant + self.members.rebalance_timeout());
        }
    }

    /// Starts the next generation with the members that there are.
    fn complete_join(&mut self, step: &mut Step) {
        let joined = self.members.ids_where(|member| member.parked.is_some());
        let generation = &mut self.generation;
        generation.number = generation.number.checked_add(1).unwrap_or(1);
        generation.protocol = self.members.elect_protocol().map(str::to_owned);
        generation.leader =
            generation.leader.take().filter(|leader| joined.contains(leader)).or(joined.first().cloned());
        self.initial_delay = None;
        if self.members.is_empty() {
            (self.state, self.rebalance_deadline) = (State::Empty, None);
            return self.persist(step);
        }
        self.state = State::CompletingRebalance;
        self.rebalance_deadline = Some(step.now.instant + self.members.rebalance_timeout());
        for member in self.members.all_mut() {
            // An absent static member is left to its session timeout.
            (member.assignment, member.synced) = (Bytes::new(), member.parked.is_none());
        }
        for id in joined {
            let reply = Reply::Joined(self.joined(&id));
            let Some(member) = self.members.get_mut(&id) else { continue };
            member.last_seen = step.now.instant;
            step.replies.extend(member.parked.take().map(|waiter| (waiter, reply)));
        }
    }

    fn joined(&self, id: &str) -> Joined {
        let Generation { number, protocol_type, protocol, leader } = &self.generation;
        Joined {
            generation: *number,
            protocol_type: protocol_type.clone(),
            protocol: protocol.clone().unwrap_or_default(),
            leader: leader.clone().unwrap_or_default(),
            member_id: id.to_owned(),
            members: if leader.as_deref() == Some(id) { self.members.views(protocol.as_deref()) } else { Vec::new() },
            skip_assignment: false,
        }
    }

    fn persist(&self, step: &mut Step) {
        step.records.push(records::group(&self.id, &self.generation, &self.members, step.now.wall));
    }
}
