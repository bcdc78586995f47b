//! A leader is killed while all clients write to it and read from it.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::clients::Client;
use super::deployment::Deployment;
use super::driver::{Driver, Record};
use super::feature::Feature;
use super::trial::{Trial, assert_same, numbered};
use super::{attempt, side_by_side, stored};
use crate::support::PATIENCE;
use crate::support::cluster::Cluster;

/// One for each node to lead.
const PARTITIONS: i32 = 3;
const RECORDS_A_ROUND: i32 = 4 * PARTITIONS;
const ROUNDS_ON_EITHER_SIDE: usize = 3;

struct Flow {
    driver: Driver,
    topic: String,
    consumer: String,
    rounds: i32,
    acknowledged: Vec<Record>,
    read: Vec<Record>,
}

/// The outcome for each client.
pub fn check(deployment: &mut Deployment, clients: &[&'static Client]) -> Vec<Result<(), String>> {
    let victim = deployment.cluster.quorum().0;
    let flows = side_by_side(clients.to_vec(), |client| attempt(|| Flow::start(deployment, client, victim)));
    let flows = kill_under_load(&mut deployment.cluster, victim, flows);
    side_by_side(flows, |flow| flow.and_then(|flow| attempt(|| flow.finish(deployment))))
}

fn kill_under_load(cluster: &mut Cluster, victim: i32, flows: Vec<Result<Flow, String>>) -> Vec<Result<Flow, String>> {
    let ((starting, all_started), is_dead) = (channel(), &AtomicBool::new(false));
    let flows = Vec::from_iter(flows.into_iter().zip(std::iter::repeat(starting)));
    thread::scope(|scope| {
        scope.spawn(move || {
            // Each flow drops its sender once it is under way, or has failed.
            all_started.recv().unwrap_err();
            cluster[victim].kill();
            is_dead.store(true, Ordering::SeqCst);
        });
        side_by_side(flows, |(flow, starting)| {
            let mut flow = flow?;
            attempt(|| flow.outlast(starting, is_dead)).map(|()| flow)
        })
    })
}

impl Flow {
    /// Returns once records have come through every partition.
    fn start(deployment: &Deployment, client: &'static Client, victim: i32) -> Flow {
        let mut driver = Driver::start(client);
        let mut trial = Trial::new(deployment, &mut driver, Feature::Failover);
        trial.create_topic(&trial.name, PARTITIONS);
        assert!(trial.cluster.partitions(&trial.name).iter().any(|it| it.leader_id == victim));
        trial.open_producer(json!({"enable.idempotence": client.has(Feature::Idempotence)}));
        let (consumer, topic) = (trial.join("reader", json!({})), trial.name);
        let mut flow = Flow { driver, topic, consumer, rounds: 0, acknowledged: Vec::new(), read: Vec::new() };
        (0..ROUNDS_ON_EITHER_SIDE).for_each(|_| flow.send_round().unwrap());
        flow.read = flow.driver.take(&flow.consumer, |read| read.len() >= flow.acknowledged.len());
        flow
    }

    fn send_round(&mut self) -> Result<(), String> {
        let records = numbered(self.rounds * RECORDS_A_ROUND..(self.rounds + 1) * RECORDS_A_ROUND, PARTITIONS);
        self.rounds += 1;
        self.driver.try_call("send", json!({"topic": self.topic, "records": records}))?;
        self.acknowledged.extend(records);
        Ok(())
    }

    /// A client may give up on a round while there is no leader, but must then go on.
    fn outlast(&mut self, starting: Sender<()>, is_dead: &AtomicBool) {
        self.send_round().unwrap();
        drop(starting);
        let (started, mut rounds_after) = (Instant::now(), 0);
        while rounds_after < ROUNDS_ON_EITHER_SIDE {
            let is_after = is_dead.load(Ordering::SeqCst);
            match self.send_round() {
                Ok(()) => rounds_after += usize::from(is_after),
                Err(error) => {
                    assert!(started.elapsed() < PATIENCE, "{} no longer writes: {error}", self.topic);
                    thread::sleep(Duration::from_millis(200));
                }
            }
        }
    }

    fn finish(mut self, deployment: &Deployment) {
        let mut trial = Trial::new(deployment, &mut self.driver, Feature::Failover);
        trial.close_producer();
        let stored = stored::records(&stored::topic(trial.cluster, &self.topic));
        let mut seen = HashSet::new();
        let mut firsts = Vec::from_iter(stored.iter().filter(|it| seen.insert(&it.key)).cloned());
        if trial.driver.client.has(Feature::Idempotence) {
            assert_same(&format!("once each in {}", self.topic), &stored, &firsts);
        }
        let acknowledged: HashSet<_> = self.acknowledged.iter().map(|it| &it.key).collect();
        firsts.retain(|it| acknowledged.contains(&it.key));
        trial.assert_stored(&firsts, &self.acknowledged);

        // A group that loses its coordinator may go back to its last commit.
        let place = |it: &Record| (it.partition, it.offset);
        let count = |more: &[Record]| self.read.iter().chain(more).map(place).collect::<HashSet<_>>().len();
        let more = trial
            .driver
            .take(&self.consumer, |more| self.read.len() + more.len() >= stored.len() && count(more) >= stored.len());
        let read = BTreeMap::from_iter(self.read.iter().chain(&more).map(|it| (place(it), it.clone())));
        assert_same(&format!("read by {}", self.consumer), &Vec::from_iter(read.into_values()), &stored);
    }
}
