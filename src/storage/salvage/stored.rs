//! What the checkpoint, the journal and the directories of a stopped node hold of each log.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::replayed::Replayed;
use crate::disk::frame::FileError;
use crate::disk::{Disk, File, Open};
use crate::storage::checkpoint::{Checkpoint, Place};
use crate::storage::layout::{self, LogDir};
use crate::storage::recovery;
use crate::storage::restore::{Evidence, Restorer};
use crate::storage::scan;
use crate::types::{Offset, PartitionId, Timestamp};

pub struct StoredLogs {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) root: PathBuf,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) evidence: HashMap<PartitionId, Evidence>,
    pub(super) now: Timestamp,
}

pub struct StoredLog {
    pub(super) dir: LogDir,
    pub(super) evidence: Evidence,
    /// The file of each segment, by base offset.
    pub(super) paths: BTreeMap<Offset, PathBuf>,
    pub(super) is_labelled: bool,
    has_staged_files: bool,
    pub(super) now: Timestamp,
}

/// Where a log ends.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Reach {
    pub end_offset: Offset,
    /// The greatest time of a record.
    pub newest: Option<Timestamp>,
}

impl StoredLogs {
    /// Changes nothing. A node that `holds_any` replica must have a checkpoint.
    pub fn read(disk: Arc<dyn Disk>, root: &Path, holds_any: bool, now: Timestamp) -> Result<StoredLogs, FileError> {
        let checkpoint = Checkpoint::load(&*disk, root, now)?;
        let evidence = recovery::gather(&*disk, root, checkpoint.clone(), holds_any)?;
        Ok(StoredLogs { disk, root: root.to_owned(), checkpoint, evidence, now })
    }

    pub fn log(&self, topic: &str, id: PartitionId) -> Result<StoredLog, FileError> {
        let dir = LogDir::new(self.disk.clone(), &self.root, topic, id);
        let evidence = self.evidence.get(&id).cloned().unwrap_or_default();
        let label = layout::read_label(&*self.disk, &dir.path)?;
        let entries = match self.disk.list(&dir.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            entries => Some(entries?),
        };
        let is_own = recovery::owns(&dir, label, &evidence)?;
        let (mut paths, mut has_staged_files) = (BTreeMap::new(), false);
        if let Some(entries) = entries.filter(|_| is_own) {
            dir.note_found();
            // In name order, so that a staged file comes after the one that it replaces.
            for entry in entries {
                let (name, revision) = layout::split_revision(&entry.name);
                has_staged_files |= revision.is_some();
                let Some((base_offset, layout::LOG)) = layout::segment_file_name(name) else { continue };
                if revision.is_none() || revision == evidence.snapshot.segment(base_offset).map(|it| it.revision) {
                    paths.insert(base_offset, dir.path.join(&entry.name));
                }
            }
        }
        Ok(StoredLog { dir, evidence, paths, is_labelled: label.is_some(), has_staged_files, now: self.now })
    }
}

pub(super) fn install(dir: &LogDir, evidence: &Evidence, now: Timestamp) -> io::Result<()> {
    let mut restorer = Restorer::new(now);
    restorer.finish_chores(dir, &evidence.snapshot)?;
    restorer.finish(&*dir.disk)
}

impl StoredLog {
    /// Finishes or undoes an interrupted salvage or compaction, as a start would.
    pub fn finish_chores(self) -> io::Result<()> {
        if !self.has_staged_files {
            return Ok(());
        }
        // After a kill, the checkpoint that names them may not be durable yet.
        self.dir.disk.sync(self.dir.path.parent().map(Path::to_owned).as_slice())?;
        install(&self.dir, &self.evidence, self.now)
    }

    pub(super) fn segment(&self, base_offset: Offset) -> io::Result<Replayed> {
        let file = self.paths.get(&base_offset).map(|path| self.dir.disk.open(path, Open::Existing)).transpose()?;
        Replayed::new(file, self.evidence.entries.iter().filter(|entry| entry.place.segment == base_offset))
    }

    /// Takes the checkpoint at its word, and reads only what follows it.
    pub fn reach(&self) -> Result<Reach, FileError> {
        let snapshot = &self.evidence.snapshot;
        let newest = snapshot.segments.iter().map(|it| it.indexes.max_timestamp).max();
        let (mut place, mut end_offset, mut newest) = (snapshot.end(), snapshot.end_offset(), newest);
        loop {
            let file = self.segment(place.segment)?;
            let scanned = scan::scan(&file, place.position..file.size()?, end_offset, |batch| {
                (end_offset, newest) = (batch.header.next_offset(), newest.max(Some(batch.header.max_timestamp())));
            })?;
            if scanned.is_err() || end_offset <= place.segment {
                return Ok(Reach { end_offset, newest: newest.filter(|time| time.0 >= 0) });
            }
            place = Place { segment: end_offset, position: 0 };
        }
    }
}
