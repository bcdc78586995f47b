//! Starts Raft, and offers what the controller needs of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::alias::{CommittedLeaderIdOf, WatchReceiverOf};
use openraft::async_runtime::WatchReceiver;
use openraft::impls::{BasicNode, ProgressResponder};
use openraft::metrics::RaftServerMetrics;
use openraft::{ChangeMembers, Config, Instant, Raft, ReadPolicy, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::log_store::LogStore;
use super::network::{Links, RaftRequest, RaftResponse, Transport};
use super::state_machine::{SnapshotFile, StateMachine};
use super::stored::{LogId, Records, Types};
use crate::controller::rejection::Rejection;
use crate::disk::Disk;
use crate::disk::frame::FileError;
use crate::metadata::{Image, Record};
use crate::task::blocking;
use crate::types::NodeId;

/// Start-up replays at most about this many entries.
const ENTRIES_PER_SNAPSHOT: u64 = 256;
/// For this long after a leader's message, a voter helps to elect no other.
const LEASE_MS: u64 = 500;

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the metadata log takes no writes: {0}")]
    Stopped(String),
    #[error("{0}")]
    Refused(String),
}

impl From<io::Error> for QuorumError {
    fn from(error: io::Error) -> QuorumError {
        QuorumError::File(error.into())
    }
}

fn stopped(cause: impl ToString) -> QuorumError {
    QuorumError::Stopped(cause.to_string())
}

/// The quorum as this node sees it.
pub struct View {
    pub term: u64,
    pub leader: Option<NodeId>,
    pub is_leader: bool,
    pub voters: BTreeSet<NodeId>,
    /// This node is a voter, or its removal is not committed yet and may need it to finish.
    pub may_stand: bool,
    /// Voters and learners, each with its address.
    pub members: BTreeMap<NodeId, String>,
    /// A change of voters is half done.
    pub is_joint: bool,
}

/// One spell of leadership. What was decided in it is written in it, or not at all.
#[derive(Clone, Copy)]
pub struct Term(CommittedLeaderIdOf<Types>);

impl Term {
    pub fn number(self) -> u64 {
        self.0.term
    }
}

pub enum MemberChange {
    /// As a learner. For a member, only the address changes.
    Add(NodeId, String),
    Promote(NodeId),
    Demote(NodeId),
    Remove(NodeId),
    Finish,
}

/// The quorum as its leader sees it. Offsets count entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub leader: NodeId,
    pub term: u64,
    pub committed: u64,
    pub members: Vec<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub is_voter: bool,
    pub log_end: Option<u64>,
    pub silent_ms: Option<u64>,
}

pub struct Changes(WatchReceiverOf<Types, RaftServerMetrics<Types>>);

impl Changes {
    /// Waits for a new view, and returns false once Raft has stopped.
    pub async fn next(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }
}

pub struct Quorum {
    raft: Raft<Types, StateMachine>,
    log: LogStore,
    snapshots: SnapshotFile,
    images: watch::Sender<Arc<Image>>,
}

fn node(id: u64) -> NodeId {
    NodeId(id as i32)
}

