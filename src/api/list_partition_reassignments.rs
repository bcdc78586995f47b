//! ListPartitionReassignments: the moves in progress.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::context::Call;
use super::errors::outcome;
use super::translate::{broker_ids, text};
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let image = call.current_image(Operation::Describe, request.timeout_ms).await;
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        wanted.entry(&topic.name).or_default().extend(&topic.partition_indexes);
    }
    let is_wanted =
        |name: &str, index| request.topics.is_none() || wanted.get(name).is_some_and(|it| it.contains(&index));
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
