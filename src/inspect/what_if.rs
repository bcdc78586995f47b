//! What each assignor would do with a group.

use std::collections::BTreeMap;

use serde::Serialize;

use super::groups::GroupView;
use super::topics::TopicView;
use crate::assign::{self, Assignor, Range, RoundRobin, Sticky};

/// By topic.
type Share = BTreeMap<String, Vec<i32>>;

#[derive(Clone, Debug, Default)]
pub struct Case {
    /// With their partitions.
    pub topics: BTreeMap<String, u32>,
    pub members: Vec<CaseMember>,
}

#[derive(Clone, Debug, Default)]
pub struct CaseMember {
    pub name: String,
    pub topics: Vec<String>,
    pub owned: Share,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub assignor: &'static str,
    /// By member.
    pub shares: BTreeMap<String, Share>,
    /// Between the most partitions that a member has, and the fewest.
    pub skew: usize,
    pub idle: usize,
    /// Partitions that had another owner, counting those of members that have left.
    pub moves: usize,
}

const ASSIGNORS: [(&str, &dyn Assignor); 3] = [("range", &Range), ("roundrobin", &RoundRobin), ("sticky", &Sticky)];

impl Case {
    pub fn of(group: &GroupView, topics: &[TopicView]) -> Case {
        let members = group.members.iter();
        let members = members.map(|it| CaseMember {
            name: it.id.clone(),
            topics: it.topics.clone(),
            owned: it.partitions.clone(),
        });
        let read: std::collections::BTreeSet<&String> = group.members.iter().flat_map(|it| &it.topics).collect();
        // A stopped group is known only by its commits.
        let read = if read.is_empty() { group.partitions.iter().map(|it| &it.topic).collect() } else { read };
        let topics =
            topics.iter().filter(|it| read.contains(&it.name)).map(|it| (it.name.clone(), it.partitions.len() as u32));
        Case { topics: topics.collect(), members: members.collect() }
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        ASSIGNORS.map(|assignor| self.outcome(assignor, self)).into()
    }

    /// After `change`. A group that is only described starts from each assignor's own assignment.
    pub fn outcomes_after(&self, change: impl Fn(&mut Case)) -> Vec<Outcome> {
        let is_live = self.members.iter().any(|it| !it.owned.is_empty());
        let after = |assignor| {
            let (mut before, mut first) = (self.clone(), self.outcome(assignor, self).shares);
            before
                .members
                .iter_mut()
                .filter(|_| !is_live)
                .for_each(|it| it.owned = first.remove(&it.name).unwrap_or_default());
            let mut after = before.clone();
            change(&mut after);
            after.outcome(assignor, &before)
        };
        ASSIGNORS.map(after).into()
    }

    fn outcome(&self, (name, assignor): (&'static str, &dyn Assignor), before: &Case) -> Outcome {
        let members = self.members.iter().map(|it| {
            let member = assign::Member::new(&it.name, it.topics.iter().map(String::as_str));
            it.owned
                .iter()
                .fold(member, |member, (topic, indexes)| member.owning(topic, indexes.iter().map(|it| *it as u32)))
        });
        let group = assign::Group::new(self.topics.iter().map(|(name, size)| (name.as_str(), *size)), members);
        let (assigned, mut shares) = (assignor.assign(&group).by_member(&group), BTreeMap::<String, Share>::new());
        for (member, partitions) in group.members().iter().zip(&assigned) {
            let share = shares.entry(member.id.to_owned()).or_default();
            partitions.iter().for_each(|it| {
                share.entry(group.topics()[it.topic].name.to_owned()).or_default().push(it.index as i32)
            });
        }
        let lost = before.members.iter().flat_map(|member| member.owned.iter().map(move |it| (member, it))).map(
            |(member, (topic, had))| {
                let has = shares.get(&member.name).and_then(|share| share.get(topic));
                had.iter().filter(|index| has.is_none_or(|has| has.binary_search(index).is_err())).count()
            },
        );
        let (counts, moves) = (|| assigned.iter().map(Vec::len), lost.sum());
        let skew = counts().max().unwrap_or(0) - counts().min().unwrap_or(0);
        Outcome { assignor: name, shares, skew, idle: counts().filter(|it| *it == 0).count(), moves }
    }
}
