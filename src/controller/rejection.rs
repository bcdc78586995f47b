//! Why the controller does not do what it is asked.

use serde::{Deserialize, Serialize};

use crate::types::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    /// Asking again may work. Once the time for that is up, the outcome is unknown.
    #[error("{0}")]
    NotYet(String),
    #[error("the metadata log takes no writes: {0}")]
    Failed(String),
    #[error("The topic name is invalid: {0}.")]
    InvalidName(String),
    #[error("The topic name collides with the existing topic '{0}'.")]
    Collision(String),
    #[error("Topic '{0}' already exists.")]
    Exists(String),
    #[error("There is no such topic or partition.")]
    Unknown,
    #[error("The broker manages this internal topic; changing it would lose committed offsets.")]
    Internal,
    #[error("The number of partitions must be more than {0}.")]
    InvalidPartitions(usize),
    #[error("A cluster may have at most {0} partitions.")]
    TooManyPartitions(usize),
    #[error("The replication factor is {wanted}, but must be from 1 to the number of brokers, {brokers}.")]
    InvalidReplicationFactor { wanted: i16, brokers: usize },
    #[error("The replication factor would change, which the request does not allow.")]
    ReplicationFactorChange,
    #[error("The replica assignment is invalid: {0}.")]
    InvalidAssignment(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("The partition is not being reassigned.")]
    NoReassignment,
    #[error("The partition has the leader that this election would give it.")]
    ElectionNotNeeded,
    #[error("The preferred replica is not in sync.")]
    PreferredUnavailable,
    #[error("None of the partition's replicas is available.")]
    NoneEligible,
    #[error("Broker {0} is not registered.")]
    UnknownBroker(NodeId),
    #[error("Node {0} is not a voter.")]
    UnknownVoter(NodeId),
    #[error("{0}")]
    Invalid(String),
    #[error("A cluster may have at most {0} {1}.")]
    TooMany(usize, String),
}

impl Rejection {
    pub fn not_yet(cause: impl ToString) -> Rejection {
        Rejection::NotYet(cause.to_string())
    }

    pub fn assignment(problem: &str) -> Rejection {
        Rejection::InvalidAssignment(problem.to_owned())
    }
}
