//! The records inside a batch.

use super::batch::{Batch, Header};
use super::compression::Failure;
use super::error::BatchError;
use crate::types::{Offset, Timestamp};
use crate::varint;

/// The most that one batch may decompress to. Clients fill batches of about 1 MB before they compress.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// The producer's time. Consumers see the batch's log append time instead, if it has one.
    pub created: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// All of it, before any compression.
    pub encoded: &'a [u8],
    /// Without their count, and known to be well formed.
    pub encoded_headers: &'a [u8],
}

/// A name and a value.
pub type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = RecordHeader<'a>> {
        let mut rest = self.encoded_headers;
        std::iter::from_fn(move || Some((sized(&mut rest)??, sized(&mut rest)?)))
    }
}

impl Batch<'_> {
    /// Visits each record, and checks that together they fill the batch exactly. Decompression is paid for
    /// from `budget`.
    pub fn for_each_record(
        &self,
        budget: &mut usize,
        mut visit: impl FnMut(i32, Record<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let (header, codec) = (&self.header, self.header.codec()?);
        let limit = MAX_DECOMPRESSED_BYTES.min(*budget);
        let mut left = limit;
        let walked = codec.with_plain(self.body(), &mut left, |mut bytes| {
            for index in 0..header.record_count() {
                let record = next_record(header, &mut bytes);
                visit(index, record.ok_or(BatchError::Record { index, problem: "is malformed or missing" })?)?;
            }
            if bytes.is_empty() {
                Ok(())
            } else {
                Err(BatchError::Inconsistent("the batch has bytes after its last record"))
            }
        });
        *budget -= limit - left;
        walked.unwrap_or_else(|failure| match failure {
            Failure::Undecodable => Err(BatchError::Undecodable(codec)),
            Failure::OverLimit => Err(BatchError::DecompressedTooLarge(limit)),
        })
    }
}

#[inline(always)]
pub(super) fn next_record<'a>(header: &Header, bytes: &mut &'a [u8]) -> Option<Record<'a>> {
    let start = *bytes;
    let mut fields = sized(bytes)??;
    let encoded = &start[..start.len() - bytes.len()];
    let _attributes = fields.split_off_first()?;
    let created = Timestamp(header.base_timestamp().0.wrapping_add(varint::get_i64(&mut fields)?));
    let offset = header.base_offset() + i64::from(varint::get_i32(&mut fields)?);
    let (key, value) = (sized(&mut fields)?, sized(&mut fields)?);
    let (count, headers) = (u32::try_from(varint::get_i32(&mut fields)?).ok()?, fields);
    for _ in 0..count {
        let (_name, _value) = (sized(&mut fields)??, sized(&mut fields)?);
    }
    fields.is_empty().then_some(Record { offset, created, key, value, encoded, encoded_headers: headers })
}

/// A length and that many bytes. The outer `None` is malformed input; the inner one is null.
#[inline(always)]
fn sized<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::get_i32(bytes)? {
        -1 => Some(None),
        len => bytes.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}
