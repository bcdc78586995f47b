//! All the transactional ids of one `__transaction_state` partition, the requests that wait, and their deadlines.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages::{Ending, Reply, Request, State, Step, Transaction, TransactionError};
use super::records;
use crate::config::TransactionConfig;
use crate::coordinator::{Machine, Now, Stored, Unreadable, Waiter};
use crate::fields::MAX_STRING_BYTES;
use crate::types::{ProducerId, Timestamp};

/// A request waits this long for the last transaction's markers, which spares its client a back-off.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 64;

struct Waiting {
    waiter: Waiter,
    request: Request,
    fresh: Option<ProducerId>,
    until: Instant,
}

struct Entry {
    transaction: Transaction,
    waiting: VecDeque<Waiting>,
    /// It was loaded in the middle of its markers.
    needs_markers: bool,
    /// When its transaction times out, or else when the id expires.
    ends: Option<Instant>,
    /// Its place in `deadlines`, which may be early.
    deadline: Option<Instant>,
}

pub struct Transactions {
    config: TransactionConfig,
    entries: BTreeMap<Arc<str>, Entry>,
    deadlines: BTreeSet<(Instant, Arc<str>)>,
}

impl Entry {
    fn new(transaction: Transaction) -> Entry {
        Entry {
            needs_markers: transaction.state.is_ending(),
            transaction,
            waiting: VecDeque::new(),
            ends: None,
            deadline: None,
        }
    }

    fn ending(&self, id: &str) -> Ending {
        let Transaction { producer, state, is_bumped, partitions, .. } = self.transaction.clone();
        Ending { id: id.to_owned(), producer, commits: state == State::PrepareCommit, is_bumped, partitions }
    }

    fn set_end(&mut self, config: &TransactionConfig, now: Now) {
        let Transaction { state, started_at, updated_at, timeout_ms, .. } = self.transaction;
        // Never more than the whole span, whatever the clock has done.
        let after = |since: Timestamp, span: i64| {
            now.instant
                + Duration::from_millis(
                    span.saturating_sub(now.wall.0.saturating_sub(since.0)).clamp(0, span.max(0)) as u64
                )
        };
        self.ends = match state {
            State::Ongoing => Some(after(started_at, timeout_ms.into())),
            _ if state.is_ending() => None,
            _ => Some(after(updated_at, config.id_expiration_ms)),
        };
    }

    /// Stores the change, and asks for the markers if it has decided an outcome.
    fn store(&mut self, id: &str, config: &TransactionConfig, step: &mut Step) {
        self.transaction.updated_at = step.now.wall;
        step.records.push(records::encode(id, Some(&self.transaction)));
        step.effects.extend(self.transaction.state.is_ending().then(|| self.ending(id)));
        self.set_end(config, step.now);
    }

    fn serve(&mut self, id: &str, waiting: Waiting, config: &TransactionConfig, step: &mut Step) {
        let (reply, has_changed) = self.transaction.decide(&waiting.request, waiting.fresh, step.now.wall);
        if has_changed {
            self.store(id, config, step);
        }
        match reply.or((self.waiting.len() >= MAX_WAITING).then_some(Err(TransactionError::Busy))) {
            Some(reply) => step.reply(waiting.waiter, reply),
            None => self.waiting.push_back(waiting),
        }
    }
}

impl Transactions {
    pub fn new(config: TransactionConfig) -> Transactions {
        Transactions { config, entries: BTreeMap::new(), deadlines: BTreeSet::new() }
    }

