//! WriteTxnMarkers: from a transaction's coordinator, or from an operator who aborts a hanging one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use tokio::time::{Instant, timeout_at};

use super::access::CLUSTER;
use super::broker::Broker;
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::transactions::producer;
use super::translate::{clipped, text};
use crate::metadata::{Operation, ResourceType};
use crate::record::Marker;
use crate::replication::{Decision, Partition, Receipt};
use crate::storage::Proof;
use crate::types::{CONSUMER_OFFSETS_TOPIC, Timestamp, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub async fn handle(call: &Call<'_>, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let only_aborts = request.markers.iter().all(|marker| !marker.transaction_result);
    match if only_aborts && call.may(Operation::Alter, ResourceType::Cluster, CLUSTER) {
        Ok(())
    } else {
        call.check_node()
    } {
        Ok(()) => write(call.broker, request).await,
        Err(refusal) => answer(&request, std::iter::repeat(refusal.code.code())),
    }
}

async fn append(
    broker: &Broker,
    topic: &str,
    index: i32,
    marker: Marker,
    proof: Proof,
    decision: Option<Decision>,
) -> Result<(Arc<Partition>, Receipt), Refusal> {
    let (partition, now) = (broker.replicas.hosted().named(topic)?.partition(index)?.clone(), Timestamp::now());
    let groups = match topic {
        _ if marker.producer.id.0 < 0 || marker.producer.epoch < 0 => return Err(Code::InvalidRequest.into()),
        CONSUMER_OFFSETS_TOPIC => Some(broker.groups.load(index).await?),
        _ if is_internal_topic(topic) => return Err(Code::InvalidTopicException.into()),
        _ => None,
    };
    let storage = &broker.replicas.storage;
    let receipt = partition.append_marker::<Refusal>(storage, marker.producer.id, decision, || match groups {
        Some(groups) => Ok(groups.end_transaction(marker, proof)??),
        None => Ok(partition.append(storage, marker.batch(now), true, proof, now)?.1),
    })?;
    Ok((partition, receipt))
}

/// Appends all the markers first, so that they are committed together.
pub async fn write(broker: &Broker, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let (storage, mut appended) = (&broker.replicas.storage, Vec::new());
    storage.ready().await;
    for it in &request.markers {
        let (producer, commits) = (producer(it.producer_id, it.producer_epoch), it.transaction_result);
        let marker = Marker { producer, commits, coordinator_epoch: it.coordinator_epoch };
        let proof = Proof { has_own_epoch: it.transaction_version >= 2, ..Proof::default() };
        let decision = it.unknown_tagged_fields.get(&Decision::TAG).and_then(|bytes| Decision::decode(bytes));
        for topic in &it.topics {
            for &index in &topic.partition_indexes {
                appended.push(append(broker, clipped(&topic.name), index, marker, proof, decision).await);
            }
        }
    }
    let (deadline, mut codes) = (Instant::now() + broker.config.commit_timeout, Vec::new());
    for result in appended {
        let committed = async {
            let (partition, receipt) = result?;
            storage.committed(receipt.ticket).await?;
            Ok(timeout_at(deadline, partition.replicated(receipt)).await.map_err(|_| Code::RequestTimedOut)??)
        };
        codes.push(outcome(&committed.await).0);
    }

    answer(&request, codes.into_iter())
}

/// With a code for each partition, in order.
fn answer(request: &WriteTxnMarkersRequest, mut codes: impl Iterator<Item = i16>) -> WriteTxnMarkersResponse {
    let markers = request.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut codes).map(|(index, code)| {
                WritableTxnMarkerPartitionResult::default().with_partition_index(*index).with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
