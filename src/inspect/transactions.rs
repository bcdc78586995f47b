//! The transactions that hold readers up.

use std::collections::BTreeMap;

use kafka_protocol::messages::{DescribeTransactionsRequest, ListTransactionsRequest};

use super::brokers::ClusterView;
use super::records::time_at;
use super::topics::{TopicView, offsets};
use crate::client::{Cluster, LATEST, Result, text};
use crate::types::Timestamp;

const MAX_PARTITIONS: usize = 512;

/// Adds when the oldest transaction of each partition began, as far as this coordinator knows.
async fn add_starts(client: &Cluster, broker: i32, starts: &mut BTreeMap<(String, i32), i64>) -> Result<()> {
    let states = ["Ongoing", "PrepareCommit", "PrepareAbort"].map(text).into();
    let open = client.call(Some(broker), &ListTransactionsRequest::default().with_state_filters(states), 0..=0).await?;
    let ids = open.transaction_states.into_iter().map(|it| it.transactional_id).collect();
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
    for it in client
        .call(Some(broker), &request, 0..=0)
        .await?
        .transaction_states
        .iter()
        .filter(|it| it.transaction_start_time_ms >= 0)
    {
        for place in
            it.topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.to_string(), *index)))
        {
            let start = starts.entry(place).or_insert(i64::MAX);
            *start = it.transaction_start_time_ms.min(*start);
        }
    }
    Ok(())
}

/// A topic, a partition, and the offset and time at which its oldest open transaction starts.
pub async fn open_transactions(
    client: &Cluster,
    cluster: &ClusterView,
    topics: &[TopicView],
) -> Vec<(String, i32, i64, Timestamp)> {
    let (stable, mut held) = (offsets(client, topics, LATEST, true).await, Vec::new());
    for topic in topics {
        let first = |index| stable.get(&topic.name)?.get(index).copied();
        held.extend(
            topic.partitions.iter().filter_map(|it| {
                Some((topic, it.partition, first(&it.partition).filter(|first| it.end > Some(*first))?))
            }),
        );
    }
    let (mut starts, mut open) = (BTreeMap::new(), Vec::new());
    if held.is_empty() {
        return open;
    }
    for broker in cluster.brokers.iter().filter(|it| it.address.is_some() && it.problem.is_none()) {
        let _ = add_starts(client, broker.id, &mut starts).await;
    }
    for (topic, index, offset) in held.into_iter().take(MAX_PARTITIONS) {
        // A record's time may be that of an old event, so it counts only where no coordinator knows better.
        let time = match starts.get(&(topic.name.clone(), index)) {
            Some(start) => Some(Timestamp(*start)),
            None => time_at(client, topic, index, offset).await,
        };
        open.extend(time.map(|time| (topic.name.clone(), index, offset, time)));
    }
    let stable = offsets(client, topics, LATEST, true).await;
    open.retain(|(topic, index, offset, _)| stable.get(topic).and_then(|it| it.get(index)) == Some(offset));
    open
}
