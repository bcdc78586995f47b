//! Claims the data directory: creates it, makes sure that it is ours, and locks it.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::NodeError;
use super::staged;
use crate::controller::Files;
use crate::disk::frame::Stream;
use crate::disk::{Disk, Entry, Open, state_file};
use crate::storage::partition_dir_name;
use crate::types::NodeId;

const LOCK: &str = "ottla.lock";
const IDENTITY: &str = "ottla.identity";
pub const REJOINING: &str = "ottla.rejoining";
/// This version rises with that of any other format. It is read first, so an older release refuses a newer
/// directory before it has changed anything.
const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaDir"), version: 3 };

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    cluster_id: String,
    node_id: NodeId,
}

pub struct DataDir {
    pub path: PathBuf,
    /// The file system takes names that differ in case for the same.
    pub folds_case: bool,
    identity: Option<Identity>,
    /// Its identity is in an older format.
    is_older: bool,
    _lock: Box<dyn Any + Send + Sync>,
}

impl DataDir {
    pub fn claim(disk: &dyn Disk, path: &Path, node_id: NodeId) -> Result<DataDir, NodeError> {
        let unusable = |cause| NodeError::Unusable { dir: path.to_owned(), cause };
        let path = std::path::absolute(path).map_err(unusable)?;
        create(disk, &path).map_err(unusable)?;
        if let Some(evidence) = kafka_data(disk, &path).map_err(unusable)? {
            return Err(NodeError::KafkaData { dir: path, evidence });
        }
        let claimed = DataDir::lock(disk, path)?;
        if let Some(stored) = claimed.node_id().filter(|stored| *stored != node_id) {
            return Err(NodeError::OtherNode { dir: claimed.path, stored, configured: node_id });
        }
        claimed.upgrade(disk)?;
        Ok(claimed)
    }

    /// Locks a directory that a node has run in, and creates nothing in any other.
    pub fn existing(disk: &dyn Disk, path: &Path) -> Result<Option<DataDir>, NodeError> {
        match disk.open(&path.join(IDENTITY), Open::Existing) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            opened => opened.and_then(|_| std::path::absolute(path)).map(|path| DataDir::lock(disk, path))?.map(Some),
        }
    }

    fn lock(disk: &dyn Disk, path: PathBuf) -> Result<DataDir, NodeError> {
        let lock = match disk.lock(&path.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(NodeError::Locked(path)),
            lock => lock.map_err(|cause| NodeError::Unusable { dir: path.clone(), cause })?,
        };
        let decode =
            |version, payload: &[u8]| postcard::from_bytes::<Identity>(payload).map(|identity| (version, identity));
        let (version, identity) = state_file::load_with(disk, &path.join(IDENTITY), STREAM, decode)?.unzip();
        if let Some(identity) = &identity {
            staged::install(disk, &path, &identity.cluster_id)?;
        }
        let folds_case = disk.open(&path.join(LOCK.to_uppercase()), Open::Existing).is_ok();
        Ok(DataDir { path, folds_case, identity, is_older: version < Some(STREAM.version), _lock: lock })
    }

    /// Comes before any other file is written in this release's formats.
    pub fn upgrade(&self, disk: &dyn Disk) -> io::Result<()> {
        let identity = self.identity.as_ref().filter(|_| self.is_older);
        identity.map_or(Ok(()), |identity| state_file::save(disk, &self.path.join(IDENTITY), STREAM, identity))
    }

    /// Gives the directory to another cluster and replaces these files, all in one step.
    pub fn convert(self, disk: &dyn Disk, cluster_id: &str, node_id: NodeId, files: &Files) -> io::Result<()> {
        staged::write(disk, &self.path, cluster_id, files)?;
        let identity = Identity { cluster_id: cluster_id.to_owned(), node_id };
        state_file::save(disk, &self.path.join(IDENTITY), STREAM, &identity)?;
        staged::install(disk, &self.path, cluster_id)
    }

    /// Whether storage has not been opened since the directory rejoined a cluster.
    pub fn is_rejoining(&self, disk: &dyn Disk) -> io::Result<bool> {
        disk.read(&self.path.join(REJOINING)).map(|file| file.is_some())
    }

    pub fn note_rejoined(&self, disk: &dyn Disk) -> io::Result<()> {
        disk.remove(&self.path.join(REJOINING))
    }

    pub fn node_id(&self) -> Option<NodeId> {
        self.identity.as_ref().map(|identity| identity.node_id)
    }

    /// `None` until a start has got as far as `identify`.
    pub fn cluster_id(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.cluster_id.as_str())
    }

    /// Records whose directory this is, or checks it against the record.
    pub fn identify(&self, disk: &dyn Disk, cluster_id: &str, node_id: NodeId) -> Result<(), NodeError> {
        let identity = Identity { cluster_id: cluster_id.to_owned(), node_id };
        match &self.identity {
            None => Ok(state_file::save(disk, &self.path.join(IDENTITY), STREAM, &identity)?),
            Some(stored) if *stored == identity => Ok(()),
            Some(_) => Err(NodeError::OtherCluster(self.path.clone())),
        }
    }
}

/// Creates a directory and its missing parents, durably.
fn create(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    let created = match disk.create_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(disk, parent).and_then(|()| disk.create_dir(path)),
        other => other,
    };
    match created {
        Ok(()) => disk.sync(&[parent.to_owned()]),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// The name of something in `path` that only Kafka would have put there.
fn kafka_data(disk: &dyn Disk, path: &Path) -> io::Result<Option<String>> {
    let entries = disk.list(path)?;
    let ours = entries.iter().any(|entry| entry.name == IDENTITY);
    let holds_a_log = |dir: &Entry| {
        disk.list(&path.join(&dir.name)).is_ok_and(|files| files.iter().any(|file| file.name.ends_with(".log")))
    };
    let is_kafkas = |entry: &Entry| {
        matches!(&*entry.name, "meta.properties" | "__cluster_metadata-0" | "recovery-point-offset-checkpoint")
            || (!ours && entry.is_dir && partition_dir_name(&entry.name).is_some() && holds_a_log(entry))
    };
    Ok(entries.into_iter().find(is_kafkas).map(|entry| entry.name))
}
