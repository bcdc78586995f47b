//! OffsetCommit: answered once the offsets are committed to `__consumer_offsets`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::context::{Call, Reply};
use super::errors::code;
use super::translate::{caller, text};
use crate::group::{Commit, CommittedOffset, GroupError, Groups};
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};
use crate::wire::{self, WireError};

pub const VERSIONS: RangeInclusive<i16> = 2..=10;

pub async fn start<'a>(call: Call<'a>, request: OffsetCommitRequest) -> Result<Option<Reply<'a>>, WireError> {
    let (broker, envelope) = (call.broker, call.envelope);
    broker.replicas.storage.ready().await;
    let (image, committed_at) = (broker.image(), Timestamp::now());
    let (mut commits, mut topics) = (Vec::new(), Vec::new());
    for wanted in &request.topics {
        let topic = match envelope.version {
            ..10 => image.topic_named(&wanted.name).ok_or(Code::UnknownTopicOrPartition),
            _ => image.topic(TopicId(wanted.topic_id)).ok_or(Code::UnknownTopicId),
        };
        let partitions = wanted.partitions.iter().map(|it| {
            let (partition, metadata) = (it.partition_index, it.committed_metadata.as_deref().unwrap_or_default());
            let accepted = topic.and_then(|topic| {
                topic.partition(partition).ok_or(Code::UnknownTopicOrPartition)?;
                if !Groups::accepts_metadata(&broker.config.groups, metadata) {
                    return Err(Code::OffsetMetadataTooLarge);
                }
                let (offset, leader_epoch) = (Offset(it.committed_offset), LeaderEpoch(it.committed_leader_epoch));
                let offset = CommittedOffset {
                    offset,
                    leader_epoch,
                    metadata: metadata.to_owned(),
                    committed_at,
                    topic_id: topic.id,
                };
                commits.push(Commit { topic: &topic.name, partition, offset });
                Ok(())
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition)
                .with_error_code(accepted.err().map_or(0, code))
        });
        let answer = OffsetCommitResponseTopic::default().with_name(text(&wanted.name)).with_topic_id(wanted.topic_id);
        topics.push(answer.with_partitions(partitions.collect()));
    }

    let id = request.group_id.as_str();
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let held = broker.groups.shard(id).await.and_then(|shard| {
        shard.check_writable().and_then(|()| shard.run(|groups, step| groups.commit(id, caller, commits, step)))
    });
    Ok(Some(Box::pin(async move {
        let error_code = match async { held?.release().await }.await {
            Ok(Ok(())) => 0,
            Ok(Err(GroupError::UnknownGroup)) if envelope.version < 9 => Code::IllegalGeneration.code(),
            // Only a KIP-848 member has an epoch, and its client must be able to hear of that.
            Ok(Err(GroupError::StaleEpoch)) if envelope.version < 9 => Code::UnsupportedVersion.code(),
            Ok(Err(error)) => code(error),
            Err(error) => code(error),
        };
        let accepted =
            topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|partition| partition.error_code == 0);
        accepted.for_each(|partition| partition.error_code = error_code);
        wire::encode(envelope, OffsetCommitResponse::default().with_topics(topics))
    })))
}
