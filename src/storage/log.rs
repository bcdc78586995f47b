//! One partition's log: its segments, producers and epochs under one lock.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::{LogSnapshot, Place};
use super::cleaning::Cleaning;
use super::epochs::Epochs;
use super::error::{AppendError, Damage};
use super::files::{Chore, FileCache, Part, SegmentFiles, Unsynced};
use super::layout::LogDir;
use super::options::{LogOptions, Policy};
use super::pins::{Pin, Pins};
use super::position::Position;
use super::producers::Producers;
use super::segment::{Segment, Summary};
use super::transactions::Transactions;
use crate::disk::{File, Open};
use crate::record::{Header, Marker, ValidBatch};
use crate::types::{LeaderEpoch, Offset, PartitionId, Timestamp};

/// Past this many batches above the high watermark, it moves in larger steps.
const MAX_BOUNDARIES: usize = 16 << 10;

/// A log's landmarks at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Where its first segment starts. Followers copy from here.
    pub origin: Offset,
    /// Where it starts for consumers.
    pub start: Offset,
    pub cleaned_to: Offset,
    /// A replica that ends before this may have missed a tombstone or a marker.
    pub purged_to: Offset,
    /// Changes whenever some are removed, which may be well before `purged_to`.
    pub purges: u64,
    pub last_stable: Position,
    pub high_watermark: Position,
    pub end: Position,
}

/// Where a batch is. For a duplicate, where the original is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    pub log_start_offset: Offset,
}

/// How a new batch was stored, which tells the caller what is left to do for it.
pub(super) struct Stored {
    pub place: Place,
    /// The file that now holds the batch and all of its segment, unless the batch was buffered.
    pub file: Option<(Arc<SegmentFiles>, Arc<dyn File>)>,
    /// It was buffered only because the file is not open.
    pub wants_file: bool,
}

#[derive(Default)]
pub(super) struct LogState {
    /// None is empty.
    pub segments: Vec<Segment>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
    pub cleaning: Cleaning,
    /// Where the first segment starts, or will.
    pub origin: Position,
    /// The records before this are deleted, though their segment may still be there.
    pub start: Offset,
    /// The last segment takes no more batches.
    pub is_sealed: bool,
    /// Before this, a position that a reader took earlier may have the wrong count of bytes.
    pub rewritten_to: Offset,
    /// How often the log has been cut.
    pub cuts: u64,
    /// For after the next checkpoint, in order.
    pub chores: Vec<Chore>,
    /// Everything before this is committed on this node.
    pub durable_end: Position,
    /// Everything before this is committed on the in-sync replicas.
    pub high_watermark: Position,
    /// Where the high watermark can move to, the log's end last.
    pub boundaries: VecDeque<Position>,
    /// The files hold more than the log does, so nothing may be read or appended.
    pub truncating: bool,
    /// The commit round that covers the last append.
    pub last_round: u64,
    /// The log is queued for write-behind.
    pub queued: bool,
    pub damage: Option<Arc<Damage>>,
    pub damaged_segment: Option<Offset>,
    /// Of a log that failed to recover, and so counts as empty. It holds again if the files are put back.
    pub stored_high_watermark: Option<Position>,
    /// The state for the next checkpoint, if nothing has changed since it was taken.
    pub snapshot: Option<Arc<LogSnapshot>>,
}

impl LogState {
    pub fn without_segments(snapshot: &LogSnapshot) -> LogState {
        let LogSnapshot { epochs, producers, transactions, cleaning, origin, start, .. } = snapshot.clone();
        LogState { epochs, producers, transactions, cleaning, origin, start, ..LogState::default() }
    }

    pub fn size(&self) -> u64 {
        self.end().bytes - self.origin.bytes
    }

    pub fn last_stable(&self) -> Position {
        self.transactions.last_stable(self.high_watermark)
    }

    pub fn end(&self) -> Position {
        let end =
            |last: &Segment| Position { offset: last.summary.end_offset, bytes: last.start_bytes + last.summary.size };
        self.segments.last().map_or(self.origin, end)
    }

