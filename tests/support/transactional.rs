//! A transactional producer's requests. The simulation uses them too.

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::batches;
use super::requests::{produce_request, text};

/// The last versions of Produce and EndTxn before KIP-890.
pub const OLD: (i16, i16) = (11, 4);
pub const NEW: (i16, i16) = (12, 5);

#[derive(Clone, Debug)]
pub struct Transactional {
    pub name: String,
    pub id: ProducerId,
    pub epoch: i16,
    pub sequence: i32,
    pub versions: (i16, i16),
}

impl Transactional {
    pub fn add_request(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(partitions.into());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.name))
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub fn produce_request(&self, topic: &str, partition: i32, batch: &Bytes) -> ProduceRequest {
        let batch = batches::edited(&batches::sequenced(batch, self.id.0, self.epoch, self.sequence), |bytes| {
            bytes[22] |= 0x10
        });
        produce_request(topic, [(partition, batch)]).with_transactional_id(Some(text(&self.name)))
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(text(&self.name)).with_committed(commits);
        request.with_producer_id(self.id).with_producer_epoch(self.epoch)
    }

    pub fn add_offsets_request(&self, group: &str) -> AddOffsetsToTxnRequest {
        let request =
            AddOffsetsToTxnRequest::default().with_transactional_id(text(&self.name)).with_group_id(text(group));
        request.with_producer_id(self.id).with_producer_epoch(self.epoch)
    }

    pub fn commit_request(&self, group: &str, topic: &str, offset: i64) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topics = vec![TxnOffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions)];
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(text(&self.name)).with_group_id(text(group));
        request.with_producer_id(self.id).with_producer_epoch(self.epoch).with_topics(topics)
    }
}
