//! Keeps this node's partitions in step with the cluster's metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use foldhash::fast::RandomState;
use imbl::GenericHashMap;
use imbl::shared_ptr::DefaultSharedPtr;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::error::PartitionError;
use super::partition::Partition;
use super::topic_options;
use super::watch::Signals;
use crate::config::{Config, Values};
use crate::metadata::{Image, Topic};
use crate::metrics::Counter;
use crate::record::Rules;
use crate::storage::{Catalog, Storage};
use crate::types::{NodeId, PartitionId, TopicId};

type Map<K> = GenericHashMap<K, Arc<HostedTopic>, RandomState, DefaultSharedPtr>;

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

pub struct HostedTopic {
    pub name: Arc<str>,
    pub rules: Rules,
    pub allows_deletion: bool,
    /// `None` where this node has never had a replica.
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

/// This node's view of the topics at one moment. Its partitions have taken the roles that the image gives them.
#[derive(Clone, Default)]
pub struct Hosted {
    pub image: Arc<Image>,
    by_name: Map<Arc<str>>,
    by_id: Map<TopicId>,
    /// The partitions that this node does not lead all alone.
    shared: imbl::OrdMap<TopicId, Arc<[Arc<Partition>]>>,
}

impl Hosted {
    pub fn named(&self, name: &str) -> Result<&Arc<HostedTopic>, PartitionError> {
        self.by_name.get(name).ok_or(PartitionError::Unknown)
    }

    pub fn with_id(&self, id: TopicId) -> Result<&Arc<HostedTopic>, PartitionError> {
        self.by_id.get(&id).ok_or(PartitionError::UnknownTopicId)
    }

    pub fn topic(&self, topic: &TopicRef) -> Result<&Arc<HostedTopic>, PartitionError> {
        match topic {
            TopicRef::Name(name) => self.named(name),
            TopicRef::Id(id) => self.with_id(*id),
        }
    }

    /// In order.
    pub(super) fn shared(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.shared.values().flat_map(|partitions| partitions.iter())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.image
            .topics()
            .filter_map(|topic| self.by_id.get(&topic.id))
            .flat_map(|topic| topic.partitions.iter().flatten())
    }
}

/// A node's settings, with those that have been changed while the cluster runs.
pub fn settings(config: &Config, image: &Image) -> Values {
    config.values.with_dynamic(
        [Some(config.node_id), None].map(|broker| image.broker_overrides(broker).cloned().unwrap_or_default()),
    )
}

pub struct Replicas {
    pub(super) config: Arc<Config>,
    pub storage: Arc<Storage>,
    hosted: ArcSwap<Hosted>,
    pub(super) signals: Arc<Signals>,
    cut_off_since: Mutex<Option<Instant>>,
    /// Of the partitions that this node leads.
    pub isr_shrinks: Counter,
    pub isr_expands: Counter,
    /// When each follower last sent a fetch.
    pub(super) last_fetches: Mutex<BTreeMap<NodeId, Instant>>,
}

impl Replicas {
    /// `image` is the one that storage was recovered with.
    pub fn new(config: Arc<Config>, storage: Arc<Storage>, image: &Arc<Image>) -> Replicas {
        let (hosted, signals, cut_off_since, last_fetches, isr_shrinks, isr_expands) = Default::default();
        let replicas =
            Replicas { config, storage, hosted, signals, cut_off_since, last_fetches, isr_shrinks, isr_expands };
        replicas.apply(image);
        replicas
    }

