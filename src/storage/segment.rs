//! One segment as its log sees it: what it holds, and what has yet to reach its files.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::{Part, SegmentFiles};
use super::index::Indexes;
use super::options::LogOptions;
use crate::disk::File;
use crate::record::{Header, ValidBatch};
use crate::types::Offset;

/// What a checkpoint keeps of a segment, so that start-up need not read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub size: u64,
    pub indexes: Indexes,
}

impl Summary {
    pub fn empty(base_offset: Offset, index_interval_bytes: u64) -> Summary {
        Summary { base_offset, end_offset: base_offset, size: 0, indexes: Indexes::new(index_interval_bytes) }
    }

    /// Accounts for the next batch.
    pub fn observe(&mut self, header: &Header) {
        self.indexes.observe(header, (header.last_offset() - self.base_offset) as u32, self.size);
        self.size += header.size() as u64;
        self.end_offset = header.next_offset();
    }

    /// By [`Part`].
    pub fn file_sizes(&self) -> [u64; 3] {
        [self.size, self.indexes.offsets.size(), self.indexes.times.size()]
    }

    pub fn has_room_for(&self, header: &Header, options: &LogOptions) -> bool {
        self.size + header.size() as u64 <= options.segment_bytes
            && header.last_offset() - self.base_offset <= i32::MAX.into()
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
