//! What the clients of one topic did and were told, and the anomalies that Jepsen's queue workload looks for.

use std::collections::{BTreeMap, BTreeSet};

/// Each record has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub producer: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub partition: i32,
    pub offset: i64,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// Its commit was never asked for.
    Aborted,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Transaction {
    /// Their offsets are committed with it. No two producers read one partition.
    pub reads: Vec<Seen>,
    pub writes: Vec<Value>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Outside transactions, by producers that never give up.
    pub sent: BTreeSet<Value>,
    /// The offsets that producers were told.
    pub receipts: Vec<Seen>,
    pub transactions: Vec<Transaction>,
    /// Each is what one consumer polled between two rebalances.
    pub runs: Vec<Vec<Seen>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Anomaly {
    Lost(Value),
    Duplicate(Value),
    /// A client saw this, and the log has another value there, or this one elsewhere.
    Conflict(Seen),
    /// It was aborted, or never sent, or is gone since it was read.
    DirtyRead(Seen),
    Reordered(Seen),
    /// A consumer's poll did not follow on its last.
    Jump(Seen),
    /// The transactions that took effect have skipped this record, or read another twice.
    NotOnce(Seen),
    /// This transaction has read its own writes, or depends on others that read each other's.
    Cycle(usize),
}

impl History {
    /// `log` is what a consumer of committed records gets in the end, one partition after the other.
    pub fn anomalies(&self, log: &[Seen]) -> Vec<Anomaly> {
        let (mut places, mut latest, mut anomalies) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (place, &seen) in log.iter().enumerate() {
            if places.insert(seen.value, place).is_some() {
                anomalies.push(Anomaly::Duplicate(seen.value));
            } else if latest.insert((seen.partition, seen.value.producer), seen.value) > Some(seen.value) {
                anomalies.push(Anomaly::Reordered(seen));
            }
        }

        // One whose outcome is unknown must be whole if any of it shows.
        let took_effect = |it: &&Transaction| match it.outcome {
            Outcome::Unknown => it.writes.iter().any(|value| places.contains_key(value)),
            outcome => outcome == Outcome::Committed,
        };
        let effective = Vec::from_iter(self.transactions.iter().filter(took_effect));
        let due: BTreeSet<&Value> = self.sent.iter().chain(effective.iter().flat_map(|it| &it.writes)).collect();
        anomalies.extend(due.iter().filter(|value| !places.contains_key(value)).map(|value| Anomaly::Lost(**value)));

        let reads = || self.runs.iter().chain(self.transactions.iter().map(|it| &it.reads));
        let dirty = log.iter().chain(reads().flatten()).filter(|seen| !due.contains(&seen.value));
        anomalies.extend(dirty.map(|seen| Anomaly::DirtyRead(*seen)));

        let values = BTreeMap::from_iter(log.iter().map(|seen| ((seen.partition, seen.offset), seen.value)));
        let conflicts = self.receipts.iter().chain(reads().flatten()).filter(|seen| {
            values.get(&(seen.partition, seen.offset)).is_some_and(|value| *value != seen.value)
                || places.get(&seen.value).is_some_and(|place| log[*place] != **seen)
        });
        anomalies.extend(conflicts.map(|seen| Anomaly::Conflict(*seen)));

        for run in reads() {
            let mut next = BTreeMap::new();
            for (seen, place) in run.iter().filter_map(|seen| Some((seen, *places.get(&seen.value)?))) {
                let has_jumped = next.insert(seen.partition, place + 1).is_some_and(|next| next != place);
                anomalies.extend(has_jumped.then_some(Anomaly::Jump(*seen)));
            }
        }

        for stored in log.chunk_by(|a, b| a.partition == b.partition) {
            let read = effective.iter().flat_map(|it| &it.reads).filter(|it| it.partition == stored[0].partition);
            let stray = read.enumerate().find(|(place, seen)| stored.get(*place) != Some(seen));
            anomalies.extend(stray.map(|(place, seen)| Anomaly::NotOnce(*stored.get(place).unwrap_or(seen))));
        }
        anomalies.extend(self.first_in_a_cycle().map(Anomaly::Cycle));
        anomalies
    }

    /// Takes away the transactions that read only from those taken before. Any that is left depends on a cycle.
    fn first_in_a_cycle(&self) -> Option<usize> {
        let numbered = || self.transactions.iter().enumerate();
        let writers = BTreeMap::from_iter(numbered().flat_map(|(at, it)| it.writes.iter().map(move |it| (it, at))));
        let (mut readers, mut waits) = (vec![Vec::new(); self.transactions.len()], vec![0; self.transactions.len()]);
        for (reader, transaction) in numbered() {
            for writer in transaction.reads.iter().filter_map(|seen| writers.get(&seen.value)) {
                readers[*writer].push(reader);
                waits[reader] += 1;
            }
        }
        let mut free = Vec::from_iter((0..waits.len()).filter(|at| waits[*at] == 0));
        while let Some(writer) = free.pop() {
            for &reader in &readers[writer] {
                waits[reader] -= 1;
                free.extend((waits[reader] == 0).then_some(reader));
            }
        }
        waits.iter().position(|count| *count > 0)
    }
}

/// Each spoils a sound history in one way.
#[test]
fn the_checker_finds_each_anomaly() {
    use Anomaly::*;
    const fn seen(offset: i64, producer: u32, number: u32) -> Seen {
        Seen { partition: 0, offset, value: Value { producer, number } }
    }
    // A, B and C are plain. D and E are of one transaction, F of the next, and X is aborted.
    const ALL: [Seen; 7] =
        [seen(0, 1, 0), seen(1, 1, 1), seen(2, 1, 2), seen(3, 2, 0), seen(4, 2, 1), seen(6, 2, 2), seen(8, 2, 3)];
    let [a, b, c, d, e, f, x] = ALL;
    let found = |spoil: &dyn Fn(&mut History, &mut Vec<Seen>)| {
        let transaction = |reads: &[Seen], writes: &[Seen], outcome| Transaction {
            reads: reads.into(),
            writes: writes.iter().map(|it| it.value).collect(),
            outcome,
        };
        let transactions = vec![
            transaction(&[a], &[d, e], Outcome::Unknown),
            transaction(&[b], &[f], Outcome::Committed),
            transaction(&[c], &[x], Outcome::Aborted),
        ];
        let (sent, runs) = ([a, b, c].map(|it| it.value).into(), vec![vec![a, b, c], vec![b, c]]);
        let (mut history, mut log) = (History { sent, receipts: Vec::new(), transactions, runs }, ALL[..6].to_vec());
        spoil(&mut history, &mut log);
        history.anomalies(&log)
    };
    assert_eq!(found(&|history, _| history.receipts.extend(ALL)), []);
    assert_eq!(found(&|_, log| _ = log.remove(2)), [Lost(c.value)]);
    assert_eq!(found(&|_, log| _ = log.remove(4)), [Lost(e.value)]);
    assert_eq!(found(&|_, log| _ = log.remove(5)), [Lost(f.value)]);
    assert_eq!(found(&|_, log| log.push(Seen { offset: 9, ..f })), [Duplicate(f.value)]);
    assert_eq!(found(&|_, log| log.push(x)), [DirtyRead(x)]);
    assert_eq!(found(&|history, _| history.runs.push(vec![x])), [DirtyRead(x)]);
    for receipt in [Seen { offset: 1, ..x }, Seen { offset: 9, ..a }] {
        assert_eq!(found(&|history, _| history.receipts.push(receipt)), [Conflict(receipt)]);
    }
    assert_eq!(
        found(&|_, log| (log[3].value, log[4].value) = (e.value, d.value)),
        [Reordered(Seen { offset: 4, ..d })]
    );
    assert_eq!(found(&|history, _| history.runs.extend([vec![a, c], vec![b, a]])), [Jump(c), Jump(a)]);
    for read in [a, c] {
        assert_eq!(found(&|history, _| history.transactions[1].reads = vec![read]), [NotOnce(b)]);
    }
    assert_eq!(found(&|history, _| history.transactions[1].reads = vec![b, c, d, e, f]), [Cycle(1)]);
    let read_each_others = |history: &mut History, _: &mut Vec<Seen>| {
        (history.transactions[0].reads, history.transactions[1].reads) = (vec![f], vec![d]);
    };
    assert!(found(&read_each_others).contains(&Cycle(0)));
}
