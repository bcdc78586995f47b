//! The cluster's metadata: pure decisions about it, the Raft quorum that makes them durable, and the contact between
//! nodes that tells who is alive.

mod active;
mod brokers;
mod change;
mod clients;
mod command;
mod configs;
mod contacts;
mod elections;
mod joining;
mod leadership;
pub mod lineage;
mod messages;
mod partitions;
mod peers;
mod pinging;
mod placement;
mod quorum;
mod reassignments;
mod refounding;
mod rejection;
mod service;
mod starts;
#[cfg(test)]
mod tests;
mod topics;

pub use command::{Command, Edit, NewTopic, Outcome, Placement, Proposal, Resource, Restart};
pub use messages::PeerRequest;
pub use peers::Networks;
pub use quorum::{Files, Progress, QuorumError, StoredQuorum};
pub use refounding::{Survival, refounded};
pub use rejection::Rejection;
pub use service::{Controller, Setup};
pub use starts::STARTS_FILE;
pub use topics::check_topic_name;
