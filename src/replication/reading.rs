//! Reads a fetch's partitions in order, within its byte limit.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::error::PartitionError;
use super::partition::Partition;
use crate::disk::Wait;
use crate::storage::{Position, ReadError, ReadLimit, Slice};
use crate::types::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
}

/// What one look at a partition found.
pub struct Reading {
    pub partition: Arc<Partition>,
    pub log_start: Offset,
    pub high_watermark: Position,
    /// The high watermark when the partition was last watched.
    pub seen: Position,
    pub records: Bytes,
    start_bytes: u64,
    max_bytes: usize,
}

impl Reading {
    /// How much a read up to `end` could return.
    fn available(&self, end: Position) -> usize {
        (end.bytes.saturating_sub(self.start_bytes) as usize).min(self.max_bytes.max(self.records.len()))
    }
}

/// Whether to answer now, judging by the readings or by the partitions as they are `now`.
pub fn is_enough(readings: &[Result<Reading, PartitionError>], min_bytes: usize, now: bool) -> bool {
    let mut total = 0;
    for reading in readings {
        total += match reading {
            Ok(reading) if !now => reading.available(reading.high_watermark),
            Ok(reading) if reading.partition.log.check_readable().is_ok() => {
                reading.available(reading.partition.high_watermark())
            }
            _ => return true,
        };
    }
    total >= min_bytes
}

type Read = Result<(Arc<Partition>, Wanted), PartitionError>;

struct Pass {
    reads: VecDeque<Read>,
    readings: Vec<Result<Reading, PartitionError>>,
    max_bytes: usize,
    total_bytes: usize,
}

/// Reads in place while the bytes are in memory. From the first that are not, the rest goes to another thread.
pub async fn read_all(reads: VecDeque<Read>, max_bytes: usize) -> Vec<Result<Reading, PartitionError>> {
    let count = reads.len();
    let mut pass = Pass { reads, readings: Vec::with_capacity(count), max_bytes, total_bytes: 0 };
    pass.run(Wait::Never);
    if pass.reads.is_empty() {
        return pass.readings;
    }
    let rest = tokio::task::spawn_blocking(move || {
        pass.run(Wait::Allowed);
        pass.readings
    });
    rest.await.unwrap_or_else(|_| (0..count).map(|_| Err(PartitionError::Storage)).collect())
}

impl Pass {
    fn run(&mut self, wait: Wait) {
        while let Some(read) = self.reads.pop_front() {
            let (partition, wanted) = match read.and_then(|read| read.0.check_epoch(read.1.leader_epoch).map(|()| read))
            {
                Ok(read) => read,
                Err(error) => {
                    self.readings.push(Err(error));
                    continue;
                }
            };
            let (log_start, high_watermark) = (partition.log.start_offset(), partition.high_watermark());
            let max_bytes = wanted.max_bytes.min(self.max_bytes.saturating_sub(self.total_bytes));
            let limit = ReadLimit { end: high_watermark, max_bytes, at_least_one: self.total_bytes == 0 };
            let slice = match (partition.log.read(wanted.offset, limit, Wait::Never), wait) {
                (Err(ReadError::WouldBlock), Wait::Never) => return self.reads.push_front(Ok((partition, wanted))),
                (Err(ReadError::WouldBlock), Wait::Allowed) => partition.log.read(wanted.offset, limit, wait),
                (slice, _) => slice,
            };
            self.readings.push(slice.map_err(PartitionError::from).map(|Slice { records, start_bytes }| {
                self.total_bytes += records.len();
                let (seen, max_bytes) = (high_watermark, wanted.max_bytes);
                Reading { partition, log_start, high_watermark, seen, records, start_bytes, max_bytes }
            }));
        }
    }
}
