//! One state machine on one partition.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::machine::{Machine, Now, Step, Stored, Waiter};
use crate::disk::Space;
use crate::record::{BatchBuilder, BatchError, MAX_DECOMPRESSED_BYTES, Marker, ValidBatch};
use crate::replication::{Partition, PartitionError, Receipt, WriteError};
use crate::storage::{AppendError, Proof, Storage};
use crate::types::{LeaderEpoch, Offset, Producer, Timestamp};

const REPLAY_STEP_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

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

/// An effect that may be performed once the records behind it are committed.
pub struct Due<M: Machine> {
    shard: Weak<Shard<M>>,
    effect: M::Effect,
    receipt: Receipt,
}

impl<M: Machine> Due<M> {
    /// How far the log reached with those records.
    pub fn offset(&self) -> Offset {
        self.receipt.end
    }

    /// Waits for as long as its shard lasts.
    pub async fn committed(self) -> Option<(Arc<Shard<M>>, M::Effect)> {
        let shard = self.shard.upgrade()?;
        while (Held { reply: (), home: shard.home.clone(), receipt: self.receipt }).release().await.is_err() {
            shard.stop_unless_usable()?;
            sleep(RETRY_PAUSE).await;
        }
        Some((shard, self.effect))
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
    pub epoch: LeaderEpoch,
    itself: Weak<Shard<M>>,
    effects: mpsc::UnboundedSender<Due<M>>,
    /// `None` once the machine is ahead of its log.
    state: Mutex<Option<State<M>>>,
    deadline: watch::Sender<Option<Instant>>,
}

fn now() -> Now {
    Now { instant: tokio::time::Instant::now().into_std(), wall: Timestamp::now() }
}

impl<M: Machine> Shard<M> {
    /// Replays all of the log, since a leader commits all that it holds. Replies wait until it has.
    pub(super) async fn load(
        home: Home,
        mut machine: M,
        effects: mpsc::UnboundedSender<Due<M>>,
    ) -> Result<Arc<Shard<M>>, Unavailable> {
        let Home { storage, partition, .. } = &home;
        let receipt = partition.receipt(storage)?;
        storage.committed(receipt.ticket).await.map_err(|_| Unavailable::Failed)?;
        let (pin, end) = (partition.log.pin(), partition.log.end());
        let replayed = partition.blocking(move |log| {
            let (started, _pin) = (now(), pin);
            log.check_readable()?;
            log.each_batch(log.start_offset(), end, REPLAY_STEP_BYTES, |batch| {
                if let Some(marker) = Marker::of(&batch.header, batch.body()) {
                    machine.end_transaction(marker.producer.id, marker.commits);
                    return Ok(true);
                }
                let transaction = batch.header.producer().map(|producer| producer.id);
                let replayed = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |index, record| {
                    let (key, value, written_at) = (record.key.unwrap_or_default(), record.value, record.created);
                    let replayed = machine.replay(Stored { key, value, written_at, transaction }, started);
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
        let (home, epoch) = (Arc::new(home), receipt.epoch);
        let shard = Arc::new_cyclic(|itself| Shard { home, epoch, itself: itself.clone(), effects, state, deadline });
        tokio::spawn(Shard::keep_time(Arc::downgrade(&shard), deadlines));
        Ok(shard)
    }

    pub fn is_usable(&self) -> bool {
        self.state.lock().is_some() && self.home.partition.leadership().is_some_and(|(epoch, _)| epoch == self.epoch)
    }

    /// Whoever gives up on a shard must end it. Leadership can return in the same epoch, and only a shard that is
    /// loaded anew repeats its effects.
    pub fn stop_unless_usable(&self) -> Option<()> {
        if self.is_usable() {
            return Some(());
        }
        self.stop();
        None
    }

    /// Fails while too few replicas are in sync or the disk is full, so that a write which cannot commit is not even begun.
    pub fn check_writable(&self) -> Result<(), Unavailable> {
        let (_, has_min_isr) = self.home.partition.leadership().ok_or(Unavailable::NotCoordinator)?;
        (has_min_isr && self.home.storage.check_space(Space::Exhausted).is_ok())
            .then_some(())
            .ok_or(Unavailable::Failed)
    }

    /// Ends the machine. Its parked requests fail.
    pub(super) fn stop(&self) {
        *self.state.lock() = None;
    }

    pub fn run<T>(
        &self,
        decide: impl FnOnce(&mut M, &mut Step<M::Reply, M::Effect>) -> T,
    ) -> Result<Held<T>, Unavailable> {
        self.step(&mut self.state.lock(), None, |state, step| decide(&mut state.machine, step))
    }

    /// Like `run`, with the records in a producer's transaction. If the log would refuse them, nothing is decided.
    pub fn run_in_transaction<T>(
        &self,
        producer: Producer,
        proof: Proof,
        decide: impl FnOnce(&mut M, &mut Step<M::Reply, M::Effect>) -> T,
    ) -> Result<Result<Held<T>, AppendError>, Unavailable> {
        // Only this shard appends, so the answer holds for as long as the lock does.
        let mut guard = self.state.lock();
        match self.home.partition.log.check_admissible(producer.at(-1), None, proof, Timestamp::now()) {
            Ok(()) => {
                self.step(&mut guard, Some((producer, proof)), |state, step| decide(&mut state.machine, step)).map(Ok)
            }
            Err(error) => Ok(Err(error)),
        }
    }

    pub fn end_transaction(&self, marker: Marker, proof: Proof) -> Result<Result<Receipt, AppendError>, Unavailable> {
        self.check_writable()?;
        let (mut guard, now) = (self.state.lock(), Timestamp::now());
        if let Err(error) =
            self.home.partition.log.check_admissible(marker.producer.at(-1), Some(&marker), proof, Timestamp::now())
        {
            return Ok(Err(error));
        }
        guard.as_mut().ok_or(Unavailable::NotCoordinator)?.machine.end_transaction(marker.producer.id, marker.commits);
        self.append(&mut guard, marker.batch(now), proof, now).map(|state| Ok(state.receipt))
    }

    /// The machine has taken the batch into account already, so a failure ends it.
    fn append<'a>(
        &self,
        guard: &'a mut Option<State<M>>,
        batch: ValidBatch,
        proof: Proof,
        now: Timestamp,
    ) -> Result<&'a mut State<M>, Unavailable> {
        match self.home.partition.append_state(&self.home.storage, self.epoch, batch, proof, now) {
            Ok(receipt) => {
                let state = guard.as_mut().ok_or(Unavailable::NotCoordinator)?;
                state.receipt = receipt;
                Ok(state)
            }
            Err(error) => {
                *guard = None;
                // Storage has reported its own errors.
                Err(if let WriteError::Partition(error) = error { error.into() } else { Unavailable::Failed })
            }
        }
    }

    /// For a decision that replies to its waiter, at once or in a later step.
    pub async fn park(
        &self,
        decide: impl FnOnce(&mut M, &mut Step<M::Reply, M::Effect>, Waiter),
    ) -> Result<M::Reply, Unavailable> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.step(&mut self.state.lock(), None, |state, step| {
            state.last_waiter += 1;
            state.parked.insert(Waiter(state.last_waiter), sender);
            decide(&mut state.machine, step, Waiter(state.last_waiter));
        })?;
        self.home.storage.submit();
        receiver.await.map_err(|_| Unavailable::NotCoordinator)?.release().await
    }

    fn step<T>(
        &self,
        guard: &mut Option<State<M>>,
        transaction: Option<(Producer, Proof)>,
        decide: impl FnOnce(&mut State<M>, &mut Step<M::Reply, M::Effect>) -> T,
    ) -> Result<Held<T>, Unavailable> {
        let mut state = guard.as_mut().ok_or(Unavailable::NotCoordinator)?;
        let mut step = Step::new(now());
        let (reply, now) = (decide(state, &mut step), step.now);
        if !step.records.is_empty() {
            let mut batch = BatchBuilder::default();
            step.records.iter().for_each(|record| batch.push(Some(&record.key), record.value.as_deref()));
            let (batch, proof) = match transaction {
                Some((producer, proof)) => (batch.finish_in_transaction(now.wall, producer.at(-1)), proof),
                None => (batch.finish(now.wall, None), Proof::default()),
            };
            state = self.append(guard, batch, proof, now.wall)?;
        }
        let receipt = state.receipt;
        for effect in step.effects {
            // The node is stopping if nobody takes it.
            let _ = self.effects.send(Due { shard: self.itself.clone(), effect, receipt });
        }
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
