//! Finding batches inside one segment, in its file or in its write buffer.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::error::ReadError;
use super::files::{Part, SegmentFiles};
use super::index::{Entries, OffsetEntry, TimeEntry};
use super::pins::Pin;
use super::position::Position;
use super::scan::{self, Invalid};
use super::segment::{Segment, Summary};
use crate::disk::{Open, Wait};
use crate::record::{Batch, HEADER_BYTES, Header};
use crate::types::{Offset, Timestamp};

const LARGE_GAP_BYTES: u64 = if cfg!(test) { 1000 } else { 32 << 10 };

#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    /// Nothing from here on is returned.
    pub end: Position,
    pub max_bytes: usize,
    /// Return the first batch even if it is larger than `max_bytes`, so that a reader always gets on.
    pub at_least_one: bool,
}

/// Whole batches from one segment, starting with the one that holds the wanted offset.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub records: Bytes,
    /// The log's bytes before the first of them; before the limit if no batch was looked for.
    pub start_bytes: u64,
}

/// Some bytes of a segment, addressed by their positions in it.
struct Window<'a> {
    bytes: &'a [u8],
    start: u64,
}

impl Window<'_> {
    fn header(&self, position: u64) -> Result<Header, Invalid> {
        let bytes = self.bytes.get(position.wrapping_sub(self.start) as usize..).unwrap_or_default();
        Header::parse(bytes).map_err(|error| Invalid::new(position, error))
    }

    /// Walks from the batch at `position` to the one that holds `offset`.
    fn seek(&self, mut position: u64, offset: Offset) -> Result<(u64, Header), Invalid> {
        loop {
            let header = self.header(position)?;
            if header.last_offset() >= offset {
                return Ok((position, header));
            }
            position += header.size() as u64;
        }
    }

    /// The last boundary between batches that is not past `stop`, walking from the one at `position`.
    fn boundary(&self, mut position: u64, stop: u64) -> Result<u64, Invalid> {
        while position + HEADER_BYTES as u64 <= stop {
            match position + self.header(position)?.size() as u64 {
                next if next <= stop => position = next,
                _ => break,
            }
        }
        Ok(position)
    }

    /// The positions of the batches to return. A first batch that is too large may end past the window.
    fn select(
        &self,
        index: &Entries<'_>,
        floor: u64,
        offset: Offset,
        end: u64,
        limit: ReadLimit,
    ) -> Result<Range<u64>, Invalid> {
        let (start, first) = self.seek(floor, offset)?;
        let (first_end, stop) = (start + first.size() as u64, start.saturating_add(limit.max_bytes as u64));
        if first.base_offset() > offset || first_end > end {
            return Err(Invalid::new(start, "the batch's offset or length does not fit its place"));
        }
        Ok(start..match () {
            () if first_end > stop && limit.at_least_one => first_end,
            () if first_end > stop => start,
            () if end <= stop => end,
            () => {
                let [near, _] = index.around(|entry: OffsetEntry| entry.position <= stop);
                self.boundary(near.map_or(0, |entry| entry.position).max(first_end), stop)?
            }
        })
    }
}

pub fn read_buffer(segment: &Segment, offset: Offset, limit: ReadLimit) -> Result<Slice, Invalid> {
    let Summary { base_offset, size, indexes, .. } = &segment.summary;
    let window = Window { bytes: &segment.buffer, start: segment.written() };
    let index = Entries { written: Bytes::new(), pending: indexes.offsets.pending() };
    let [floor, _] = index.around(|entry: OffsetEntry| entry.relative_offset <= offset - *base_offset);
    let floor = floor.map_or(0, |entry| entry.position).max(window.start);
    let range =
        window.select(&index, floor, offset, limit.end.bytes.saturating_sub(segment.start_bytes).min(*size), limit)?;
    let records = &segment.buffer[(range.start - window.start) as usize..(range.end - window.start) as usize];
    Ok(Slice { records: Bytes::copy_from_slice(records), start_bytes: segment.start_bytes + range.start })
}

