//! What the rest of the broker may ask of a disk.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

/// The alignment that [`Open::Uncached`] writes need.
pub const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Existing,
    /// Creates the file if it is missing, and never truncates it.
    Create,
    /// Like `Create`, but writes bypass the page cache where the file system allows it. The position and
    /// the total length of each write must be multiples of [`BLOCK_BYTES`].
    Uncached,
}

/// Whether the calling thread may wait for the device. Threads of the async runtime may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Allowed,
    /// Fail with [`io::ErrorKind::WouldBlock`] instead.
    Never,
}

/// Whether a disk that keeps a reserve has had to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Ample,
    /// Only the broker's own small writes should go on.
    Full,
    /// What is left is for freeing space.
    Exhausted,
}

/// One name in a directory.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
}

/// A file system. Nothing is durable until it is synced, and a new or changed name is durable only once
/// its directory is synced. Errors name the path.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>>;

    /// Lists a directory in name order.
    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>>;

    /// Creates one directory, and fails if it exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Renames within one directory, replacing a file of that name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, or a directory with all that it holds. A missing path is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes these files and directories durable. Those that no longer exist are skipped.
    fn sync(&self, paths: &[PathBuf]) -> io::Result<()>;

    /// Excludes other processes until the guard is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;

    /// The size of the file system that holds `path`, and how much of it is free, if that is known.
    fn space(&self, _path: &Path) -> Option<(u64, u64)> {
        None
    }

    /// Never waits.
    fn fullness(&self) -> Space {
        Space::Ample
    }

    /// Fills the reserve, if there is one and there is room for it.
    fn replenish(&self) {}

    /// A whole file, or `None` if it does not exist.
    fn read(&self, path: &Path) -> io::Result<Option<Bytes>> {
        match self.open(path, Open::Existing) {
            Ok(file) => file.view(0..file.size()?, Wait::Allowed).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Writes all of `parts`, one after the other.
    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;

    /// The caller must hold no view past `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Grows the file to `size`, and takes the space for that now.
    fn allocate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Starts writing dirty pages back, so that the syncs of several files overlap.
    fn start_sync(&self) {}

    fn sync(&self) -> io::Result<()>;

    /// The file's bytes, without a copy, and in memory when this returns. The caller must not change them
    /// while it holds the view. A range past the end fails with [`io::ErrorKind::UnexpectedEof`].
    fn view(&self, range: Range<u64>, wait: Wait) -> io::Result<Bytes>;
}
