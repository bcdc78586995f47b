//! The partitions on this node: who leads them, what is committed, and the fetches that wait for more.

mod error;
mod fetch_session;
mod partition;
mod reading;
mod replicas;
mod watch;

pub use error::PartitionError;
pub use fetch_session::{FetchLimits, FetchSession, Fetched};
pub use partition::{OffsetQuery, Partition};
pub use reading::Wanted;
pub use replicas::{HostedTopic, Replicas, TopicRef};
