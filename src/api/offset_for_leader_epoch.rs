//! OffsetForLeaderEpoch: where an epoch ends, so that a client can tell whether the log was cut.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::access::CLUSTER;
use super::context::Call;
use super::errors::code;
use super::translate::{claimed_epoch, clipped};
use crate::metadata::{Operation, ResourceType};
use crate::types::LeaderEpoch;

pub const VERSIONS: RangeInclusive<i16> = 2..=4;

pub async fn handle(call: &Call<'_>, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let hosted = call.broker.replicas.hosted();
    let topics = request.topics.into_iter().map(|topic| {
        let access = match call.may(Operation::ClusterAction, ResourceType::Cluster, CLUSTER) {
            true => Ok(()),
            false => call.check(Operation::Describe, ResourceType::Topic, &topic.topic),
        };
        let answer = |wanted: &OffsetForLeaderPartition| {
            let end = access.clone().and_then(|()| {
                let partition = hosted.named(clipped(&topic.topic))?.partition(wanted.partition)?;
                Ok(partition
                    .end_of_epoch(claimed_epoch(wanted.current_leader_epoch), LeaderEpoch(wanted.leader_epoch))?)
            });
            let answer = EpochEndOffset::default().with_partition(wanted.partition);
            match end {
                Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(code(error)),
            }
        };
        OffsetForLeaderTopicResult::default()
            .with_partitions(topic.partitions.iter().map(answer).collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
