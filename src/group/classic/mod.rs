//! The classic protocol: members join, the leader among them assigns, and the broker relays.

mod group;
mod members;
mod records;

pub use group::{ClassicGroup, MAX_GROUP_BYTES, new_member_id};
pub use members::Member;
pub use records::GROUP_KEY;
