//! A partition as a follower: where it has got to, and how it takes in its leader's answers.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::partition::{Partition, Role, State};
use crate::controller::Command;
use crate::metadata::{LogEnd, PartitionState};
use crate::record::{Batch, BatchError, ValidBatch};
use crate::storage::{AppendError, Keep, Storage, Ticket};
use crate::task::blocking;
use crate::types::{LeaderEpoch, NodeId, Offset, Timestamp};

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the answer is to an outdated fetch")]
    Outdated,
    #[error("the leader's batch at offset {0} overlaps the log")]
    Overlap(Offset),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] AppendError),
}

/// Why a log is cut. The reason must still hold when the cut begins.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// The leader of this epoch has said so.
    Ordered(LeaderEpoch, Keep),
    /// It is to be copied anew from the leader of this epoch.
    Damaged(LeaderEpoch),
    Unassigned,
}

/// The next step towards replacing a damaged log with a copy of its leader's.
pub enum Cure {
    Report(Command),
    Drop(Cut),
}

impl State {
    fn follows(&self, in_epoch: LeaderEpoch) -> bool {
        matches!(self.role, Role::Follower { epoch, .. } if epoch == in_epoch) && self.truncating.is_none()
    }
}

impl Partition {
    pub(super) fn followed(&self) -> Option<(NodeId, LeaderEpoch)> {
        let state = self.state.lock();
        if let Role::Follower { leader, epoch, .. } = state.role { Some((leader, epoch)) } else { None }
    }

    /// The log's end, which may be told to others once the ticket is committed. With an epoch, only if this node
    /// still follows in it.
    pub(super) fn log_end(&self, storage: &Storage, epoch: Option<LeaderEpoch>) -> Option<(LogEnd, Ticket)> {
        let state = self.state.lock();
        let is_usable =
            epoch.map_or(state.truncating.is_none(), |epoch| state.follows(epoch)) && self.log.check_readable().is_ok();
        let (last_epoch, offset) = self.log.last_epoch_and_end();
        storage.last_ticket(&self.log).ok().filter(|_| is_usable).map(|ticket| (LogEnd { last_epoch, offset }, ticket))
    }

    /// Appends what the leader of `epoch` has sent. Returns whether either end of the log has moved.
    pub(super) fn replicate(
        &self,
        storage: &Storage,
        epoch: LeaderEpoch,
        records: &Bytes,
        [leaders_start, leaders_high_watermark]: [Offset; 2],
        now: Timestamp,
    ) -> Result<bool, FollowError> {
        Batch::all(records).try_for_each(|batch| batch?.verify_checksum())?;
        let mut state = self.state.lock();
        if !state.follows(epoch) {
            return Err(FollowError::Outdated);
        }
        for batch in Batch::all(records).flatten() {
            if batch.header.leader_epoch() > epoch {
                return Err(FollowError::Outdated);
            }
            let (header, end) = (batch.header, self.log.end().offset);
            let batch = match header.base_offset() {
                base_offset if base_offset >= end => ValidBatch { header, body: records.slice_ref(batch.body()) },
                // The leader has compacted what this log ends with, and more.
                _ if header.record_count() == 0 && header.producer().is_none() && header.next_offset() > end => {
                    ValidBatch::filler(end..header.next_offset(), header.leader_epoch())
                }
                base_offset => return Err(FollowError::Overlap(base_offset)),
            };
            storage.replicate(&self.log, &batch, records.len(), &state.options.fitting(header.size()), now)?;
        }
        let has_moved = storage.raise_start(&self.log, leaders_start) || !records.is_empty();
        if let Role::Follower { high_watermark, .. } = &mut state.role {
            *high_watermark = leaders_high_watermark;
        }
        self.advance(state, false);
        Ok(has_moved)
    }

    /// Where to cut, given where the leader's log leaves `epoch`.
    pub(super) fn divergence(&self, epoch: LeaderEpoch, leaders_end: Offset) -> Offset {
        self.log.end_of_epoch(epoch).1.min(leaders_end)
    }

    /// A log is dropped only once nobody counts on it, in an epoch whose leader has never heard of it.
    pub(super) fn cure(&self, known: &PartitionState) -> Option<Cure> {
        let mut state = self.state.lock();
        let Role::Follower { epoch, .. } = state.role else { return None };
        self.log.damage().filter(|_| epoch == known.leader_epoch)?;
        let (partition, broker) = (self.log.id(), self.node);
        Some(if epoch > *state.damaged_in.get_or_insert(epoch) && known.whole().all(|id| id != broker) {
            Cure::Drop(Cut::Damaged(epoch))
        } else {
            Cure::Report(Command::ReportDamage { partition, leader_epoch: epoch, broker })
        })
    }

    pub(super) fn is_unwanted(&self) -> bool {
        matches!(self.state.lock().role, Role::Unassigned) && self.log.exists()
    }

    /// Holds the role as it is until `end_cut`, so that a new leader's log is never cut.
    fn begin_cut(&self, cut: Cut) -> Option<Keep> {
        let mut state = self.state.lock();
        let keep = match cut {
            Cut::Ordered(epoch, keep) => state.follows(epoch).then_some(keep)?,
            Cut::Damaged(epoch) => {
                (state.follows(epoch) && self.log.damage().is_some()).then_some(Keep::Nothing(Offset(0)))?
            }
            Cut::Unassigned => (matches!(state.role, Role::Unassigned) && state.truncating.is_none())
                .then_some(Keep::Nothing(Offset(0)))?,
        };
        state.truncating = Some(None);
        Some(keep)
    }

    fn end_cut(&self) {
        let mut state = self.state.lock();
        state.damaged_in.take_if(|_| self.log.damage().is_none());
        match state.truncating.take().flatten() {
            Some(image) => {
                self.take_role(state, &image, Instant::now());
                self.signals.roles_changed.send_replace(());
            }
            None => self.advance(state, true),
        }
        self.signals.review_due.notify_one();
    }
}

/// Makes the cuts whose reasons still hold. One that a reader is in the way of is left for the next time.
pub(super) async fn cut(storage: Arc<Storage>, cuts: Vec<(Arc<Partition>, Cut)>) {
    let work = move || {
        let begun: Vec<_> =
            cuts.iter().filter_map(|(it, cut)| Some((it, it.log.end().offset, it.begin_cut(*cut)?))).collect();
        let logs: Vec<_> = begun.iter().map(|(partition, _, keep)| (partition.log.clone(), *keep)).collect();
        // Storage has reported a failure, and takes no more writes.
        let _ = storage.truncate(&logs, Timestamp::now());
        for (partition, before, _) in begun {
            let (name, end) = (partition.log.name(), partition.log.end().offset);
            if end != before {
                tracing::info!(
                    "cut this node's replica of {name}, which ended at offset {before} and goes on from {end}"
                );
            }
            partition.end_cut();
        }
        Ok::<_, std::io::Error>(())
    };
    let _ = blocking(work).await;
}
