//! What a fetch may read of each partition, and reading them in order within its byte limit.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::error::PartitionError;
use super::partition::{Partition, Role};
use crate::disk::Wait;
use crate::storage::{Pin, Position, ReadError, ReadLimit, Slice};
use crate::task::blocking;
use crate::types::{LeaderEpoch, NodeId, Offset};

#[derive(Clone, Debug)]
pub enum Reader {
    /// One that names its rack may read from a follower, and is sent to one of those `nearby`.
    Consumer { has_rack: bool, nearby: Vec<NodeId> },
    /// One that `serves_consumers` must hear of a new high watermark at once. Others hear with the next answer.
    Follower { id: NodeId, broker_epoch: i64, serves_consumers: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch that wrote the record before `offset`.
    pub last_epoch: Option<LeaderEpoch>,
}

/// Why a partition gives no records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detour {
    /// The reader has records that the leader lacks. The leader's log leaves this epoch at this offset.
    Diverged(LeaderEpoch, Offset),
    ReadFrom(NodeId),
    /// A new leader's high watermark may be below one that the reader has seen.
    Settling,
}

/// What one look at a partition found.
pub struct Reading {
    pub partition: Arc<Partition>,
    pub wanted: Wanted,
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// How far this reader may read.
    pub end: Position,
    pub detour: Option<Detour>,
    pub version: u64,
    /// Until the read, so that `end` stays a boundary between batches.
    _pin: Option<Pin>,
    /// What the reader was waiting on when the partition was last watched.
    pub seen: (Position, Offset),
    pub records: Bytes,
    start_bytes: u64,
}

impl Reader {
    /// How far it may read, and the high watermark if it waits for that too.
    pub(super) fn horizon(&self, partition: &Partition) -> (Position, Offset) {
        match self {
            Reader::Consumer { .. } => (partition.log.high_watermark(), Offset(0)),
            Reader::Follower { serves_consumers: false, .. } => (partition.log.end(), Offset(0)),
            Reader::Follower { .. } => (partition.log.end(), partition.log.high_watermark().offset),
        }
    }

    pub(super) fn waits_for_high_watermark(&self) -> bool {
        !matches!(self, Reader::Follower { serves_consumers: false, .. })
    }

    /// Checks that the partition may be read, and notes how far a follower has got.
    pub(super) fn look(&self, partition: &Arc<Partition>, wanted: Wanted) -> Result<Reading, PartitionError> {
        let (log, mut state) = (&partition.log, partition.state.lock());
        log.check_readable()?;
        let (version, pin, mut detour) = (partition.version(), log.pin(), None);
        let is_in_sync_follower = matches!(state.role, Role::Follower { in_sync: true, .. });
        match (self, state.leader(wanted.leader_epoch)) {
            (Reader::Consumer { has_rack: true, .. }, Err(PartitionError::NotLeader)) if is_in_sync_follower => {}
            (_, Err(error)) => return Err(error),
            (_, Ok(_)) if let Some(diverged) = divergence(partition, wanted) => detour = Some(diverged),
            (Reader::Consumer { nearby, .. }, Ok(leader)) => {
                // It has nothing more to give, and the client should look for its successor.
                if leader.is_cut_off && wanted.offset >= leader.high_watermark {
                    return Err(PartitionError::NotLeader);
                }
                let settling = leader.is_settling().then_some(Detour::Settling);
                detour = leader.read_replica(nearby, wanted.offset).map(Detour::ReadFrom).or(settling);
            }
            (&Reader::Follower { id, broker_epoch, .. }, Ok(leader)) => {
                let log_end = log.end().offset;
                if wanted.offset > log_end || (wanted.last_epoch.is_none() && wanted.offset > log.start_offset()) {
                    return Err(PartitionError::OutOfRange);
                }
                let is_review_due = leader.fetched(id, broker_epoch, wanted.offset, log_end, Instant::now());
                if is_review_due.ok_or(PartitionError::NotLeader)? {
                    partition.signals.review_due.notify_one();
                }
                partition.advance(state, false);
            }
        }
        let (seen, log_start, records) = (self.horizon(partition), log.start_offset(), Bytes::new());
        let high_watermark =
            if let Reader::Consumer { .. } = self { seen.0.offset } else { log.high_watermark().offset };
        let (partition, end) = (partition.clone(), seen.0);
        Ok(Reading {
            partition,
            wanted,
            log_start,
            high_watermark,
            end,
            detour,
            version,
            _pin: detour.is_none().then_some(pin),
            seen,
            records,
            start_bytes: end.bytes,
        })
    }
}

fn divergence(partition: &Partition, wanted: Wanted) -> Option<Detour> {
    let last_epoch = wanted.last_epoch?;
    let (epoch, end) = partition.log.end_of_epoch(last_epoch);
    (epoch < last_epoch || end < wanted.offset).then_some(Detour::Diverged(epoch, end))
}

impl Reading {
    /// How much a read up to `end` could return.
    pub fn available(&self, end: Position) -> usize {
        (end.bytes.saturating_sub(self.start_bytes) as usize).min(self.wanted.max_bytes.max(self.records.len()))
    }
}

type Readings = Vec<Result<Reading, PartitionError>>;

struct Pass {
    unread: VecDeque<Result<Reading, PartitionError>>,
    readings: Readings,
    max_bytes: usize,
    total_bytes: usize,
}

/// Reads in place while the bytes are in memory. From the first that are not, the rest goes to another thread.
pub async fn read_all(unread: VecDeque<Result<Reading, PartitionError>>, max_bytes: usize) -> Readings {
    let count = unread.len();
    let mut pass = Pass { unread, readings: Vec::with_capacity(count), max_bytes, total_bytes: 0 };
    pass.run(Wait::Never);
    if pass.unread.is_empty() {
        return pass.readings;
    }
    let rest = blocking(move || {
        pass.run(Wait::Allowed);
        Ok::<_, std::io::Error>(pass.readings)
    });
    rest.await.unwrap_or_else(|_| (0..count).map(|_| Err(PartitionError::Storage)).collect())
}

impl Pass {
    fn run(&mut self, wait: Wait) {
        while let Some(next) = self.unread.pop_front() {
            let Ok(reading @ Reading { detour: None, .. }) = next else {
                self.readings.push(next);
                continue;
            };
            let (log, wanted) = (&reading.partition.log, reading.wanted);
            let max_bytes = wanted.max_bytes.min(self.max_bytes.saturating_sub(self.total_bytes));
            let limit = ReadLimit { end: reading.end, max_bytes, at_least_one: self.total_bytes == 0 };
            let slice = match (log.read(wanted.offset, limit, Wait::Never), wait) {
                (Err(ReadError::WouldBlock), Wait::Never) => return self.unread.push_front(Ok(reading)),
                (Err(ReadError::WouldBlock), Wait::Allowed) => log.read(wanted.offset, limit, wait),
                (slice, _) => slice,
            };
            self.readings.push(slice.map_err(PartitionError::from).map(|Slice { records, start_bytes }| {
                self.total_bytes += records.len();
                Reading { records, start_bytes, _pin: None, ..reading }
            }));
        }
    }
}
