//! How fast the sticky assignor is, as a library.

use std::time::Instant;

use ottla::assign::{Assignor, Group, Member, Sticky};

use crate::measure::{Plan, median};
use crate::report::{Report, cost, row};

const MEMBERS: usize = 1000;
const PARTITIONS: usize = 100_000;

/// A name, the number of topics, and whether a member subscribes to a topic.
type Shape = (&'static str, usize, fn(usize, usize, &mut fastrand::Rng) -> bool);

const SHAPES: [Shape; 6] = [
    ("one topic", 1, |_, _, _| true),
    ("1,000 topics, all subscribe to all", 1000, |_, _, _| true),
    ("1,000 topics, each member a random half", 1000, |_, _, rng| rng.bool()),
    ("1,000 topics, each member a random 1%", 1000, |_, _, rng| rng.u8(..100) == 0),
    ("1,000 topics, member n the first n", 1000, |member, topic, _| topic <= member),
    ("1,000 topics, member n topics n and n + 1", 1000, |member, topic, _| topic.wrapping_sub(member) < 2),
];

/// For each shape, in milliseconds: the first assignment, and the slower of those after a member has left or joined.
/// The time includes building the group from names.
pub fn measure(plan: &Plan) -> Report {
    let ids: Vec<String> = (0..MEMBERS).map(|number| format!("member-{number:04}")).collect();
    let shape = |(name, topics, subscribes): Shape| {
        let (names, mut rng) =
            ((0..topics).map(|it| format!("topic-{it:04}")).collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
        let subscription = |(member, id): (usize, &'_ String)| {
            let wanted = (0..topics).filter(|topic| subscribes(member, *topic, &mut rng));
            (id.clone(), wanted.map(|topic| names[topic].as_str()).collect::<Vec<_>>())
        };
        let subscriptions: Vec<_> = ids.iter().enumerate().map(subscription).collect();
        let run = |_| {
            let mut owned = vec![Vec::new(); MEMBERS];
            [None, Some(MEMBERS / 2), None].map(|absent| {
                let present = || (0..MEMBERS).filter(|member| Some(*member) != absent);
                let member = |it: usize| Member {
                    owned: std::mem::take(&mut owned[it]),
                    ..Member::new(&subscriptions[it].0, subscriptions[it].1.clone())
                };
                let (members, started) = (present().map(member).collect::<Vec<_>>(), Instant::now());
                let group = Group::new(names.iter().map(|name| (name.as_str(), (PARTITIONS / topics) as u32)), members);
                let shares = Sticky.assign(&group).by_member(&group);
                let time = started.elapsed().as_secs_f64() * 1e3;
                owned = vec![Vec::new(); MEMBERS];
                for (member, share) in present().zip(shares) {
                    owned[member] = share.iter().map(|it| (names[it.topic].as_str(), it.index)).collect();
                }
                time
            })
        };
        let runs: Vec<[f64; 3]> = (0..plan.phases).map(run).collect();
        let cells = [
            (cost("First assignment, ms"), median(&runs, |run| run[0])),
            (cost("After one leaves or joins, ms"), median(&runs, |run| run[1].max(run[2]))),
        ];
        row("The sticky assignor, with 100,000 partitions and 1,000 members", name, cells)
    };
    Report::of(SHAPES.map(shape).into(), &[])
}
