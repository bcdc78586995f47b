//! The topics that a group's members ask for, by name or by pattern, and how they change.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};

use super::member::Profile;
use crate::group::error::GroupError;
use crate::group::history::Cause;
use crate::metadata::Image;
use crate::types::TopicId;

/// Each is matched against every topic. A group has one, or two while it is being changed.
const MAX_PATTERNS: usize = 64;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// RE2's `\Q...\E`, which Java's `Pattern.quote` writes.
fn unquote(pattern: &str) -> Cow<'_, str> {
    let (mut plain, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            (plain, rest) = (plain + &regex::escape(literal), after);
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            (plain, rest) = (plain + "\\" + escaped, after);
        }
    }
    if plain.is_empty() { rest.into() } else { (plain + rest).into() }
}

/// It must match a whole name. Names are ASCII, and so are RE2's classes.
fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, or `a)(b` would pass.
    let pattern = unquote(pattern);
    build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

pub fn check_pattern(pattern: &str) -> Result<(), GroupError> {
    let last_line = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().to_owned();
    compile(pattern).map(drop).map_err(|error| GroupError::InvalidPattern(last_line(error)))
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    /// Each with the number of members that have it.
    names: foldhash::HashMap<String, usize>,
    patterns: BTreeMap<String, (Option<Regex>, usize)>,
    /// The name and size of each topic that the group knows of.
    pub topics: BTreeMap<TopicId, (Arc<str>, usize)>,
    seen: Arc<Image>,
}

impl Subscriptions {
    pub fn has_room_for(&self, profile: &Profile) -> bool {
        profile.pattern.as_ref().is_none_or(|it| self.patterns.len() < MAX_PATTERNS || self.patterns.contains_key(it))
    }

    pub fn add(&mut self, profile: &Profile) {
        profile.topics.iter().for_each(|name| *self.names.entry(name.clone()).or_default() += 1);
        if let Some(pattern) = &profile.pattern {
            self.patterns.entry(pattern.clone()).or_insert_with(|| (compile(pattern).ok(), 0)).1 += 1;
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
        let matches =
            |(regex, _): &(Option<Regex>, usize)| regex.as_ref().is_some_and(|it| it.is_match(topic.as_bytes()));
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
        let matched = self.patterns.iter().map(|(pattern, (regex, _))| {
            let names = image.topics().map(|topic| &*topic.name);
            (
                pattern.clone(),
                names.filter(|name| regex.as_ref().is_some_and(|it| it.is_match(name.as_bytes()))).collect(),
            )
        });
        let matched: BTreeMap<String, Vec<&str>> = matched.collect();
        let names = self.names.keys().map(String::as_str).chain(matched.values().flatten().copied());
        let topics = names.filter_map(|name| image.topic_named(name));
        self.topics = topics.map(|topic| (topic.id, (topic.name.clone(), topic.partitions.len()))).collect();
        matched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_as_in_re2() {
        let cases = [
            ("orders.*", "orders-eu", true),
            ("orders", "orders-eu", false),
            ("a|b", "ab", false),
            ("(^a.*)|(^b$)", "b", true),
            (r"(?i)\w+-\d{2}", "Ab_c-12", true),
            (r"\Qa.b\E-.*", "a.b-1", true),
            (r"\Qa.b", "axb", false),
            (r"a\\Q?", "a", false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(compile(pattern).unwrap().is_match(name.as_bytes()), expected, "{pattern}");
        }
        for bad in ["[", "a)(b", "(?=a)", "a\\", "((a{1000}){1000}){1000}"] {
            assert!(check_pattern(bad).is_err(), "{bad}");
        }
    }
}
