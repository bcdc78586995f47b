//! What nodes say to each other, besides fetching. `wire::PEER_VERSION` is the version of all of it.

use serde::{Deserialize, Serialize};

use super::command::{Command, Outcome};
use super::quorum::{LogId, Progress, RaftRequest, RaftResponse};
use super::rejection::Rejection;
use crate::types::{NodeId, StartId};

#[derive(Debug, Serialize, Deserialize)]
pub struct PeerRequest<B = Body> {
    /// `None` from a node that has not joined one yet.
    pub cluster: Option<String>,
    pub from: NodeId,
    pub to: NodeId,
    pub body: B,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    Ping,
    Raft(RaftRequest),
    Ask(Request),
}

/// For the controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks to be sent the metadata log. A node that is `behind` first loses its vote.
    Join {
        start: StartId,
        address: String,
        behind: bool,
    },
    /// From a node that has caught up, and is to vote.
    Promote,
    RemoveVoter(NodeId),
    Execute {
        commands: Vec<Command>,
        validate_only: bool,
    },
    Describe,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Pong(Status),
    Raft(RaftResponse),
    Joined {
        cluster: String,
        term: u64,
        offset: u64,
        your_start: Option<StartId>,
    },
    /// An image of this offset shows the results.
    Executed {
        offset: u64,
        results: Vec<Result<Outcome, Rejection>>,
    },
    Described(Progress),
}

/// The answer to a ping, which never waits for the disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub start: StartId,
    pub cluster: Option<String>,
    /// It holds part of a metadata log, if not yet the cluster's id.
    pub has_log: bool,
    /// Those that its settings list.
    pub listed_voters: Vec<NodeId>,
    pub term: u64,
    /// How many entries it knows to be committed.
    pub offset: u64,
    pub is_controller: bool,
    pub is_stopping: bool,
    /// What it has seen of the asker, from which that can tell whether its disk has gone back.
    pub your_start: Option<StartId>,
    pub your_log: Option<LogId>,
    /// The address that the ping came from.
    pub your_host: String,
}
