//! The metadata with which a cluster starts again from one node's copy, after a restore or the loss of its quorum.
//!
//! The copy may be out of date, so nothing in it is trusted to say who runs, who leads or which numbers are unused.

use std::collections::BTreeSet;

use crate::metadata::{Broker, Image, PartitionState, Reassignment, Record};
use crate::types::{LeaderEpoch, NodeId, ProducerId, StartId};

/// Clients and replicas may have seen epochs and producer ids that the copy lacks. The new ones start beyond those.
const SKIPPED_EPOCHS: i32 = 10_000;
const SKIPPED_PRODUCER_IDS: i64 = 1_000_000_000;

/// What is left of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survival {
    /// A surviving replica had all that was committed.
    Whole,
    OutOfSync,
    Lost,
}

impl Survival {
    pub fn of(state: &PartitionState, lost: &BTreeSet<NodeId>) -> Survival {
        match () {
            () if state.whole().any(|id| !lost.contains(&id)) => Survival::Whole,
            () if state.replicas.iter().any(|id| !lost.contains(id)) => Survival::OutOfSync,
            () => Survival::Lost,
        }
    }
}

pub fn refounded(before: &Image, cluster_id: &str, lost: &BTreeSet<NodeId>) -> Image {
    let mut image = before.clone();
    image.apply(&Record::ClusterId(cluster_id.to_owned()));
    image.apply(&Record::NextProducerId(ProducerId(before.next_producer_id().0.saturating_add(SKIPPED_PRODUCER_IDS))));
    for broker in before.brokers() {
        // Its disk may be older than this metadata, and is to be used all the same.
        image.apply(&Record::NodeStarted(broker.id, StartId(0)));
        // Nobody connects to a fenced broker, so its old address is never used.
        image.apply(&match broker.id {
            id if lost.contains(&id) => Record::RemoveBroker(id),
            _ => Record::SetBroker(Broker { fenced: true, ..Broker::clone(broker) }),
        });
    }
    let brokers = Vec::from_iter(image.brokers().map(|broker| broker.id));
    let mut stand_ins = brokers.into_iter().cycle();
    for topic in before.topics() {
        let states = topic.partitions.iter().map(|state| refounded_partition(state, lost, &mut stand_ins));
        image.apply(&Record::SetPartitions(topic.id, (0..).zip(states).collect()));
    }
    image
}

/// As after a power cut without syncs: the best replicas report their log ends, and the furthest leads.
fn refounded_partition(
    before: &PartitionState,
    lost: &BTreeSet<NodeId>,
    stand_ins: &mut impl Iterator<Item = NodeId>,
) -> PartitionState {
    let surviving = |ids: &[NodeId]| Vec::from_iter(ids.iter().copied().filter(|id| !lost.contains(id)));
    let mut replicas = before.replicas.clone();
    let last_known = match Survival::of(before, lost) {
        Survival::Whole => surviving(&Vec::from_iter(before.whole())),
        Survival::OutOfSync => surviving(&replicas),
        Survival::Lost => Vec::from_iter(stand_ins.next().inspect(|id| replicas.push(*id))),
    };
    // It is on its way from the survivors back to its own replicas. So the survivors can commit without the others, and
    // empty nodes with the lost ids complete the move.
    let mut reassignment = before.reassignment.clone();
    if replicas.iter().any(|id| lost.contains(id)) && !last_known.is_empty() {
        let is_original = |id: &NodeId| before.original().contains(id) || last_known.contains(id);
        let original = surviving(&replicas).into_iter().filter(is_original).collect();
        reassignment = Some(Box::new(Reassignment { original, target: before.target().to_vec() }));
    }
    PartitionState {
        replicas,
        leader_epoch: LeaderEpoch(before.leader_epoch.0.saturating_add(SKIPPED_EPOCHS)),
        partition_epoch: before.partition_epoch.wrapping_add(SKIPPED_EPOCHS),
        last_known,
        lossy: true,
        reassignment,
        ..PartitionState::default()
    }
}
