//! Decisions about topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::Change;
use crate::config::Overrides;
use crate::metadata::{PartitionState, Record, Topic};
use crate::types::{LeaderEpoch, NodeId, TopicId, is_internal_topic};

/// In the whole cluster. Internal topics may go further, so that a full cluster still has its groups.
const MAX_PARTITIONS: usize = 100_000;
const INTERNAL_RESERVE: usize = 10_000;
const MAX_NAME_CHARS: usize = 249;
const DEFAULT_REPLICATION_FACTOR: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("The topic name is invalid: {0}.")]
    InvalidName(&'static str),
    #[error("The topic name collides with the existing topic '{0}'.")]
    Collision(String),
    #[error("Topic '{0}' already exists.")]
    Exists(String),
    #[error("This server does not host this topic.")]
    Unknown,
    #[error("The broker manages this internal topic; changing it would lose committed offsets.")]
    Internal,
    #[error("The number of partitions must be more than {0}.")]
    InvalidPartitions(usize),
    #[error("A cluster may have at most {MAX_PARTITIONS} partitions.")]
    TooManyPartitions,
    #[error("The replication factor is {wanted}, but must be from 1 to the number of brokers, {brokers}.")]
    InvalidReplicationFactor { wanted: i16, brokers: usize },
    #[error("The replica assignment is invalid: {0}.")]
    InvalidAssignment(&'static str),
}

#[derive(Clone, Debug)]
pub enum Placement {
    /// Without a replication factor, the cluster's default.
    Automatic { partitions: i32, replication_factor: Option<i16> },
    /// Each partition's replicas, the preferred leader first.
    Manual(Vec<Vec<NodeId>>),
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub id: TopicId,
    pub name: String,
    pub placement: Placement,
    pub overrides: Overrides,
}

/// A topic's name becomes a directory's, so this is also what keeps clients inside the data directory.
pub fn check_topic_name(name: &str) -> Result<(), TopicError> {
    let problem = match name {
        "" => "it is empty",
        "." | ".." => "it may not be '.' or '..'",
        "__cluster_metadata" => "it is reserved",
        _ if name.len() > MAX_NAME_CHARS => "it is longer than 249 characters",
        _ if !name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c)) => {
            "it may hold only ASCII letters, digits, '.', '_' and '-'"
        }
        _ => return Ok(()),
    };
    Err(TopicError::InvalidName(problem))
}

impl Change {
    /// With `fold_case`, names that differ only in case collide, as their directories would.
    pub fn create_topic(&mut self, new: NewTopic, fold_case: bool) -> Result<Arc<Topic>, TopicError> {
        let NewTopic { id, name, placement, overrides } = new;
        check_topic_name(&name)?;
        if self.image.topic_named(&name).is_some() {
            return Err(TopicError::Exists(name));
        }
        // Kafka's metric names do not tell dots from underscores.
        let collides = |other: &&str| fold_case || other.replace('.', "_") == name.replace('.', "_");
        if let Some(other) = self.image.names_like(&name).find(collides) {
            return Err(TopicError::Collision(other.to_owned()));
        }
        let partitions = self.place(placement, 0, if is_internal_topic(&name) { INTERNAL_RESERVE } else { 0 })?;
        let topic =
            Arc::new(Topic { id, recreated: self.image.was_deleted(&name), name: name.into(), overrides, partitions });
        self.push(Record::CreateTopic(topic.clone()));
        Ok(topic)
    }

    /// Grows a topic to `count` partitions.
    pub fn create_partitions(
        &mut self,
        name: &str,
        count: i32,
        manual: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), TopicError> {
        let topic = self.changeable(self.image.topic_named(name))?;
        let (existing, replicas) =
            (topic.partitions.len(), topic.partitions.first().map_or(1, |first| first.replicas.len()));
        let added = count.saturating_sub(existing as i32);
        let placement = match manual {
            _ if added <= 0 => return Err(TopicError::InvalidPartitions(existing)),
            Some(lists) if lists.len() != added as usize || lists.iter().any(|list| list.len() != replicas) => {
                return Err(TopicError::InvalidAssignment(
                    "it must list each new partition, with as many replicas as the others",
                ));
            }
            Some(lists) => Placement::Manual(lists),
            None => Placement::Automatic { partitions: added, replication_factor: Some(replicas as i16) },
        };
        let partitions = self.place(placement, existing, 0)?;
        self.push(Record::SetPartitions(topic.id, (existing as u32..).zip(partitions).collect()));
        Ok(())
    }

    pub fn delete_topic(&mut self, id: TopicId) -> Result<(), TopicError> {
        self.changeable(self.image.topic(id)).map(|_| self.push(Record::DeleteTopic(id)))
    }

