//! The names in a data directory, and the life of a partition's own directory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::disk::{Disk, Open};
use crate::types::{Offset, PartitionId, TopicId};

pub const LOG: &str = "log";
pub const INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";

/// Kafka's file that says which topic a directory belongs to.
const LABEL: &str = "partition.metadata";
const LABEL_PREFIX: &str = "version: 0\ntopic_id: ";

/// A deleted partition's directory, until it is removed.
pub const DELETED: &str = "deleted";
/// A damaged replica's directory, until the replica has been copied anew.
pub const DAMAGED: &str = "damaged";
/// A directory that no topic claims. It is never removed.
pub const STRAY: &str = "stray";

/// A segment's file that compaction or a salvage has written, until it takes the place of the old one.
const STAGED: &str = ".cleaned";

/// A file's final name, and its revision if it is staged.
pub fn split_revision(name: &str) -> (&str, Option<u32>) {
    let staged = name.strip_suffix(STAGED).and_then(|name| name.rsplit_once('.'));
    staged.and_then(|(name, revision)| Some((name, Some(revision.parse().ok()?)))).unwrap_or((name, None))
}

/// Where a damaged file is kept once a salvage has replaced it with this revision.
pub fn damaged(path: PathBuf, revision: u32) -> PathBuf {
    path.with_added_extension(format!("{revision}.{DAMAGED}"))
}

pub fn staged(path: PathBuf, revision: u32) -> PathBuf {
    path.with_added_extension(format!("{revision}{STAGED}"))
}

/// The topic and partition that a directory is named for.
pub fn partition_dir_name(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: i32 = digits.parse().ok()?;
    (index.to_string() == digits).then_some((topic, index))
}

/// The base offset and extension of a segment's file.
pub fn segment_file_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let known = digits.len() == 20 && [LOG, INDEX, TIME_INDEX].contains(&extension);
    Some((Offset(digits.parse().ok().filter(|_| known)?), extension))
}

/// `None` if the label is missing or unreadable.
pub fn read_label(disk: &dyn Disk, dir: &Path) -> io::Result<Option<TopicId>> {
    let bytes = disk.read(&dir.join(LABEL))?.unwrap_or_default();
    Ok(str::from_utf8(&bytes).ok().and_then(|text| text.strip_prefix(LABEL_PREFIX)?.trim_end().parse().ok()))
}

/// Removes a directory's segments, durably.
pub fn clear(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    for entry in disk.list(dir)?.iter().filter(|entry| segment_file_name(&entry.name).is_some()) {
        disk.remove(&dir.join(&entry.name))?;
    }
    disk.sync(&[dir.to_owned()])
}

/// Whether `move_aside` gave this name to a deleted partition's directory.
pub fn is_deleted_dir(name: &str) -> bool {
    let tag = name.strip_suffix(DELETED).and_then(|name| name.strip_suffix('.')?.rsplit_once('.'));
    tag.is_some_and(|(_, tag)| tag.len() == 8 && tag.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Renames a directory to a free name that ends in `extension`. The caller syncs the parent.
pub fn move_aside(disk: &dyn Disk, dir: &Path, extension: &str) -> io::Result<PathBuf> {
    // Topic names are ASCII, and may leave no room for a suffix.
    let name: String = dir.file_name().unwrap_or_default().to_string_lossy().chars().take(200).collect();
    let to = dir.with_file_name(format!("{name}.{:08x}.{extension}", fastrand::u32(..)));
    disk.rename(dir, &to)?;
    if extension == STRAY {
        tracing::warn!("{} belongs to no topic of this cluster; moved it to {}", dir.display(), to.display());
    }
    Ok(to)
}

/// A partition's directory, which exists only from the first write on.
pub struct LogDir {
    pub disk: Arc<dyn Disk>,
    pub id: PartitionId,
    pub path: PathBuf,
    created: AtomicBool,
    /// The label, and the directory's own name, are durable.
    anchored: AtomicBool,
    deleted: AtomicBool,
}

impl LogDir {
    pub fn new(disk: Arc<dyn Disk>, root: &Path, topic: &str, id: PartitionId) -> LogDir {
        let (created, anchored, deleted) = Default::default();
        LogDir { disk, id, path: root.join(format!("{topic}-{}", id.index)), created, anchored, deleted }
    }

    /// The partition as operators know it, such as `orders-3`.
    pub fn name(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }

    pub fn segment_file(&self, base_offset: Offset, extension: &str) -> PathBuf {
        self.path.join(format!("{:020}.{extension}", base_offset.0))
    }

    /// The directory exists. Nothing is written.
    pub fn note_found(&self) {
        self.created.store(true, Ordering::Relaxed);
    }

    /// Takes over a directory that recovery found.
    pub fn adopt(&self, labelled: bool, anchored: bool) -> io::Result<()> {
        self.note_found();
        self.anchored.store(anchored && labelled, Ordering::Relaxed);
        if labelled { Ok(()) } else { self.write_label() }
    }

    /// Callers hold storage's lock on directories, or are recovery.
    pub fn create(&self) -> io::Result<()> {
        if self.is_created() {
            return Ok(());
        }
        match self.disk.create_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                move_aside(&*self.disk, &self.path, STRAY)?;
                self.disk.sync(self.path.parent().map(Path::to_owned).as_slice())?;
                self.disk.create_dir(&self.path)?;
            }
            other => other?,
        }
        self.adopt(false, false)
    }

    /// Removes the directory, as if nothing had ever been written. See [`LogDir::create`].
    pub fn remove(&self) -> io::Result<()> {
        if self.abandon() { self.disk.remove(&self.path) } else { Ok(()) }
    }

    /// The same, but its files are kept. Returns where.
    pub fn set_aside(&self) -> io::Result<Option<PathBuf>> {
        match self.abandon().then(|| move_aside(&*self.disk, &self.path, DAMAGED)).transpose() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            moved => moved,
        }
    }

    /// Returns whether it was created.
    fn abandon(&self) -> bool {
        self.anchored.store(false, Ordering::Relaxed);
        self.created.swap(false, Ordering::Relaxed)
    }

    fn write_label(&self) -> io::Result<()> {
        let (file, text) =
            (self.disk.open(&self.path.join(LABEL), Open::Create)?, format!("{LABEL_PREFIX}{}", self.id.topic));
        file.write_at(0, &[text.as_bytes()])?;
        if file.size()? > text.len() as u64 { file.truncate(text.len() as u64) } else { Ok(()) }
    }

    /// Lists what must be synced for the names of this directory's files to be durable.
    pub fn unsynced_names(&self, paths: &mut Vec<PathBuf>) {
        paths.push(self.path.clone());
        if !self.anchored.load(Ordering::Relaxed) {
            paths.push(self.path.join(LABEL));
            paths.extend(self.path.parent().map(Path::to_owned));
        }
    }

    pub fn mark_anchored(&self) {
        self.anchored.store(true, Ordering::Relaxed);
    }

    pub fn is_created(&self) -> bool {
        self.created.load(Ordering::Relaxed)
    }

    /// From now on the path may come to belong to a new topic of the same name.
    pub fn mark_deleted(&self) {
        self.deleted.store(true, Ordering::SeqCst);
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::SeqCst)
    }
}
