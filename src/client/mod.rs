//! A small Kafka client. Nodes reach each other through it, and the command line and the console reach a cluster.

mod cluster;
mod connection;
mod error;
mod member;
mod offsets;
mod pool;
mod producer;
mod reader;
mod secured;

pub use cluster::{Cluster, PATIENCE, Result, TIMEOUT_MS, retrying, text};
pub use connection::Connection;
pub use error::{ClientError, check};
pub use member::Member;
pub use offsets::{EARLIEST, LATEST, Offsets};
pub use pool::Pool;
pub use producer::Producer;
pub use reader::Reader;
pub use secured::{LOGIN_CLIENT_ID, Secured};
