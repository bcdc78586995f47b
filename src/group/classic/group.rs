//! A classic group's rebalances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;

use super::members::{Member, Members};
use super::records::{self, Generation};
use crate::config::GroupConfig;
use crate::coordinator::Waiter;
use crate::embedded::PROTOCOL_TYPE;
use crate::fields::MAX_STRING_BYTES;
use crate::group::error::GroupError;
use crate::group::history::{Cause, Event, History, Owners};
use crate::group::messages::{Caller, Description, Join, Joined, Leaving, Reply, State, Step, Sync, Synced};

/// Limits above real use, which bound a group's record and the work of a join. Members and assignments may each
/// take `MAX_GROUP_BYTES`.
pub const MAX_GROUP_BYTES: usize = 16 << 20;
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
    /// This rebalance began in an empty group, so it does not wait for those that only have an id yet.
    is_first: bool,
    pub history: History,
}

/// Clients sort members by id, and franz-go expects a static member's to start with its instance id.
pub fn new_member_id(join: &Join) -> String {
    let prefix = join.instance_id.as_deref().unwrap_or(&join.client_id);
    format!("{}-{}", &prefix[..prefix.floor_char_boundary(MAX_STRING_BYTES - 37)], join.nonce)
}

impl ClassicGroup {
    pub fn new(id: &str) -> ClassicGroup {
        ClassicGroup { id: id.to_owned(), ..ClassicGroup::default() }
    }

    /// The group as its last record left it.
    pub fn restore(id: &str, record: &[u8], now: Instant) -> Option<ClassicGroup> {
        let (generation, members) = records::decode(record, now)?;
        let state = match generation.leader {
            _ if members.is_empty() => State::Empty,
            None => State::PreparingRebalance,
            Some(_) => State::Stable,
        };
        Some(ClassicGroup { state, generation, members, ..ClassicGroup::new(id) })
    }

    /// Takes over a KIP-848 group's classic members. They rebalance, since none of them leads yet. The record
    /// says that too, and when a group without members emptied.
    pub fn adopt(id: &str, number: i32, members: Members, history: History, step: &mut Step) -> ClassicGroup {
        let mut group = ClassicGroup { members, history, ..ClassicGroup::new(id) };
        let (number, protocol) = (number.max(1), group.members.elect_protocol().map(str::to_owned));
        group.generation = Generation { number, protocol_type: PROTOCOL_TYPE.to_owned(), protocol, leader: None };
        group.persist(step);
        if !group.members.is_empty() {
            group.begin_rebalance(step);
            group.complete_join_if_ready(step);
        }
        group
    }

    /// Gives every member a full session from `now`.
    pub fn resume(&mut self, now: Instant) {
        self.members.all_mut().for_each(|member| member.last_seen = now);
        self.history = History::starting_from(self.owners());
        self.rebalance_deadline =
            (self.state == State::PreparingRebalance).then(|| now + self.members.rebalance_timeout());
    }

    /// Writes a tombstone for its record, and sends its waiting members to whatever takes its place.
    pub fn erase(&mut self, step: &mut Step) {
        let parked = self.members.all_mut().filter_map(|member| member.parked.take());
        step.replies.extend(parked.map(|waiter| (waiter, Reply::Refused(GroupError::RebalanceInProgress))));
        step.records.extend((self.generation.number > 0).then(|| records::deletion(&self.id)));
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub fn generation(&self) -> i32 {
        self.generation.number
    }

    pub fn protocol(&self) -> &str {
        self.generation.protocol.as_deref().unwrap_or_default()
    }

    /// `None` if it has members that are not consumers.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        let subscriptions =
            self.members.all().map(|it| it.subscription().filter(|_| self.protocol_type() == PROTOCOL_TYPE));
        Some(subscriptions.collect::<Option<Vec<_>>>()?.into_iter().flat_map(|it| it.topics).collect())
    }

