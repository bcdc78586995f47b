//! How handlers reach a transaction's coordinator, here or on another node.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};

use super::broker::Broker;
use super::errors::Refusal;
use super::translate::text;
use crate::controller::Rejection;
use crate::coordinator::partition_for;
use crate::metadata::Image;
use crate::transaction::{Partitions, Request, TransactionError};
use crate::types::{NodeId, Producer, ProducerId, TRANSACTION_STATE_TOPIC};

/// Longer than a coordinator makes a request wait. A node that takes longer has most likely been replaced.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(3);

pub fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

/// The code for a version that does not know `PRODUCER_FENCED`.
pub fn before_fencing(code: Code) -> Code {
    if code == Code::ProducerFenced { Code::InvalidProducerEpoch } else { code }
}

pub fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a (String, i32)>) -> Vec<(&'a str, Vec<i32>)> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|a, b| a.0 == b.0);
    topics.map(|run| (run[0].0.as_str(), run.iter().map(|(_, index)| *index).collect())).collect()
}

/// The leader of the partition of an internal topic that holds `key`.
pub fn coordinator_of(image: &Image, topic: &str, key: &str) -> Option<NodeId> {
    let topic = image.topic_named(topic)?;
    topic.partition(partition_for(key, topic.partitions.len()))?.leader
}

impl Broker {
    pub(super) async fn new_producer_id(&self) -> Result<ProducerId, Refusal> {
        self.controller.next_producer_id().await.map_err(|rejection| match rejection {
            // The code that makes a client ask again.
            Rejection::NotYet(_) => Code::CoordinatorLoadInProgress.into(),
            other => other.into(),
        })
    }

    /// Asks this node's coordinator.
    pub(super) async fn transact(
        &self,
        id: &str,
        request: Request,
    ) -> Result<Result<Producer, TransactionError>, Refusal> {
        self.replicas.storage.ready().await;
        let (shard, mut fresh) = (self.transactions.shard(id).await?, None);
        loop {
            shard.check_writable()?;
            match shard.park(|machine, step, waiter| machine.handle(id, request.clone(), fresh, waiter, step)).await? {
                Err(TransactionError::NeedsProducerId) => fresh = Some(self.new_producer_id().await?),
                reply => return Ok(reply),
            }
        }
    }

    /// Makes sure that partitions are in a transaction before they are written to: it `adds` them, or the producer has.
    pub(super) async fn enlist(
        &self,
        id: &str,
        producer: Producer,
        partitions: Partitions,
        adds: bool,
    ) -> Result<(), Code> {
        let image = self.image();
        let node = coordinator_of(&image, TRANSACTION_STATE_TOPIC, id).ok_or(Code::CoordinatorNotAvailable)?;
        if node == self.config.node_id {
            let request =
                if adds { Request::Add { producer, partitions } } else { Request::Verify { producer, partitions } };
            let reply = self.transact(id, request).await.and_then(|reply| Ok(reply?));
            return reply.map(drop).map_err(|refusal| refusal.code);
        }
        let topic = |(name, indexes)| AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(indexes);
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(text(id))
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch)
            .with_verify_only(!adds)
            .with_topics(by_topic(&partitions).into_iter().map(topic).collect());
        let (request, address) =
            (AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]), peer_address(&image, node));
        let response =
            self.peers.call(&address, &request, 5, PEER_TIMEOUT).await.map_err(|_| Code::CoordinatorNotAvailable)?;
        let topics = response.results_by_transaction.iter().flat_map(|it| &it.topic_results);
        let codes = topics.flat_map(|it| &it.results_by_partition).map(|it| it.partition_error_code);
        match codes.chain([response.error_code]).find_map(Code::try_from_code) {
            None => Ok(()),
            // The coordinator's image is behind ours.
            Some(Code::UnknownTopicOrPartition | Code::OperationNotAttempted) => Err(Code::CoordinatorNotAvailable),
            Some(code) => Err(code),
        }
    }
}

pub fn peer_address(image: &Image, node: NodeId) -> String {
    image.broker(node).map(|broker| broker.peer.to_string()).unwrap_or_default()
}
