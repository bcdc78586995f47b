//! A group's members, under whichever protocol it has now.

use std::time::Instant;

use super::classic::{self, ClassicGroup};
use super::consumer::{self, Beat, Beaten, Change, ConsumerGroup};
use super::environment::Environment;
use super::error::GroupError;
use super::messages::{Caller, Join, Leaving, Reply, State, Step, Sync};
use crate::coordinator::Waiter;
use crate::embedded::PROTOCOL_TYPE;
use crate::fields::Reader;

#[derive(Debug)]
pub enum Membership {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

use Membership::{Classic, Consumer};

type IsRead<'a> = Box<dyn Fn(&str) -> bool + 'a>;

impl Membership {
    pub fn history(&self) -> &super::history::History {
        match self {
            Membership::Classic(group) => &group.history,
            Membership::Consumer(group) => &group.history,
        }
    }

    pub fn new(id: &str) -> Membership {
        Classic(Box::new(ClassicGroup::new(id)))
    }

    /// Kafka's name for its type, its protocol type, and its state.
    pub fn summary(&self) -> (&'static str, &str, State) {
        match self {
            Classic(group) => ("classic", group.protocol_type(), group.state()),
            Consumer(group) => ("consumer", PROTOCOL_TYPE, group.state()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Classic(group) => group.members().len(),
            Consumer(group) => group.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Nothing would be lost by forgetting it.
    pub fn is_unused(&self) -> bool {
        matches!(self, Classic(group) if group.is_unused())
    }

    /// A test for the topics that members read. `None` if they are not consumers, so that there is no telling.
    pub fn subscriptions(&self) -> Option<IsRead<'_>> {
        Some(match self {
            Classic(group) => {
                group.subscribed_topics().map(|topics| Box::new(move |topic: &str| topics.contains(topic)))?
            }
            Consumer(group) => Box::new(|topic| group.subscribes_to(topic)),
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        match self {
            Classic(group) => group.next_deadline(),
            Consumer(group) => group.next_deadline(),
        }
    }

    /// Unless it fails, `waiter` is answered in this step or a later one.
    pub fn join(
        &mut self,
        join: Join,
        waiter: Waiter,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        if let Consumer(group) = self
            && group.is_empty()
        {
            *self = Classic(Box::new(group.downgrade(environment, step)));
        }
        match self {
            Classic(group) => group.join(join, &environment.config, waiter, step),
            Consumer(group) => {
                group.join(join, environment, step).map(|joined| step.reply(waiter, Reply::Joined(joined)))
            }
        }
    }

    /// Likewise.
    pub fn sync(
        &mut self,
        sync: Sync<'_>,
        waiter: Waiter,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        match self {
            Classic(group) => group.sync(sync, waiter, step),
            Consumer(group) => {
                group.sync(sync, environment, step).map(|synced| step.reply(waiter, Reply::Synced(synced)))
            }
        }
    }

    pub fn leave(
        &mut self,
        leaving: &[Leaving<'_>],
        environment: &Environment,
        step: &mut Step,
    ) -> Vec<Result<(), GroupError>> {
        match self {
            Classic(group) => group.leave(leaving, step),
            Consumer(group) => group.leave(leaving, environment, step),
        }
    }

    pub fn heartbeat(
        &mut self,
        caller: Caller<'_>,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        match self {
            Classic(group) => group.heartbeat(caller, step.now.instant),
            Consumer(group) => group.classic_heartbeat(caller, environment, step),
        }
    }

    pub fn consumer_heartbeat(
        &mut self,
        id: &str,
        beat: &Beat<'_>,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<Beaten, GroupError> {
        if let Classic(group) = self
            && beat.epoch == 0
        {
            *self = Consumer(Box::new(ConsumerGroup::upgrade(id, group, environment, step)?));
        }
        match self {
            Classic(_) => Err(GroupError::UnknownMember),
            Consumer(group) => group.heartbeat(beat, environment, step),
        }
    }

    /// Goes back to the classic protocol once no member needs the other.
    pub fn downgrade_if_due(&mut self, environment: &Environment, step: &mut Step) {
        if let Consumer(group) = self
            && group.can_downgrade(environment)
        {
            *self = Classic(Box::new(group.downgrade(environment, step)));
        }
    }

    pub fn disconnect(&mut self, member_id: &str, environment: &Environment, step: &mut Step) {
        match self {
            Classic(group) => group.disconnect(member_id, step),
            Consumer(group) => group.disconnect(member_id, environment, step),
        }
    }

    pub fn expire(&mut self, environment: &Environment, step: &mut Step) {
        match self {
            Classic(group) => group.expire(step),
            Consumer(group) => group.expire(environment, step),
        }
    }

    /// Writes tombstones for all of its records, and starts afresh.
    pub fn erase(&mut self, id: &str, step: &mut Step) {
        match std::mem::replace(self, Membership::new(id)) {
            Classic(mut group) => group.erase(step),
            Consumer(group) => group.erase(step),
        }
    }

    /// A tombstone touches only its own protocol's state, since compaction may have removed what came between.
    pub fn replay(
        &mut self,
        id: &str,
        kind: i16,
        key: &mut Reader<'_>,
        value: Option<&[u8]>,
        now: Instant,
    ) -> Option<()> {
        if kind == classic::GROUP_KEY {
            match value {
                Some(value) => *self = Classic(Box::new(ClassicGroup::restore(id, value, now)?)),
                None if matches!(self, Classic(_)) => *self = Membership::new(id),
                None => {}
            }
            return Some(());
        }
        match (consumer::decode(kind, key, value)?, &mut *self) {
            (Change::Deleted, Consumer(_)) => *self = Membership::new(id),
            (change, Consumer(group)) => group.replay(change, now),
            (Change::Deleted | Change::MemberRemoved(_), Classic(_)) => {}
            (change, Classic(_)) => {
                let mut group = ConsumerGroup::new(id);
                group.replay(change, now);
                *self = Consumer(Box::new(group));
            }
        }
        Some(())
    }

    /// Gives every member a full session from `now`.
    pub fn resume(&mut self, environment: &Environment, now: Instant) {
        match self {
            Classic(group) => group.resume(now),
            Consumer(group) => group.resume(environment, now),
        }
    }
}
