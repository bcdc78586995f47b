//! The cluster as a whole, and each broker's share of it.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::Serialize;

use super::topics::{TopicView, log_dirs, views};
use crate::client::{ClientError, Cluster, Result};
use crate::wire::questions::{Node, Question};

#[derive(Clone, Debug, Default, Serialize)]
pub struct ClusterView {
    pub id: String,
    pub controller: i32,
    pub brokers: Vec<BrokerView>,
    pub topics: usize,
    pub partitions: usize,
    pub under_replicated: usize,
    pub leaderless: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BrokerView {
    pub id: i32,
    /// As it is advertised. `None` for one that has replicas, but is down.
    pub address: Option<String>,
    pub rack: Option<String>,
    /// Why it could not be reached there.
    pub problem: Option<String>,
    pub leaders: usize,
    pub replicas: usize,
    pub bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    pub free_bytes: Option<i64>,
    /// Only from Ottla.
    pub node: Option<Node>,
}

async fn visit(cluster: &Cluster, broker: &mut BrokerView) {
    match log_dirs(cluster, broker.id).await {
        Ok(dirs) => {
            let sizes = dirs.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions).map(|it| it.partition_size);
            broker.bytes = (!dirs.is_empty()).then(|| sizes.sum());
            let fullest = dirs.iter().filter(|it| it.total_bytes > 0).min_by_key(|it| it.usable_bytes);
            (broker.disk_bytes, broker.free_bytes) = fullest.map(|it| (it.total_bytes, it.usable_bytes)).unzip();
            broker.node = cluster.ask(broker.id, &Question::Node).await.ok().flatten();
        }
        Err(ClientError::Unreachable { cause, .. }) => broker.problem = Some(cause.to_string()),
        Err(_) => {}
    }
}

pub async fn cluster(cluster: &Cluster) -> Result<(ClusterView, Vec<TopicView>)> {
    let metadata = cluster.metadata(None, false).await?;
    let (topics, mut brokers) = (views(&metadata), BTreeMap::new());
    for it in &metadata.brokers {
        let (address, rack) = (Some(format!("{}:{}", it.host, it.port)), it.rack.as_ref().map(|it| it.to_string()));
        brokers.insert(it.node_id.0, BrokerView { id: it.node_id.0, address, rack, ..BrokerView::default() });
    }
    join_all(brokers.values_mut().map(|broker| visit(cluster, broker))).await;
    let partitions = || topics.iter().flat_map(|it| &it.partitions);
    for (partition, &id) in partitions().flat_map(|it| it.replicas.iter().map(move |id| (it, id))) {
        let broker = brokers.entry(id).or_insert_with(|| BrokerView { id, ..BrokerView::default() });
        (broker.replicas, broker.leaders) =
            (broker.replicas + 1, broker.leaders + usize::from(partition.leader == Some(id)));
    }
    let view = ClusterView {
        id: metadata.cluster_id.map(|it| it.to_string()).unwrap_or_default(),
        controller: metadata.controller_id.0,
        brokers: brokers.into_values().collect(),
        topics: topics.iter().filter(|it| !it.internal).count(),
        partitions: partitions().count(),
        under_replicated: partitions().filter(|it| it.is_under_replicated()).count(),
        leaderless: partitions().filter(|it| it.leader.is_none()).count(),
    };
    Ok((view, topics))
}
