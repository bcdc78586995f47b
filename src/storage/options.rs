//! How storage is tuned.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a commit guarantees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// Committed data survives a power cut.
    Disk,
    /// Committed data survives the death of the process.
    PageCache,
}

#[derive(Clone, Copy, Debug)]
pub struct StorageOptions {
    pub durability: Durability,
    /// A checkpoint starts once the journal holds this much.
    pub journal_bytes: u64,
    pub max_open_files: usize,
    pub producer_expiration_ms: i64,
    /// A partition's small appends are gathered up to this size, and reach the segment in one write.
    pub write_buffer_bytes: usize,
    /// An append of this size, or a follower's run of them, syncs its own segment instead of being written to the journal too.
    pub own_sync_bytes: usize,
    pub retention_interval: Duration,
    /// `None` if nothing is to be compacted.
    pub compaction_interval: Option<Duration>,
    /// The memory for the keys of one pass of compaction.
    pub key_map_bytes: usize,
}

impl Default for StorageOptions {
    fn default() -> Self {
        StorageOptions {
            durability: Durability::Disk,
            journal_bytes: 64 << 20,
            max_open_files: 4096,
            producer_expiration_ms: 86_400_000,
            write_buffer_bytes: 64 << 10,
            own_sync_bytes: 256 << 10,
            retention_interval: Duration::from_secs(300),
            compaction_interval: Some(Duration::from_secs(15)),
            key_map_bytes: 64 << 20,
        }
    }
}

/// What a topic's settings ask of its logs.
#[derive(Clone, Copy, Debug)]
pub struct LogOptions {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
    pub max_index_bytes: u64,
    /// An earlier topic had this name, so producers may arrive in mid-sequence.
    pub recreated: bool,
    /// It goes on taking writes for a while when the disk is full.
    pub is_internal: bool,
}

impl LogOptions {
    /// For a batch that must be taken whatever its size: one larger than a segment gets a segment to itself.
    pub fn fitting(self, batch_bytes: usize) -> LogOptions {
        LogOptions { segment_bytes: self.segment_bytes.max(batch_bytes as u64), ..self }
    }
}

/// What may be removed from a log. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub max_index_bytes: u64,
}
