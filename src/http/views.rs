//! The JSON behind the console's pages.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::ResponseError as Code;
use serde_json::{Value, json};

use crate::client::{Cluster, Result, check};
use crate::inspect::{self, GroupView, RecordView, TopicView};

/// In one answer of the record browser.
const MAX_RECORDS: usize = 100;
const MAX_PARTITIONS: usize = 100;
const MAX_PAYLOAD_BYTES: usize = 16 << 10;

async fn detailed(client: &Cluster, names: Option<&[String]>) -> Result<Vec<TopicView>> {
    Ok(inspect::with_sizes(client, inspect::with_offsets(client, inspect::topics(client, names).await?).await).await)
}

fn summary(topic: &TopicView) -> Value {
    let counts = || topic.partitions.iter().filter_map(|it| Some(it.end? - it.start?));
    json!({
        "name": topic.name,
        "internal": topic.internal,
        "partitions": topic.partitions.len(),
        "replicas": topic.replication_factor(),
        "records": counts().sum::<i64>(),
        "most_records": counts().max().unwrap_or(0),
        "bytes": topic.partitions.iter().filter_map(|it| it.bytes).sum::<i64>(),
        "under_replicated": topic.partitions.iter().filter(|it| it.is_under_replicated() || it.leader.is_none()).count(),
    })
}

/// The newest records, or those since `cursor`, or with `offset` a page of one partition.
async fn records(client: &Cluster, query: &HashMap<String, String>, name: &[String]) -> Result<Value> {
    let number = |key: &str| query.get(key).and_then(|it| it.parse::<i64>().ok());
    let mut topic =
        inspect::with_offsets(client, inspect::topics(client, Some(name)).await?).await.pop().unwrap_or_default();
    let chosen =
        topic.partitions.iter_mut().filter(|it| number("partition").is_none_or(|only| only == i64::from(it.partition)));
    let cursor: BTreeMap<i32, i64> =
        query.get("cursor").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let from = chosen.take(MAX_PARTITIONS).map(|it| {
        it.end = it.end.map(|end| {
            number("offset")
                .max(it.start.filter(|_| number("offset").is_some()))
                .map_or(end, |first| end.min(first.saturating_add(MAX_RECORDS as i64)))
        });
        (it.partition, number("offset").or(cursor.get(&it.partition).copied()).unwrap_or(0))
    });
    let (from, mut newest) = (BTreeMap::from_iter(from), BTreeMap::new());
    let cursor = inspect::latest(client, &topic, from, MAX_RECORDS as i64, |partition, record| {
        let key = (record.created, record.offset, partition);
        if newest.len() < MAX_RECORDS || newest.first_key_value().is_some_and(|(oldest, _)| *oldest < key) {
            newest.insert(key, RecordView::new(partition, &record, MAX_PAYLOAD_BYTES));
            (newest.len() > MAX_RECORDS).then(|| newest.pop_first());
        }
    });
    let cursor = cursor.await?;
    Ok(
        json!({ "records": Vec::from_iter(newest.values().rev()), "cursor": cursor, "partitions": topic.partitions.len() }),
    )
}

/// `None` for a path that has no view.
pub async fn view(client: &Cluster, path: &str, query: &HashMap<String, String>) -> Result<Option<Value>> {
    let name = [query.get("name").cloned().unwrap_or_default()];
    check(
        || "the name".to_owned(),
        if name[0].len() > i16::MAX as usize { Code::InvalidTopicException.code() } else { 0 },
        None,
    )?;
    Ok(Some(match path {
        "/api/cluster" => json!(inspect::cluster(client).await?.0),
        "/api/topics" => detailed(client, None).await?.iter().map(summary).collect(),
        "/api/topic" => {
            let topics = detailed(client, Some(&name)).await?;
            let configs = inspect::configs(client, &topics, &[]).await.remove(&name[0]).unwrap_or_default();
            json!({ "summary": topics.first().map(summary), "partitions": topics.first().map(|it| &it.partitions), "configs": configs })
        }
        "/api/records" => records(client, query, &name).await?,
        "/api/groups" => inspect::groups(client, inspect::group_ids(client, None).await?)
            .await?
            .iter()
            .map(GroupView::summary)
            .collect(),
        "/api/group" => {
            let (mut group, topics) = inspect::group(client, &name[0]).await?;
            inspect::add_lag_times(client, &mut group, &topics).await;
            inspect::add_history(client, &mut group).await?;
            json!(group)
        }
        "/api/doctor" => json!(inspect::diagnose(&inspect::gather(client).await?, inspect::STUCK_AFTER)),
        _ => return Ok(None),
    }))
}
