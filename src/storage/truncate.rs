//! Cuts logs back, when a replica has records that its leader lacks or is no longer wanted.
//!
//! The log is rewound in memory, a checkpoint records that and retires the journal, and only then are the files cut.
//! After a crash in between, recovery takes the old tail in again, and it is cut anew.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::error::{ReadError, StorageFailed};
use super::files::{Part, SegmentFiles};
use super::log::{Log, LogState};
use super::position::Position;
use super::reader::Reader;
use super::store::{Storage, unless_deleted};
use super::transactions::Transactions;
use crate::disk::{Open, Wait};
use crate::record::Marker;
use crate::types::{Offset, Timestamp};

const SCAN_STEP_BYTES: usize = 1 << 20;

/// What a cut leaves of a log.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// The batches before the one that holds this offset.
    Before(Offset),
    /// It starts anew, at this offset.
    Nothing(Offset),
}

impl Storage {
    /// Cuts each log. The caller keeps appends away meanwhile. A log is left
    /// as it is while a reader holds bytes that would go, and a log cut to nothing loses its directory.
    pub fn truncate(&self, cuts: &[(Arc<Log>, Keep)], now: Timestamp) -> Result<(), StorageFailed> {
        // No round may be left to move a durable end past the cut.
        self.commit()?;
        self.guarded(|| {
            let mut is_closed = self.checkpointing.lock();
            if *is_closed {
                return Ok(());
            }
            let mut rewound = Vec::new();
            let mut removable = self.directories.lock();
            self.free_names(&mut removable)?;
            for (log, keep) in cuts {
                let is_damaged = log.damage().is_some();
                let dropped = unless_deleted(log, || match log.rewind(*keep) {
                    Err(ReadError::Io(error)) => Err(error),
                    // Damage has taken the log offline, and it can only be dropped whole.
                    other => Ok(other.ok().flatten()),
                })?;
                // Before the checkpoint, or recovery would cut these files as a torn tail.
                if is_damaged && log.damage().is_none() {
                    let kept = unless_deleted(log, || log.dir.set_aside())?.flatten();
                    self.disk.sync(&[self.root().to_owned()])?;
                    kept.into_iter().for_each(|path| self.note_set_aside(log, path));
                }
                rewound.extend(dropped.flatten().map(|dropped| (log, dropped)));
            }
            drop(removable);
            if rewound.is_empty() {
                return Ok(());
            }
            self.write_checkpoint(&mut is_closed, now, false)?;

            let (_directories, mut paths) = (self.directories.lock(), Vec::new());
            for (log, dropped) in &rewound {
                unless_deleted(log, || log.cut_files(dropped, &mut paths))?;
            }
            paths.dedup();
            self.disk.sync(&paths)?;
            rewound.iter().for_each(|(log, ..)| log.state.lock().truncating = false);
            Ok(())
        })
    }
}

impl Log {
    /// Cuts the log in memory, and returns the segments that went whole.
    fn rewind(&self, keep: Keep) -> Result<Option<Vec<Arc<SegmentFiles>>>, ReadError> {
        let state = self.flush(Offset(i64::MAX))?;
        let (origin, end, mut transactions) = (state.origin, state.end(), state.transactions.clone());
        drop(state);
        let (mut cut, restart) = match keep {
            Keep::Before(offset) => (offset, offset),
            Keep::Nothing(offset) => (origin.offset, offset),
        };
        let mut first_cut_batches = BTreeMap::new();
        if cut > origin.offset {
            self.each_batch(cut, end, SCAN_STEP_BYTES, |batch| {
                cut = cut.min(batch.header.base_offset());
                let claim = batch.header.sequenced().filter(|_| !batch.header.is_control());
                claim.map(|first| first_cut_batches.entry(first.producer.id).or_insert(first));
                Ok(true)
            })?;
            if cut >= end.offset {
                return Ok(None);
            }
            if !transactions.rewind(cut) {
                transactions = self.scan_transactions(origin, cut, end)?;
            }
        }
        let state = self.state.lock();
        let kept = state.segments.partition_point(|segment| segment.summary.base_offset < cut);
        let reader = state.segments[..kept].last().map(|last| self.reader(last, Wait::Allowed));
        drop(state);
        let summary = reader.map(|reader: Reader| self.settle(&reader, reader.summary_before(cut))).transpose()?;

        let mut state = self.state.lock();
        if self.pins.uncommitted.is_held() || (cut < state.high_watermark.offset && self.pins.committed.is_held()) {
            return Ok(None);
        }
        // The high watermark has gone on settling them meanwhile, which `settle_end` makes up for.
        let dropped = state.segments.drain(kept..).map(|segment| segment.files).collect();
        if let Some((last, summary)) = state.segments.last_mut().zip(summary) {
            last.summary = summary;
            state.epochs.truncate(cut);
            state.cleaning.rewind(cut);
            (state.transactions, state.is_sealed) = (transactions, false);
            (state.start, state.rewritten_to) = (state.start.min(cut), state.rewritten_to.min(cut));
            first_cut_batches.into_values().for_each(|first| state.producers.rewind(first, cut));
        } else {
            let start = if let Keep::Before(_) = keep { cut } else { restart };
            let (origin, chores) =
                (Position { offset: start, ..Position::default() }, std::mem::take(&mut state.chores));
            let LogState { last_round, queued, cuts, .. } = *state;
            *state = LogState {
                last_round,
                queued,
                cuts,
                chores,
                origin,
                start,
                high_watermark: origin,
                ..LogState::default()
            };
        }
        let high_watermark = state.high_watermark;
        state.settle_end(high_watermark);
        (state.snapshot, state.truncating, state.cuts) = (None, true, state.cuts + 1);
        Ok(Some(dropped))
    }

    /// The transactions as they were when the log ended at `cut`. Only an unclean election calls for this.
    fn scan_transactions(&self, mut at: Position, cut: Offset, end: Position) -> Result<Transactions, ReadError> {
        let mut transactions = Transactions::default();
        self.each_batch(at.offset, end, SCAN_STEP_BYTES, |batch| {
            if at.offset < cut {
                transactions.observe(&batch.header, Marker::of(&batch.header, batch.body()).as_ref(), at);
                at = Position { offset: batch.header.next_offset(), bytes: at.bytes + batch.header.size() as u64 };
            }
            Ok(at.offset < cut)
        })?;
        Ok(transactions)
    }

    /// Makes the files match the rewound log, and lists what must then be synced.
    fn cut_files(&self, dropped: &[Arc<SegmentFiles>], paths: &mut Vec<std::path::PathBuf>) -> io::Result<()> {
        let last = self.state.lock().segments.last().map(|last| (last.files.clone(), last.summary.file_sizes()));
        let Some((files, sizes)) = last else {
            paths.extend(self.dir.path.parent().map(ToOwned::to_owned));
            return self.dir.remove();
        };
        for (part, size) in Part::ALL.into_iter().zip(sizes) {
            dropped.iter().try_for_each(|files| self.dir.disk.remove(&files.path(part)))?;
            files.open(part, Open::Create)?.truncate(size)?;
            paths.push(files.path(part));
        }
        paths.push(self.dir.path.clone());
        Ok(())
    }
}
