//! OffsetCommit: answered once the offsets are committed to `__consumer_offsets`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use uuid::Uuid;

use super::context::{Call, Started};
use super::errors::code;
use super::translate::{caller, text};
use crate::group::{Commit, CommittedOffset, GroupError, Groups};
use crate::metadata::{Image, Operation, ResourceType, Topic};
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};
use crate::wire::{self, WireError};

pub const VERSIONS: RangeInclusive<i16> = 2..=10;

/// Collects the offsets of a request that may be stored.
pub struct Checker<'a> {
    call: &'a Call<'a>,
    /// Why the whole request is refused.
    pub denial: Option<Code>,
    image: &'a Image,
    by_id: bool,
    now: Timestamp,
    pub commits: Vec<Commit<'a>>,
}

impl<'a> Checker<'a> {
    pub fn new(call: &'a Call<'a>, group: &str, image: &'a Image, by_id: bool) -> Checker<'a> {
        let denial = call.check(Operation::Read, ResourceType::Group, group).err().map(|refusal| refusal.code);
        Checker { call, denial, image, by_id, now: Timestamp::now(), commits: Vec::new() }
    }

    pub fn topic(&self, name: &str, id: Uuid) -> Result<&'a Topic, Code> {
        self.denial.map_or(Ok(()), Err)?;
        let topic = match self.by_id {
            true => Some(self.image.topic(TopicId(id)).ok_or(Code::UnknownTopicId)?),
            false => self.image.topic_named(name),
        };
        let name = topic.map_or(name, |topic| &topic.name);
        self.call.check(Operation::Read, ResourceType::Topic, name).map_err(|refusal| refusal.code)?;
        topic.map(|topic| &**topic).ok_or(Code::UnknownTopicOrPartition)
    }

    pub fn accept(
        &mut self,
        topic: Result<&'a Topic, Code>,
        partition: i32,
        (offset, leader_epoch): (i64, i32),
        metadata: Option<&str>,
    ) -> Result<(), Code> {
        let (topic, metadata) = (topic?, metadata.unwrap_or_default());
        topic.partition(partition).ok_or(Code::UnknownTopicOrPartition)?;
        if !Groups::accepts_metadata(&self.call.broker.config.groups, metadata) {
            return Err(Code::OffsetMetadataTooLarge);
        }
        let (offset, leader_epoch, metadata) = (Offset(offset), LeaderEpoch(leader_epoch), metadata.to_owned());
        let offset = CommittedOffset { offset, leader_epoch, metadata, committed_at: self.now, topic_id: topic.id };
        self.commits.push(Commit { topic: &topic.name, partition, offset });
        Ok(())
    }
}

pub async fn start<'a>(call: Call<'a>, request: OffsetCommitRequest) -> Result<Option<Started<'a>>, WireError> {
    let (broker, envelope) = (call.broker, call.envelope);
    broker.replicas.storage.ready().await;
    let (image, mut topics) = (broker.image(), Vec::new());
    let mut checker = Checker::new(&call, &request.group_id, &image, envelope.version >= 10);
    for wanted in &request.topics {
        let topic = checker.topic(&wanted.name, wanted.topic_id);
        let partitions = wanted.partitions.iter().map(|it| {
            let offset = (it.committed_offset, it.committed_leader_epoch);
            let accepted = checker.accept(topic, it.partition_index, offset, it.committed_metadata.as_deref());
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(accepted.err().map_or(0, code))
        });
        let answer = OffsetCommitResponseTopic::default().with_name(text(&wanted.name)).with_topic_id(wanted.topic_id);
        topics.push(answer.with_partitions(partitions.collect()));
    }

    if checker.denial.is_some() {
        let response = wire::encode(envelope, OffsetCommitResponse::default().with_topics(topics));
        return Ok(Some(Started::new(std::future::ready(response))));
    }
    let id = request.group_id.as_str();
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let held = broker.groups.shard(id).await.and_then(|shard| {
        shard
            .check_writable()
            .and_then(|()| shard.run(|groups, step| groups.commit(id, caller, checker.commits, None, step)))
    });
    let entries = topics.iter().map(|topic| 1 + topic.partitions.len()).sum();
    let reply = async move {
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
    };
    Ok(Some(Started::new(reply).holding(entries)))
}
