//! The metadata log on openraft, which no other module sees.

mod log_file;
mod log_store;
mod network;
mod offline;
mod raft;
mod state_machine;
mod stored;

pub use network::{RaftRequest, RaftResponse, Transport};
pub use offline::{Files, StoredQuorum};
pub use raft::{MemberChange, Progress, Quorum, QuorumError, Term, View};
pub use stored::LogId;
