//! OffsetFetch: one group before version 8, then any number.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestTopic, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse};

use super::context::Call;
use super::errors::outcome;
use super::translate::{clipped, remove_repeats, text};
use crate::group::{Caller, Offsets};
use crate::metadata::{Image, Operation, ResourceType};
use crate::types::TopicId;

pub const VERSIONS: RangeInclusive<i16> = 1..=10;

pub async fn handle(call: &Call<'_>, mut request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() >= 8 {
        remove_repeats(&mut request.groups, |group| group.group_id.clone());
        let mut groups = Vec::new();
        for group in request.groups {
            let (member_id, generation) = (group.member_id.as_deref().unwrap_or_default(), group.member_epoch);
            let caller = (!member_id.is_empty() || generation >= 0).then_some(Caller {
                member_id,
                instance_id: None,
                generation,
            });
            groups.push(fetch(call, group.group_id, caller, group.topics.as_deref(), request.require_stable).await);
        }
        return OffsetFetchResponse::default().with_groups(groups);
    }

    let newer = |it: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default().with_name(it.name).with_partition_indexes(it.partition_indexes)
    };
    let wanted: Option<Vec<_>> = request.topics.map(|topics| topics.into_iter().map(newer).collect());
    let mut group = fetch(call, request.group_id, None, wanted.as_deref(), request.require_stable).await;
    // Version 1 can report an error only on each partition.
    let partition_error = Some(group.error_code).filter(|code| *code != 0 && call.version() < 2);
    if partition_error.is_some() {
        group.topics = look_up(call, &Image::default(), None, wanted.as_deref(), [false; 2]);
    }
    let older = |it: OffsetFetchResponsePartitions| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(partition_error.unwrap_or(it.error_code))
    };
    let topics = group.topics.into_iter().map(|topic| {
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(topic.partitions.into_iter().map(older).collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(group.error_code)
}

async fn fetch(
    call: &Call<'_>,
    id: GroupId,
    caller: Option<Caller<'_>>,
    wanted: Option<&[OffsetFetchRequestTopics]>,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let (image, by_id) = (call.broker.image(), call.version() >= 10);
    let topics = call
        .with_group(Operation::Describe, &id, |groups, _| {
            Ok(look_up(call, &image, groups.offsets(&id, caller)?, wanted, [by_id, require_stable]))
        })
        .await;
    let code = outcome(&topics).0;
    let topics = topics.unwrap_or_else(|refusal| match refusal.code {
        Code::NotCoordinator | Code::CoordinatorNotAvailable if call.version() >= 7 => ask_again(wanted),
        _ => Vec::new(),
    });
    OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code).with_topics(topics)
}

/// When the coordinator has moved, librdkafka finds the new one, but asks it only if a partition was unstable. Otherwise
/// it never starts to read. That must not be a real partition, which it could take for one without a committed offset.
fn ask_again(wanted: Option<&[OffsetFetchRequestTopics]>) -> Vec<OffsetFetchResponseTopics> {
    Vec::from_iter(wanted.and_then(<[_]>::first).map(|topic| {
        let partition = OffsetFetchResponsePartitions::default().with_partition_index(-1).with_committed_offset(-1);
        OffsetFetchResponseTopics::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(vec![partition.with_error_code(Code::UnstableOffsetCommit.code())])
    }))
}

/// With nothing `wanted`, all of the group's offsets.
fn look_up(
    call: &Call<'_>,
    image: &Image,
    offsets: Option<&Offsets>,
    wanted: Option<&[OffsetFetchRequestTopics]>,
    [by_id, require_stable]: [bool; 2],
) -> Vec<OffsetFetchResponseTopics> {
    let all = offsets.filter(|_| wanted.is_none()).into_iter().flat_map(|offsets| {
        offsets.topics().filter(|name| call.may(Operation::Describe, ResourceType::Topic, name)).filter_map(|name| {
            let id = image.topic_named(name)?.id;
            let topic = OffsetFetchRequestTopics::default().with_name(text(name)).with_topic_id(id.0);
            Some(topic.with_partition_indexes(offsets.partitions(name, id).collect()))
                .filter(|it| !it.partition_indexes.is_empty())
        })
    });
    let all: Vec<_> = all.collect();
    let mut seen = HashSet::new();
    let topics = wanted.unwrap_or(&all).iter().map(|it| {
        let topic = if by_id { image.topic(TopicId(it.topic_id)) } else { image.topic_named(&it.name) };
        let access = match topic {
            None if by_id => Err(Code::UnknownTopicId.into()),
            _ => call.check(Operation::Describe, ResourceType::Topic, topic.map_or(&it.name, |topic| &topic.name)),
        };
        let (error_code, topic) = (outcome(&access).0, topic.filter(|_| access.is_ok()));
        let partitions = it
            .partition_indexes
            .iter()
            .filter(|&&index| seen.insert((clipped(&it.name), it.topic_id, index)))
            .map(|&index| {
                let answer =
                    OffsetFetchResponsePartitions::default().with_partition_index(index).with_error_code(error_code);
                if require_stable
                    && offsets.zip(topic).is_some_and(|(offsets, topic)| offsets.is_pending(&topic.name, index))
                {
                    return answer.with_committed_offset(-1).with_error_code(Code::UnstableOffsetCommit.code());
                }
                match offsets.zip(topic).and_then(|(offsets, topic)| offsets.get(&topic.name, topic.id, index)) {
                    Some(committed) => answer
                        .with_committed_offset(committed.offset.0)
                        .with_committed_leader_epoch(committed.leader_epoch.0)
                        .with_metadata(Some(text(&committed.metadata))),
                    None => answer.with_committed_offset(-1),
                }
            });
        OffsetFetchResponseTopics::default()
            .with_name(it.name.clone())
            .with_topic_id(it.topic_id)
            .with_partitions(partitions.collect())
    });
    topics.collect()
}
