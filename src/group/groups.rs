//! All the groups of one `__consumer_offsets` partition, and their deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::classic::MAX_GROUP_BYTES;
use super::consumer::{Beat, Beaten, ConsumerDescription};
use super::environment::Environment;
use super::error::GroupError;
use super::membership::Membership::{self, Classic, Consumer};
use super::messages::{Caller, Description, Join, Leaving, Reply, State, Step, Sync};
use super::offsets::{Commit, CommittedOffset, Offsets};
use super::records;
use crate::config::GroupConfig;
use crate::coordinator::{Machine, Now, Stored, Unreadable, Waiter};
use crate::fields::{MAX_STRING_BYTES, Reader};
use crate::metadata::Image;
use crate::types::{CONSUMER_OFFSETS_TOPIC, PartitionId, ProducerId, Timestamp};

/// The most that one step may add to the log for offsets.
const MAX_COMMIT_BYTES: usize = 16 << 20;
/// Above real use. It bounds the work of a join.
const MAX_PROTOCOLS: usize = 64;
const FEW_MEMBERS: usize = 32;
const SOON: Duration = Duration::from_millis(10);

struct Group {
    membership: Membership,
    /// When the membership last wrote a record. For an empty group, that is when it emptied.
    changed_at: Timestamp,
    offsets: Offsets,
    /// As in Kafka, a group outlasts the deletion of its last offset, until it is deleted or swept itself.
    has_had_offsets: bool,
    /// When to look for expired offsets.
    next_sweep: Instant,
    /// Its entry in `deadlines`.
    deadline: Option<Instant>,
}

impl Group {
    /// Deletes the offsets that are `unwanted`. Returns false if there were too many for one step.
    fn delete_offsets(
        offsets: &mut Offsets,
        id: &str,
        unwanted: impl Fn(&str, i32, Option<&CommittedOffset>) -> bool,
        step: &mut Step,
    ) -> bool {
        let most = MAX_COMMIT_BYTES / (id.len() + 300);
        let found = offsets.iter().filter(|(topic, partition, offset)| unwanted(topic, *partition, *offset));
        let found: Vec<(String, i32)> =
            found.take(most).map(|(topic, partition, _)| (topic.to_owned(), partition)).collect();
        for (topic, partition) in &found {
            offsets.remove(topic, *partition);
            step.records.push(records::offset(id, topic, *partition, None));
        }
        found.len() < most
    }

    /// An offset is kept while its topic is subscribed to, and then for the retention from its commit or from when the
    /// group emptied, whichever is later. A deleted topic's is not kept. An empty group goes with its last offset.
    fn sweep(&mut self, id: &str, environment: &Environment, step: &mut Step) {
        let (is_empty, now, Environment { config, image, .. }) = (self.membership.is_empty(), step.now, environment);
        let since = if is_empty { self.changed_at } else { Timestamp(i64::MIN) };
        let is_done = self.membership.subscriptions().is_none_or(|is_read| {
            let age = |offset: &CommittedOffset| now.wall.0.saturating_sub(since.max(offset.committed_at).0);
            let has_expired = |topic: &str, _, offset: Option<&_>| {
                offset.is_some_and(|it| {
                    (age(it) >= config.offsets_retention_ms && !is_read(topic))
                        || image.was_deleted_as(topic, it.topic_id)
                })
            };
            Group::delete_offsets(&mut self.offsets, id, has_expired, step)
        });
        if is_done {
            self.next_sweep = now.instant + config.sweep_interval;
        }
        if is_empty && self.offsets.is_empty() && self.membership.next_deadline().is_none() {
            self.erase(id, step);
        }
    }

    fn erase(&mut self, id: &str, step: &mut Step) {
        self.membership.erase(id, step);
        self.has_had_offsets = false;
    }
}

pub struct Groups {
    environment: Environment,
    groups: BTreeMap<String, Group>,
    /// It may be early, so a request that only pushes a deadline back leaves it as it is.
    deadlines: BTreeSet<(Instant, String)>,
    /// The group, topic and partition of each offset that a producer's open transaction has written.
    pending: BTreeMap<ProducerId, BTreeSet<(String, String, i32)>>,
}

fn check_id(id: &str) -> Result<(), GroupError> {
    (1..=MAX_STRING_BYTES).contains(&id.len()).then_some(()).ok_or(GroupError::InvalidGroupId)
}

impl Groups {
    pub fn new(environment: Environment) -> Groups {
        Groups { environment, groups: BTreeMap::new(), deadlines: BTreeSet::new(), pending: BTreeMap::new() }
    }

    /// Groups see topics and settings as of the newest image that they have been shown.
    pub fn observe(&mut self, image: &Arc<Image>) {
        if image.offset > self.environment.image.offset {
            self.environment.image = image.clone();
        }
    }

