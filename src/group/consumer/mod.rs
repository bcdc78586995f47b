//! The KIP-848 protocol, which Kafka calls `consumer`: the broker assigns, and moves each member towards its target
//! through its heartbeats.

mod classic_members;
mod group;
mod heartbeat;
mod member;
mod migration;
mod records;
mod sight;
mod subscriptions;
mod view;

pub use group::ConsumerGroup;
pub use heartbeat::{Beat, Beaten};
pub use member::Partitions;
pub use records::{Change, decode};
pub use view::{ConsumerDescription, ConsumerView};
