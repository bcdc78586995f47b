//! All the logs of a node, and how appends get to the journal and to their segments.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::admission::Proof;
use super::alarm::Alarms;
use super::backlog::{Backlog, Job};
use super::commit::{Commits, Ticket};
use super::error::{AppendError, StorageFailed};
use super::files::FileCache;
use super::journal::{Entry, Journal};
use super::layout::LogDir;
use super::log::{Appended, Log, LogState};
use super::options::{Durability, LogOptions, Policy, StorageOptions};
use super::recovery::{self, Catalog};
use crate::disk::frame::FileError;
use crate::disk::{Disk, Space};
use crate::record::ValidBatch;
use crate::types::{LeaderEpoch, PartitionId, Timestamp};

/// The longest that a batch waits for its segment file, and then for a checkpoint.
const WRITE_BEHIND_DELAY: Duration = Duration::from_millis(500);
const CHECKPOINT_DELAY: Duration = Duration::from_secs(30);
/// For work that should not wait for its interval, but that many logs may ask for at once.
pub(super) const SOON: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Logs {
    live: BTreeMap<PartitionId, Arc<Log>>,
    /// Deleted, but their directories still have names that a new topic may need.
    pub retired: Vec<Arc<Log>>,
    /// The directories of damaged logs that have started anew, and those of them that are to be removed.
    set_aside: Vec<(PartitionId, PathBuf)>,
    pub replaced: Vec<PathBuf>,
}

pub struct Storage {
    pub(super) disk: Arc<dyn Disk>,
    root: PathBuf,
    pub(super) options: StorageOptions,
    cache: Arc<FileCache>,
    pub(super) logs: Mutex<Logs>,
    pub(super) commits: Commits,
    /// Logs with something to write behind.
    unwritten: Mutex<Vec<Arc<Log>>>,
    /// Held while directories are created or renamed. Lists the renamed ones that await removal.
    pub(super) directories: Mutex<Vec<PathBuf>>,
    /// Held during a checkpoint. True once the last one is written.
    pub(super) checkpointing: Mutex<bool>,
    pub(super) alarms: Alarms,
}

