//! A KIP-848 group as ConsumerGroupDescribe shows it.

use super::group::ConsumerGroup;
use super::member::{Partitions, Profile, by_topic};
use crate::group::environment::Environment;
use crate::group::messages::State;
use crate::types::TopicId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerView {
    pub id: String,
    pub profile: Profile,
    pub epoch: i32,
    pub assigned: Vec<(TopicId, Vec<i32>)>,
    pub target: Vec<(TopicId, Vec<i32>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub state: State,
    pub epoch: i32,
    pub target_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerView>,
}

impl ConsumerGroup {
    pub fn describe(&self, environment: &Environment) -> ConsumerDescription {
        let members = self.members.iter().map(|(id, member)| ConsumerView {
            id: id.clone(),
            profile: member.profile.clone(),
            epoch: member.current.epoch,
            assigned: by_topic(&member.current.held().copied().collect::<Partitions>()),
            target: by_topic(&member.target),
        });
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch,
            target_epoch: self.target_epoch,
            assignor: self.assignor(environment).0.to_owned(),
            members: members.collect(),
        }
    }
}
