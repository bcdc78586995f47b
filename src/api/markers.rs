//! Ends transactions: has each partition's leader write a marker, for as long as that takes, then tells the coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::broker::Broker;
use super::transactions::{PEER_TIMEOUT, by_topic, peer_address};
use super::translate::text;
use super::write_txn_markers;
use crate::coordinator::Due;
use crate::record::Marker;
use crate::replication::Decision;
use crate::transaction::{Ending, Partitions, Transactions};
use crate::types::NodeId;

/// Each needs a connection.
const MAX_REMOTE_REQUESTS: usize = 128;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(250);

impl Broker {
    /// Runs for as long as the node does.
    pub async fn end_transactions(self: Arc<Self>) {
        let (mut running, permits) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_REMOTE_REQUESTS)));
        while let Some(due) = self.transactions.next_effect().await {
            while running.try_join_next().is_some() {}
            running.spawn(self.clone().end_transaction(due, permits.clone()));
        }
    }

    /// Gives up only when another coordinator has taken over, which starts again.
    async fn end_transaction(self: Arc<Self>, due: Due<Transactions>, permits: Arc<Semaphore>) -> Option<()> {
        let offset = due.offset();
        let (shard, Ending { id, producer, commits, is_bumped, mut partitions }) = due.committed().await?;
        let (marker, mut pause) = (Marker { producer, commits, coordinator_epoch: shard.epoch.0 }, FIRST_PAUSE);
        loop {
            let (image, mut by_leader) = (self.image(), BTreeMap::<Option<NodeId>, Partitions>::new());
            for (topic, index) in partitions {
                // A topic that has been deleted needs none. But this image may be older than the transaction.
                let leader = image.partition_named(&topic, index).and_then(|state| state.leader);
                by_leader.entry(leader).or_default().insert((topic, index));
            }
            partitions = by_leader.remove(&None).unwrap_or_default();
            // With an epoch of its own, a transaction needs no other mark.
            let decision = (!is_bumped).then_some(Decision { offset, image_offset: image.offset });
            let sends = by_leader
                .into_iter()
                .filter_map(|(leader, led)| Some(self.send(leader?, marker, decision, led, &permits)));
            partitions.extend(join_all(sends).await.into_iter().flatten());
            let is_known = |image: &crate::metadata::Image, (topic, index): &(String, i32)| {
                image.partition_named(topic, *index).is_some()
            };
            if !partitions.iter().all(|it| is_known(&image, it))
                && let Ok(current) = self.current_image(0).await
            {
                partitions.retain(|it| is_known(&current, it));
            }
            if partitions.is_empty() {
                let _ = shard.run(|machine, step| machine.complete(&id, step));
                self.replicas.storage.submit();
                return Some(());
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
            shard.stop_unless_usable()?;
        }
    }

    /// Returns the partitions that still lack the marker.
    async fn send(
        &self,
        leader: NodeId,
        marker: Marker,
        decision: Option<Decision>,
        mut led: Partitions,
        permits: &Semaphore,
    ) -> Partitions {
        let topic =
            |(name, indexes)| WritableTxnMarkerTopic::default().with_name(text(name)).with_partition_indexes(indexes);
        let marker = WritableTxnMarker::default()
            .with_producer_id(marker.producer.id.0.into())
            .with_producer_epoch(marker.producer.epoch)
            .with_transaction_result(marker.commits)
            .with_coordinator_epoch(marker.coordinator_epoch)
            .with_transaction_version(if decision.is_none() { 2 } else { 0 })
            .with_unknown_tagged_fields(decision.iter().map(|it| (Decision::TAG, it.encode())).collect())
            .with_topics(by_topic(&led).into_iter().map(topic).collect());
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let response = if leader == self.config.node_id {
            timeout(PEER_TIMEOUT, write_txn_markers::write(self, request)).await.ok()
        } else {
            let _permit = permits.acquire().await;
            self.peers.call(&peer_address(&self.image(), leader), &request, 2, PEER_TIMEOUT).await.ok()
        };
        for topic in response.iter().flat_map(|it| &it.markers).flat_map(|marker| &marker.topics) {
            // A partition that knows a later epoch has had this marker already.
            let done =
                topic.partitions.iter().filter(|it| [0, Code::InvalidProducerEpoch.code()].contains(&it.error_code));
            done.for_each(|it| _ = led.remove(&(topic.name.to_string(), it.partition_index)));
        }
        led
    }
}
