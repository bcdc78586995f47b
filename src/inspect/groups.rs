//! Groups on either protocol: who owns what, and how far behind they are.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::iter;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest, ListGroupsRequest};
use serde::Serialize;

use super::records::time_at;
use super::topics::{TopicView, topics, with_offsets};
use crate::client::{Cluster, Offsets, Result, check, retrying, text};
use crate::embedded;
use crate::types::Timestamp;
use crate::wire::questions::{Question, Rebalance};

/// Each lag in seconds takes a fetch, so only so many of a group's partitions get one, those furthest behind.
const MAX_TIMED: usize = 256;
pub(super) const AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
pub struct GroupView {
    pub id: String,
    pub coordinator: i32,
    /// `classic` or `consumer`.
    pub protocol: &'static str,
    /// Its members say which partitions they have, as those of Connect do not.
    pub reads_topics: bool,
    pub state: String,
    pub assignor: String,
    pub members: Vec<MemberView>,
    pub partitions: Vec<Progress>,
    pub lag: i64,
    /// Only from Ottla. The newest is last.
    pub history: Option<Vec<Rebalance>>,
}

impl GroupView {
    /// What a list shows of it.
    pub fn summary(&self) -> serde_json::Value {
        let GroupView { id, state, protocol, assignor, lag, .. } = self;
        serde_json::json!({
            "id": id, "state": state, "protocol": protocol, "assignor": assignor,
            "members": self.members.len(), "lag": lag,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct MemberView {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub topics: Vec<String>,
    pub partitions: BTreeMap<String, Vec<i32>>,
}

impl MemberView {
    pub fn partition_count(&self) -> usize {
        self.partitions.values().map(Vec::len).sum()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Progress {
    pub topic: String,
    pub partition: i32,
    pub owner: Option<String>,
    pub committed: Option<i64>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    /// Without a commit, all that is there.
    pub lag: Option<i64>,
    /// The age of the first record that is not read.
    pub lag_seconds: Option<f64>,
}

impl Progress {
    fn next(&self) -> Option<i64> {
        self.committed.max(self.start)
    }
}

/// Each with its coordinator, in order. Without a broker, those of all that answer.
pub async fn group_ids(cluster: &Cluster, broker: Option<i32>) -> Result<Vec<(String, i32)>> {
    let brokers = cluster.metadata(Some(&[]), false).await?.brokers;
    let brokers: Vec<i32> =
        brokers.iter().map(|it| it.node_id.0).filter(|id| broker.is_none_or(|only| only == *id)).collect();
    let (request, mut ids) = (ListGroupsRequest::default(), Vec::new());
    for (answer, id) in
        join_all(brokers.iter().map(|id| cluster.call(Some(*id), &request, 0..=4))).await.into_iter().zip(brokers)
    {
        ids.extend(answer?.groups.iter().map(|it| (it.group_id.to_string(), id)));
    }
    ids.sort_unstable();
    Ok(ids)
}

async fn membership(cluster: &Cluster, id: &str, coordinator: i32) -> Result<GroupView> {
    let (what, view) = (|| format!("group {id}"), GroupView { id: id.to_owned(), coordinator, ..GroupView::default() });
    let request = DescribeGroupsRequest::default().with_groups(vec![text(id)]);
    let group = cluster.call(Some(coordinator), &request, 0..=5).await?.groups.pop().unwrap_or_default();
    check(what, group.error_code, None)?;
    if &*group.group_state != "Dead" {
        let reads_topics = &*group.protocol_type == embedded::PROTOCOL_TYPE;
        let members = group.members.iter().map(|it| {
            let topics =
                embedded::subscription(&it.member_metadata).filter(|_| reads_topics).unwrap_or_default().topics;
            let partitions = embedded::assignment(&it.member_assignment).filter(|_| reads_topics).unwrap_or_default().0;
            let [id, client_id, host] = [&it.member_id, &it.client_id, &it.client_host].map(|it| it.to_string());
            let partitions = partitions.into_iter().map(|(topic, indexes)| (topic.to_owned(), indexes)).collect();
            MemberView { id, client_id, host, topics: topics.into_iter().map(Into::into).collect(), partitions }
        });
        let (state, assignor) = (group.group_state.to_string(), group.protocol_data.to_string());
        return Ok(GroupView {
            protocol: "classic",
            reads_topics,
            state,
            assignor,
            members: members.collect(),
            ..view
        });
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(id)]);
    let group = match cluster.call(Some(coordinator), &request, 0..=1).await {
        Err(error) if !error.is_transient() => return check(what, Code::GroupIdNotFound.code(), None).map(|()| view),
        answer => answer?.groups.pop().unwrap_or_default(),
    };
    check(what, group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|it| {
        let partitions =
            it.assignment.topic_partitions.iter().map(|it| (it.topic_name.to_string(), it.partitions.clone()));
        let [id, client_id, host] = [&it.member_id, &it.client_id, &it.client_host].map(|it| it.to_string());
        let by_pattern = it.assignment.topic_partitions.iter().map(|it| &it.topic_name);
        let topics: std::collections::BTreeSet<_> =
            it.subscribed_topic_names.iter().chain(by_pattern).map(|it| it.to_string()).collect();
        MemberView { id, client_id, host, topics: topics.into_iter().collect(), partitions: partitions.collect() }
    });
    let (state, assignor) = (group.group_state.to_string(), group.assignor_name.to_string());
    Ok(GroupView { protocol: "consumer", reads_topics: true, state, assignor, members: members.collect(), ..view })
}

/// `topics` are in order.
pub fn topic_named<'a>(topics: &'a [TopicView], name: &str) -> Option<&'a TopicView> {
    topics.binary_search_by(|it| it.name.as_str().cmp(name)).ok().map(|at| &topics[at])
}

fn with_progress(mut view: GroupView, committed: &Offsets, topics: &[TopicView]) -> GroupView {
    let mut all = BTreeMap::<(&str, i32), Progress>::new();
    for (topic, offsets) in committed {
        offsets.iter().for_each(|(index, offset)| all.entry((topic, *index)).or_default().committed = Some(*offset));
    }
    view.members.sort_by(|a, b| (&a.client_id, &a.id).cmp(&(&b.client_id, &b.id)));
    // Clients choose their ids and assignments, and each partition gets a copy. An id's end tells it from others.
    for id in view.members.iter_mut().map(|it| &mut it.id).filter(|id| id.len() > 256) {
        id.replace_range(id.floor_char_boundary(200)..id.floor_char_boundary(id.len() - 40), "…");
    }
    for member in &view.members {
        for (topic, indexes) in &member.partitions {
            let existing = 0..topic_named(topics, topic).map_or(0, |it| it.partitions.len() as i32);
            indexes
                .iter()
                .filter(|index| existing.contains(index))
                .for_each(|index| all.entry((topic, *index)).or_default().owner = Some(member.id.clone()));
        }
    }
    let partitions = all.into_iter().map(|((topic, partition), it)| {
        let log = topic_named(topics, topic).and_then(|it| it.partitions.get(partition as usize));
        let it = Progress {
            topic: topic.to_owned(),
            partition,
            start: log.and_then(|it| it.start),
            end: log.and_then(|it| it.end),
            ..it
        };
        Progress { lag: it.end.zip(it.next()).map(|(end, next)| (end - next).max(0)), ..it }
    });
    view.partitions = partitions.collect();
    GroupView { lag: view.partitions.iter().filter_map(|it| it.lag).sum(), ..view }
}

async fn describe(cluster: &Cluster, id: &str, coordinator: i32) -> Result<(GroupView, Offsets)> {
    Ok((membership(cluster, id, coordinator).await?, cluster.committed(coordinator, id).await?))
}

/// The topics that these groups read, with offsets that are newer than their commits.
async fn topics_of(cluster: &Cluster, groups: &[(GroupView, Offsets)]) -> Result<Vec<TopicView>> {
    let owned = groups.iter().flat_map(|(view, _)| &view.members).flat_map(|it| it.partitions.keys().chain(&it.topics));
    let names: std::collections::BTreeSet<&String> = owned.chain(groups.iter().flat_map(|(_, it)| it.keys())).collect();
    let mut read = topics(cluster, None).await?;
    read.retain(|topic| names.contains(&topic.name));
    Ok(with_offsets(cluster, read).await)
}

/// With the topics that it reads.
pub async fn group(cluster: &Cluster, id: &str) -> Result<(GroupView, Vec<TopicView>)> {
    cluster.metadata(Some(&[]), false).await?;
    let described = [retrying(|| async { describe(cluster, id, cluster.coordinator(id).await?).await }).await?];
    let topics = topics_of(cluster, &described).await?;
    let [(view, committed)] = described;
    Ok((with_progress(view, &committed, &topics), topics))
}

/// One that has gone meanwhile, or may not be described, is left out.
pub async fn groups(cluster: &Cluster, ids: Vec<(String, i32)>) -> Result<Vec<GroupView>> {
    let described = iter(ids).map(|(id, coordinator)| async move { describe(cluster, &id, coordinator).await });
    let described: Vec<_> = described.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect();
    let topics = topics_of(cluster, &described).await?;
    Ok(described.into_iter().map(|(view, committed)| with_progress(view, &committed, &topics)).collect())
}

pub async fn add_lag_times(cluster: &Cluster, group: &mut GroupView, topics: &[TopicView]) {
    group.partitions.iter_mut().filter(|it| it.lag == Some(0)).for_each(|it| it.lag_seconds = Some(0.0));
    let mut behind: Vec<&mut Progress> = group.partitions.iter_mut().filter(|it| it.lag > Some(0)).collect();
    behind.sort_by_key(|it| std::cmp::Reverse(it.lag));
    behind.truncate(MAX_TIMED);
    for some in behind.chunks_mut(AT_ONCE) {
        let mut timings = Vec::new();
        for it in some {
            timings.push(async move {
                let time = time_at(cluster, topic_named(topics, &it.topic)?, it.partition, it.next()?).await?;
                it.lag_seconds = Some(Timestamp::now().0.saturating_sub(time.0).max(0) as f64 / 1000.0);
                Some(())
            });
        }
        join_all(timings).await;
    }
}

pub async fn add_history(cluster: &Cluster, group: &mut GroupView) -> Result<()> {
    group.history = cluster.ask(group.coordinator, &Question::History(group.id.clone())).await?;
    Ok(())
}
