//! Kafka's record batches (format 2), read in place. A producer's batch is checked and stamped, and rebuilt only
//! if its topic asks for that.

mod batch;
mod builder;
mod compression;
mod error;
mod lz4;
mod marker;
mod records;
mod rewrite;
mod validate;

pub use batch::{Batch, HEADER_BYTES, Header, Sequenced, ValidBatch};
pub use builder::BatchBuilder;
pub use compression::{Codec, Compression};
pub use error::{BatchError, Objection};
pub use marker::Marker;
pub use records::{MAX_DECOMPRESSED_BYTES, Record, RecordHeader};
pub use rewrite::Retained;
pub use validate::{MAX_REFUSED_RECORDS, Rules, validate};
