//! Gathers all that the doctor looks at. What the user may not see is left out.

use std::collections::{BTreeMap, BTreeSet};

use super::brokers::{ClusterView, cluster};
use super::groups::{GroupView, add_history, add_lag_times, group_ids, groups};
use super::records::latest;
use super::topics::{PartitionView, TopicView, configs, offsets, with_offsets};
use super::transactions::open_transactions;
use crate::client::{Cluster, Offsets, Result};
use crate::types::Timestamp;

pub(super) const RECENT_MS: i64 = 600_000;
/// A hot partition has taken at least this many in that time.
pub(super) const HOT_RECORDS: i64 = 10_000;
/// Keys are sampled from the end of this many partitions.
const MAX_SAMPLED: usize = 512;
const SAMPLE_RECORDS: i64 = 200;

#[derive(Default)]
pub struct Evidence {
    pub now: Timestamp,
    pub cluster: ClusterView,
    pub topics: Vec<TopicView>,
    pub groups: Vec<GroupView>,
    /// The first offset of the last ten minutes, in the topics that could have a hot partition.
    pub recent: Offsets,
    /// Of the topics whose records expire.
    pub retention_ms: BTreeMap<String, i64>,
    /// The topics whose latest records have keys.
    pub keyed: BTreeSet<String>,
    /// A topic, a key of its latest records, and the several partitions that have it.
    pub split_keys: Vec<(String, Vec<u8>, BTreeSet<i32>)>,
    /// A topic, a partition, and the offset and time at which its oldest open transaction starts.
    pub open_transactions: Vec<(String, i32, i64, Timestamp)>,
}

pub async fn gather(client: &Cluster) -> Result<Evidence> {
    let ((cluster, topics), now) = (cluster(client).await?, Timestamp::now());
    let topics = with_offsets(client, topics).await;
    let could_be_hot = |it: &PartitionView| it.end.zip(it.start).is_some_and(|(end, start)| end - start >= HOT_RECORDS);
    let busy = Vec::from_iter(topics.iter().filter(|it| it.partitions.iter().any(could_be_hot)).cloned());
    let mut evidence =
        Evidence { now, recent: offsets(client, &busy, now.0 - RECENT_MS, false).await, ..Evidence::default() };
    for broker in cluster.brokers.iter().filter(|it| it.address.is_some() && it.problem.is_none()) {
        evidence.groups.extend(groups(client, group_ids(client, Some(broker.id)).await?).await?);
    }
    for group in &mut evidence.groups {
        add_lag_times(client, group, &topics).await;
        let _ = add_history(client, group).await;
    }
    for (name, settings) in configs(client, &topics, &["retention.ms", "cleanup.policy"]).await {
        let expires = settings.get("cleanup.policy").is_some_and(|it| it.contains("delete"));
        let retention = settings.get("retention.ms").and_then(|it| it.parse().ok()).filter(|ms| expires && *ms > 0);
        evidence.retention_ms.extend(retention.map(|ms| (name, ms)));
    }
    evidence.open_transactions = open_transactions(client, &cluster, &topics).await;
    let mut room = MAX_SAMPLED;
    for topic in &topics {
        let written = topic.partitions.iter().filter(|it| it.end > it.start && !topic.internal);
        let from: BTreeMap<i32, i64> = written.take(room).map(|it| (it.partition, 0)).collect();
        if !from.is_empty() && topic.partitions.len() > 1 {
            room -= from.len();
            let mut places = BTreeMap::<Vec<u8>, BTreeSet<i32>>::new();
            let _ = latest(client, topic, from, SAMPLE_RECORDS, |index, record| {
                record
                    .key
                    .filter(|key| (1..=1024).contains(&key.len()))
                    .map(|key| places.entry(key.into()).or_default().insert(index));
            })
            .await;
            evidence.keyed.extend((!places.is_empty()).then(|| topic.name.clone()));
            let split = places.into_iter().find(|(_, partitions)| partitions.len() > 1);
            evidence.split_keys.extend(split.map(|(key, partitions)| (topic.name.clone(), key, partitions)));
        }
    }
    evidence.now = Timestamp::now();
    Ok(Evidence { cluster, topics, ..evidence })
}
