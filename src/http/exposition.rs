//! `/metrics`. Only a scraper that may see groups and topics is told their names.

use std::collections::BTreeMap;

use super::inside::Inside;
use crate::api::Broker;
use crate::client::Cluster;
use crate::inspect;
use crate::metrics::Exposition;
use crate::wire::api_name;

/// Groups and topics are the only labels that clients choose. Those furthest behind are kept.
const MAX_LAG_SERIES: usize = 1000;
const MAX_LABEL_BYTES: usize = 256;

fn of_broker(broker: &Broker, out: &mut Exposition) {
    let (image, id, replicas) = (broker.image(), Some(broker.config.node_id), &broker.replicas);
    let led = || image.topics().flat_map(|it| &it.partitions).filter(|it| it.leader == id);
    out.single("leader_partitions", "Partitions that this node leads.", led().count());
    out.single(
        "under_replicated_partitions",
        "Those of them that lack a replica.",
        led().filter(|it| it.isr.len() < it.replicas.len()).count(),
    );
    let leaderless = image.topics().flat_map(|it| &it.partitions).filter(|it| it.leader.is_none());
    out.single("leaderless_partitions", "Partitions of the cluster without a leader.", leaderless.count());
    out.single("isr_shrinks_total", "Replicas that left the ISR of a partition led here.", replicas.isr_shrinks.get());
    out.single(
        "isr_expands_total",
        "Replicas that joined the ISR of a partition led here.",
        replicas.isr_expands.get(),
    );
    out.single("rebalances_total", "Rebalances of the groups coordinated here.", broker.rebalances.get());
    out.family("commit_duration_seconds", "histogram", "The time to write and sync one round of appends.");
    out.histogram("commit_duration_seconds", &[], replicas.storage.commit_times());
}

async fn lag(inside: &Inside, client: &Cluster, out: &mut Exposition) -> crate::client::Result<()> {
    let _turn = inside.turns.acquire().await;
    let groups = inspect::groups(client, inspect::group_ids(client, Some(inside.node.config.node_id.0)).await?).await?;
    let mut lags = BTreeMap::<(&str, &str), i64>::new();
    for (group, it) in groups.iter().flat_map(|group| group.partitions.iter().map(move |it| (&group.id, it))) {
        *lags.entry((&group[..group.floor_char_boundary(MAX_LABEL_BYTES)], &it.topic)).or_default() +=
            it.lag.unwrap_or(0);
    }
    let mut lags = Vec::from_iter(lags);
    lags.sort_by_key(|(_, lag)| std::cmp::Reverse(*lag));
    out.single(
        "group_lag_series_dropped",
        "Pairs of a group and a topic that the next metric leaves out.",
        lags.len().saturating_sub(MAX_LAG_SERIES),
    );
    out.family("group_lag_records", "gauge", "Records that a group coordinated here has not committed.");
    lags.iter()
        .take(MAX_LAG_SERIES)
        .for_each(|((group, topic), lag)| out.sample("group_lag_records", &[("group", group), ("topic", topic)], lag));
    Ok(())
}

pub async fn metrics(inside: &Inside, client: Option<&Cluster>) -> String {
    let (node, metrics, mut out) = (&inside.node, &inside.node.metrics, Exposition::default());
    out.single("ready", "Whether the node serves.", u8::from(node.readiness().is_ok()));
    out.single(
        "connections",
        "Open connections.",
        metrics.opened_connections.get().saturating_sub(metrics.closed_connections.get()),
    );
    out.single("produced_bytes_total", "Bytes of Produce requests.", metrics.produced_bytes.get());
    out.single("fetched_bytes_total", "Bytes of records sent to consumers.", metrics.fetched_bytes.get());
    out.family(
        "request_duration_seconds",
        "histogram",
        "From a request's start until its answer is ready, waiting included.",
    );
    metrics
        .requests()
        .for_each(|(key, times)| out.histogram("request_duration_seconds", &[("api", &api_name(key))], times));
    if let Some(broker) = node.broker() {
        of_broker(&broker, &mut out);
        if let Some(client) = client {
            // The node's own figures matter most when the cluster is in trouble.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(3), lag(inside, client, &mut out)).await;
        }
    }
    out.0
}
