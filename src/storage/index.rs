//! A segment's sparse offset index and time index, in Kafka's formats.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::checksum;
use crate::disk::File;
use crate::record::Header;
use crate::types::Timestamp;

/// An entry of either index.
pub trait IndexEntry: Copy {
    const BYTES: usize;
    fn parse(bytes: &[u8]) -> Self;
}

/// A batch's last offset, relative to the segment's base, and its position.
#[derive(Clone, Copy, Debug)]
pub struct OffsetEntry {
    pub relative_offset: i64,
    pub position: u64,
}

impl IndexEntry for OffsetEntry {
    const BYTES: usize = 8;
    fn parse(mut bytes: &[u8]) -> Self {
        OffsetEntry { relative_offset: bytes.get_u32().into(), position: bytes.get_u32().into() }
    }
}

/// The greatest timestamp so far, and the relative last offset of the batch that has it.
#[derive(Clone, Copy, Debug)]
pub struct TimeEntry {
    pub timestamp: Timestamp,
    pub relative_offset: i64,
}

impl IndexEntry for TimeEntry {
    const BYTES: usize = 12;
    fn parse(mut bytes: &[u8]) -> Self {
        TimeEntry { timestamp: Timestamp(bytes.get_i64()), relative_offset: bytes.get_u32().into() }
    }
}

/// The part of an index that is in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub bytes: u64,
    pub crc: u32,
}

impl Written {
    pub fn of(bytes: &[u8]) -> Written {
        Written { bytes: bytes.len() as u64, crc: checksum::crc32c(bytes) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index {
    pub written: Written,
    /// Later entries. Shared, so that a reader takes them along without a copy.
    #[serde(skip)]
    pending: Option<Arc<Vec<u8>>>,
}

impl Index {
    pub fn pending(&self) -> &[u8] {
        self.pending.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn size(&self) -> u64 {
        self.written.bytes + self.pending().len() as u64
    }

    fn push(&mut self, first: &[u8], second: u32) {
        let pending = Arc::make_mut(self.pending.get_or_insert_default());
        pending.extend_from_slice(first);
        pending.extend_from_slice(&second.to_be_bytes());
    }

    pub fn flush(&mut self, file: &dyn File) -> io::Result<()> {
        file.write_at(self.written.bytes, &[self.pending()])?;
        self.written = Written { bytes: self.size(), crc: checksum::extend(self.written.crc, self.pending()) };
        self.pending = None;
        Ok(())
    }
}

/// Both indexes of a segment. The entries depend only on the batches and the interval, so a lost index is
/// rebuilt to the very same bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Indexes {
    pub interval_bytes: u64,
    pub offsets: Index,
    pub times: Index,
    pub max_timestamp: Timestamp,
    offset_of_max_timestamp: u32,
    last_indexed_position: u64,
    last_indexed_timestamp: Timestamp,
}

impl Indexes {
    pub fn new(interval_bytes: u64) -> Indexes {
        Indexes {
            interval_bytes,
            offsets: Index::default(),
            times: Index::default(),
            max_timestamp: Timestamp::NONE,
            offset_of_max_timestamp: 0,
            last_indexed_position: 0,
            last_indexed_timestamp: Timestamp::NONE,
        }
    }

    /// The indexes as they were after the last indexed batch before `relative_end`, and that batch's position.
    /// `offsets` and `times` are all of their entries.
    pub fn rewound(&self, offsets: &[u8], times: &[u8], relative_end: i64) -> (Indexes, u64) {
        fn before<E: IndexEntry>(bytes: &[u8], keep: impl Fn(&E) -> bool) -> (Index, Option<E>) {
            let kept = bytes.chunks_exact(E::BYTES).map(E::parse).take_while(keep);
            let (count, last) = kept.fold((0, None), |(count, _), entry| (count + 1, Some(entry)));
            (Index { written: Written::of(&bytes[..count * E::BYTES]), pending: None }, last)
        }
        let (offsets, indexed) = before(offsets, |entry: &OffsetEntry| entry.relative_offset < relative_end);
        let (last_offset, position) = indexed.map_or((-1, 0), |entry| (entry.relative_offset, entry.position));
        // At an indexed batch, the last time entry holds the maximum so far.
        let (times, max) = before(times, |entry: &TimeEntry| entry.relative_offset <= last_offset);
        let max_timestamp = max.map_or(Timestamp::NONE, |entry| entry.timestamp);
        let indexes = Indexes {
            interval_bytes: self.interval_bytes,
            offsets,
            times,
            max_timestamp,
            offset_of_max_timestamp: max.map_or(0, |entry| entry.relative_offset as u32),
            last_indexed_position: position,
            last_indexed_timestamp: max_timestamp,
        };
        (indexes, position)
    }

    pub fn is_full(&self, max_bytes: u64) -> bool {
        self.offsets.size() + OffsetEntry::BYTES as u64 > max_bytes
            || self.times.size() + TimeEntry::BYTES as u64 > max_bytes
    }

    pub fn observe(&mut self, header: &Header, relative_last_offset: u32, position: u64) {
        if header.max_timestamp() > self.max_timestamp {
            self.max_timestamp = header.max_timestamp();
            self.offset_of_max_timestamp = relative_last_offset;
        }
        if position - self.last_indexed_position > self.interval_bytes {
            self.last_indexed_position = position;
            self.offsets.push(&relative_last_offset.to_be_bytes(), position as u32);
            if self.max_timestamp > self.last_indexed_timestamp {
                self.last_indexed_timestamp = self.max_timestamp;
                self.times.push(&self.max_timestamp.0.to_be_bytes(), self.offset_of_max_timestamp);
            }
        }
    }
}

/// Consecutive entries of an index, ready to search: some from its file, then the pending ones.
pub struct Entries<'a> {
    pub written: Bytes,
    pub pending: &'a [u8],
}

impl Entries<'_> {
    /// The last entry that is `before` the target, and the first that is not.
    pub fn around<E: IndexEntry>(&self, before: impl Fn(E) -> bool) -> [Option<E>; 2] {
        let entry = |at: usize| match (at * E::BYTES).checked_sub(self.written.len()) {
            None => E::parse(&self.written[at * E::BYTES..]),
            Some(start) => E::parse(&self.pending[start..]),
        };
        let count = (self.written.len() + self.pending.len()) / E::BYTES;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if before(entry(middle)) { low = middle + 1 } else { high = middle }
        }
        [low.checked_sub(1).map(entry), (low < count).then(|| entry(low))]
    }
}