    /// `waiter` is answered in this step or a later one. `fresh` is an unused producer id, if one was asked for.
    pub fn handle(&mut self, id: &str, request: Request, fresh: Option<ProducerId>, waiter: Waiter, step: &mut Step) {
        let is_full = self.entries.len() >= self.config.max_ids;
        match (&request, self.entries.get_mut(id), fresh) {
            _ if id.is_empty() || id.len() > MAX_STRING_BYTES => step.reply(waiter, Err(TransactionError::InvalidId)),
            (Request::Init { timeout_ms, .. }, ..) if !(1..=self.config.max_timeout_ms).contains(timeout_ms) => {
                step.reply(waiter, Err(TransactionError::InvalidTimeout));
            }
            (_, Some(entry), _) => {
                entry.serve(
                    id,
                    Waiting { waiter, request, fresh, until: step.now.instant + PATIENCE },
                    &self.config,
                    step,
                );
            }
            (Request::Init { .. }, None, _) if is_full => step.reply(waiter, Err(TransactionError::TooManyIds)),
            (Request::Init { timeout_ms, .. }, None, Some(fresh)) => {
                let mut entry = Entry::new(Transaction::new(fresh, *timeout_ms, step.now.wall));
                entry.store(id, &self.config, step);
                step.reply(waiter, Ok(entry.transaction.producer));
                self.entries.insert(id.into(), entry);
            }
            (Request::Init { .. }, None, None) => step.reply(waiter, Err(TransactionError::NeedsProducerId)),
            (_, None, _) => step.reply(waiter, Err(TransactionError::UnknownProducer)),
        }
        self.reschedule(id, step.now);
    }

    /// The markers of an `Ending` are committed on all of its partitions.
    pub fn complete(&mut self, id: &str, step: &mut Step) {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.transaction.state.is_ending()) else { return };
        entry.transaction.complete();
        entry.store(id, &self.config, step);
        std::mem::take(&mut entry.waiting).into_iter().for_each(|waiting| entry.serve(id, waiting, &self.config, step));
        self.reschedule(id, step.now);
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.transaction)
    }

    pub fn list(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (&**id, &entry.transaction))
    }

    /// Moves an id's deadline only forward in the queue, so that a busy producer seldom touches it.
    fn reschedule(&mut self, id: &str, now: Now) {
        let Some((id, entry)) =
            self.entries.range_mut::<str, _>((std::ops::Bound::Included(id), std::ops::Bound::Included(id))).next()
        else {
            return;
        };
        let times = [
            entry.ends,
            entry.waiting.front().map(|waiting| waiting.until),
            entry.needs_markers.then_some(now.instant),
        ];
        if let Some(next) =
            times.into_iter().flatten().min().filter(|next| entry.deadline.is_none_or(|set| *next < set))
        {
            entry.deadline.replace(next).map(|old| self.deadlines.remove(&(old, id.clone())));
            self.deadlines.insert((next, id.clone()));
        }
    }
}

impl Machine for Transactions {
    type Reply = Reply;
    type Effect = Ending;

    fn replay(&mut self, record: Stored<'_>, _: Now) -> Result<(), Unreadable> {
        match records::decode(record.key, record.value).ok_or(Unreadable)? {
            (id, Some(transaction)) => self.entries.insert(id.into(), Entry::new(transaction)),
            (id, None) => self.entries.remove(id),
        };
        Ok(())
    }

    fn resume(&mut self, now: Now) {
        self.entries.values_mut().for_each(|entry| entry.set_end(&self.config, now));
        self.entries.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.reschedule(id, now));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    fn expire(&mut self, step: &mut Step) {
        let now = step.now.instant;
        let due = self.next_deadline().filter(|deadline| *deadline <= now).and_then(|_| self.deadlines.pop_first());
        let Some((id, entry)) = due.and_then(|(_, id)| self.entries.get_mut(&id).map(|entry| (id, entry))) else {
            return;
        };
        entry.deadline = None;
        while let Some(waiting) = entry.waiting.pop_front_if(|waiting| waiting.until <= now) {
            step.reply(waiting.waiter, Err(TransactionError::Busy));
        }
        if std::mem::take(&mut entry.needs_markers) {
            step.effects.push(entry.ending(&id));
        }
        match entry.transaction.state {
            _ if entry.ends.is_none_or(|end| end > now) => {}
            State::Ongoing => {
                tracing::info!("aborting the transaction of {id:?}, which has timed out");
                entry.transaction.abort(Some(entry.transaction.producer));
                entry.store(&id, &self.config, step);
            }
            _ => {
                step.records.push(records::encode(&id, None));
                self.entries.remove(&id);
            }
        }
        self.reschedule(&id, step.now);
    }
}
