//! The cluster's metadata: records, and the immutable image that they build. No I/O.

mod image;
mod records;

pub use image::Image;
pub use records::{Broker, PartitionState, Record, Topic};
