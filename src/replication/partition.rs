//! One partition that this node leads.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::error::PartitionError;
use super::watch::Watchers;
use crate::record::{Rules, ValidBatch};
use crate::storage::{AppendError, Appended, Found, Log, LogOptions, Position, ReadError, Storage, Ticket};
use crate::types::{LeaderEpoch, Offset, Timestamp};

/// What ListOffsets can ask for.
#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    Time(Timestamp),
}

/// A change of epoch or settings makes a new `Partition` on the same log.
pub struct Partition {
    pub log: Arc<Log>,
    pub leader_epoch: LeaderEpoch,
    pub rules: Rules,
    pub(super) options: LogOptions,
    pub(super) watchers: Arc<Watchers>,
}

impl Partition {
    /// Consumers read below this. With this node as the only replica, it is the log's durable end.
    pub fn high_watermark(&self) -> Position {
        self.log.durable_end()
    }

    /// `None` is a client that does not track epochs.
    pub fn check_epoch(&self, claimed: Option<LeaderEpoch>) -> Result<(), PartitionError> {
        match claimed {
            Some(epoch) if epoch < self.leader_epoch => Err(PartitionError::FencedEpoch),
            Some(epoch) if epoch > self.leader_epoch => Err(PartitionError::UnknownEpoch),
            _ => Ok(()),
        }
    }

    pub fn append(
        &self,
        storage: &Storage,
        batch: ValidBatch,
        now: Timestamp,
    ) -> Result<(Appended, Ticket), AppendError> {
        storage.append(&self.log, batch, self.leader_epoch, &self.options, now)
    }

    /// For a coordinator, whose state may be of any size: a batch larger than a segment gets one to itself.
    pub fn append_state(&self, storage: &Storage, batch: ValidBatch, now: Timestamp) -> Result<Ticket, AppendError> {
        let options =
            LogOptions { segment_bytes: self.options.segment_bytes.max(batch.header.size() as u64), ..self.options };
        storage.append(&self.log, batch, self.leader_epoch, &options, now).map(|(_, ticket)| ticket)
    }

    /// A search by time decompresses a batch, so it first takes one of `searches`.
    pub async fn find_offset(
        &self,
        query: OffsetQuery,
        searches: &Arc<Semaphore>,
    ) -> Result<Option<Found>, PartitionError> {
        self.log.check_readable()?;
        let (start, end) = (self.log.start_offset(), self.high_watermark());
        let at = |offset, epoch| Ok(Some(Found { offset, timestamp: Timestamp::NONE, epoch }));
        let target = match query {
            OffsetQuery::Earliest => return at(start, self.log.epoch_at(start).unwrap_or(self.leader_epoch)),
            OffsetQuery::Latest => return at(end.offset, self.leader_epoch),
            _ if end.offset == start => return Ok(None),
            OffsetQuery::MaxTimestamp => None,
            OffsetQuery::Time(target) => Some(target),
        };
        let permit = searches.clone().acquire_owned().await;
        self.blocking(move |log| {
            let _permit = permit;
            target.map_or_else(|| log.find_max_timestamp(end), |target| log.find_by_time(target, end))
        })
        .await
    }

    /// The greatest epoch not above `epoch` and the offset at which it ends, unless `epoch` is unknown.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.log.check_readable()?;
        let (found, end) = self.log.end_of_epoch(epoch);
        // The current epoch exists before it has written anything.
        let found = if epoch == self.leader_epoch { epoch } else { found };
        Ok((LeaderEpoch(0)..=self.leader_epoch).contains(&epoch).then_some((found, end)))
    }

    /// Runs `work` on a thread that may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Log) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, PartitionError> {
        let log = self.log.clone();
        Ok(tokio::task::spawn_blocking(move || work(&log)).await.map_err(|_| PartitionError::Storage)??)
    }
}
