//! Applies committed entries to the image, publishes it, and keeps snapshots of it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::impls::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::stored::{self, LogId, Membership, Records, Types, blocking};
use crate::disk::frame::{self, FileError};
use crate::disk::{Disk, state_file};
use crate::metadata::{Image, Record};
use crate::types::TopicId;

const STREAM: frame::Stream = frame::Stream { id: u64::from_be_bytes(*b"OttlaSnp"), version: stored::VERSION };

type Listener = Box<dyn Fn(&Image, &[TopicId]) + Send>;
type Snapshot = SnapshotOf<Types, Image>;

/// The latest image, readable without a lock.
#[derive(Default)]
pub struct Published {
    image: ArcSwap<Image>,
    listeners: Mutex<Vec<Listener>>,
}

impl Published {
    pub fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    pub fn subscribe(&self, listener: Listener) {
        let mut listeners = self.listeners.lock();
        let image = self.image();
        listener(&image, &image.topics().map(|topic| topic.id).collect::<Vec<_>>());
        listeners.push(listener);
    }

    fn publish(&self, image: Image, changed: &[TopicId]) {
        let listeners = self.listeners.lock();
        listeners.iter().for_each(|listener| listener(&image, changed));
        self.image.store(Arc::new(image));
    }
}

#[derive(Serialize, Deserialize)]
struct StoredSnapshot {
    last_applied: Option<LogId>,
    membership_id: Option<LogId>,
    membership: Membership,
    records: Vec<Record>,
}

#[derive(Clone)]
struct SnapshotFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// What the file holds. Locked while it is written.
    current: Arc<tokio::sync::Mutex<Option<Snapshot>>>,
}

impl SnapshotFile {
    async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        let mut current = self.current.lock().await;
        let SnapshotMetaOf::<Types> { last_log_id, last_membership } = &snapshot.meta;
        // A snapshot from the leader may have overtaken the one that we were building.
        if current.as_ref().is_some_and(|current| current.meta.last_log_id > *last_log_id) {
            return Ok(());
        }
        let stored = StoredSnapshot {
            last_applied: last_log_id.as_ref().map(LogId::of),
            membership_id: last_membership.log_id().as_ref().map(LogId::of),
            membership: Membership::of(last_membership.membership()),
            records: snapshot.snapshot.to_records(),
        };
        let (disk, path) = (self.disk.clone(), self.path.clone());
        blocking(move || state_file::save(&*disk, &path, STREAM, &stored)).await?;
        *current = Some(snapshot);
        Ok(())
    }
}

pub struct StateMachine {
    pub published: Arc<Published>,
    applied: SnapshotMetaOf<Types>,
    file: SnapshotFile,
}

impl StateMachine {
    pub fn open(disk: Arc<dyn Disk>, root: &Path) -> Result<StateMachine, FileError> {
        let path = root.join("ottla.metadata.snapshot");
        let (published, mut current) = (Arc::new(Published::default()), None);
        if let Some(stored) = state_file::load::<StoredSnapshot>(&*disk, &path, STREAM)? {
            let mut image = Image::default();
            stored.records.iter().for_each(|record| image.apply(record));
            published.publish(image.clone(), &[]);
            let last_membership =
                StoredMembershipOf::<Types>::new(stored.membership_id.map(LogId::raft), stored.membership.raft()?);
            let meta = SnapshotMetaOf::<Types> { last_log_id: stored.last_applied.map(LogId::raft), last_membership };
            current = Some(Snapshot { meta, snapshot: image });
        }
        let applied = current.as_ref().map(|snapshot| snapshot.meta.clone()).unwrap_or_default();
        Ok(StateMachine { published, applied, file: SnapshotFile { disk, path, current: Arc::new(current.into()) } })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
                }
                EntryPayload::Normal(Records(records)) => {
                    let mut image = Image::clone(&self.published.image());
                    records.iter().for_each(|record| image.apply(record));
                    self.published.publish(image, &records.iter().filter_map(Record::topic).collect::<Vec<_>>());
                }
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let snapshot = Snapshot { meta: self.applied.clone(), snapshot: Image::clone(&self.published.image()) };
        SnapshotBuilder { snapshot, file: self.file.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        self.file.save(Snapshot { meta: meta.clone(), snapshot: image.clone() }).await?;
        self.applied = meta.clone();
        let changed: Vec<TopicId> =
            self.published.image().topics().chain(image.topics()).map(|topic| topic.id).collect();
        self.published.publish(image, &changed);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.file.current.lock().await.clone())
    }
}

pub struct SnapshotBuilder {
    snapshot: Snapshot,
    file: SnapshotFile,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.file.save(self.snapshot.clone()).await.map(|()| self.snapshot.clone())
    }
}
