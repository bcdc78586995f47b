//! An idempotent producer for one topic. Records are gathered, and sent a round at a time.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use parking_lot::Mutex;

use super::cluster::{Cluster, Result, TIMEOUT_MS, retrying, text};
use super::error::{ClientError, check};
use crate::record::{BatchBuilder, Codec, RecordHeader};
use crate::types::{self, ProducerId, Timestamp};

/// Below the usual limit on a batch.
const ROUND_BYTES: usize = 900_000;

pub struct Producer<'a> {
    cluster: &'a Cluster,
    topic: String,
    codec: Codec,
    id: types::Producer,
    leaders: Mutex<Vec<i32>>,
    pub partitions: NonZeroU32,
    round_bytes: usize,
    sequences: BTreeMap<i32, i32>,
    pending: BTreeMap<i32, BatchBuilder>,
    pending_bytes: usize,
}

impl<'a> Producer<'a> {
    /// The topic is created if the cluster does that.
    pub async fn new(cluster: &'a Cluster, topic: &str, codec: Codec) -> Result<Producer<'a>> {
        cluster.metadata(Some(&[]), false).await?;
        // Kafka reports a topic that it has only just created as unknown.
        for _ in 0..20 {
            match cluster.leaders(topic, true).await {
                Err(error) if error.code().is_some_and(|it| it.is_retriable()) => {
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await
                }
                _ => break,
            }
        }
        let leaders = retrying(|| cluster.leaders(topic, true)).await?;
        let partitions = NonZeroU32::new(leaders.len() as u32)
            .ok_or(ClientError::Other(format!("topic {topic} has no partition")))?;
        let granted = retrying(|| async {
            let answer =
                cluster.call(None, &InitProducerIdRequest::default().with_transactional_id(None), 0..=4).await?;
            check(|| "a producer id".to_owned(), answer.error_code, None).map(|()| answer)
        });
        let id =
            granted.await.map(|it| types::Producer { id: ProducerId(it.producer_id.0), epoch: it.producer_epoch })?;
        let (topic, leaders, (sequences, pending, pending_bytes)) =
            (topic.to_owned(), leaders.into(), Default::default());
        Ok(Producer {
            cluster,
            topic,
            codec,
            id,
            leaders,
            partitions,
            round_bytes: ROUND_BYTES,
            sequences,
            pending,
            pending_bytes,
        })
    }

    /// For a topic whose `max.message.bytes` is lower than usual.
    pub fn keep_batches_below(&mut self, bytes: usize) {
        self.round_bytes = ROUND_BYTES.min((bytes / 10 * 9).saturating_sub(100));
    }

    /// Whether a record of this size must wait for a flush.
    pub fn is_full(&self, bytes: usize) -> bool {
        self.pending_bytes > 0 && self.pending_bytes + bytes > self.round_bytes
    }

    pub fn push(&mut self, partition: u32, key: Option<&[u8]>, value: &[u8], headers: &[RecordHeader<'_>]) {
        self.pending_bytes += self.pending.entry(partition as i32).or_default().push_with(key, Some(value), headers);
    }

    /// Returns the partitions that it has written to, once all their replicas in sync have the records.
    pub async fn flush(&mut self) -> Result<Vec<u32>> {
        let mut unsent = BTreeMap::new();
        for (index, builder) in std::mem::take(&mut self.pending) {
            let sequence = self.sequences.entry(index).or_default();
            let batch = builder.finish(Timestamp::now(), Some(self.id.at(*sequence))).compressed(self.codec);
            let batch = batch.map_err(|error| ClientError::Other(error.to_string()))?;
            *sequence = sequence.wrapping_add(batch.header.record_count()) & i32::MAX;
            unsent.insert(index, Bytes::from([batch.header.as_bytes(), &batch.body].concat()));
        }
        self.pending_bytes = 0;
        let (written, unsent) = (unsent.keys().map(|it| *it as u32).collect(), Mutex::new(unsent));
        retrying(|| self.attempt(&unsent)).await.map(|()| written)
    }

    async fn attempt(&self, unsent: &Mutex<BTreeMap<i32, Bytes>>) -> Result<()> {
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for (&index, batch) in &*unsent.lock() {
            let leader = self.leaders.lock().get(index as usize).copied().unwrap_or(-1);
            by_leader
                .entry(leader)
                .or_default()
                .push(PartitionProduceData::default().with_index(index).with_records(Some(batch.clone())));
        }
        let calls = by_leader.into_iter().map(|(leader, batches)| async move {
            let topic = TopicProduceData::default().with_name(text(&self.topic)).with_partition_data(batches);
            let request =
                ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic]);
            let answer = self.cluster.call(Some(leader), &request, 3..=9).await?;
            let answers = || answer.responses.iter().flat_map(|it| &it.partition_responses);
            answers().filter(|it| it.error_code == 0).for_each(|it| _ = unsent.lock().remove(&it.index));
            answers().try_for_each(|it| {
                check(|| format!("{}-{}", self.topic, it.index), it.error_code, it.error_message.as_deref())
            })
        });
        let result = join_all(calls).await.into_iter().collect::<Result<()>>();
        if result.as_ref().is_err_and(ClientError::is_transient) {
            let leaders = self.cluster.leaders(&self.topic, false).await?;
            *self.leaders.lock() = leaders;
        }
        result
    }
}
