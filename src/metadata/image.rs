//! The cluster as of one metadata record. Cloning is cheap, so each change makes a new image.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::ordmap::DiffItem;

use super::acls::Acls;
use super::clients::{Credential, QuotaEntity, Traffic};
use super::partition::PartitionState;
use super::records::{Broker, Record, Topic};
use super::version_1;
use crate::types::{Endpoint, NodeId, PartitionId, ProducerId, ScramHash, StartId, TopicId};

/// A node removes the files of this many of the last deleted topics; older leftovers it only sets aside.
const REMEMBERED_DELETIONS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// How many entries of the metadata log it reflects.
    pub offset: u64,
    cluster_id: Option<Arc<str>>,
    starts: imbl::OrdMap<NodeId, StartId>,
    brokers: imbl::OrdMap<NodeId, Arc<Broker>>,
    topics: imbl::OrdMap<TopicId, Arc<Topic>>,
    ids: imbl::OrdMap<Arc<str>, TopicId>,
    /// Each name after its `likeness`, so that similar names are neighbours.
    similar: imbl::OrdSet<(String, Arc<str>)>,
    deleted: imbl::Vector<(TopicId, Arc<str>)>,
    deleted_names: imbl::OrdMap<Arc<str>, TopicId>,
    partition_count: usize,
    next_producer_id: ProducerId,
    default_min_isr: Option<usize>,
    group_overrides: imbl::OrdMap<String, BTreeMap<String, String>>,
    broker_overrides: imbl::OrdMap<Option<NodeId>, BTreeMap<String, String>>,
    acls: Arc<Acls>,
    credentials: imbl::OrdMap<(String, ScramHash), Arc<Credential>>,
    has_had_users: bool,
    quotas: imbl::OrdMap<(QuotaEntity, Traffic), u64>,
}

fn likeness(name: &str) -> String {
    name.to_ascii_lowercase().replace('.', "_")
}

impl Image {
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Arc<Broker>> {
        self.brokers.values()
    }

    pub fn broker(&self, id: NodeId) -> Option<&Arc<Broker>> {
        self.brokers.get(&id)
    }

    /// The epoch of a broker that may be in an ISR.
    pub fn active_epoch(&self, id: NodeId) -> Option<i64> {
        self.broker(id).filter(|broker| !broker.fenced).map(|broker| broker.epoch)
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.active_epoch(id).is_some()
    }

    pub fn start_of(&self, id: NodeId) -> Option<StartId> {
        self.starts.get(&id).copied()
    }

