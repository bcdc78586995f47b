//! Writes the segment that is to replace a run of others, and puts it in their place.

use std::io;
use std::sync::Arc;

use super::plan::Plan;
use crate::disk::{File, Open, Space};
use crate::record::{Header, ValidBatch};
use crate::storage::files::{Chore, Part, SegmentFiles};
use crate::storage::log::Log;
use crate::storage::segment::{Segment, Summary};
use crate::storage::store::Storage;
use crate::types::{LeaderEpoch, Offset};

const WRITE_BYTES: usize = 1 << 20;
/// Written back in steps, so that a commit's sync never queues behind a whole segment.
const SYNC_BYTES: u64 = 16 << 20;

/// The pass has no point any more.
pub fn abandoned() -> io::Error {
    io::ErrorKind::Interrupted.into()
}

/// Its files are removed unless it is installed.
pub struct Staging<'a> {
    storage: &'a Storage,
    log: &'a Log,
    run: &'a [(Arc<SegmentFiles>, Summary)],
    files: Arc<SegmentFiles>,
    opened: Vec<Arc<dyn File>>,
    summary: Summary,
    buffer: Vec<u8>,
    /// The batches that have been left out since the last one written end here, and are of this epoch.
    gap: Option<(Offset, LeaderEpoch)>,
    /// The tombstones and markers that have been left out, in order.
    pub purged: Vec<Offset>,
    /// A record has been left out.
    pub has_changed: bool,
    is_installed: bool,
}

impl<'a> Staging<'a> {
    pub fn new(storage: &'a Storage, log: &'a Log, run: &'a [(Arc<SegmentFiles>, Summary)]) -> io::Result<Staging<'a>> {
        let (first, last) = (&run[0].1, &run[run.len() - 1].1);
        let needed: u64 = run.iter().map(|(_, summary)| summary.size).sum();
        if storage.space().is_some_and(|(_, free)| free < needed) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, format!("it needs {needed} free bytes")));
        }
        let summary = Summary {
            revision: first.revision.wrapping_add(1),
            created_at: first.created_at,
            modified_at: last.modified_at,
            ..Summary::empty(first.base_offset, first.indexes.interval_bytes)
        };
        let (files, (opened, buffer, gap, purged, has_changed, is_installed)) =
            (log.staged_files(&summary), Default::default());
        let mut staging =
            Staging { storage, log, run, files, opened, summary, buffer, gap, purged, has_changed, is_installed };
        staging.create().map(|()| staging)
    }

    fn create(&mut self) -> io::Result<()> {
        let _directories = self.storage.directories.lock();
        if self.log.is_deleted() || !self.log.dir.is_created() {
            return Err(abandoned());
        }
        for path in Part::ALL.map(|part| self.files.path(part)) {
            self.storage.disk.remove(&path)?;
            self.opened.push(self.storage.disk.open(&path, Open::Create)?);
        }
        Ok(())
    }

    pub fn push(&mut self, header: &Header, body: &[u8]) -> io::Result<()> {
        self.fill_gap();
        self.add(header, body);
        if self.buffer.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    /// Each epoch keeps a batch, from which a new replica learns where it began.
    pub fn skip(&mut self, header: &Header) {
        if self.gap.is_some_and(|(_, epoch)| epoch != header.leader_epoch()) {
            self.fill_gap();
        }
        self.gap = Some((header.next_offset(), header.leader_epoch()));
    }

    fn fill_gap(&mut self) {
        if let Some((end, epoch)) = self.gap.take() {
            self.add(&ValidBatch::filler(self.summary.end_offset..end, epoch).header, &[]);
        }
    }

    fn add(&mut self, header: &Header, body: &[u8]) {
        self.summary.observe(header);
        self.buffer.extend_from_slice(header.as_bytes());
        self.buffer.extend_from_slice(body);
    }

    fn write(&mut self) -> io::Result<()> {
        if self.storage.disk.fullness() != Space::Ample {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let position = self.summary.size - self.buffer.len() as u64;
        self.opened[0].write_at(position, &[&self.buffer])?;
        self.buffer.clear();
        if position / SYNC_BYTES < self.summary.size / SYNC_BYTES { self.opened[0].sync() } else { Ok(()) }
    }

    /// Returns the size before and after.
    pub fn install(mut self, plan: &Plan) -> io::Result<[u64; 2]> {
        self.fill_gap();
        self.write()?;
        let sizes = [self.run.iter().map(|(_, summary)| summary.size).sum(), self.summary.size];
        if self.run.len() == 1 && !self.has_changed {
            return Ok(sizes);
        }
        self.summary.indexes.offsets.flush(&*self.opened[1])?;
        self.summary.indexes.times.flush(&*self.opened[2])?;
        self.opened.iter().try_for_each(|file| file.sync())?;
        self.storage.disk.sync(std::slice::from_ref(&self.log.dir.path))?;

        let directories = self.storage.directories.lock();
        let mut state = self.log.state.lock();
        let first = state.segments.iter().position(|segment| Arc::ptr_eq(&segment.files, &self.run[0].0));
        let first = first.filter(|_| state.cuts == plan.cuts && self.log.check_writable(&state).is_ok());
        let Some(first) = first else {
            drop((state, directories));
            return Err(abandoned());
        };
        // What comes later keeps its place in bytes, which waiting readers hold.
        let last = &state.segments[first + self.run.len() - 1];
        let mut bytes = last.start_bytes + last.summary.size;
        let new = Segment::new(self.summary.clone(), self.files.clone(), 0);
        let old: Vec<Segment> = state.segments.splice(first..first + self.run.len(), [new]).collect();
        for segment in state.segments[..=first].iter_mut().rev() {
            bytes -= segment.summary.size;
            segment.start_bytes = bytes;
        }
        // The first one's name is taken over.
        let removals = old.into_iter().map(|segment| Chore::Remove(segment.files.retired())).collect::<Vec<_>>();
        state.chores.extend([Chore::Install(self.files.clone())].into_iter().chain(removals.into_iter().skip(1)));
        state.transactions.forget_aborted(|marker| self.purged.binary_search(&marker).is_ok());
        if let Some(last) = self.purged.last() {
            state.cleaning.purged_to = state.cleaning.purged_to.max(*last + 1);
            state.cleaning.purges += 1;
        }
        (state.origin.bytes, state.snapshot) = (bytes, None);
        state.rewritten_to = state.rewritten_to.max(self.summary.end_offset);
        drop((state, directories));
        self.is_installed = true;
        Ok(sizes)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        let _directories = self.storage.directories.lock();
        for part in Part::ALL.into_iter().filter(|_| !self.is_installed && !self.log.is_deleted()) {
            // If this fails, the next start removes it.
            let _ = self.storage.disk.remove(&self.files.path(part));
        }
    }
}
