//! ConsumerGroupHeartbeat: joining, staying and leaving. It is never parked.

use std::time::Duration;

use super::group::ConsumerGroup;
use super::member::{AWAY, Current, Partitions, Profile, by_topic};
use super::records;
use crate::group::environment::Environment;
use crate::group::error::GroupError;
use crate::group::history::Event;
use crate::group::messages::Step;
use crate::metadata::Image;
use crate::security::Identity;
use crate::types::TopicId;

/// The interval of a member that waits for a partition, or has one to give up.
const HURRIED: Duration = Duration::from_millis(50);

/// A field that is `None` has not changed.
#[derive(Clone, Debug, Default)]
pub struct Beat<'a> {
    pub member_id: &'a str,
    /// 0 to join, -1 to leave, and -2 for a static member that will be back.
    pub epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub identity: Option<&'a Identity>,
    pub rebalance_timeout: Option<Duration>,
    /// Sorted.
    pub topics: Option<Vec<&'a str>>,
    /// Empty for none.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beaten {
    pub epoch: i32,
    pub interval: Duration,
    /// Unless the member knows it.
    pub assignment: Option<Vec<(TopicId, Vec<i32>)>>,
}

impl Beat<'_> {
    /// A client repeats everything when it may have missed an answer.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && (self.topics.is_some() || self.pattern.is_some()) && self.owned.is_some()
    }

    fn has_news(&self) -> bool {
        self.rebalance_timeout.is_some()
            || self.topics.is_some()
            || self.pattern.or(self.assignor).or(self.rack).is_some()
    }

    fn applied_to(&self, old: &Profile) -> Profile {
        let or_old = |new: Option<&str>, old: &Option<String>| new.or(old.as_deref()).map(str::to_owned);
        let topics = self.topics.as_ref().map(|topics| topics.iter().map(|name| name.to_string()).collect());
        Profile {
            instance_id: or_old(self.instance_id, &old.instance_id),
            rack: or_old(self.rack, &old.rack),
            client_id: self.client_id.to_owned(),
            client_host: self.client_host.to_owned(),
            topics: topics.unwrap_or_else(|| old.topics.clone()),
            pattern: or_old(self.pattern, &old.pattern).filter(|pattern| !pattern.is_empty()),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: or_old(self.assignor, &old.assignor),
            classic: None,
        }
    }

    /// The previous epoch passes if our answer may have been lost, and the member has nothing that it should not. Nor
    /// may that answer have granted a topic that is gone: librdkafka would never confirm that it has given that up.
    fn fits(&self, current: &Current, image: &Image) -> bool {
        let is_within = |owned: &Partitions| {
            owned.iter().all(|partition| current.granted_in(partition).is_some())
                && current.assigned.keys().all(|it| owned.contains(it) || image.topic(it.topic).is_some())
        };
        self.epoch == current.epoch
            || (self.epoch == current.previous_epoch
                && self.epoch < current.epoch
                && self.owned.as_ref().is_some_and(is_within))
    }
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        beat: &Beat<'_>,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<Beaten, GroupError> {
        let id = beat.member_id;
        self.subscriptions.postponed.take().into_iter().for_each(|(_, cause)| self.note(cause, step.now));
        if beat.epoch == 0 {
            self.admit(beat, environment, step)?;
        } else {
            let member = self.identify(id, beat.instance_id)?;
            if member.is_classic() {
                return Err(GroupError::UnknownMember);
            }
            if beat.epoch < 0 {
                return Ok(self.depart(beat, environment, step));
            }
            if !beat.fits(&member.current, &environment.image) {
                return Err(GroupError::FencedEpoch);
            }
            let changed = beat.has_news().then(|| beat.applied_to(&member.profile)).filter(|it| *it != member.profile);
            changed.map_or(Ok(()), |profile| self.seat(id, None, profile, None, environment, step))?;
        }
        beat.identity.into_iter().for_each(|identity| self.review_sight(id, identity, environment, step));
        self.advance(environment, step);
        // A heartbeat of the previous epoch may be a late one, which the member has long outrun. It is only answered, so
        // the member is never more than one epoch behind.
        let is_current = beat.epoch == 0 || self.members.get(id).is_some_and(|it| it.current.epoch == beat.epoch);
        let has_changed = is_current && self.reconcile(id, beat.owned.as_ref(), environment, step);

        let (timing, member) =
            (environment.timing(&self.id), self.members.get_mut(id).ok_or(GroupError::UnknownMember)?);
        member.expires = step.now.instant + timing.session_timeout;
        let is_settled = member.is_reconciled(self.target_epoch) && self.epoch == self.target_epoch;
        // After a timeout librdkafka repeats its request as it was, and so gives no sign of an answer that it has missed.
        beat.owned.iter().for_each(|owned| member.has_confirmed = member.current.assigned.keys().eq(owned));
        let is_news = has_changed || !member.has_confirmed || beat.is_full() || beat.epoch != member.current.epoch;
        Ok(Beaten {
            epoch: member.current.epoch,
            interval: timing.heartbeat_interval.min(if is_settled { Duration::MAX } else { HURRIED }),
            assignment: is_news.then(|| by_topic(member.current.assigned.keys())),
        })
    }

    /// A new member, a static one that is back, or one that was fenced and has dropped its partitions.
    fn admit(&mut self, beat: &Beat<'_>, environment: &Environment, step: &mut Step) -> Result<(), GroupError> {
        let predecessor = beat.instance_id.and_then(|instance_id| self.by_instance.get(instance_id));
        let predecessor = predecessor.filter(|old| *old != beat.member_id).cloned();
        if let Some(old) = predecessor.as_ref().and_then(|old| self.members.get(old)) {
            if old.current.epoch != AWAY && !old.is_classic() {
                return Err(GroupError::UnreleasedInstance);
            }
            if self.members.contains_key(beat.member_id) {
                return Err(GroupError::FencedInstance);
            }
        }
        let profile = beat.applied_to(self.members.get(beat.member_id).map_or(&Profile::default(), |it| &it.profile));
        self.seat(beat.member_id, predecessor.as_deref(), profile, None, environment, step)?;
        if let Some(member) = self.members.get_mut(beat.member_id) {
            member.current.epoch = member.current.epoch.max(0);
        }
        Ok(())
    }

    fn depart(&mut self, beat: &Beat<'_>, environment: &Environment, step: &mut Step) -> Beaten {
        match self.members.get_mut(beat.member_id).filter(|_| beat.epoch == AWAY) {
            // It keeps its partitions until its session runs out.
            Some(member) => {
                std::mem::take(&mut member.current.revoking)
                    .keys()
                    .for_each(|partition| _ = self.held.remove(partition));
                member.current.assigned.values_mut().for_each(|granted_in| *granted_in = 0);
                (member.current.epoch, member.must_act_by) = (AWAY, None);
                step.records.push(records::current(&self.id, beat.member_id, member));
            }
            None => self.evict(beat.member_id, Event::Left, None, step),
        }
        self.advance(environment, step);
        Beaten { epoch: beat.epoch, interval: Duration::ZERO, assignment: None }
    }
}
