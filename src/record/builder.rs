//! Builds the uncompressed batches that Ottla itself writes.

use super::batch::{Header, Sequenced, TRANSACTIONAL, ValidBatch};
use super::records::RecordHeader;
use crate::types::Timestamp;
use crate::varint;

/// Room for a record's lengths, so that its buffers grow once.
const FRAMING_BYTES: usize = 24;

#[derive(Debug, Default)]
pub struct BatchBuilder {
    body: Vec<u8>,
    record: Vec<u8>,
    count: i32,
}

fn put_fields(record: &mut Vec<u8>, fields: [Option<&[u8]>; 2]) {
    for field in fields {
        varint::put_signed(record, field.map_or(-1, |bytes| bytes.len() as i64));
        record.extend_from_slice(field.unwrap_or_default());
    }
}

impl BatchBuilder {
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with(key, value, &[]);
    }

    /// Returns how many bytes that has added.
    pub fn push_with(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader<'_>]) -> usize {
        let (record, before) = (&mut self.record, self.body.len());
        record.clear();
        record.reserve(FRAMING_BYTES + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len));
        // No attributes, and the batch's own timestamp.
        record.extend([0, 0]);
        varint::put_signed(record, self.count.into());
        put_fields(record, [key, value]);
        varint::put_signed(record, headers.len() as i64);
        headers.iter().for_each(|(name, value)| put_fields(record, [Some(name), *value]));
        self.body.reserve(FRAMING_BYTES + record.len());
        varint::put_signed(&mut self.body, record.len() as i64);
        self.body.extend_from_slice(record);
        self.count += 1;
        self.body.len() - before
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn finish(self, timestamp: Timestamp, sequenced: Option<Sequenced>) -> ValidBatch {
        self.finish_with(timestamp, sequenced, 0)
    }

    pub fn finish_in_transaction(self, timestamp: Timestamp, sequenced: Sequenced) -> ValidBatch {
        self.finish_with(timestamp, Some(sequenced), TRANSACTIONAL)
    }

    pub(super) fn finish_with(self, timestamp: Timestamp, sequenced: Option<Sequenced>, flags: u8) -> ValidBatch {
        assert!(!self.is_empty(), "a batch holds at least one record");
        ValidBatch { header: Header::new(&self.body, self.count, timestamp, sequenced, flags), body: self.body.into() }
    }
}
