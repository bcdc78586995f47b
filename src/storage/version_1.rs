//! The checkpoint of format version 1, which knew no replicas, transactions or cleaning. It is read, and never written.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::checkpoint::{Checkpoint, LogSnapshot, Place};
use super::epochs::Epochs;
use super::index::Indexes;
use super::options::Durability;
use super::producers::{Producers, StoredBatch};
use super::segment::Summary;
use crate::types::{Offset, PartitionId, ProducerId, Timestamp};

type SummaryV1 = (Offset, Offset, u64, Indexes);
type ProducersV1 = BTreeMap<ProducerId, (i16, Timestamp, VecDeque<StoredBatch>)>;
type SnapshotV1 = (Vec<SummaryV1>, Epochs, ProducersV1, Option<Offset>, Place);

/// Its segments count as written `now`.
pub fn decode(payload: &[u8], now: Timestamp) -> postcard::Result<Checkpoint> {
    let (generation, durability, logs): (_, Durability, Vec<(PartitionId, SnapshotV1)>) =
        postcard::from_bytes(payload)?;
    let summary = |(base_offset, end_offset, size, indexes): SummaryV1| {
        let (first_timestamp, created_at, modified_at) = (indexes.max_timestamp, now, now);
        Summary { base_offset, end_offset, size, indexes, first_timestamp, created_at, modified_at, revision: 0 }
    };
    let logs = logs.into_iter().map(|(id, (segments, epochs, producers, damaged_segment, committed))| {
        let (segments, producers) =
            (segments.into_iter().map(summary).collect(), Producers::without_markers(producers));
        (
            id,
            Arc::new(LogSnapshot { segments, epochs, producers, damaged_segment, committed, ..LogSnapshot::default() }),
        )
    });
    Ok(Checkpoint { generation, durability, logs: logs.collect(), high_watermarks: Vec::new() })
}