    /// Whether a request may bring the group about, if it does not exist.
    fn check_room(&self, id: &str) -> Result<(), GroupError> {
        let Environment { config, image, .. } = &self.environment;
        let has_room = || self.groups.len() < image.share_of(config.max_groups, CONSUMER_OFFSETS_TOPIC);
        (self.groups.contains_key(id) || has_room()).then_some(()).ok_or(GroupError::TooManyGroups)
    }

    fn entry(&mut self, id: &str, now: Now) -> &mut Group {
        self.groups.entry(id.to_owned()).or_insert_with(|| Group {
            membership: Membership::new(id),
            changed_at: Timestamp(i64::MIN),
            offsets: Offsets::default(),
            has_had_offsets: false,
            next_sweep: now.instant + self.environment.config.sweep_interval,
            deadline: None,
        })
    }

    /// Runs a request of a group's members.
    fn change<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        decide: impl FnOnce(&mut Membership, &Environment, &mut Step) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        check_id(id)?;
        let (group, written) = (self.groups.get_mut(id).ok_or(GroupError::UnknownMember)?, step.records.len());
        let last = |it: &Membership| it.history().finished().back().map(|it| it.generation);
        let before = last(&group.membership);
        let result = decide(&mut group.membership, &self.environment, step);
        if last(&group.membership) != before {
            self.environment.rebalances.add(1);
        }
        group.membership.downgrade_if_due(&self.environment, step);
        if step.records.len() > written {
            group.changed_at = step.now.wall;
        }
        result
    }

    pub fn join(&mut self, id: &str, join: Join, waiter: Waiter, step: &mut Step) {
        let texts = [&join.client_id, &join.protocol_type, &join.member_id].into_iter().chain(&join.instance_id);
        let too_long = texts.chain(join.protocols.iter().map(|it| &it.name)).any(|text| text.len() > MAX_STRING_BYTES);
        let joined = check_id(id).and_then(|()| {
            if too_long {
                return Err(GroupError::IdTooLong);
            }
            if join.protocols.len() > MAX_PROTOCOLS {
                return Err(GroupError::InconsistentProtocol);
            }
            if join.protocols.iter().map(|it| it.metadata.len()).sum::<usize>() > MAX_GROUP_BYTES {
                return Err(GroupError::GroupFull);
            }
            if !self.environment.config.session_timeouts.contains(&join.session_timeout) {
                return Err(GroupError::InvalidSessionTimeout);
            }
            if join.member_id.is_empty() {
                self.check_room(id)?;
                self.entry(id, step.now);
            }
            self.change(id, step, |membership, environment, step| membership.join(join, waiter, environment, step))
        });
        step.replies.extend(joined.err().map(|error| (waiter, Reply::Refused(error))));
        self.reschedule_soon(id, step.now);
    }

    pub fn sync(&mut self, id: &str, sync: Sync<'_>, waiter: Waiter, step: &mut Step) {
        let synced =
            self.change(id, step, |membership, environment, step| membership.sync(sync, waiter, environment, step));
        step.replies.extend(synced.err().map(|error| (waiter, Reply::Refused(error))));
        self.reschedule_soon(id, step.now);
    }

    pub fn heartbeat(&mut self, id: &str, caller: Caller<'_>, step: &mut Step) -> Result<(), GroupError> {
        let result =
            self.change(id, step, |membership, environment, step| membership.heartbeat(caller, environment, step));
        let is_migrating = self.groups.get(id).is_some_and(|group| matches!(group.membership, Consumer(_)));
        if !step.records.is_empty() || (is_migrating && result.is_err()) {
            self.reschedule_soon(id, step.now);
        }
        result
    }

    pub fn consumer_heartbeat(&mut self, id: &str, beat: &Beat<'_>, step: &mut Step) -> Result<Beaten, GroupError> {
        check_id(id)?;
        if beat.member_id.len() > MAX_STRING_BYTES {
            return Err(GroupError::IdTooLong);
        }
        if beat.assignor.is_some_and(|name| self.environment.assignor_named(name).is_none()) {
            return Err(GroupError::UnsupportedAssignor(self.environment.config.assignors.join(", ")));
        }
        if beat.epoch == 0 {
            self.check_room(id)?;
            self.entry(id, step.now);
        }
        let result = self.change(id, step, |it, environment, step| it.consumer_heartbeat(id, beat, environment, step));
        // The group's session timeout may have been lowered.
        let expires = step.now.instant + self.environment.timing(id).session_timeout;
        if !step.records.is_empty() || self.groups.get(id).is_some_and(|it| it.deadline.is_none_or(|it| it > expires)) {
            self.reschedule_soon(id, step.now);
        }
        result
    }

    /// Each of `leaving` gets a result of its own.
    pub fn leave(
        &mut self,
        id: &str,
        leaving: &[Leaving<'_>],
        step: &mut Step,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let results =
            self.change(id, step, |membership, environment, step| Ok(membership.leave(leaving, environment, step)));
        self.reschedule_soon(id, step.now);
        match results {
            Err(GroupError::UnknownMember) => Ok(vec![Err(GroupError::UnknownMember); leaving.len()]),
            results => results,
        }
    }

    /// A member has no connection left. A static one keeps its place.
    pub fn disconnect(&mut self, id: &str, member_id: &str, step: &mut Step) -> Result<(), GroupError> {
        let disconnect = |membership: &mut Membership, environment: &_, step: &mut _| {
            membership.disconnect(member_id, environment, step);
            Ok(())
        };
        self.change(id, step, disconnect).inspect(|()| self.reschedule_soon(id, step.now))
    }

    /// Whether this text may be stored beside an offset.
    pub fn accepts_metadata(config: &GroupConfig, metadata: &str) -> bool {
        metadata.len() <= config.offset_metadata_max_bytes.min(MAX_STRING_BYTES)
    }

    pub fn commit(
        &mut self,
        id: &str,
        caller: Caller<'_>,
        commits: Vec<Commit<'_>>,
        transaction: Option<ProducerId>,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        // Old consumers commit without a group's name.
        if !id.is_empty() || transaction.is_some() {
            check_id(id)?;
        }
        let partitions = commits.iter().map(|it| PartitionId { topic: it.offset.topic_id, index: it.partition });
        match self.groups.get_mut(id).map(|group| &mut group.membership) {
            // A producer need not say which member it works for.
            Some(_) if transaction.is_some() && caller.generation < 0 && caller.member_id.is_empty() => {}
            Some(Classic(group)) => group.allow_commit(caller, transaction.is_some(), step.now.instant)?,
            Some(Consumer(group)) => group.allow_commit(caller, partitions)?,
            None if caller.generation >= 0 => return Err(GroupError::UnknownGroup),
            None => self.check_room(id)?,
        }
        if commits.iter().map(|it| id.len() + it.topic.len() + it.offset.metadata.len() + 64).sum::<usize>()
            > MAX_COMMIT_BYTES
        {
            return Err(GroupError::CommitTooLarge);
        }
        for commit in commits {
            step.records.push(records::offset(id, commit.topic, commit.partition, Some(&commit.offset)));
            self.set_offset(id, commit, transaction, step.now);
        }
        if self.groups.get(id).is_some_and(|group| group.deadline.is_none()) {
            self.reschedule(id);
        }
        Ok(())
    }

    fn set_offset(&mut self, id: &str, commit: Commit<'_>, transaction: Option<ProducerId>, now: Now) {
        if let Some(producer) = transaction {
            self.pending.entry(producer).or_default().insert((id.into(), commit.topic.to_owned(), commit.partition));
        }
        match self.groups.get_mut(id) {
            Some(group) => group.offsets.set(commit, transaction),
            None => self.entry(id, now).offsets.set(commit, transaction),
        }
    }

    /// Only a KIP-848 member says who it is.
    pub fn offsets(&self, id: &str, caller: Option<Caller<'_>>) -> Result<Option<&Offsets>, GroupError> {
        let group = self.groups.get(id);
        if let Some((Consumer(group), caller)) = group.map(|group| &group.membership).zip(caller) {
            group.allow_fetch(caller)?;
        }
        Ok(group.map(|group| &group.offsets))
    }

    /// Deletes an empty group with its offsets. Returns false if it takes another step.
    pub fn delete(&mut self, id: &str, step: &mut Step) -> Result<bool, GroupError> {
        let group = self.groups.get_mut(id).ok_or(GroupError::UnknownGroup)?;
        if !group.membership.is_empty() {
            return Err(GroupError::NotEmpty);
        }
        let is_done = Group::delete_offsets(&mut group.offsets, id, |_, _, _| true, step);
        if group.offsets.is_empty() {
            group.erase(id, step);
        }
        self.reschedule(id);
        Ok(is_done || !self.groups.contains_key(id))
    }

    /// Deletes these partitions' offsets, and returns the topics that it left alone because they are subscribed to.
    pub fn delete_offsets<'a>(
        &mut self,
        id: &str,
        partitions: &BTreeSet<(&'a str, i32)>,
        step: &mut Step,
    ) -> Result<BTreeSet<&'a str>, GroupError> {
        let group = self.groups.get_mut(id).ok_or(GroupError::UnknownGroup)?;
        if partitions.len() >= MAX_COMMIT_BYTES / (id.len() + 300) {
            return Err(GroupError::CommitTooLarge);
        }
        let mut in_use: BTreeSet<&str> = partitions.iter().map(|(topic, _)| *topic).collect();
        group.membership.subscriptions().map(|is_read| in_use.retain(|it| is_read(it))).ok_or(GroupError::NotEmpty)?;
        group.has_had_offsets |= !group.offsets.is_empty();
        let is_unwanted =
            |topic: &str, index, _: Option<&_>| partitions.contains(&(topic, index)) && !in_use.contains(topic);
        Group::delete_offsets(&mut group.offsets, id, is_unwanted, step);
        self.reschedule(id);
        Ok(in_use)
    }

    fn membership(&self, id: &str) -> Result<&Membership, GroupError> {
        self.groups.get(id).map(|group| &group.membership).ok_or(GroupError::UnknownGroup)
    }

    pub fn describe(&self, id: &str) -> Result<Description, GroupError> {
        match self.membership(id)? {
            Classic(group) => Ok(group.describe()),
            Consumer(_) => Err(GroupError::OtherProtocol("It is not a classic group.")),
        }
    }

    pub fn describe_consumers(&self, id: &str) -> Result<ConsumerDescription, GroupError> {
        match check_id(id).and_then(|()| self.membership(id))? {
            Consumer(group) => Ok(group.describe(&self.environment)),
            Classic(_) => Err(GroupError::OtherProtocol("It is not a consumer group.")),
        }
    }

    pub fn history(&self, id: &str) -> Result<&super::history::History, GroupError> {
        self.membership(id).map(Membership::history)
    }

    /// Each group's id, with its type, protocol type and state.
    pub fn list(&self) -> impl Iterator<Item = (&str, (&'static str, &str, State))> {
        self.groups.iter().map(|(id, group)| (id.as_str(), group.membership.summary()))
    }

    /// Brings a group's deadline up to date, and forgets the group if it holds nothing.
    fn reschedule(&mut self, id: &str) {
        let Some(group) = self.groups.get(id) else { return };
        if group.membership.is_unused() && group.offsets.is_empty() && !group.has_had_offsets {
            self.set_deadline(id, None);
            self.groups.remove(id);
        } else {
            self.set_deadline(id, group.membership.next_deadline().into_iter().chain([group.next_sweep]).min());
        }
    }

    /// Finding the next deadline takes a look at every member. So in a large group, requests that come together leave
    /// that to one timer.
    fn reschedule_soon(&mut self, id: &str, now: Now) {
        match self.groups.get(id).filter(|group| group.membership.len() > FEW_MEMBERS) {
            None => self.reschedule(id),
            Some(group) if group.deadline.is_some_and(|deadline| deadline <= now.instant + SOON) => {}
            Some(_) => self.set_deadline(id, Some(now.instant + SOON)),
        }
    }

    fn set_deadline(&mut self, id: &str, deadline: Option<Instant>) {
        let Some(group) = self.groups.get_mut(id).filter(|group| group.deadline != deadline) else { return };
        if let Some(old) = std::mem::replace(&mut group.deadline, deadline) {
            self.deadlines.remove(&(old, id.to_owned()));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id.to_owned())));
    }

    fn try_replay(&mut self, Stored { key, value, written_at, transaction }: Stored<'_>, now: Now) -> Option<()> {
        let (kind, mut key) = Reader::new(key, false)?;
        let id = key.string()?;
        let group = self.entry(id, now);
        if kind != records::OFFSET_KEY {
            group.changed_at = written_at;
            return group.membership.replay(id, kind, &mut key, value, now.instant);
        }
        let (topic, partition) = (key.string()?, key.i32()?);
        match value {
            Some(value) => self.set_offset(id, records::decode_commit(topic, partition, value)?, transaction, now),
            None => group.offsets.remove(topic, partition),
        }
        Some(())
    }
}

