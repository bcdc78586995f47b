//! Claims the data directory: creates it, makes sure that it is ours, and locks it.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::NodeError;
use crate::disk::frame::Stream;
use crate::disk::{Disk, Entry, Open, state_file};
use crate::storage::partition_dir_name;
use crate::types::NodeId;

const LOCK: &str = "ottla.lock";
const IDENTITY: &str = "ottla.identity";
/// This version rises with that of any other format. It is read first, so an older release refuses a newer
/// directory before it has changed anything.
const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaDir"), version: 2 };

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
        let lock = match disk.lock(&path.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(NodeError::Locked(path)),
            lock => lock.map_err(unusable)?,
        };
        let decode =
            |version, payload: &[u8]| postcard::from_bytes::<Identity>(payload).map(|identity| (version, identity));
        let (version, identity) = state_file::load_with(disk, &path.join(IDENTITY), STREAM, decode)?.unzip();
        if let Some(stored) = identity.as_ref().map(|identity| identity.node_id).filter(|stored| *stored != node_id) {
            return Err(NodeError::OtherNode { dir: path, stored, configured: node_id });
        }
        if let Some(identity) = identity.as_ref().filter(|_| version < Some(STREAM.version)) {
            state_file::save(disk, &path.join(IDENTITY), STREAM, identity)?;
        }
        let folds_case = disk.open(&path.join(LOCK.to_uppercase()), Open::Existing).is_ok();
        Ok(DataDir { path, folds_case, identity, _lock: lock })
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
