//! Requests with their usual values. The simulation uses them too.

use bytes::Bytes;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

/// The last version of Produce and of Fetch that names topics.
pub const BY_NAME: i16 = 12;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn produce_request(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches
        .into_iter()
        .map(|(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch)));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// For each partition, an offset. It does not wait.
pub fn fetch_request(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, i64)>,
    partition_max_bytes: i32,
) -> FetchRequest {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(partition_max_bytes)
    });
    let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let configs = settings
        .iter()
        .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.collect())
}

pub fn metadata_request(topics: &[&str], create: bool) -> MetadataRequest {
    let topics = topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(create)
}

pub fn list_offsets_request(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_timeout_ms(30_000).with_topics(vec![topic])
}

/// From outside any generation.
pub fn commit_request(group: &str, topic: &str, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

pub fn describe_quorum_request() -> DescribeQuorumRequest {
    let topic = describe_quorum_request::TopicData::default().with_topic_name(text("__cluster_metadata"));
    DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![Default::default()])])
}

/// Without replicas, it cancels.
pub fn reassign_request(topic: &str, partition: i32, replicas: Option<&[i32]>) -> AlterPartitionReassignmentsRequest {
    let replicas = replicas.map(|ids| ids.iter().copied().map(BrokerId).collect());
    let partition = ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas);
    let topic = ReassignableTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn elect_request(topic: &str, partition: i32, unclean: bool) -> ElectLeadersRequest {
    let topic = TopicPartitions::default().with_topic(text(topic)).with_partitions(vec![partition]);
    ElectLeadersRequest::default().with_election_type(unclean.into()).with_topic_partitions(Some(vec![topic]))
}

/// The operations are 0 to set, 1 to delete, 2 to append and 3 to subtract.
pub fn alter_topic_request(topic: &str, key: &str, operation: i8, value: &str) -> IncrementalAlterConfigsRequest {
    let config =
        AlterableConfig::default().with_name(text(key)).with_config_operation(operation).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])])
}

/// With every field, and owning nothing.
pub fn consumer_heartbeat_request(
    group: &str,
    member: &str,
    epoch: i32,
    topics: &[&str],
) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(topics.iter().map(|name| text(name)).collect()))
        .with_topic_partitions(Some(Vec::new()))
}

pub fn offset_delete_request(group: &str, topic: &str, partitions: &[i32]) -> OffsetDeleteRequest {
    let partitions = partitions
        .iter()
        .map(|it| offset_delete_request::OffsetDeleteRequestPartition::default().with_partition_index(*it));
    let topic = offset_delete_request::OffsetDeleteRequestTopic::default().with_name(text(topic));
    OffsetDeleteRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

/// Of partition 0.
pub fn delete_records_request(topic: &str, offset: i64) -> DeleteRecordsRequest {
    let partitions = vec![delete_records_request::DeleteRecordsPartition::default().with_offset(offset)];
    let topic =
        delete_records_request::DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}
