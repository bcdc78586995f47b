//! A disk in memory that loses power on demand, for seeded crash tests.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::interface::{Disk, Entry, File, Open, Wait};

const SECTOR_BYTES: usize = 512;
const ROOT: usize = 0;

/// What programs see, and what would be sure to survive a power cut.
#[derive(Clone, Default)]
struct Versions<T> {
    live: T,
    synced: T,
    /// Bytes that a failed sync has dropped: still visible, but not saved until they are written again.
    dropped: BTreeSet<usize>,
    /// Covers the bytes that have changed since the last sync.
    changed: Option<Range<usize>>,
}

impl<T: Clone> Versions<T> {
    fn settled(value: T) -> Self {
        Versions { live: value.clone(), synced: value, dropped: BTreeSet::new(), changed: None }
    }
}

impl Versions<Vec<u8>> {
    fn note_change(&mut self, range: Range<usize>) {
        let known = self.changed.take().unwrap_or(range.clone());
        self.changed = Some(known.start.min(range.start)..known.end.max(range.end));
    }

    fn resize(&mut self, size: usize) {
        if size > self.live.len() {
            self.note_change(self.live.len()..size);
        }
        self.live.resize(size, 0);
    }

    fn sync(&mut self) {
        let Versions { live, synced, dropped, changed } = self;
        synced.resize(live.len(), 0);
        let Range { start, end } = changed.take().unwrap_or_default();
        let changed = start.min(live.len())..end.min(live.len());
        let old = Vec::from_iter(dropped.range(changed.clone()).map(|&at| (at, synced[at])));
        synced[changed.clone()].copy_from_slice(&live[changed]);
        old.into_iter().for_each(|(at, byte)| synced[at] = byte);
    }
}

#[derive(Clone)]
enum Inode {
    File(Versions<Vec<u8>>),
    Dir(Versions<BTreeMap<String, usize>>),
}

#[derive(Clone)]
struct State {
    inodes: Vec<Inode>,
    locked: BTreeSet<PathBuf>,
    changes_left: Option<u64>,
    capacity: Option<u64>,
}

/// An in-memory [`Disk`]. Clones share their contents.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        MemoryDisk::holding(vec![Inode::Dir(Versions::default())])
    }
}

impl MemoryDisk {
    fn holding(inodes: Vec<Inode>) -> MemoryDisk {
        MemoryDisk(Arc::new(Mutex::new(State { inodes, locked: BTreeSet::new(), changes_left: None, capacity: None })))
    }

    /// Lets this many more changes and syncs succeed, and fails all later ones.
    pub fn fail_after(&self, changes: u64) {
        self.0.lock().changes_left = Some(changes);
    }

    /// Refuses from now on to hold more than this many bytes.
    pub fn limit_to(&self, bytes: u64) {
        self.0.lock().capacity = Some(bytes);
    }

    /// The disk as a new process finds it after this one is killed: nothing is lost, and nothing is synced.
    pub fn after_kill(&self) -> MemoryDisk {
        MemoryDisk::holding(self.0.lock().inodes.clone())
    }

