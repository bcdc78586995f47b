//! The worked cases, and properties of random groups.

#[path = "../../tests/support/cases.rs"]
mod cases;

use cases::{CASES, Case, Shares};
use fastrand::Rng;

use super::*;
use crate::seeds::each_seed;

const TOPICS: [&str; 8] = ["T0", "T1", "T2", "T3", "T4", "T5", "T6", "T7"];
const MEMBERS: [&str; 12] = ["C0", "C1", "C2", "C3", "C4", "C5", "C6", "C7", "C8", "C9", "Ca", "Cb"];
const ALL: [&dyn Assignor; 4] = [&Range, &RoundRobin, &Sticky, &CooperativeSticky];

fn run(case: &Case, assignor: &dyn Assignor, before: &Shares) -> Shares {
    let members = MEMBERS.into_iter().zip(case.members).filter(|(id, _)| before.is_empty() || Some(*id) != case.leaves);
    let members = members.map(|(id, topics)| {
        let owned = before.get(id).into_iter().flatten().map(|(topic, index)| (topic.as_str(), *index)).collect();
        Member { owned, ..Member::new(id, TOPICS[..*topics].iter().copied()) }
    });
    let group = Group::new(TOPICS.into_iter().zip(case.topics.iter().copied()), members);
    let named = |share: Vec<Partition>| share.iter().map(|it| (TOPICS[it.topic].to_owned(), it.index)).collect();
    let shares = assignor.assign(&group).by_member(&group).into_iter().map(named);
    group.members().iter().map(|member| member.id.to_owned()).zip(shares).collect()
}

#[test]
fn the_worked_cases() {
    for case in &CASES {
        for assignor in ALL.into_iter().filter(|it| it.name().ends_with(case.assignor)) {
            let before = case.leaves.map(|_| run(case, assignor, &Shares::new())).unwrap_or_default();
            let shares = run(case, assignor, &before);
            assert!(case.is_met(&before, &shares), "case {} with {}: {shares:?}", case.number, assignor.name());
        }
    }
}

#[test]
fn when_one_of_three_leaves_round_robin_moves_five_partitions_and_sticky_three() {
    let case = CASES.iter().find(|case| case.number == 8).unwrap();
    let before = run(case, &RoundRobin, &Shares::new());
    assert_eq!(run(case, &Sticky, &Shares::new()), before);
    let moves = |after: Shares| {
        after.iter().map(|(id, it)| it.iter().filter(|it| !before[id].contains(it)).count()).sum::<usize>()
    };
    assert_eq!([moves(run(case, &RoundRobin, &before)), moves(run(case, &Sticky, &before))], [5, 3]);
}

#[test]
fn members_are_sorted_by_instance_then_client_then_id_and_odd_claims_are_passed_over() {
    let member = |id, instance_id, client_id| Member { instance_id, client_id, ..Member::new(id, ["t", "gone", "t"]) };
    let members = [member("a", None, "y"), member("c", None, "x"), member("b", None, "x"), member("d", Some("i"), "z")];
    let group = Group::new([("t", 2), ("t", 2)], members.map(|it| it.owning("t", [1, 2]).owning("gone", [0])));
    assert_eq!(group.members().iter().map(|it| it.id).collect::<String>(), "dbca");
    assert_eq!(group.previous().owned().collect::<Vec<_>>(), [(Partition { topic: 0, index: 1 }, 0)]);
    assert_eq!(group.subscribers(0), [0, 1, 2, 3]);
}

#[test]
fn a_member_keeps_the_lowest_partitions_of_a_topic() {
    let members =
        [Member::new("a", ["t"]).owning("t", 0..3), Member::new("b", ["t"]).owning("t", 3..6), Member::new("c", ["t"])];
    let group = Group::new([("t", 6)], members);
    let indexes = |share: Vec<Partition>| Vec::from_iter(share.iter().map(|it| it.index));
    assert_eq!(
        Vec::from_iter(Sticky.assign(&group).by_member(&group).into_iter().map(indexes)),
        [[0, 1], [3, 4], [2, 5]]
    );
}

#[test]
fn a_newcomer_gets_a_mix_of_topics() {
    let old = (0..8).map(|place| {
        let owned = TOPICS.map(|topic| (topic, place as u32)).into();
        Member { owned, ..Member::new(MEMBERS[place], TOPICS) }
    });
    let group = Group::new(TOPICS.map(|topic| (topic, 8)), old.chain([Member::new("new", TOPICS)]));
    let share = Sticky.assign(&group).by_member(&group).remove(8);
    assert!(share.len() == 7 && share.is_sorted_by(|a, b| a.topic < b.topic), "{share:?}");
}

