//! Plans the moves of replicas that reach a goal, and moves nothing else. No I/O.

use std::collections::BTreeMap;

use serde::Serialize;

use super::brokers::BrokerView;
use super::topics::TopicView;

#[derive(Clone, Copy, Debug)]
pub enum Goal<'a> {
    /// Each running broker has as many replicas and preferred leaders as the next, give or take one.
    Balance,
    Drain(i32),
    /// Of this topic.
    Factor(&'a str, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub from: Vec<i32>,
    /// The preferred leader is first.
    pub to: Vec<i32>,
}

struct Planner<'a> {
    racks: BTreeMap<i32, Option<&'a str>>,
    /// The replicas of each broker that may take more.
    load: BTreeMap<i32, usize>,
}

impl Planner<'_> {
    fn shares_rack(&self, id: i32, others: &[i32]) -> bool {
        let rack = |id: &i32| self.racks.get(id).copied().flatten();
        rack(&id).is_some() && others.iter().any(|other| *other != id && rack(other) == rack(&id))
    }

    fn best_beside(&self, others: &[i32]) -> Option<i32> {
        let candidates = self.load.iter().filter(|(id, _)| !others.contains(id));
        candidates.min_by_key(|(id, load)| (self.shares_rack(**id, others), **load)).map(|(id, _)| *id)
    }

    fn remove(&mut self, replicas: &mut Vec<i32>, at: usize) -> i32 {
        let id = replicas.remove(at);
        self.load.entry(id).and_modify(|load| *load -= 1);
        id
    }

    fn insert(&mut self, replicas: &mut Vec<i32>, at: usize, id: i32) {
        self.load.entry(id).and_modify(|load| *load += 1);
        replicas.insert(at, id);
    }

    /// Returns whether it has moved one.
    fn relieve(&mut self, replicas: &mut Vec<i32>) -> bool {
        let before = replicas.clone();
        for at in (0..replicas.len()).rev() {
            let old = self.remove(replicas, at);
            let is_better = |new: &i32| {
                self.load.get(&old).is_some_and(|load| self.load[new] < *load)
                    && self.shares_rack(*new, replicas) <= self.shares_rack(old, replicas)
            };
            let new = self.best_beside(replicas).filter(is_better).unwrap_or(old);
            self.insert(replicas, at, new);
        }
        *replicas != before
    }
}

/// The error says why the goal cannot be reached.
pub fn plan(brokers: &[BrokerView], topics: &[TopicView], goal: Goal<'_>) -> Result<Vec<Move>, String> {
    let takes = |it: &&BrokerView| it.address.is_some() && !matches!(goal, Goal::Drain(id) if id == it.id);
    let racks = brokers.iter().map(|it| (it.id, it.rack.as_deref())).collect();
    let mut planner = Planner { racks, load: brokers.iter().filter(takes).map(|it| (it.id, it.replicas)).collect() };
    let partitions = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let moves = partitions.map(|(topic, it)| Move {
        topic: topic.name.clone(),
        partition: it.partition,
        from: it.replicas.clone(),
        to: it.replicas.clone(),
    });
    let mut moves: Vec<Move> = moves.collect();
    for Move { topic, to: replicas, .. } in &mut moves {
        let wanted = match goal {
            Goal::Factor(name, factor) if name == topic => factor,
            _ => replicas.len(),
        };
        replicas.retain(|id| !matches!(goal, Goal::Drain(drained) if drained == *id));
        while replicas.len() > wanted {
            // One that is down goes first, and the preferred leader last.
            let load = |id: &i32| planner.load.get(id).copied();
            let rank =
                |(at, id): &(usize, &i32)| (load(id).is_none(), *at > 0, planner.shares_rack(**id, replicas), load(id));
            let at = replicas.iter().enumerate().max_by_key(rank).map_or(0, |(at, _)| at);
            planner.remove(replicas, at);
        }
        while replicas.len() < wanted {
            let too_few = || {
                format!(
                    "topic {topic} would need {wanted} replicas, and only {} brokers can take them",
                    planner.load.len()
                )
            };
            let new = planner.best_beside(replicas).ok_or_else(too_few)?;
            planner.insert(replicas, replicas.len(), new);
        }
    }
    if let Goal::Balance = goal {
        while moves.iter_mut().map(|it| planner.relieve(&mut it.to)).fold(false, |any, moved| any | moved) {}
    }
    even_out_leaders(&mut moves, &planner.load, |it| matches!(goal, Goal::Balance) || it.from.first() != it.to.first());
    moves.retain(|it| it.from != it.to);
    Ok(moves)
}

fn even_out_leaders(moves: &mut [Move], brokers: &BTreeMap<i32, usize>, may_change: impl Fn(&Move) -> bool) {
    let mut led: BTreeMap<i32, usize> = brokers.keys().map(|id| (*id, 0)).collect();
    moves.iter().filter_map(|it| it.to.first()).for_each(|id| _ = led.entry(*id).and_modify(|count| *count += 1));
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for Move { to, .. } in moves.iter_mut().filter(|it| may_change(it)) {
            let fewest = to.iter().enumerate().filter_map(|(at, id)| Some((*led.get(id)?, at))).min();
            if let Some((_, at)) = fewest.filter(|(count, _)| led.get(&to[0]).is_some_and(|most| count + 1 < *most)) {
                led.entry(to[0]).and_modify(|count| *count -= 1);
                led.entry(to[at]).and_modify(|count| *count += 1);
                to.swap(0, at);
                has_changed = true;
            }
        }
    }
}
