//! Stages the segments of a salvaged log, and works out its state for the checkpoint.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::findings::{MAX_SEGMENT_OFFSETS, Outcome, Salvage, Stretch};
use super::stored::{StoredLogs, install};
use crate::disk::{Disk, File, Open, Wait};
use crate::record::{Header, Marker, ValidBatch};
use crate::storage::checkpoint::LogSnapshot;
use crate::storage::files::Part;
use crate::storage::layout;
use crate::storage::position::Position;
use crate::storage::restore::Evidence;
use crate::storage::segment::Summary;
use crate::types::{LeaderEpoch, Offset, Timestamp};

const WRITE_BYTES: usize = 1 << 20;
/// For a log that no checkpoint knows. It is Kafka's default.
const INDEX_INTERVAL_BYTES: u64 = 4096;

/// A segment that is being written.
struct Staged {
    summary: Summary,
    files: Vec<Arc<dyn File>>,
    buffer: Vec<u8>,
}

impl Staged {
    fn write(&mut self) -> io::Result<()> {
        let position = self.summary.size - self.buffer.len() as u64;
        self.files[Part::Log as usize].write_at(position, &[&self.buffer]).map(|()| self.buffer.clear())
    }
}

struct Rewriter<'a> {
    salvage: &'a Salvage,
    old: &'a LogSnapshot,
    new: LogSnapshot,
    end: Position,
    /// The latest time of a batch, which new markers take so that retention does not change.
    time: Timestamp,
    staged: Option<Staged>,
    unsynced: Vec<PathBuf>,
}

impl Salvage {
    /// Returns the log as it is with the staged files, which are durable, and its end. The old files are untouched.
    pub(super) fn stage(&self) -> io::Result<(LogSnapshot, Position)> {
        let (dir, old) = (&self.log.dir, &*self.log.evidence.snapshot);
        if dir.is_created() { dir.adopt(self.log.is_labelled, false) } else { dir.create() }?;
        // Producers keep their sequences, though some of those batches are gone. Transactions follow the new batches.
        let (segments, transactions, damaged_segment, committed) = Default::default();
        let new = LogSnapshot { segments, transactions, damaged_segment, committed, ..old.clone() };
        let (end, time, staged, unsynced) = (old.origin, Timestamp::NONE, None, Vec::new());
        let mut out = Rewriter { salvage: self, old, new, end, time, staged, unsynced };
        for segment in &self.segments {
            let file = self.log.segment(segment.base_offset)?;
            if let Some((path, (original, size))) = segment.original.as_ref().zip(file.original()) {
                copy(&*dir.disk, original, size, path)?;
                out.unsynced.push(path.clone());
            }
            for stretch in &segment.stretches {
                match stretch {
                    Stretch::Intact(run) => run.each_batch(&file, |batch| {
                        if !segment.is_unchanged {
                            out.write(&batch.header, batch.body())?;
                        }
                        out.observe(&batch.header, batch.body());
                        Ok(())
                    })?,
                    Stretch::Lost(gap) => out.fill(gap.offsets.clone())?,
                }
            }
            out.close_segment()?;
            out.new.segments.extend(old.segment(segment.base_offset).filter(|_| segment.is_unchanged).cloned());
        }
        // The journal's entries must lie before the log's end, or a start would write them over the new segments. One
        // more segment sees to that.
        let is_journal_ahead = self.log.evidence.entries.iter().any(|entry| entry.end() > out.new.end());
        let last_marker = self.endings.iter().filter_map(|ending| ending.marker_offset).max();
        let end = out.end.offset + i64::from(is_journal_ahead);
        out.fill(out.end.offset..last_marker.map_or(end, |marker| end.max(marker + 1)))?;
        out.close_segment()?;
        dir.unsynced_names(&mut out.unsynced);
        dir.disk.sync(&out.unsynced)?;
        Ok((out.new, out.end))
    }
}

fn copy(disk: &dyn Disk, from: &dyn File, size: u64, to: &Path) -> io::Result<()> {
    let to = create(disk, to)?;
    (0..size).step_by(WRITE_BYTES).try_for_each(|position| {
        to.write_at(position, &[&from.view(position..size.min(position + WRITE_BYTES as u64), Wait::Allowed)?])
    })
}

/// An interrupted attempt may have left one.
fn create(disk: &dyn Disk, path: &Path) -> io::Result<Arc<dyn File>> {
    disk.remove(path).and_then(|()| disk.open(path, Open::Create))
}

