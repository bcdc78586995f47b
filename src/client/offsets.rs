//! Offsets: of partitions, and those that groups have committed.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::cluster::{Cluster, Result, retrying, text};
use super::error::check;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// By topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

impl Cluster {
    /// At a time, or `EARLIEST` or `LATEST`, for each topic, partition and leader. It is -1 where there is nothing since that time.
    /// Those that do not answer are left out.
    pub async fn offsets<'a>(
        &self,
        partitions: impl Iterator<Item = (&'a str, i32, i32)>,
        time: i64,
        is_stable: bool,
    ) -> Offsets {
        let mut by_leader = BTreeMap::<i32, BTreeMap<&str, Vec<_>>>::new();
        for (topic, index, leader) in partitions {
            let wanted = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time);
            by_leader.entry(leader).or_default().entry(topic).or_default().push(wanted);
        }
        let mut calls = Vec::new();
        for (leader, topics) in by_leader {
            let topics = topics
                .into_iter()
                .map(|(name, all)| ListOffsetsTopic::default().with_name(text(name)).with_partitions(all));
            let request =
                ListOffsetsRequest::default().with_replica_id((-1).into()).with_isolation_level(is_stable.into());
            let request = request.with_topics(topics.collect());
            calls.push(async move { self.call(Some(leader), &request, 2..=7).await });
        }
        let mut offsets = Offsets::new();
        for topic in join_all(calls).await.into_iter().flatten().flat_map(|answer| answer.topics) {
            let found = topic.partitions.iter().filter(|it| it.error_code == 0);
            offsets.entry(topic.name.to_string()).or_default().extend(found.map(|it| (it.partition_index, it.offset)));
        }
        offsets
    }

    /// For every partition of a topic. One with nothing since `time` gives its end.
    pub async fn topic_offsets(&self, topic: &str, time: i64, is_stable: bool) -> Result<BTreeMap<i32, i64>> {
        retrying(|| async {
            let leaders = self.leaders(topic, false).await?;
            let mut offsets = BTreeMap::new();
            for time in (time >= 0).then_some(LATEST).into_iter().chain([time]) {
                let partitions = (0..).zip(&leaders).map(|(index, leader)| (topic, index, *leader));
                let found = self.offsets(partitions, time, is_stable).await.remove(topic).unwrap_or_default();
                let unled = kafka_protocol::ResponseError::LeaderNotAvailable.code();
                check(|| format!("topic {topic}"), if found.len() < leaders.len() { unled } else { 0 }, None)?;
                offsets.extend(found.into_iter().filter(|(_, offset)| *offset >= 0));
            }
            Ok(offsets)
        })
        .await
    }

    pub async fn committed(&self, coordinator: i32, group: &str) -> Result<Offsets> {
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
        let answer = self.call(Some(coordinator), &request, 2..=7).await?;
        check(|| format!("group {group}"), answer.error_code, None)?;
        let topics = answer.topics.into_iter().map(|topic| {
            let committed = topic.partitions.iter().filter(|it| it.committed_offset >= 0);
            (topic.name.to_string(), committed.map(|it| (it.partition_index, it.committed_offset)).collect())
        });
        Ok(topics.collect())
    }

    /// In one topic, from whichever broker coordinates the group.
    pub async fn committed_in(&self, group: &str, topic: &str) -> Result<BTreeMap<i32, i64>> {
        let committed = retrying(|| async { self.committed(self.coordinator(group).await?, group).await });
        Ok(committed.await?.remove(topic).unwrap_or_default())
    }

    /// As a member with its epoch, or else from outside the group.
    pub async fn commit(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
    ) -> Result<()> {
        let partitions = offsets.iter().map(|(index, offset)| {
            OffsetCommitRequestPartition::default().with_partition_index(*index).with_committed_offset(*offset)
        });
        let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions.collect());
        let (id, epoch) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
        let request = &request.with_member_id(text(id)).with_generation_id_or_member_epoch(epoch);
        retrying(|| async {
            let answer = self.call(Some(self.coordinator(group).await?), request, 2..=9).await?;
            let mut partitions = answer.topics.iter().flat_map(|it| &it.partitions);
            partitions.try_for_each(|it| check(|| format!("group {group}"), it.error_code, None))
        })
        .await
    }
}
