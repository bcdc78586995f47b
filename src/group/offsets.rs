//! A group's committed offsets.

use std::collections::BTreeMap;

use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};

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

#[derive(Debug, Default)]
pub struct Offsets(BTreeMap<String, BTreeMap<i32, CommittedOffset>>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn get(&self, topic: &str, id: TopicId, partition: i32) -> Option<&CommittedOffset> {
        self.0.get(topic)?.get(&partition).filter(|committed| committed.topic_id == id)
    }

    pub fn partitions(&self, topic: &str, id: TopicId) -> impl Iterator<Item = i32> {
        let partitions = self.0.get(topic).into_iter().flatten();
        partitions.filter(move |(_, committed)| committed.topic_id == id).map(|(partition, _)| *partition)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i32, &CommittedOffset)> {
        self.0.iter().flat_map(|(topic, offsets)| offsets.iter().map(move |(index, it)| (topic.as_str(), *index, it)))
    }

    pub(super) fn set(&mut self, Commit { topic, partition, offset }: Commit<'_>) {
        match self.0.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, offset)),
            None => drop(self.0.insert(topic.to_owned(), [(partition, offset)].into())),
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
