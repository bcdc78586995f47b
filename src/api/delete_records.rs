//! DeleteRecords: answered once the new start is on the leader's disk, and the in-sync followers have it too.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tokio::time::{Instant, timeout_at};

use super::context::Call;
use super::errors::{Refusal, code};
use super::translate::{clipped, millis, text};
use crate::metadata::{Operation, ResourceType};
use crate::replication::Partition;
use crate::task::blocking;
use crate::types::{Offset, Timestamp, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const HIGH_WATERMARK: i64 = -1;

fn delete(call: &Call<'_>, name: &str, index: i32, offset: i64) -> Result<(Arc<Partition>, Offset), Refusal> {
    call.check(Operation::Delete, ResourceType::Topic, name)?;
    let hosted = call.broker.replicas.hosted();
    let topic = hosted.named(name)?;
    let partition = topic.partition(index)?;
    match () {
        () if is_internal_topic(name) => Err(Code::InvalidTopicException.into()),
        () if !topic.allows_deletion => Err(Code::PolicyViolation.into()),
        () => {
            let before = (offset != HIGH_WATERMARK).then_some(Offset(offset));
            Ok((partition.clone(), partition.delete_records(&call.broker.replicas.storage, before)?))
        }
    }
}

pub async fn handle(call: &Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (broker, deadline) = (call.broker, Instant::now() + millis(request.timeout_ms));
    let deleted = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter();
        partitions
            .map(|it| (it.partition_index, delete(call, clipped(&topic.name), it.partition_index, it.offset)))
            .collect()
    });
    let (deleted, storage): (Vec<Vec<_>>, _) = (deleted.collect(), broker.replicas.storage.clone());
    let checkpoint = blocking(move || storage.checkpoint(Timestamp::now()).map_err(std::io::Error::other));
    let is_lasting = deleted.iter().flatten().all(|(_, result)| result.is_err()) || checkpoint.await.is_ok();

    let mut topics = Vec::new();
    for (topic, results) in request.topics.iter().zip(deleted) {
        let mut partitions = Vec::new();
        for (index, result) in results {
            let start = async {
                let (partition, start) = result?;
                is_lasting.then_some(()).ok_or(Code::KafkaStorageError)?;
                timeout_at(deadline, partition.start_replicated(start)).await.map_err(|_| Code::RequestTimedOut)??;
                Ok::<_, Refusal>(start)
            };
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(index);
            partitions.push(match start.await {
                Ok(start) => answer.with_low_watermark(start.0),
                Err(refusal) => answer.with_low_watermark(-1).with_error_code(code(refusal)),
            });
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(text(&topic.name)).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}
