//! One replica on this node: its role, and the writes that it takes as leader.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::error::PartitionError;
use super::leader::{Circumstances, Leader};
use super::watch::{Signals, Watchers};
use crate::controller::Proposal;
use crate::metadata::Image;
use crate::record::ValidBatch;
use crate::storage::{AppendError, Appended, Log, LogOptions, Proof, Storage, Ticket};
use crate::types::{LeaderEpoch, NodeId, Offset, ProducerId, Timestamp};

pub(super) enum Role {
    /// The partition has been moved off this node, or deleted.
    Unassigned,
    Leaderless,
    Follower {
        leader: NodeId,
        epoch: LeaderEpoch,
        in_sync: bool,
        high_watermark: Offset,
    },
    Leader(Box<Leader>),
}

pub(super) struct State {
    pub role: Role,
    pub options: LogOptions,
    /// While the log is being cut: the latest image, which takes effect afterwards.
    pub truncating: Option<Option<Arc<Image>>>,
    /// The first epoch in which it has followed with a damaged log. It has told no later leader of that log.
    pub damaged_in: Option<LeaderEpoch>,
    /// The last epoch that this node led, and how far it committed.
    last_term: Option<(LeaderEpoch, Offset)>,
    waiting: Vec<(Offset, Waker)>,
}

impl State {
    fn epoch(&self) -> Option<LeaderEpoch> {
        match &self.role {
            Role::Leader(leader) => Some(leader.epoch),
            Role::Follower { epoch, .. } => Some(*epoch),
            _ => None,
        }
    }

    /// `None` is a client that does not track epochs.
    pub fn leader(&mut self, claimed: Option<LeaderEpoch>) -> Result<&mut Leader, PartitionError> {
        let epoch = self.epoch().ok_or(PartitionError::NotLeader)?;
        match (claimed, &mut self.role) {
            (Some(claimed), _) if claimed < epoch => Err(PartitionError::FencedEpoch),
            (Some(claimed), _) if claimed > epoch => Err(PartitionError::UnknownEpoch),
            (_, Role::Leader(leader)) => Ok(leader),
            _ => Err(PartitionError::NotLeader),
        }
    }
}

/// Stands for the commit of a log up to `end`: on this node by the ticket, and then on the ISR.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub ticket: Ticket,
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Log(#[from] AppendError),
}

#[derive(Default)]
pub(super) struct Review {
    pub proposal: Option<Proposal>,
    pub is_draining: bool,
    pub is_cut_off: bool,
}

/// Its lock comes before its log's.
pub struct Partition {
    pub log: Arc<Log>,
    pub(super) node: NodeId,
    pub(super) state: Mutex<State>,
    /// Each producer's last marker that it has stored as the leader. Its lock comes before all others.
    pub(super) decisions: Mutex<BTreeMap<ProducerId, (LeaderEpoch, Offset)>>,
    /// Counts the changes, other than new records, that a waiting fetch must look at.
    version: AtomicU64,
    /// Those who wait for the high watermark, and those who wait for the log's end.
    pub(super) consumers: Watchers,
    pub(super) followers: Watchers,
    pub(super) signals: Arc<Signals>,
}

