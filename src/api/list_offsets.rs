//! ListOffsets: a log's ends, and offsets by time.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::context::Call;
use super::errors::Refusal;
use super::translate::{claimed_epoch, clipped, reads_committed, remove_repeats};
use crate::metadata::{Operation, ResourceType};
use crate::replication::{OffsetQuery, PartitionError};
use crate::storage::Found;
use crate::types::Timestamp;

pub const VERSIONS: RangeInclusive<i16> = 1..=11;

pub async fn handle(call: &Call<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut asked: Vec<_> = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (clipped(&topic.name), it.partition_index)))
        .collect();
    let repeated = remove_repeats(&mut asked, |key| *key);
    let mut topics = Vec::new();
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            let found = match repeated.contains(&(clipped(&topic.name), wanted.partition_index)) {
                true => Err(Code::InvalidRequest.into()),
                false => find(call, clipped(&topic.name), wanted, request.isolation_level).await,
            };
            partitions.push(match found {
                Ok(Some(Found { offset, timestamp, epoch })) => {
                    let epoch = if call.version() >= 4 { epoch.0 } else { -1 };
                    answer.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch)
                }
                Ok(None) => answer,
                Err(refusal) => answer.with_error_code(refusal.code.code()),
            });
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    call: &Call<'_>,
    topic: &str,
    wanted: &ListOffsetsPartition,
    isolation_level: i8,
) -> Result<Option<Found>, Refusal> {
    call.check(Operation::Describe, ResourceType::Topic, topic)?;
    let read_committed = reads_committed(isolation_level)?;
    let partition = call.broker.replicas.hosted().named(topic)?.partition(wanted.partition_index)?.clone();
    let query = match (wanted.timestamp, call.version()) {
        (time @ 0.., _) => OffsetQuery::Time(Timestamp(time)),
        (-1, _) => OffsetQuery::Latest,
        // The earliest local offset is the earliest, since all of the log is local.
        (-2, _) | (-4, 8..) => OffsetQuery::Earliest,
        (-3, 7..) => OffsetQuery::MaxTimestamp,
        // Nothing is in tiered storage, or on its way there.
        (-5, 9..) | (-6, 11..) => return Ok(None),
        _ => return Err(Code::UnsupportedVersion.into()),
    };
    match partition
        .find_offset(claimed_epoch(wanted.current_leader_epoch), query, read_committed, &call.broker.time_lookups)
        .await
    {
        Err(PartitionError::NotAvailable) if call.version() < 5 => Err(Code::LeaderNotAvailable.into()),
        found => Ok(found?),
    }
}