    /// Accounts for a batch that is now at the end of the last segment.
    pub fn observe(&mut self, header: &Header, body: &[u8], now: Timestamp) {
        let (at, marker) = (self.end(), Marker::of(header, body));
        let segment = self.segments.last_mut().expect("the caller has put the batch in a segment");
        if segment.summary.size == 0 {
            segment.summary.created_at = now;
        }
        segment.summary.observe(header);
        (segment.summary.modified_at, segment.unsynced) = (now, true);
        self.epochs.observe(header.leader_epoch(), header.base_offset());
        // A follower takes what it is given, but forgets as its leader does.
        header.producer().map(|producer| self.make_room_for(producer.id, now));
        self.producers.observe(header, marker.as_ref(), now);
        self.transactions.observe(header, marker.as_ref(), at);
        // The replica that compacted it may have purged tombstones up to here.
        if header.is_compacted() {
            self.cleaning.purged_to = header.next_offset();
        }
        self.snapshot = None;
    }

    /// Notes that the log now ends after a new batch.
    fn push_boundary(&mut self) {
        self.boundaries.truncate(MAX_BOUNDARIES);
        self.boundaries.push_back(self.end());
    }

    /// After recovery or a cut, all that the log holds is durable.
    pub fn settle_end(&mut self, high_watermark: Position) {
        let end = self.end();
        self.durable_end = end;
        self.high_watermark = if high_watermark.offset < end.offset { high_watermark } else { end };
        self.boundaries.retain(|boundary| boundary.offset < end.offset);
        self.transactions.settle(self.high_watermark.offset);
        if self.high_watermark != end {
            self.push_boundary();
        }
    }

    /// The segments changed since the last checkpoint, which are always the last ones.
    fn unsynced(&mut self) -> &mut [Segment] {
        let first = self.segments.partition_point(|segment| !segment.unsynced);
        &mut self.segments[first..]
    }
}

pub struct Log {
    pub(super) dir: Arc<LogDir>,
    cache: Arc<FileCache>,
    pub(super) state: Mutex<LogState>,
    pub(super) pins: Pins,
    pub(super) policy: Mutex<Policy>,
    observer: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Log {
    pub(super) fn new(dir: LogDir, cache: Arc<FileCache>) -> Log {
        let (state, pins, policy, observer) = Default::default();
        Log { dir: Arc::new(dir), cache, state, pins, policy, observer }
    }

    pub fn id(&self) -> PartitionId {
        self.dir.id
    }

    /// The partition as operators know it, such as `orders-3`.
    pub fn name(&self) -> impl std::fmt::Display {
        self.dir.name()
    }

    pub fn start_offset(&self) -> Offset {
        self.state.lock().start
    }

    pub fn bounds(&self) -> Bounds {
        let state = self.state.lock();
        let (Cleaning { cleaned_to, purged_to, purges, .. }, last_stable) = (&state.cleaning, state.last_stable());
        let (cleaned_to, purged_to, purges, end) = (*cleaned_to, *purged_to, *purges, state.end());
        let (origin, start, high_watermark) = (state.origin.offset, state.start, state.high_watermark);
        Bounds { origin, start, cleaned_to, purged_to, purges, last_stable, high_watermark, end }
    }

    /// The bytes in its segments.
    pub fn size(&self) -> u64 {
        self.state.lock().size()
    }

    /// Keeps tombstones for a while longer, so that a follower can finish copying the compacted part.
    pub fn note_copying(&self) {
        self.state.lock().cleaning.is_being_copied = true;
    }

    #[cfg(test)]
    pub fn durable_end(&self) -> Position {
        self.state.lock().durable_end
    }

    /// Keeps the log from being cut, so that a position taken after this call stays valid. To be held briefly.
    pub fn pin(&self) -> Pin {
        self.pins.uncommitted.clone()
    }

    /// Past the last batch, whether or not that is durable yet.
    pub fn end(&self) -> Position {
        self.state.lock().end()
    }

    pub fn high_watermark(&self) -> Position {
        self.state.lock().high_watermark
    }

    pub(super) fn high_watermark_to_store(&self) -> Position {
        let state = self.state.lock();
        state.stored_high_watermark.unwrap_or(state.high_watermark)
    }

    /// Raises the high watermark as far as `limit` and the durable end allow, and returns it if it has moved.
    pub fn raise_high_watermark(&self, limit: Offset) -> Option<Offset> {
        let mut state = self.state.lock();
        let limit = limit.min(state.durable_end.offset);
        let passed = state.boundaries.partition_point(|boundary| boundary.offset <= limit);
        let reached = state.boundaries.drain(..passed).next_back()?;
        state.high_watermark = reached;
        state.transactions.settle(reached.offset);
        if state.boundaries.is_empty() {
            state.boundaries.shrink_to(64);
        }
        Some(state.high_watermark.offset)
    }

    /// The epoch that wrote the last batch, and the offset after it.
    pub fn last_epoch_and_end(&self) -> (Option<LeaderEpoch>, Offset) {
        let state = self.state.lock();
        (state.epochs.at(state.end().offset), state.end().offset)
    }

    /// Whether the log has a directory, or anything in a checkpoint, or will have.
    pub fn exists(&self) -> bool {
        self.dir.is_created() || self.state.lock().end().offset > Offset(0)
    }

    /// The round that commits everything appended so far.
    pub(super) fn last_round(&self) -> u64 {
        self.state.lock().last_round
    }

    pub fn damage(&self) -> Option<Arc<Damage>> {
        self.state.lock().damage.clone()
    }

    pub fn is_deleted(&self) -> bool {
        self.dir.is_deleted()
    }

    /// The epoch that wrote `offset`, if the log holds it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let state = self.state.lock();
        state.epochs.at(offset).filter(|_| offset < state.end().offset)
    }

