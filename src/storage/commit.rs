//! Group commit: appends join the open round, and one write and one sync commit them all.

use std::io;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::backlog::{Backlog, Job};
use super::error::StorageFailed;
use super::files::{SegmentFiles, Unsynced};
use super::journal::Journal;
use super::log::Log;
use super::position::Position;
use crate::disk::{Disk, File};
use crate::metrics::Histogram;

/// A larger buffer of entries is freed after its round.
const KEPT_ENTRY_BYTES: usize = 4 << 20;

/// Stands for the commit of an append, and of all appends before it on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Default)]
pub struct Round {
    pub entries: Vec<u8>,
    /// Segments that hold a large append, which the journal only refers to.
    segments: Vec<(Arc<SegmentFiles>, Arc<dyn File>)>,
    ends: Vec<(Arc<Log>, Position)>,
}

impl Round {
    pub fn sync_segment(&mut self, files: Arc<SegmentFiles>, file: Arc<dyn File>) {
        if !self.segments.iter().any(|(known, _)| Arc::ptr_eq(known, &files)) {
            self.segments.push((files, file));
        }
    }

    /// Makes `end` the log's durable end once the round is committed.
    pub fn advance(&mut self, log: &Arc<Log>, end: Position) {
        match self.ends.last_mut() {
            Some((last, last_end)) if Arc::ptr_eq(last, log) => *last_end = end,
            _ => self.ends.push((log.clone(), end)),
        }
    }

    /// Returns the journal's overhead in bytes.
    fn persist(&self, disk: &dyn Disk, journal: &mut Journal) -> io::Result<usize> {
        // Segments go first, so that an entry in the journal proves that all before it is durable.
        if !self.segments.is_empty() {
            self.segments.iter().for_each(|(_, file)| file.start_sync());
            let mut names = Unsynced::default();
            for (files, file) in &self.segments {
                file.sync()?;
                names.add_names_of(files);
            }
            names.sync(disk)?;
        }
        if self.entries.is_empty() { Ok(0) } else { journal.commit(&self.entries) }
    }
}

pub struct Queue {
    /// The open round and its number.
    pub round: Round,
    pub ticket: Ticket,
    pub backlog: Backlog,
    waiting: Vec<(Ticket, Waker)>,
}

/// Held while a round is committed.
pub struct Writer {
    pub journal: Journal,
    /// The last round's buffers, for reuse.
    spare: Round,
    woken: Vec<Waker>,
}

/// Locks are taken in the order: writer, a log's state, queue.
pub struct Commits {
    pub writer: Mutex<Writer>,
    pub queue: Mutex<Queue>,
    committed: AtomicU64,
    failure: OnceLock<StorageFailed>,
    congested: AtomicBool,
    relieved: Notify,
    pub times: Histogram,
}

impl Commits {
    pub fn new(journal: Journal, backlog: Backlog) -> Commits {
        Commits {
            writer: Mutex::new(Writer { journal, spare: Round::default(), woken: Vec::new() }),
            queue: Mutex::new(Queue { round: Round::default(), ticket: Ticket(1), backlog, waiting: Vec::new() }),
            committed: AtomicU64::new(0),
            failure: OnceLock::new(),
            congested: AtomicBool::new(false),
            relieved: Notify::new(),
            times: Histogram::default(),
        }
    }

    pub fn has_open_round(&self) -> bool {
        !self.queue.lock().round.ends.is_empty()
    }

    /// Commits the open round, and returns whether there was one.
    pub fn commit(&self, disk: &dyn Disk) -> Result<bool, StorageFailed> {
        let mut writer = self.writer.lock();
        self.check()?;
        let Writer { journal, spare: round, woken } = &mut *writer;
        let ticket = {
            let mut queue = self.queue.lock();
            if queue.round.ends.is_empty() {
                return Ok(false);
            }
            mem::swap(round, &mut queue.round);
            queue.backlog.begin(Job::Commit);
            let next = Ticket(queue.ticket.0 + 1);
            mem::replace(&mut queue.ticket, next)
        };
        let started = std::time::Instant::now();
        let overhead = round.persist(disk, journal).map_err(|error| self.fail(error))?;
        self.times.observe(started.elapsed());

        // Readers see the data before its producer hears of it.
        for (log, end) in round.ends.drain(..) {
            log.state.lock().durable_end = end;
            log.changed();
        }
        round.segments.clear();
        round.entries.clear();
        round.entries.shrink_to(KEPT_ENTRY_BYTES);

        let mut queue = self.queue.lock();
        self.committed.store(ticket.0, Ordering::Release);
        woken.extend(queue.waiting.extract_if(.., |(wanted, _)| *wanted <= ticket).map(|(_, waker)| waker));
        queue.backlog.totals.journaled += overhead as u64;
        self.finish(queue, Job::Commit);
        woken.drain(..).for_each(Waker::wake);
        Ok(true)
    }

    pub fn is_committed(&self, ticket: Ticket) -> bool {
        self.committed.load(Ordering::Acquire) >= ticket.0
    }

    pub fn poll(&self, ticket: Ticket, context: &mut Context<'_>) -> Poll<Result<(), StorageFailed>> {
        let mut queue = self.queue.lock();
        if self.is_committed(ticket) {
            return Poll::Ready(Ok(()));
        }
        self.check()?;
        queue.waiting.push((ticket, context.waker().clone()));
        Poll::Pending
    }

    pub fn check(&self) -> Result<(), StorageFailed> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Refuses all writes from now on, and fails those that wait.
    pub fn fail(&self, error: io::Error) -> StorageFailed {
        let failure = self.failure.get_or_init(|| {
            let failure = StorageFailed(Arc::new(error));
            tracing::error!("{failure}. Acknowledged records are safe; fix the cause and restart");
            failure
        });
        let waiting = mem::take(&mut self.queue.lock().waiting);
        waiting.into_iter().for_each(|(_, waker)| waker.wake());
        self.relieved.notify_waiters();
        failure.clone()
    }

    pub fn finish(&self, mut queue: MutexGuard<'_, Queue>, job: Job) {
        queue.backlog.finish(job);
        self.update_congestion(&queue);
    }

    pub fn update_congestion(&self, queue: &Queue) {
        let congested = queue.backlog.is_congested();
        if congested != self.congested.load(Ordering::Relaxed) {
            self.congested.store(congested, Ordering::SeqCst);
            self.relieved.notify_waiters();
        }
    }

    pub fn is_congested(&self) -> bool {
        self.congested.load(Ordering::SeqCst) && self.failure.get().is_none()
    }

    pub async fn relieved(&self) {
        loop {
            let changed = self.relieved.notified();
            if !self.is_congested() {
                return;
            }
            changed.await;
        }
    }
}
