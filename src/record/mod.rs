//! Kafka's record batches (format 2), read in place. A producer's batch is checked and stamped, never rebuilt.

mod batch;
mod builder;
mod compression;
mod error;
mod lz4;
mod records;
mod validate;

pub use batch::{Batch, HEADER_BYTES, Header, Sequenced};
pub use builder::BatchBuilder;
pub use compression::Codec;
pub use error::{BatchError, Objection};
pub use records::MAX_DECOMPRESSED_BYTES;
pub use validate::{MAX_REFUSED_RECORDS, Rules, ValidBatch, validate};
