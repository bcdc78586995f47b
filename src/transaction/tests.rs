//! Stories of one transactional id on simulated time. The coordinator is replaced after every step that it can be.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::messages::{Reply, Step};
use super::*;
use crate::config::TransactionConfig;
use crate::coordinator::{Machine, Now, StateRecord, Stored, Waiter};
use crate::types::{Producer, ProducerId, Timestamp};

use TransactionError::*;

const CONFIG: TransactionConfig =
    TransactionConfig { max_timeout_ms: 60_000, id_expiration_ms: 100_000, max_ids: 1000 };

struct Sim {
    machine: Transactions,
    now: Now,
    log: Vec<StateRecord>,
    replies: HashMap<Waiter, Reply>,
    endings: Vec<Ending>,
    requests: u64,
}

fn at(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch }
}

fn partitions(indexes: &[i32]) -> Partitions {
    indexes.iter().map(|index| ("t".to_owned(), *index)).collect()
}

fn init(expected: Option<Producer>) -> Request {
    Request::Init { timeout_ms: 10_000, expected }
}

fn add(producer: Producer) -> Request {
    Request::Add { producer, partitions: partitions(&[0, 1]) }
}

fn end(producer: Producer, commits: bool, bumps: bool) -> Request {
    Request::End { producer, commits, bumps }
}

impl Sim {
    /// Producer 1 has a transaction open in this epoch.
    fn ongoing(epoch: i16) -> Sim {
        let now = Now { instant: Instant::now(), wall: Timestamp(0) };
        let (log, replies, endings, requests) = Default::default();
        let mut sim = Sim { machine: Transactions::new(CONFIG), now, log, replies, endings, requests };
        let transaction = Transaction { producer: at(1, epoch), ..Transaction::new(ProducerId(1), 10_000, now.wall) };
        sim.log.push(records::encode("id", Some(&transaction)));
        sim.restart();
        assert_eq!(sim.ask(add(at(1, epoch))), Ok(at(1, epoch)));
        sim
    }

    fn step(&mut self, decide: impl FnOnce(&mut Transactions, &mut Step)) {
        let mut step = Step::new(self.now);
        decide(&mut self.machine, &mut step);
        self.log.extend(step.records);
        self.endings.extend(step.effects);
        step.replies.into_iter().for_each(|(waiter, reply)| assert_eq!(self.replies.insert(waiter, reply), None));
    }

    fn send(&mut self, request: Request, fresh: Option<i64>) -> Waiter {
        self.requests += 1;
        let waiter = Waiter(self.requests);
        self.step(|machine, step| machine.handle("id", request, fresh.map(ProducerId), waiter, step));
        waiter
    }

    fn ask(&mut self, request: Request) -> Reply {
        self.restart();
        let waiter = self.send(request, None);
        self.replies[&waiter].clone()
    }

    fn restart(&mut self) {
        let before = std::mem::replace(&mut self.machine, Transactions::new(CONFIG));
        for StateRecord { key, value } in &self.log {
            self.machine
                .replay(Stored { key, value: value.as_deref(), written_at: self.now.wall, transaction: None }, self.now)
                .unwrap();
        }
        assert!(before.get("id").is_none_or(|before| self.machine.get("id") == Some(before)));
        self.endings.clear();
        self.machine.resume(self.now);
        self.pass(0);
    }

    fn pass(&mut self, seconds: u64) {
        self.now = Now {
            instant: self.now.instant + Duration::from_secs(seconds),
            wall: Timestamp(self.now.wall.0 + 1000 * seconds as i64),
        };
        while self.machine.next_deadline().is_some_and(|deadline| deadline <= self.now.instant) {
            self.step(|machine, step| machine.expire(step));
        }
    }

    /// Returns the markers' producer, and whether they commit.
    fn write_markers(&mut self) -> (Producer, bool) {
        let [ending] = &std::mem::take(&mut self.endings)[..] else { panic!() };
        self.step(|machine, step| machine.complete("id", step));
        (ending.producer, ending.commits)
    }
}

#[test]
fn an_end_may_be_repeated_but_not_reversed() {
    for (bumps, after) in [(false, at(1, 5)), (true, at(1, 6))] {
        let mut sim = Sim::ongoing(5);
        for round in 0..3 {
            assert_eq!(
                [true, false].map(|commits| sim.ask(end(at(1, 5), commits, bumps))),
                [Ok(after), Err(InvalidState)]
            );
            if round == 1 {
                assert_eq!(
                    (sim.endings[0].partitions.clone(), sim.write_markers()),
                    (partitions(&[0, 1]), (after, true))
                );
            }
        }
    }
}

