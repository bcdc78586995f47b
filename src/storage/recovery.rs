//! Start-up: reads the checkpoint and the journal, and decides which directory belongs to which log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Place};
use super::files::FileCache;
use super::journal;
use super::layout::{self, LogDir};
use super::log::Log;
use super::options::Durability;
use super::restore::{Evidence, Restorer};
use crate::disk::Disk;
use crate::disk::frame::FileError;
use crate::types::{PartitionId, Timestamp, TopicId};

/// What the cluster's metadata says that this node may hold.
#[derive(Debug, Default)]
pub struct Catalog<'a> {
    /// Each partition with its topic's name and `index.interval.bytes`.
    pub partitions: Vec<(PartitionId, &'a str, u64)>,
    /// An earlier start has been given some of them, so there must be a checkpoint.
    pub has_held_any: bool,
    /// Only the files of these topics may be removed.
    pub deleted: HashSet<TopicId>,
    /// The node may hold topics that are in neither list: ones deleted long ago, or ones newer than the metadata from
    /// which the cluster was recovered.
    pub may_lack_topics: bool,
}

pub fn recover(
    disk: &Arc<dyn Disk>,
    root: &Path,
    cache: &Arc<FileCache>,
    catalog: &Catalog<'_>,
    now: Timestamp,
) -> Result<BTreeMap<PartitionId, Arc<Log>>, FileError> {
    let mut directories = BTreeMap::new();
    let mut removable = Vec::new();
    for entry in disk.list(root)?.into_iter().filter(|entry| entry.is_dir) {
        let path = root.join(&entry.name);
        if layout::is_deleted_dir(&entry.name) {
            removable.push(path);
        } else if layout::partition_dir_name(&entry.name).is_some() {
            directories.insert(path.clone(), layout::read_label(&**disk, &path)?);
        }
    }
    let mut evidence = gather(&**disk, root, Checkpoint::load(&**disk, root, now)?, catalog.has_held_any)?;

    let known: HashSet<PartitionId> = catalog.partitions.iter().map(|(id, ..)| *id).collect();
    let unknown = evidence.keys().find(|id| !known.contains(id) && !catalog.deleted.contains(&id.topic));
    if let Some(PartitionId { topic, index }) = unknown.filter(|_| !catalog.may_lack_topics) {
        return Err(FileError::Inconsistent(format!(
            "the metadata log has lost partition {index} of the topic with id {topic}"
        )));
    }

    // Names are settled, durably, before any is taken again.
    let mut logs = Vec::new();
    for &(id, topic, index_interval_bytes) in &catalog.partitions {
        let (dir, evidence) = (LogDir::new(disk.clone(), root, topic, id), evidence.remove(&id));
        if evidence.is_none() && !directories.contains_key(&dir.path) {
            continue;
        }
        let evidence = evidence.unwrap_or_default();
        match directories.get(&dir.path) {
            Some(&label) if owns(&dir, label, &evidence)? => {
                dir.adopt(label == Some(id.topic), evidence.relies_on_directory())?;
                directories.remove(&dir.path);
            }
            // Its creation was cut short, perhaps for an earlier topic. The journal has all that was committed.
            Some(None) => {
                layout::clear(&**disk, &dir.path)?;
                dir.adopt(false, false)?;
                directories.remove(&dir.path);
            }
            _ => {}
        }
        logs.push((Arc::new(Log::new(dir, cache.clone())), evidence, index_interval_bytes));
    }
    for (path, label) in directories {
        match label {
            Some(topic) if catalog.deleted.contains(&topic) => {
                removable.push(layout::move_aside(&**disk, &path, layout::DELETED)?)
            }
            Some(_) => drop(layout::move_aside(&**disk, &path, layout::STRAY)?),
            // Nothing says that it is ours.
            None => {}
        }
    }
    disk.sync(&[root.to_owned()])?;
    removable.iter().try_for_each(|dir| disk.remove(dir))?;

    let mut restorer = Restorer::new(now);
    let mut live = BTreeMap::new();
    for (log, evidence, index_interval_bytes) in logs {
        restorer.restore(&log, evidence, index_interval_bytes)?;
        live.insert(log.id(), log);
    }
    restorer.finish(&**disk)?;
    Ok(live)
}

/// Whether the files in a directory with this label are the log's.
pub fn owns(dir: &LogDir, label: Option<TopicId>, evidence: &Evidence) -> Result<bool, FileError> {
    match label {
        Some(other) if other != dir.id.topic && evidence.relies_on_directory() => Err(FileError::Inconsistent(
            format!("{} is labelled with topic id {other}, not {}", dir.path.display(), dir.id.topic),
        )),
        _ => Ok(label == Some(dir.id.topic) || evidence.relies_on_directory()),
    }
}

pub fn gather(
    disk: &dyn Disk,
    root: &Path,
    checkpoint: Option<Checkpoint>,
    must_exist: bool,
) -> Result<HashMap<PartitionId, Evidence>, FileError> {
    let Some(Checkpoint { generation, durability, logs, mut high_watermarks, journal_has_room }) = checkpoint else {
        return if must_exist { Err(FileError::Missing(Checkpoint::path(root))) } else { Ok(HashMap::new()) };
    };
    high_watermarks.resize(logs.len(), Default::default());
    let known = logs.into_iter().zip(high_watermarks).map(|((id, snapshot), high_watermark)| {
        (id, Evidence { committed: snapshot.committed, snapshot, high_watermark, entries: Vec::new() })
    });
    let mut evidence: HashMap<_, _> = known.collect();
    if let Some(generation) = generation {
        journal::replay(disk, root, generation, journal_has_room, |id, entry| {
            let log: &mut Evidence = evidence.entry(id).or_default();
            if entry.end() > log.snapshot.end() {
                // Without syncs, an entry may have outlived what was written before it.
                let proven = if durability == Durability::Disk { entry.end() } else { Place::default() };
                log.committed = log.committed.max(proven);
                log.entries.push(entry);
            }
        })?;
    }
    Ok(evidence)
}
