//! What a coordinator's state machine is: decisions, with no I/O and no clock.

use std::time::Instant;

use crate::types::{ProducerId, Timestamp};

/// Deadlines use the monotonic time, and records the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// A parked request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRecord {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

/// A record that is read back.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub written_at: Timestamp,
    /// It counts only if this producer's transaction commits.
    pub transaction: Option<ProducerId>,
}

/// A record that is malformed, or of a newer format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed, or was written by a newer release")]
pub struct Unreadable;

/// One decision's time and outcome. Its records are appended together, and no reply or effect leaves before
/// they and all earlier ones are committed.
#[derive(Debug)]
pub struct Step<Reply, Effect = std::convert::Infallible> {
    pub now: Now,
    pub records: Vec<StateRecord>,
    pub replies: Vec<(Waiter, Reply)>,
    pub effects: Vec<Effect>,
}

impl<Reply, Effect> Step<Reply, Effect> {
    pub fn new(now: Now) -> Self {
        Step { now, records: Vec::new(), replies: Vec::new(), effects: Vec::new() }
    }

    pub fn reply(&mut self, waiter: Waiter, reply: Reply) {
        self.replies.push((waiter, reply));
    }
}

/// If a step's records cannot be appended, the machine is dropped and a new one replays the log.
pub trait Machine: Send + 'static {
    /// The answer to a parked request.
    type Reply: Send + 'static;
    /// Work for the driver. After a failover, the new machine asks again for what was not finished.
    type Effect: Send + Sync + 'static;

    fn replay(&mut self, record: Stored<'_>, now: Now) -> Result<(), Unreadable>;

    /// A marker has been written, or read back.
    fn end_transaction(&mut self, _producer: ProducerId, _commits: bool) {}

    /// The whole log has been replayed.
    fn resume(&mut self, now: Now);

    /// When to call `expire`. It may be early, but never late.
    fn next_deadline(&self) -> Option<Instant>;

    fn expire(&mut self, step: &mut Step<Self::Reply, Self::Effect>);
}
