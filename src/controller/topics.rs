//! Decisions about topics.

use std::sync::Arc;

use super::change::Change;
use super::command::{NewTopic, Outcome, Placement};
use super::rejection::Rejection;
use crate::metadata::{PartitionState, Record, Topic};
use crate::types::{METADATA_TOPIC, NodeId, TopicId, is_internal_topic};

/// In the whole cluster. Internal topics may go further, so that a full cluster still has its groups.
pub const MAX_PARTITIONS: usize = 100_000;
const INTERNAL_RESERVE: usize = 15_000;
const MAX_NAME_CHARS: usize = 249;

/// A topic's name becomes a directory's, so this is also what keeps clients inside the data directory.
pub fn check_topic_name(name: &str) -> Result<(), Rejection> {
    let problem = match name {
        "" => "it is empty",
        "." | ".." => "it may not be '.' or '..'",

        _ if name.len() > MAX_NAME_CHARS => "it is longer than 249 characters",
        _ if !name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c)) => {
            "it may hold only ASCII letters, digits, '.', '_' and '-'"
        }
        _ => return Ok(()),
    };
    Err(Rejection::InvalidName(problem.to_owned()))
}

fn created(topic: &Topic) -> Outcome {
    let replication_factor = topic.partitions.first().map_or(0, PartitionState::replication_factor);
    Outcome::Created { partitions: topic.partitions.len(), replication_factor }
}

impl Change<'_> {
    pub(super) fn create_topic(&mut self, new: NewTopic) -> Result<Outcome, Rejection> {
        let NewTopic { id, name, placement, overrides, fold_case } = new;
        check_topic_name(&name)?;
        if name == METADATA_TOPIC {
            return Err(Rejection::Invalid("This name is reserved for the quorum.".to_owned()));
        }
        if let Some(repeated) = self.image.topic(id) {
            return Ok(created(repeated));
        }
        if self.image.topic_named(&name).is_some() || self.image.was_deleted_as(&name, id) {
            return Err(Rejection::Exists(name));
        }
        // Kafka's metric names do not tell dots from underscores.
        let collides = |other: &&str| fold_case || other.replace('.', "_") == name.replace('.', "_");
        if let Some(other) = self.image.names_like(&name).find(collides) {
            return Err(Rejection::Collision(other.to_owned()));
        }
        let partitions = self.place(placement, &[], Some(name.as_str()).filter(|name| is_internal_topic(name)))?;
        let topic = Topic { id, recreated: self.image.was_deleted(&name), name: name.into(), overrides, partitions };
        let outcome = created(&topic);
        self.push(Record::CreateTopic(Arc::new(topic)));
        Ok(outcome)
    }

    pub(super) fn create_partitions(
        &mut self,
        name: &str,
        count: i32,
        manual: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), Rejection> {
        let topic = self.changeable(self.image.topic_named(name))?;
        let (existing, replicas) =
            (topic.partitions.len(), topic.partitions.first().map_or(1, |first| first.target().len()));
        let added = count.saturating_sub(existing as i32);
        let placement = match manual {
            _ if added <= 0 => return Err(Rejection::InvalidPartitions(existing)),
            Some(lists) if lists.len() != added as usize || lists.iter().any(|list| list.len() != replicas) => {
                return Err(Rejection::assignment(
                    "it must list each new partition, with as many replicas as the others",
                ));
            }
            Some(lists) => Placement::Manual(lists),
            None => Placement::Automatic { partitions: added, replication_factor: Some(replicas as i16) },
        };
        let partitions = self.place(placement, &topic.partitions, None)?;
        self.push(Record::SetPartitions(topic.id, (existing as u32..).zip(partitions).collect()));
        Ok(())
    }

    /// The asker has seen the topic, so if it is gone, that may be the work of an earlier copy of this command.
    pub(super) fn delete_topic(&mut self, id: TopicId) -> Result<(), Rejection> {
        if let topic @ Some(_) = self.image.topic(id) {
            self.changeable(topic)?;
            self.push(Record::DeleteTopic(id));
        }
        Ok(())
    }

    fn changeable(&self, topic: Option<&Arc<Topic>>) -> Result<Arc<Topic>, Rejection> {
        match topic {
            None => Err(Rejection::Unknown),
            Some(topic) if is_internal_topic(&topic.name) => Err(Rejection::Internal),
            Some(topic) => Ok(topic.clone()),
        }
    }

    fn replication_factor(&self, wanted: Option<i16>, internal: Option<&str>) -> Result<usize, Rejection> {
        let (brokers, expected) =
            (self.image.brokers().len(), self.image.expected_brokers(self.config.cluster.voters.keys()));
        let wanted = match wanted {
            None if let Some(topic) = internal => {
                self.config.cluster.internal_replication_factor(topic).min(expected) as i16
            }
            wanted => wanted.unwrap_or(self.config.cluster.replication_factor(expected)),
        };
        match usize::try_from(wanted) {
            Ok(factor @ 1..) if factor <= brokers => Ok(factor),
            Ok(factor @ 1..) if factor <= expected => Err(Rejection::not_yet(format!(
                "{factor} replicas are wanted, and only {brokers} broker(s) have registered"
            ))),
            _ => Err(Rejection::InvalidReplicationFactor { wanted, brokers: expected }),
        }
    }

    fn place(
        &mut self,
        placement: Placement,
        beside: &[PartitionState],
        internal: Option<&str>,
    ) -> Result<Vec<PartitionState>, Rejection> {
        let count = match &placement {
            Placement::Automatic { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Placement::Manual(lists) => lists.len(),
        };
        if count == 0 {
            return Err(Rejection::InvalidPartitions(0));
        }
        if self.image.partition_count() + count > MAX_PARTITIONS + if internal.is_some() { INTERNAL_RESERVE } else { 0 }
        {
            return Err(Rejection::TooManyPartitions(MAX_PARTITIONS));
        }
        let lists = match placement {
            Placement::Automatic { replication_factor, .. } => {
                let factor = self.replication_factor(replication_factor, internal)?;
                self.place_replicas(vec![Vec::new(); count], factor, beside)
            }
            Placement::Manual(lists) if lists.iter().any(|list| list.len() != lists[0].len()) => {
                return Err(Rejection::assignment("each partition needs the same number of replicas"));
            }
            Placement::Manual(lists) => lists.iter().try_for_each(|list| self.check_replicas(list)).map(|()| lists)?,
        };
        let state = |replicas: Vec<NodeId>| {
            let isr: Vec<NodeId> = replicas.iter().copied().filter(|id| self.image.is_active(*id)).collect();
            // With no record to lose, any replica may be the first to lead.
            let elr = if isr.is_empty() { replicas.clone() } else { Vec::new() };
            PartitionState { leader: isr.first().copied(), isr, elr, replicas, ..PartitionState::default() }
        };
        Ok(lists.into_iter().map(state).collect())
    }
}
