//! The partitions on this node, as leader or follower: who is in sync, what is committed, and the requests that wait.

mod error;
mod fetch_session;
mod fetcher;
mod follower;
mod leader;
mod lookup;
mod markers;
mod partition;
mod reading;
mod replicas;
mod topic_options;
mod upkeep;
mod watch;

pub use error::PartitionError;
pub use fetch_session::{FetchLimits, FetchSession, Fetched, Source};
pub use lookup::OffsetQuery;
pub use markers::Decision;
pub use partition::{Partition, Receipt, WriteError};
pub use reading::{Detour, Offsets, Reader, Wanted};
pub use replicas::{Hosted, HostedTopic, Replicas, TopicRef, settings};
pub use upkeep::Upkeep;
