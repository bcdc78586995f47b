//! The records of the metadata log. They are stored by position, so changing one needs a new format version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acls::Acl;
use super::clients::{Credential, QuotaEntity, Traffic};
use super::partition::PartitionState;
use super::version_1;
use crate::types::{Endpoint, NodeId, ProducerId, ScramHash, StartId, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    /// Rises with each start.
    pub epoch: i64,
    pub rack: Option<String>,
    /// An empty host stands for any address of the node.
    pub endpoints: Vec<Endpoint>,
    /// Where followers fetch.
    pub peer: Endpoint,
    /// It is starting, stopping or out of reach, so it is in no ISR and clients are not told of it.
    pub fenced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub overrides: BTreeMap<String, String>,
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
    RegisterBrokerV1(version_1::Broker),
    CreateTopicV1(version_1::Topic),
    SetPartitionsV1(TopicId, Vec<(u32, version_1::PartitionState)>),
    DeleteTopic(TopicId),
    /// Every id below this has been handed out.
    NextProducerId(ProducerId),
    /// Only in snapshots: a topic that was deleted earlier.
    DeletedTopic(TopicId, Arc<str>),
    /// The latest start of a node, broker or not.
    NodeStarted(NodeId, StartId),
    SetBroker(Broker),
    RemoveBroker(NodeId),
    CreateTopic(Arc<Topic>),
    /// Changes partitions by index, or adds them at the end.
    SetPartitions(TopicId, Vec<(u32, PartitionState)>),
    SetOverrides(TopicId, BTreeMap<String, String>),
    /// For topics that set none. It is here so that the controller and every leader use the same.
    DefaultMinIsr(Option<usize>),
    SetGroupOverrides(String, BTreeMap<String, String>),
    /// For one broker, or for all.
    SetBrokerOverrides(Option<NodeId>, BTreeMap<String, String>),
    /// With whether it exists from now on.
    SetAcl(Arc<Acl>, bool),
    SetCredential(String, ScramHash, Option<Credential>),
    /// Only in snapshots: a credential was set earlier.
    HasHadUsers,
    /// In bytes a second.
    SetQuota(QuotaEntity, Traffic, Option<u64>),
}
