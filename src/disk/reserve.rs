//! A disk that keeps some space back, so that a write which finds it full can still be finished.
//!
//! Such a write takes what it needs from a file that holds nothing, and the disk counts as full until that file has
//! been grown again. Only writes are repeated. A sync that fails is never.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use super::interface::{Disk, Entry, File, Open, Space, Wait};

/// The reserve goes in so many steps, in case another program takes whatever is free.
const STEPS: u64 = 64;
/// At most this part of a file system is kept back.
const LARGEST_PART: u64 = 8;

struct Reserve {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    bytes: u64,
    /// A [`Space`].
    space: AtomicU8,
    changing: Mutex<()>,
}

#[derive(Clone)]
pub struct ReservingDisk(Arc<Reserve>);

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl ReservingDisk {
    /// The file at `path` is made by the first call to `replenish`.
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf, bytes: u64) -> ReservingDisk {
        ReservingDisk(Arc::new(Reserve { disk, path, bytes, space: AtomicU8::new(0), changing: Mutex::new(()) }))
    }
}

impl Reserve {
    /// How much to keep back, and how much is free.
    fn measure(&self) -> (u64, u64) {
        let (total, free) = self.path.parent().and_then(|dir| self.disk.space(dir)).unwrap_or((u64::MAX, u64::MAX));
        (self.bytes.min(total / LARGEST_PART), free)
    }

    fn set(&self, space: Space) {
        let was_ample = self.space.swap(space as u8, Ordering::Relaxed) == Space::Ample as u8;
        match space {
            Space::Ample if !was_ample => tracing::info!("the disk has space again, and takes writes"),
            Space::Full | Space::Exhausted if was_ample => {
                tracing::error!("the disk is full: producers are refused until there is space again");
            }
            _ => {}
        }
    }

    fn set_full(&self, left: u64, wanted: u64) {
        self.set(if left > wanted / 2 { Space::Full } else { Space::Exhausted });
    }

    /// Returns false if there is nothing left to give.
    fn release(&self) -> bool {
        let _changing = self.changing.lock();
        let wanted = self.measure().0;
        let released = self.disk.open(&self.path, Open::Existing).and_then(|file| {
            let size = file.size()?;
            let left = size.saturating_sub(wanted.div_ceil(STEPS));
            file.truncate(left).map(|()| (size, left))
        });
        let (size, left) = released.unwrap_or_default();
        self.set_full(left, wanted);
        left < size
    }

    fn patiently<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt() {
                Err(error) if is_full(&error) && self.release() => {}
                result => return result,
            }
        }
    }
}

impl Disk for ReservingDisk {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        let file = self.0.patiently(|| self.0.disk.open(path, mode))?;
        Ok(Arc::new(ReservingFile { file, reserve: self.0.clone() }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.0.disk.list(dir)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.patiently(|| self.0.disk.create_dir(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.patiently(|| self.0.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.patiently(|| self.0.disk.remove(path))
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        self.0.disk.sync(paths)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.0.disk.lock(path)
    }

    fn space(&self, path: &Path) -> Option<(u64, u64)> {
        self.0.disk.space(path)
    }

    fn fullness(&self) -> Space {
        [Space::Ample, Space::Full, Space::Exhausted][usize::from(self.0.space.load(Ordering::Relaxed))]
    }

    fn replenish(&self) {
        let Reserve { disk, path, changing, .. } = &*self.0;
        let (_changing, (wanted, free)) = (changing.lock(), self.0.measure());
        let size = disk.open(path, Open::Existing).and_then(|file| file.size()).unwrap_or(0);
        // With a margin, so that writes do not stop again at once.
        let has_room = free >= wanted.saturating_sub(size) + wanted / 8;
        let grow = || disk.open(path, Open::Create)?.allocate(wanted);
        if has_room && (size >= wanted || !grow().is_err_and(|error| is_full(&error))) {
            self.0.set(Space::Ample);
        } else if size < wanted {
            self.0.set_full(size, wanted);
        }
    }
}

struct ReservingFile {
    file: Arc<dyn File>,
    reserve: Arc<Reserve>,
}

impl File for ReservingFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.reserve.patiently(|| self.file.write_at(position, parts))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.reserve.patiently(|| self.file.truncate(size))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }

    fn start_sync(&self) {
        self.file.start_sync();
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn view(&self, range: Range<u64>, wait: Wait) -> io::Result<Bytes> {
        self.file.view(range, wait)
    }
}
