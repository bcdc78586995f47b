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
    #[error("the reader has no right to the topic")]
    Denied,
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the request's leader epoch is out of date")]
    FencedEpoch,
    #[error("the request's leader epoch is newer than this node's")]
    UnknownEpoch,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the new leader does not know yet how much is committed")]
    NotAvailable,
    #[error("fewer replicas than min.insync.replicas are in sync")]
    NotEnoughReplicas,
    #[error("the ISR has shrunk below min.insync.replicas since the records were stored")]
    NotEnoughReplicasAfterAppend,
    #[error("the partition's storage is damaged or failing")]
    Storage,
}

impl From<ReadError> for PartitionError {
    fn from(error: ReadError) -> PartitionError {
        match error {
            ReadError::Deleted => PartitionError::Deleted,
            ReadError::Truncating => PartitionError::NotLeader,
            ReadError::OutOfRange => PartitionError::OutOfRange,
            // Storage has reported it.
            ReadError::Offline(_) => PartitionError::Storage,
            ReadError::Retired | ReadError::WouldBlock | ReadError::Io(_) => {
                tracing::error!("a read failed: {error}");
                PartitionError::Storage
            }
        }
    }
}
