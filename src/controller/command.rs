//! What any node can ask the controller to change. A command may arrive twice, or late.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{Overrides, Scope};
use crate::metadata::{Acl, Credential, LogEnd, QuotaEntity, Traffic};
use crate::types::{Endpoint, LeaderEpoch, NodeId, PartitionId, ScramHash, StartId, TopicId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    CreateTopic(NewTopic),
    /// Grows a topic to `count` partitions.
    CreatePartitions {
        topic: String,
        count: i32,
        manual: Option<Vec<Vec<NodeId>>>,
    },
    DeleteTopic(TopicId),
    AlterConfigs {
        resource: Resource,
        edits: Vec<(String, Edit)>,
        /// The edits start from nothing.
        replaces: bool,
    },
    AllocateProducerIds,
    Register(Registration),
    /// A broker is ready to serve, or is about to stop.
    SetFenced {
        broker: NodeId,
        epoch: i64,
        fenced: bool,
    },
    Unregister(NodeId),
    AlterPartition(Proposal),
    /// From a replica of a partition that has had no leader since `leader_epoch`.
    ReportLogEnd {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        broker: NodeId,
        epoch: i64,
        end: LogEnd,
    },
    Elect {
        partition: PartitionId,
        unclean: bool,
    },
    /// Without a target, cancels.
    Reassign {
        partition: PartitionId,
        target: Option<Vec<NodeId>>,
        may_change_factor: bool,
    },
    /// With whether it is to exist.
    SetAcl(Arc<Acl>, bool),
    SetUser {
        name: String,
        credentials: Vec<(ScramHash, Option<Credential>)>,
        /// Nothing happens if the cluster has ever had a user.
        is_first: bool,
    },
    SetQuotas(QuotaEntity, Vec<(Traffic, Option<u64>)>),
    /// From a follower of `leader_epoch` whose log is damaged, before it drops that log.
    ReportDamage {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        broker: NodeId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Created { partitions: usize, replication_factor: usize },
    ProducerIds(Range<i64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Placement {
    /// Without a replication factor, the cluster's default.
    Automatic { partitions: i32, replication_factor: Option<i16> },
    /// Each partition's replicas, the preferred leader first.
    Manual(Vec<Vec<NodeId>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    pub id: TopicId,
    pub name: String,
    pub placement: Placement,
    pub overrides: Overrides,
    /// Names that differ only in case collide, as their directories would.
    pub fold_case: bool,
}

/// Something that has settings, by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Group(String),
    /// One, or all.
    Broker(Option<NodeId>),
}

impl Resource {
    pub fn scope(&self) -> Scope {
        match self {
            Resource::Topic(_) => Scope::Topic,
            Resource::Group(_) => Scope::Group,
            Resource::Broker(_) => Scope::Broker,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// To or from a list that is `by_default` unless the topic sets it.
    Append {
        items: String,
        by_default: String,
    },
    Subtract {
        items: String,
        by_default: String,
    },
}

/// What a node's disk holds when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    /// It is the first node of a new cluster.
    Founding,
    /// It is empty, or older than what the cluster has seen of it.
    Behind,
    Clean,
    /// After a crash with `log.durability=disk`: all that it has acknowledged.
    Crashed,
    /// After a crash with `log.durability=page-cache`.
    MayHaveLostRecords,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    pub start: StartId,
    pub restart: Restart,
    /// Its listeners, and the one for followers. `None` for a node that is only a controller.
    pub broker: Option<(Vec<Endpoint>, Endpoint)>,
    pub rack: Option<String>,
}

/// A leader's change to its partition. If it is current, it always ends in a new partition epoch, even if it is
/// turned down. So a leader learns the outcome from the image alone, and no late copy can still take effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub partition: PartitionId,
    pub partition_epoch: i32,
    /// Each with the broker epoch in which it caught up, if it is being added. A leader that leaves itself out resigns.
    pub isr: Vec<(NodeId, Option<i64>)>,
    pub successor: Option<NodeId>,
}