impl Machine for Groups {
    type Reply = Reply;
    type Effect = std::convert::Infallible;

    fn replay(&mut self, record: Stored<'_>, now: Now) -> Result<(), Unreadable> {
        self.try_replay(record, now).ok_or(Unreadable)
    }

    fn end_transaction(&mut self, producer: ProducerId, commits: bool) {
        for (id, topic, partition) in self.pending.remove(&producer).unwrap_or_default() {
            self.groups
                .get_mut(&id)
                .into_iter()
                .for_each(|it| it.offsets.end_transaction(&topic, partition, producer, commits));
        }
    }

    fn resume(&mut self, now: Now) {
        self.groups.values_mut().for_each(|group| group.membership.resume(&self.environment, now.instant));
        self.groups.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.reschedule(id));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    fn expire(&mut self, step: &mut Step) {
        // One group a step, so that a step's records stay within one group's bound.
        let Some((_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= step.now.instant).cloned()
        else {
            return;
        };
        let _ = self.change(&id, step, |membership, environment, step| {
            membership.expire(environment, step);
            Ok(())
        });
        if let Some(group) = self.groups.get_mut(&id).filter(|group| group.next_sweep <= step.now.instant) {
            group.sweep(&id, &self.environment, step);
        }
        self.reschedule(&id);
    }
}
