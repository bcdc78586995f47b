//! ConsumerGroupDescribe: a KIP-848 group's members, with what each has and is to have.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::context::Call;
use super::errors::Refusal;
use super::translate::{remove_repeats, text};
use crate::group::{ConsumerDescription, ConsumerView};
use crate::metadata::{Image, Operation, ResourceType};
use crate::types::TopicId;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: &Call<'_>, mut request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    remove_repeats(&mut request.group_ids, Clone::clone);
    let mut described = Vec::new();
    for id in request.group_ids {
        let found = describe(call, &id).await;
        let allowed = call.operations(request.include_authorized_operations, ResourceType::Group, &id);
        let (answer, image) = (DescribedGroup::default().with_group_id(id), call.broker.image());
        described.push(match found {
            Ok(ConsumerDescription { state, epoch, target_epoch, assignor, members }) => answer
                .with_group_state(state.name().into())
                .with_group_epoch(epoch)
                .with_assignment_epoch(target_epoch)
                .with_assignor_name(assignor.into())
                .with_members(members.into_iter().map(|it| member(&image, it)).collect())
                .with_authorized_operations(allowed),
            Err(Refusal { code, message }) => answer.with_error_code(code.code()).with_error_message(message),
        });
    }
    ConsumerGroupDescribeResponse::default().with_groups(described)
}

/// It is refused as a whole if it would name a topic that the caller may not know of.
async fn describe(call: &Call<'_>, id: &str) -> Result<ConsumerDescription, Refusal> {
    call.check(Operation::Describe, ResourceType::Group, id)?;
    let (group, image) =
        (call.broker.with_group(id, |groups, _| groups.describe_consumers(id)).await?, call.broker.image());
    let topics =
        group.members.iter().flat_map(|it| it.assigned.iter().chain(&it.target)).filter_map(|(id, _)| image.topic(*id));
    topics.into_iter().try_for_each(|topic| call.check(Operation::Describe, ResourceType::Topic, &topic.name))?;
    Ok(group)
}

fn member(image: &Image, ConsumerView { id, profile, epoch, assigned, target }: ConsumerView) -> Member {
    let assignment = |topics: Vec<(TopicId, Vec<i32>)>| {
        let topics = topics.into_iter().filter_map(|(id, indexes)| {
            let topic = TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
            Some(topic.with_topic_name(text(&image.topic(id)?.name)))
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    Member::default()
        .with_member_id(id.into())
        .with_instance_id(profile.instance_id.map(Into::into))
        .with_rack_id(profile.rack.map(Into::into))
        .with_member_epoch(epoch)
        .with_client_id(profile.client_id.into())
        .with_client_host(profile.client_host.into())
        .with_subscribed_topic_names(profile.topics.iter().map(|name| text(name)).collect())
        .with_subscribed_topic_regex(Some(profile.pattern.unwrap_or_default().into()))
        .with_assignment(assignment(assigned))
        .with_target_assignment(assignment(target))
        .with_member_type(profile.classic.is_none().into())
}
