//! Takes a checkpoint: syncs what has changed, records it, and then removes the files that nothing names any more.

use std::io;
use std::mem;
use std::path::PathBuf;

use parking_lot::MutexGuard;

use super::backlog::Job;
use super::checkpoint::Checkpoint;
use super::error::StorageFailed;
use super::files::Unsynced;
use super::options::Durability;
use super::store::{Storage, unless_deleted};
use super::{journal, layout};
use crate::types::Timestamp;

impl Storage {
    /// Syncs the segments, so that the journal so far can be recycled.
    pub fn checkpoint(&self, now: Timestamp) -> Result<(), StorageFailed> {
        self.guarded(|| match self.checkpointing.lock() {
            is_closed if *is_closed => Ok(()),
            mut is_closed => self.write_checkpoint(&mut is_closed, now, false),
        })
    }

    /// The last checkpoint, after which no journal is needed. Appends must have ceased.
    pub fn close(&self, now: Timestamp) -> Result<(), StorageFailed> {
        self.commit()?;
        self.guarded(|| {
            self.write_checkpoint(&mut self.checkpointing.lock(), now, true)?;
            (0..2).try_for_each(|turn| self.disk.remove(&journal::path(self.root(), turn)))
        })
    }

    pub(super) fn write_checkpoint(
        &self,
        is_closed: &mut MutexGuard<'_, bool>,
        now: Timestamp,
        last: bool,
    ) -> io::Result<()> {
        **is_closed = last;
        // First, so that every batch of the old generation is in the snapshots.
        let generation = self.commits.writer.lock().journal.next_generation();
        self.commits.queue.lock().backlog.begin(Job::Checkpoint);

        let mut removable = self.directories.lock();
        let (live, mut chores) = (self.live_logs(), Vec::new());
        self.free_names(&mut removable)?;
        let expired_before = Timestamp(now.0.saturating_sub(self.options.producer_expiration_ms));
        let (mut logs, mut high_watermarks, mut unsynced) = (Vec::new(), Vec::new(), Unsynced::default());
        for log in live {
            // First, so that it is not past the snapshot.
            let high_watermark = log.high_watermark_to_store();
            let snapshot = unless_deleted(&log, || log.snapshot(expired_before, &mut unsynced, &mut chores))?;
            if let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.is_empty()) {
                logs.push((log.id(), snapshot));
                high_watermarks.push(high_watermark);
            }
        }
        let mut deleted = mem::take(&mut *removable);
        deleted.append(&mut self.logs.lock().replaced);
        drop(removable);
        unsynced.sync(&*self.disk)?;

        // A commit may have taken the error that our sync would have seen. It reports it before it unlocks.
        drop(self.commits.writer.lock());
        self.commits.check().map_err(io::Error::other)?;
        let (generation, durability) = ((!last).then_some(generation), self.options.durability);
        Checkpoint { generation, durability, logs, high_watermarks, journal_has_room: durability == Durability::Disk }
            .save(&*self.disk, self.root())?;
        self.commits.finish(self.commits.queue.lock(), Job::Checkpoint);
        for chore in chores {
            let directories = self.directories.lock();
            let freed_after_unlocking = chore.run()?;
            drop((directories, freed_after_unlocking));
        }
        deleted.iter().try_for_each(|dir| self.disk.remove(dir))
    }

    /// Renames the directories of deleted logs. Callers list the logs that they will write first: a log that
    /// reuses a name is younger than the deletion that frees it.
    pub(super) fn free_names(&self, removable: &mut Vec<PathBuf>) -> io::Result<()> {
        let retired = mem::take(&mut self.logs.lock().retired);
        let before = removable.len();
        for log in retired.iter().filter(|log| log.dir.is_created()) {
            // Otherwise the thread that drops the log last, which may be any, would wait for its blocks to be freed.
            let files = Vec::from_iter(log.state.lock().segments.iter().map(|segment| segment.files.clone()));
            files.iter().for_each(|files| files.close());
            match layout::move_aside(&*self.disk, &log.dir.path, layout::DELETED) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                moved => removable.push(moved?),
            }
        }
        if removable.len() > before { self.disk.sync(&[self.root().to_owned()]) } else { Ok(()) }
    }
}
