//! A leader's answers about offsets: the log's ends, records by time, and where epochs end.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::error::PartitionError;
use super::partition::Partition;
use crate::disk::Wait;
use crate::storage::{Bounds, Found, Log, ReadError};
use crate::types::{LeaderEpoch, Offset, Timestamp};

/// What ListOffsets can ask for.
#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    Time(Timestamp),
}

impl Partition {
    /// A search that must wait for the disk, or decompress much, first takes one of `searches`.
    pub async fn find_offset(
        &self,
        claimed: Option<LeaderEpoch>,
        query: OffsetQuery,
        read_committed: bool,
        searches: &Arc<Semaphore>,
    ) -> Result<Option<Found>, PartitionError> {
        let (epoch, epoch_start) =
            self.state.lock().leader(claimed).map(|leader| (leader.epoch, leader.epoch_start))?;
        self.log.check_readable()?;
        let (pin, Bounds { start, last_stable, high_watermark, .. }) = (self.log.pin(), self.log.bounds());
        let end = if read_committed { last_stable } else { high_watermark };
        // An earlier leader may have told of a later offset.
        let settled = if high_watermark.offset < epoch_start { Err(PartitionError::NotAvailable) } else { Ok(()) };
        let at = |offset, epoch| Some(Found { offset, timestamp: Timestamp::NONE, epoch });
        let target = match query {
            OffsetQuery::Earliest => return Ok(at(start, self.log.epoch_at(start).unwrap_or(epoch))),
            OffsetQuery::Latest => return settled.map(|()| at(end.offset.max(start), epoch)),
            _ if end.offset <= start => return settled.map(|()| None),
            OffsetQuery::MaxTimestamp => settled.map(|()| None)?,
            OffsetQuery::Time(target) => Some(target),
        };
        let found = match target.map(|target| self.log.find_by_time(target, end, Wait::Never)) {
            None | Some(Err(ReadError::WouldBlock)) => {
                let permit = searches.clone().acquire_owned().await;
                let found = self.blocking(move |log| {
                    let _held = (permit, pin);
                    target.map_or_else(|| log.find_max_timestamp(end), |it| log.find_by_time(it, end, Wait::Allowed))
                });
                found.await?
            }
            Some(found) => {
                // A request may have thousands of these.
                drop(pin);
                tokio::task::coop::consume_budget().await;
                found?
            }
        };
        found.map_or(settled.map(|()| None), |found| Ok(Some(found)))
    }

    /// The greatest epoch not above `epoch` and the offset at which it ends, unless `epoch` is unknown.
    pub fn end_of_epoch(
        &self,
        claimed: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        let mut state = self.state.lock();
        let current = state.leader(claimed)?.epoch;
        self.log.check_readable()?;
        let (found, end) = self.log.end_of_epoch(epoch);
        // The current epoch exists before it has written anything.
        let found = if epoch == current { epoch } else { found };
        Ok((LeaderEpoch(0)..=current).contains(&epoch).then_some((found, end)))
    }

    /// Runs `work` on a thread that may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Log) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, PartitionError> {
        let log = self.log.clone();
        Ok(crate::task::blocking(move || work(&log)).await?)
    }
}
