//! Changes to the cluster's metadata: pure decisions, and the Raft quorum that makes them durable.

mod brokers;
mod change;
mod quorum;
mod service;
mod topics;

pub use change::Change;
pub use quorum::QuorumError;
pub use service::Controller;
pub use topics::{NewTopic, Placement, TopicError, check_topic_name};
