//! What can be wrong with a batch.

use super::compression::Codec;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch declares a length of {0} bytes, less than its header")]
    Length(i32),
    #[error("the batch has format {0}, and only format 2 is supported")]
    Format(i8),
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("the batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the batch decompresses to more than {0} bytes")]
    DecompressedTooLarge(usize),
    #[error("the batch names an unknown compression codec, {0}")]
    UnknownCodec(u8),
    #[error("the batch is not valid {0:?} data")]
    Undecodable(Codec),
    #[error("{0}")]
    Inconsistent(&'static str),
    #[error("record {index} {problem}")]
    Record { index: i32, problem: &'static str },
    /// The batch is well-formed, but the topic refuses these records. Never empty.
    #[error("record {} {}", .0[0].0, .0[0].1)]
    Refused(Vec<(i32, Objection)>),
}

/// Why a topic refuses a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("has no key, which a compacted topic requires")]
    NoKey,
    #[error("has timestamp {timestamp}, outside the allowed range {earliest} to {latest}")]
    Timestamp { timestamp: i64, earliest: i64, latest: i64 },
}