#[test]
fn a_late_request_cannot_touch_the_next_transaction_of_a_producer_that_bumps() {
    let mut sim = Sim::ongoing(5);
    sim.ask(end(at(1, 5), true, true)).unwrap();
    sim.write_markers();
    assert_eq!([end(at(1, 6), true, true), add(at(1, 6))].map(|it| sim.ask(it)), [Err(InvalidState), Ok(at(1, 6))]);
    assert_eq!(
        [end(at(1, 5), true, true), add(at(1, 5)), add(at(2, 6))].map(|it| sim.ask(it)),
        [Err(Fenced), Err(Fenced), Err(UnknownProducer)]
    );
    let verify = Request::Verify { producer: at(1, 6), partitions: partitions(&[1, 2]) };
    assert_eq!(sim.ask(verify), Err(NotAdded(partitions(&[2]))));
}

#[test]
fn the_next_transaction_waits_for_the_markers_but_not_for_ever() {
    let mut sim = Sim::ongoing(5);
    sim.ask(end(at(1, 5), false, false)).unwrap();
    let early = sim.send(add(at(1, 5)), None);
    sim.pass(2);
    let late = sim.send(add(at(1, 5)), None);
    assert_eq!((sim.replies.get(&early), sim.replies.get(&late)), (Some(&Err(Busy)), None));
    sim.write_markers();
    assert_eq!((&sim.replies[&late], sim.machine.get("id").unwrap().state), (&Ok(at(1, 5)), State::Ongoing));
}

#[test]
fn a_new_producer_aborts_and_fences_the_old_one() {
    let mut sim = Sim::ongoing(5);
    let new = sim.send(init(None), None);
    assert_eq!((sim.write_markers(), &sim.replies[&new]), ((at(1, 6), false), &Ok(at(1, 7))));
    for request in [add(at(1, 5)), end(at(1, 5), false, true), end(at(1, 5), true, false), init(Some(at(1, 5)))] {
        assert_eq!(sim.ask(request), Err(Fenced));
    }
    assert_eq!([(); 2].map(|()| sim.ask(init(Some(at(1, 7))))), [Ok(at(1, 8)), Ok(at(1, 8))]);
}

#[test]
fn a_transaction_times_out_its_producer_can_go_on_and_an_unused_id_expires() {
    let mut sim = Sim::ongoing(5);
    sim.pass(9);
    sim.restart();
    assert!(sim.endings.is_empty());
    sim.pass(1);
    assert_eq!(sim.write_markers(), (at(1, 6), false));
    let requests =
        [end(at(1, 5), true, false), end(at(1, 5), true, true), end(at(1, 5), false, true), init(Some(at(1, 5)))];
    assert_eq!(requests.map(|it| sim.ask(it)), [Err(Fenced), Err(InvalidState), Ok(at(1, 6)), Ok(at(1, 6))]);
    sim.pass(99);
    assert_eq!(sim.machine.list().count(), 1);
    sim.pass(1);
    assert_eq!([add(at(1, 6)), init(None)].map(|it| sim.ask(it)), [Err(UnknownProducer), Err(NeedsProducerId)]);
    assert_eq!(sim.ask(Request::Init { timeout_ms: 60_001, expected: None }), Err(InvalidTimeout));
}

#[test]
fn a_producer_whose_epochs_are_used_up_gets_a_new_id() {
    let last = at(1, i16::MAX - 1);
    let mut sim = Sim::ongoing(last.epoch);
    assert_eq!(sim.ask(end(last, true, true)), Err(NeedsProducerId));
    sim.send(end(last, true, true), Some(2));
    assert_eq!(sim.ask(end(last, true, true)), Ok(at(2, 0)));
    let next = sim.send(add(at(2, 0)), None);
    assert_eq!((sim.write_markers(), &sim.replies[&next]), ((at(1, i16::MAX), true), &Ok(at(2, 0))));

    let mut sim = Sim::ongoing(last.epoch);
    sim.pass(10);
    sim.write_markers();
    assert_eq!([add(at(1, i16::MAX)), init(Some(last))].map(|it| sim.ask(it)), [Err(Fenced), Err(NeedsProducerId)]);
    sim.send(init(Some(last)), Some(3));
    assert_eq!(sim.ask(init(Some(last))), Ok(at(3, 0)));
}
