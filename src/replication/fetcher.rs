//! Copies the partitions that one other broker leads, over one connection and one fetch session.
//!
//! A fetch tells the leader how much this node holds, so it is sent only once that much is on this node's disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::follower::{self, Cut, FollowError};
use super::partition::Partition;
use crate::client::Connection;
use crate::net::Network;
use crate::storage::{Keep, Storage, Ticket};
use crate::types::{LeaderEpoch, NodeId, Offset, PartitionId, Timestamp, TopicId};

const VERSION: i16 = 15;
const MAX_WAIT: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
const FEW_PARTITIONS: usize = 50;
const PARTITION_BYTES: i32 = 4 << 20;
const REQUEST_BYTES: i32 = 8 << 20;
/// Most refusals come from a leader that is a moment behind in the metadata.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// What a fetcher does. It is replaced when this changes.
#[derive(Clone)]
pub struct Assignment {
    pub address: String,
    /// In order.
    pub partitions: Vec<(Arc<Partition>, LeaderEpoch)>,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Assignment) -> bool {
        let key = |(partition, epoch): &(Arc<Partition>, LeaderEpoch)| (partition.log.id(), *epoch);
        self.address == other.address && self.partitions.iter().map(key).eq(other.partitions.iter().map(key))
    }
}

pub struct Fetcher {
    pub node: NodeId,
    pub broker_epoch: i64,
    pub storage: Arc<Storage>,
    pub network: Arc<dyn Network>,
    pub assignment: Assignment,
}

/// Each list holds indexes into the assignment.
struct Session {
    id: i32,
    epoch: i32,
    /// The leader is to be told where these end.
    moved: Vec<usize>,
    /// These have failed, and are left out until `retry_at`. The leader knows of the first `forgotten`.
    resting: Vec<usize>,
    forgotten: usize,
    retry_at: Instant,
    pause: Duration,
}

impl Session {
    fn rest(&mut self, slot: usize) {
        if self.resting.is_empty() {
            self.retry_at = Instant::now() + self.pause;
            self.pause = MAX_WAIT.min(2 * self.pause);
        }
        self.resting.push(slot);
    }
}

