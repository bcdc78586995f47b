//! Partition logs on disk: segments and indexes in Kafka's layout, one journal that commits for all of
//! them, checkpoints and recovery. `docs/architecture.md` has the formats and the ordering rules.
//!
//! [`Storage`] starts no thread and reads no clock; [`Workers`] drives it in a running node.

mod alarm;
mod backlog;
mod checkpoint;
mod commit;
#[cfg(test)]
mod crash_tests;
mod epochs;
mod error;
mod files;
mod index;
mod journal;
mod layout;
mod log;
mod options;
mod pins;
mod producers;
mod read;
mod reader;
mod recovery;
mod restore;
mod scan;
mod segment;
mod store;
mod truncate;
mod trust;
mod workers;

pub use commit::Ticket;
pub use error::{AppendError, ReadError, StorageFailed};
pub use layout::partition_dir_name;
pub use log::{Appended, Log, Position};
pub use options::{Durability, LogOptions, StorageOptions};
pub use pins::Pin;
pub use read::Found;
pub use reader::{ReadLimit, Slice};
pub use recovery::Catalog;
pub use store::Storage;
pub use workers::Workers;
