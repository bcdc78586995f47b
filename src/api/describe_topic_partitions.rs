//! DescribeTopicPartitions: Metadata's topics in pages, with the replicas that are eligible to lead.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::context::Call;
use super::errors::code;
use super::metadata::availability;
use super::translate::{broker_ids, size, text};
use crate::controller::{Rejection, check_topic_name};
use crate::metadata::{Operation, ResourceType};
use crate::types::is_internal_topic;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let hosted = call.broker.replicas.hosted();
    let mut names: Vec<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let (first_name, first_index) =
        request.cursor.as_ref().map_or(("", 0), |it| (it.topic_name.as_str(), it.partition_index));
    let has_bad_cursor =
        first_index < 0 || (request.cursor.is_some() && !names.is_empty() && !names.contains(&first_name));
    if names.is_empty() {
        names.extend(
            hosted
                .image
                .topics()
                .map(|topic| &*topic.name)
                .filter(|name| call.may(Operation::Describe, ResourceType::Topic, name)),
        );
    }
    let (mut response, mut room) = (
        DescribeTopicPartitionsResponse::default(),
        size(request.response_partition_limit).clamp(1, call.broker.config.limits.described_partitions),
    );
    for name in names.into_iter().filter(|name| has_bad_cursor || *name >= first_name) {
        let answer = DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name)));
        if let Err(refusal) = call.check(Operation::Describe, ResourceType::Topic, name) {
            response.topics.push(answer.with_error_code(code(refusal)));
            continue;
        }
        if has_bad_cursor {
            response.topics.push(answer.with_error_code(Code::InvalidRequest.code()));
            continue;
        }
        if room == 0 {
            return response.with_next_cursor(Some(Cursor::default().with_topic_name(text(name))));
        }
        let answer = answer.with_topic_authorized_operations(call.operations(true, ResourceType::Topic, name));
        let Some(topic) = hosted.image.topic_named(name) else {
            response
                .topics
                .push(answer.with_error_code(code(check_topic_name(name).err().unwrap_or(Rejection::Unknown))));
            continue;
        };
        let from = if name == first_name { size(first_index).min(topic.partitions.len()) } else { 0 };
        let end = topic.partitions.len().min(from + room);
        let partitions = (from as i32..).zip(&topic.partitions[from..end]).map(|(index, state)| {
            let (error_code, leader, offline) = availability(call, &hosted, topic, index, state);
            DescribeTopicPartitionsResponsePartition::default()
                .with_error_code(error_code)
                .with_partition_index(index)
                .with_leader_id(leader)
                .with_leader_epoch(state.leader_epoch.0)
                .with_replica_nodes(broker_ids(&state.replicas))
                .with_isr_nodes(broker_ids(&state.isr))
                .with_eligible_leader_replicas(Some(broker_ids(&state.elr)))
                .with_last_known_elr(Some(broker_ids(&state.last_known)))
                .with_offline_replicas(offline)
        });
        let answer = answer.with_topic_id(topic.id.0).with_is_internal(is_internal_topic(name));
        response.topics.push(answer.with_partitions(partitions.collect()));
        if end < topic.partitions.len() {
            return response.with_next_cursor(Some(
                Cursor::default().with_topic_name(text(name)).with_partition_index(end as i32),
            ));
        }
        room -= end - from;
    }
    response
}
