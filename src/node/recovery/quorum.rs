//! Founds a cluster anew on one node's metadata, and lets other nodes join it with their logs.
//!
//! Raft's logs from different moments cannot be mixed, since a majority might lack what another member has committed.
//! So one node's is kept, and the new cluster id shuts out every other.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{RecoveryError, Stopped, partitions};
use crate::controller::{STARTS_FILE, StoredQuorum, Survival, lineage, refounded};
use crate::metadata::Image;
use crate::node::data_dir::REJOINING;
use crate::storage::{Reach, StoredLogs};
use crate::types::{NodeId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The directory is a backup. The original may run on elsewhere.
    Restore,
    /// The directory has survived its quorum. Any other node from before stops when it meets the new cluster.
    LostQuorum,
}

/// What there is of a partition.
#[derive(Debug, Serialize)]
pub struct Remains {
    pub topic: String,
    pub partition: i32,
    pub survivors: Vec<NodeId>,
    /// One of them had all that was committed, as far as this node knows.
    pub in_sync: bool,
    /// Of this node's replica, if it has one.
    #[serde(flatten)]
    pub reach: Option<Reach>,
}

#[derive(Debug, Serialize)]
pub struct Refounding {
    pub node: NodeId,
    /// The higher, the newer this node's metadata.
    pub metadata_offset: u64,
    pub lost: BTreeSet<NodeId>,
    /// The other nodes that keep their logs, once they have rejoined.
    pub to_rejoin: BTreeSet<NodeId>,
    pub partitions: Vec<Remains>,
    /// The new one, once it is done.
    pub cluster_id: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Rejoining {
    pub node: NodeId,
    /// Of the metadata that it gives up, unless that is unreadable or gone.
    pub metadata_offset: Option<u64>,
    pub cluster_id: String,
    pub is_done: bool,
}

impl Stopped {
    /// Makes this node the only member of a new quorum, without the `lost` nodes.
    pub fn refound(
        self,
        occasion: Occasion,
        lost: BTreeSet<NodeId>,
        execute: bool,
        now: Timestamp,
    ) -> Result<Refounding, RecoveryError> {
        let stored = self.metadata()?;
        let StoredQuorum { image, voters, members, is_untouched, .. } = &stored;
        let nodes = BTreeSet::from_iter(image.brokers().map(|broker| broker.id).chain(members.iter().copied()));
        if lost.contains(&self.id) {
            return Err(RecoveryError::LostItself(self.id));
        }
        if let Some(id) = lost.iter().find(|id| !nodes.contains(id) && image.start_of(**id).is_none()) {
            return Err(RecoveryError::UnknownNode(*id));
        }
        if occasion == Occasion::LostQuorum && !is_untouched && voters.difference(&lost).count() > voters.len() / 2 {
            return Err(RecoveryError::HasQuorum);
        }
        let mut report = Refounding {
            node: self.id,
            metadata_offset: image.offset,
            to_rejoin: nodes.difference(&lost).copied().filter(|id| *id != self.id).collect(),
            partitions: self.remains(image, &lost, now)?,
            // Other nodes may have been given this id already.
            cluster_id: (*is_untouched && nodes.is_disjoint(&lost)).then(|| self.cluster_id.clone()),
            lost,
        };
        if execute && report.cluster_id.is_none() {
            let cluster_id = lineage::descendant(&self.cluster_id, occasion == Occasion::LostQuorum);
            let cluster_id = cluster_id.ok_or_else(|| RecoveryError::NotData(self.dir.path.clone()))?;
            let mut files = stored.founding(&refounded(image, &cluster_id, &report.lost), self.id)?;
            // Without its starts, the disk is neither taken for an outdated one nor trusted to have synced.
            files.push((STARTS_FILE, Vec::new()));
            self.dir.convert(&*self.disk, &cluster_id, self.id, &files)?;
            report.cluster_id = Some(cluster_id);
        }
        Ok(report)
    }

    fn remains(&self, image: &Image, lost: &BTreeSet<NodeId>, now: Timestamp) -> Result<Vec<Remains>, RecoveryError> {
        let logs = StoredLogs::read(self.disk.clone(), &self.dir.path, self.holds_any(image), now)?;
        let remains = partitions(image).map(|(topic, id, state)| {
            Ok(Remains {
                topic: topic.to_owned(),
                partition: id.index,
                survivors: state.replicas.iter().copied().filter(|id| !lost.contains(id)).collect(),
                in_sync: Survival::of(state, lost) == Survival::Whole,
                reach: state.replicas.contains(&self.id).then(|| logs.log(topic, id)?.reach()).transpose()?,
            })
        });
        remains.collect::<Result<_, RecoveryError>>()
    }

    /// Gives up this node's metadata for that of a cluster that was founded anew. Its logs stay.
    pub fn rejoin(self, cluster_id: &str, execute: bool) -> Result<Rejoining, RecoveryError> {
        if lineage::rebuilds_since(cluster_id, &self.cluster_id) < Some(0) {
            return Err(RecoveryError::Unrelated { ours: self.cluster_id, theirs: cluster_id.to_owned() });
        }
        let (node, was_done) = (self.id, self.cluster_id == cluster_id);
        let metadata_offset = self.metadata().ok().map(|stored| stored.image.offset);
        if execute && !was_done {
            let mut files = StoredQuorum::emptied()?;
            files.push((REJOINING, cluster_id.into()));
            self.dir.convert(&*self.disk, cluster_id, node, &files)?;
        }
        Ok(Rejoining { node, metadata_offset, cluster_id: cluster_id.to_owned(), is_done: execute || was_done })
    }
}
