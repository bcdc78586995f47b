//! Runs a state machine on each partition of an internal topic: appends what it decides, holds its replies
//! until that is committed, and rebuilds it from the log.

mod machine;
mod runtime;
mod shard;

pub use machine::{Machine, Now, StateRecord, Step, Stored, Unreadable, Waiter};
pub use runtime::{Coordinator, partition_for};
pub use shard::{Due, Unavailable};
