//! A classic group's members, and what they agree on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::coordinator::Waiter;
use crate::embedded::{self, Subscription};
use crate::group::error::GroupError;
use crate::group::history::{Event, Owners, Text, text};
use crate::group::instances::Instances;
use crate::group::messages::{MemberView, Protocol};

#[derive(Clone, Debug)]
pub struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub last_seen: Instant,
    /// Its parked JoinGroup or SyncGroup.
    pub parked: Option<Waiter>,
    /// It has sent this generation's SyncGroup.
    pub synced: bool,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }

    /// Each once, though a client may repeat one.
    fn protocol_names(&self) -> impl Iterator<Item = &str> {
        BTreeSet::from_iter(self.protocols.iter().map(|protocol| protocol.name.as_str())).into_iter()
    }

    /// Meaningful only in a group of consumers. Each protocol that it offers has the same topics.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        embedded::subscription(&self.protocols.first()?.metadata)
    }

    /// How it differs from what it was, apart from what it owns.
    pub fn change_since(&self, old: &Member) -> Option<Event> {
        let [topics, old_topics] = [self, old].map(|member| member.subscription().map(|it| it.topics));
        // A member that was loaded has only the elected protocol.
        let has_dropped_one = old.protocols.iter().any(|protocol| self.metadata(&protocol.name).is_none());
        if topics != old_topics {
            Some(Event::ChangedSubscription)
        } else {
            has_dropped_one.then_some(Event::ChangedAssignors)
        }
    }

    /// The same across restarts for a static member.
    pub fn name(&self, id: &str) -> Text {
        text(self.instance_id.as_deref().unwrap_or(id))
    }

    /// A parked member cannot send heartbeats, so it does not expire.
    pub fn expiry(&self) -> Option<Instant> {
        self.parked.is_none().then(|| self.last_seen + self.session_timeout)
    }

    /// Roughly what it adds to the group's record.
    pub fn size(&self) -> usize {
        let protocols: usize =
            self.protocols.iter().map(|protocol| protocol.name.len() + protocol.metadata.len()).sum();
        protocols + self.client_id.len() + 2 * self.instance_id.as_ref().map_or(0, String::len) + 512
    }
}

#[derive(Debug, Default)]
pub struct Members {
    by_id: BTreeMap<String, Member>,
    /// The current member id of each static member.
    by_instance: Instances,
    /// The sum of their sizes, and how many offer each protocol. So a join need not look at every member.
    bytes: usize,
    offers: HashMap<String, usize>,
}

impl FromIterator<(String, Member)> for Members {
    fn from_iter<I: IntoIterator<Item = (String, Member)>>(all: I) -> Members {
        let mut members = Members::default();
        all.into_iter().for_each(|(id, member)| members.insert(id, member));
        members
    }
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Member)> {
        self.by_id.iter()
    }

    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.by_id.values_mut()
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id)
    }

    pub fn instances(&self) -> &Instances {
        &self.by_instance
    }

    /// The member that a request speaks for, unless it is gone or a newer copy has replaced it.
    pub fn identify(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, GroupError> {
        self.by_instance.check(id, instance_id)?;
        self.by_id.get_mut(id).ok_or(GroupError::UnknownMember)
    }

    /// Its protocols and ids must not change until it is removed.
    pub fn insert(&mut self, id: String, member: Member) {
        self.remove(&id);
        self.bytes += member.size();
        member.protocol_names().for_each(|name| *self.offers.entry(name.to_owned()).or_default() += 1);
        self.by_instance.insert(member.instance_id.as_deref(), &id);
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        self.bytes -= member.size();
        for name in member.protocol_names() {
            let others = self.offers.remove_entry(name).filter(|(_, count)| *count > 1);
            self.offers.extend(others.map(|(name, count)| (name, count - 1)));
        }
        self.by_instance.remove(member.instance_id.as_deref());
        Some(member)
    }

    pub fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.offers.get(protocol).copied().unwrap_or(0) == self.len()
    }

    pub fn bytes_without(&self, id: &str) -> usize {
        self.bytes - self.by_id.get(id).map_or(0, Member::size)
    }

    /// Each member votes for its favourite among the protocols that all offer.
    pub fn elect_protocol(&self) -> Option<&str> {
        let offered = self.all().next()?.protocols.iter().map(|protocol| protocol.name.as_str());
        let mut votes: Vec<(&str, usize)> = offered.filter(|name| self.all_offer(name)).map(|name| (name, 0)).collect();
        for member in self.all() {
            let favourite =
                member.protocols.iter().find_map(|it| votes.iter().position(|(name, _)| *name == it.name))?;
            votes[favourite].1 += 1;
        }
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name)
    }

    /// Never zero, since a rebalance that waits for absent static members starts over at each timeout.
    pub fn rebalance_timeout(&self) -> Duration {
        self.all().map(|member| member.rebalance_timeout).fold(Duration::from_millis(100), Duration::max)
    }

    /// Meaningful only in a group of consumers.
    pub fn owners(&self) -> Owners {
        let mut owners = Owners::default();
        for (id, member) in self.iter() {
            let (name, (assignment, _)) =
                (member.name(id), embedded::assignment(&member.assignment).unwrap_or_default());
            assignment.into_iter().for_each(|(topic, partitions)| owners.add(&name, topic, partitions));
        }
        owners
    }

    /// With a `protocol`, each view has the member's metadata for it and its assignment.
    pub fn views(&self, protocol: Option<&str>) -> Vec<MemberView> {
        let view = |(id, member): (&String, &Member)| MemberView {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            metadata: protocol.and_then(|protocol| member.metadata(protocol)).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        };
        self.iter().map(view).collect()
    }
}
