//! Consumer groups and their offsets, as a state machine for the coordinator. No I/O and no clock.

mod classic;
mod error;
mod groups;
mod members;
mod messages;
mod offsets;
mod records;
#[cfg(test)]
mod tests;

pub use error::GroupError;
pub use groups::Groups;
pub use messages::{Caller, Join, MemberView, Protocol, Reply, State, Sync};
pub use offsets::{Commit, CommittedOffset, Offsets};