    /// What storage must recover. Unless `is_new`, the node has opened its storage before.
    pub fn catalog<'a>(config: &Config, image: &'a Image, is_new: bool) -> Catalog<'a> {
        let mut catalog = Catalog {
            partitions: Vec::new(),
            has_held_any: false,
            deleted: image.deleted_topics().collect(),
            may_lack_topics: image.may_have_forgotten_deletions(),
        };
        let values = settings(config, image);
        for topic in image.topics() {
            let interval = values.topic(&topic.overrides).index_interval_bytes;
            catalog.has_held_any |=
                !is_new && topic.partitions.iter().any(|state| state.replicas.contains(&config.node_id));
            let ids = (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index });
            catalog.partitions.extend(ids.map(|id| (id, &*topic.name, interval)));
        }
        catalog
    }

    /// To be held briefly.
    pub fn hosted(&self) -> Guard<Arc<Hosted>> {
        self.hosted.load()
    }

    pub fn image(&self) -> Arc<Image> {
        self.hosted().image.clone()
    }

    /// Changes with each new image, and each role.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.signals.roles_changed.subscribe()
    }

    /// Waits for an image that `is_wanted`.
    pub async fn wait_for(&self, is_wanted: impl Fn(&Image) -> bool) {
        let mut changes = self.changes();
        while !is_wanted(&self.image()) && changes.changed().await.is_ok() {}
    }

    /// Since when this node has lost both the controller and a follower, so that others may have replaced it.
    pub fn cut_off_since(&self) -> Option<Instant> {
        *self.cut_off_since.lock()
    }

    pub(super) fn set_cut_off(&self, is_cut_off: bool) {
        let mut since = self.cut_off_since.lock();
        *since = is_cut_off.then(|| since.unwrap_or_else(Instant::now));
    }

    pub fn note_fetch(&self, follower: NodeId) {
        self.last_fetches.lock().insert(follower, Instant::now());
    }

    /// Follows a new image. Calls must not overlap. Does no I/O.
    pub(super) fn apply(&self, image: &Arc<Image>) {
        let (mut hosted, now) = (Hosted::clone(&self.hosted()), Instant::now());
        let before = std::mem::replace(&mut hosted.image, image.clone());
        let changed = image.topics_changed_since(&before);
        // Deletions go first, since they free names.
        for id in changed.iter().filter(|id| image.topic(**id).is_none()) {
            let Some(topic) = hosted.by_id.remove(id) else { continue };
            hosted.by_name.remove(&topic.name);
            hosted.shared.remove(id);
            for partition in topic.partitions.iter().flatten() {
                self.storage.delete(&partition.log);
                partition.assign(image, None, now);
            }
        }
        if !image.has_same_brokers(&before) {
            let unchanged = hosted.shared.iter().filter(|(id, _)| changed.binary_search(id).is_err());
            unchanged
                .flat_map(|(_, partitions)| partitions.iter())
                .for_each(|partition| partition.assign(image, None, now));
        }
        let values = settings(&self.config, image);
        for topic in changed.iter().filter_map(|id| image.topic(*id)) {
            before.topic(topic.id).inspect(|was| self.count_isr_changes(was, topic));
            let updated = Arc::new(self.host(image, &values, topic, hosted.by_id.get(&topic.id), now));
            let placed = updated.partitions.iter().zip(&topic.partitions);
            let shared: Arc<[_]> = placed
                .filter(|(_, state)| state.replicas != [self.config.node_id] || state.leader.is_none())
                .filter_map(|(it, _)| it.clone())
                .collect();
            if shared.is_empty() {
                hosted.shared.remove(&topic.id)
            } else {
                hosted.shared.insert(topic.id, shared)
            };
            hosted.by_name.insert(topic.name.clone(), updated.clone());
            hosted.by_id.insert(topic.id, updated);
        }
        self.hosted.store(Arc::new(hosted));
        self.signals.roles_changed.send_replace(());
        self.signals.review_due.notify_one();
    }

    fn count_isr_changes(&self, before: &Topic, after: &Topic) {
        let led =
            before.partitions.iter().zip(&after.partitions).filter(|(_, it)| it.leader == Some(self.config.node_id));
        for (before, after) in led {
            self.isr_shrinks.add(before.isr.iter().filter(|id| !after.isr.contains(id)).count());
            self.isr_expands.add(after.isr.iter().filter(|id| !before.isr.contains(id)).count());
        }
    }

    fn host(
        &self,
        image: &Arc<Image>,
        values: &Values,
        topic: &Topic,
        before: Option<&Arc<HostedTopic>>,
        now: Instant,
    ) -> HostedTopic {
        let (config, node) = (values.topic(&topic.overrides), self.config.node_id);
        let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
            let (id, options) =
                (PartitionId { topic: topic.id, index }, topic_options::log_options(&config, topic, index));
            let partition = before.and_then(|before| before.partition(index).ok().cloned()).or_else(|| {
                // Recovery may have found a replica that was moved away while this node was down.
                let is_assigned = state.replicas.contains(&node);
                let log =
                    if is_assigned { self.storage.log(&topic.name, id) } else { self.storage.existing_log(id)? };
                Some(Partition::new(log, node, options, self.signals.clone()))
            });
            partition.inspect(|partition| {
                self.storage.set_policy(&partition.log, topic_options::policy(&config, topic));
                partition.assign(image, Some(options), now);
            })
        });
        let (rules, allows_deletion) = (topic_options::rules(&config), config.deletes || !config.compacted);
        HostedTopic { name: topic.name.clone(), rules, allows_deletion, partitions: partitions.collect() }
    }
}
