//! Metadata: brokers, topics and leaders. It may create the topics that it is asked about.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::context::Call;
use super::create_topics::auto_create;
use super::errors::{Refusal, code};
use super::translate::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS, operations, remove_repeats, text};
use crate::controller::check_topic_name;
use crate::metadata::{PartitionState, Topic};
use crate::types::{NodeId, TopicId, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 0..=13;

pub async fn handle(call: &Call<'_>, request: MetadataRequest) -> MetadataResponse {
    let broker = call.broker();
    // Version 0 has no null, and asks for all topics with an empty list.
    let mut wanted = request.topics.filter(|topics| call.version() > 0 || !topics.is_empty());
    if let Some(wanted) = &mut wanted {
        // Clients that ask by id leave the name empty or null.
        wanted.iter_mut().filter(|it| !it.topic_id.is_nil()).for_each(|it| it.name = None);
        remove_repeats(wanted, |it| (it.name.clone(), it.topic_id));
    }
    let creatable = wanted.iter().filter(|_| request.allow_auto_topic_creation && broker.config.auto_create_topics);
    let refusals =
        auto_create(broker, creatable.flatten().filter_map(|it| Some(it.name.as_ref()?.as_str())).collect()).await;

    let image = broker.controller.image();
    let allowed = operations(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    let describe = |topic: &Topic| describe(call, topic).with_topic_authorized_operations(allowed);
    let answer = |it: &MetadataRequestTopic| {
        let found = match &it.name {
            Some(name) => image.topic_named(name).ok_or_else(|| {
                let refusal =
                    check_topic_name(name).err().map(Refusal::from).or_else(|| refusals.get(name.as_str()).cloned());
                code(refusal.unwrap_or(Code::UnknownTopicOrPartition.into()))
            }),
            None => image.topic(TopicId(it.topic_id)).ok_or(Code::UnknownTopicId.code()),
        };
        let name = || it.name.clone().or_else(|| (call.version() < 12).then(Default::default));
        let unknown = |error| {
            MetadataResponseTopic::default().with_error_code(error).with_name(name()).with_topic_id(it.topic_id)
        };
        found.map_or_else(unknown, |topic| describe(topic))
    };
    let topics = match &wanted {
        Some(wanted) => wanted.iter().map(answer).collect(),
        None => image.topics().map(|topic| describe(topic)).collect(),
    };
    let brokers = image.brokers().filter_map(|it| {
        let (host, port) = call.client.route_to(it)?;
        let rack = it.rack.as_deref().map(text);
        Some(
            MetadataResponseBroker::default()
                .with_node_id(it.id.0.into())
                .with_host(host)
                .with_port(port)
                .with_rack(rack),
        )
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(image.cluster_id().map(text))
        .with_controller_id(broker.config.node_id.0.into())
        .with_topics(topics)
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

fn describe(call: &Call<'_>, topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| BrokerId(node.0)).collect();
    let hosted = call.broker().replicas.hosted().with_id(topic.id).ok().cloned();
    let partition = |(index, state): (i32, &PartitionState)| {
        let damaged =
            hosted.as_ref().is_some_and(|topic| topic.partition(index).is_ok_and(|it| it.log.damage().is_some()));
        let answer = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(ids(&state.replicas))
            .with_isr_nodes(ids(&state.isr));
        match state.leader {
            Some(leader) if !damaged => answer.with_leader_id(leader.0.into()),
            leader => answer
                .with_error_code(Code::LeaderNotAvailable.code())
                .with_leader_id((-1).into())
                .with_offline_replicas(ids(leader.as_slice())),
        }
    };
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions((0..).zip(&topic.partitions).map(partition).collect())
}
