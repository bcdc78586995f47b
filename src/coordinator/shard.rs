//! One state machine on one partition.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::machine::{Machine, Now, Step, Stored, Waiter};
use crate::record::{BatchBuilder, BatchError, MAX_DECOMPRESSED_BYTES};
use crate::replication::{Partition, PartitionError, Receipt, WriteError};
use crate::storage::Storage;
use crate::types::{LeaderEpoch, Timestamp};

const REPLAY_STEP_BYTES: usize = 1 << 20;

/// The outcome of the request is unknown, and the client should find its coordinator again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    NotCoordinator,
    /// This node is the coordinator, but cannot read or write its state.
    Failed,
}

impl From<PartitionError> for Unavailable {
    fn from(error: PartitionError) -> Unavailable {
        match error {
            PartitionError::Storage
            | PartitionError::NotEnoughReplicas
            | PartitionError::NotEnoughReplicasAfterAppend => Unavailable::Failed,
            _ => Unavailable::NotCoordinator,
        }
    }
}

/// The partition that holds a shard's records.
pub(super) struct Home {
    pub storage: Arc<Storage>,
    pub partition: Arc<Partition>,
    pub commit_timeout: Duration,
}

/// A reply that may leave once the records behind it are committed.
#[must_use]
pub struct Held<T> {
    reply: T,
    home: Arc<Home>,
    receipt: Receipt,
}

impl<T> Held<T> {
    pub async fn release(self) -> Result<T, Unavailable> {
        let Held { reply, home, receipt } = self;
        home.storage.committed(receipt.ticket).await.map_err(|_| Unavailable::Failed)?;
        timeout(home.commit_timeout, home.partition.replicated(receipt)).await.map_err(|_| Unavailable::Failed)??;
        Ok(reply)
    }
}

struct State<M: Machine> {
    machine: M,
    parked: HashMap<Waiter, oneshot::Sender<Held<M::Reply>>>,
    last_waiter: u64,
    /// For all that the machine reflects.
    receipt: Receipt,
}

/// It lasts for one leader epoch.
pub struct Shard<M: Machine> {
    home: Arc<Home>,
    epoch: LeaderEpoch,
    /// `None` once the machine is ahead of its log.
    state: Mutex<Option<State<M>>>,
    deadline: watch::Sender<Option<Instant>>,
}

fn now() -> Now {
    Now { instant: tokio::time::Instant::now().into_std(), wall: Timestamp::now() }
}

impl<M: Machine> Shard<M> {
    /// Replays all of the log, since a leader commits all that it holds. Replies wait until it has.
    pub(super) async fn load(home: Home, mut machine: M) -> Result<Arc<Shard<M>>, Unavailable> {
        let Home { storage, partition, .. } = &home;
        let receipt = partition.receipt(storage)?;
        storage.committed(receipt.ticket).await.map_err(|_| Unavailable::Failed)?;
        let (pin, end) = (partition.log.pin(), partition.log.end());
        let replayed = partition.blocking(move |log| {
            let (started, _pin) = (now(), pin);
            log.check_readable()?;
            log.each_batch(log.start_offset(), end, REPLAY_STEP_BYTES, |batch| {
                let replayed = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |index, record| {
                    let (key, value, written_at) = (record.key.unwrap_or_default(), record.value, record.created);
                    let replayed = machine.replay(Stored { key, value, written_at }, started);
                    replayed.map_err(|_| BatchError::Record { index, problem: "is malformed, or from a newer release" })
                });
                let place = |error| format!("{} at offset {}: {error}", log.name(), batch.header.base_offset());
                replayed.map(|()| true).map_err(|error| io::Error::other(place(error)))
            })?;
            Ok(machine)
        });
        let mut machine = replayed.await?;
        machine.resume(now());

