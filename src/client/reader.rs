//! Reads some partitions of one topic, in order.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::cluster::{Cluster, Result, text};
use super::error::{ClientError, check};
use crate::record::{Batch, BatchError, Marker, Record};

pub struct Reader<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    leaders: Vec<i32>,
    /// The next offset of each partition that it reads.
    pub positions: BTreeMap<i32, i64>,
    /// It also reads what transactions have not committed.
    pub is_dirty: bool,
    pub partition_bytes: i32,
}

impl<'a> Reader<'a> {
    /// `leaders` may be empty, if they are not known.
    pub fn new(cluster: &'a Cluster, topic: &'a str, leaders: Vec<i32>, positions: BTreeMap<i32, i64>) -> Reader<'a> {
        Reader { cluster, topic, leaders, positions, is_dirty: false, partition_bytes: 4 << 20 }
    }

    /// Fetches once from each leader. `visit` gets each record with its partition, and returns whether it took it; after
    /// one that it does not take, no more of that partition come. Returns whether any position has moved.
    pub async fn poll(&mut self, wait_ms: i32, mut visit: impl FnMut(i32, Record<'_>) -> bool) -> Result<bool> {
        // They are asked for again unless all goes well.
        let mut leaders = std::mem::take(&mut self.leaders);
        if self.positions.keys().any(|index| *index as usize >= leaders.len()) {
            leaders = self.cluster.leaders(self.topic, false).await?;
        }
        let (mut by_leader, mut calls) = (BTreeMap::<i32, Vec<_>>::new(), Vec::new());
        for (&index, &offset) in &self.positions {
            let wanted = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
            let leader = leaders.get(index as usize).copied().unwrap_or(-1);
            by_leader.entry(leader).or_default().push(wanted.with_partition_max_bytes(self.partition_bytes));
        }
        for (leader, mut partitions) in by_leader {
            // Only the first with records is sure to get any.
            fastrand::shuffle(&mut partitions);
            let topic = FetchTopic::default().with_topic(text(self.topic)).with_partitions(partitions);
            let request = FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_max_bytes(16 << 20);
            let (request, cluster) =
                (request.with_isolation_level((!self.is_dirty).into()).with_topics(vec![topic]), self.cluster);
            calls.push(async move { cluster.call(Some(leader), &request, 4..=12).await });
        }
        let (before, mut result) = (self.positions.clone(), Ok(()));
        for answer in join_all(calls).await {
            let taken = answer.and_then(|answer| {
                let partitions = answer.responses.iter().flat_map(|it| &it.partitions);
                partitions.map(|data| self.take(data, &mut visit)).fold(Ok(()), Result::and)
            });
            result = result.and(taken);
        }
        result.map(|()| self.leaders = leaders).map(|()| before != self.positions)
    }

    fn take(&mut self, data: &PartitionData, visit: &mut impl FnMut(i32, Record<'_>) -> bool) -> Result<()> {
        let (index, name) = (data.partition_index, || format!("{}-{}", self.topic, data.partition_index));
        check(name, data.error_code, None)?;
        let Some(position) = self.positions.get_mut(&index) else { return Ok(()) };
        let mut aborted: Vec<_> =
            data.aborted_transactions.iter().flatten().map(|it| (it.first_offset, it.producer_id.0)).collect();
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        let (mut aborting, mut is_open) = (BTreeSet::new(), true);
        for batch in Batch::all(data.records.as_deref().unwrap_or_default()) {
            // Kafka may send the start of one more.
            let batch = match batch {
                Err(BatchError::Truncated) => break,
                batch => batch.and_then(|it| it.verify_checksum().map(|()| it)),
            };
            let damaged = |error| ClientError::Other(format!("{} has a bad batch: {error}", name()));
            let batch = batch.map_err(damaged)?;
            let header = &batch.header;
            aborting.extend(std::iter::from_fn(|| aborted.pop_if(|it| it.0 <= header.last_offset().0)).map(|it| it.1));
            Marker::of(header, batch.body()).map(|marker| aborting.remove(&marker.producer.id.0));
            let is_aborted =
                header.is_transactional() && header.producer().is_some_and(|it| aborting.contains(&it.id.0));
            if !header.is_control() && !is_aborted && header.record_count() > 0 {
                let each = |_, record: Record<'_>| {
                    if is_open && record.offset.0 >= *position {
                        is_open = visit(
                            index,
                            Record { created: header.log_append_time().unwrap_or(record.created), ..record },
                        );
                        *position = record.offset.0 + i64::from(is_open);
                    }
                    Ok(())
                };
                batch.for_each_record(&mut { usize::MAX }, each).map_err(damaged)?;
            }
            if !is_open {
                break;
            }
            *position = header.next_offset().0.max(*position);
        }
        Ok(())
    }
}
