//! A group's members, its epochs and its target assignment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::member::{AWAY, Member, Partitions, Profile, by_topic};
use super::records::{self, Change};
use super::subscriptions::Subscriptions;
use crate::assign;
use crate::coordinator::Now;
use crate::group::environment::Environment;
use crate::group::error::GroupError;
use crate::group::history::{Cause, Event, History, Owners};
use crate::group::instances::Instances;
use crate::group::messages::{Caller, State, Step};
use crate::types::{PartitionId, TopicId};

/// Above real use: a thousand members that each name a thousand topics.
pub const MAX_GROUP_BYTES: usize = 64 << 20;
/// After an assignment, the next waits a millisecond for each so many partitions and subscriptions. So members that
/// arrive together at a large group share one.
const WORK_PER_MILLISECOND: usize = 500;

#[derive(Debug, Default)]
pub struct ConsumerGroup {
    pub(super) id: String,
    /// Rises with each change that calls for a new target.
    pub(super) epoch: i32,
    pub(super) target_epoch: i32,
    pub(super) members: BTreeMap<String, Member>,
    pub(super) by_instance: Instances,
    /// The sum of the members' sizes.
    bytes: usize,
    /// What any member may be reading.
    pub(super) held: HashSet<PartitionId>,
    pub(super) subscriptions: Subscriptions,
    /// A change in this step calls for a new epoch.
    pub(super) is_stale: bool,
    next_assignment: Option<Instant>,
    pub history: History,
}

impl ConsumerGroup {
    pub fn new(id: &str) -> ConsumerGroup {
        ConsumerGroup { id: id.to_owned(), ..ConsumerGroup::default() }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.subscriptions.covers(topic)
    }

    pub fn state(&self) -> State {
        match self.members.values().all(|member| member.is_reconciled(self.target_epoch)) {
            _ if self.is_empty() => State::Empty,
            _ if self.epoch > self.target_epoch => State::Assigning,
            true => State::Stable,
            false => State::Reconciling,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.members.values().flat_map(|member| member.must_act_by.into_iter().chain([member.expires])).min()
    }

    /// The member that a request speaks for, unless it is gone or a newer copy has replaced it.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        self.by_instance.check(id, instance_id)?;
        self.members.get(id).ok_or(GroupError::UnknownMember)
    }

    pub(super) fn note(&mut self, cause: Cause, now: Now) {
        self.history.note(cause, now);
        self.is_stale = true;
    }

    /// Adds a member or changes its profile. A static member that comes back takes over from its `predecessor`.
    pub(super) fn seat(
        &mut self,
        id: &str,
        predecessor: Option<&str>,
        profile: Profile,
        reason: Option<&str>,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let (seat, size) = (predecessor.unwrap_or(id), self.size_of(id, &profile));
        let others = self.bytes - self.members.get(seat).map_or(0, |member| member.size);
        let is_full = !self.members.contains_key(seat) && self.members.len() >= environment.config.consumer_max_size;
        if is_full || others + size > MAX_GROUP_BYTES || !self.subscriptions.has_room_for(&profile) {
            return Err(GroupError::GroupFull);
        }
        self.follow(environment, step);
        self.subscriptions.postpone_pattern(id, &profile);
        self.subscriptions.add(&profile);
        let known = self.unseat(seat);
        let event = match known.as_ref().map(|member| &member.profile) {
            None => Some(Event::Joined),
            Some(old) if (&old.topics, &old.pattern) != (&profile.topics, &profile.pattern) => {
                Some(Event::ChangedSubscription)
            }
            Some(old) => (old.assignor != profile.assignor).then_some(Event::ChangedAssignors),
        };
        event.into_iter().for_each(|event| self.note(Cause::member(profile.name(id), event, reason), step.now));

        let is_new = known.is_none() || seat != id;
        let mut member = Member { profile, size, ..known.unwrap_or_else(|| Member::new(step.now.instant)) };
        step.records
            .extend(predecessor.filter(|old| *old != id).into_iter().flat_map(|old| records::removal(&self.id, old)));
        step.records.push(records::profile(&self.id, id, &member.profile));
        if is_new {
            (member.current.epoch, member.current.previous_epoch) = (0, 0);
            step.records
                .extend([records::target(&self.id, id, &member.target), records::current(&self.id, id, &member)]);
        }
        self.by_instance.insert(member.profile.instance_id.as_deref(), id);
        self.bytes += size;
        self.members.insert(id.to_owned(), member);
        Ok(())
    }

    pub(super) fn size_of(&self, id: &str, profile: &Profile) -> usize {
        profile.size(self.id.len() + id.len())
    }

    fn unseat(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.bytes -= member.size;
        self.subscriptions.remove(&member.profile);
        self.by_instance.remove(member.profile.instance_id.as_deref());
        Some(member)
    }

