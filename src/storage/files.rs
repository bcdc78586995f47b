//! A bounded cache of open files, and with them of memory maps.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::layout::{self, INDEX, LOG, LogDir, TIME_INDEX};
use super::trust::Trust;
use crate::disk::{Disk, File, Open, Wait};
use crate::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Log,
    Index,
    TimeIndex,
}

impl Part {
    pub const ALL: [Part; 3] = [Part::Log, Part::Index, Part::TimeIndex];

    pub fn extension(self) -> &'static str {
        [LOG, INDEX, TIME_INDEX][self as usize]
    }
}

#[derive(Default)]
struct Slot {
    file: Mutex<Option<Arc<dyn File>>>,
    used: AtomicBool,
}

/// Closes files by the clock algorithm, so that using an open file takes no shared lock.
pub struct FileCache {
    capacity: usize,
    open: Mutex<VecDeque<(Weak<SegmentFiles>, Part)>>,
    /// In the files of any log, since the start.
    pub has_met_damage: AtomicBool,
}

impl FileCache {
    pub fn new(capacity: usize) -> FileCache {
        FileCache { capacity, open: Mutex::default(), has_met_damage: AtomicBool::new(false) }
    }

    fn admit(&self, files: &Arc<SegmentFiles>, part: Part) {
        let mut open = self.open.lock();
        let mut second_chances = open.len();
        while open.len() >= self.capacity {
            let Some((owner, part)) = open.pop_front() else { break };
            let Some(files) = owner.upgrade() else { continue };
            let slot = &files.slots[part as usize];
            if second_chances > 0 && slot.used.swap(false, Ordering::Relaxed) {
                second_chances -= 1;
                open.push_back((owner, part));
            } else {
                let _closed_after_unlocking = slot.file.lock().take();
            }
        }
        open.push_back((Arc::downgrade(files), part));
    }
}

/// The three files of one segment, opened on demand. They can be used without the log's lock.
pub struct SegmentFiles {
    pub dir: Arc<LogDir>,
    pub base_offset: Offset,
    cache: Arc<FileCache>,
    slots: [Slot; 3],
    created: AtomicBool,
    /// The names that lead to these files are durable.
    anchored: AtomicBool,
    /// Whether the index files are known to match their checksums.
    pub indexes_checked: AtomicBool,
    pub trust: Mutex<Trust>,
    /// The revision in the files' names, until they are installed. Held while a name is used.
    staged: Mutex<Option<u32>>,
    /// Its names may lead to other files now, or to none.
    is_retired: AtomicBool,
}

impl SegmentFiles {
    pub fn new(dir: Arc<LogDir>, cache: Arc<FileCache>, base_offset: Offset, checkpointed: bool) -> Arc<SegmentFiles> {
        let (created, anchored, indexes_checked) = (checkpointed.into(), checkpointed.into(), (!checkpointed).into());
        Arc::new(SegmentFiles {
            dir,
            base_offset,
            cache,
            slots: Default::default(),
            created,
            anchored,
            indexes_checked,
            trust: Mutex::default(),
            staged: Mutex::default(),
            is_retired: AtomicBool::new(false),
        })
    }

    pub fn stage(&self, revision: u32) {
        *self.staged.lock() = Some(revision);
    }

    pub fn retired(self: Arc<Self>) -> Arc<SegmentFiles> {
        self.is_retired.store(true, Ordering::SeqCst);
        self
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    fn path_in(&self, staged: Option<u32>, part: Part) -> PathBuf {
        staged.into_iter().fold(self.dir.segment_file(self.base_offset, part.extension()), layout::staged)
    }

    pub fn path(&self, part: Part) -> PathBuf {
        self.path_in(*self.staged.lock(), part)
    }

    /// Past the cache.
    pub fn open_apart(&self, part: Part, mode: Open) -> io::Result<Arc<dyn File>> {
        let staged = self.staged.lock();
        let file =
            self.dir.disk.open(&self.path_in(*staged, part), if self.is_retired() { Open::Existing } else { mode })?;
        // Checked after opening, since the path might by then have led to another segment's file.
        if self.dir.is_deleted() || self.is_retired() { Err(io::ErrorKind::NotFound.into()) } else { Ok(file) }
    }

    pub fn if_open(&self, part: Part) -> Option<Arc<dyn File>> {
        let slot = &self.slots[part as usize];
        slot.used.store(true, Ordering::Relaxed);
        slot.file.lock().clone()
    }

    pub fn close(&self) {
        for slot in &self.slots {
            let _closed_after_unlocking = slot.file.lock().take();
        }
    }

    pub fn open(self: &Arc<Self>, part: Part, mode: Open) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.if_open(part) {
            return Ok(file);
        }
        let file = self.open_apart(part, mode)?;
        if self.slots[part as usize].file.lock().replace(file.clone()).is_none() {
            self.cache.admit(self, part);
        }
        Ok(file)
    }

    /// Creates the directory and all three files, unless that is done. See [`LogDir::create`].
    pub fn create(&self) -> io::Result<()> {
        if !self.created.load(Ordering::Relaxed) {
            self.dir.create()?;
            for part in Part::ALL {
                self.dir.disk.open(&self.path(part), Open::Create)?;
            }
            self.created.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn view(self: &Arc<Self>, part: Part, range: Range<u64>, wait: Wait) -> io::Result<Bytes> {
        match wait {
            _ if range.is_empty() => Ok(Bytes::new()),
            Wait::Allowed => self.open(part, Open::Existing)?.view(range, wait),
            Wait::Never => self.if_open(part).ok_or(io::ErrorKind::WouldBlock)?.view(range, wait),
        }
    }
}

/// What is done to a segment's files once a checkpoint no longer names the old ones.
pub enum Chore {
    Install(Arc<SegmentFiles>),
    Remove(Arc<SegmentFiles>),
}

impl Chore {
    /// The caller holds storage's lock on directories. Freeing a large file is slow, so that is left to the caller too,
    /// by way of the result.
    pub fn run(&self) -> io::Result<Option<Arc<dyn File>>> {
        let (Chore::Install(files) | Chore::Remove(files)) = self;
        if files.dir.is_deleted() {
            return Ok(None);
        }
        let (disk, mut staged) = (&files.dir.disk, files.staged.lock());
        let old = disk.open(&files.path_in(None, Part::Log), Open::Existing).ok();
        for part in Part::ALL {
            match self {
                Chore::Install(_) => disk.rename(&files.path_in(*staged, part), &files.path_in(None, part))?,
                Chore::Remove(_) => disk.remove(&files.path_in(None, part))?,
            }
        }
        *staged = None;
        Ok(old)
    }
}

/// Files and names that are to be synced together.
#[derive(Default)]
pub struct Unsynced {
    pub paths: Vec<PathBuf>,
    unanchored: Vec<Arc<SegmentFiles>>,
}

impl Unsynced {
    /// Adds the names that lead to a segment's files, unless they are durable already.
    pub fn add_names_of(&mut self, files: &Arc<SegmentFiles>) {
        if !files.anchored.load(Ordering::Relaxed) {
            files.dir.unsynced_names(&mut self.paths);
            self.unanchored.push(files.clone());
        }
    }

    pub fn sync(mut self, disk: &dyn Disk) -> io::Result<()> {
        // Reversed, so that a directory comes after what it holds.
        self.paths.sort_unstable_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
        self.paths.dedup();
        disk.sync(&self.paths)?;
        for files in self.unanchored {
            files.anchored.store(true, Ordering::Relaxed);
            files.dir.mark_anchored();
        }
        Ok(())
    }
}
