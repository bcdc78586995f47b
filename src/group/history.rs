//! A group's last rebalances: when, why, how long, who held them up, and what moved.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::coordinator::Now;
use crate::types::Timestamp;

const KEPT: usize = 100;
/// These bound one rebalance's entry. It still has the full counts.
const MAX_CAUSES: usize = 16;
const MAX_AWAITED: usize = 3;
const MAX_MOVES: usize = 256;
const MAX_MOVED_PARTITIONS: usize = 4096;
const MAX_TEXT_BYTES: usize = 300;
/// How many causes, moves, and partitions of a move the log shows.
const SHOWN: usize = 4;

/// A member, a topic or a reason, as a client wrote it.
pub type Text = Arc<str>;

pub fn text(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Joined,
    Left,
    TimedOut,
    /// It went on sending heartbeats, but did not do its part in a rebalance in time.
    Stalled,
    Disconnected,
    ChangedSubscription,
    ChangedAssignors,
    /// Its pattern finds other topics, since it may see others.
    ChangedRights,
    /// For a reason of its own, such as having given partitions up.
    Rejoined,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// With the reason that the client gave.
    Member(Text, Event, Option<Text>),
    /// With its partitions before and after.
    Topic(Text, usize, usize),
}

impl Cause {
    pub fn member(name: Text, event: Event, reason: Option<&str>) -> Cause {
        Cause::Member(name, event, reason.filter(|reason| !reason.is_empty()).map(text))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Option<Text>,
    pub to: Option<Text>,
    pub topic: Text,
    pub partitions: Vec<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rebalance {
    /// The generation or epoch in which it ended.
    pub generation: i32,
    pub members: usize,
    pub started: Timestamp,
    pub took: Duration,
    pub causes: Vec<Cause>,
    pub cause_count: usize,
    /// The last members to do their part or be dropped, the very last first, with the time since the start.
    pub waited_for: VecDeque<(Text, Duration)>,
    pub moves: Vec<Move>,
    pub moved_partitions: usize,
}

/// Each partition's owner, by topic.
#[derive(Debug, Default)]
pub struct Owners(BTreeMap<Text, BTreeMap<i32, Text>>);

impl Owners {
    pub fn add(&mut self, member: &Text, topic: &str, partitions: impl IntoIterator<Item = i32>) {
        self.0.entry(text(topic)).or_default().extend(partitions.into_iter().map(|index| (index, member.clone())));
    }

    fn get(&self, topic: &str, index: i32) -> Option<&Text> {
        self.0.get(topic)?.get(&index)
    }

    fn iter(&self) -> impl Iterator<Item = (&Text, i32, &Text)> {
        self.0.iter().flat_map(|(topic, owners)| owners.iter().map(move |(index, owner)| (topic, *index, owner)))
    }

    fn size_of(&self, topic: &str) -> usize {
        let last = self.0.get(topic).and_then(BTreeMap::last_key_value);
        last.and_then(|(index, _)| usize::try_from(*index).ok()).map_or(0, |index| index + 1)
    }
}

#[derive(Debug, Default)]
pub struct History {
    finished: VecDeque<Rebalance>,
    current: Option<(Instant, Rebalance)>,
    /// As of the last rebalance, and what that took away without granting it, as a cooperative one does.
    owners: Owners,
    released: Owners,
}

impl History {
    /// For a group that has been loaded.
    pub fn starting_from(owners: Owners) -> History {
        History { owners, ..History::default() }
    }

    pub fn finished(&self) -> &VecDeque<Rebalance> {
        &self.finished
    }

    pub fn is_rebalancing(&self) -> bool {
        self.current.is_some()
    }

    /// Starts a rebalance, or adds to the one in progress.
    pub fn note(&mut self, cause: Cause, now: Now) {
        let new = || (now.instant, Rebalance { started: now.wall, ..Rebalance::default() });
        self.current.get_or_insert_with(new).1.add(cause);
    }

    /// The rebalance no longer waits for this member.
    pub fn stop_waiting_for(&mut self, member: Text, now: Now) {
        let Some((started, Rebalance { waited_for, .. })) = &mut self.current else { return };
        waited_for.retain(|(other, _)| *other != member);
        waited_for.push_front((member, now.instant - *started));
        waited_for.truncate(MAX_AWAITED);
    }

    /// Notes the topics that `owners` shows to have grown. Only clients watch a classic group's topics.
    pub fn infer_growth(&mut self, owners: &Owners) {
        let Some((_, rebalance)) = &mut self.current else { return };
        for topic in owners.0.keys() {
            let (before, after) = (self.owners.size_of(topic).max(self.released.size_of(topic)), owners.size_of(topic));
            if (1..after).contains(&before) {
                rebalance.add(Cause::Topic(topic.clone(), before, after));
            }
        }
    }

    /// Ends the rebalance in progress, and logs it.
    pub fn finish(&mut self, group: &str, generation: i32, members: usize, owners: Owners, now: Now) {
        let Some((started, rebalance)) = self.current.take() else { return };
        let mut rebalance = Rebalance { generation, members, took: now.instant - started, ..rebalance };
        let (mut moves, mut released) = (BTreeMap::<_, Vec<i32>>::new(), Owners::default());
        let granted = owners.iter().filter(|(topic, index, to)| self.owners.get(topic, *index) != Some(to));
        let granted = granted.map(|(topic, index, to)| {
            (topic, index, self.owners.get(topic, index).or_else(|| self.released.get(topic, index)), Some(to))
        });
        let taken = self.owners.iter().filter(|(topic, index, _)| owners.get(topic, *index).is_none());
        for (topic, index, from, to) in
            granted.chain(taken.map(|(topic, index, from)| (topic, index, Some(from), None)))
        {
            rebalance.moved_partitions += 1;
            if rebalance.moved_partitions <= MAX_MOVED_PARTITIONS {
                moves.entry((from, to, topic)).or_default().push(index);
            }
            if let Some(from) = from.filter(|_| to.is_none() && members > 0) {
                released.add(from, topic, [index]);
            }
        }
        let moves = moves.into_iter().take(MAX_MOVES).map(|((from, to, topic), partitions)| Move {
            from: from.cloned(),
            to: to.cloned(),
            topic: topic.clone(),
            partitions,
        });
        rebalance.moves = moves.collect();
        tracing::info!("group {:?} {rebalance}", text(group));
        self.finished.drain(..self.finished.len().saturating_sub(KEPT - 1));
        self.finished.push_back(rebalance);
        (self.owners, self.released) = (owners, released);
    }
}

impl Rebalance {
    fn add(&mut self, cause: Cause) {
        self.cause_count += 1;
        self.causes.extend((self.causes.len() < MAX_CAUSES).then_some(cause));
    }
}

/// The first few of `items`, and a mark if there `is_more`.
fn list<T: fmt::Display>(f: &mut fmt::Formatter<'_>, items: &[T], separator: &str, is_more: bool) -> fmt::Result {
    let shown: Vec<String> = items.iter().take(SHOWN).map(T::to_string).collect();
    f.write_str(&shown.join(separator))?;
    if is_more || items.len() > SHOWN { write!(f, "{separator}...") } else { Ok(()) }
}

/// One line, with all that clients wrote in quotes.
impl fmt::Display for Rebalance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rebalance { generation, members, took, causes, moves, moved_partitions, .. } = self;
        write!(f, "rebalanced to generation {generation} with {members} member(s) in {} ms: ", took.as_millis())?;
        list(f, causes, ", ", self.cause_count > causes.len())?;
        if let Some((member, time)) = self.waited_for.front() {
            write!(f, "; waited {} ms for {member:?}", time.as_millis())?;
        }
        write!(f, "; moved {moved_partitions} partition(s){}", if moves.is_empty() { "" } else { ": " })?;
        list(f, moves, ", ", false)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (member, event, reason) = match self {
            Cause::Topic(topic, 0, _) => return write!(f, "topic {topic:?} was created"),
            Cause::Topic(topic, _, 0) => return write!(f, "topic {topic:?} was deleted"),
            Cause::Topic(topic, from, to) => return write!(f, "topic {topic:?} grew from {from} to {to} partitions"),
            Cause::Member(member, event, reason) => (member, event, reason),
        };
        let event = match event {
            Event::Joined => "joined",
            Event::Left => "left",
            Event::TimedOut => "timed out",
            Event::Stalled => "missed the rebalance timeout",
            Event::Disconnected => "disconnected",
            Event::ChangedSubscription => "changed its subscription",
            Event::ChangedAssignors => "changed its assignors",
            Event::ChangedRights => "has other rights",
            Event::Rejoined => "rejoined",
        };
        write!(f, "{member:?} {event}")?;
        reason.iter().try_for_each(|reason| write!(f, " ({reason:?})"))
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} [", self.topic)?;
        list(f, &self.partitions, " ", false)?;
        f.write_str("]")?;
        self.from.iter().try_for_each(|from| write!(f, " from {from:?}"))?;
        self.to.iter().try_for_each(|to| write!(f, " to {to:?}"))
    }
}
