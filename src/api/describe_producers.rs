//! DescribeProducers: what a replica knows of its producers.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::context::Call;
use super::errors::{Refusal, code};
use super::translate::{clipped, text};
use crate::controller::check_topic_name;
use crate::metadata::{Operation, ResourceType};
use crate::storage::ProducerView;
use crate::types::Offset;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let (hosted, mut seen) = (call.broker.replicas.hosted(), HashSet::new());
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().filter(|index| seen.insert((clipped(&topic.name), **index)));
        let access = check_topic_name(&topic.name).map_err(Refusal::from);
        let access = access.and_then(|()| call.check(Operation::Read, ResourceType::Topic, &topic.name));
        let partitions = partitions.map(|&index| {
            let answer = PartitionResponse::default().with_partition_index(index);
            match access.clone().and_then(|()| Ok(hosted.named(clipped(&topic.name))?.partition(index)?)) {
                Ok(partition) => {
                    answer.with_active_producers(partition.log.producers().into_iter().map(state).collect())
                }
                Err(error) => answer.with_error_code(code(error)),
            }
        });
        TopicResponse::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn state((view, open_since): (ProducerView, Option<Offset>)) -> ProducerState {
    ProducerState::default()
        .with_producer_id(view.producer.id.0.into())
        .with_producer_epoch(view.producer.epoch.into())
        .with_last_sequence(view.last_sequence.unwrap_or(-1))
        .with_last_timestamp(view.last_seen.0)
        .with_coordinator_epoch(view.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(open_since.map_or(-1, |offset| offset.0))
}
