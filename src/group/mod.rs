//! Consumer groups and their offsets, as a state machine for the coordinator. No I/O and no clock.

mod classic;
mod consumer;
mod environment;
mod error;
mod groups;
mod history;
mod instances;
mod membership;
mod messages;
mod offsets;
mod records;
#[cfg(test)]
mod tests;

pub use consumer::{Beat, ConsumerDescription, ConsumerView, Partitions};
pub use environment::Environment;
pub use error::GroupError;
pub use groups::Groups;
pub use history::{Cause, Rebalance};
pub use messages::{Caller, Join, Leaving, MemberView, Protocol, Reply, State, Sync};
pub use offsets::{Commit, CommittedOffset, Offsets};
