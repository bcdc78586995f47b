//! One state machine on one partition.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::machine::{Machine, Now, Step, Waiter};
use crate::record::{BatchBuilder, BatchError, MAX_DECOMPRESSED_BYTES};
use crate::replication::Partition;
use crate::storage::{Storage, Ticket};
use crate::types::Timestamp;

const REPLAY_STEP_BYTES: usize = 1 << 20;

/// The outcome of the request is unknown, and the client should find its coordinator again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    NotCoordinator,
    /// This node is the coordinator, but cannot read or write its state.
    Failed,
}

/// A reply that may leave once the records behind it are committed.
#[must_use]
pub struct Held<T> {
    reply: T,
    ticket: Ticket,
}

impl<T> Held<T> {
    pub async fn release(self, storage: &Storage) -> Result<T, Unavailable> {
        storage.committed(self.ticket).await.map_err(|_| Unavailable::Failed)?;
        Ok(self.reply)
    }
}

struct State<M: Machine> {
    machine: M,
    parked: HashMap<Waiter, oneshot::Sender<Held<M::Reply>>>,
    last_waiter: u64,
    last_ticket: Ticket,
}

pub struct Shard<M: Machine> {
    storage: Arc<Storage>,
    partition: Arc<Partition>,
    /// `None` once the machine is ahead of its log.
    state: Mutex<Option<State<M>>>,
    deadline: watch::Sender<Option<Instant>>,
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

impl<M: Machine> Shard<M> {
    pub async fn load(
        storage: Arc<Storage>,
        partition: Arc<Partition>,
        mut machine: M,
    ) -> Result<Arc<Shard<M>>, Unavailable> {
        // An earlier machine may have left appends that are not readable yet.
        let last_ticket = storage.last_ticket(&partition.log).map_err(|_| Unavailable::Failed)?;
        storage.committed(last_ticket).await.map_err(|_| Unavailable::Failed)?;
        let end = partition.high_watermark();
        let replayed = partition.blocking(move |log| {
            let started = now();
            log.check_readable()?;
            log.each_batch(log.start_offset(), end, REPLAY_STEP_BYTES, |batch| {
                let replayed = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |index, record| {
                    let replayed = machine.replay(record.key.unwrap_or_default(), record.value, started);
                    replayed.map_err(|_| BatchError::Record { index, problem: "is malformed, or from a newer release" })
                });
                let place = |error| format!("{} at offset {}: {error}", log.name(), batch.header.base_offset());
                replayed.map(|()| true).map_err(|error| io::Error::other(place(error)))
            })?;
            Ok(machine)
        });
        let mut machine = replayed.await.map_err(|_| Unavailable::Failed)?;
        machine.resume(now());

        let (deadline, deadlines) = watch::channel(machine.next_deadline());
        let state = Mutex::new(Some(State { machine, parked: HashMap::new(), last_waiter: 0, last_ticket }));
        let shard = Arc::new(Shard { storage, partition, state, deadline });
        tokio::spawn(Shard::keep_time(Arc::downgrade(&shard), deadlines));
        Ok(shard)
    }

    pub fn is_usable(&self) -> bool {
        self.state.lock().is_some()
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
        self.storage.submit();
        receiver.await.map_err(|_| Unavailable::NotCoordinator)?.release(&self.storage).await
    }

    fn step<T>(&self, decide: impl FnOnce(&mut State<M>, &mut Step<M::Reply>) -> T) -> Result<Held<T>, Unavailable> {
        let mut guard = self.state.lock();
        let state = guard.as_mut().ok_or(Unavailable::NotCoordinator)?;
        let mut step = Step::new(now());
        let reply = decide(state, &mut step);
        if !step.records.is_empty() {
            let mut batch = BatchBuilder::default();
            step.records.iter().for_each(|record| batch.push(Some(&record.key), record.value.as_deref()));
            match self.partition.append_state(&self.storage, batch.finish(step.now.wall, None), step.now.wall) {
                Ok(ticket) => state.last_ticket = ticket,
                // Storage has reported the cause.
                Err(_) => {
                    *guard = None;
                    return Err(Unavailable::Failed);
                }
            }
        }
        let ticket = state.last_ticket;
        for (waiter, reply) in step.replies {
            // Its client may be gone.
            let _ = state.parked.remove(&waiter).map(|sender| sender.send(Held { reply, ticket }));
        }
        let deadline = state.machine.next_deadline();
        if *self.deadline.borrow() != deadline {
            self.deadline.send_replace(deadline);
        }
        Ok(Held { reply, ticket })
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
                    shard.storage.submit();
                }
            }
        }
    }
}
