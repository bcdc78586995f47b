//! Small translations that several handlers share.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::errors::Refusal;
use crate::controller::Rejection;
use crate::group::Caller;
use crate::metadata::Image;
use crate::types::{LeaderEpoch, NodeId, PartitionId};
pub use crate::wire::text;

/// Of a user, a host or a resource that the metadata is to hold.
pub const MAX_NAME_BYTES: usize = 1024;

/// A level that is not known must not pass for the laxer one.
pub fn reads_committed(isolation_level: i8) -> Result<bool, Code> {
    [false, true].get(isolation_level as usize).copied().ok_or(Code::InvalidRequest)
}

/// A topic's name as a key for each of many partitions: cut just past the longest that a topic can have.
pub fn clipped(name: &str) -> &str {
    &name[..name.ceil_char_boundary(250)]
}

/// Whether a request that lists these topics asks for a partition. Without a list it asks for all.
pub fn wanted<'a, T>(
    topics: Option<&'a [T]>,
    partitions_of: fn(&T) -> (&str, &[i32]),
) -> impl Fn(&str, i32) -> bool + 'a {
    let mut listed = BTreeMap::<&str, BTreeSet<i32>>::new();
    for (name, indexes) in topics.into_iter().flatten().map(partitions_of) {
        listed.entry(name).or_default().extend(indexes);
    }
    let wants_all = topics.is_none();
    move |name, index| wants_all || listed.get(name).is_some_and(|it| it.contains(&index))
}

pub fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

pub fn size(bytes: i32) -> usize {
    bytes.max(0) as usize
}

/// -1 is a client that does not track epochs.
pub fn claimed_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub fn partition_named(image: &Result<Arc<Image>, Refusal>, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
    let topic = image.as_ref().map_err(Refusal::clone)?.topic_named(clipped(topic)).ok_or(Rejection::Unknown)?;
    Ok(PartitionId { topic: topic.id, index })
}

pub fn caller<'a>(member_id: &'a StrBytes, instance_id: &'a Option<StrBytes>, generation: i32) -> Caller<'a> {
    Caller { member_id, instance_id: instance_id.as_deref(), generation }
}

/// Keeps the first item for each key, and returns the keys that came again. Repeating a name must not multiply
/// the work or the answer.
pub fn remove_repeats<T, K: Hash + Eq + Clone>(items: &mut Vec<T>, key: impl Fn(&T) -> K) -> HashSet<K> {
    let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
    items.retain(|item| {
        let again = seen.replace(key(item));
        repeated.extend(again.clone());
        again.is_none()
    });
    repeated
}
