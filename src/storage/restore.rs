//! Recovers one log: replays its journal entries, scans what no checkpoint covers, and cuts a torn tail.
//!
//! Bytes that were committed are never cut. If they are wrong or gone, the log stays offline.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::checkpoint::{LogSnapshot, Place};
use super::error::{Damage, ReadError};
use super::files::{Part, Unsynced};
use super::journal::Entry;
use super::layout::{self, LogDir};
use super::log::{Log, LogState};
use super::position::Position;
use super::scan::{self, Invalid};
use super::segment::{Segment, Summary};
use crate::disk::{Disk, File, Open, Wait};
use crate::types::{Offset, Timestamp};

/// Start-up checks checkpointed segments while they fit in this much, so that a small node reports damage
/// at once and a large one still starts at once. The rest is checked as it is read.
const VERIFY_BYTES: u64 = 32 << 20;

/// What the checkpoint and the journal say about one log.
#[derive(Clone, Default)]
pub struct Evidence {
    pub snapshot: Arc<LogSnapshot>,
    /// Those past the snapshot, in order.
    pub entries: Vec<Entry>,
    /// The log is known to have been durable up to here.
    pub committed: Place,
    pub high_watermark: Position,
}

impl Evidence {
    /// Whether the log's directory was synced under its name, and holds data that the journal does not.
    pub fn relies_on_directory(&self) -> bool {
        self.snapshot.has_files() || self.entries.iter().any(|entry| entry.bytes.is_none())
    }
}

/// The size of each of a segment's files, by base offset and [`Part`].
type Sizes = BTreeMap<Offset, [Option<u64>; 3]>;

pub struct Restorer {
    now: Timestamp,
    verify_bytes_left: u64,
    unsynced: Unsynced,
}

impl Restorer {
    pub fn new(now: Timestamp) -> Restorer {
        Restorer { now, verify_bytes_left: VERIFY_BYTES, unsynced: Unsynced::default() }
    }

    /// Syncs what was cut or removed. The checkpoint that follows syncs what was added.
    pub fn finish(self, disk: &dyn Disk) -> io::Result<()> {
        self.unsynced.sync(disk)
    }

    pub fn restore(&mut self, log: &Log, evidence: Evidence, index_interval_bytes: u64) -> io::Result<()> {
        let Evidence { snapshot, entries, committed, high_watermark } = evidence;
        self.finish_chores(&log.dir, &snapshot)?;
        replay(&log.dir, &entries)?;
        let sizes = if log.dir.is_created() { list(&log.dir)? } else { Sizes::new() };

        let mut state = LogState::without_segments(&snapshot);
        snapshot.segments.iter().for_each(|summary| log.push_segment(&mut state, summary.clone(), true));
        let recovered = state
            .segments
            .iter()
            .rev()
            .try_for_each(|segment| self.check(segment, &sizes, snapshot.damaged_segment))
            .and_then(|()| self.extend(log, &mut state, &sizes, committed, index_interval_bytes));
        match recovered {
            Ok(()) => {
                state.settle_end(high_watermark);
                *log.state.lock() = state;
            }
            Err(ReadError::Offline(damage)) => {
                // The journal is about to be recycled, so what was replayed must last until a repair.
                self.unsynced.paths.extend(sizes.keys().map(|&base| log.dir.segment_file(base, layout::LOG)));
                log.dir.unsynced_names(&mut self.unsynced.paths);
                let name = damage.path.file_name().and_then(|name| layout::segment_file_name(name.to_str()?));
                let damaged_segment = name.map(|(base_offset, _)| base_offset);
                log.take_offline(damaged_segment, damage);
                let kept = LogSnapshot { committed, damaged_segment, ..Arc::unwrap_or_clone(snapshot) };
                let mut state = log.state.lock();
                (state.snapshot, state.stored_high_watermark) = (Some(Arc::new(kept)), Some(high_watermark));
            }
            Err(ReadError::Io(error)) => return Err(error),
            Err(other) => return Err(io::Error::other(other)),
        }
        Ok(())
    }

    /// Installs the staged files that the checkpoint names, and removes the others and the segments that it has dropped.
    pub fn finish_chores(&mut self, dir: &LogDir, snapshot: &LogSnapshot) -> io::Result<()> {
        let end = snapshot.end_offset();
        for entry in if dir.is_created() { dir.disk.list(&dir.path)? } else { Vec::new() } {
            let (name, revision) = layout::split_revision(&entry.name);
            let Some((base_offset, _)) = layout::segment_file_name(name) else { continue };
            match (snapshot.segment(base_offset), revision) {
                (Some(summary), Some(revision)) if revision == summary.revision => {
                    dir.disk.rename(&dir.path.join(&entry.name), &dir.path.join(name))?;
                }
                (Some(_), None) => continue,
                (None, None) if base_offset >= end => continue,
                _ => dir.disk.remove(&dir.path.join(&entry.name))?,
            }
            self.unsynced.paths.push(dir.path.clone());
        }
        Ok(())
    }

    /// Checks that a checkpointed segment is still there.
    fn check(&mut self, segment: &Segment, sizes: &Sizes, damaged_before: Option<Offset>) -> Result<(), ReadError> {
        let Segment { summary, files, .. } = segment;
        let [log, offsets, times] = sizes.get(&summary.base_offset).copied().unwrap_or_default();
        match log {
            None => Err(Invalid::new(0, "the file is missing").damage(files))?,
            Some(size) if size < summary.size => {
                Err(Invalid::new(size, format!("the file ends here, but had {} bytes", summary.size)).damage(files))?
            }
            Some(_) => {}
        }
        if offsets < Some(summary.indexes.offsets.size()) || times < Some(summary.indexes.times.size()) {
            scan::check_indexes(files, summary, summary.size, Wait::Allowed)?;
        }
        let left = self.verify_bytes_left.checked_sub(summary.size);
        if left.is_some() || damaged_before == Some(summary.base_offset) {
            self.verify_bytes_left = left.unwrap_or(0);
            scan::verify(files, summary.size, summary.indexes.interval_bytes)?;
            files.trust.lock().add(0..summary.size);
        }
        Ok(())
    }