impl Rewriter<'_> {
    /// Stands in for lost offsets, with the markers that belong there and empty batches around them.
    fn fill(&mut self, offsets: Range<Offset>) -> io::Result<()> {
        let endings = &self.salvage.endings;
        while self.end.offset < offsets.end {
            let offset = self.end.offset;
            let next = endings.get(endings.partition_point(|ending| ending.marker_offset < Some(offset)));
            let epoch = self.new.epochs.at(offset).unwrap_or(LeaderEpoch(0));
            let batch = match next {
                Some(ending) if ending.marker_offset == Some(offset) => {
                    let commits = ending.outcome == Outcome::Committed;
                    let mut batch =
                        Marker { producer: ending.producer, commits, coordinator_epoch: 0 }.batch(self.time);
                    batch.header.stamp(offset, epoch);
                    batch
                }
                // Each epoch keeps a batch, from which a new replica learns where it began.
                _ => {
                    let (_, epoch_end) = self.new.epochs.end_of(epoch, offsets.end);
                    let ends = [epoch_end, offset + MAX_SEGMENT_OFFSETS].into_iter();
                    let end = ends.chain(next.and_then(|it| it.marker_offset)).filter(|end| *end > offset);
                    ValidBatch::filler(offset..end.fold(offsets.end, Offset::min), epoch)
                }
            };
            self.write(&batch.header, &batch.body)?;
            self.observe(&batch.header, &batch.body);
        }
        Ok(())
    }

    fn observe(&mut self, header: &Header, body: &[u8]) {
        let (new, marker) = (&mut self.new, Marker::of(header, body));
        if header.base_offset() >= self.old.end_offset() {
            new.epochs.observe(header.leader_epoch(), header.base_offset());
            new.producers.observe(header, marker.as_ref(), self.salvage.log.now);
        }
        new.transactions.observe(header, marker.as_ref(), self.end);
        new.transactions.settle(header.next_offset());
        self.end = Position { offset: header.next_offset(), bytes: self.end.bytes + header.size() as u64 };
        self.time = self.time.max(header.max_timestamp());
    }

    fn write(&mut self, header: &Header, body: &[u8]) -> io::Result<()> {
        if self.staged.as_ref().is_some_and(|it| header.next_offset() - it.summary.base_offset > MAX_SEGMENT_OFFSETS) {
            self.close_segment()?;
        }
        let staged = match self.staged.take() {
            Some(staged) => staged,
            None => self.open_segment()?,
        };
        let staged = self.staged.insert(staged);
        staged.summary.observe(header);
        staged.buffer.extend_from_slice(header.as_bytes());
        staged.buffer.extend_from_slice(body);
        // A replica that ends before this may need a tombstone or a marker that is gone, so it starts over.
        if header.is_compacted() {
            self.new.cleaning.purged_to = self.new.cleaning.purged_to.max(header.next_offset());
        }
        if staged.buffer.len() >= WRITE_BYTES { staged.write() } else { Ok(()) }
    }

    fn open_segment(&mut self) -> io::Result<Staged> {
        let (log, base_offset) = (&self.salvage.log, self.end.offset);
        let interval = self.old.segments.last().map_or(INDEX_INTERVAL_BYTES, |last| last.indexes.interval_bytes);
        let (created_at, modified_at) =
            self.old.segment(base_offset).map_or((log.now, log.now), |old| (old.created_at, old.modified_at));
        let revision = log.next_revision(base_offset);
        let summary = Summary { revision, created_at, modified_at, ..Summary::empty(base_offset, interval) };
        let paths = Part::ALL.map(|part| layout::staged(log.dir.segment_file(base_offset, part.extension()), revision));
        let files = paths.iter().map(|path| create(&*log.dir.disk, path)).collect::<io::Result<_>>()?;
        self.unsynced.extend(paths);
        Ok(Staged { summary, files, buffer: Vec::new() })
    }

    fn close_segment(&mut self) -> io::Result<()> {
        let Some(mut staged) = self.staged.take() else { return Ok(()) };
        staged.write()?;
        staged.summary.indexes.offsets.flush(&*staged.files[Part::Index as usize])?;
        staged.summary.indexes.times.flush(&*staged.files[Part::TimeIndex as usize])?;
        self.new.segments.push(staged.summary);
        Ok(())
    }
}

impl StoredLogs {
    /// Replaces a damaged log. A crash leaves the old one or the new.
    pub fn salvage(&mut self, salvage: Salvage) -> io::Result<()> {
        let (snapshot, end) = salvage.stage()?;
        let (dir, snapshot) = (&salvage.log.dir, Arc::new(snapshot));
        let checkpoint = self.checkpoint.as_mut().ok_or(io::ErrorKind::NotFound)?;
        checkpoint.set(dir.id, snapshot.clone(), end);
        checkpoint.save(&*self.disk, &self.root)?;
        let evidence = Evidence { snapshot, high_watermark: end, ..Evidence::default() };
        install(dir, &evidence, self.now)?;
        self.evidence.insert(dir.id, evidence);
        Ok(())
    }
}
