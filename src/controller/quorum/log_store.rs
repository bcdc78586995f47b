//! Raft's log and vote: held in memory, and kept in one append-only file that a purge rewrites.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::log_file::{Done, HAS_ROOM_SINCE, Job, LogFile, STREAM, framed};
use super::stored::{Entry, LogId, Types, Vote};
use crate::disk::frame::FileError;
use crate::disk::{Disk, room};
use crate::task::blocking;

pub const FILE: &str = "ottla.metadata.log";

/// A frame holds a list of these.
#[derive(Debug, Serialize, Deserialize)]
enum Operation {
    Append(Entry),
    TruncateFrom(u64),
    Purge(LogId),
    Vote(Vote),
    Committed(Option<LogId>),
}

#[derive(Default)]
pub struct Contents {
    pub entries: BTreeMap<u64, Entry>,
    pub purged: Option<LogId>,
    vote: Option<Vote>,
    committed: Option<LogId>,
}

impl Contents {
    pub fn read(disk: &dyn Disk, path: &Path, may_be_new: bool) -> Result<Contents, FileError> {
        let bytes = match disk.read(path)? {
            None if !may_be_new => return Err(FileError::Missing(path.to_owned())),
            bytes => bytes.unwrap_or_default(),
        };
        let frames = STREAM.read(path, &bytes)?;
        if frames.version >= HAS_ROOM_SINCE {
            room::check(path, bytes.len() as u64, &frames)?;
        }
        let mut contents = Contents::default();
        for (position, payload) in frames.payloads.into_iter().filter(|(_, payload)| !payload.is_empty()) {
            let operations: Vec<Operation> =
                postcard::from_bytes(&payload).map_err(|_| FileError::Damaged { path: path.to_owned(), position })?;
            operations.into_iter().for_each(|operation| contents.apply(operation));
        }
        if contents.vote.is_none() && !may_be_new {
            return Err(FileError::Damaged { path: path.to_owned(), position: frames.end });
        }
        Ok(contents)
    }

    /// A log without entries, since a snapshot holds all up to `last`.
    pub fn purged_to(last: Option<LogId>) -> Contents {
        Contents { entries: BTreeMap::new(), purged: last, vote: Some(Vote::behind(last)), committed: last }
    }

    pub fn to_file(&self) -> io::Result<Vec<u8>> {
        encode(&self.to_operations()).map(|payload| framed(&payload).0)
    }

    fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::Append(entry) => drop(self.entries.insert(entry.id.2, entry)),
            Operation::TruncateFrom(index) => drop(self.entries.split_off(&index)),
            Operation::Purge(id) => {
                (self.entries, self.purged) = (self.entries.split_off(&id.2.saturating_add(1)), Some(id))
            }
            Operation::Vote(vote) => self.vote = Some(vote),
            Operation::Committed(id) => self.committed = id,
        }
    }

    fn to_operations(&self) -> Vec<Operation> {
        let state = [
            self.purged.map(Operation::Purge),
            self.vote.map(Operation::Vote),
            Some(Operation::Committed(self.committed)),
        ];
        state.into_iter().flatten().chain(self.entries.values().cloned().map(Operation::Append)).collect()
    }
}

fn encode(operations: &[Operation]) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(operations).map_err(io::Error::other)
}

fn open(disk: Arc<dyn Disk>, path: PathBuf, may_create: bool) -> Result<(Contents, LogFile), FileError> {
    let contents = Contents::read(&*disk, &path, may_create)?;
    // Rewritten, which drops a torn tail, and saves what a failed sync has left only in the page cache.
    let file = LogFile::create(disk, path, &encode(&contents.to_operations())?)?;
    Ok((contents, file))
}

#[derive(Clone)]
pub struct LogStore {
    contents: Arc<Mutex<Contents>>,
    jobs: mpsc::UnboundedSender<(Job, Done)>,
}

impl LogStore {
    pub async fn open(disk: Arc<dyn Disk>, root: &Path, may_create: bool) -> Result<LogStore, FileError> {
        let path = root.join(FILE);
        let (contents, file) = blocking(move || open(disk, path, may_create)).await?;
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(file.keep_writing(queue));
        Ok(LogStore { contents: Arc::new(Mutex::new(contents)), jobs })
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        let contents = self.contents.lock();
        contents.entries.last_key_value().map(|(_, entry)| entry.id).or(contents.purged)
    }

    /// Returns once all is written. Nothing is after that.
    pub async fn close(&self) {
        let _ = self.perform(Job::Close).await;
    }

    /// Applies operations in memory, and returns the job that stores them.
    fn record(&self, operations: Vec<Operation>, sync: bool) -> io::Result<Job> {
        let payload = encode(&operations)?;
        let mut contents = self.contents.lock();
        operations.into_iter().for_each(|operation| contents.apply(operation));
        Ok(Job::Append { payload, sync })
    }

    fn queue(&self, job: Job, done: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        self.jobs.send((job, Box::new(done))).map_err(|_| io::Error::other("the log is closed"))
    }

    async fn perform(&self, job: Job) -> io::Result<()> {
        let (sender, done) = oneshot::channel();
        self.queue(job, |result| drop(sender.send(result)))?;
        done.await.map_err(io::Error::other)?
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let contents = self.contents.lock();
        let from = contents.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        from.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.raft()).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents.lock().vote.map(Vote::raft))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.contents.lock().purged;
        Ok(LogState { last_purged_log_id: purged.map(LogId::raft), last_log_id: self.last_log_id().map(LogId::raft) })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.perform(self.record(vec![Operation::Vote(Vote::of(vote))], true)?).await
    }

    /// Not synced: it only speeds up the next start.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.queue(self.record(vec![Operation::Committed(committed.as_ref().map(LogId::of))], false)?, drop)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.contents.lock().committed.map(LogId::raft))
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let operations = entries.into_iter().map(|entry| Operation::Append(Entry::of(entry))).collect();
        self.queue(self.record(operations, true)?, |result| flushed.io_completed(result))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.perform(self.record(vec![Operation::TruncateFrom(last.map_or(0, |id| id.index + 1))], true)?).await
    }

    async fn purge(&mut self, up_to: LogIdOf<Types>) -> io::Result<()> {
        let mut contents = self.contents.lock();
        contents.apply(Operation::Purge(LogId::of(&up_to)));
        self.queue(Job::Rewrite(encode(&contents.to_operations())?), drop)
    }
}
