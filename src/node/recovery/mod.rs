//! The ways back from a disaster, on the data directory of a stopped node. Each works out what would be lost, and
//! changes something only if it is to `execute`.

mod quorum;
mod salvage;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use quorum::{Occasion, Refounding, Rejoining, Remains};
pub use salvage::Salvaged;

pub use crate::storage::{Gap, Outcome};

use super::data_dir::DataDir;
use super::error::NodeError;
use crate::controller::StoredQuorum;
use crate::disk::Disk;
use crate::disk::frame::FileError;
use crate::metadata::{Image, PartitionState};
use crate::types::{NodeId, PartitionId};

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("{0:?} is not the data directory of a node: it has no ottla.identity")]
    NotData(PathBuf),
    #[error("a running node has locked {0:?}; stop it first")]
    Running(PathBuf),
    #[error("this node has no metadata, since it is to rejoin cluster {0}; start it first")]
    NoMetadata(String),
    #[error("--lost names node {0}, whose directory this is")]
    LostItself(NodeId),
    #[error("--lost names node {0}, which this cluster does not know")]
    UnknownNode(NodeId),
    #[error(
        "the voters that remain are a majority, and need no rebuilding; start the lost nodes with empty directories"
    )]
    HasQuorum,
    #[error("{theirs:?} is not the id of a cluster that was restored or rebuilt from this node's, {ours:?}")]
    Unrelated { ours: String, theirs: String },
    #[error("this node has no replica of {0}")]
    UnknownPartition(String),
    #[error(transparent)]
    Node(NodeError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A data directory that no node runs in, and none can while this lasts.
pub struct Stopped {
    disk: Arc<dyn Disk>,
    dir: DataDir,
    id: NodeId,
    cluster_id: String,
}

impl Stopped {
    pub fn lock(disk: Arc<dyn Disk>, path: &Path) -> Result<Stopped, RecoveryError> {
        let dir = DataDir::existing(&*disk, path).map_err(|error| match error {
            NodeError::Locked(path) => RecoveryError::Running(path),
            other => RecoveryError::Node(other),
        })?;
        let identified =
            |dir: DataDir| Some(Stopped { disk, id: dir.node_id()?, cluster_id: dir.cluster_id()?.to_owned(), dir });
        dir.and_then(identified).ok_or_else(|| RecoveryError::NotData(path.to_owned()))
    }

    fn metadata(&self) -> Result<StoredQuorum, RecoveryError> {
        let stored = StoredQuorum::read(&*self.disk, &self.dir.path)?;
        match stored.image.cluster_id() {
            None => Err(RecoveryError::NoMetadata(self.cluster_id.clone())),
            Some(id) if id != self.cluster_id => {
                Err(RecoveryError::Node(NodeError::OtherCluster(self.dir.path.clone())))
            }
            Some(_) => Ok(stored),
        }
    }

    fn holds_any(&self, image: &Image) -> bool {
        partitions(image).any(|(.., state)| state.replicas.contains(&self.id))
    }
}

/// Each with its topic's name, in order.
fn partitions(image: &Image) -> impl Iterator<Item = (&str, PartitionId, &PartitionState)> {
    image.topics().flat_map(|topic| {
        (0..).zip(&topic.partitions).map(|(index, state)| (&*topic.name, PartitionId { topic: topic.id, index }, state))
    })
}
