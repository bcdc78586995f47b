//! The three topics of a round: what their records hold, and which of them may go.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::Message;
use rdkafka::message::Headers;

use super::history::{Seen, Value};

pub const PARTITIONS: i32 = 4;
const KEYS: u32 = 101;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Keeps everything.
    Queue,
    Compacted,
    /// Keeps its latest records.
    Window,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Queue, Kind::Compacted, Kind::Window];

    pub fn settings(self) -> Vec<(&'static str, &'static str)> {
        let own: &[_] = match self {
            Kind::Queue => &[("segment.bytes", "1048576")],
            Kind::Compacted => {
                &[("cleanup.policy", "compact"), ("segment.ms", "1000"), ("delete.retention.ms", "2000")]
            }
            Kind::Window => &[("retention.bytes", "50000"), ("segment.ms", "1000")],
        };
        // So that two replicas are as safe as three.
        [own, &[("min.insync.replicas", "2")]].concat()
    }

    /// Some are large enough to sync their own segment.
    pub fn payload(self, Value { number, .. }: Value) -> Option<Vec<u8>> {
        let is_tombstone = self == Kind::Compacted && number % 5 == 0;
        let size = if self == Kind::Queue && number % 997 == 0 { 300_000 } else { 40 + number as usize % 7 * 100 };
        (!is_tombstone).then(|| number.to_be_bytes().repeat(size / 4))
    }

    pub fn read(self, message: &impl Message) -> Seen {
        let name = str::from_utf8(message.headers().unwrap().get(0).value.unwrap()).unwrap();
        let (producer, number) = name.split_once('/').unwrap();
        let value = Value { producer: producer.parse().unwrap(), number: number.parse().unwrap() };
        assert!(message.payload() == self.payload(value).as_deref(), "{value:?} has changed");
        Seen { partition: message.partition(), offset: message.offset(), value }
    }

    /// Those of one producer's records that `log` may lack.
    pub fn expendable(self, sent: &BTreeSet<Value>, log: &[Seen]) -> BTreeSet<Value> {
        let last = BTreeMap::from_iter(sent.iter().map(|value| (key(*value), *value)));
        let stored_keys = BTreeSet::from_iter(log.iter().map(|seen| key(seen.value)));
        let first = BTreeMap::from_iter(log.iter().rev().map(|seen| (seen.partition, seen.value)));
        let may_go = |&value: &Value| match self {
            Kind::Queue => false,
            Kind::Compacted => {
                last[&key(value)] != value || (self.payload(value).is_none() && !stored_keys.contains(&key(value)))
            }
            Kind::Window => first.get(&partition(value)).is_some_and(|first| value < *first),
        };
        sent.iter().copied().filter(may_go).collect()
    }
}

/// For a header, since a tombstone has no payload.
pub fn name(value: Value) -> String {
    format!("{}/{}", value.producer, value.number)
}

pub fn key(value: Value) -> u32 {
    value.number % KEYS
}

pub fn partition(value: Value) -> i32 {
    key(value) as i32 % PARTITIONS
}

#[test]
fn only_what_a_policy_gives_up_is_expendable() {
    let value = |number| Value { producer: 1, number };
    let expendable = |kind: Kind, sent: &[u32], stored: &[u32]| {
        let log = stored.iter().map(|it| Seen { partition: partition(value(*it)), offset: 0, value: value(*it) });
        let sent = sent.iter().copied().map(value).collect();
        Vec::from_iter(kind.expendable(&sent, &Vec::from_iter(log)).iter().map(|it| it.number))
    };
    // 105 is the tombstone of 4.
    assert_eq!(expendable(Kind::Compacted, &[1, 4, 102, 105], &[]), [1, 4, 105]);
    assert_eq!(expendable(Kind::Compacted, &[1, 4, 102, 105], &[4]), [1, 4]);
    assert_eq!(expendable(Kind::Window, &[0, 1, 4, 8, 12], &[4, 12]), [0]);
    assert!(expendable(Kind::Queue, &[0, 4], &[4]).is_empty());
}