    /// The greatest epoch not above `epoch`, and the offset at which it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let state = self.state.lock();
        state.epochs.end_of(epoch, state.end().offset)
    }

    /// Sets the one function that is called, with no lock of this log held, when the durable end moves or the
    /// log goes offline or is deleted.
    pub fn observe(&self, observer: impl Fn() + Send + Sync + 'static) {
        assert!(self.observer.set(Box::new(observer)).is_ok(), "a log has one owner");
    }

    pub(super) fn changed(&self) {
        self.observer.get().inspect(|observer| observer());
    }

    pub(super) fn push_segment(&self, state: &mut LogState, summary: Summary, checkpointed: bool) {
        let files = SegmentFiles::new(self.dir.clone(), self.cache.clone(), summary.base_offset, checkpointed);
        state.segments.push(Segment::new(summary, files, state.end().bytes));
        state.is_sealed = false;
    }

    /// For a segment that compaction is about to write.
    pub(super) fn staged_files(&self, summary: &Summary) -> Arc<SegmentFiles> {
        let files = SegmentFiles::new(self.dir.clone(), self.cache.clone(), summary.base_offset, true);
        files.stage(summary.revision);
        files
    }

    pub(super) fn check_writable(&self, state: &LogState) -> Result<(), AppendError> {
        match &state.damage {
            _ if self.is_deleted() => Err(AppendError::Deleted),
            Some(damage) => Err(AppendError::Offline(damage.clone())),
            None if state.truncating => Err(AppendError::Misplaced),
            None => Ok(()),
        }
    }

    /// Stores a stamped batch, without ever opening or creating a file.
    pub(super) fn store(
        &self,
        state: &mut LogState,
        batch: &ValidBatch,
        options: &LogOptions,
        write_buffer_bytes: usize,
        now: Timestamp,
    ) -> io::Result<Stored> {
        let header = &batch.header;
        if state.is_sealed
            || !state.segments.last().is_some_and(|active| active.summary.has_room_for(header, options, now))
        {
            self.push_segment(state, Summary::empty(header.base_offset(), options.index_interval_bytes), false);
        }
        let active = state.segments.last_mut().expect("one was just added if there was none");
        let place = Place { segment: active.summary.base_offset, position: active.summary.size };
        // Copying a batch that fills an eighth of the buffer costs more than the write that it saves.
        let worth_a_write =
            header.size() >= write_buffer_bytes / 8 || active.buffer.len() + header.size() > write_buffer_bytes;
        let file = worth_a_write.then(|| active.files.if_open(Part::Log)).flatten();
        active.append(batch, file.as_deref())?;
        let file = file.map(|file| (active.files.clone(), file));
        state.observe(header, &batch.body, now);
        state.push_boundary();
        Ok(Stored { place, wants_file: worth_a_write && file.is_none(), file })
    }

    /// Writes out what is only in memory, in the segments that start before `end`. Returns holding the lock,
    /// so that this is still true.
    pub(super) fn flush(&self, end: Offset) -> io::Result<MutexGuard<'_, LogState>> {
        // One segment at a time, so that few files are open however many segments there are.
        let (mut base_offset, mut opened) = (Offset(0), <[Option<Arc<dyn File>>; 3]>::default());
        loop {
            let mut state = self.state.lock();
            let unsynced = state.unsynced();
            let done = unsynced.partition_point(|segment| segment.summary.base_offset < base_offset);
            let mut unwritten = None;
            for segment in unsynced[done..].iter_mut().take_while(|segment| segment.summary.base_offset < end) {
                if mem::replace(&mut base_offset, segment.summary.base_offset) != base_offset {
                    opened = Default::default();
                }
                for (part, file) in Part::ALL.into_iter().zip(&opened) {
                    file.as_ref().map_or(Ok(()), |file| segment.flush(part, &**file))?;
                }
                if let Some(part) = Part::ALL.into_iter().find(|&part| segment.is_unwritten(part)) {
                    unwritten = Some((segment.files.clone(), part));
                    break;
                }
                segment.buffer.shrink_to_fit();
            }
            let Some((files, part)) = unwritten else { return Ok(state) };
            // Appends go on while files are created.
            drop(state);
            files.create()?;
            opened[part as usize] = Some(files.open(part, Open::Create)?);
        }
    }

    /// Writes out what has been appended so far. Later appends queue the log again.
    pub(super) fn write_behind(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.queued = false;
        let end = state.end().offset;
        drop(state);
        self.flush(end).map(drop)
    }

    /// The log's state for a checkpoint, which holds once `unsynced` is synced. The chores are for after it.
    pub(super) fn snapshot(
        &self,
        expire_producers_before: Timestamp,
        unsynced: &mut Unsynced,
        chores: &mut Vec<Chore>,
    ) -> io::Result<Arc<LogSnapshot>> {
        if let Some(unchanged) = &self.state.lock().snapshot {
            return Ok(unchanged.clone());
        }
        let mut state = self.flush(Offset(i64::MAX))?;
        for segment in state.unsynced() {
            segment.unsynced = false;
            let used = Part::ALL.into_iter().zip(segment.summary.file_sizes()).filter(|&(_, size)| size > 0);
            unsynced.paths.extend(used.map(|(part, _)| segment.files.path(part)));
            unsynced.add_names_of(&segment.files);
        }
        let LogState { producers, transactions, .. } = &mut *state;
        producers.expire(expire_producers_before, |producer| transactions.open_of(producer).is_some());
        chores.append(&mut state.chores);
        let snapshot = LogSnapshot {
            segments: state.segments.iter().map(|segment| segment.summary.clone()).collect(),
            epochs: state.epochs.clone(),
            producers: state.producers.clone(),
            damaged_segment: state.damaged_segment,
            committed: Place::default(),
            origin: state.origin,
            start: state.start,
            transactions: state.transactions.clone(),
            cleaning: state.cleaning.clone(),
        };
        Ok(state.snapshot.insert(Arc::new(snapshot)).clone())
    }

    /// Stops all reads and writes, and reports why. The files stay as they are.
    pub(super) fn take_offline(&self, segment: Option<Offset>, damage: Arc<Damage>) {
        let mut state = self.state.lock();
        if state.damage.is_none() {
            tracing::error!("partition {} is offline: {damage}", self.dir.name());
            (state.damage, state.damaged_segment, state.snapshot) = (Some(damage), segment, None);
            self.cache.has_met_damage.store(true, Ordering::Release);
            drop(state);
            self.changed();
        }
    }
}