/// A segment's files as they were at one moment.
pub struct Reader {
    pub summary: Summary,
    pub files: Arc<SegmentFiles>,
    start_bytes: u64,
    written: u64,
    wait: Wait,
    _pin: Pin,
}

impl Reader {
    pub fn of(segment: &Segment, wait: Wait, pin: Pin) -> Reader {
        let Segment { summary, files, start_bytes, .. } = segment;
        let (summary, files, written) = (summary.clone(), files.clone(), segment.written());
        Reader { summary, files, start_bytes: *start_bytes, written, wait, _pin: pin }
    }

    fn view(&self, range: Range<u64>) -> Result<Bytes, ReadError> {
        let viewed = match self.wait {
            Wait::Never => self.files.view(Part::Log, range.clone(), Wait::Never),
            Wait::Allowed => self.files.open(Part::Log, Open::Existing).and_then(|file| {
                file.view(range.clone(), Wait::Never).or_else(|_| {
                    // Read-ahead will bring in more than this, and later reads would take that for our own.
                    self.files.trust.lock().withdraw_before(self.written);
                    file.view(range.clone(), Wait::Allowed)
                })
            }),
        };
        viewed.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => {
                Invalid::new(range.start, "the file is missing or cut short").damage(&self.files).into()
            }
            _ => error.into(),
        })
    }

    fn index_file(&self, part: Part, bytes: u64) -> Result<Bytes, ReadError> {
        scan::check_indexes(&self.files, &self.summary, self.written, self.wait)?;
        Ok(self.files.view(part, 0..bytes, self.wait)?)
    }

    /// Enough of the offset index to search for `relative_offset` and for what follows it.
    fn offset_index(&self, relative_offset: i64) -> Result<Entries<'_>, ReadError> {
        let offsets = &self.summary.indexes.offsets;
        let recent = Entries { written: Bytes::new(), pending: offsets.pending() };
        if offsets.written.bytes == 0
            || recent.around(|entry: OffsetEntry| entry.relative_offset <= relative_offset)[0].is_some()
        {
            return Ok(recent);
        }
        Ok(Entries { written: self.index_file(Part::Index, offsets.written.bytes)?, ..recent })
    }

    pub fn read(&self, offset: Offset, limit: ReadLimit) -> Result<Slice, ReadError> {
        let relative_offset = offset - self.summary.base_offset;
        let end = self.written.min(limit.end.bytes.saturating_sub(self.start_bytes));
        let index = self.offset_index(relative_offset)?;
        let [mut floor, ceiling] = index.around(|entry: OffsetEntry| entry.relative_offset <= relative_offset);
        // A large batch before the wanted one is neither loaded nor checked, if the next entry is the wanted one's.
        if let Some(next) = ceiling.filter(|it| it.position > floor.map_or(0, |it| it.position) + LARGE_GAP_BYTES)
            && next.position + HEADER_BYTES as u64 <= end
            && Header::parse(&self.view(next.position..next.position + HEADER_BYTES as u64)?).is_ok_and(|header| {
                header.base_offset() <= offset
                    && header.last_offset() == self.summary.base_offset + next.relative_offset
            })
        {
            floor = ceiling;
        }
        let from = floor.map_or(0, |entry| entry.position);
        // A batch further than the interval from the last indexed one is itself indexed.
        let latest_start = ceiling.map_or(from + self.summary.indexes.interval_bytes, |entry| entry.position);
        let bytes = self.view(from..end.min(latest_start.saturating_add(limit.max_bytes.max(HEADER_BYTES) as u64)))?;

        let selected = Window { bytes: &bytes, start: from }.select(&index, from, offset, end, limit);
        let range = selected.map_err(|invalid| self.diagnose(invalid))?;
        let mut bytes = if range.end > from + bytes.len() as u64 { self.view(from..range.end)? } else { bytes };
        bytes.truncate((range.end - from) as usize);
        if self.wait == Wait::Allowed || !self.files.trust.lock().covers(&(from..range.end)) {
            self.verify(&bytes, from, floor).map_err(|invalid| self.diagnose(invalid))?;
            self.files.trust.lock().add(from..range.end);
        }
        let records = bytes.split_off((range.start - from) as usize);
        Ok(Slice { records, start_bytes: self.start_bytes + range.start })
    }

    /// Checks batches, starting at an index entry or else at the segment's start.
    fn verify(&self, bytes: &[u8], mut position: u64, entry: Option<OffsetEntry>) -> Result<(), Invalid> {
        let mut expected = None;
        for batch in Batch::all(bytes) {
            let batch = batch.map_err(|error| Invalid::new(position, error))?;
            let indexed = entry.map_or(0, |entry| entry.relative_offset - i64::from(batch.header.last_offset_delta()));
            let base_offset = expected.unwrap_or(self.summary.base_offset + indexed);
            scan::check_batch(&batch, base_offset).map_err(|cause| Invalid { position, cause })?;
            position += batch.header.size() as u64;
            expected = Some(batch.header.next_offset());
        }
        Ok(())
    }

    /// A wrong length shows only where it leads, so the segment is scanned for the first fault.
    fn diagnose(&self, symptom: Invalid) -> ReadError {
        match self.wait {
            Wait::Never => ReadError::WouldBlock,
            Wait::Allowed => match scan::verify(&self.files, self.written, self.summary.indexes.interval_bytes) {
                Err(damage @ ReadError::Offline(_)) => damage,
                _ => symptom.damage(&self.files).into(),
            },
        }
    }

    /// The segment's summary as it was when it ended at `end`. All of the segment must be in its files.
    pub fn summary_before(&self, end: Offset) -> Result<Summary, ReadError> {
        let Summary { base_offset, indexes, .. } = &self.summary;
        let offsets = self.index_file(Part::Index, indexes.offsets.written.bytes)?;
        let times = self.index_file(Part::TimeIndex, indexes.times.written.bytes)?;
        let (indexes, size) = indexes.rewound(&offsets, &times, end - *base_offset);
        let mut summary = Summary { end_offset: *base_offset, size, indexes, ..self.summary.clone() };
        while summary.end_offset < end {
            let bytes = self.view(summary.size..summary.size + HEADER_BYTES as u64)?;
            let header = Window { bytes: &bytes, start: summary.size }.header(summary.size);
            summary.observe(&header.map_err(|invalid| self.diagnose(invalid))?);
        }
        Ok(summary)
    }

    /// An offset at most one index interval before the first record at or after `target`.
    pub fn start_for_time(&self, target: Timestamp) -> Result<Offset, ReadError> {
        // A time entry is added as soon as an indexed batch ends an interval in which the maximum rose. So the
        // record is in the interval of the first entry to reach `target`, or after the last indexed batch.
        let [_, reaching] = self.time_entries(|entry| entry.timestamp < target)?;
        let relative_offset = reaching.map_or(i64::MAX, |entry| entry.relative_offset);
        Ok(self.indexed_before(relative_offset)?.map_or(self.summary.base_offset, |offset| offset + 1))
    }

    /// The greatest time up to the last indexed batch before `end`, and the offset after that batch.
    pub fn max_indexed_before(&self, end: Offset) -> Result<(Timestamp, Offset), ReadError> {
        let base_offset = self.summary.base_offset;
        let from = self.indexed_before(end - base_offset)?.map_or(base_offset, |offset| offset + 1);
        let [last, _] = self.time_entries(|entry| entry.relative_offset < from - base_offset)?;
        Ok((last.map_or(Timestamp::NONE, |entry| entry.timestamp), from))
    }

    /// The last offset of the last indexed batch that ends before `relative_offset`.
    fn indexed_before(&self, relative_offset: i64) -> Result<Option<Offset>, ReadError> {
        let [floor, _] = self
            .offset_index(relative_offset - 1)?
            .around(|entry: OffsetEntry| entry.relative_offset < relative_offset);
        Ok(floor.map(|entry| self.summary.base_offset + entry.relative_offset))
    }

    fn time_entries(&self, before: impl Fn(TimeEntry) -> bool) -> Result<[Option<TimeEntry>; 2], ReadError> {
        let times = &self.summary.indexes.times;
        Ok(Entries { written: self.index_file(Part::TimeIndex, times.written.bytes)?, pending: times.pending() }
            .around(before))
    }
}
