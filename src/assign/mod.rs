//! Who reads which partition, and which partition a record goes to. Pure: no I/O, no clock, no hidden randomness.
//!
//! An [`Assignor`] shares the partitions of a [`Group`]'s topics among its members. The broker runs these for groups
//! on the KIP-848 protocol.
//!
//! ```
//! use ottla::assign::{Assignor, Group, Member, Sticky};
//!
//! let members = [Member::new("a", ["orders"]).owning("orders", 0..4), Member::new("b", ["orders"])];
//! let group = Group::new([("orders", 4)], members);
//! let assignment = Sticky.assign(&group);
//!
//! assert_eq!(assignment.moves_since(group.previous()), 2);
//! assert_eq!(assignment.by_member(&group)[1].len(), 2);
//! ```
//!
//! An assignor of your own fills in an [`Assignment`]. Topics and members are known by their places in the group:
//!
//! ```
//! use ottla::assign::{Assignment, Assignor, Group, Member};
//!
//! /// One member reads a whole topic, and the others stand by.
//! struct Failover;
//!
//! impl Assignor for Failover {
//!     fn name(&self) -> &str {
//!         "failover"
//!     }
//!
//!     fn assign(&self, group: &Group<'_>) -> Assignment {
//!         Assignment::from_fn(group, |partition| group.subscribers(partition.topic).first().copied())
//!     }
//! }
//!
//! let group = Group::new([("orders", 3)], [Member::new("b", ["orders"]), Member::new("a", ["orders"])]);
//! assert_eq!((group.members()[0].id, Failover.assign(&group).by_member(&group)[0].len()), ("a", 3));
//! ```
//!
//! A [`Partitioner`] is the producer's side:
//!
//! ```
//! use std::num::NonZeroU32;
//!
//! use ottla::assign::partitioner::{ByKey, KeyHash, Partitioner, StickyBatch};
//!
//! let mut like_java = ByKey { hash: KeyHash::Murmur2, keyless: StickyBatch::new(7) };
//! let partitions = NonZeroU32::new(12).unwrap();
//! assert_eq!(like_java.partition(Some(b"alice"), partitions), like_java.partition(Some(b"alice"), partitions));
//! ```

mod assignment;
mod group;
pub mod partitioner;
mod quotas;
mod range;
mod round_robin;
mod sticky;
#[cfg(test)]
mod tests;

pub use assignment::{Assignment, Assignor};
pub use group::{Group, Member, Partition, Topic};
#[doc(no_inline)]
pub use partitioner::Partitioner;
pub use range::Range;
pub use round_robin::RoundRobin;
pub use sticky::{CooperativeSticky, Sticky};
