//! The real disk.

use std::any::Any;
use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use super::interface::{BLOCK_BYTES, Disk, Entry, File, Open, Wait};
use super::sys::{self, Mapping};

/// From this many paths on, one sync of the whole file system is cheaper than a device flush for each.
const SYNC_FILE_SYSTEM_PATHS: usize = 512;
const CHUNK_BYTES: usize = 1 << 20;

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |error| io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn options(create: bool) -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).create(create).truncate(false);
    options
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        let options = options(mode != Open::Existing);
        let uncached = (mode == Open::Uncached).then(|| sys::open_uncached(&options, path)).flatten();
        let staging = uncached.is_some().then(Mutex::default);
        let file = uncached.map_or_else(|| options.open(path), Ok).map_err(failed("open", path))?;
        let (known_size, mapping) = Default::default();
        Ok(Arc::new(OsFile { file, path: path.to_owned(), known_size, mapping, staging }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
            let entry = entry.map_err(failed("list", dir))?;
            let path = entry.path();
            // Follows links, since operators move partitions to other disks that way. One that leads nowhere
            // is an error: its disk may only be unmounted.
            let about = fs::metadata(&path).map_err(failed("inspect", &path))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            entries.push(Entry { name, is_dir: about.is_dir(), size: about.len() });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path).map_err(failed("create", path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(failed("rename", from))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        unless_missing(removed).map(drop).map_err(failed("remove", path))
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        let mut try_file_system = paths.len() >= SYNC_FILE_SYSTEM_PATHS;
        let mut synced_device = None;
        for path in paths {
            let mut sync = || {
                let device = std::os::unix::fs::MetadataExt::dev(&fs::metadata(path)?);
                if synced_device == Some(device) {
                    return Ok(());
                }
                let file = fs::File::open(path)?;
                if std::mem::take(&mut try_file_system) && sys::sync_file_system(&file)? {
                    synced_device = Some(device);
                }
                file.sync_all()
            };
            unless_missing(sync()).map_err(failed("sync", path))?;
        }
        Ok(())
    }

    fn space(&self, path: &Path) -> Option<(u64, u64)> {
        rustix::fs::statvfs(path).ok().map(|about| (about.f_blocks * about.f_frsize, about.f_bavail * about.f_frsize))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let file = options(true).open(path).map_err(failed("open", path))?;
        file.try_lock().map_err(io::Error::from).map_err(failed("lock", path))?;
        Ok(Box::new(file))
    }
}

struct OsFile {
    file: fs::File,
    path: PathBuf,
    /// At most the file's size. Views stop here, because touching a map past the end raises SIGBUS.
    known_size: AtomicU64,
    mapping: Mutex<Option<Mapping>>,
    /// Uncached writes must come from aligned memory, so they pass through this buffer.
    staging: Option<Mutex<Vec<u8>>>,
}

impl OsFile {
    fn write_cached(&self, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        for parts in parts.chunks(64) {
            let mut slices = [IoSlice::new(&[]); 64];
            slices.iter_mut().zip(parts).for_each(|(slice, part)| *slice = IoSlice::new(part));
            let mut rest = &mut slices[..parts.len()];
            IoSlice::advance_slices(&mut rest, 0);
            while !rest.is_empty() {
                let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, position))?;
                if written == 0 {
                    return Err(ErrorKind::WriteZero.into());
                }
                position += written as u64;
                IoSlice::advance_slices(&mut rest, written);
            }
        }
        Ok(())
    }

    fn write_staged(&self, staging: &mut Vec<u8>, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        staging.clear();
        staging.reserve(CHUNK_BYTES + BLOCK_BYTES);
        let start = staging.as_ptr().align_offset(BLOCK_BYTES);
        staging.resize(start, 0);
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                let (fits, rest) = part.split_at(part.len().min(start + CHUNK_BYTES - staging.len()));
                staging.extend_from_slice(fits);
                part = rest;
                if staging.len() == start + CHUNK_BYTES {
                    self.file.write_all_at(&staging[start..], position)?;
                    position += CHUNK_BYTES as u64;
                    staging.truncate(start);
                }
            }
        }
        self.file.write_all_at(&staging[start..], position)
    }

    fn mapping(&self, end: usize) -> io::Result<Mapping> {
        let mut slot = self.mapping.lock();
        match &*slot {
            Some(mapping) if mapping.capacity() >= end => Ok(mapping.clone()),
            _ => Ok(slot.insert(Mapping::new(&self.file, end.next_power_of_two().max(CHUNK_BYTES))?).clone()),
        }
    }

    /// Brings a range into the page cache with plain reads, which report errors where a page fault would
    /// raise SIGBUS.
    fn load(&self, range: Range<u64>) -> io::Result<()> {
        let mut scratch = vec![0; CHUNK_BYTES.min((range.end - range.start) as usize)];
        range.clone().step_by(CHUNK_BYTES).try_for_each(|position| {
            let len = CHUNK_BYTES.min((range.end - position) as usize);
            self.file.read_exact_at(&mut scratch[..len], position)
        })
    }
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        let size = self.file.metadata().map_err(failed("inspect", &self.path))?.len();
        self.known_size.fetch_max(size, Ordering::Relaxed);
        Ok(size)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if len == 0 {
            return Ok(());
        }
        match &self.staging {
            Some(staging) => self.write_staged(&mut staging.lock(), position, parts),
            None => self.write_cached(position, parts),
        }
        .map_err(failed("write", &self.path))?;
        self.known_size.fetch_max(position + len as u64, Ordering::Relaxed);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.known_size.fetch_min(size, Ordering::Relaxed);
        self.file.set_len(size).map_err(failed("truncate", &self.path))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let allocated = rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size);
        allocated.map_err(|error| failed("grow", &self.path)(error.into()))
    }

    fn start_sync(&self) {
        sys::start_writeback(&self.file);
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(failed("sync", &self.path))
    }

    fn view(&self, range: Range<u64>, wait: Wait) -> io::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if range.end > self.known_size.load(Ordering::Relaxed) && range.end > self.size()? {
            return Err(failed("read", &self.path)(ErrorKind::UnexpectedEof.into()));
        }
        let window = range.start as usize..range.end as usize;
        let mapping = self.mapping(window.end).map_err(failed("map", &self.path))?;
        if !mapping.is_resident(window.clone()) {
            match wait {
                Wait::Never => return Err(ErrorKind::WouldBlock.into()),
                Wait::Allowed => self.load(range).map_err(failed("read", &self.path))?,
            }
        }
        Ok(mapping.slice(window))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_follows_a_growing_file_and_never_passes_its_end() {
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk.open(&dir.path().join("f"), Open::Create).unwrap();
        file.write_at(0, &[b"", b"ab", b"", b"cd"]).unwrap();
        let early = file.view(1..3, Wait::Allowed).unwrap();
        file.write_at(4, &[&vec![7; 3 * CHUNK_BYTES]]).unwrap();
        let end = file.size().unwrap();
        assert_eq!(file.view(end - 2..end, Wait::Allowed).unwrap(), [7, 7][..]);
        assert_eq!(early, "bc");
        assert_eq!(file.view(0..end + 1, Wait::Allowed).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn a_file_cut_short_behind_our_back_gives_an_error_not_a_signal() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        let file = OsDisk.open(&path, Open::Create).unwrap();
        file.write_at(0, &[&vec![1; CHUNK_BYTES]]).unwrap();
        fs::write(&path, b"").unwrap();
        assert_eq!(file.view(0..100_000, Wait::Never).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(file.view(0..100_000, Wait::Allowed).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn uncached_writes_of_any_parts_arrive_whole() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        let bytes: Vec<u8> = (0..2 * CHUNK_BYTES + BLOCK_BYTES).map(|i| (i % 251) as u8).collect();
        let file = OsDisk.open(&path, Open::Uncached).unwrap();
        file.write_at(0, &[&bytes[..13], &bytes[13..]]).unwrap();
        assert!(fs::read(&path).unwrap() == bytes);
    }
}
