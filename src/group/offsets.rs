//! A group's committed offsets, and those that wait for their transactions.

use std::collections::BTreeMap;

use crate::types::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: Offset,
    /// -1 if the client gave none.
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    pub committed_at: Timestamp,
    /// An offset counts only for this topic, never for a later one of the same name.
    pub topic_id: TopicId,
}

#[derive(Clone, Debug)]
pub struct Commit<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: CommittedOffset,
}

/// What was written later wins, as it does in compaction.
#[derive(Debug, Default)]
struct Slot {
    committed: Option<CommittedOffset>,
    /// Written after that, in order.
    pending: Vec<(ProducerId, CommittedOffset)>,
}

#[derive(Debug, Default)]
pub struct Offsets(BTreeMap<String, BTreeMap<i32, Slot>>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn slot(&self, topic: &str, partition: i32) -> Option<&Slot> {
        self.0.get(topic)?.get(&partition)
    }

    pub fn get(&self, topic: &str, id: TopicId, partition: i32) -> Option<&CommittedOffset> {
        self.slot(topic, partition)?.committed.as_ref().filter(|committed| committed.topic_id == id)
    }

    pub fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.slot(topic, partition).is_some_and(|slot| !slot.pending.is_empty())
    }

    pub fn partitions(&self, topic: &str, id: TopicId) -> impl Iterator<Item = i32> {
        let partitions = self.0.get(topic).into_iter().flatten().map(|(partition, _)| *partition);
        partitions.filter(move |partition| self.get(topic, id, *partition).is_some())
    }

    /// Each partition, with its offset unless another is pending.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i32, Option<&CommittedOffset>)> {
        self.0.iter().flat_map(|(topic, slots)| {
            slots.iter().map(move |(index, it)| {
                (topic.as_str(), *index, it.committed.as_ref().filter(|_| it.pending.is_empty()))
            })
        })
    }

    pub(super) fn set(&mut self, Commit { topic, partition, offset }: Commit<'_>, transaction: Option<ProducerId>) {
        if !self.0.contains_key(topic) {
            self.0.insert(topic.to_owned(), BTreeMap::new());
        }
        let Some(slot) = self.0.get_mut(topic).map(|slots| slots.entry(partition).or_default()) else { return };
        slot.pending.retain(|(other, _)| transaction.is_some_and(|producer| producer != *other));
        match transaction {
            Some(producer) => slot.pending.push((producer, offset)),
            None => slot.committed = Some(offset),
        }
    }

    pub(super) fn end_transaction(&mut self, topic: &str, partition: i32, producer: ProducerId, commits: bool) {
        let Some(slot) = self.0.get_mut(topic).and_then(|slots| slots.get_mut(&partition)) else { return };
        let Some(place) = slot.pending.iter().position(|(other, _)| *other == producer) else { return };
        let (_, offset) = slot.pending.remove(place);
        if commits {
            slot.pending.drain(..place);
            slot.committed = Some(offset);
        } else if slot.committed.is_none() && slot.pending.is_empty() {
            self.remove(topic, partition);
        }
    }

    pub(super) fn remove(&mut self, topic: &str, partition: i32) {
        if let Some(partitions) = self.0.get_mut(topic) {
            partitions.remove(&partition);
            if partitions.is_empty() {
                self.0.remove(topic);
            }
        }
    }
}