    fn changeable(&self, topic: Option<&Arc<Topic>>) -> Result<Arc<Topic>, TopicError> {
        match topic {
            None => Err(TopicError::Unknown),
            Some(topic) if is_internal_topic(&topic.name) => Err(TopicError::Internal),
            Some(topic) => Ok(topic.clone()),
        }
    }

    fn place(
        &self,
        placement: Placement,
        first_index: usize,
        reserve: usize,
    ) -> Result<Vec<PartitionState>, TopicError> {
        let brokers: Vec<NodeId> = self.image.brokers().map(|broker| broker.id).collect();
        let count = match &placement {
            Placement::Automatic { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Placement::Manual(lists) => lists.len(),
        };
        if count == 0 {
            return Err(TopicError::InvalidPartitions(0));
        }
        if self.image.partition_count() + count > MAX_PARTITIONS + reserve {
            return Err(TopicError::TooManyPartitions);
        }
        let lists = match placement {
            Placement::Automatic { replication_factor, .. } => {
                let wanted = replication_factor.unwrap_or(brokers.len().min(DEFAULT_REPLICATION_FACTOR) as i16);
                if wanted < 1 || wanted as usize > brokers.len() {
                    return Err(TopicError::InvalidReplicationFactor { wanted, brokers: brokers.len() });
                }
                let replicas =
                    |index| brokers.iter().cycle().skip(index % brokers.len()).take(wanted as usize).copied().collect();
                (first_index..first_index + count).map(replicas).collect()
            }
            Placement::Manual(lists) => {
                let distinct =
                    |list: &Vec<NodeId>| list.iter().filter(|id| brokers.contains(id)).collect::<BTreeSet<_>>().len();
                if lists
                    .iter()
                    .any(|list| list.is_empty() || list.len() != lists[0].len() || distinct(list) != list.len())
                {
                    return Err(TopicError::InvalidAssignment(
                        "each partition needs the same number of distinct, registered brokers",
                    ));
                }
                lists
            }
        };
        let state = |replicas: Vec<NodeId>| PartitionState {
            leader: replicas.first().copied(),
            isr: replicas.clone(),
            replicas,
            leader_epoch: LeaderEpoch(0),
        };
        Ok(lists.into_iter().map(state).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Image;

    fn create(change: &mut Change, name: &str, fold_case: bool) -> Result<Arc<Topic>, TopicError> {
        let placement = Placement::Automatic { partitions: 2, replication_factor: None };
        change.create_topic(
            NewTopic { id: TopicId::random(), name: name.to_owned(), placement, overrides: Overrides::new() },
            fold_case,
        )
    }

    fn one_broker() -> Change {
        let mut change = Change::new(&Image::default());
        change.register_broker(NodeId(1), None, Vec::new());
        change
    }

    #[test]
    fn names_that_differ_in_case_collide_only_where_their_directories_would() {
        let mut change = one_broker();
        create(&mut change, "a.b", false).unwrap();
        assert_eq!(create(&mut change, "a_b", false), Err(TopicError::Collision("a.b".to_owned())));
        assert_eq!(create(&mut change, "A.b", true), Err(TopicError::Collision("a.b".to_owned())));
        create(&mut change, "A.b", false).unwrap();
    }

    #[test]
    fn a_full_cluster_still_has_room_for_its_offsets_topic() {
        let mut change = one_broker();
        create(&mut change, "a", false).unwrap();
        change.create_partitions("a", MAX_PARTITIONS as i32, None).unwrap();
        assert_eq!(create(&mut change, "b", false), Err(TopicError::TooManyPartitions));
        create(&mut change, crate::types::CONSUMER_OFFSETS_TOPIC, false).unwrap();
    }

    #[test]
    fn a_name_that_would_make_the_directory_look_like_kafkas_is_reserved() {
        assert_eq!(
            create(&mut one_broker(), "__cluster_metadata", false),
            Err(TopicError::InvalidName("it is reserved"))
        );
    }

    #[test]
    fn a_snapshot_rebuilds_the_image() {
        let mut change = one_broker();
        change.name_cluster("c".to_owned());
        let first = create(&mut change, "a", false).unwrap();
        change.delete_topic(first.id).unwrap();
        assert!(create(&mut change, "a", false).unwrap().recreated && !first.recreated);
        change.create_partitions("a", 5, None).unwrap();
        change.allocate_producer_ids();
        change.register_broker(NodeId(1), None, Vec::new());

        let mut rebuilt = Image::default();
        change.image.to_records().iter().for_each(|record| rebuilt.apply(record));
        assert_eq!(rebuilt, change.image);
        assert_eq!(rebuilt.partition_count(), 5);
        assert!(rebuilt.topic_named("a").unwrap().partitions.iter().all(|state| state.leader_epoch == LeaderEpoch(1)));
    }
}
