//! How one transactional id answers requests. The last epoch, `i16::MAX`, is only for markers.

use super::messages::{Partitions, Reply, Request, State, Transaction, TransactionError};
use crate::types::{Producer, ProducerId, Timestamp};

impl Transaction {
    pub fn new(id: ProducerId, timeout_ms: i32, now: Timestamp) -> Transaction {
        Transaction {
            producer: Producer { id, epoch: 0 },
            previous: None,
            successor: None,
            is_bumped: false,
            timeout_ms,
            state: State::Empty,
            partitions: Partitions::new(),
            started_at: Timestamp::NONE,
            updated_at: now,
        }
    }

    /// Returns the reply, unless the request is to be decided again after the markers, and whether anything is to
    /// be stored. A refusal changes nothing.
    pub fn decide(&mut self, request: &Request, fresh: Option<ProducerId>, now: Timestamp) -> (Option<Reply>, bool) {
        let before = (self.producer, self.state, self.partitions.len(), self.timeout_ms);
        let reply = match *request {
            Request::End { producer, commits, bumps } if self.is_end_repeated(producer, bumps) => {
                Some((self.state.outcome() == Some(commits)).then(|| self.next()).ok_or(TransactionError::InvalidState))
            }
            _ if self.state.is_ending() => None,
            Request::Init { timeout_ms, expected } => self.init(timeout_ms, expected, fresh, now).transpose(),
            Request::Add { producer, ref partitions } => Some(self.add(producer, partitions, now)),
            Request::Verify { producer, ref partitions } => Some(self.check(producer).and_then(|producer| {
                let missing: Partitions = partitions.difference(&self.partitions).cloned().collect();
                missing.is_empty().then_some(producer).ok_or(TransactionError::NotAdded(missing))
            })),
            Request::End { producer, commits, bumps } => Some(self.end(producer, commits, bumps, fresh)),
        };
        (reply, before != (self.producer, self.state, self.partitions.len(), self.timeout_ms))
    }

    /// What the producer is once the markers are written.
    fn next(&self) -> Producer {
        self.successor.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    fn check(&self, producer: Producer) -> Reply {
        match () {
            () if producer == self.producer && producer.epoch < i16::MAX => Ok(producer),
            () if producer.id == self.producer.id || self.previous.is_some_and(|it| it.id == producer.id) => {
                Err(TransactionError::Fenced)
            }
            () => Err(TransactionError::UnknownProducer),
        }
    }

    fn is_end_repeated(&self, producer: Producer, bumps: bool) -> bool {
        let ended_by = if bumps { self.previous } else { Some(self.producer) };
        self.state.outcome().is_some() && ended_by == Some(producer) && self.next().epoch < i16::MAX
    }

    fn init(
        &mut self,
        timeout_ms: i32,
        expected: Option<Producer>,
        fresh: Option<ProducerId>,
        now: Timestamp,
    ) -> Result<Option<Producer>, TransactionError> {
        let is_repeated = expected.is_some() && expected == self.previous;
        if is_repeated && self.producer.epoch < i16::MAX {
            return Ok(Some(self.producer));
        }
        if expected.is_some_and(|expected| expected != self.producer) && !is_repeated {
            return Err(TransactionError::Fenced);
        }
        if self.state == State::Ongoing {
            self.abort(expected);
            return Ok(None);
        }
        let producer = match self.producer {
            Producer { id, epoch } if epoch < i16::MAX - 1 => Producer { id, epoch: epoch + 1 },
            _ => Producer { id: fresh.ok_or(TransactionError::NeedsProducerId)?, epoch: 0 },
        };
        *self = Transaction { producer, previous: expected, ..Transaction::new(producer.id, timeout_ms, now) };
        Ok(Some(producer))
    }

    fn add(&mut self, producer: Producer, partitions: &Partitions, now: Timestamp) -> Reply {
        self.check(producer)?;
        if self.state != State::Ongoing {
            (self.state, self.started_at) = (State::Ongoing, now);
        }
        self.partitions.extend(partitions.iter().cloned());
        Ok(producer)
    }

    fn end(&mut self, producer: Producer, commits: bool, bumps: bool, fresh: Option<ProducerId>) -> Reply {
        self.check(producer)?;
        // A producer that aborts cannot know whether any of its partitions was added.
        if self.state != State::Ongoing && (commits || !bumps) {
            return Err(TransactionError::InvalidState);
        }
        if bumps {
            let is_last = producer.epoch == i16::MAX - 1;
            self.successor = is_last.then(|| fresh.ok_or(TransactionError::NeedsProducerId)).transpose()?;
            self.abort(Some(producer));
        }
        (self.state, self.is_bumped) = (if commits { State::PrepareCommit } else { State::PrepareAbort }, bumps);
        Ok(self.next())
    }

    /// The markers fence the producer. If it is the `survivor`, it may go on in the new epoch.
    pub fn abort(&mut self, survivor: Option<Producer>) {
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        (self.state, self.previous, self.is_bumped) = (State::PrepareAbort, survivor, true);
    }

    pub fn complete(&mut self) {
        self.state = if self.state == State::PrepareCommit { State::CompleteCommit } else { State::CompleteAbort };
        (self.producer, self.successor) = (self.next(), None);
        self.partitions.clear();
    }
}