    fn owners(&self) -> Owners {
        if self.protocol_type() == PROTOCOL_TYPE { self.members.owners() } else { Owners::default() }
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
        let Join { ref member_id, ref protocol_type, two_step, can_skip_assignment, .. } = join;
        let (new_id, reason) = (new_member_id(&join), join.reason.as_deref());
        let compatible = (self.members.is_empty() || protocol_type == self.protocol_type())
            && !protocol_type.is_empty()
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
        if self.members.bytes_without(member_id) + member.size() > MAX_GROUP_BYTES {
            return Err(GroupError::GroupFull);
        }
        if !member_id.is_empty() && (member.instance_id.is_some() || self.pending.remove(member_id).is_none()) {
            return self.rejoin(member_id, member, reason, step);
        }

        let mut id = member_id.clone();
        if id.is_empty() {
            id = new_id;
            if let Some(old_id) = member.instance_id.as_deref().and_then(|it| self.members.instances().get(it)).cloned()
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
        self.is_first |= self.state == State::Empty;
        self.history.note(Cause::member(member.name(&id), Event::Joined, reason), step.now);
        self.begin_rebalance(step);
        self.members.insert(id, member);
        self.complete_join_if_ready(step);
        Ok(())
    }

    fn rejoin(&mut self, id: &str, joining: Member, reason: Option<&str>, step: &mut Step) -> Result<(), GroupError> {
        let is_leader = self.generation.leader.as_deref() == Some(id);
        let member = self.members.identify(id, joining.instance_id.as_deref())?;
        member.last_seen = joining.last_seen;
        let unchanged = member.protocols == joining.protocols;
        // It has only missed our answer. But a stable group's leader rejoins to have its assignment redone.
        if unchanged && (self.state == State::CompletingRebalance || (self.state == State::Stable && !is_leader)) {
            step.replies.extend(joining.parked.map(|waiter| (waiter, Reply::Joined(self.joined(id)))));
            return Ok(());
        }
        let (name, is_awaited) =
            (member.name(id), self.state == State::PreparingRebalance && self.history.is_rebalancing());
        if is_awaited {
            self.history.stop_waiting_for(name.clone(), step.now);
        }
        if let Some(event) = joining.change_since(member).or((!is_awaited).then_some(Event::Rejoined)) {
            self.history.note(Cause::member(name, event, reason), step.now);
        }
        self.begin_rebalance(step);
        if let Some(known) = self.remove(id, GroupError::RebalanceInProgress, step) {
            self.members.insert(id.to_owned(), Member { instance_id: known.instance_id, ..joining });
        }
        self.complete_join_if_ready(step);
        Ok(())
    }

    /// A static member has restarted. It takes over its assignment, and its predecessor is fenced.
    fn replace(&mut self, old_id: &str, id: String, mut member: Member, can_skip_assignment: bool, step: &mut Step) {
        let Some(old) = self.remove(old_id, GroupError::FencedInstance, step) else { return };
        let (name, change) = (member.name(&id), member.change_since(&old));
        let was_leader = self.generation.leader.as_deref() == Some(old_id);
        if was_leader {
            self.generation.leader = Some(id.clone());
        }
        let waiter = member.parked.take();
        self.members.insert(id.clone(), Member { assignment: old.assignment, synced: true, ..member });
        let keeps_protocol = self.members.elect_protocol() == self.generation.protocol.as_deref();
        if self.state == State::Stable && keeps_protocol && change != Some(Event::ChangedSubscription) {
            self.persist(step);
            let mut joined = Joined { skip_assignment: was_leader, ..self.joined(&id) };
            if was_leader && !can_skip_assignment {
                // Believing itself a follower, it computes no assignment.
                joined = Joined { leader: old_id.to_owned(), members: Vec::new(), skip_assignment: false, ..joined };
            }
            return step.replies.extend(waiter.map(|waiter| (waiter, Reply::Joined(joined))));
        }
        let event = change.unwrap_or(if keeps_protocol { Event::Rejoined } else { Event::ChangedAssignors });
        self.history.note(Cause::member(name, event, None), step.now);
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
        if self.state == State::Stable {
            Self::hand_out(&self.generation, member, step);
        } else if self.generation.leader.as_deref() == Some(sync.caller.member_id) {
            for (id, assignment) in sync.assignments {
                if let Some(member) = self.members.get_mut(id) {
                    member.assignment = Bytes::copy_from_slice(assignment);
                }
            }
            self.state = State::Stable;
            self.finish_rebalance(step);
            self.members.all_mut().for_each(|member| Self::hand_out(&self.generation, member, step));
        }
        Ok(())
    }

    /// Answers a member's SyncGroup, if it has sent one.
    fn hand_out(Generation { protocol_type, protocol, .. }: &Generation, member: &mut Member, step: &mut Step) {
        let Some(waiter) = member.parked.take() else { return };
        member.last_seen = step.now.instant;
        let (protocol_type, protocol) = (protocol_type.clone(), protocol.clone().unwrap_or_default());
        step.reply(waiter, Reply::Synced(Synced { protocol_type, protocol, assignment: member.assignment.clone() }));
    }

    pub fn heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), GroupError> {
        self.check_in(caller, now)?;
        if self.state == State::PreparingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Only a current member may commit, or anyone outside a generation while the group is empty.
    pub fn allow_commit(&mut self, caller: Caller<'_>, in_transaction: bool, now: Instant) -> Result<(), GroupError> {
        if caller.generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.check_in(caller, now)?;
        // It has the new generation but not its assignment, so it cannot know what it owns. Producers do not know
        // that code.
        if self.state == State::CompletingRebalance && !in_transaction {
            Err(GroupError::RebalanceInProgress)
        } else {
            Ok(())
        }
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
    pub fn leave(&mut self, leaving: &[Leaving<'_>], step: &mut Step) -> Vec<Result<(), GroupError>> {
        let results = leaving.iter().map(|it| {
            if self.pending.remove(it.member_id).is_some() {
                return Ok(());
            }
            let id = self.members.instances().member_id(it);
            self.members.identify(&id, it.instance_id)?;
            self.evict(&id, Event::Left, it.reason, step);
            Ok(())
        });
        let results = results.collect();
        self.complete_join_if_ready(step);
        results
    }

    pub fn disconnect(&mut self, id: &str, step: &mut Step) {
        self.pending.remove(id);
        if self.members.get_mut(id).is_some_and(|member| member.instance_id.is_none()) {
            self.evict(id, Event::Disconnected, None, step);
        }
        self.complete_join_if_ready(step);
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
        let silent = self.members.ids_where(|member| passed(member.expiry()));
        let stalled = self.members.ids_where(|member| overdue && late(member));
        silent.iter().for_each(|id| self.evict(id, Event::TimedOut, None, step));
        stalled.iter().for_each(|id| self.evict(id, Event::Stalled, None, step));
        if overdue && joining && self.members.all().any(|member| member.parked.is_some()) {
            self.complete_join(step);
        } else {
            self.complete_join_if_ready(step);
        }
    }

    /// Removes a member for good, and has the others rebalance.
    fn evict(&mut self, id: &str, event: Event, reason: Option<&str>, step: &mut Step) {
        let Some(member) = self.remove(id, GroupError::UnknownMember, step) else { return };
        if matches!(event, Event::TimedOut | Event::Stalled) {
            self.history.stop_waiting_for(member.name(id), step.now);
        }
        self.history.note(Cause::member(member.name(id), event, reason), step.now);
        self.begin_rebalance(step);
    }

    /// Fails its parked request with `error`.
    fn remove(&mut self, id: &str, error: GroupError, step: &mut Step) -> Option<Member> {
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
        let expects_nobody = (self.is_first || self.pending.is_empty()) && self.initial_delay.is_none();
        if self.members.is_empty() || (expects_nobody && self.members.all().all(|member| member.parked.is_some())) {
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
        (self.initial_delay, self.is_first) = (None, false);
        if self.members.is_empty() {
            (self.state, self.rebalance_deadline) = (State::Empty, None);
            return self.finish_rebalance(step);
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

    fn finish_rebalance(&mut self, step: &mut Step) {
        self.persist(step);
        let owners = self.owners();
        self.history.infer_growth(&owners);
        self.history.finish(&self.id, self.generation.number, self.members.len(), owners, step.now);
    }

    fn persist(&self, step: &mut Step) {
        step.records.push(records::group(&self.id, &self.generation, &self.members, step.now.wall));
    }
}
