//! One segment as its log sees it: what it holds, and what has yet to reach its files.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::{Part, SegmentFiles};
use super::index::Indexes;
use super::options::LogOptions;
use crate::disk::File;
use crate::record::{Header, ValidBatch};
use crate::types::{Offset, Timestamp};

/// What a checkpoint keeps of a segment, so that start-up need not read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub size: u64,
    pub indexes: Indexes,
    /// The greatest time in its first batch that has one.
    pub first_timestamp: Timestamp,
    /// By the broker's clock.
    pub created_at: Timestamp,
    pub modified_at: Timestamp,
    /// How often compaction has rewritten it.
    pub revision: u32,
}

impl Summary {
    pub fn empty(base_offset: Offset, index_interval_bytes: u64) -> Summary {
        let (indexes, [first_timestamp, created_at, modified_at]) =
            (Indexes::new(index_interval_bytes), [Timestamp::NONE; 3]);
        Summary {
            base_offset,
            end_offset: base_offset,
            size: 0,
            indexes,
            first_timestamp,
            created_at,
            modified_at,
            revision: 0,
        }
    }

    /// The time from which its age is counted.
    pub fn newest(&self) -> Timestamp {
        if self.indexes.max_timestamp.0 >= 0 { self.indexes.max_timestamp } else { self.modified_at }
    }

    /// Accounts for the next batch.
    pub fn observe(&mut self, header: &Header) {
        self.indexes.observe(header, (header.last_offset() - self.base_offset) as u32, self.size);
        if self.first_timestamp.0 < 0 {
            self.first_timestamp = header.max_timestamp();
        }
        self.size += header.size() as u64;
        self.end_offset = header.next_offset();
    }

    /// By [`Part`].
    pub fn file_sizes(&self) -> [u64; 3] {
        [self.size, self.indexes.offsets.size(), self.indexes.times.size()]
    }

    /// Its span is measured in the records' times where they have any, so that replicas roll alike.
    pub fn has_room_for(&self, header: &Header, options: &LogOptions, now: Timestamp) -> bool {
        let (from, to) = if self.first_timestamp.0 >= 0 {
            (self.first_timestamp, header.max_timestamp())
        } else {
            (self.created_at, now)
        };
        to.0.saturating_sub(from.0) <= options.segment_ms
            && self.size + header.size() as u64 <= options.segment_bytes
            && header.next_offset() - self.base_offset <= i32::MAX.into()
            && !self.indexes.is_full(options.max_index_bytes)
    }
}

pub struct Segment {
    pub summary: Summary,
    pub files: Arc<SegmentFiles>,
    /// The size of the log's earlier segments.
    pub start_bytes: u64,
    /// The last batches, which are in the journal but not yet in the file.
    pub buffer: Vec<u8>,
    /// The first offset in `buffer`.
    pub buffer_offset: Offset,
    /// Changed since the last checkpoint.
    pub unsynced: bool,
}

impl Segment {
    pub fn new(summary: Summary, files: Arc<SegmentFiles>, start_bytes: u64) -> Segment {
        files.trust.lock().withdraw_before(summary.size);
        let buffer_offset = summary.end_offset;
        Segment { summary, files, start_bytes, buffer: Vec::new(), buffer_offset, unsynced: false }
    }

    /// The bytes in the file.
    pub fn written(&self) -> u64 {
        self.summary.size - self.buffer.len() as u64
    }

    /// Adds a stamped batch: to `file` after all that is buffered, or else to the buffer.
    pub fn append(&mut self, batch: &ValidBatch, file: Option<&dyn File>) -> io::Result<()> {
        let header = batch.header.as_bytes();
        if let Some(file) = file {
            file.write_at(self.written(), &[&self.buffer, header, &batch.body])?;
            self.buffer.clear();
        } else {
            if self.buffer.is_empty() {
                self.buffer_offset = batch.header.base_offset();
            }
            self.buffer.reserve(batch.header.size());
            self.buffer.extend_from_slice(header);
            self.buffer.extend_from_slice(&batch.body);
        }
        Ok(())
    }

    /// Whether some of `part` is only in memory.
    pub fn is_unwritten(&self, part: Part) -> bool {
        match part {
            Part::Log => !self.buffer.is_empty(),
            Part::Index => !self.summary.indexes.offsets.pending().is_empty(),
            Part::TimeIndex => !self.summary.indexes.times.pending().is_empty(),
        }
    }

    pub fn flush(&mut self, part: Part, file: &dyn File) -> io::Result<()> {
        match part {
            Part::Log => file.write_at(self.written(), &[&self.buffer]).map(|()| self.buffer.clear()),
            Part::Index => self.summary.indexes.offsets.flush(file),
            Part::TimeIndex => self.summary.indexes.times.flush(file),
        }
    }
}
