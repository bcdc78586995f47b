//! The round-robin assignor.

use super::assignment::{Assignment, Assignor};
use super::group::Group;

/// Deals all partitions, in order of topic and number, to the members in turn, passing over those that do not subscribe.
///
/// With equal subscriptions the result is even, but a change of members moves most partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin;

impl Assignor for RoundRobin {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, group: &Group<'_>) -> Assignment {
        let mut turn = 0;
        Assignment::from_fn(group, |partition| {
            let subscribers = group.subscribers(partition.topic);
            let owner = *subscribers.get(subscribers.partition_point(|it| *it < turn)).or(subscribers.first())?;
            turn = owner + 1;
            Some(owner)
        })
    }
}
