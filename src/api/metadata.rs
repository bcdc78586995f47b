//! Metadata: brokers, topics and leaders. It may create the topics that it is asked about.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::access::CLUSTER;
use super::context::Call;
use super::create_topics::auto_create;
use super::errors::{Refusal, code};
use super::translate::{broker_ids, remove_repeats, text};
use crate::controller::check_topic_name;
use crate::metadata::{Operation, PartitionState, ResourceType, Topic};
use crate::replication::Hosted;
use crate::types::{NodeId, TopicId, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 0..=13;

pub async fn handle(call: &Call<'_>, request: MetadataRequest) -> MetadataResponse {
    let broker = call.broker;
    // Version 0 has no null, and asks for all topics with an empty list.
    let mut wanted = request.topics.filter(|topics| call.version() > 0 || !topics.is_empty());
    if let Some(wanted) = &mut wanted {
        // Clients that ask by id leave the name empty or null.
        wanted.iter_mut().filter(|it| !it.topic_id.is_nil()).for_each(|it| it.name = None);
        remove_repeats(wanted, |it| (it.name.clone(), it.topic_id));
    }
    let (known, creates) = (broker.image(), request.allow_auto_topic_creation && broker.config.auto_create_topics);
    let (mut creatable, mut refusals) = (Vec::new(), HashMap::new());
    for name in wanted.iter().flatten().filter_map(|it| Some(it.name.as_ref()?.as_str())).filter(|_| creates) {
        if known.topic_named(name).is_none() && call.may(Operation::Describe, ResourceType::Topic, name) {
            match call.check_cluster_or_topic(Operation::Create, name) {
                Ok(()) => creatable.push(name),
                Err(refusal) => drop(refusals.insert(name, refusal)),
            }
        }
    }
    refusals.extend(auto_create(broker, creatable).await);

    let hosted = broker.replicas.hosted();
    let image = &hosted.image;
    let operations =
        |name: &str| call.operations(request.include_topic_authorized_operations, ResourceType::Topic, name);
    let describe =
        |topic: &Topic| describe(call, &hosted, topic).with_topic_authorized_operations(operations(&topic.name));
    let find = |it: &MetadataRequestTopic| {
        let check = |name: &str| call.check(Operation::Describe, ResourceType::Topic, name);
        let Some(name) = &it.name else {
            let topic = image.topic(TopicId(it.topic_id)).ok_or(Code::UnknownTopicId)?;
            return check(&topic.name).map(|()| topic);
        };
        check(name)?;
        image.topic_named(name).ok_or_else(|| {
            let refusal =
                refusals.get(name.as_str()).cloned().or_else(|| check_topic_name(name).err().map(Refusal::from));
            refusal.unwrap_or(Code::UnknownTopicOrPartition.into())
        })
    };
    let answer = |it: &MetadataRequestTopic| {
        let name = || it.name.clone().or_else(|| (call.version() < 12).then(Default::default));
        let unknown = |refusal| {
            let answer = MetadataResponseTopic::default().with_name(name()).with_topic_id(it.topic_id);
            let allowed = it.name.as_ref().filter(|name| call.may(Operation::Describe, ResourceType::Topic, name));
            answer
                .with_error_code(code(refusal))
                .with_topic_authorized_operations(allowed.map_or(i32::MIN, |it| operations(it)))
        };
        find(it).map_or_else(unknown, |topic| describe(topic))
    };
    let visible = image.topics().filter(|topic| call.may(Operation::Describe, ResourceType::Topic, &topic.name));
    let topics = match &wanted {
        Some(wanted) => wanted.iter().map(answer).collect(),
        None => visible.map(|topic| describe(topic)).collect(),
    };
    // librdkafka forgets each broker that is not listed, so an empty list would leave it with nobody to ask.
    let are_all_fenced = image.brokers().all(|it| it.fenced);
    let brokers = image.brokers().filter(|it| !it.fenced || are_all_fenced).filter_map(|it| {
        let (host, port) = call.client.route_to(image, it)?;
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
        .with_controller_id(broker.controller_id(image).into())
        .with_topics(topics)
        .with_cluster_authorized_operations(call.operations(
            request.include_cluster_authorized_operations,
            ResourceType::Cluster,
            CLUSTER,
        ))
}

/// A partition's error code, its leader, and its replicas that are offline.
pub fn availability(
    call: &Call<'_>,
    hosted: &Hosted,
    topic: &Topic,
    index: i32,
    state: &PartitionState,
) -> (i16, BrokerId, Vec<BrokerId>) {
    let is_damaged = || {
        call.broker.replicas.storage.has_met_damage()
            && hosted.with_id(topic.id).and_then(|it| it.partition(index)).is_ok_and(|it| it.log.damage().is_some())
    };
    let is_offline = |id: &NodeId| !hosted.image.is_active(*id) || (*id == call.broker.config.node_id && is_damaged());
    let offline: Vec<NodeId> = state.replicas.iter().copied().filter(is_offline).collect();
    match state.leader.filter(|leader| !offline.contains(leader)) {
        Some(leader) => (0, leader.0.into(), broker_ids(&offline)),
        None => (Code::LeaderNotAvailable.code(), (-1).into(), broker_ids(&offline)),
    }
}

fn describe(call: &Call<'_>, hosted: &Hosted, topic: &Topic) -> MetadataResponseTopic {
    let partition = |(index, state): (i32, &PartitionState)| {
        let (error_code, leader, offline) = availability(call, hosted, topic, index, state);
        MetadataResponsePartition::default()
            .with_error_code(error_code)
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(broker_ids(&state.replicas))
            .with_isr_nodes(broker_ids(&state.isr))
            .with_offline_replicas(offline)
    };
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions((0..).zip(&topic.partitions).map(partition).collect())
}