impl Quorum {
    /// Unless `may_create`, the metadata log must exist.
    pub async fn start(
        disk: Arc<dyn Disk>,
        root: &Path,
        id: NodeId,
        may_create: bool,
        transport: Arc<dyn Transport>,
    ) -> Result<Quorum, QuorumError> {
        let (files, dir) = (disk.clone(), root.to_owned());
        let machine = blocking(move || StateMachine::open(files, &dir)).await?;
        let log = LogStore::open(disk, root, may_create).await?;
        let config = Config {
            enable_tick: false,
            enable_elect: false,
            enable_leader_restore: Some(false),
            enable_pre_vote: Some(true),
            heartbeat_interval: LEASE_MS / 4,
            election_timeout_min: LEASE_MS - 1,
            election_timeout_max: LEASE_MS,
            backoff: Some("2ms 4ms 8ms 16ms 32ms 64ms 128ms ...128ms".to_owned()),
            // An entry may describe every partition, and a request must stay below socket.request.max.bytes.
            max_payload_entries: 16,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: 16,
            ..Config::default()
        };
        let (images, snapshots) = (machine.images.clone(), machine.file.clone());
        let raft =
            Raft::new(id.0 as u64, Arc::new(config), Links(transport), log.clone(), machine).await.map_err(stopped)?;
        Ok(Quorum { raft, log, snapshots, images })
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub fn changes(&self) -> Changes {
        Changes(self.raft.server_metrics())
    }

    pub fn view(&self) -> View {
        let (is_running, metrics) = (self.check_running().is_ok(), self.raft.server_metrics());
        let metrics = metrics.borrow_watched();
        let membership = metrics.membership_config.membership();
        View {
            term: metrics.vote.leader_id.term,
            leader: metrics.current_leader.map(node),
            is_leader: is_running && metrics.state == ServerState::Leader,
            may_stand: metrics
                .committed_membership_config
                .voter_ids()
                .chain(membership.voter_ids())
                .any(|id| id == metrics.id),
            voters: membership.voter_ids().map(node).collect(),
            members: membership.nodes().map(|(id, it)| (node(*id), it.addr.clone())).collect(),
            is_joint: membership.get_joint_config().len() > 1,
        }
    }

    pub fn check_running(&self) -> Result<(), Rejection> {
        self.raft
            .metrics()
            .borrow_watched()
            .running_state
            .as_ref()
            .map_err(|fatal| Rejection::Failed(fatal.to_string()))
            .copied()
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        self.log.last_log_id()
    }

    /// On the leader, the last entry that a member has stored.
    pub fn matched(&self, id: NodeId) -> Option<LogId> {
        self.raft.metrics().borrow_watched().replication.as_ref()?.get(&(id.0 as u64))?.as_ref().map(LogId::of)
    }

    pub fn progress(&self) -> Result<Progress, Rejection> {
        let (view, metrics) = (self.view(), self.raft.metrics().borrow_watched().clone());
        if !view.is_leader {
            return Err(self.refusal("this node is not the controller"));
        }
        let member = |(id, address): (NodeId, String)| {
            let acknowledged = metrics.heartbeat.as_ref().and_then(|times| *times.get(&(id.0 as u64))?);
            let silent_ms = acknowledged.map(|time| time.elapsed().as_millis() as u64);
            let (last, silent_ms) =
                if id == node(metrics.id) { (self.last_log_id(), Some(0)) } else { (self.matched(id), silent_ms) };
            Member { id, address, is_voter: view.voters.contains(&id), log_end: last.map(|id| id.2 + 1), silent_ms }
        };
        let members = view.members.clone().into_iter().map(member).collect();
        Ok(Progress { leader: node(metrics.id), term: view.term, committed: self.image().offset, members })
    }

    pub async fn serve(&self, request: RaftRequest) -> io::Result<RaftResponse> {
        request.serve(&self.raft).await
    }

    /// Starts a cluster whose only voter is this node.
    pub async fn found(&self) -> Result<(), QuorumError> {
        self.raft.initialize(BTreeMap::from([(*self.raft.node_id(), BasicNode::default())])).await.map_err(stopped)
    }

    /// Without other nodes there is nothing for timers to do.
    pub fn keep_time(&self, enabled: bool) {
        self.raft.runtime_config().tick(enabled);
    }

    pub fn send_heartbeats(&self, enabled: bool) {
        self.raft.runtime_config().heartbeat(enabled);
    }

    // These two fail only if Raft has stopped, which `check_running` tells.
    pub async fn stand(&self, pre_vote: bool) {
        let _ = self.raft.trigger().elect(pre_vote).await;
    }

    pub async fn transfer(&self, to: NodeId) {
        let _ = self.raft.trigger().transfer_leader(to.0 as u64).await;
    }

    fn refusal(&self, cause: impl ToString) -> Rejection {
        self.check_running().err().unwrap_or_else(|| Rejection::not_yet(cause))
    }

    /// Returns once the image has all that was committed before this call.
    pub async fn confirm_leadership(&self) -> Result<Term, Rejection> {
        let term = Term(self.raft.as_leader().map_err(|error| self.refusal(error))?.to_committed_leader_id());
        self.raft.ensure_linearizable(ReadPolicy::LeaseRead).await.map(|_| term).map_err(|error| self.refusal(error))
    }

    /// Returns once the records are durable on a majority, and in this node's image.
    pub async fn write(&self, term: Term, records: Vec<Record>) -> Result<(), Rejection> {
        if records.is_empty() {
            return Ok(());
        }
        let (responder, written) = ProgressResponder::complete_only();
        self.raft
            .write(Records(records))
            .with_leader(term.0)
            .responder(responder)
            .await
            .map_err(|error| self.refusal(error))?;
        written.await.map_err(|error| self.refusal(error))?.map(drop).map_err(|error| self.refusal(error))
    }

    pub async fn change_members(&self, change: MemberChange) -> Result<(), Rejection> {
        let (view, only) = (self.view(), |id: NodeId| BTreeSet::from([id.0 as u64]));
        let (change, retain) = match change {
            MemberChange::Add(id, address) => {
                (ChangeMembers::SetNodes([(id.0 as u64, BasicNode::new(address))].into()), true)
            }
            MemberChange::Promote(id) => (ChangeMembers::AddVoterIds(only(id)), true),
            MemberChange::Demote(id) => (ChangeMembers::RemoveVoters(only(id)), true),
            MemberChange::Remove(id) if view.voters.contains(&id) => (ChangeMembers::RemoveVoters(only(id)), false),
            MemberChange::Remove(id) => (ChangeMembers::RemoveNodes(only(id)), false),
            MemberChange::Finish => (ChangeMembers::AddVoterIds(BTreeSet::new()), true),
        };
        self.raft.change_membership(change, retain).await.map(drop).map_err(|error| self.refusal(error))
    }

    /// Returns once nothing more is written.
    pub async fn stop(&self) {
        // It fails only if Raft has stopped already.
        let _ = self.raft.shutdown().await;
        self.log.close().await;
        self.snapshots.settle().await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::BoxFuture;
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};

    use super::*;
    use crate::disk::{MemoryDisk, Open, Wait};
    use crate::types::ProducerId;

    struct OnMemoryDisk;

    impl StoreBuilder<Types, LogStore, StateMachine> for OnMemoryDisk {
        async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
            let (disk, root) = (Arc::new(MemoryDisk::default()), Path::new("/"));
            Ok(((), LogStore::open(disk.clone(), root, true).await.unwrap(), StateMachine::open(disk, root).unwrap()))
        }
    }

