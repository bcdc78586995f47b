//! Under ACLs, a member's pattern finds only the topics that the member may describe.

use std::sync::Arc;

use super::group::ConsumerGroup;
use super::member::{Member, Sight};
use crate::group::environment::Environment;
use crate::group::history::{Cause, Event};
use crate::group::messages::Step;
use crate::metadata::{Operation, ResourceType};
use crate::security::{Authorizer, Identity};
use crate::types::PartitionId;

fn sees(authorizer: Authorizer<'_>, who: &Identity, topic: &str) -> bool {
    authorizer.allows(who, Operation::Describe, ResourceType::Topic, topic)
}

impl Member {
    /// One that has not been heard from yet keeps the topics that it has.
    pub(super) fn may_see(&self, topic: &str, environment: &Environment) -> bool {
        let Some(authorizer) = environment.authorizer() else { return true };
        match &self.sight {
            Some(sight) => sees(Authorizer { acls: &sight.acls, ..authorizer }, &sight.identity, topic),
            None => environment.image.topic_named(topic).is_some_and(|topic| {
                let first = self.target.range(PartitionId { topic: topic.id, index: 0 }..).next();
                first.is_some_and(|partition| partition.topic == topic.id)
            }),
        }
    }
}

impl ConsumerGroup {
    /// Calls for a new target if the member sees other topics than before.
    pub(super) fn review_sight(&mut self, id: &str, identity: &Identity, environment: &Environment, step: &Step) {
        let (Some(authorizer), acls) = (environment.authorizer(), environment.image.acls()) else { return };
        let is_current = |sight: &Sight| sight.identity == *identity && Arc::ptr_eq(&sight.acls, acls);
        let is_due =
            |member: &&mut Member| member.profile.pattern.is_some() && !member.sight.as_deref().is_some_and(is_current);
        let Some(member) = self.members.get_mut(id).filter(is_due) else { return };
        let mut topics =
            environment.image.topics().map(|topic| &*topic.name).filter(|name| self.subscriptions.covers(name));
        let has_changed = topics.any(|name| member.may_see(name, environment) != sees(authorizer, identity, name));
        let was_known =
            member.sight.replace(Box::new(Sight { identity: identity.clone(), acls: acls.clone() })).is_some();
        if has_changed && (was_known || !self.is_stale) {
            let cause = Cause::member(member.profile.name(id), Event::ChangedRights, None);
            self.note(cause, step.now);
        }
    }
}