    /// Those that have registered, and those of `voters` that have not yet said whether they are brokers.
    pub fn expected_brokers<'a>(&self, voters: impl Iterator<Item = &'a NodeId>) -> usize {
        self.brokers.len()
            + voters.filter(|id| !self.starts.contains_key(*id) && !self.brokers.contains_key(*id)).count()
    }

    pub fn has_same_brokers(&self, other: &Image) -> bool {
        self.brokers == other.brokers
    }

    /// The topics that were created, changed or deleted since `earlier`, in order.
    pub fn topics_changed_since(&self, earlier: &Image) -> Vec<TopicId> {
        if self.default_min_isr != earlier.default_min_isr || self.broker_overrides != earlier.broker_overrides {
            return BTreeSet::from_iter(earlier.topics.keys().chain(self.topics.keys()).copied()).into_iter().collect();
        }
        let changes = earlier.topics.diff(&self.topics);
        changes
            .map(|(DiffItem::Add(id, _) | DiffItem::Remove(id, _) | DiffItem::Update { new: (id, _), .. })| *id)
            .collect()
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn default_min_isr(&self) -> Option<usize> {
        self.default_min_isr
    }

    /// `min.insync.replicas` for a topic, if it or the cluster sets one.
    pub fn configured_min_isr(&self, topic: &Topic) -> Option<usize> {
        topic.overrides.get("min.insync.replicas").and_then(|value| value.parse().ok()).or(self.default_min_isr)
    }

    pub fn group_overrides(&self, group: &str) -> Option<&BTreeMap<String, String>> {
        self.group_overrides.get(group)
    }

    /// For one broker, or for all.
    pub fn broker_overrides(&self, broker: Option<NodeId>) -> Option<&BTreeMap<String, String>> {
        self.broker_overrides.get(&broker)
    }

    /// The groups that have settings of their own.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &String> {
        self.group_overrides.keys()
    }

    /// The same allocation for as long as they do not change.
    pub fn acls(&self) -> &Arc<Acls> {
        &self.acls
    }

    pub fn credentials(&self) -> &imbl::OrdMap<(String, ScramHash), Arc<Credential>> {
        &self.credentials
    }

    pub fn credential(&self, user: &str, hash: ScramHash) -> Option<&Arc<Credential>> {
        self.credentials.get(&(user.to_owned(), hash))
    }

    pub fn has_had_users(&self) -> bool {
        self.has_had_users
    }

    /// In bytes a second.
    pub fn quotas(&self) -> &imbl::OrdMap<(QuotaEntity, Traffic), u64> {
        &self.quotas
    }

    /// In name order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.ids.values().filter_map(|id| self.topics.get(id))
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// What each partition of a topic gets of `total`.
    pub fn share_of(&self, total: usize, topic: &str) -> usize {
        total.div_ceil(self.topic_named(topic).map_or(1, |topic| topic.partitions.len().max(1)))
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Option<&PartitionState> {
        self.topic_named(topic)?.partition(index)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.ids.get(name)?)
    }

    /// The topic names that differ from `name` at most in letter case and in dots for underscores.
    pub fn names_like(&self, name: &str) -> impl Iterator<Item = &str> {
        let likeness = likeness(name);
        let from = self.similar.range((likeness.clone(), Arc::from(""))..);
        from.take_while(move |(other, _)| *other == likeness).map(|(_, name)| &**name)
    }

    pub fn deleted_topics(&self) -> impl Iterator<Item = TopicId> {
        self.deleted.iter().map(|(id, _)| *id)
    }

    pub fn may_have_forgotten_deletions(&self) -> bool {
        self.deleted.len() >= REMEMBERED_DELETIONS
    }

    pub fn was_deleted(&self, name: &str) -> bool {
        self.deleted_names.contains_key(name)
    }

    pub fn was_deleted_as(&self, name: &str, id: TopicId) -> bool {
        self.deleted_names.get(name) == Some(&id)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::ClusterId(id) => self.cluster_id = Some(id.as_str().into()),
            Record::NodeStarted(id, start) => drop(self.starts.insert(*id, *start)),
            Record::SetBroker(broker) => drop(self.brokers.insert(broker.id, Arc::new(broker.clone()))),
            Record::RemoveBroker(id) => drop(self.brokers.remove(id)),
            Record::DefaultMinIsr(count) => self.default_min_isr = *count,
            Record::SetGroupOverrides(group, overrides) if overrides.is_empty() => {
                drop(self.group_overrides.remove(group))
            }
            Record::SetGroupOverrides(group, overrides) => {
                drop(self.group_overrides.insert(group.clone(), overrides.clone()))
            }
            Record::SetBrokerOverrides(broker, overrides) => {
                drop(self.broker_overrides.insert(*broker, overrides.clone()))
            }
            Record::SetOverrides(id, overrides) => {
                let Some(topic) = self.topics.get_mut(id).map(Arc::make_mut) else { return };
                topic.overrides.clone_from(overrides);
            }
            Record::RegisterBrokerV1(broker) => {
                let version_1::Broker { id, epoch, rack, endpoints } = broker.clone();
                self.apply(&Record::SetBroker(Broker {
                    id,
                    epoch,
                    rack,
                    endpoints,
                    peer: Endpoint::default(),
                    fenced: false,
                }));
            }
            Record::CreateTopicV1(topic) => {
                let version_1::Topic { id, name, overrides, partitions, recreated } = topic.clone();
                let partitions = partitions.iter().map(version_1::PartitionState::upgraded).collect();
                self.apply(&Record::CreateTopic(Arc::new(Topic { id, name, overrides, partitions, recreated })));
            }
            Record::SetPartitionsV1(id, changes) => {
                let changes = changes.iter().map(|(index, state)| (*index, state.upgraded()));
                self.apply(&Record::SetPartitions(*id, changes.collect()));
            }
            Record::CreateTopic(topic) => {
                self.partition_count += topic.partitions.len();
                self.ids.insert(topic.name.clone(), topic.id);
                self.similar.insert((likeness(&topic.name), topic.name.clone()));
                self.topics.insert(topic.id, topic.clone());
            }
            Record::SetPartitions(id, changes) => {
                let Some(topic) = self.topics.get_mut(id).map(Arc::make_mut) else { return };
                for (index, state) in changes {
                    if let Some(known) = topic.partitions.get_mut(*index as usize) {
                        known.clone_from(state);
                    } else {
                        topic.partitions.push(state.clone());
                        self.partition_count += 1;
                    }
                }
            }
            Record::DeleteTopic(id) => {
                let Some(topic) = self.topics.remove(id) else { return };
                self.partition_count -= topic.partitions.len();
                self.ids.remove(&topic.name);
                self.similar.remove(&(likeness(&topic.name), topic.name.clone()));
                self.apply(&Record::DeletedTopic(*id, topic.name.clone()));
            }
            Record::DeletedTopic(id, name) => {
                self.deleted.push_back((*id, name.clone()));
                self.deleted_names.insert(name.clone(), *id);
                if self.deleted.len() > REMEMBERED_DELETIONS
                    && let Some((id, name)) = self.deleted.pop_front()
                    && self.deleted_names.get(&name) == Some(&id)
                {
                    self.deleted_names.remove(&name);
                }
            }
            Record::NextProducerId(id) => self.next_producer_id = *id,
            Record::SetAcl(acl, exists) => Arc::make_mut(&mut self.acls).set(acl, *exists),
            Record::SetCredential(user, hash, Some(credential)) => {
                self.credentials.insert((user.clone(), *hash), Arc::new(credential.clone()));
                self.has_had_users = true;
            }
            Record::SetCredential(user, hash, None) => drop(self.credentials.remove(&(user.clone(), *hash))),
            Record::HasHadUsers => self.has_had_users = true,
            Record::SetQuota(entity, traffic, Some(rate)) => _ = self.quotas.insert((entity.clone(), *traffic), *rate),
            Record::SetQuota(entity, traffic, None) => _ = self.quotas.remove(&(entity.clone(), *traffic)),
        }
    }

    /// Records that build this image from nothing.
    pub fn to_records(&self) -> Vec<Record> {
        let cluster = self.cluster_id().map(|id| Record::ClusterId(id.to_owned()));
        let brokers = self.brokers().map(|broker| Record::SetBroker((**broker).clone()));
        let deleted = self.deleted.iter().map(|(id, name)| Record::DeletedTopic(*id, name.clone()));
        let topics = self.topics().cloned().map(Record::CreateTopic);
        let producers = Record::NextProducerId(self.next_producer_id);
        let starts = self.starts.iter().map(|(id, start)| Record::NodeStarted(*id, *start));
        let groups = self.group_overrides.iter().map(|(id, it)| Record::SetGroupOverrides(id.clone(), it.clone()));
        let dynamic = self.broker_overrides.iter().map(|(id, it)| Record::SetBrokerOverrides(*id, it.clone()));
        let rest = [producers, Record::DefaultMinIsr(self.default_min_isr)].into_iter().chain(groups).chain(dynamic);
        let acls = self.acls.iter().map(|acl| Record::SetAcl(acl.clone(), true));
        let users = self
            .credentials
            .iter()
            .map(|((user, hash), it)| Record::SetCredential(user.clone(), *hash, Some((**it).clone())));
        let quotas =
            self.quotas.iter().map(|((entity, traffic), it)| Record::SetQuota(entity.clone(), *traffic, Some(*it)));
        let rest = rest.chain(acls).chain(users).chain(self.has_had_users.then_some(Record::HasHadUsers)).chain(quotas);
        cluster.into_iter().chain(starts).chain(brokers).chain(deleted).chain(topics).chain(rest).collect()
    }
}

#[test]
fn each_change_among_hundreds_of_topics_is_seen() {
    crate::seeds::each_seed(0..4, |seed| {
        let (mut rng, mut image) = (fastrand::Rng::with_seed(seed), Image::default());
        let ids: Vec<TopicId> = (0..500).map(|_| TopicId(uuid::Uuid::from_u128(rng.u128(..)))).collect();
        for step in 0..2000 {
            let (earlier, id) = (image.clone(), ids[rng.usize(..ids.len())]);
            let (name, overrides) =
                (id.to_string().into(), BTreeMap::from([("retention.ms".into(), step.to_string())]));
            image.apply(&match image.topic(id) {
                None => {
                    Record::CreateTopic(Topic { id, name, overrides, partitions: Vec::new(), recreated: false }.into())
                }
                Some(_) if rng.bool() => Record::SetOverrides(id, overrides),
                Some(_) => Record::DeleteTopic(id),
            });
            assert_eq!(image.topics_changed_since(&earlier), [id]);
        }
    });
}