impl Partition {
    pub(super) fn new(log: Arc<Log>, node: NodeId, options: LogOptions, signals: Arc<Signals>) -> Arc<Partition> {
        let (truncating, damaged_in, last_term, waiting) = Default::default();
        let state = State { role: Role::Unassigned, options, truncating, damaged_in, last_term, waiting };
        let (decisions, version, consumers, followers) = Default::default();
        let partition = Arc::new(Partition {
            log,
            node,
            state: Mutex::new(state),
            decisions,
            version,
            consumers,
            followers,
            signals,
        });
        let observer = Arc::downgrade(&partition);
        partition.log.observe(move || {
            observer.upgrade().inspect(|it| it.advance(it.state.lock(), it.log.check_readable().is_err()));
        });
        partition
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    /// Takes the role that `image` gives this node.
    pub(super) fn assign(&self, image: &Arc<Image>, options: Option<LogOptions>, now: Instant) {
        let mut state = self.state.lock();
        state.options = options.unwrap_or(state.options);
        match &mut state.truncating {
            Some(deferred) => *deferred = Some(image.clone()),
            None => self.take_role(state, image, now),
        }
    }

    pub(super) fn take_role(&self, mut state: MutexGuard<'_, State>, image: &Image, now: Instant) {
        let id = self.log.id();
        let assigned = image.topic(id.topic).and_then(|topic| Some((topic, topic.partition(id.index)?)));
        let before = std::mem::replace(&mut state.role, Role::Unassigned);
        if let Role::Leader(leader) = &before {
            state.last_term = Some((leader.epoch, leader.high_watermark));
        }
        let Some((topic, partition)) = assigned.filter(|(_, it)| it.replicas.contains(&self.node)) else {
            return self.advance(state, true);
        };
        let (epoch, mut has_changed) = (partition.leader_epoch, true);
        state.role = match partition.leader {
            None => Role::Leaderless,
            Some(leader) if leader == self.node => {
                let mut leader = match before {
                    Role::Leader(leader) if leader.epoch == epoch => leader,
                    _ => {
                        let (end, high_watermark) = (self.log.end().offset, self.log.high_watermark().offset);
                        Box::new(Leader::new(leader, epoch, image.offset, end, high_watermark))
                    }
                };
                let had_min_isr = leader.has_min_isr;
                leader.update(partition, partition.min_isr(image.configured_min_isr(topic)), image, now);
                has_changed = !(had_min_isr && leader.has_min_isr);
                Role::Leader(leader)
            }
            Some(leader) => {
                let (in_sync, mut high_watermark) = (partition.isr.contains(&self.node), Offset(0));
                if let Role::Follower { epoch: known, in_sync: was_in_sync, high_watermark: heard, .. } = before
                    && known == epoch
                {
                    (high_watermark, has_changed) = (heard, in_sync != was_in_sync);
                }
                Role::Follower { leader, epoch, in_sync, high_watermark }
            }
        };
        self.advance(state, has_changed);
    }

    /// Raises the high watermark if it can, and wakes those who wait for it. If something else `has_changed`, wakes all.
    pub(super) fn advance(&self, mut state: MutexGuard<'_, State>, mut has_changed: bool) {
        let raised = match &mut state.role {
            Role::Leader(leader) => self.log.raise_high_watermark(leader.limit()).inspect(|&raised| {
                has_changed |= leader.is_settling();
                leader.high_watermark = raised;
            }),
            Role::Follower { high_watermark, .. } => self.log.raise_high_watermark(*high_watermark),
            _ => None,
        };
        if raised.is_none() && !has_changed {
            return;
        }
        let due = state.waiting.extract_if(.., |(end, _)| has_changed || Some(*end) <= raised);
        due.for_each(|(_, waker)| waker.wake());
        if has_changed {
            self.version.fetch_add(1, Ordering::SeqCst);
        }
        drop(state);
        self.consumers.notify();
        if has_changed {
            self.followers.notify();
        }
    }

    /// With `needs_min_isr`, a batch that could not be committed is not stored.
    pub fn append(
        &self,
        storage: &Storage,
        batch: ValidBatch,
        needs_min_isr: bool,
        proof: Proof,
        now: Timestamp,
    ) -> Result<(Appended, Receipt), WriteError> {
        self.append_with(self.state.lock(), storage, batch, needs_min_isr, proof, now)
    }

    /// For a coordinator, whose state is of one epoch, and may be of any size.
    pub fn append_state(
        &self,
        storage: &Storage,
        epoch: LeaderEpoch,
        batch: ValidBatch,
        proof: Proof,
        now: Timestamp,
    ) -> Result<Receipt, WriteError> {
        let mut state = self.state.lock();
        state.leader(Some(epoch))?;
        self.append_with(state, storage, batch, false, proof, now).map(|(_, receipt)| receipt)
    }

    fn append_with(
        &self,
        mut state: MutexGuard<'_, State>,
        storage: &Storage,
        batch: ValidBatch,
        needs_min_isr: bool,
        proof: Proof,
        now: Timestamp,
    ) -> Result<(Appended, Receipt), WriteError> {
        let options =
            if state.options.is_internal { state.options.fitting(batch.header.size()) } else { state.options };
        let leader = state.leader(None)?;
        if !leader.takes_writes() {
            return Err(PartitionError::NotLeader.into());
        }
        if needs_min_isr && !leader.has_min_isr {
            return Err(PartitionError::NotEnoughReplicas.into());
        }
        let (epoch, count) = (leader.epoch, i64::from(batch.header.last_offset_delta()) + 1);
        let (appended, ticket) = storage.append(&self.log, batch, epoch, &options, proof, now)?;
        leader.appended(appended.base_offset, Instant::now);
        drop(state);
        // Followers copy it while this node syncs it.
        self.followers.notify();
        Ok((appended, Receipt { ticket, epoch, end: appended.base_offset + count }))
    }

    /// The receipt for all that the log holds, if this node leads it.
    pub fn receipt(&self, storage: &Storage) -> Result<Receipt, PartitionError> {
        let mut state = self.state.lock();
        let epoch = state.leader(None)?.epoch;
        let ticket = storage.last_ticket(&self.log).map_err(|_| PartitionError::Storage)?;
        Ok(Receipt { ticket, epoch, end: self.log.end().offset })
    }

    /// The epoch in which this node leads and takes writes, and whether enough replicas are in sync to commit.
    pub fn leadership(&self) -> Option<(LeaderEpoch, bool)> {
        self.state
            .lock()
            .leader(None)
            .ok()
            .filter(|leader| leader.takes_writes())
            .map(|leader| (leader.epoch, leader.has_min_isr))
    }

    /// Waits until the ISR holds the log up to the receipt. After an error, that may still come about.
    pub async fn replicated(&self, Receipt { epoch, end, .. }: Receipt) -> Result<(), PartitionError> {
        // The waker stays in the list until the end is reached, or the version changes.
        let mut registered: Option<(u64, Waker)> = None;
        poll_fn(|context| {
            let mut state = self.state.lock();
            let was_committed = state.last_term.is_some_and(|last| last.0 == epoch && end <= last.1);
            Poll::Ready(match state.leader(Some(epoch)) {
                Ok(leader) if end <= leader.high_watermark => Ok(()),
                Ok(leader) if !leader.has_min_isr => Err(PartitionError::NotEnoughReplicasAfterAppend),
                Ok(leader) if !leader.is_cut_off => {
                    if !registered
                        .as_ref()
                        .is_some_and(|(then, waker)| *then == self.version() && waker.will_wake(context.waker()))
                    {
                        registered = Some((self.version(), context.waker().clone()));
                        state.waiting.push((end, context.waker().clone()));
                    }
                    return Poll::Pending;
                }
                _ if was_committed => Ok(()),
                _ => Err(PartitionError::NotLeader),
            })
        })
        .await
    }

    /// Deletes the records before an offset, or all that are committed. Returns the log's start.
    pub fn delete_records(&self, storage: &Storage, before: Option<Offset>) -> Result<Offset, PartitionError> {
        let mut state = self.state.lock();
        let high_watermark = state.leader(None)?.high_watermark;
        self.log.check_readable()?;
        let before = Some(before.unwrap_or(high_watermark)).filter(|it| (Offset(0)..=high_watermark).contains(it));
        let has_moved = storage.raise_start(&self.log, before.ok_or(PartitionError::OutOfRange)?);
        self.advance(state, has_moved);
        Ok(self.log.start_offset())
    }

    /// Waits until the ISR starts at `start` or later.
    pub async fn start_replicated(&self, start: Offset) -> Result<(), PartitionError> {
        // It is rare, and takes one round trip.
        while !self.state.lock().leader(None)?.all_start_at(start) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        Ok(())
    }

    pub(super) fn review(&self, storage: &Storage, circumstances: &Circumstances) -> Review {
        let mut state = self.state.lock();
        let Ok(leader) = state.leader(None) else { return Review::default() };
        let (healthy, was_cut_off) = (!storage.has_failed() && self.log.damage().is_none(), leader.is_cut_off);
        let end = self.log.end().offset;
        let proposal = leader.review(self.log.id(), end, healthy, circumstances);
        let (is_draining, is_cut_off) = (leader.draining.is_some(), leader.is_cut_off);
        let seems_ahead = leader.has_follower_before(end);
        self.advance(state, is_cut_off != was_cut_off);
        // A late copy of an old fetch may have had the last word. A fetch that waits then says again where it is.
        if seems_ahead {
            self.followers.notify();
        }
        Review { proposal, is_draining, is_cut_off }
    }

    /// Takes no more writes, or takes them again. Returns whether all that can be committed is.
    pub(super) fn set_draining(&self, since: Option<Instant>) -> bool {
        let mut state = self.state.lock();
        let Ok(leader) = state.leader(None) else { return true };
        leader.draining = since;
        !leader.has_min_isr || leader.high_watermark == self.log.end().offset
    }
}
