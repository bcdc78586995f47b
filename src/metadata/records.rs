//! The records of the metadata log. They are stored by position, so changing one needs a new format version.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::types::{Endpoint, LeaderEpoch, NodeId, ProducerId, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    /// Rises with each start.
    pub epoch: i64,
    pub rack: Option<String>,
    /// An empty host stands for the address that the client reached.
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub overrides: std::collections::BTreeMap<String, String>,
    pub partitions: Vec<PartitionState>,
    /// A recently deleted topic had this name.
    pub recreated: bool,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    ClusterId(String),
    RegisterBroker(Broker),
    CreateTopic(Arc<Topic>),
    /// Changes partitions by index, or adds them at the end.
    SetPartitions(TopicId, Vec<(u32, PartitionState)>),
    DeleteTopic(TopicId),
    /// Every id below this has been handed out.
    NextProducerId(ProducerId),
    /// Only in snapshots: a topic that was deleted earlier.
    DeletedTopic(TopicId, Arc<str>),
}

impl Record {
    /// The topic whose partitions this record adds, changes or removes.
    pub fn topic(&self) -> Option<TopicId> {
        match self {
            Record::CreateTopic(topic) => Some(topic.id),
            Record::SetPartitions(id, _) | Record::DeleteTopic(id) => Some(*id),
            _ => None,
        }
    }
}
