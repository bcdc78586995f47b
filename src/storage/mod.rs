//! Partition logs on disk: segments and indexes in Kafka's layout, one journal that commits for all of
//! them, checkpoints and recovery. `docs/architecture.md` has the formats and the ordering rules.
//!
//! [`Storage`] starts no thread and reads no clock; [`Workers`] drives it in a running node.

mod admission;
mod alarm;
mod backlog;
mod checkpoint;
mod checkpointing;
mod cleaning;
mod commit;
mod compaction;
#[cfg(test)]
mod crash_tests;
mod epochs;
mod error;
mod files;
mod index;
mod journal;
mod layout;
#[cfg(test)]
mod lifecycle_tests;
mod log;
mod options;
mod pins;
mod position;
mod producers;
mod read;
mod reader;
mod recovery;
mod restore;
mod retention;
mod salvage;
mod scan;
mod segment;
mod store;
mod transactions;
mod truncate;
mod trust;
mod workers;

pub use admission::Proof;
pub use commit::Ticket;
pub use error::{AppendError, Fence, ReadError, StorageFailed};
pub use layout::partition_dir_name;
pub use log::{Appended, Bounds, Log};
pub use options::{Compaction, Durability, LogOptions, Policy, StorageOptions};
pub use pins::Pin;
pub use position::Position;
pub use producers::ProducerView;
pub use read::Found;
pub use reader::{ReadLimit, Slice};
pub use recovery::Catalog;
pub use salvage::{Gap, Losses, Outcome, Reach, StoredLogs};
pub use store::Storage;
pub use transactions::Aborted;
pub use truncate::Keep;
pub use workers::Workers;
