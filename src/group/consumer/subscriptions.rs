//! The topics that a group's members ask for, by name or by pattern, and how they change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::member::Profile;
use crate::group::history::{Cause, Event};
use crate::metadata::Image;
use crate::pattern::Pattern;
use crate::types::TopicId;

/// Each is matched against every topic. A group has one, or two while it is being changed.
const MAX_PATTERNS: usize = 64;

#[derive(Debug, Default)]
pub struct Subscriptions {
    /// Each with the number of members that have it.
    names: foldhash::HashMap<String, usize>,
    patterns: BTreeMap<String, (Option<Pattern>, usize)>,
    /// The name and size of each topic that the group knows of.
    pub topics: BTreeMap<TopicId, (Arc<str>, usize)>,
    seen: Arc<Image>,
    /// A new pattern that counts from the next heartbeat on. As with Kafka, a member that also names topics gets
    /// those first, and clients expect that.
    pub postponed: Option<(String, Cause)>,
}

impl Subscriptions {
    pub fn has_room_for(&self, profile: &Profile) -> bool {
        profile.pattern.as_ref().is_none_or(|it| self.patterns.len() < MAX_PATTERNS || self.patterns.contains_key(it))
    }

    /// Call before adding a member's new profile.
    pub fn postpone_pattern(&mut self, id: &str, profile: &Profile) {
        if !profile.topics.is_empty() && profile.pattern.as_ref().is_some_and(|it| !self.patterns.contains_key(it)) {
            let cause = Cause::member(profile.name(id), Event::ChangedSubscription, None);
            self.postponed = profile.pattern.clone().map(|pattern| (pattern, cause));
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        profile.topics.iter().for_each(|name| *self.names.entry(name.clone()).or_default() += 1);
        if let Some(pattern) = &profile.pattern {
            self.patterns.entry(pattern.clone()).or_insert_with(|| (Pattern::new(pattern).ok(), 0)).1 += 1;
        }
    }

    pub fn remove(&mut self, profile: &Profile) {
        let was_last = |count: &mut usize| std::mem::replace(count, *count - 1) == 1;
        for name in &profile.topics {
            if self.names.get_mut(name).is_some_and(was_last) {
                self.names.remove(name);
            }
        }
        if let Some(pattern) = &profile.pattern
            && self.patterns.get_mut(pattern).is_some_and(|(_, count)| was_last(count))
        {
            self.patterns.remove(pattern);
        }
    }

    pub fn covers(&self, topic: &str) -> bool {
        let matches = |(regex, _): &(Option<Pattern>, usize)| regex.as_ref().is_some_and(|it| it.matches(topic));
        self.names.contains_key(topic) || self.patterns.values().any(matches)
    }

    /// How the subscribed topics have changed since the last call.
    pub fn follow(&mut self, image: &Arc<Image>) -> Vec<Cause> {
        let seen = std::mem::replace(&mut self.seen, image.clone());
        if seen.offset == image.offset || (self.names.is_empty() && self.patterns.is_empty()) {
            return Vec::new();
        }
        let ids: BTreeSet<TopicId> =
            image.topics_changed_since(&seen).into_iter().chain(self.topics.keys().copied()).collect();
        let changes = ids.into_iter().filter_map(|id| {
            let now = image.topic(id).filter(|it| self.topics.contains_key(&id) || self.covers(&it.name));
            let now = now.map(|topic| (topic.name.clone(), topic.partitions.len()));
            let before = match now.clone() {
                Some(now) => self.topics.insert(id, now),
                None => self.topics.remove(&id),
            };
            let [from, to] = [&before, &now].map(|topic| topic.as_ref().map_or(0, |(_, size)| *size));
            now.or(before).filter(|_| from != to).map(|(name, _)| Cause::Topic(name, from, to))
        });
        changes.collect()
    }

    /// Finds the subscribed topics anew, and returns those that each pattern matches.
    pub fn resolve<'a>(&mut self, image: &'a Image) -> BTreeMap<String, Vec<&'a str>> {
        let due =
            self.patterns.iter().filter(|(pattern, _)| self.postponed.as_ref().is_none_or(|it| it.0 != **pattern));
        let matched = due.map(|(pattern, (regex, _))| {
            let names = image.topics().map(|topic| &*topic.name);
            (pattern.clone(), names.filter(|name| regex.as_ref().is_some_and(|it| it.matches(name))).collect())
        });
        let matched: BTreeMap<String, Vec<&str>> = matched.collect();
        let names = self.names.keys().map(String::as_str).chain(matched.values().flatten().copied());
        let topics = names.filter_map(|name| image.topic_named(name));
        self.topics = topics.map(|topic| (topic.id, (topic.name.clone(), topic.partitions.len()))).collect();
        matched
    }
}