fn random_group(seed: u64, topics: usize, partitions: u32, members: usize) -> Group<'static> {
    let mut rng = Rng::with_seed(seed);
    let topics: Vec<_> = TOPICS[..rng.usize(1..=topics)].iter().map(|name| (*name, rng.u32(..=partitions))).collect();
    let (count, density) = (rng.usize(..=members), rng.u8(2..=6));
    let mut members: Vec<Member> = MEMBERS[..count]
        .iter()
        .map(|id| Member::new(id, TOPICS.into_iter().filter(|_| rng.u8(..6) < density)))
        .collect();
    // From one member that has nearly everything, to most partitions being free.
    let owners = rng.usize(1..=count + 2);
    for (name, index) in topics.iter().flat_map(|&(name, size)| (0..size).map(move |index| (name, index))) {
        members.get_mut(rng.usize(..owners)).into_iter().for_each(|member| member.owned.push((name, index)));
    }
    Group::new(topics, members)
}

fn all_partitions(group: &Group) -> Vec<Partition> {
    (0..group.topics().len()).flat_map(|topic| group.partitions(topic)).collect()
}

/// The sum of squared loads, and the moves.
fn score(group: &Group, assignment: &Assignment) -> (usize, usize) {
    (assignment.by_member(group).iter().map(|it| it.len().pow(2)).sum(), assignment.moves_since(group.previous()))
}

#[test]
fn every_subscribed_partition_gets_one_owner_who_subscribes() {
    each_seed(0..500, |seed| {
        let group = random_group(seed, 8, 30, 12);
        for assignor in &ALL[..3] {
            let assignment = assignor.assign(&group);
            for partition in all_partitions(&group) {
                let subscribes = |member: &Member| member.topics.contains(&group.topics()[partition.topic].name);
                match assignment.owner(partition) {
                    Some(owner) => assert!(subscribes(&group.members()[owner])),
                    None => assert!(!group.members().iter().any(subscribes)),
                }
            }
        }
    });
}

#[test]
fn sticky_is_as_even_and_moves_as_little_as_brute_force() {
    fn best(group: &Group, left: &[Partition], assignment: &mut Assignment) -> (usize, usize) {
        let [partition, left @ ..] = left else { return score(group, assignment) };
        let scores = group.subscribers(partition.topic).iter().map(|member| {
            assignment.set(*partition, Some(*member));
            best(group, left, assignment)
        });
        scores.min().unwrap_or_else(|| best(group, left, assignment))
    }
    each_seed(0..1500, |seed| {
        let group = [random_group(seed, 4, 2, 4), random_group(seed, 3, 4, 3), random_group(seed, 7, 1, 5)];
        let group = &group[seed as usize % 3];
        let expected = best(group, &all_partitions(group), &mut Assignment::from_fn(group, |_| None));
        assert_eq!(score(group, &Sticky.assign(group)), expected);
    });
}

/// An assignment is the best exactly if no chain of hand-overs improves it.
#[test]
fn no_chain_of_moves_improves_a_large_sticky_assignment() {
    each_seed(0..500, |seed| {
        let group = random_group(seed, 8, 60, 12);
        let (assignment, count) = (Sticky.assign(&group), group.members().len());
        // The fewest extra moves with which one member can pass a partition to another.
        let mut extra = vec![vec![1_000_000i64; count]; count];
        for (partition, from) in assignment.owned() {
            let moved = |owner| i64::from(group.previous().owner(partition) != Some(owner));
            for &to in group.subscribers(partition.topic) {
                extra[from][to] = extra[from][to].min(moved(to) - moved(from));
            }
        }
        let pairs = || (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
        for (via, (from, to)) in (0..count).flat_map(|via| pairs().map(move |pair| (via, pair))) {
            extra[from][to] = extra[from][to].min(extra[from][via] + extra[via][to]);
        }
        let shares = assignment.by_member(&group);
        for (from, to) in pairs().filter(|(from, to)| extra[*from][*to] < 1000) {
            let gap = if from == to { 1 } else { shares[from].len() as i64 - shares[to].len() as i64 };
            assert!(gap < 1 || (gap == 1 && extra[from][to] >= 0), "from {from} to {to}");
        }
    });
}

#[test]
fn cooperative_sticky_revokes_first_and_is_done_in_two_rounds() {
    each_seed(0..500, |seed| {
        let group = random_group(seed, 8, 30, 12);
        let first = CooperativeSticky.assign(&group);
        assert!(first.owned().all(|(partition, owner)| group.previous().owner(partition).is_none_or(|it| it == owner)));
        let members = group.members().iter().zip(first.by_member(&group)).map(|(member, share)| Member {
            owned: share.iter().map(|it| (group.topics()[it.topic].name, it.index)).collect(),
            ..member.clone()
        });
        let again = Group::new(group.topics().iter().map(|topic| (topic.name, topic.partitions)), members);
        let second = CooperativeSticky.assign(&again);
        assert_eq!((second.moves_since(&first), score(&group, &second)), (0, score(&group, &Sticky.assign(&group))));
    });
}
