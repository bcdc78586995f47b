//! Topics and their partitions.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::{join, join_all};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeLogDirsRequest, MetadataResponse};
use serde::Serialize;

use crate::client::{Cluster, EARLIEST, LATEST, Offsets, Result, text};
use crate::wire::config_codes::TOPIC;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TopicView {
    pub name: String,
    pub internal: bool,
    pub partitions: Vec<PartitionView>,
}

/// What is `None` was not asked for, or was not told.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PartitionView {
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    /// Of its largest replica.
    pub bytes: Option<i64>,
}

impl PartitionView {
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.replicas.len()
    }
}

impl TopicView {
    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |it| it.replicas.len())
    }

    pub(super) fn leaders(&self) -> Vec<i32> {
        self.partitions.iter().map(|it| it.leader.unwrap_or(-1)).collect()
    }
}

pub(super) fn views(metadata: &MetadataResponse) -> Vec<TopicView> {
    let topics = metadata.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            let [replicas, isr] = [&it.replica_nodes, &it.isr_nodes].map(|ids| ids.iter().map(|id| id.0).collect());
            let leader = Some(it.leader_id.0).filter(|id| *id >= 0);
            PartitionView { partition: it.partition_index, leader, replicas, isr, ..PartitionView::default() }
        });
        let name = topic.name.as_ref().map(|it| it.to_string()).unwrap_or_default();
        TopicView { name, internal: topic.is_internal, partitions: partitions.collect() }
    });
    topics.collect()
}

/// All, unless some are named. They are in order.
pub async fn topics(cluster: &Cluster, names: Option<&[String]>) -> Result<Vec<TopicView>> {
    Ok(views(&cluster.metadata(names, false).await?))
}

pub(super) async fn offsets(cluster: &Cluster, topics: &[TopicView], time: i64, is_stable: bool) -> Offsets {
    let mut led = Vec::new();
    for topic in topics {
        led.extend(topic.partitions.iter().filter_map(|it| Some((topic.name.as_str(), it.partition, it.leader?))));
    }
    cluster.offsets(led.into_iter(), time, is_stable).await
}

pub async fn with_offsets(cluster: &Cluster, mut topics: Vec<TopicView>) -> Vec<TopicView> {
    let (starts, ends) =
        join(offsets(cluster, &topics, EARLIEST, false), offsets(cluster, &topics, LATEST, false)).await;
    for TopicView { name, partitions, .. } in &mut topics {
        let [starts, ends] = [&starts, &ends].map(|all| all.get(name));
        for it in partitions {
            [it.start, it.end] = [starts, ends].map(|all| all?.get(&it.partition).copied());
        }
    }
    topics
}

pub async fn log_dirs(cluster: &Cluster, broker: i32) -> Result<Vec<DescribeLogDirsResult>> {
    Ok(cluster.call(Some(broker), &DescribeLogDirsRequest::default().with_topics(None), 1..=4).await?.results)
}

pub async fn with_sizes(cluster: &Cluster, mut topics: Vec<TopicView>) -> Vec<TopicView> {
    let brokers: std::collections::BTreeSet<i32> =
        topics.iter().flat_map(|it| &it.partitions).filter_map(|it| it.leader).collect();
    let dirs = join_all(brokers.into_iter().map(|id| log_dirs(cluster, id))).await;
    let mut sizes = HashMap::new();
    for topic in dirs.iter().flatten().flatten().flat_map(|dir| &dir.topics) {
        for it in &topic.partitions {
            let size = sizes.entry((topic.name.as_str(), it.partition_index)).or_insert(0);
            *size = it.partition_size.max(*size);
        }
    }
    for TopicView { name, partitions, .. } in &mut topics {
        partitions.iter_mut().for_each(|it| it.bytes = sizes.get(&(name.as_str(), it.partition)).copied());
    }
    topics
}

/// By topic: these settings, or without any those that the topic itself sets. What may not be described is left out.
pub async fn configs(
    cluster: &Cluster,
    topics: &[TopicView],
    keys: &[&str],
) -> BTreeMap<String, BTreeMap<String, String>> {
    const SET_ON_TOPIC: i8 = 1;
    let resources = topics.iter().map(|it| {
        let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(&it.name));
        resource.with_configuration_keys((!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect()))
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    let results = cluster.call(None, &request, 1..=4).await.into_iter().flat_map(|it| it.results).map(|result| {
        let wanted = result.configs.iter().filter(|it| !keys.is_empty() || it.config_source == SET_ON_TOPIC);
        (
            result.resource_name.to_string(),
            wanted.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string()))).collect(),
        )
    });
    results.collect()
}
