//! Raft's messages in forms of our own, and how they are sent.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::Raft;
use openraft::alias::{SnapshotOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::impls::BasicNode;
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::state_machine::StateMachine;
use super::stored::{Entry, LogId, Snapshot, Types, Vote};
use crate::metadata::Image;
use crate::types::NodeId;

/// These wait for the other node's disk.
const TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RaftRequest {
    Append { vote: Vote, previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    Vote { pre_vote: bool, vote: Vote, last: Option<LogId>, transferred_by: Option<Vote> },
    Snapshot { vote: Vote, snapshot: Snapshot },
    Transfer { vote: Vote, to: u64, last: Option<LogId> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RaftResponse {
    Appended(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
    Voted { vote: Vote, granted: bool, last: Option<LogId> },
    Installed(Vote),
    Transferred,
}

pub trait Transport: Send + Sync {
    fn learn(&self, id: NodeId, address: &str);
    fn send(&self, to: NodeId, request: RaftRequest, timeout: Duration) -> BoxFuture<'_, io::Result<RaftResponse>>;
}

impl RaftRequest {
    pub fn term(&self) -> u64 {
        let (Self::Append { vote, .. }
        | Self::Vote { vote, .. }
        | Self::Snapshot { vote, .. }
        | Self::Transfer { vote, .. }) = self;
        vote.raft().leader_id.term
    }

    pub(super) async fn serve(self, raft: &Raft<Types, StateMachine>) -> io::Result<RaftResponse> {
        Ok(match self {
            RaftRequest::Append { vote, previous, entries, committed } => {
                let entries = entries.iter().map(Entry::raft).collect::<io::Result<_>>()?;
                let (prev_log_id, leader_commit) = (previous.map(LogId::raft), committed.map(LogId::raft));
                let request = AppendEntriesRequest { vote: vote.raft(), prev_log_id, entries, leader_commit };
                match raft.append_entries(request).await.map_err(io::Error::other)? {
                    Ok(last) => RaftResponse::Appended(last.as_ref().map(LogId::of)),
                    Err(AppendError::HigherVote(vote)) => RaftResponse::HigherVote(Vote::of(&vote)),
                    Err(AppendError::Conflict { log_id, hint }) => RaftResponse::Conflict(
                        LogId::of(&log_id),
                        hint.map(|it| it.log_ids.iter().map(LogId::of).collect()),
                    ),
                }
            }
            RaftRequest::Vote { pre_vote, vote, last, transferred_by } => {
                let (last_log_id, leadership_transfer_from) = (last.map(LogId::raft), transferred_by.map(Vote::raft));
                let request = VoteRequest { vote: vote.raft(), last_log_id, leadership_transfer_from };
                let answer = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
                let VoteResponse { vote, vote_granted, last_log_id } = answer.map_err(io::Error::other)?;
                RaftResponse::Voted {
                    vote: Vote::of(&vote),
                    granted: vote_granted,
                    last: last_log_id.as_ref().map(LogId::of),
                }
            }
            RaftRequest::Snapshot { vote, snapshot } => {
                let answer =
                    raft.install_full_snapshot(vote.raft(), snapshot.raft()?).await.map_err(io::Error::other)?;
                RaftResponse::Installed(Vote::of(&answer.vote))
            }
            RaftRequest::Transfer { vote, to, last } => {
                let request = TransferLeaderRequest::new(vote.raft(), to, last.map(LogId::raft));
                raft.handle_transfer_leader(request).await.map_err(io::Error::other)?.map_err(io::Error::other)?;
                RaftResponse::Transferred
            }
        })
    }
}

pub struct Links(pub Arc<dyn Transport>);

pub struct Link(Arc<dyn Transport>, NodeId);

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Link {
        self.0.learn(NodeId(target as i32), &node.addr);
        Link(self.0.clone(), NodeId(target as i32))
    }
}

fn unfitting() -> Unreachable<Types> {
    Unreachable::new(&io::Error::from(io::ErrorKind::InvalidData))
}

impl Link {
    async fn send(&self, request: RaftRequest, timeout: Duration) -> Result<RaftResponse, Unreachable<Types>> {
        self.0.send(self.1, request, timeout).await.map_err(|error| Unreachable::new(&error))
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Vote::of(&request.vote), request.last_log_id.as_ref().map(LogId::of));
        let transferred_by = request.leadership_transfer_from.as_ref().map(Vote::of);
        match self.send(RaftRequest::Vote { pre_vote, vote, last, transferred_by }, TIMEOUT).await? {
            RaftResponse::Voted { vote, granted, last } => {
                Ok(VoteResponse::new(vote.raft(), last.map(LogId::raft), granted))
            }
            _ => Err(unfitting().into()),
        }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let request = RaftRequest::Append {
            vote: Vote::of(&request.vote),
            previous: request.prev_log_id.as_ref().map(LogId::of),
            entries: request.entries.into_iter().map(Entry::of).collect(),
            committed: request.leader_commit.as_ref().map(LogId::of),
        };
        match self.send(request, TIMEOUT).await? {
            RaftResponse::Appended(last) => Ok(Ok(last.map(LogId::raft))),
            RaftResponse::HigherVote(vote) => Ok(Err(AppendError::HigherVote(vote.raft()))),
            RaftResponse::Conflict(id, hint) => {
                let hint = hint.map(|ids| ConflictHint::new(ids.into_iter().map(LogId::raft).collect()));
                Ok(Err(AppendError::Conflict { log_id: id.raft(), hint }))
            }
            _ => Err(unfitting().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Image>,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = RaftRequest::Snapshot { vote: Vote::of(&vote), snapshot: Snapshot::of(&snapshot) };
        tokio::select! {
            biased;
            closed = cancelled => Err(closed.into()),
            answer = self.send(request, SNAPSHOT_TIMEOUT) => match answer? {
                RaftResponse::Installed(vote) => Ok(SnapshotResponse::new(vote.raft())),
                _ => Err(unfitting().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Vote::of(request.from_leader()), request.last_log_id().map(LogId::of));
        self.send(RaftRequest::Transfer { vote, to: *request.to_node_id(), last }, TIMEOUT).await?;
        Ok(Ok(()))
    }
}
