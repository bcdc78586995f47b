//! A member of a KIP-848 group that reads one topic.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use tokio::time::Instant;

use super::cluster::{Cluster, Result, retrying, text};
use super::error::check;
use crate::types::TopicId;

pub struct Member<'a> {
    cluster: &'a Cluster,
    group: &'a str,
    topic: &'a str,
    request: ConsumerGroupHeartbeatRequest,
    /// Of a commit that was begun and given up.
    uncommitted: Option<BTreeMap<i32, i64>>,
    pub next_beat: Instant,
}

impl<'a> Member<'a> {
    pub fn new(cluster: &'a Cluster, group: &'a str, topic: &'a str, assignor: Option<&str>) -> Member<'a> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(&TopicId::random().to_string()))
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![text(topic)]))
            .with_server_assignor(assignor.map(text))
            .with_topic_partitions(Some(Vec::new()));
        Member { cluster, group, topic, request, uncommitted: None, next_beat: Instant::now() }
    }

    pub async fn commit(&mut self, positions: &BTreeMap<i32, i64>) -> Result<()> {
        self.uncommitted = Some(positions.clone());
        let member = Some((&*self.request.member_id, self.request.member_epoch));
        match self.cluster.commit(self.group, member, self.topic, positions).await {
            // It was too slow, and has been dropped. The commit is taken only if no one else has come.
            Err(error)
                if matches!(
                    error.code(),
                    Some(Code::UnknownMemberId | Code::StaleMemberEpoch | Code::FencedMemberEpoch)
                ) =>
            {
                let _ = self.cluster.commit(self.group, None, self.topic, positions).await;
                self.next_beat = Instant::now();
            }
            result => result?,
        }
        self.uncommitted = None;
        Ok(())
    }

    /// Returns its partitions. The caller has committed all that it has read, and reads no others from now on.
    pub async fn beat(&mut self) -> Result<BTreeSet<i32>> {
        let answer = retrying(|| async {
            let answer =
                self.cluster.call(Some(self.cluster.coordinator(self.group).await?), &self.request, 1..=1).await?;
            check(|| format!("group {}", self.group), answer.error_code, answer.error_message.as_deref())
                .map(|()| answer)
        });
        let (before, mut pause) = (self.request.topic_partitions.clone(), Duration::ZERO);
        match answer.await {
            Err(error) if matches!(error.code(), Some(Code::FencedMemberEpoch | Code::UnknownMemberId)) => {
                (self.request.member_epoch, self.request.topic_partitions) = (0, Some(Vec::new()));
            }
            answer => {
                let answer = answer?;
                let topics = answer.assignment.map(|it| it.topic_partitions.into_iter());
                let owned = topics.map(|all| {
                    all.map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions))
                        .collect()
                });
                (self.request.member_epoch, self.request.topic_partitions) =
                    (answer.member_epoch, owned.or(before.clone()));
                // A change is confirmed at once.
                if self.request.topic_partitions == before {
                    pause = Duration::from_millis(answer.heartbeat_interval_ms.max(0) as u64);
                }
            }
        }
        self.next_beat = Instant::now() + pause;
        Ok(self.request.topic_partitions.iter().flatten().flat_map(|it| it.partitions.clone()).collect())
    }

    pub async fn leave(mut self) {
        let leaving = async {
            if let Some(positions) = self.uncommitted.take() {
                let _ = self.commit(&positions).await;
            }
            self.request.member_epoch = -1;
            self.beat().await
        };
        let _ = tokio::time::timeout(Duration::from_secs(5), leaving).await;
    }
}
