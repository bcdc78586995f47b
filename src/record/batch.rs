//! A batch's fixed header, and a view of a whole batch.

use bytes::Bytes;

use super::compression::Codec;
use super::error::BatchError;
use crate::checksum;
use crate::types::{LeaderEpoch, Offset, Producer, ProducerId, Timestamp};

pub const HEADER_BYTES: usize = 61;

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

// Bits of the attributes' low byte.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
pub(super) const TRANSACTIONAL: u8 = 0x10;
pub(super) const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

/// An idempotent producer's claim on a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequenced {
    pub producer: Producer,
    /// -1 in a batch that the broker writes on its behalf.
    pub first_sequence: i32,
}

impl Producer {
    pub(crate) fn at(self, first_sequence: i32) -> Sequenced {
        Sequenced { producer: self, first_sequence }
    }
}

/// The first 61 bytes of a batch, known to be format 2 and to declare a possible length.
#[derive(Clone, Copy, Debug)]
pub struct Header([u8; HEADER_BYTES]);

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Header, BatchError> {
        // Older formats have shorter headers, but keep their number in the same place.
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic != 2) {
            return Err(BatchError::Format(magic as i8));
        }
        let header = Header(*bytes.first_chunk().ok_or(BatchError::Truncated)?);
        match i32::from_be_bytes(header.field(LENGTH)) {
            length if length < (HEADER_BYTES - LEADER_EPOCH) as i32 => Err(BatchError::Length(length)),
            _ => Ok(header),
        }
    }

    /// The sealed header for `count` encoded records, all written at `timestamp`.
    pub(super) fn new(
        records: &[u8],
        count: i32,
        timestamp: Timestamp,
        sequenced: Option<Sequenced>,
        flags: u8,
    ) -> Header {
        let Sequenced { producer, first_sequence } =
            sequenced.unwrap_or(Producer { id: ProducerId(-1), epoch: -1 }.at(-1));
        let mut header = Header([0; HEADER_BYTES]);
        header.set(LENGTH, ((HEADER_BYTES - LEADER_EPOCH + records.len()) as i32).to_be_bytes());
        header.set(MAGIC, [2]);
        header.set(FLAGS, [flags]);
        header.set(LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        header.set(BASE_TIMESTAMP, timestamp.0.to_be_bytes());
        header.set(PRODUCER_ID, producer.id.0.to_be_bytes());
        header.set(PRODUCER_EPOCH, producer.epoch.to_be_bytes());
        header.set(BASE_SEQUENCE, first_sequence.to_be_bytes());
        header.set(RECORD_COUNT, count.to_be_bytes());
        header.seal(timestamp, false, records);
        header
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The size of the whole batch.
    pub fn size(&self) -> usize {
        LEADER_EPOCH + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }

    pub fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(BASE_TIMESTAMP)))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP)))
    }

    /// The time that the broker gave to every record, if it did.
    pub fn log_append_time(&self) -> Option<Timestamp> {
        (self.0[FLAGS] & LOG_APPEND_TIME != 0).then(|| self.max_timestamp())
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let id = self.0[FLAGS] & CODEC_MASK;
        Codec::from_id(id).ok_or(BatchError::UnknownCodec(id))
    }

    pub fn is_transactional(&self) -> bool {
        self.0[FLAGS] & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    pub(super) fn has_delete_horizon(&self) -> bool {
        self.0[FLAGS] & DELETE_HORIZON != 0
    }

    pub fn producer(&self) -> Option<Producer> {
        let id = ProducerId(i64::from_be_bytes(self.field(PRODUCER_ID)));
        (id.0 >= 0).then(|| Producer { id, epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH)) })
    }

    pub fn sequenced(&self) -> Option<Sequenced> {
        self.producer().map(|producer| producer.at(i32::from_be_bytes(self.field(BASE_SEQUENCE))))
    }

    /// Whether compaction has taken records out of it.
    pub fn is_compacted(&self) -> bool {
        self.record_count() <= self.last_offset_delta()
    }

    /// Describes another body, for the same offsets. It must then be sealed.
    pub(super) fn refit(&mut self, count: i32, codec: Codec, body: &[u8]) {
        self.set(LENGTH, ((HEADER_BYTES - LEADER_EPOCH + body.len()) as i32).to_be_bytes());
        self.set(RECORD_COUNT, count.to_be_bytes());
        self.0[FLAGS] = self.0[FLAGS] & !CODEC_MASK | codec as u8;
    }

    /// Gives the batch its place in a log. The checksum covers neither field.
    pub fn stamp(&mut self, base_offset: Offset, epoch: LeaderEpoch) {
        self.set(BASE_OFFSET, base_offset.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    /// Sets the maximum timestamp and its type, which takes a new checksum.
    pub(super) fn seal(&mut self, max_timestamp: Timestamp, log_append_time: bool, body: &[u8]) {
        self.set(MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
        self.0[FLAGS] = self.0[FLAGS] & !LOG_APPEND_TIME | if log_append_time { LOG_APPEND_TIME } else { 0 };
        let crc = checksum::extend(checksum::crc32c(&self.0[ATTRIBUTES..]), body);
        self.set(CRC, crc.to_be_bytes());
    }
}

/// One whole batch, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` starts with.
    pub fn parse(bytes: &'a [u8]) -> Result<Batch<'a>, BatchError> {
        let header = Header::parse(bytes)?;
        Ok(Batch { header, bytes: bytes.get(..header.size()).ok_or(BatchError::Truncated)? })
    }

    /// Each batch of `bytes`, up to and including the first that does not parse.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Batch<'a>, BatchError>> {
        std::iter::from_fn(move || {
            let batch = (!bytes.is_empty()).then(|| Batch::parse(bytes))?;
            bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.bytes.len()..]);
            Some(batch)
        })
    }

    /// The records as stored, compressed or not.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let (stored, computed) =
            (u32::from_be_bytes(self.header.field(CRC)), checksum::crc32c(&self.bytes[ATTRIBUTES..]));
        if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
    }
}

/// A batch that is fit to store. The header is a copy, so that it can be stamped while the body stays in the
/// buffer that it arrived in.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    pub header: Header,
    pub body: Bytes,
}

#[cfg(any(fuzzing, test))]
impl ValidBatch {
    /// The whole batch in one piece.
    pub fn to_vec(&self) -> Vec<u8> {
        [self.header.as_bytes(), &self.body].concat()
    }
}