impl Fetcher {
    pub async fn run(self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let started = Instant::now();
            let Err(error) = self.follow().await;
            tracing::debug!("node {} cannot fetch from {}: {error}", self.node, self.assignment.address);
            pause = if started.elapsed() > MAX_WAIT { FIRST_PAUSE } else { MAX_WAIT.min(2 * pause) };
            sleep(pause).await;
        }
    }

    async fn follow(&self) -> io::Result<std::convert::Infallible> {
        let Assignment { address, partitions } = &self.assignment;
        let mut connection =
            timeout(TIMEOUT, Connection::open(&*self.network, address, format!("ottla-{}", self.node))).await??;
        // A large request waits for the leader's memory, unless that knows already that a follower has sent it.
        if partitions.len() > FEW_PARTITIONS {
            timeout(TIMEOUT, connection.call(&self.empty_request().with_session_epoch(-1), VERSION)).await??;
        }
        let slots: HashMap<PartitionId, usize> =
            partitions.iter().map(|(partition, _)| partition.log.id()).zip(0..).collect();
        let (moved, resting, retry_at) = (Vec::new(), Vec::new(), Instant::now());
        let mut session = Session { id: 0, epoch: 0, moved, resting, forgotten: 0, retry_at, pause: FIRST_PAUSE };
        loop {
            let (request, ticket) = self.request(&mut session);
            if session.id == 0 && request.topics.is_empty() {
                sleep_until(session.retry_at).await;
                continue;
            }
            self.storage.committed(ticket).await.map_err(io::Error::other)?;
            self.storage.ready().await;
            let response = timeout(TIMEOUT, connection.call(&request, VERSION)).await??;
            if let Some(error) = ResponseError::try_from_code(response.error_code) {
                return Err(io::Error::other(error));
            }
            (session.id, session.epoch) = match response.session_id {
                0 => (0, 0),
                id => (id, session.epoch.checked_add(1).unwrap_or(1)),
            };
            let cuts = self.take_in(response, &slots, &mut session);
            self.storage.submit();
            if !cuts.is_empty() {
                follower::cut(self.storage.clone(), cuts).await;
                session.retry_at = session.retry_at.min(Instant::now() + session.pause / 2);
            }
        }
    }

    fn empty_request(&self) -> FetchRequest {
        let replica = ReplicaState::default().with_replica_id(self.node.0.into()).with_replica_epoch(self.broker_epoch);
        FetchRequest::default().with_replica_state(replica)
    }

    /// The next request, and the ticket that makes true what it says.
    fn request(&self, session: &mut Session) -> (FetchRequest, Ticket) {
        let partitions = &self.assignment.partitions;
        if !session.resting.is_empty() && Instant::now() >= session.retry_at {
            session.moved.append(&mut session.resting);
            session.forgotten = 0;
        }
        if session.id == 0 {
            session.resting.sort_unstable();
            session.moved = (0..partitions.len()).filter(|slot| session.resting.binary_search(slot).is_err()).collect();
        }
        let (mut topics, mut ticket) = (Vec::<FetchTopic>::new(), Ticket::default());
        for slot in std::mem::take(&mut session.moved) {
            let (partition, epoch) = &partitions[slot];
            let Some((end, durable)) = partition.log_end(&self.storage, Some(*epoch)) else {
                session.rest(slot);
                continue;
            };
            ticket = ticket.max(durable);
            let PartitionId { topic, index } = partition.log.id();
            let wanted = FetchPartition::default()
                .with_partition(index)
                .with_current_leader_epoch(epoch.0)
                .with_fetch_offset(end.offset.0)
                .with_last_fetched_epoch(end.last_epoch.map_or(-1, |epoch| epoch.0))
                .with_log_start_offset(partition.log.start_offset().0)
                .with_partition_max_bytes(PARTITION_BYTES);
            match topics.last_mut().filter(|last| last.topic_id == topic.0) {
                Some(last) => last.partitions.push(wanted),
                None => topics.push(FetchTopic::default().with_topic_id(topic.0).with_partitions(vec![wanted])),
            }
        }
        let told = std::mem::replace(&mut session.forgotten, session.resting.len());
        let forgotten = session.resting[told..].iter().filter(|_| session.id != 0).map(|&slot| {
            let PartitionId { topic, index } = partitions[slot].0.log.id();
            ForgottenTopic::default().with_topic_id(topic.0).with_partitions(vec![index])
        });
        let wait = if session.resting.is_empty() {
            MAX_WAIT
        } else {
            session.retry_at.saturating_duration_since(Instant::now())
        };
        let request = self
            .empty_request()
            .with_max_wait_ms(wait.as_millis() as i32 + 1)
            .with_min_bytes(1)
            .with_max_bytes(REQUEST_BYTES)
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten.collect());
        (request, ticket)
    }

    /// Appends the records, and returns the logs that must be cut first.
    fn take_in(
        &self,
        response: FetchResponse,
        slots: &HashMap<PartitionId, usize>,
        session: &mut Session,
    ) -> Vec<(Arc<Partition>, Cut)> {
        let (mut cuts, now) = (Vec::new(), Timestamp::now());
        for topic in response.responses {
            for data in topic.partitions {
                let PartitionData {
                    partition_index: index,
                    error_code,
                    diverging_epoch: diverging,
                    high_watermark,
                    log_start_offset: log_start,
                    ..
                } = data;
                let Some(&slot) = slots.get(&PartitionId { topic: TopicId(topic.topic_id), index }) else { continue };
                let ((partition, epoch), records) =
                    (&self.assignment.partitions[slot], data.records.unwrap_or_default());
                let keep = if error_code == ResponseError::OffsetOutOfRange.code() && log_start >= 0 {
                    Some(Keep::Nothing(Offset(log_start)))
                } else if error_code != 0 {
                    None
                } else if diverging.end_offset >= 0 {
                    Some(Keep::Before(partition.divergence(LeaderEpoch(diverging.epoch), Offset(diverging.end_offset))))
                } else {
                    match partition.replicate(
                        &self.storage,
                        *epoch,
                        &records,
                        [log_start, high_watermark].map(Offset),
                        now,
                    ) {
                        Ok(has_moved) => {
                            session.moved.extend(has_moved.then_some(slot));
                            continue;
                        }
                        Err(FollowError::Overlap(offset)) => Some(Keep::Before(offset)),
                        Err(FollowError::Batch(error)) => {
                            tracing::warn!("the leader of {} has sent a bad batch: {error}", partition.log.name());
                            None
                        }
                        Err(FollowError::Outdated | FollowError::Log(_)) => None,
                    }
                };
                cuts.extend(keep.map(|keep| (partition.clone(), Cut::Ordered(*epoch, keep))));
                session.rest(slot);
            }
        }
        cuts
    }
}
