//! Keeps this node's partitions in step with the cluster's metadata.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use foldhash::fast::RandomState;
use imbl::GenericHashMap;
use imbl::shared_ptr::DefaultSharedPtr;

use super::error::PartitionError;
use super::partition::Partition;
use super::watch::Watchers;
use crate::config::Config;
use crate::metadata::{Image, Topic};
use crate::record::Rules;
use crate::storage::{Catalog, LogOptions, Storage};
use crate::types::{PartitionId, TopicId};

type Map<K> = GenericHashMap<K, Arc<HostedTopic>, RandomState, DefaultSharedPtr>;

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

pub struct HostedTopic {
    pub name: Arc<str>,
    /// `None` where another node leads.
    partitions: Vec<Option<Arc<Partition>>>,
}

impl HostedTopic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, PartitionError> {
        let slot = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        slot.ok_or(PartitionError::Unknown)?.as_ref().ok_or(PartitionError::NotLeader)
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }
}

/// This node's view of the topics at one moment.
#[derive(Clone, Default)]
pub struct Hosted {
    by_name: Map<Arc<str>>,
    by_id: Map<TopicId>,
}

impl Hosted {
    pub fn named(&self, name: &str) -> Result<&Arc<HostedTopic>, PartitionError> {
        self.by_name.get(name).ok_or(PartitionError::Unknown)
    }

    pub fn with_id(&self, id: TopicId) -> Result<&Arc<HostedTopic>, PartitionError> {
        self.by_id.get(&id).ok_or(PartitionError::UnknownTopicId)
    }

    pub fn partition(&self, topic: &TopicRef, index: i32) -> Result<&Arc<Partition>, PartitionError> {
        match topic {
            TopicRef::Name(name) => self.named(name)?.partition(index),
            TopicRef::Id(id) => self.with_id(*id)?.partition(index),
        }
    }
}

pub struct Replicas {
    config: Arc<Config>,
    pub storage: Arc<Storage>,
    hosted: ArcSwap<Hosted>,
}

impl Replicas {
    pub fn new(config: Arc<Config>, storage: Arc<Storage>) -> Replicas {
        Replicas { config, storage, hosted: ArcSwap::default() }
    }

    /// What storage must recover for this node.
    pub fn catalog<'a>(config: &Config, image: &'a Image) -> Catalog<'a> {
        let mut catalog = Catalog {
            partitions: Vec::new(),
            deleted: image.deleted_topics().collect(),
            deletions_forgotten: image.may_have_forgotten_deletions(),
        };
        for topic in image.topics() {
            let interval = config.values.topic(&topic.overrides).index_interval_bytes;
            let held = (0..).zip(&topic.partitions).filter(|(_, state)| state.replicas.contains(&config.node_id));
            catalog
                .partitions
                .extend(held.map(|(index, _)| (PartitionId { topic: topic.id, index }, &*topic.name, interval)));
        }
        catalog
    }

    /// To be held briefly.
    pub fn hosted(&self) -> Guard<Arc<Hosted>> {
        self.hosted.load()
    }

    /// Follows a new image. Calls must not overlap. Does no I/O.
    pub fn apply(&self, image: &Image, changed: &[TopicId]) {
        let mut hosted = Hosted::clone(&self.hosted());
        // Deletions go first, since they free names.
        let deleted: Vec<_> =
            changed.iter().filter(|id| image.topic(**id).is_none()).filter_map(|id| hosted.by_id.remove(id)).collect();
        for topic in &deleted {
            hosted.by_name.remove(&topic.name);
            topic.partitions.iter().flatten().for_each(|partition| self.storage.delete(&partition.log));
        }
        for topic in changed.iter().filter_map(|id| image.topic(*id)) {
            let updated = Arc::new(self.host(topic, hosted.by_id.get(&topic.id)));
            hosted.by_name.insert(topic.name.clone(), updated.clone());
            hosted.by_id.insert(topic.id, updated);
        }
        self.hosted.store(Arc::new(hosted));
    }

    fn host(&self, topic: &Topic, before: Option<&Arc<HostedTopic>>) -> HostedTopic {
        let config = self.config.values.topic(&topic.overrides);
        let rules = Rules {
            max_batch_bytes: config.max_message_bytes,
            max_decompressed_record_bytes: config.max_decompressed_message_bytes,
            require_keys: config.compacted,
            log_append_time: config.log_append_time,
            max_ms_before: config.timestamp_before_max_ms,
            max_ms_after: config.timestamp_after_max_ms,
        };
        let options = LogOptions {
            segment_bytes: config.segment_bytes,
            index_interval_bytes: config.index_interval_bytes,
            max_index_bytes: config.max_index_bytes,
            recreated: topic.recreated,
        };
        let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
            (state.leader == Some(self.config.node_id)).then(|| {
                let (log, watchers) = match before.and_then(|before| before.partition(index).ok()) {
                    Some(partition) => (partition.log.clone(), partition.watchers.clone()),
                    None => {
                        let log = self.storage.log(&topic.name, PartitionId { topic: topic.id, index });
                        let watchers = Arc::new(Watchers::default());
                        let told = watchers.clone();
                        log.observe(move || told.notify());
                        (log, watchers)
                    }
                };
                Arc::new(Partition { log, leader_epoch: state.leader_epoch, rules, options, watchers })
            })
        });
        HostedTopic { name: topic.name.clone(), partitions: partitions.collect() }
    }
}
