//! How storage fails.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::types::{Offset, Producer, ProducerId};

/// Changes whenever one of a producer's transactions ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(pub(super) Option<Offset>);

/// Bytes that were once durable and are now wrong or gone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} is damaged at byte {position}: {cause}")]
pub struct Damage {
    pub path: PathBuf,
    pub position: u64,
    pub cause: String,
}

/// A write or a sync has failed. It is never retried, because the kernel may have dropped the data and
/// would then report success.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the data directory takes no more writes: {0}")]
pub struct StorageFailed(pub Arc<io::Error>);

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the topic was deleted")]
    Deleted,
    #[error("the partition is offline: {0}")]
    Offline(Arc<Damage>),
    #[error(transparent)]
    Failed(#[from] StorageFailed),
    #[error("the batch does not continue the log")]
    Misplaced,
    #[error("the batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: u64, limit: u64 },
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the partition has too many producers that have written in the last ten minutes")]
    TooManyProducers,
    #[error("producer {} sent epoch {} after epoch {current}", producer.id, producer.epoch)]
    StaleProducerEpoch { producer: Producer, current: i16 },
    #[error("a later transaction coordinator has written to this partition")]
    StaleCoordinator,
    #[error("the partition is not part of the producer's transaction")]
    Unverified(Fence),
    #[error("producer {0} has a transaction open, but its batch is not transactional")]
    InTransaction(ProducerId),
    #[error("producer {producer} sent sequence {sequence} where {expected} was due")]
    OutOfOrderSequence { producer: ProducerId, sequence: i32, expected: i32 },
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the topic was deleted")]
    Deleted,
    #[error("the partition is offline: {0}")]
    Offline(Arc<Damage>),
    #[error("the log is being truncated")]
    Truncating,
    #[error("the offset is outside the log")]
    OutOfRange,
    /// Never leaves storage, which reads again.
    #[error("the segment has been replaced or deleted")]
    Retired,
    /// Only with [`crate::disk::Wait::Never`]: repeat the read on a thread that may wait.
    #[error("the read would wait for the disk")]
    WouldBlock,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        if error.kind() == io::ErrorKind::WouldBlock { ReadError::WouldBlock } else { ReadError::Io(error) }
    }
}

impl From<Damage> for ReadError {
    fn from(damage: Damage) -> ReadError {
        ReadError::Offline(Arc::new(damage))
    }
}
