//! The metadata log on openraft, which no other module sees. The quorum has one voter: this node.

mod log_store;
mod network;
mod raft;
mod state_machine;
mod stored;

pub use raft::{Quorum, QuorumError};
