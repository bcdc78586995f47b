//! Starts Raft and writes through it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use openraft::impls::BasicNode;
use openraft::{Config, Raft, ServerState, SnapshotPolicy};

use super::log_store::LogStore;
use super::network::NoPeers;
use super::state_machine::{Published, StateMachine};
use super::stored::{Records, Types};
use crate::disk::Disk;
use crate::disk::frame::FileError;
use crate::metadata::Record;
use crate::types::NodeId;

/// Start-up replays at most about this many entries.
const ENTRIES_PER_SNAPSHOT: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the metadata log takes no writes: {0}")]
    Stopped(String),
}

impl QuorumError {
    pub(crate) fn stopped(cause: impl ToString) -> QuorumError {
        QuorumError::Stopped(cause.to_string())
    }
}

pub struct Quorum {
    raft: Raft<Types, StateMachine>,
    pub published: Arc<Published>,
}

impl Quorum {
    pub async fn start(
        disk: Arc<dyn Disk>,
        root: &Path,
        node: NodeId,
        may_create: bool,
    ) -> Result<Quorum, QuorumError> {
        let root = root.to_owned();
        let open = move || {
            Ok::<_, FileError>((StateMachine::open(disk.clone(), &root)?, LogStore::open(disk, &root, may_create)?))
        };
        let (machine, log) = tokio::task::spawn_blocking(open).await.map_err(QuorumError::stopped)??;
        let config = Config {
            // A sole voter has no one to send heartbeats to, and elects itself below.
            enable_tick: false,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let (id, published) = (node.0 as u64, machine.published.clone());
        let raft = Raft::new(id, Arc::new(config), NoPeers, log, machine).await.map_err(QuorumError::stopped)?;
        let quorum = Quorum { raft, published };
        if let Err(error) = quorum.lead(id).await {
            quorum.stop().await;
            return Err(QuorumError::stopped(error));
        }
        Ok(quorum)
    }

    /// Becomes the leader, and applies all that the log holds.
    async fn lead(&self, id: u64) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let raft = &self.raft;
        if raft.is_initialized().await? {
            let voters: Vec<u64> =
                raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect()).await?;
            if voters != [id] {
                return Err(format!("its voters are {voters:?}, and node.id is {id}").into());
            }
            raft.trigger().elect(false).await?;
        } else {
            raft.initialize(BTreeMap::from([(id, BasicNode::default())])).await?;
        }
        let current = |metrics: &openraft::RaftMetrics<Types>| {
            let applied_in_term = metrics.last_applied.is_some_and(|last| last.leader_id.term == metrics.current_term);
            metrics.running_state.is_err() || (metrics.state == ServerState::Leader && applied_in_term)
        };
        Ok(raft.wait(None).metrics(current, "leading").await?.running_state?)
    }

    pub async fn write(&self, records: Vec<Record>) -> Result<(), QuorumError> {
        let written = self.raft.client_write(Records(records)).await;
        written.map(drop).map_err(QuorumError::stopped)
    }

    pub async fn stop(&self) {
        // It fails only if Raft has stopped already.
        let _ = self.raft.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};

    use super::*;
    use crate::disk::{MemoryDisk, Open, Wait};

    struct OnMemoryDisk;

    impl StoreBuilder<Types, LogStore, StateMachine> for OnMemoryDisk {
        async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
            let (disk, root) = (Arc::new(MemoryDisk::default()), Path::new("/"));
            Ok(((), LogStore::open(disk.clone(), root, true).unwrap(), StateMachine::open(disk, root).unwrap()))
        }
    }

    #[tokio::test]
    async fn the_stores_pass_openrafts_own_suite() {
        Suite::test_all(OnMemoryDisk).await.unwrap();
    }

    #[tokio::test]
    async fn damage_to_the_last_entry_is_reported_not_cut() {
        let (disk, path) = (Arc::new(MemoryDisk::default()), Path::new("/ottla.metadata.log"));
        let quorum = Quorum::start(disk.clone(), Path::new("/"), NodeId(1), true).await.unwrap();
        quorum.write(vec![Record::ClusterId("needle".to_owned())]).await.unwrap();
        quorum.stop().await;
        let file = disk.open(path, Open::Existing).unwrap();
        let at = memchr::memmem::find(&file.view(0..file.size().unwrap(), Wait::Allowed).unwrap(), b"needle").unwrap();
        file.write_at(at as u64, &[b"N"]).unwrap();
        assert!(matches!(LogStore::open(disk, Path::new("/"), false), Err(FileError::Damaged { .. })));
    }
}
