//! The worked cases of `docs/assignment.md`. The library and real clients run the same ones.

use std::collections::BTreeMap;

/// Each member's partitions, as topic and number.
pub type Shares = BTreeMap<String, Vec<(String, u32)>>;

pub enum Expected {
    /// Each member's share, in order, as `T0-1 T1-0`.
    Exactly(&'static [&'static str]),
    /// The sizes of the shares, largest first. A member that was there before has lost nothing.
    Even(&'static [usize]),
}

pub struct Case {
    pub number: u32,
    pub assignor: &'static str,
    /// The sizes of T0, T1 and so on.
    pub topics: &'static [u32],
    /// For C0, C1 and so on: how many of the topics it reads, from T0.
    pub members: &'static [usize],
    /// The member that leaves once the group has settled.
    pub leaves: Option<&'static str>,
    pub expected: Expected,
}

use Expected::{Even, Exactly};

const fn case(
    number: u32,
    assignor: &'static str,
    (topics, members): (&'static [u32], &'static [usize]),
    expected: Expected,
) -> Case {
    Case { number, assignor, topics, members, leaves: None, expected }
}

type Shape = (&'static [u32], &'static [usize]);
const SEVENS: Shape = (&[7, 7, 7], &[3, 3, 3]);
const THREES: Shape = (&[3, 3], &[2, 2, 2]);
const UNEQUAL: Shape = (&[1, 2, 3], &[1, 2, 3]);
const FOURS: Shape = (&[4, 4], &[2, 2, 2]);
const CROWDED: Shape = (&[2], &[1, 1, 1]);

#[rustfmt::skip]
pub static CASES: [Case; 16] = [
    case(1, "range", (&[10], &[1, 1, 1]), Exactly(&["T0-0 T0-1 T0-2 T0-3", "T0-4 T0-5 T0-6", "T0-7 T0-8 T0-9"])),
    case(2, "range", (&[10, 10], &[2, 2, 2]), Exactly(&[
        "T0-0 T0-1 T0-2 T0-3 T1-0 T1-1 T1-2 T1-3", "T0-4 T0-5 T0-6 T1-4 T1-5 T1-6", "T0-7 T0-8 T0-9 T1-7 T1-8 T1-9",
    ])),
    case(3, "range", SEVENS, Even(&[9, 6, 6])),
    case(3, "roundrobin", SEVENS, Even(&[7, 7, 7])),
    case(3, "sticky", SEVENS, Even(&[7, 7, 7])),
    case(4, "roundrobin", THREES, Exactly(&["T0-0 T1-0", "T0-1 T1-1", "T0-2 T1-2"])),
    case(5, "roundrobin", UNEQUAL, Exactly(&["T0-0", "T1-0", "T1-1 T2-0 T2-1 T2-2"])),
    case(6, "sticky", UNEQUAL, Exactly(&["T0-0", "T1-0 T1-1", "T2-0 T2-1 T2-2"])),
    case(7, "roundrobin", FOURS, Exactly(&["T0-0 T0-3 T1-2", "T0-1 T1-0 T1-3", "T0-2 T1-1"])),
    case(7, "sticky", FOURS, Even(&[3, 3, 2])),
    Case { leaves: Some("C1"), ..case(8, "roundrobin", FOURS, Exactly(&["T0-0 T0-2 T1-0 T1-2", "T0-1 T0-3 T1-1 T1-3"])) },
    Case { leaves: Some("C1"), ..case(9, "sticky", FOURS, Even(&[4, 4])) },
    Case { leaves: Some("C2"), ..case(10, "sticky", THREES, Even(&[3, 3])) },
    case(11, "range", CROWDED, Even(&[1, 1, 0])),
    case(11, "roundrobin", CROWDED, Even(&[1, 1, 0])),
    case(11, "sticky", CROWDED, Even(&[1, 1, 0])),
];

impl Case {
    /// `before` is from before a member left, and empty if none did.
    pub fn is_met(&self, before: &Shares, shares: &Shares) -> bool {
        match self.expected {
            Exactly(expected) => {
                let names =
                    |share: &Vec<_>| share.iter().map(|(topic, index)| format!("{topic}-{index}")).collect::<Vec<_>>();
                shares.values().map(|share| names(share).join(" ")).eq(expected.iter().copied())
            }
            Even(expected) => {
                let mut sizes: Vec<usize> = shares.values().map(Vec::len).collect();
                sizes.sort_by(|a, b| b.cmp(a));
                let keeps_all =
                    |(id, share): (_, &Vec<_>)| before.get(id).into_iter().flatten().all(|it| share.contains(it));
                sizes == expected && shares.iter().all(keeps_all)
            }
        }
    }
}