        let (deadline, deadlines) = watch::channel(machine.next_deadline());
        let state = Mutex::new(Some(State { machine, parked: HashMap::new(), last_waiter: 0, receipt }));
        let shard = Arc::new(Shard { home: Arc::new(home), epoch: receipt.epoch, state, deadline });
        tokio::spawn(Shard::keep_time(Arc::downgrade(&shard), deadlines));
        Ok(shard)
    }

    pub fn is_usable(&self) -> bool {
        self.state.lock().is_some() && self.home.partition.leadership().is_some_and(|(epoch, _)| epoch == self.epoch)
    }

    /// Fails while too few replicas are in sync, so that a write which cannot commit is not even begun.
    pub fn check_writable(&self) -> Result<(), Unavailable> {
        let (_, has_min_isr) = self.home.partition.leadership().ok_or(Unavailable::NotCoordinator)?;
        has_min_isr.then_some(()).ok_or(Unavailable::Failed)
    }

    /// Ends the machine. Its parked requests fail.
    pub(super) fn stop(&self) {
        *self.state.lock() = None;
    }

    pub fn run<T>(&self, decide: impl FnOnce(&mut M, &mut Step<M::Reply>) -> T) -> Result<Held<T>, Unavailable> {
        self.step(|state, step| decide(&mut state.machine, step))
    }

    /// For a decision that replies to its waiter, at once or in a later step.
    pub async fn park(
        &self,
        decide: impl FnOnce(&mut M, &mut Step<M::Reply>, Waiter),
    ) -> Result<M::Reply, Unavailable> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.step(|state, step| {
            state.last_waiter += 1;
            state.parked.insert(Waiter(state.last_waiter), sender);
            decide(&mut state.machine, step, Waiter(state.last_waiter));
        })?;
        self.home.storage.submit();
        receiver.await.map_err(|_| Unavailable::NotCoordinator)?.release().await
    }

    fn step<T>(&self, decide: impl FnOnce(&mut State<M>, &mut Step<M::Reply>) -> T) -> Result<Held<T>, Unavailable> {
        let mut guard = self.state.lock();
        let state = guard.as_mut().ok_or(Unavailable::NotCoordinator)?;
        let mut step = Step::new(now());
        let reply = decide(state, &mut step);
        if !step.records.is_empty() {
            let mut batch = BatchBuilder::default();
            step.records.iter().for_each(|record| batch.push(Some(&record.key), record.value.as_deref()));
            let Home { storage, partition, .. } = &*self.home;
            match partition.append_state(storage, self.epoch, batch.finish(step.now.wall, None), step.now.wall) {
                Ok(receipt) => state.receipt = receipt,
                Err(error) => {
                    *guard = None;
                    // Storage has reported its own errors.
                    return Err(if let WriteError::Partition(error) = error {
                        error.into()
                    } else {
                        Unavailable::Failed
                    });
                }
            }
        }
        let receipt = state.receipt;
        for (waiter, reply) in step.replies {
            // Its client may be gone.
            let _ = state
                .parked
                .remove(&waiter)
                .map(|sender| sender.send(Held { reply, home: self.home.clone(), receipt }));
        }
        let deadline = state.machine.next_deadline();
        if *self.deadline.borrow() != deadline {
            self.deadline.send_replace(deadline);
        }
        Ok(Held { reply, home: self.home.clone(), receipt })
    }

    /// Calls `expire` at each deadline, until the shard is gone.
    async fn keep_time(shard: Weak<Shard<M>>, mut deadlines: watch::Receiver<Option<Instant>>) -> Option<()> {
        loop {
            let deadline = *deadlines.borrow_and_update();
            let changed = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), deadlines.changed()).await,
                None => Ok(deadlines.changed().await),
            };
            match changed {
                Ok(changed) => changed.ok()?,
                Err(_elapsed) => {
                    let shard = shard.upgrade()?;
                    let _ = shard.run(M::expire).ok()?;
                    shard.home.storage.submit();
                }
            }
        }
    }
}
