//! OffsetDelete: a group's offsets for topics that it no longer reads.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::context::Call;
use super::errors::code;
use super::translate::{clipped, text};
use crate::metadata::{Operation, ResourceType};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (id, image, response) = (request.group_id.as_str(), call.broker.image(), OffsetDeleteResponse::default());
    if let Err(refusal) = call.check(Operation::Delete, ResourceType::Group, id) {
        return response.with_error_code(code(refusal));
    }
    if id.is_empty() {
        return response.with_error_code(Code::InvalidGroupId.code());
    }
    let obstacle = |topic: &str, index| match call.check(Operation::Read, ResourceType::Topic, clipped(topic)) {
        Ok(()) => image.partition_named(clipped(topic), index).is_none().then_some(Code::UnknownTopicOrPartition),
        Err(refusal) => Some(refusal.code),
    };
    let wanted =
        request.topics.iter().flat_map(|it| it.partitions.iter().map(|p| (it.name.as_str(), p.partition_index)));
    let wanted = wanted.filter(|(topic, index)| obstacle(topic, *index).is_none()).collect();
    let in_use = match call.broker.with_group(id, |groups, step| groups.delete_offsets(id, &wanted, step)).await {
        Ok(in_use) => in_use,
        Err(refusal) => return response.with_error_code(code(refusal)),
    };
    let topics = request.topics.iter().map(|topic| {
        let error = in_use.contains(topic.name.as_str()).then_some(Code::GroupSubscribedToTopic);
        let partitions = topic.partitions.iter().map(|it| {
            let error = obstacle(&topic.name, it.partition_index).or(error);
            let answer = OffsetDeleteResponsePartition::default().with_partition_index(it.partition_index);
            answer.with_error_code(error.map_or(0, code))
        });
        OffsetDeleteResponseTopic::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
    });
    response.with_topics(topics.collect())
}
