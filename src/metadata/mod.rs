//! The cluster's metadata: records, and the immutable image that they build. No I/O.

mod acls;
mod clients;
mod image;
mod partition;
mod records;
mod version_1;

pub use acls::{Acl, Acls, Operation, ResourceType, WILDCARD};
pub use clients::{Credential, QuotaEntity, Traffic, Who};
pub use image::Image;
pub use partition::{LogEnd, PartitionState, Reassignment, min_isr};
pub use records::{Broker, Record, Topic};
