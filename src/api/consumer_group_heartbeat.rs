//! ConsumerGroupHeartbeat: all that a KIP-848 member says to its group.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::context::Call;
use super::errors::Refusal;
use super::translate::{millis, text};
use crate::group::{Beat, Partitions};
use crate::metadata::{Operation, ResourceType};
use crate::pattern::Pattern;
use crate::types::{PartitionId, TopicId};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: &Call<'_>, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    answer(call, &request).await.unwrap_or_else(|Refusal { code, message }| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
    })
}

fn check(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), &'static str> {
    let is_blank = |text: Option<&str>| text.is_some_and(|text| text.trim().is_empty());
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    Err(match request.member_epoch {
        epoch if (version >= 1 || epoch != 0) && is_blank(Some(&request.member_id)) => "The member id is empty.",
        _ if is_blank(Some(&request.group_id)) => "The group id is empty.",
        _ if is_blank(request.instance_id.as_deref()) => "The instance id is empty.",
        _ if is_blank(request.rack_id.as_deref()) => "The rack is empty.",
        0 if request.rebalance_timeout_ms == -1 => "A member that joins must give its rebalance timeout.",
        0 if request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()) => {
            "A member that joins must own nothing."
        }
        0 if !subscribes => "A member that joins must give topics or a pattern.",
        -2 if request.instance_id.is_none() => "Only a static member can leave with epoch -2.",
        ..-2 => "The member epoch is invalid.",
        _ => return Ok(()),
    })
}

async fn answer(
    call: &Call<'_>,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    call.check(Operation::Read, ResourceType::Group, &request.group_id)?;
    request
        .subscribed_topic_names
        .iter()
        .flatten()
        .try_for_each(|name| call.check(Operation::Describe, ResourceType::Topic, name))?;
    check(request, call.version()).map_err(|problem| Refusal::new(Code::InvalidRequest, problem))?;
    let pattern = request.subscribed_topic_regex.as_deref().map(Pattern::new).transpose();
    pattern.map_err(|cause| Refusal::new(Code::InvalidRegularExpression, cause))?;
    // In version 0 the broker makes the id.
    let member_id =
        if request.member_id.is_empty() { TopicId::random().to_string() } else { request.member_id.to_string() };
    let topics = request.subscribed_topic_names.as_ref().map(|names| {
        let mut names: Vec<&str> = names.iter().map(|name| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    });
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let each = topics.iter().flat_map(|it| it.partitions.iter().map(|index| (TopicId(it.topic_id), *index)));
        each.map(|(topic, index)| PartitionId { topic, index }).collect::<Partitions>()
    });
    let beat = Beat {
        member_id: &member_id,
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack: request.rack_id.as_deref(),
        client_id: &call.client_id,
        client_host: &call.client_host(),
        identity: Some(call.client.identity()),
        rebalance_timeout: (request.rebalance_timeout_ms != -1).then(|| millis(request.rebalance_timeout_ms)),
        topics,
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    };
    let id = request.group_id.as_str();
    call.speaks_for(id, &member_id);
    call.broker.replicas.storage.ready().await;
    let beaten = call.broker.with_group(id, |groups, step| groups.consumer_heartbeat(id, &beat, step)).await?;

    let topic = |(id, indexes): (TopicId, _)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
    let assignment =
        beaten.assignment.map(|it| Assignment::default().with_topic_partitions(it.into_iter().map(topic).collect()));
    Ok(ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&member_id)))
        .with_member_epoch(beaten.epoch)
        .with_heartbeat_interval_ms(beaten.interval.as_millis() as i32)
        .with_assignment(assignment))
}
