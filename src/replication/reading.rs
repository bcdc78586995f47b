//! What a fetch may read of each partition, and reading them in order within its byte limit.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::error::PartitionError;
use super::leader::Leader;
use super::partition::{Partition, Role};
use crate::disk::Wait;
use crate::storage::{Aborted, Bounds, Log, Pin, Position, ReadError, ReadLimit, Slice};
use crate::task::blocking;
use crate::types::{LeaderEpoch, NodeId, Offset};

#[derive(Clone, Debug)]
pub enum Reader {
    /// One that names its rack may read from a follower, and is sent to one of those `nearby`.
    Consumer { read_committed: bool, has_rack: bool, nearby: Vec<NodeId> },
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
    /// Where a follower's own log starts.
    pub log_start: Offset,
}

/// Why a partition gives no records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detour {
    /// The reader has records that the leader lacks. The leader's log leaves this epoch at this offset.
    Diverged(LeaderEpoch, Offset),
    /// The follower is to drop its log, and copy the leader's from this offset.
    Restart(Offset),
    ReadFrom(NodeId),
    /// A new leader's high watermark may be below one that the reader has seen.
    Settling,
}

/// What a reader is told of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    pub log_start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// What one look at a partition found.
pub struct Reading {
    pub partition: Arc<Partition>,
    pub wanted: Wanted,
    pub offsets: Offsets,
    /// How far this reader may read.
    pub end: Position,
    pub detour: Option<Detour>,
    pub version: u64,
    /// Until the read, so that `end` stays a boundary between batches.
    _pin: Option<Pin>,
    /// What the reader was waiting on when the partition was last watched.
    pub seen: (Position, Offset),
    pub records: Bytes,
    /// Only for a reader of committed records.
    pub aborted: Option<Vec<Aborted>>,
    start_bytes: u64,
    /// For a follower, the log's purges before it was allowed to go on.
    purges: Option<u64>,
}

impl Reader {
    /// How far it may read, and the high watermark if it waits for that too.
    pub(super) fn horizon(&self, partition: &Partition) -> (Position, Offset) {
        self.horizon_in(&partition.log.bounds())
    }

    fn horizon_in(&self, bounds: &Bounds) -> (Position, Offset) {
        match self {
            Reader::Consumer { read_committed: true, .. } => (bounds.last_stable, Offset(0)),
            Reader::Consumer { .. } => (bounds.high_watermark, Offset(0)),
            Reader::Follower { serves_consumers: false, .. } => (bounds.end, Offset(0)),
            Reader::Follower { .. } => (bounds.end, bounds.high_watermark.offset),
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
        let mut leader = state.leader(wanted.leader_epoch);
        let (origin, purges) = match (self, &mut leader) {
            (&Reader::Follower { id, broker_epoch, .. }, Ok(leader)) => {
                let bounds = log.bounds();
                let may_continue = may_continue(leader, (id, broker_epoch), log, &bounds, wanted);
                ((!may_continue).then_some(bounds.origin), Some(bounds.purges))
            }
            _ => (None, None),
        };
        match (self, leader) {
            (Reader::Consumer { has_rack: true, .. }, Err(PartitionError::NotLeader)) if is_in_sync_follower => {}
            (_, Err(error)) => return Err(error),
            _ if let Some(origin) = origin => detour = Some(Detour::Restart(origin)),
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
                leader.note_start(id, wanted.log_start);
                let is_review_due = leader.fetched(id, broker_epoch, wanted.offset, log_end, Instant::now());
                if is_review_due.ok_or(PartitionError::NotLeader)? {
                    partition.signals.review_due.notify_one();
                }
                partition.advance(state, false);
            }
        }
        let bounds = log.bounds();
        if matches!(self, Reader::Consumer { .. }) && detour.is_none() && wanted.offset < bounds.start {
            return Err(PartitionError::OutOfRange);
        }
        let (log_start, seen) = (bounds.start, self.horizon_in(&bounds));
        let [last_stable, high_watermark] = [bounds.last_stable, bounds.high_watermark].map(|it| it.offset);
        Ok(Reading {
            partition: partition.clone(),
            wanted,
            offsets: Offsets { log_start, last_stable: last_stable.max(log_start).min(high_watermark), high_watermark },
            end: seen.0,
            detour,
            version,
            _pin: detour.is_none().then_some(pin),
            seen,
            records: Bytes::new(),
            aborted: matches!(self, Reader::Consumer { read_committed: true, .. }).then(Vec::new),
            start_bytes: seen.0.bytes,
            purges,
        })
    }
}

/// Whether a follower can go on from where it is.
fn may_continue(
    leader: &mut Leader,
    (id, broker_epoch): (NodeId, i64),
    log: &Log,
    bounds: &Bounds,
    wanted: Wanted,
) -> bool {
    if wanted.offset < bounds.cleaned_to {
        log.note_copying();
    }
    let is_empty = wanted.last_epoch.is_none();
    let fits = if is_empty {
        wanted.offset <= bounds.high_watermark.offset
    } else {
        // A leader that was itself copied from here on cannot tell whether what came before has diverged.
        wanted.offset > bounds.origin || log.epoch_at(Offset(bounds.origin.0 - 1)).is_some()
    };
    fits && leader.may_continue(id, broker_epoch, wanted.offset, is_empty, bounds)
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
            if let Some(bounds) = reading.purges.map(|_| log.bounds())
                && reading.purges != Some(bounds.purges)
                && wanted.offset < bounds.purged_to
            {
                // Compaction has overtaken the look.
                self.readings.push(Ok(Reading { detour: Some(Detour::Restart(bounds.origin)), _pin: None, ..reading }));
                continue;
            }
            let read = slice.and_then(|Slice { records, start_bytes }| {
                let aborted = reading.aborted.as_ref().map(|_| log.aborted_in(wanted.offset, &records)).transpose()?;
                Ok((records, aborted, start_bytes))
            });
            self.readings.push(read.map_err(PartitionError::from).map(|(records, aborted, start_bytes)| {
                self.total_bytes += records.len();
                Reading { records, aborted, start_bytes, _pin: None, ..reading }
            }));
        }
    }
}
