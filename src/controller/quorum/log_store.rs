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

use super::stored::{self, Entry, LogId, Types, Vote, blocking};
use crate::disk::frame::{FileError, Stream};
use crate::disk::{Disk, File, Open, state_file};

const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaLog"), version: stored::VERSION };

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
struct Contents {
    entries: BTreeMap<u64, Entry>,
    purged: Option<LogId>,
    vote: Option<Vote>,
    committed: Option<LogId>,
}

impl Contents {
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

struct LogFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    size: u64,
    synced: u64,
}

fn frame(operations: &[Operation], synced: u64) -> io::Result<Vec<u8>> {
    let payload = postcard::to_stdvec(operations).map_err(io::Error::other)?;
    Ok([&STREAM.header(&payload, 0, synced)[..], &payload].concat())
}

impl LogFile {
    fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        self.file.write_at(self.size, &[frame]).map(|()| self.size += frame.len() as u64)
    }

    /// An empty frame follows each sync, so that damage to the last entry is not taken for a torn write.
    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()?;
        self.synced = self.size;
        self.append(&frame(&[], self.synced)?)
    }

    fn create(disk: Arc<dyn Disk>, path: PathBuf, operations: &[Operation]) -> io::Result<LogFile> {
        let contents = frame(operations, 0)?;
        let size = contents.len() as u64;
        let trailer = frame(&[], size)?;
        state_file::replace(&*disk, &path, &[&contents, &trailer])?;
        let (file, size) = (disk.open(&path, Open::Existing)?, size + trailer.len() as u64);
        Ok(LogFile { disk, path, file, size, synced: size })
    }
}

#[derive(Clone)]
pub struct LogStore {
    contents: Arc<Mutex<Contents>>,
    file: Arc<Mutex<LogFile>>,
}

impl LogStore {
    pub fn open(disk: Arc<dyn Disk>, root: &Path, may_create: bool) -> Result<LogStore, FileError> {
        let path = root.join("ottla.metadata.log");
        let bytes = match disk.read(&path)? {
            None if !may_create => return Err(FileError::Missing(path)),
            bytes => bytes.unwrap_or_default(),
        };
        let frames = STREAM.read(&path, &bytes)?;
        let mut contents = Contents::default();
        for (position, payload) in frames.payloads {
            let operations: Vec<Operation> =
                postcard::from_bytes(&payload).map_err(|_| FileError::Damaged { path: path.clone(), position })?;
            operations.into_iter().for_each(|operation| contents.apply(operation));
        }
        if contents.vote.is_none() && !may_create {
            return Err(FileError::Damaged { path, position: frames.end });
        }
        // Rewritten, which drops a torn tail, and saves what a failed sync has left only in the page cache.
        let file = LogFile::create(disk, path, &contents.to_operations())?;
        Ok(LogStore { contents: Arc::new(Mutex::new(contents)), file: Arc::new(Mutex::new(file)) })
    }

    async fn record(&self, operations: Vec<Operation>, sync: bool) -> io::Result<()> {
        let store = self.clone();
        blocking(move || {
            let mut file = store.file.lock();
            let frame = frame(&operations, file.synced)?;
            file.append(&frame)?;
            if sync {
                file.sync()?;
            }
            let mut contents = store.contents.lock();
            operations.into_iter().for_each(|operation| contents.apply(operation));
            Ok(())
        })
        .await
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
        let contents = self.contents.lock();
        let last = contents.entries.last_key_value().map(|(_, entry)| entry.id).or(contents.purged);
        Ok(LogState { last_purged_log_id: contents.purged.map(LogId::raft), last_log_id: last.map(LogId::raft) })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.record(vec![Operation::Vote(Vote::of(vote))], true).await
    }

    /// Not synced: it only speeds up the next start.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Operation::Committed(committed.as_ref().map(LogId::of))], false).await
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
        self.record(operations, true).await.map(|()| flushed.io_completed(Ok(())))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Operation::TruncateFrom(last.map_or(0, |id| id.index + 1))], true).await
    }

    async fn purge(&mut self, up_to: LogIdOf<Types>) -> io::Result<()> {
        let store = self.clone();
        blocking(move || {
            let mut file = store.file.lock();
            let mut contents = store.contents.lock();
            contents.apply(Operation::Purge(LogId::of(&up_to)));
            let operations = contents.to_operations();
            drop(contents);
            LogFile::create(file.disk.clone(), file.path.clone(), &operations).map(|new| *file = new)
        })
        .await
    }
}
