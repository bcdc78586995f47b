//! DescribeLogDirs: the size of each replica on this node.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::context::Call;
use super::translate::{text, wanted};
use crate::metadata::Operation;
use crate::task::blocking;

pub const VERSIONS: RangeInclusive<i16> = 1..=5;

pub async fn handle(call: &Call<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(refusal) = call.check_cluster(Operation::Describe) {
        return DescribeLogDirsResponse::default().with_error_code(refusal.code.code());
    }
    let (broker, storage) = (call.broker, call.broker.replicas.storage.clone());
    let space = blocking(move || Ok::<_, std::io::Error>(storage.space())).await.ok().flatten();
    let (total_bytes, usable_bytes) = space.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
    let is_wanted = wanted(request.topics.as_deref(), |topic| (&topic.topic, &topic.partitions));
    let (hosted, storage) = (broker.replicas.hosted(), &broker.replicas.storage);
    let topics = hosted.image.topics().filter_map(|topic| {
        let held = (0..)
            .zip(&topic.partitions)
            .filter(|(index, it)| it.replicas.contains(&broker.config.node_id) && is_wanted(&topic.name, *index));
        let partitions = held.filter_map(|(index, _)| {
            let size = hosted.with_id(topic.id).ok()?.partition(index).ok()?.log.size();
            Some(DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size as i64))
        });
        let partitions: Vec<_> = partitions.collect();
        (!partitions.is_empty())
            .then(|| DescribeLogDirsTopic::default().with_name(text(&topic.name)).with_partitions(partitions))
    });
    let result = DescribeLogDirsResult::default()
        .with_error_code(if storage.has_failed() { Code::KafkaStorageError.code() } else { 0 })
        .with_log_dir(text(&storage.root().to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(total_bytes)
        .with_usable_bytes(usable_bytes);
    DescribeLogDirsResponse::default().with_results(vec![result])
}
