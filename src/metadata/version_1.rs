//! The forms that records had in format version 1, which knew one node. They are read, and never written.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::partition;
use crate::types::{Endpoint, LeaderEpoch, NodeId, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: i64,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    replicas: Vec<NodeId>,
    isr: Vec<NodeId>,
    leader: Option<NodeId>,
    leader_epoch: LeaderEpoch,
}

impl PartitionState {
    pub fn upgraded(&self) -> partition::PartitionState {
        let PartitionState { replicas, isr, leader, leader_epoch } = self.clone();
        partition::PartitionState { replicas, isr, leader, leader_epoch, ..Default::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub overrides: BTreeMap<String, String>,
    pub partitions: Vec<PartitionState>,
    pub recreated: bool,
}
