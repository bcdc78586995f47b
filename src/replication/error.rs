//! Why a partition cannot serve a request.

use crate::storage::ReadError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("there is no such topic or partition")]
    Unknown,
    #[error("the topic has just been deleted")]
    Deleted,
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the request's leader epoch is out of date")]
    FencedEpoch,
    #[error("the request's leader epoch is newer than this node's")]
    UnknownEpoch,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the partition's storage is damaged or failing")]
    Storage,
}

impl From<ReadError> for PartitionError {
    fn from(error: ReadError) -> PartitionError {
        match error {
            ReadError::Deleted => PartitionError::Deleted,
            ReadError::OutOfRange => PartitionError::OutOfRange,
            // Storage has reported it.
            ReadError::Offline(_) => PartitionError::Storage,
            ReadError::WouldBlock | ReadError::Io(_) => {
                tracing::error!("a read failed: {error}");
                PartitionError::Storage
            }
        }
    }
}
