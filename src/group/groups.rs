//! All the groups of one `__consumer_offsets` partition, and their deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::classic::ClassicGroup;
use super::error::GroupError;
use super::messages::{Caller, Description, Join, Reply, State, Sync};
use super::offsets::{Commit, Offsets};
use super::records::{self, Decoded, MAX_STRING_BYTES};
use crate::config::GroupConfig;
use crate::coordinator::{Machine, Now, Unreadable, Waiter};

type Step = crate::coordinator::Step<Reply>;

/// The most that one commit may add to the log.
const MAX_COMMIT_BYTES: usize = 16 << 20;

struct Group {
    membership: ClassicGroup,
    offsets: Offsets,
    /// Its entry in `deadlines`.
    deadline: Option<Instant>,
}

pub struct Groups {
    config: GroupConfig,
    groups: BTreeMap<String, Group>,
    /// Heartbeats and commits only push a deadline back, so they leave this as it is.
    deadlines: BTreeSet<(Instant, String)>,
}

impl Groups {
    pub fn new(config: GroupConfig) -> Groups {
        Groups { config, groups: BTreeMap::new(), deadlines: BTreeSet::new() }
    }

    pub fn join(&mut self, id: &str, join: Join, waiter: Waiter, step: &mut Step) {
        let texts = [&join.client_id, &join.protocol_type].into_iter().chain(&join.instance_id);
        let too_long = texts.chain(join.protocols.iter().map(|it| &it.name)).any(|text| text.len() > MAX_STRING_BYTES);
        let joined = if id.is_empty() || id.len() > MAX_STRING_BYTES {
            Err(GroupError::InvalidGroupId)
        } else if too_long {
            Err(GroupError::IdTooLong)
        } else if !self.config.session_timeouts.contains(&join.session_timeout) {
            Err(GroupError::InvalidSessionTimeout)
        } else if !join.member_id.is_empty() && !self.groups.contains_key(id) {
            Err(GroupError::UnknownMember)
        } else {
            entry(&mut self.groups, id).membership.join(join, &self.config, waiter, step)
        };
        step.replies.extend(joined.err().map(|error| (waiter, Reply::Refused(error))));
        self.reschedule(id);
    }

    pub fn sync(&mut self, id: &str, sync: Sync<'_>, waiter: Waiter, step: &mut Step) {
        let synced = self.membership(id).and_then(|group| group.sync(sync, waiter, step));
        step.replies.extend(synced.err().map(|error| (waiter, Reply::Refused(error))));
        self.reschedule(id);
    }

    pub fn heartbeat(&mut self, id: &str, caller: Caller<'_>, step: &Step) -> Result<(), GroupError> {
        self.membership(id)?.heartbeat(caller, step.now.instant)
    }

    /// Each of `leaving` is a member id and an instance id, and gets a result of its own.
    pub fn leave(
        &mut self,
        id: &str,
        leaving: &[(&str, Option<&str>)],
        step: &mut Step,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let results = match self.membership(id) {
            Err(GroupError::UnknownMember) => vec![Err(GroupError::UnknownMember); leaving.len()],
            group => group?.leave(leaving, step),
        };
        self.reschedule(id);
        Ok(results)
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
        step: &mut Step,
    ) -> Result<(), GroupError> {
        if id.len() > MAX_STRING_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        match self.groups.get_mut(id) {
            Some(group) => group.membership.allow_commit(caller, step.now.instant)?,
            None if caller.generation >= 0 => return Err(GroupError::UnknownGroup),
            None => {}
        }
        if commits.iter().map(|it| id.len() + it.topic.len() + it.offset.metadata.len() + 64).sum::<usize>()
            > MAX_COMMIT_BYTES
        {
            return Err(GroupError::CommitTooLarge);
        }
        for commit in commits {
            step.records.push(records::offset(id, &commit));
            entry(&mut self.groups, id).offsets.set(commit);
        }
        Ok(())
    }

    pub fn offsets(&self, id: &str) -> Option<&Offsets> {
        self.groups.get(id).map(|group| &group.offsets)
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.groups.get(id).map(|group| group.membership.describe())
    }

    /// Each group's id, protocol type and state.
    pub fn list(&self) -> impl Iterator<Item = (&str, &str, State)> {
        self.groups.iter().map(|(id, group)| (id.as_str(), group.membership.protocol_type(), group.membership.state()))
    }

    fn membership(&mut self, id: &str) -> Result<&mut ClassicGroup, GroupError> {
        let missing = if id.is_empty() { GroupError::InvalidGroupId } else { GroupError::UnknownMember };
        self.groups.get_mut(id).map(|group| &mut group.membership).ok_or(missing)
    }

    /// Brings a group's deadline up to date, and forgets the group if it holds nothing.
    fn reschedule(&mut self, id: &str) {
        let Some(group) = self.groups.get_mut(id) else { return };
        if let Some(deadline) = group.deadline {
            self.deadlines.remove(&(deadline, id.to_owned()));
        }
        group.deadline = group.membership.next_deadline();
        self.deadlines.extend(group.deadline.map(|deadline| (deadline, id.to_owned())));
        if group.membership.is_unused() && group.offsets.is_empty() {
            self.groups.remove(id);
        }
    }
}

fn entry<'a>(groups: &'a mut BTreeMap<String, Group>, id: &str) -> &'a mut Group {
    groups.entry(id.to_owned()).or_insert_with(|| Group {
        membership: ClassicGroup::new(id),
        offsets: Offsets::default(),
        deadline: None,
    })
}

impl Machine for Groups {
    type Reply = Reply;

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, now: Now) -> Result<(), Unreadable> {
        let (id, decoded) = records::decode(key, value, now.instant).ok_or(Unreadable)?;
        let group = entry(&mut self.groups, id);
        match decoded {
            Decoded::Offset(commit) => group.offsets.set(commit),
            Decoded::OffsetDeleted(topic, partition) => group.offsets.remove(topic, partition),
            Decoded::Group(generation, members) => group.membership = ClassicGroup::restore(id, generation, members),
            Decoded::GroupDeleted => group.membership = ClassicGroup::new(id),
        }
        Ok(())
    }

    fn resume(&mut self, now: Now) {
        self.groups.values_mut().for_each(|group| group.membership.resume(now.instant));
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
        entry(&mut self.groups, &id).membership.expire(step);
        self.reschedule(&id);
    }
}
