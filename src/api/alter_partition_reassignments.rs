//! AlterPartitionReassignments: move partitions, change their replication factor, or cancel that.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::context::Call;
use super::errors::outcome;
use super::translate::{node_ids, partition_named};
use crate::controller::Command;
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    call: &Call<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let (image, may_change_factor) =
        (call.current_image(Operation::Alter, request.timeout_ms).await, request.allow_replication_factor_change);
    let wanted = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let partition = partition_named(&image, &topic.name, it.partition_index)?;
            Ok(Command::Reassign { partition, target: it.replicas.as_deref().map(node_ids), may_change_factor })
        })
    });
    let mut results = call.broker.execute(wanted.collect(), false, request.timeout_ms).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(wanted, result)| {
            let (error_code, message) = outcome(&result);
            let answer = ReassignablePartitionResponse::default().with_partition_index(wanted.partition_index);
            answer.with_error_code(error_code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let (error_code, message) = outcome(&image);
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_code(error_code)
        .with_error_message(message)
        .with_responses(topics.collect())
}
