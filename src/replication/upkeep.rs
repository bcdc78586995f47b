//! A broker's background work: it follows the metadata, runs fetchers, and tells the controller what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::fetcher::{Assignment, Fetcher};
use super::follower::{self, Cure, Cut};
use super::leader::{Circumstances, MAX_DRAIN};
use super::partition::{Partition, Review};
use super::replicas::{Hosted, Replicas};
use crate::controller::{Command, Controller};
use crate::metadata::PartitionState;
use crate::net::Network;
use crate::types::NodeId;

const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// A review looks at every shared partition, so they do not follow each other faster than this.
const REVIEW_PAUSE: Duration = Duration::from_millis(5);
/// A new fetcher starts with a full fetch, so a run of changes must leave it time for its real work.
const RESTART_PAUSE_PER_PARTITION: Duration = Duration::from_micros(10);
const PATIENCE: Duration = Duration::from_secs(2);
/// After a handover, clients get this long to ask once more, and hear who leads now.
const FAREWELL: Duration = Duration::from_millis(100);

struct Broker {
    id: NodeId,
    epoch: i64,
    replicas: Arc<Replicas>,
    controller: Arc<Controller>,
    network: Arc<dyn Network>,
}

/// Dropping it ends the work.
pub struct Upkeep {
    broker: Arc<Broker>,
    following: JoinSet<()>,
    reviewing: JoinSet<()>,
}

impl Upkeep {
    /// The broker has registered, and `replicas` has an image that shows it.
    pub fn start(replicas: Arc<Replicas>, controller: Arc<Controller>, network: Arc<dyn Network>) -> Upkeep {
        let id = replicas.config.node_id;
        let epoch = replicas.image().broker(id).map_or(-1, |broker| broker.epoch);
        let broker = Arc::new(Broker { id, epoch, replicas, controller, network });
        let mut following = JoinSet::from_iter([broker.clone().follow_metadata()]);
        following.spawn(broker.clone().follow_leaders());
        Upkeep { reviewing: JoinSet::from_iter([broker.clone().keep_reviewing()]), following, broker }
    }