    /// The disk as it is found after a power cut. Each unsynced sector, size and name survives or not, as
    /// `seed` decides.
    pub fn after_power_cut(&self, seed: u64) -> MemoryDisk {
        let mut rng = fastrand::Rng::with_seed(seed);
        let survival = [0.0, 0.5, 0.95][rng.usize(..3)];
        let mut survives = || rng.f64() < survival;
        let state = self.0.lock();
        let inodes = state.inodes.iter().map(|inode| match inode {
            Inode::File(Versions { live, synced, .. }) => {
                let mut bytes = synced.clone();
                if survives() {
                    bytes.resize(live.len(), 0);
                }
                for (sector, written) in bytes.chunks_mut(SECTOR_BYTES).zip(live.chunks(SECTOR_BYTES)) {
                    let len = sector.len().min(written.len());
                    if survives() {
                        sector[..len].copy_from_slice(&written[..len]);
                    }
                }
                Inode::File(Versions::settled(bytes))
            }
            Inode::Dir(Versions { live, synced, .. }) => {
                // One draw for each inode, so that a rename is all or nothing.
                let inodes: BTreeSet<usize> = live.values().chain(synced.values()).copied().collect();
                let moved: BTreeSet<usize> = inodes.into_iter().filter(|_| survives()).collect();
                let replaced_in_vain = |name: &String| live.get(name).is_some_and(|new| !moved.contains(new));
                let unlinked = |inode: &usize| !live.values().any(|other| other == inode);
                let old = synced
                    .iter()
                    .filter(|(name, inode)| !moved.contains(inode) || (unlinked(inode) && replaced_in_vain(name)));
                let new = live.iter().filter(|(_, inode)| moved.contains(inode));
                Inode::Dir(Versions::settled(old.chain(new).map(|(name, inode)| (name.clone(), *inode)).collect()))
            }
        });
        MemoryDisk::holding(inodes.collect())
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the simulated disk has failed"))?;
        }
        Ok(state)
    }
}

fn error(kind: ErrorKind, path: &Path) -> io::Error {
    io::Error::new(kind, format!("{}: {kind}", path.display()))
}

impl State {
    fn size_of(&self, inode: usize) -> u64 {
        match &self.inodes[inode] {
            Inode::File(file) => file.live.len() as u64,
            Inode::Dir(dir) => dir.live.values().map(|inode| self.size_of(*inode)).sum(),
        }
    }

    fn check_room(&self, inode: usize, size: u64) -> io::Result<()> {
        let growth = size.saturating_sub(self.size_of(inode));
        let is_full = growth > 0 && self.capacity.is_some_and(|capacity| self.size_of(ROOT) + growth > capacity);
        if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.components().try_fold(ROOT, |at, component| match (component, &self.inodes[at]) {
            (Component::Normal(name), Inode::Dir(dir)) => {
                dir.live.get(&*name.to_string_lossy()).copied().ok_or_else(|| error(ErrorKind::NotFound, path))
            }
            (Component::Normal(_), Inode::File(_)) => Err(error(ErrorKind::NotADirectory, path)),
            _ => Ok(at),
        })
    }

    /// The names in `path`'s directory, and its own.
    fn siblings(&mut self, path: &Path) -> io::Result<(&mut BTreeMap<String, usize>, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(|| error(ErrorKind::InvalidInput, path))?;
        let parent = self.find(parent)?;
        match &mut self.inodes[parent] {
            Inode::Dir(dir) => Ok((&mut dir.live, name.to_string_lossy().into_owned())),
            Inode::File(_) => Err(error(ErrorKind::NotADirectory, path)),
        }
    }

    fn create(&mut self, path: &Path, inode: Inode) -> io::Result<usize> {
        let number = self.inodes.len();
        let (names, name) = self.siblings(path)?;
        if names.contains_key(&name) {
            return Err(error(ErrorKind::AlreadyExists, path));
        }
        names.insert(name, number);
        self.inodes.push(inode);
        Ok(number)
    }