    /// Its partitions are free at once. Call `advance` afterwards.
    pub(super) fn evict(&mut self, id: &str, event: Event, reason: Option<&str>, step: &mut Step) {
        let Some(member) = self.unseat(id) else { return };
        member.current.held().for_each(|partition| _ = self.held.remove(partition));
        step.records.extend(records::removal(&self.id, id));
        if matches!(event, Event::TimedOut | Event::Stalled) && !member.is_reconciled(self.target_epoch) {
            self.history.stop_waiting_for(member.profile.name(id), step.now);
        }
        self.note(Cause::member(member.profile.name(id), event, reason), step.now);
    }

    pub fn disconnect(&mut self, id: &str, environment: &Environment, step: &mut Step) {
        if self.members.get(id).is_some_and(|member| member.profile.instance_id.is_none()) {
            self.evict(id, Event::Disconnected, None, step);
            self.advance(environment, step);
        }
    }

    pub fn expire(&mut self, environment: &Environment, step: &mut Step) {
        let now = step.now.instant;
        let overdue = self.members.iter().filter_map(|(id, member)| match member.must_act_by {
            _ if member.expires <= now => Some((id.clone(), Event::TimedOut)),
            deadline => deadline.filter(|deadline| *deadline <= now).map(|_| (id.clone(), Event::Stalled)),
        });
        overdue.collect::<Vec<_>>().into_iter().for_each(|(id, event)| self.evict(&id, event, None, step));
        self.advance(environment, step);
    }

    fn follow(&mut self, environment: &Environment, step: &Step) {
        self.subscriptions.follow(&environment.image).into_iter().for_each(|cause| self.note(cause, step.now));
    }

    /// Brings the epoch and the target up to date with the members and their topics.
    pub(super) fn advance(&mut self, environment: &Environment, step: &mut Step) {
        self.follow(environment, step);
        if std::mem::take(&mut self.is_stale) {
            self.epoch = self.epoch.saturating_add(1);
            step.records.push(records::epoch(&self.id, self.epoch));
        }
        if self.epoch > self.target_epoch && (self.is_empty() || self.next_assignment <= Some(step.now.instant)) {
            self.assign(environment, step);
            self.finish_if_stable(environment, step);
        }
    }

