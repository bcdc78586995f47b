//! One member, and its steps from what it holds to its target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::embedded::Named;
use crate::group::history::{Text, text};
use crate::group::messages::Protocol;
use crate::metadata::{Acls, Image};
use crate::security::Identity;
use crate::types::PartitionId;

/// Who a member was at its last heartbeat, and the ACLs then.
#[derive(Clone, Debug)]
pub struct Sight {
    pub identity: Identity,
    pub acls: Arc<Acls>,
}

/// The epoch of a static member that has left and means to come back.
pub const AWAY: i32 = -2;

pub type Partitions = BTreeSet<PartitionId>;
/// Each with the member epoch in which it was granted.
pub type Granted = BTreeMap<PartitionId, i32>;

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// Sorted.
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<String>,
    /// Only for a member on the classic protocol: its session timeout, and the protocols that it offers.
    pub classic: Option<(Duration, Vec<Protocol>)>,
}

impl Profile {
    /// Roughly what it adds to the group's records, three of which have keys of this size.
    pub fn size(&self, key_bytes: usize) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.pattern].into_iter().flatten();
        let texts = self.topics.iter().chain(optional).chain([&self.client_id]).map(|text| text.len() + 2);
        let protocols = self.classic.iter().flat_map(|(_, protocols)| protocols);
        texts.chain(protocols.map(|it| it.name.len() + it.metadata.len())).sum::<usize>() + 3 * key_bytes + 256
    }

    /// The same in either protocol for a classic member, and across restarts for a static one.
    pub fn name(&self, id: &str) -> Text {
        match &self.instance_id {
            Some(instance_id) => text(instance_id),
            None if self.classic.is_some() => text(id),
            None => text(&format!("{}-{id}", self.client_id)),
        }
    }
}

/// What a member may be reading.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    /// The epoch that it still has if our last answer was lost.
    pub previous_epoch: i32,
    pub assigned: Granted,
    /// It has been told to give these up, and keeps its epoch until it has.
    pub revoking: Granted,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn granted_in(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned.get(partition).or(self.revoking.get(partition)).copied()
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub profile: Profile,
    pub size: usize,
    pub target: Partitions,
    pub current: Current,
    pub expires: Instant,
    /// When it is dropped unless it has revoked, or on the classic protocol rejoined or synced.
    pub must_act_by: Option<Instant>,
    pub awaits_sync: bool,
    /// It has said that it owns just what it is assigned. That is not stored.
    pub has_confirmed: bool,
    /// Only with a pattern, under ACLs. It is not stored, so a new coordinator waits for a heartbeat.
    pub sight: Option<Box<Sight>>,
}

impl Member {
    pub fn new(now: Instant) -> Member {
        let (profile, size, target, current, must_act_by, awaits_sync, has_confirmed, sight) = Default::default();
        Member { profile, size, target, current, expires: now, must_act_by, awaits_sync, has_confirmed, sight }
    }

    pub fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    /// In its target's epoch, all that it has is in its target.
    pub fn is_reconciled(&self, target_epoch: i32) -> bool {
        let Current { epoch, assigned, revoking, .. } = &self.current;
        match *epoch {
            AWAY => assigned.keys().eq(&self.target),
            epoch => epoch == target_epoch && revoking.is_empty() && assigned.len() == self.target.len(),
        }
    }

    /// Takes the next step, if it can, and returns whether it did. `owned` is what the member says that it has, and
    /// `held` is what any member may be reading: a partition enters it only once it has left it. A deleted topic is
    /// revoked like any other, or a client could take its position on to a new topic of that name.
    pub fn reconcile(
        &mut self,
        target_epoch: i32,
        owned: Option<&Partitions>,
        held: &mut HashSet<PartitionId>,
    ) -> bool {
        let has_any = |some: &Granted| some.keys().any(|it| owned.is_none_or(|owned| owned.contains(it)));
        if self.is_reconciled(target_epoch) || has_any(&self.current.revoking) {
            return false;
        }
        let Current { epoch, assigned, revoking, .. } = &mut self.current;
        let before = (*epoch, assigned.len(), revoking.len());
        revoking.keys().for_each(|partition| _ = held.remove(partition));
        *revoking = assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
        self.has_confirmed &= revoking.is_empty();
        if has_any(revoking) {
            return true;
        }
        std::mem::take(revoking).keys().for_each(|partition| _ = held.remove(partition));
        assigned.extend(self.target.iter().filter(|it| held.insert(**it)).map(|it| (*it, target_epoch)));
        self.has_confirmed &= assigned.len() == before.1;
        *epoch = target_epoch;
        before != (target_epoch, assigned.len(), 0)
    }
}

/// Partitions by topic id, in order.
pub fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<(crate::types::TopicId, Vec<i32>)> {
    let partitions: Vec<&PartitionId> = partitions.into_iter().collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
    topics.map(|run| (run[0].topic, run.iter().map(|partition| partition.index).collect())).collect()
}

/// Those whose topics still exist.
pub fn named<'a, 'b>(image: &'a Image, partitions: impl IntoIterator<Item = &'b PartitionId>) -> Named<'a> {
    by_topic(partitions).into_iter().filter_map(|(id, indexes)| Some((&*image.topic(id)?.name, indexes))).collect()
}

/// Those that exist.
pub fn identified(image: &Image, partitions: &Named<'_>) -> Partitions {
    let topics = partitions.iter().filter_map(|(name, indexes)| Some((image.topic_named(name)?, indexes)));
    let partitions = topics.flat_map(|(topic, indexes)| {
        let known = indexes.iter().filter(|index| topic.partition(**index).is_some());
        known.map(|&index| PartitionId { topic: topic.id, index })
    });
    partitions.collect()
}
