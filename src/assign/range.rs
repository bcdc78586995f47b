//! The range assignor.

use super::assignment::{Assignment, Assignor};
use super::group::Group;

/// Cuts each topic into one run for each subscriber, the first runs one longer if need be.
///
/// Topics with the same size and subscribers are cut alike, which joins need. But the first members get the extra
/// partition of every topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, group: &Group<'_>) -> Assignment {
        Assignment::from_fn(group, |partition| {
            let (subscribers, index) = (group.subscribers(partition.topic), partition.index as usize);
            let count = group.topics()[partition.topic].partitions as usize;
            let (run, longer) = (count.checked_div(subscribers.len())?, count % subscribers.len());
            Some(subscribers[if index < longer * (run + 1) { index / (run + 1) } else { (index - longer) / run }])
        })
    }
}
