//! Reading a log by offset and by time. The log's lock is held only to choose a segment.

use std::io;

use bytes::Bytes;

use super::error::ReadError;
use super::files::Part;
use super::log::{Log, LogState, Position};
use super::reader::{ReadLimit, Reader, Slice, read_buffer};
use super::segment::Segment;
use crate::disk::Wait;
use crate::record::{Batch, HEADER_BYTES, MAX_DECOMPRESSED_BYTES};
use crate::types::{LeaderEpoch, Offset, Timestamp};

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

impl Log {
    pub fn read(&self, offset: Offset, limit: ReadLimit, wait: Wait) -> Result<Slice, ReadError> {
        let mut state = self.state.lock();
        self.check_state(&state)?;
        if offset < state.start_offset() || offset > state.end().offset {
            return Err(ReadError::OutOfRange);
        }
        if offset >= limit.end.offset || (limit.max_bytes < HEADER_BYTES && !limit.at_least_one) {
            return Ok(Slice { records: Bytes::new(), start_bytes: limit.end.bytes });
        }
        let at = state.segments.partition_point(|segment| segment.summary.end_offset <= offset);
        let segment = state.segments.get_mut(at).ok_or(ReadError::OutOfRange)?;
        if !segment.buffer.is_empty() {
            if offset >= segment.buffer_offset {
                return read_buffer(segment, offset, limit).map_err(|invalid| invalid.damage(&segment.files).into());
            }
            // So that the read need not stop where the buffer starts. Write-behind meets any error again.
            segment.files.if_open(Part::Log).map(|file| segment.flush(Part::Log, &*file));
        }
        let reader = self.reader(segment, wait);
        let pin =
            if limit.end.offset > state.high_watermark.offset { &self.pins.uncommitted } else { &self.pins.committed };
        drop(state);
        let slice = self.settle(&reader, reader.read(offset, limit))?;
        Ok(Slice { records: pin.hold(slice.records), ..slice })
    }

    /// The caller holds the log's lock.
    pub(super) fn reader(&self, segment: &Segment, wait: Wait) -> Reader {
        Reader::of(segment, wait, self.pin())
    }

    /// The first record before `end` whose time is at or after `target`. May wait for the device.
    pub fn find_by_time(&self, target: Timestamp, end: Position) -> Result<Option<Found>, ReadError> {
        let state = self.state.lock();
        self.check_state(&state)?;
        let segment = state.segments.iter().find(|segment| segment.summary.indexes.max_timestamp >= target);
        let Some(reader) = segment.map(|segment| self.reader(segment, Wait::Allowed)) else { return Ok(None) };
        drop(state);

        let mut found = None;
        self.each_batch(self.settle(&reader, reader.start_for_time(target))?, end, 16 << 10, |batch| {
            if batch.header.max_timestamp() >= target {
                let walked = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |_, record| {
                    let timestamp = batch.header.log_append_time().unwrap_or(record.created);
                    let (offset, epoch) = (record.offset, batch.header.leader_epoch());
                    found = found.or((timestamp >= target).then_some(Found { offset, timestamp, epoch }));
                    Ok(())
                });
                walked.map_err(io::Error::other)?;
            }
            Ok(found.is_none())
        })?;
        Ok(found)
    }

    /// The first record before `end` that has the greatest time. May wait for the device.
    pub fn find_max_timestamp(&self, end: Position) -> Result<Option<Found>, ReadError> {
        let state = self.state.lock();
        self.check_state(&state)?;
        let (whole, rest) =
            state.segments.split_at(state.segments.partition_point(|s| s.summary.end_offset <= end.offset));
        let mut max =
            whole.iter().map(|segment| segment.summary.indexes.max_timestamp).max().unwrap_or(Timestamp::NONE);
        let partial = rest.first().map(|segment| self.reader(segment, Wait::Allowed));
        drop(state);
        // The segment's own maximum may belong to a batch that is not committed yet.
        if let Some(reader) = partial {
            let (indexed, from) = self.settle(&reader, reader.max_indexed_before(end.offset))?;
            max = max.max(indexed);
            self.each_batch(from, end, 16 << 10, |batch| {
                max = max.max(batch.header.max_timestamp());
                Ok(true)
            })?;
        }
        if max == Timestamp::NONE { Ok(None) } else { self.find_by_time(max, end) }
    }

    /// Visits the batches from `offset` to `end`, for as long as `visit` returns true. May wait for the device.
    pub fn each_batch(
        &self,
        mut offset: Offset,
        end: Position,
        step_bytes: usize,
        mut visit: impl FnMut(&Batch<'_>) -> io::Result<bool>,
    ) -> Result<(), ReadError> {
        while offset < end.offset {
            let slice =
                self.read(offset, ReadLimit { end, max_bytes: step_bytes, at_least_one: true }, Wait::Allowed)?;
            for batch in Batch::all(&slice.records) {
                let batch = batch.map_err(io::Error::other)?;
                if !visit(&batch)? {
                    return Ok(());
                }
                offset = batch.header.next_offset();
            }
        }
        Ok(())
    }

    /// Fails if the log is deleted or offline.
    pub fn check_readable(&self) -> Result<(), ReadError> {
        self.check_state(&self.state.lock())
    }

    fn check_state(&self, state: &LogState) -> Result<(), ReadError> {
        match &state.damage {
            _ if self.is_deleted() => Err(ReadError::Deleted),
            Some(damage) => Err(ReadError::Offline(damage.clone())),
            None if state.truncating => Err(ReadError::Truncating),
            None => Ok(()),
        }
    }

    /// Takes the log offline if a read met damage.
    pub(super) fn settle<T>(&self, reader: &Reader, result: Result<T, ReadError>) -> Result<T, ReadError> {
        match &result {
            Err(_) if self.is_deleted() => return Err(ReadError::Deleted),
            Err(ReadError::Offline(damage)) => self.take_offline(Some(reader.summary.base_offset), damage.clone()),
            _ => {}
        }
        result
    }
}
