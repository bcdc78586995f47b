//! Memory maps and the calls that differ between systems. All of the broker's `unsafe` is here.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{MmapOptions, MmapRaw};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A read-only map of a file. It may reach past the file's end, so that a growing file is seldom remapped.
#[derive(Clone)]
pub struct Mapping(Arc<MmapRaw>);

impl Mapping {
    pub fn new(file: &File, capacity: usize) -> io::Result<Mapping> {
        Ok(Mapping(Arc::new(MmapOptions::new().len(capacity).map_raw_read_only(file)?)))
    }

    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    /// Whether reading `range` would not wait for the device. Pages past the file's end are never resident.
    pub fn is_resident(&self, range: Range<usize>) -> bool {
        const PAGES_PER_CALL: usize = 1024;
        assert!(range.end <= self.capacity());
        // SAFETY: `sysconf` only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        (range.start / page * page..range.end).step_by(PAGES_PER_CALL * page).all(|start| {
            let len = (range.end - start).min(PAGES_PER_CALL * page);
            let mut pages = [0u8; PAGES_PER_CALL];
            // SAFETY: the range is page-aligned and inside the map, and `pages` has a byte for each page.
            let status =
                unsafe { libc::mincore(self.0.as_mut_ptr().add(start).cast(), len, pages.as_mut_ptr().cast()) };
            status == 0 && pages[..len.div_ceil(page)].iter().fold(1, |all, page| all & page) == 1
        })
    }

    /// The caller has checked that the file holds `range`.
    pub fn slice(self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.capacity());
        Bytes::from_owner(Window { mapping: self, range })
    }
}

struct Window {
    mapping: Mapping,
    range: Range<usize>,
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range lies inside the map, which `self` keeps alive, and inside the file. `File::view`
        // forbids changing viewed bytes, and the directory lock keeps other brokers away from them.
        unsafe { std::slice::from_raw_parts(self.mapping.0.as_ptr().add(self.range.start), self.range.len()) }
    }
}

/// Lifts the soft limit on descriptors as far as allowed, and returns it.
pub fn raise_open_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    // macOS reports no hard limit but refuses more than 10,240.
    [maximum.unwrap_or(1 << 20), 10_240]
        .into_iter()
        .filter(|&wanted| wanted > current)
        .find(|&wanted| setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok())
        .unwrap_or(current)
}

#[cfg(target_os = "linux")]
mod platform {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use super::{File, OpenOptions, Path, io};

    pub fn open_uncached(options: &OpenOptions, path: &Path) -> Option<File> {
        options.clone().custom_flags(libc::O_DIRECT).open(path).ok()
    }

    pub fn start_writeback(file: &File) {
        // SAFETY: the descriptor is open. This only starts I/O; the sync that follows reports its errors.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// Syncs everything on `file`'s file system, if that is known to be as safe as syncing each file.
    pub fn sync_file_system(file: &File) -> io::Result<bool> {
        const EXT4_XFS_BTRFS: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];
        // Before Linux 5.8 it did not report write errors.
        let system = rustix::system::uname();
        let release: Vec<u32> =
            system.release().to_string_lossy().split('.').map_while(|part| part.parse().ok()).collect();
        if release[..] < [5, 8][..] || !EXT4_XFS_BTRFS.contains(&(rustix::fs::fstatfs(file)?.f_type as u32)) {
            return Ok(false);
        }
        rustix::fs::syncfs(file)?;
        Ok(true)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::{File, OpenOptions, Path, io};

    pub fn open_uncached(_: &OpenOptions, _: &Path) -> Option<File> {
        None
    }

    pub fn start_writeback(_: &File) {}

    pub fn sync_file_system(_: &File) -> io::Result<bool> {
        Ok(false)
    }
}

pub use platform::{open_uncached, start_writeback, sync_file_system};
