//! Decisions about brokers and the ids that they hand out.

use std::ops::Range;

use super::change::Change;
use crate::metadata::{Broker, PartitionState, Record};
use crate::types::{Endpoint, LeaderEpoch, NodeId, ProducerId};

const PRODUCER_ID_BLOCK: i64 = 1000;

impl Change {
    /// Gives a new cluster its id.
    pub fn name_cluster(&mut self, id: String) {
        if self.image.cluster_id().is_none() {
            self.push(Record::ClusterId(id));
        }
    }

    /// Starts a broker's new session. It may have lost unsynced records that others saw, so every partition
    /// that it led gets a new epoch: one offset and epoch never stand for two different records.
    pub fn register_broker(&mut self, id: NodeId, rack: Option<String>, endpoints: Vec<Endpoint>) {
        let epoch = self.image.broker(id).map_or(0, |previous| previous.epoch + 1);
        self.push(Record::RegisterBroker(Broker { id, epoch, rack, endpoints }));
        for topic in self.image.clone().topics() {
            let led = (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == Some(id));
            let bumped = |state: &PartitionState| PartitionState {
                leader_epoch: LeaderEpoch(state.leader_epoch.0 + 1),
                ..state.clone()
            };
            let changes: Vec<_> = led.map(|(index, state)| (index, bumped(state))).collect();
            if !changes.is_empty() {
                self.push(Record::SetPartitions(topic.id, changes));
            }
        }
    }

    /// Ids are never reissued: those that a stopped node had left go unused.
    pub fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id().0;
        self.push(Record::NextProducerId(ProducerId(first + PRODUCER_ID_BLOCK)));
        first..first + PRODUCER_ID_BLOCK
    }
}
