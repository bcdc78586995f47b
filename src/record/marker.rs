//! The control batch that ends a transaction.

use bytes::Buf;

use super::batch::{CONTROL, Header, TRANSACTIONAL, ValidBatch};
use super::builder::BatchBuilder;
use super::records::next_record;
use crate::types::{Producer, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: Producer,
    pub commits: bool,
    /// A coordinator that has been replaced has a lower one.
    pub coordinator_epoch: i32,
}

impl Marker {
    pub fn of(header: &Header, mut body: &[u8]) -> Option<Marker> {
        let producer = header.producer().filter(|_| header.is_control())?;
        let record = next_record(header, &mut body)?;
        // Key and value each start with a version.
        let (kind, coordinator_epoch) =
            (record.key?.get(2..)?.try_get_i16().ok()?, record.value?.get(2..)?.try_get_i32().ok()?);
        matches!(kind, 0 | 1).then_some(Marker { producer, commits: kind == 1, coordinator_epoch })
    }

    pub fn batch(&self, now: Timestamp) -> ValidBatch {
        let (mut builder, value) =
            (BatchBuilder::default(), [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat());
        builder.push(Some(&[0, 0, 0, self.commits.into()]), Some(&value));
        builder.finish_with(now, Some(self.producer.at(-1)), TRANSACTIONAL | CONTROL)
    }
}