    /// Takes in the valid batches past the checkpoint, and removes all after them.
    fn extend(
        &mut self,
        log: &Log,
        state: &mut LogState,
        sizes: &Sizes,
        committed: Place,
        interval_bytes: u64,
    ) -> Result<(), ReadError> {
        let dir = &log.dir;
        let mut stop = state.segments.last().map_or(Place { segment: state.origin.offset, position: 0 }, |last| {
            Place { segment: last.summary.base_offset, position: last.summary.size }
        });
        let mut cause = None;
        while let Some(&[Some(size), ..]) = sizes.get(&stop.segment) {
            if size > stop.position {
                let file = dir.disk.open(&dir.segment_file(stop.segment, layout::LOG), Open::Existing)?;
                let uncommitted = stop.max(committed);
                let scanned = scan::scan(&*file, stop.position..size, state.end().offset, |batch| {
                    if stop.position == 0 {
                        log.push_segment(state, Summary::empty(stop.segment, interval_bytes), false);
                    }
                    state.observe(&batch.header, batch.body(), self.now);
                    stop.position += batch.header.size() as u64;
                })?;
                cause = scanned.err().map(|invalid| invalid.cause);
                if uncommitted < stop {
                    rewrite(&*file, uncommitted.position..stop.position)?;
                }
            }
            let next = state.end().offset;
            if cause.is_some() || next == stop.segment || !matches!(sizes.get(&next), Some([Some(_), ..])) {
                break;
            }
            stop = Place { segment: next, position: 0 };
        }
        let path = dir.segment_file(stop.segment, layout::LOG);
        if stop < committed {
            let cause = cause.unwrap_or_else(|| "the committed batches that follow are missing".to_owned());
            return Err(Damage { path, position: stop.position, cause }.into());
        }

        let mut cut_bytes = 0;
        for (&base_offset, sizes) in sizes.range(stop.segment..) {
            let keep = if base_offset == stop.segment { stop.position } else { 0 };
            cut_bytes += sizes[Part::Log as usize].unwrap_or(0) - keep;
            if keep == 0 {
                Part::ALL
                    .iter()
                    .try_for_each(|part| dir.disk.remove(&dir.segment_file(base_offset, part.extension())))?;
                self.unsynced.paths.push(dir.path.clone());
            } else if sizes[Part::Log as usize] > Some(keep) {
                dir.disk.open(&path, Open::Existing)?.truncate(keep)?;
                self.unsynced.paths.push(path.clone());
            }
        }
        if cut_bytes > 0 {
            tracing::warn!(
                "cut a torn tail of {cut_bytes} bytes from {}, which now ends at offset {}",
                dir.name(),
                state.end().offset
            );
        }
        state.segments.iter().try_for_each(|segment| trim_indexes(segment, sizes))?;
        Ok(())
    }
}

/// Cuts what the index files hold beyond the entries that the segment has now.
fn trim_indexes(Segment { summary, files, .. }: &Segment, sizes: &Sizes) -> io::Result<()> {
    files.create()?;
    for (part, index) in [(Part::Index, &summary.indexes.offsets), (Part::TimeIndex, &summary.indexes.times)] {
        if sizes.get(&summary.base_offset).and_then(|sizes| sizes[part as usize]) > Some(index.size()) {
            files.open(part, Open::Existing)?.truncate(index.size())?;
        }
    }
    Ok(())
}

/// Writes bytes over themselves. After a failed sync, Linux keeps them cached but will never write them back.
fn rewrite(file: &dyn File, range: Range<u64>) -> io::Result<()> {
    const CHUNK_BYTES: u64 = 1 << 20;
    range.clone().step_by(CHUNK_BYTES as usize).try_for_each(|position| {
        let copy = file.view(position..range.end.min(position + CHUNK_BYTES), Wait::Allowed)?.to_vec();
        file.write_at(position, &[&copy])
    })
}

/// Writes each entry's bytes to its place. Doing so twice is harmless.
fn replay(dir: &LogDir, entries: &[Entry]) -> io::Result<()> {
    for entries in entries.chunk_by(|a, b| a.place.segment == b.place.segment) {
        if entries.iter().all(|entry| entry.bytes.is_none()) {
            continue;
        }
        dir.create()?;
        let file = dir.disk.open(&dir.segment_file(entries[0].place.segment, layout::LOG), Open::Create)?;
        for run in entries.chunk_by(|a, b| a.end() == b.place && a.bytes.is_some() && b.bytes.is_some()) {
            let parts: Vec<&[u8]> = run.iter().filter_map(|entry| entry.bytes.as_deref()).collect();
            file.write_at(run[0].place.position, &parts)?;
        }
    }
    Ok(())
}

fn list(dir: &LogDir) -> io::Result<Sizes> {
    let mut sizes = Sizes::new();
    for entry in dir.disk.list(&dir.path)? {
        let Some((base_offset, extension)) = layout::segment_file_name(&entry.name) else { continue };
        for part in Part::ALL.into_iter().filter(|part| part.extension() == extension) {
            sizes.entry(base_offset).or_default()[part as usize] = Some(entry.size);
        }
    }
    Ok(sizes)
}
