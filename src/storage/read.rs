//! Reading a log by offset and by time. The log's lock is held only to choose a segment.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::error::ReadError;
use super::files::Part;
use super::log::{Log, LogState};
use super::position::Position;
use super::reader::{ReadLimit, Reader, Slice, read_buffer};
use super::segment::Segment;
use super::transactions::Aborted;
use crate::disk::Wait;
use crate::record::{Batch, HEADER_BYTES};
use crate::types::{LeaderEpoch, Offset, Timestamp};

const QUICK_SEARCH_BYTES: usize = 256 << 10;

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

fn retrying<T>(read: impl Fn() -> Result<T, ReadError>) -> Result<T, ReadError> {
    loop {
        match read() {
            Err(ReadError::Retired) => {}
            result => return result,
        }
    }
}

/// Visits the batches that `read` gives, for as long as `visit` returns true.
fn walk(
    mut offsets: Range<Offset>,
    read: impl Fn(Offset) -> Result<Slice, ReadError>,
    mut visit: impl FnMut(&Batch<'_>) -> io::Result<bool>,
) -> Result<(), ReadError> {
    while !offsets.is_empty() {
        for batch in Batch::all(&read(offsets.start)?.records) {
            let batch = batch.map_err(io::Error::other)?;
            if offsets.is_empty() || !visit(&batch)? {
                return Ok(());
            }
            offsets.start = batch.header.next_offset();
        }
    }
    Ok(())
}

impl Log {
    /// It reads from the log's origin on, so a consumer's offset must also be checked against its start.
    pub fn read(&self, offset: Offset, limit: ReadLimit, wait: Wait) -> Result<Slice, ReadError> {
        retrying(|| self.try_read(offset, limit, wait))
    }

    fn try_read(&self, offset: Offset, mut limit: ReadLimit, wait: Wait) -> Result<Slice, ReadError> {
        let mut state = self.state.lock();
        self.check_state(&state)?;
        if offset < state.origin.offset || offset > state.end().offset {
            return Err(ReadError::OutOfRange);
        }
        if offset >= limit.end.offset || (limit.max_bytes < HEADER_BYTES && !limit.at_least_one) {
            return Ok(Slice { records: Bytes::new(), start_bytes: limit.end.bytes });
        }
        let at = state.segments.partition_point(|segment| segment.summary.end_offset <= offset);
        let rewritten_to = state.rewritten_to;
        let segment = state.segments.get_mut(at).ok_or(ReadError::OutOfRange)?;
        // All of it is stable, so reading too far does no harm.
        if segment.summary.end_offset <= rewritten_to {
            limit.end.bytes = u64::MAX;
        }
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

    /// The aborted transactions that overlap `records`, which were read at `offset`.
    pub fn aborted_in(&self, offset: Offset, records: &[u8]) -> Result<Vec<Aborted>, ReadError> {
        let has_any = self.state.lock().transactions.has_aborted_since(offset);
        let last = has_any.then(|| Batch::all(records).map_while(Result::ok).last()).flatten();
        let state = self.state.lock();
        // If retention has overtaken the read, they are forgotten.
        if offset < state.start {
            return Err(ReadError::OutOfRange);
        }
        Ok(last.map(|last| state.transactions.aborted_in(offset..last.header.next_offset())).unwrap_or_default())
    }

    /// The caller holds the log's lock.
    pub(super) fn reader(&self, segment: &Segment, wait: Wait) -> Reader {
        Reader::of(segment, wait, self.pin())
    }

    /// The first record before `end` whose time is at or after `target`. Where it may not wait for the device, it does not
    /// read or decompress much either.
    pub fn find_by_time(&self, target: Timestamp, end: Position, wait: Wait) -> Result<Option<Found>, ReadError> {
        retrying(|| self.try_find_by_time(target, end, wait))
    }

    fn try_find_by_time(&self, target: Timestamp, end: Position, wait: Wait) -> Result<Option<Found>, ReadError> {
        let state = self.state.lock();
        self.check_state(&state)?;
        let start = state.start;
        let segment = state
            .segments
            .iter()
            .find(|it| it.summary.end_offset > start && it.summary.indexes.max_timestamp >= target);
        let Some(reader) = segment.map(|segment| self.reader(segment, wait)) else { return Ok(None) };
        drop(state);

        let (from, mut found) = (self.settle(&reader, reader.start_for_time(target))?.max(start), None);
        let mut budget = if wait == Wait::Never { QUICK_SEARCH_BYTES } else { usize::MAX };
        let read = |offset| self.read(offset, ReadLimit { end, max_bytes: 8 << 10, at_least_one: true }, wait);
        walk(from..end.offset, read, |batch| {
            budget = budget.checked_sub(batch.header.size()).ok_or(io::ErrorKind::WouldBlock)?;
            if batch.header.max_timestamp() >= target {
                let walked = batch.for_each_record(&mut budget, |_, record| {
                    let timestamp = batch.header.log_append_time().unwrap_or(record.created);
                    let (offset, epoch) = (record.offset, batch.header.leader_epoch());
                    found = found.or((timestamp >= target && offset >= start).then_some(Found {
                        offset,
                        timestamp,
                        epoch,
                    }));
                    Ok(())
                });
                walked.map_err(|error| {
                    if wait == Wait::Never { io::ErrorKind::WouldBlock.into() } else { io::Error::other(error) }
                })?;
            }
            Ok(found.is_none())
        })?;
        Ok(found)
    }

    /// The first record before `end` that has the greatest time. May wait for the device.
    pub fn find_max_timestamp(&self, end: Position) -> Result<Option<Found>, ReadError> {
        let max = retrying(|| self.max_timestamp(end))?;
        if max == Timestamp::NONE { Ok(None) } else { self.find_by_time(max, end, Wait::Allowed) }
    }

    fn max_timestamp(&self, end: Position) -> Result<Timestamp, ReadError> {
        let state = self.state.lock();
        self.check_state(&state)?;
        let start = state.start;
        let (cut, kept) = state.segments.split_at(state.segments.partition_point(|it| it.summary.base_offset < start));
        let (whole, rest) = kept.split_at(kept.partition_point(|it| it.summary.end_offset <= end.offset));
        let mut max =
            whole.iter().map(|segment| segment.summary.indexes.max_timestamp).max().unwrap_or(Timestamp::NONE);
        // The first segment's own maximum may belong to a deleted record, and the last one's to an uncommitted one.
        let mut unindexed = Vec::from_iter(cut.last().map(|segment| start..segment.summary.end_offset));
        let partial = rest.first().map(|segment| self.reader(segment, Wait::Allowed));
        drop(state);
        if let Some(reader) = partial {
            let (indexed, from) = self.settle(&reader, reader.max_indexed_before(end.offset))?;
            max = max.max(indexed);
            unindexed.push(from..end.offset);
        }
        for offsets in unindexed.into_iter().filter(|offsets| !offsets.is_empty()) {
            self.each_batch(offsets.start, end, 16 << 10, |batch| {
                max = max.max(batch.header.max_timestamp());
                Ok(batch.header.next_offset() < offsets.end)
            })?;
        }
        Ok(max)
    }

    /// Visits the batches from `offset` to `end`, for as long as `visit` returns true. May wait for the device.
    pub fn each_batch(
        &self,
        offset: Offset,
        end: Position,
        step_bytes: usize,
        visit: impl FnMut(&Batch<'_>) -> io::Result<bool>,
    ) -> Result<(), ReadError> {
        self.each_batch_or(offset, end, step_bytes, || Ok(()), visit)
    }

    /// Likewise, but it stops if `go_on` fails before a step.
    pub(super) fn each_batch_or(
        &self,
        offset: Offset,
        end: Position,
        step_bytes: usize,
        go_on: impl Fn() -> io::Result<()>,
        visit: impl FnMut(&Batch<'_>) -> io::Result<bool>,
    ) -> Result<(), ReadError> {
        let read = |offset| {
            go_on()?;
            self.read(offset, ReadLimit { end, max_bytes: step_bytes, at_least_one: true }, Wait::Allowed)
        };
        walk(offset..end.offset, read, visit)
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
            Err(_) if reader.files.is_retired() => return Err(ReadError::Retired),
            Err(ReadError::Offline(damage)) => self.take_offline(Some(reader.summary.base_offset), damage.clone()),
            _ => {}
        }
        result
    }
}
