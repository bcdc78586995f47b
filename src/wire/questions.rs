//! What the command line and the console ask Ottla beyond Kafka's requests. It is framed like the nodes' own request, and
//! answered with a result whose error is Kafka's code. Changing any of these types needs a new version.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub const KEY: i16 = 0x4f55;
pub const VERSION: i16 = 1;
/// ApiVersions lists it among the supported features.
pub const FEATURE: &str = "ottla.questions";

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// A group's last rebalances.
    History(String),
    Node,
    /// From another node's console: this connection goes on with the rights of its user.
    ActAs(String, IpAddr),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rebalance {
    pub generation: i32,
    pub members: usize,
    pub started_ms: i64,
    pub took_ms: u64,
    pub causes: Vec<String>,
    pub cause_count: usize,
    /// The last members to do their part, each with the milliseconds since the start.
    pub waited_for: Vec<(String, u64)>,
    pub moves: Vec<Move>,
    pub moved_partitions: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partitions: Vec<i32>,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub version: String,
    /// Since its start. Replication is left out of the bytes.
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
    pub requests: u64,
    /// Each listener's, with when it expires.
    pub certificates: Vec<(String, i64)>,
}
