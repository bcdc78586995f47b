//! Who holds a partition, who is in sync, and who may lead it.

use serde::{Deserialize, Serialize};

use crate::types::{LeaderEpoch, NodeId, Offset};

/// How far a replica's log reaches. The greater one has more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub last_epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    pub original: Vec<NodeId>,
    pub target: Vec<NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The preferred leader first. During a reassignment, the new replicas and then the old.
    pub replicas: Vec<NodeId>,
    /// No fenced broker is in it, so it is empty exactly when there is no leader.
    pub isr: Vec<NodeId>,
    pub leader: Option<NodeId>,
    /// Rises with each election.
    pub leader_epoch: LeaderEpoch,
    /// Rises with each change.
    pub partition_epoch: i32,
    /// Eligible leader replicas. They left an ISR that was then too small to commit, so they have all that is committed.
    pub elr: Vec<NodeId>,
    /// Would be in `elr`, but have crashed since.
    pub last_known: Vec<NodeId>,
    /// One of `last_known` did not sync its writes, and may have lost some.
    pub lossy: bool,
    /// What replicas have reported while there is no leader.
    pub log_ends: Vec<(NodeId, LogEnd)>,
    pub reassignment: Option<Box<Reassignment>>,
}

/// Unless it is `configured`, half of the replicas, rounded up. Never more than all of them.
pub fn min_isr(configured: Option<usize>, replication_factor: usize) -> usize {
    configured.unwrap_or(replication_factor.div_ceil(2)).min(replication_factor).max(1)
}

impl PartitionState {
    /// Without the replicas that a reassignment is adding.
    pub fn replication_factor(&self) -> usize {
        self.original().len()
    }

    /// The smallest ISR that commits.
    pub fn min_isr(&self, configured: Option<usize>) -> usize {
        min_isr(configured, self.replication_factor())
    }

    pub fn original(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.original)
    }

    pub fn target(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// The replicas that have all that is committed, unless a crash has cost them some.
    pub fn whole(&self) -> impl Iterator<Item = NodeId> {
        self.isr.iter().chain(&self.elr).chain(&self.last_known).copied()
    }

    /// Whether an election waits to hear how far this broker's log reaches.
    pub fn lacks_log_end_of(&self, id: NodeId) -> bool {
        self.leader.is_none()
            && self.replicas.contains(&id)
            && self.log_ends.iter().all(|(reporter, _)| *reporter != id)
    }

    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.target().iter().copied().filter(|id| !self.original().contains(id))
    }

    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().filter(|id| !self.target().contains(id))
    }
}