impl Storage {
    /// Recovers the logs in `root`, and returns once all that they hold is synced.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        options: StorageOptions,
        catalog: &Catalog<'_>,
        now: Timestamp,
    ) -> Result<Storage, FileError> {
        let cache = Arc::new(FileCache::new(options.max_open_files));
        let live = recovery::recover(&disk, root, &cache, catalog, now)?;
        let journal = Journal::open(&*disk, root, options.durability)?;
        let storage = Storage {
            disk,
            root: root.to_owned(),
            options,
            cache,
            logs: Mutex::new(Logs { live, ..Logs::default() }),
            commits: Commits::new(journal, Backlog::new(options.journal_bytes)),
            unwritten: Mutex::default(),
            directories: Mutex::default(),
            checkpointing: Mutex::default(),
            alarms: Alarms::default(),
        };
        storage.write_checkpoint(&mut storage.checkpointing.lock(), now, false)?;
        storage.alarms.retention.ring();
        Ok(storage)
    }

    /// The log of a partition. A new one costs no I/O.
    pub fn log(&self, topic: &str, id: PartitionId) -> Arc<Log> {
        let new = || Arc::new(Log::new(LogDir::new(self.disk.clone(), &self.root, topic, id), self.cache.clone()));
        self.logs.lock().live.entry(id).or_insert_with(new).clone()
    }

    /// The log of a partition, if recovery has found one or it has been asked for since.
    pub fn existing_log(&self, id: PartitionId) -> Option<Arc<Log>> {
        self.logs.lock().live.get(&id).cloned()
    }

    pub(super) fn live_logs(&self) -> Vec<Arc<Log>> {
        self.logs.lock().live.values().cloned().collect()
    }

    pub fn set_policy(&self, log: &Log, policy: Policy) {
        if mem::replace(&mut *log.policy.lock(), policy) != policy && log.exists() {
            self.alarms.retention.ring_within(SOON);
            self.options.compaction_interval.inspect(|_| self.alarms.compaction.ring_within(SOON));
        }
    }

    /// Sets the alarms for the next round of cleaning.
    pub(super) fn schedule_cleaning(&self) {
        self.alarms.retention.ring_within(self.options.retention_interval);
        self.options.compaction_interval.inspect(|interval| self.alarms.compaction.ring_within(*interval));
    }

    /// Fails if the disk is at least this full.
    pub fn check_space(&self, limit: Space) -> Result<(), AppendError> {
        if self.disk.fullness() < limit {
            return Ok(());
        }
        self.alarms.retention.ring_within(SOON);
        Err(AppendError::DiskFull)
    }

    /// The data directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The size of the data directory's file system, and how much of it is free. May wait for the device.
    pub fn space(&self) -> Option<(u64, u64)> {
        self.disk.space(&self.root)
    }

    pub fn has_failed(&self) -> bool {
        self.commits.check().is_err()
    }

    /// Until it has, no log needs to be asked for its damage.
    pub fn has_met_damage(&self) -> bool {
        self.cache.has_met_damage.load(Ordering::Acquire)
    }

    pub(super) fn note_set_aside(&self, log: &Log, path: PathBuf) {
        tracing::warn!(
            "dropped the damaged replica of {}. Until it is replaced, it is kept as {}",
            log.name(),
            path.display()
        );
        self.logs.lock().set_aside.push((log.id(), path));
    }

    /// Removes the other damaged directories in the background. `is_needed` is also told whether the disk is full.
    pub fn keep_damaged_files_of(&self, is_needed: impl Fn(PartitionId, bool) -> bool) {
        let Logs { set_aside, replaced, .. } = &mut *self.logs.lock();
        let is_kept = |id| is_needed(id, self.disk.fullness() >= Space::Full);
        for (_, path) in set_aside.extract_if(.., |(id, _)| !is_kept(*id)) {
            replaced.push(path);
            self.alarms.checkpoint.ring();
        }
    }

    /// Ends a log at once. Its files go in the background.
    pub fn delete(&self, log: &Arc<Log>) {
        let mut logs = self.logs.lock();
        log.dir.mark_deleted();
        logs.live.remove(&log.id());
        logs.retired.push(log.clone());
        drop(logs);
        log.changed();
        self.alarms.checkpoint.ring();
    }

    /// Gives a batch its offsets and stores it. It is acknowledged, and read, only once the ticket is
    /// committed. Never waits for the device.
    pub fn append(
        &self,
        log: &Arc<Log>,
        mut batch: ValidBatch,
        epoch: LeaderEpoch,
        options: &LogOptions,
        proof: Proof,
        now: Timestamp,
    ) -> Result<(Appended, Ticket), AppendError> {
        self.commits.check()?;
        let mut state = log.state.lock();
        if let Some(original) = log.admit(&mut state, &batch, options, proof, now)? {
            return Ok((original, Ticket(state.last_round)));
        }
        batch.header.stamp(state.end().offset, epoch);
        self.store(log, state, &batch, batch.header.size(), options, now)
    }

    /// Stores a batch from the partition's leader as it is. It must start where the log ends. `run_bytes` is the size
    /// of all the batches that came with it.
    pub fn replicate(
        &self,
        log: &Arc<Log>,
        batch: &ValidBatch,
        run_bytes: usize,
        options: &LogOptions,
        now: Timestamp,
    ) -> Result<Ticket, AppendError> {
        self.commits.check()?;
        let state = log.state.lock();
        log.check_writable(&state)?;
        if batch.header.base_offset() != state.end().offset || batch.header.last_offset_delta() < 0 {
            return Err(AppendError::Misplaced);
        }
        self.store(log, state, batch, run_bytes, options, now).map(|(_, ticket)| ticket)
    }

    fn store(
        &self,
        log: &Arc<Log>,
        mut state: MutexGuard<'_, LogState>,
        batch: &ValidBatch,
        run_bytes: usize,
        options: &LogOptions,
        now: Timestamp,
    ) -> Result<(Appended, Ticket), AppendError> {
        // A marker lets consumers go on, and is small.
        self.check_space(if options.is_internal || batch.header.is_control() {
            Space::Exhausted
        } else {
            Space::Full
        })?;
        let was_checkpointed = state.snapshot.is_some() || state.segments.is_empty();
        let stored = log.store(&mut state, batch, options, self.options.write_buffer_bytes, now);
        let stored = stored.map_err(|error| self.commits.fail(error))?;
        let size = batch.header.size();
        // A small batch is in the file only by chance, and those beside it need the journal anyway.
        let has_own_sync = run_bytes >= self.options.own_sync_bytes && size >= self.options.write_buffer_bytes / 8;

        // Joined under the log's lock, so that the journal has each log's batches in order.
        let mut queue = self.commits.queue.lock();
        let entries_before = queue.round.entries.len();
        queue.backlog.totals.buffered += if stored.file.is_none() { size as u64 } else { 0 };
        match (stored.file, self.options.durability) {
            (Some(_), Durability::PageCache) => {}
            (Some((files, file)), Durability::Disk) if has_own_sync => {
                queue.round.sync_segment(files, file);
                Entry::encode(&mut queue.round.entries, log.id(), stored.place, batch, false);
            }
            _ => Entry::encode(&mut queue.round.entries, log.id(), stored.place, batch, true),
        }
        queue.round.advance(log, state.end());
        queue.backlog.totals.journaled += (queue.round.entries.len() - entries_before) as u64;
        queue.backlog.totals.appended += size as u64;
        self.commits.update_congestion(&queue);
        let ticket = queue.ticket;
        let (write_due, checkpoint_due) =
            (queue.backlog.is_due(Job::WriteBehind), queue.backlog.is_due(Job::Checkpoint));
        drop(queue);

        state.last_round = ticket.0;
        let appended = Appended {
            base_offset: batch.header.base_offset(),
            log_append_time: batch.header.log_append_time(),
            log_start_offset: state.start,
        };
        if !mem::replace(&mut state.queued, true) {
            self.unwritten.lock().push(log.clone());
            self.alarms.write_behind.ring_within(WRITE_BEHIND_DELAY);
        }
        drop(state);
        if was_checkpointed {
            self.alarms.checkpoint.ring_within(CHECKPOINT_DELAY);
            self.schedule_cleaning();
        }
        if write_due || stored.wants_file {
            self.alarms.write_behind.ring();
        }
        if checkpoint_due {
            self.alarms.checkpoint.ring();
        }
        Ok((appended, ticket))
    }

    pub fn commit_times(&self) -> &crate::metrics::Histogram {
        &self.commits.times
    }

    /// Starts committing all appends so far. Callers append what they have first, so that it shares a round.
    pub fn submit(&self) {
        match self.options.durability {
            _ if !self.commits.has_open_round() => {}
            Durability::Disk => self.alarms.commit.ring(),
            // One write to the page cache costs less than waking a thread. Tickets report its failure.
            Durability::PageCache => drop(self.commit()),
        }
    }

    /// The ticket for everything appended to `log` so far, unless storage has failed.
    pub fn last_ticket(&self, log: &Log) -> Result<Ticket, StorageFailed> {
        self.commits.check().map(|()| Ticket(log.last_round()))
    }

    pub fn is_committed(&self, ticket: Ticket) -> bool {
        self.commits.is_committed(ticket)
    }

    pub async fn committed(&self, ticket: Ticket) -> Result<(), StorageFailed> {
        if !self.is_committed(ticket) {
            self.submit();
        }
        if self.is_committed(ticket) { Ok(()) } else { poll_fn(|context| self.commits.poll(ticket, context)).await }
    }

    /// Waits while background work is so far behind that appends must pause.
    pub async fn ready(&self) {
        if self.commits.is_congested() {
            self.submit();
            self.alarms.write_behind.ring();
            self.alarms.checkpoint.ring();
            self.commits.relieved().await;
        }
    }

    /// Commits the open round, and returns whether there was one.
    pub fn commit(&self) -> Result<bool, StorageFailed> {
        self.commits.commit(&*self.disk)
    }

    /// Moves buffered batches and index entries to their files, creating those that are missing.
    pub fn write_behind(&self) -> Result<(), StorageFailed> {
        self.guarded(|| {
            let mut removable = self.directories.lock();
            self.commits.queue.lock().backlog.begin(Job::WriteBehind);
            let logs = mem::take(&mut *self.unwritten.lock());
            self.free_names(&mut removable)?;
            for log in logs {
                unless_deleted(&log, || log.write_behind())?;
            }
            self.commits.finish(self.commits.queue.lock(), Job::WriteBehind);
            Ok(())
        })
    }

    pub(super) fn guarded(&self, job: impl FnOnce() -> io::Result<()>) -> Result<(), StorageFailed> {
        self.commits.check()?;
        job().map_err(|error| self.commits.fail(error))
    }
}

/// A log may be deleted at any moment, and then neither its files nor their errors matter.
pub(super) fn unless_deleted<T>(log: &Log, work: impl FnOnce() -> io::Result<T>) -> io::Result<Option<T>> {
    match (!log.is_deleted()).then(work).transpose() {
        Err(_) if log.is_deleted() => Ok(None),
        other => other,
    }
}