    pub(super) fn assignor<'a>(&self, environment: &'a Environment) -> (&'a str, &'a dyn assign::Assignor) {
        environment.elect_assignor(self.members.values().filter_map(|member| member.profile.assignor.as_deref()))
    }

    fn assign(&mut self, environment: &Environment, step: &mut Step) {
        let matched = self.subscriptions.resolve(&environment.image);
        let topics = &self.subscriptions.topics;
        let members = self.members.iter().map(|(id, member @ Member { profile, target, .. })| {
            let by_pattern = profile.pattern.iter().filter_map(|pattern| matched.get(pattern)).flatten().copied();
            let by_pattern = by_pattern.filter(|topic| member.may_see(topic, environment));
            assign::Member {
                id,
                instance_id: profile.instance_id.as_deref(),
                client_id: &profile.client_id,
                rack: profile.rack.as_deref(),
                topics: profile.topics.iter().map(String::as_str).chain(by_pattern).collect(),
                owned: target.iter().filter_map(|it| Some((&*topics.get(&it.topic)?.0, it.index as u32))).collect(),
            }
        });
        let group = assign::Group::new(topics.values().map(|(name, size)| (&**name, *size as u32)), members);
        let ids: BTreeMap<&str, TopicId> = topics.iter().map(|(id, (name, _))| (&**name, *id)).collect();
        let ids: Vec<TopicId> = ids.into_values().collect();
        let shares = self.assignor(environment).1.assign(&group).by_member(&group);
        let targets = group.members().iter().zip(shares).map(|(member, share)| {
            let target = share.iter().map(|it| PartitionId { topic: ids[it.topic], index: it.index as i32 });
            (member.id.to_owned(), target.collect::<Partitions>())
        });
        let targets: Vec<_> = targets.collect();
        let work: usize = group.members().iter().map(|member| member.topics.len() + member.owned.len()).sum();

        for (id, target) in targets {
            if let Some(member) = self.members.get_mut(&id).filter(|member| member.target != target) {
                step.records.push(records::target(&self.id, &id, &target));
                member.target = target;
            }
        }
        self.target_epoch = self.epoch;
        step.records.push(records::target_epoch(&self.id, self.epoch));
        self.next_assignment = Some(step.now.instant + Duration::from_millis((work / WORK_PER_MILLISECOND) as u64));
    }

    /// Moves a member on from its epoch. Returns whether anything has changed.
    pub(super) fn reconcile(
        &mut self,
        id: &str,
        owned: Option<&Partitions>,
        environment: &Environment,
        step: &mut Step,
    ) -> bool {
        let Some(member) = self.members.get_mut(id) else { return false };
        let (epoch, was_revoking) = (member.current.epoch, !member.current.revoking.is_empty());
        if !member.reconcile(self.target_epoch, owned, &mut self.held) {
            return false;
        }
        if member.current.epoch != epoch {
            member.current.previous_epoch = epoch;
        }
        let is_revoking = !member.current.revoking.is_empty();
        member.must_act_by = is_revoking.then(|| step.now.instant + member.profile.rebalance_timeout);
        step.records.push(records::current(&self.id, id, member));
        if was_revoking {
            self.history.stop_waiting_for(member.profile.name(id), step.now);
        }
        self.finish_if_stable(environment, step);
        true
    }

    fn owners(&self, environment: &Environment) -> Owners {
        let mut owners = Owners::default();
        for (id, member) in &self.members {
            let name = member.profile.name(id);
            for (topic, indexes) in by_topic(member.current.assigned.keys()) {
                environment.image.topic(topic).into_iter().for_each(|it| owners.add(&name, &it.name, indexes.clone()));
            }
        }
        owners
    }

    fn finish_if_stable(&mut self, environment: &Environment, step: &Step) {
        if self.history.is_rebalancing() && matches!(self.state(), State::Stable | State::Empty) {
            self.history.finish(&self.id, self.epoch, self.members.len(), self.owners(environment), step.now);
        }
    }

    /// A member commits in its epoch, or in an earlier one in which it already had each partition (KIP-1251).
    pub fn allow_commit(
        &self,
        caller: Caller<'_>,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.identify(caller.member_id, None)?;
        let had_it = |partition| member.current.granted_in(&partition).is_some_and(|it| it <= caller.generation);
        match member.current.epoch {
            epoch if epoch != AWAY && epoch == caller.generation => Ok(()),
            _ if member.is_classic() => Err(GroupError::IllegalGeneration),
            epoch if epoch > caller.generation && partitions.all(had_it) => Ok(()),
            _ => Err(GroupError::StaleEpoch),
        }
    }

    pub fn allow_fetch(&self, caller: Caller<'_>) -> Result<(), GroupError> {
        let member = self.identify(caller.member_id, None)?;
        let error = if member.is_classic() { GroupError::IllegalGeneration } else { GroupError::StaleEpoch };
        (member.current.epoch == caller.generation).then_some(()).ok_or(error)
    }

    /// Writes tombstones for all of its records.
    pub fn erase(&self, step: &mut Step) {
        step.records.extend(self.members.keys().flat_map(|id| records::removal(&self.id, id)));
        step.records.extend(records::deletion(&self.id));
    }

    /// Only the members' own fields are kept up, since a compacted log may show states that never were together.
    pub fn replay(&mut self, change: Change<'_>, now: Instant) {
        fn member<'a>(group: &'a mut ConsumerGroup, id: &str, now: Instant) -> &'a mut Member {
            group.members.entry(id.to_owned()).or_insert_with(|| Member::new(now))
        }
        match change {
            Change::Epoch(epoch) => self.epoch = epoch,
            Change::TargetEpoch(epoch) => self.target_epoch = epoch,
            Change::Profile(id, profile) => member(self, id, now).profile = *profile,
            Change::Target(id, target) => member(self, id, now).target = target,
            Change::Current(id, current) => member(self, id, now).current = current,
            Change::MemberRemoved(id) => drop(self.members.remove(id)),
            Change::Deleted => {}
        }
    }

    /// Works out all that follows from the members, and gives each a full session from `now`.
    pub(super) fn index(&mut self, environment: &Environment, now: Instant) {
        let session_timeout = environment.timing(&self.id).session_timeout;
        for (id, member) in &mut self.members {
            let (profile, current, target) = (&member.profile, &member.current, &member.target);
            self.subscriptions.add(profile);
            self.by_instance.insert(profile.instance_id.as_deref(), id);
            self.held.extend(current.held());
            // The target shows the topics as they were when it was made.
            for partition in target {
                let name = || environment.image.topic(partition.topic).map_or("?".into(), |topic| topic.name.clone());
                self.subscriptions.topics.entry(partition.topic).or_insert_with(|| (name(), 0)).1 += 1;
            }
            member.size = profile.size(self.id.len() + id.len());
            self.bytes += member.size;
            member.expires = now + profile.classic.as_ref().map_or(session_timeout, |(timeout, _)| *timeout);
            member.must_act_by = (!current.revoking.is_empty()).then(|| now + profile.rebalance_timeout);
        }
    }

    pub fn resume(&mut self, environment: &Environment, now: Instant) {
        self.index(environment, now);
        self.history = History::starting_from(self.owners(environment));
    }
}
