//! Applies committed entries to the image, publishes it, and keeps snapshots of it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::impls::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use tokio::sync::watch;

use super::stored::{self, Records, Types};
use crate::disk::frame::{self, FileError};
use crate::disk::{Disk, state_file};
use crate::metadata::Image;
use crate::task::blocking;

const STREAM: frame::Stream = frame::Stream { id: u64::from_be_bytes(*b"OttlaSnp"), version: stored::VERSION };

pub const FILE: &str = "ottla.metadata.snapshot";

type Snapshot = SnapshotOf<Types, Image>;

pub fn load_snapshot(disk: &dyn Disk, root: &Path) -> Result<Option<Snapshot>, FileError> {
    Ok(state_file::load::<stored::Snapshot>(disk, &root.join(FILE), STREAM)?.map(|it| it.raft()).transpose()?)
}

pub fn encode_snapshot(snapshot: &stored::Snapshot) -> io::Result<Vec<u8>> {
    state_file::encode(STREAM, snapshot)
}

pub fn apply(entry: EntryOf<Types>, applied: &mut SnapshotMetaOf<Types>, image: &mut Image) {
    (applied.last_log_id, image.offset) = (Some(entry.log_id), entry.log_id.index.saturating_add(1));
    match entry.payload {
        EntryPayload::Blank => {}
        EntryPayload::Membership(membership) => {
            applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
        }
        EntryPayload::Normal(Records(records)) => records.iter().for_each(|record| image.apply(record)),
    }
}

#[derive(Clone)]
pub struct SnapshotFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// What the file holds. Locked while it is written.
    current: Arc<tokio::sync::Mutex<Option<Snapshot>>>,
}

impl SnapshotFile {
    /// Waits for a write in progress.
    pub async fn settle(&self) {
        drop(self.current.lock().await);
    }

    async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        let mut current = self.current.lock().await;
        // A snapshot from the leader may have overtaken the one that we were building.
        if current.as_ref().is_some_and(|current| current.meta.last_log_id > snapshot.meta.last_log_id) {
            return Ok(());
        }
        let stored = stored::Snapshot::of(&snapshot);
        let (disk, path) = (self.disk.clone(), self.path.clone());
        blocking(move || state_file::save(&*disk, &path, STREAM, &stored)).await?;
        *current = Some(snapshot);
        Ok(())
    }
}

pub struct StateMachine {
    pub images: watch::Sender<Arc<Image>>,
    applied: SnapshotMetaOf<Types>,
    pub file: SnapshotFile,
}

impl StateMachine {
    pub fn open(disk: Arc<dyn Disk>, root: &Path) -> Result<StateMachine, FileError> {
        let (path, current) = (root.join(FILE), load_snapshot(&*disk, root)?);
        let images = watch::Sender::new(Arc::new(current.as_ref().map(|it| it.snapshot.clone()).unwrap_or_default()));
        let applied = current.as_ref().map(|snapshot| snapshot.meta.clone()).unwrap_or_default();
        Ok(StateMachine { images, applied, file: SnapshotFile { disk, path, current: Arc::new(current.into()) } })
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
        let (mut image, mut responders) = (Image::clone(&self.images.borrow()), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            apply(entry, &mut self.applied, &mut image);
            responders.extend(responder);
        }
        self.images.send_replace(Arc::new(image));
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let snapshot = Snapshot { meta: self.applied.clone(), snapshot: Image::clone(&self.images.borrow()) };
        SnapshotBuilder { snapshot, file: self.file.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        self.file.save(Snapshot { meta: meta.clone(), snapshot: image.clone() }).await?;
        self.applied = meta.clone();
        self.images.send_replace(Arc::new(image));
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