    /// Lets followers catch up, then has the controller move this broker's leaderships and take it out of every ISR.
    pub async fn hand_over(&mut self) {
        let Broker { id, epoch, replicas, controller, .. } = &*self.broker;
        self.reviewing.shutdown().await;
        let has_others = replicas.image().brokers().any(|other| other.id != *id && !other.fenced);
        if !has_others || controller.controller().is_none() {
            return;
        }
        let started = Instant::now();
        let undrained = || replicas.hosted().all().filter(|partition| !partition.set_draining(Some(started))).count();
        while undrained() > 0 && started.elapsed() < MAX_DRAIN {
            sleep(Duration::from_millis(1)).await;
        }
        // Nodes that stop together may leave none to ask.
        let fencing = self.broker.execute(vec![Command::SetFenced { broker: *id, epoch: *epoch, fenced: true }]);
        let abandoned = async {
            while controller.has_quorum() {
                sleep(REVIEW_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            _ = fencing => sleep(FAREWELL).await,
            () = abandoned => {}
        }
    }

    pub async fn stop(mut self) {
        self.reviewing.shutdown().await;
        self.following.shutdown().await;
    }
}

impl Broker {
    async fn follow_metadata(self: Arc<Self>) {
        let mut images = self.controller.images();
        loop {
            let image = images.borrow_and_update().clone();
            self.replicas.apply(&image);
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    fn assignments(&self) -> BTreeMap<NodeId, Assignment> {
        let (hosted, mut assignments) = (self.replicas.hosted(), BTreeMap::new());
        for partition in hosted.shared() {
            let Some((leader, epoch)) = partition.followed() else { continue };
            let address = || hosted.image.broker(leader).map(|broker| broker.peer.to_string()).unwrap_or_default();
            let assignment =
                assignments.entry(leader).or_insert_with(|| Assignment { address: address(), partitions: Vec::new() });
            assignment.partitions.push((partition.clone(), epoch));
        }
        assignments
    }

    /// Runs a fetcher for each broker that leads something here.
    async fn follow_leaders(self: Arc<Self>) {
        // Each set ends its task when it is dropped.
        let (mut running, mut changes) =
            (BTreeMap::<NodeId, (Assignment, JoinSet<()>)>::new(), self.replicas.changes());
        loop {
            let assignments = self.assignments();
            running.retain(|leader, (assignment, _)| assignments.get(leader) == Some(assignment));
            for (leader, assignment) in assignments {
                running.entry(leader).or_insert_with(|| {
                    let (storage, network) = (self.replicas.storage.clone(), self.network.clone());
                    let fetcher = Fetcher {
                        node: self.id,
                        broker_epoch: self.epoch,
                        storage,
                        network,
                        assignment: assignment.clone(),
                    };
                    (assignment, JoinSet::from_iter([fetcher.run()]))
                });
            }
            sleep(RESTART_PAUSE_PER_PARTITION * running.values().map(|(it, _)| it.partitions.len() as u32).sum()).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns whether the controller has decided, and this node's partitions have followed.
    async fn execute(&self, commands: Vec<Command>) -> bool {
        let Ok((offset, _)) = self.controller.execute(commands, false, PATIENCE).await else { return false };
        timeout(PATIENCE, self.replicas.wait_for(|image| image.offset >= offset)).await.is_ok()
    }

    /// What to tell the controller, and whether a handover is waiting for followers.
    fn review(&self, hosted: &Hosted) -> (Vec<Command>, bool) {
        let (config, storage, now) = (&self.replicas.config.cluster, &self.replicas.storage, Instant::now());
        let (broker, epoch) = (self.id, self.epoch);
        if hosted.image.broker(broker).is_some_and(|it| it.epoch == epoch && it.fenced) {
            self.replicas.set_cut_off(false);
            return (vec![Command::SetFenced { broker, epoch, fenced: false }], false);
        }
        let still_fetching = self.controller.controller().is_none().then(|| {
            let last_fetches = self.replicas.last_fetches.lock();
            last_fetches.iter().filter(|(_, time)| now - **time < config.session_timeout).map(|(id, _)| *id).collect()
        });
        let circumstances =
            Circumstances { now, max_lag: config.replica_lag, rebalance_delay: config.rebalance_delay, still_fetching };
        let (mut commands, mut any_draining, mut any_cut_off) = (Vec::new(), false, false);
        for replica in hosted.shared() {
            let Review { proposal, is_draining, is_cut_off } = replica.review(storage, &circumstances);
            (any_draining, any_cut_off) = (any_draining || is_draining, any_cut_off || is_cut_off);
            commands.extend(proposal.map(Command::AlterPartition));
            let partition = replica.log.id();
            if let Some(state) = hosted.image.partition(partition).filter(|state| state.lacks_log_end_of(broker))
                && let Some((end, ticket)) = replica.log_end(storage, None)
                && storage.is_committed(ticket)
            {
                commands.push(Command::ReportLogEnd {
                    partition,
                    leader_epoch: state.leader_epoch,
                    broker,
                    epoch,
                    end,
                });
            }
        }
        self.replicas.set_cut_off(any_cut_off);
        (commands, any_draining)
    }

    /// The logs that are to be dropped, since they are unwanted or damaged. The controller hears of damage first.
    fn review_logs(&self, hosted: &Hosted, commands: &mut Vec<Command>) -> Vec<(Arc<Partition>, Cut)> {
        let (storage, mut cuts) = (&self.replicas.storage, Vec::new());
        for replica in hosted.shared() {
            let known = storage.has_met_damage().then(|| hosted.image.partition(replica.log.id())).flatten();
            match known.and_then(|known| replica.cure(known)) {
                Some(Cure::Report(command)) => commands.push(command),
                Some(Cure::Drop(cut)) => cuts.push((replica.clone(), cut)),
                None => cuts.extend(replica.is_unwanted().then(|| (replica.clone(), Cut::Unassigned))),
            }
        }
        storage.keep_damaged_files_of(|id, is_disk_full| {
            // A leader that is alone may be damaged too.
            hosted.image.partition(id).is_some_and(|PartitionState { replicas, isr, .. }| {
                replicas.contains(&self.id) && !isr.contains(&self.id) && (!is_disk_full || isr.len() < 2)
            })
        });
        cuts
    }

    async fn keep_reviewing(self: Arc<Self>) {
        let mut removing = JoinSet::new();
        loop {
            let hosted = Arc::clone(&self.replicas.hosted());
            let (mut commands, is_draining) = self.review(&hosted);
            let unwanted = self.review_logs(&hosted, &mut commands);
            let is_idle = commands.is_empty() && !is_draining;
            if !commands.is_empty() && !self.execute(commands).await {
                // The handovers may yet happen, but writes cannot wait for that.
                hosted.shared().for_each(|partition| _ = partition.set_draining(None));
            }
            removing.try_join_next();
            if !unwanted.is_empty() && removing.is_empty() {
                let storage = self.replicas.storage.clone();
                removing.spawn(async move {
                    follower::cut(storage, unwanted).await;
                    sleep(REVIEW_INTERVAL).await;
                });
            }
            let is_alone = hosted.shared().next().is_none();
            drop(hosted);
            sleep(REVIEW_PAUSE).await;
            match self.replicas.signals.review_due.notified() {
                due if is_idle && is_alone => due.await,
                due if is_idle => drop(timeout(REVIEW_INTERVAL, due).await),
                _ => {}
            }
        }
    }
}
