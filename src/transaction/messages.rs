//! A transactional id's state, what is asked of it, and what it answers.

use std::collections::BTreeSet;

use crate::types::{Producer, ProducerId, Timestamp};

pub type Step = crate::coordinator::Step<Reply, Ending>;

/// By topic name, as in Kafka's records.
pub type Partitions = BTreeSet<(String, i32)>;

/// In the order of Kafka's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

impl State {
    pub const ALL: [State; 6] = [
        State::Empty,
        State::Ongoing,
        State::PrepareCommit,
        State::PrepareAbort,
        State::CompleteCommit,
        State::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        ["Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"][self as usize]
    }

    /// Its outcome is decided, and its markers are being written.
    pub fn is_ending(self) -> bool {
        matches!(self, State::PrepareCommit | State::PrepareAbort)
    }

    /// Whether it commits, once that is decided.
    pub fn outcome(self) -> Option<bool> {
        let commits = matches!(self, State::PrepareCommit | State::CompleteCommit);
        (!matches!(self, State::Empty | State::Ongoing)).then_some(commits)
    }
}

/// A transactional id, with its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// What the same client still has if it has not heard of the last change of epoch.
    pub previous: Option<Producer>,
    /// The id that takes over after the markers, since this one's epochs are used up.
    pub successor: Option<ProducerId>,
    /// The markers have a later epoch than the records.
    pub is_bumped: bool,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: Partitions,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Request {
    /// With `expected`, a running producer asks for a new epoch. Without, a new one fences it.
    Init {
        timeout_ms: i32,
        expected: Option<Producer>,
    },
    Add {
        producer: Producer,
        partitions: Partitions,
    },
    Verify {
        producer: Producer,
        partitions: Partitions,
    },
    /// With `bumps`, each transaction has an epoch of its own (KIP-890).
    End {
        producer: Producer,
        commits: bool,
        bumps: bool,
    },
}

/// What the producer is from now on.
pub type Reply = Result<Producer, TransactionError>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionError {
    /// Ask again, with an id that has never been used.
    NeedsProducerId,
    InvalidId,
    TooManyIds,
    InvalidTimeout,
    UnknownProducer,
    Fenced,
    InvalidState,
    /// These partitions are not in the transaction.
    NotAdded(Partitions),
    /// The last transaction's markers take too long.
    Busy,
}

/// The markers that a transaction needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub id: String,
    pub producer: Producer,
    pub commits: bool,
    pub is_bumped: bool,
    pub partitions: Partitions,
}
