//! ListPartitionReassignments: the moves in progress.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::context::Call;
use super::errors::outcome;
use super::translate::{broker_ids, text, wanted};
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let image = call.current_image(Operation::Describe, request.timeout_ms).await;
    let is_wanted = wanted(request.topics.as_deref(), |topic| (&topic.name, &topic.partition_indexes));
    let topics = image.iter().flat_map(|image| image.topics()).filter_map(|topic| {
        let moving = (0..)
            .zip(&topic.partitions)
            .filter(|(index, it)| it.reassignment.is_some() && is_wanted(&topic.name, *index));
        let partitions = moving.map(|(index, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(broker_ids(&state.replicas))
                .with_adding_replicas(broker_ids(&state.adding().collect::<Vec<_>>()))
                .with_removing_replicas(broker_ids(&state.removing().collect::<Vec<_>>()))
        });
        let partitions: Vec<_> = partitions.collect();
        (!partitions.is_empty())
            .then(|| OngoingTopicReassignment::default().with_name(text(&topic.name)).with_partitions(partitions))
    });
    let (error_code, message) = outcome(&image);
    ListPartitionReassignmentsResponse::default()
        .with_error_code(error_code)
        .with_error_message(message)
        .with_topics(topics.collect())
}
