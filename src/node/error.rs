//! Why a node does not start, or does not stop cleanly. Each message is one line.

use std::io;
use std::path::PathBuf;

use crate::controller::QuorumError;
use crate::disk::frame::FileError;
use crate::security::StoreError;
use crate::server::BindError;
use crate::storage::StorageFailed;
use crate::types::NodeId;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("the data directory {0:?} is locked by another process; stop it, or set log.dirs to another directory")]
    Locked(PathBuf),
    #[error(
        "the data directory {dir:?} is not usable: {cause}; fix its permissions, or set log.dirs to another directory"
    )]
    Unusable { dir: PathBuf, cause: io::Error },
    #[error(
        "{dir:?} holds Apache Kafka's data ({evidence:?}), which Ottla never alters; set log.dirs to another directory"
    )]
    KafkaData { dir: PathBuf, evidence: String },
    #[error("the data directory {dir:?} belongs to node {stored}, but node.id is {configured}")]
    OtherNode { dir: PathBuf, stored: NodeId, configured: NodeId },
    #[error("the metadata log in {0:?} belongs to another cluster than the rest of the directory")]
    OtherCluster(PathBuf),
    #[error("create.topics cannot create {0}")]
    FirstTopic(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(transparent)]
    Storage(#[from] StorageFailed),
    #[error(transparent)]
    Io(#[from] io::Error),
}