    fn file(&mut self, inode: usize) -> io::Result<&mut Versions<Vec<u8>>> {
        match &mut self.inodes[inode] {
            Inode::File(file) => Ok(file),
            Inode::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn sync(&mut self, inode: usize) {
        match &mut self.inodes[inode] {
            Inode::File(file) => file.sync(),
            Inode::Dir(dir) => dir.synced.clone_from(&dir.live),
        }
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        let found = self.0.lock().find(path);
        let inode = match found {
            Err(_) if mode != Open::Existing => self.change()?.create(path, Inode::File(Versions::default()))?,
            found => found?,
        };
        Ok(Arc::new(MemoryFile { disk: self.clone(), inode }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let state = self.0.lock();
        let Inode::Dir(names) = &state.inodes[state.find(dir)?] else {
            return Err(error(ErrorKind::NotADirectory, dir));
        };
        let entry = |(name, inode): (&String, &usize)| match &state.inodes[*inode] {
            Inode::File(file) => Entry { name: name.clone(), is_dir: false, size: file.live.len() as u64 },
            Inode::Dir(_) => Entry { name: name.clone(), is_dir: true, size: 0 },
        };
        Ok(names.live.iter().map(entry).collect())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.create(path, Inode::Dir(Versions::default())).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let (names, name) = state.siblings(from)?;
        let inode = names.remove(&name).ok_or_else(|| error(ErrorKind::NotFound, from))?;
        let (names, name) = state.siblings(to)?;
        names.insert(name, inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if let Ok((names, name)) = self.change()?.siblings(path) {
            names.remove(&name);
        }
        Ok(())
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        for path in paths {
            let mut state = self.change()?;
            if let Ok(inode) = state.find(path) {
                state.sync(inode);
            }
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> Option<(u64, u64)> {
        let state = self.0.lock();
        state.capacity.map(|capacity| (capacity, capacity.saturating_sub(state.size_of(ROOT))))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        if !self.0.lock().locked.insert(path.to_owned()) {
            return Err(error(ErrorKind::WouldBlock, path));
        }
        Ok(Box::new(Lock(self.clone(), path.to_owned())))
    }
}

struct Lock(MemoryDisk, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.lock().locked.remove(&self.1);
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: usize,
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().file(self.inode)?.live.len() as u64)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        // Each part is a change of its own, so that a write can be cut short.
        let mut position = position as usize;
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let mut state = self.disk.change()?;
            state.check_room(self.inode, (position + part.len()) as u64)?;
            let (file, end) = (state.file(self.inode)?, position + part.len());
            file.dropped.retain(|at| !(position..end).contains(at));
            file.resize(file.live.len().max(end));
            file.note_change(position..end);
            file.live[position..end].copy_from_slice(part);
            position = end;
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.change()?.file(self.inode)?.resize(size as usize);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let state = self.disk.0.lock();
        // Without a limit it would only waste memory.
        state.capacity.ok_or(ErrorKind::Unsupported.into()).and_then(|_| state.check_room(self.inode, size))?;
        drop(state);
        self.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        let synced = self.disk.change().map(|mut state| state.sync(self.inode));
        if synced.is_err() {
            let mut state = self.disk.0.lock();
            let Versions { live, synced, dropped, changed } = state.file(self.inode)?;
            let differs = |&at: &usize| live.get(at).is_some_and(|byte| *byte != synced.get(at).copied().unwrap_or(0));
            dropped.extend(changed.clone().unwrap_or_default().filter(differs));
        }
        synced
    }

    fn view(&self, range: Range<u64>, _: Wait) -> io::Result<Bytes> {
        let mut state = self.disk.0.lock();
        let bytes = state.file(self.inode)?.live.get(range.start as usize..range.end as usize);
        bytes.map(Bytes::copy_from_slice).ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_cut_keeps_what_was_synced_and_may_lose_the_rest() {
        let disk = MemoryDisk::default();
        let (kept, unnamed) = (Path::new("/kept"), Path::new("/unnamed"));
        let file = disk.open(kept, Open::Create).unwrap();
        file.write_at(0, &[b"synced"]).unwrap();
        disk.sync(&[kept.into(), "/".into()]).unwrap();
        file.write_at(6, &[b" and not"]).unwrap();
        disk.open(unnamed, Open::Create).unwrap().sync().unwrap();

        let outcomes =
            |path| -> BTreeSet<_> { (0..100).map(|seed| disk.after_power_cut(seed).read(path).unwrap()).collect() };
        let expected: [&[u8]; 3] = [b"synced", b"synced\0\0\0\0\0\0\0\0", b"synced and not"];
        assert_eq!(outcomes(kept), expected.map(|bytes| Some(Bytes::from(bytes))).into());
        assert_eq!(outcomes(unnamed), [None, Some(Bytes::new())].into());
    }
}