    struct NoPeers;

    impl Transport for NoPeers {
        fn learn(&self, _: NodeId, _: &str) {}

        fn send(&self, _: NodeId, _: RaftRequest, _: Duration) -> BoxFuture<'_, io::Result<RaftResponse>> {
            unreachable!("the quorum has one voter")
        }
    }

    /// Fails if the disk does.
    async fn lead(disk: &MemoryDisk) -> Option<(Quorum, Term)> {
        let quorum =
            Quorum::start(Arc::new(disk.clone()), Path::new("/"), NodeId(1), true, Arc::new(NoPeers)).await.ok()?;
        if quorum.last_log_id().is_none() {
            quorum.found().await.ok()?
        } else {
            quorum.stand(false).await
        }
        loop {
            match quorum.confirm_leadership().await {
                Ok(term) => return Some((quorum, term)),
                Err(Rejection::NotYet(_)) => tokio::task::yield_now().await,
                Err(_) => return None,
            }
        }
    }

    #[tokio::test]
    async fn the_stores_pass_openrafts_own_suite() {
        Suite::test_all(OnMemoryDisk).await.unwrap();
    }

    #[tokio::test]
    async fn damage_to_the_last_entry_is_reported_not_cut() {
        let (disk, path) = (MemoryDisk::default(), Path::new("/ottla.metadata.log"));
        let (quorum, term) = lead(&disk).await.unwrap();
        quorum.write(term, vec![Record::ClusterId("needle".to_owned())]).await.unwrap();
        quorum.stop().await;
        let file = disk.open(path, Open::Existing).unwrap();
        let at = memchr::memmem::find(&file.view(0..file.size().unwrap(), Wait::Allowed).unwrap(), b"needle").unwrap();
        file.write_at(at as u64, &[b"N"]).unwrap();
        assert!(matches!(LogStore::open(Arc::new(disk), Path::new("/"), false).await, Err(FileError::Damaged { .. })));
    }

    #[tokio::test]
    async fn a_power_cut_at_each_step_of_a_snapshot_loses_no_acknowledged_entry() {
        let write = async |(quorum, term): &(Quorum, Term)| {
            let next = ProducerId(quorum.image().next_producer_id().0 + 1);
            quorum.write(*term, vec![Record::NextProducerId(next)]).await.ok().map(|_| next)
        };
        let (before, snapshot) = (MemoryDisk::default(), Path::new("/ottla.metadata.snapshot"));
        let leader = lead(&before).await.unwrap();
        while write(&leader).await.unwrap().0 < 245 {}
        leader.0.stop().await;
        assert_eq!(before.read(snapshot).unwrap(), None);
        let mut has_snapshot = false;
        for changes in 0..100 {
            let disk = before.after_kill();
            let (leader, mut acknowledged) = (lead(&disk).await.unwrap(), ProducerId(0));
            disk.fail_after(changes);
            while let Some(next) = write(&leader).await {
                acknowledged = next;
            }
            leader.0.stop().await;
            let disk = disk.after_power_cut(changes);
            has_snapshot |= disk.read(snapshot).unwrap().is_some();
            let (quorum, _) = lead(&disk).await.unwrap();
            assert!(quorum.image().next_producer_id() >= acknowledged, "after {changes} changes");
            quorum.stop().await;
        }
        assert!(has_snapshot);
    }

    /// Enough entries for snapshots and purges, with the power cut at any step of them.
    #[tokio::test]
    async fn power_cuts_lose_no_acknowledged_entry() {
        let mut rng = fastrand::Rng::with_seed(5);
        let (mut disk, mut acknowledged) = (MemoryDisk::default(), 0);
        for life in 0..80 {
            disk.fail_after(if life % 3 == 0 { rng.u64(..20) } else { rng.u64(..600) });
            if let Some((quorum, term)) = lead(&disk).await {
                assert!(quorum.image().next_producer_id().0 >= acknowledged, "in life {life}");
                while quorum.write(term, vec![Record::NextProducerId(ProducerId(acknowledged + 1))]).await.is_ok() {
                    acknowledged += 1;
                }
                quorum.stop().await;
            }
            disk = disk.after_power_cut(rng.u64(..));
        }
        assert!(acknowledged > 1000 && disk.read(Path::new("/ottla.metadata.snapshot")).unwrap().is_some());
    }
}
