//! The cluster's metadata: records, and the immutable image that they build. No I/O.

mod image;
mod partition;
mod records;
mod version_1;

pub use image::Image;
pub use partition::{LogEnd, PartitionState, Reassignment, min_isr};
pub use records::{Broker, Record, Topic};
