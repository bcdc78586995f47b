//! The controller's decisions, without a quorum under them.

use std::collections::BTreeMap;

use super::change::Change;
use super::command::{Command, Edit, NewTopic, Outcome, Placement, Proposal, Registration, Restart};
use super::rejection::Rejection;
use super::topics::MAX_PARTITIONS;
use crate::config::{Config, Sources};
use crate::metadata::{Image, LogEnd, PartitionState};
use crate::types::{CONSUMER_OFFSETS_TOPIC, Endpoint, LeaderEpoch, NodeId, Offset, PartitionId, StartId, TopicId};

struct Cluster {
    config: Config,
    image: Image,
    alive: BTreeMap<NodeId, StartId>,
    racks: Vec<&'static str>,
}

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Cluster {
    /// Brokers 1 to `count` are running.
    fn new(count: i32, racks: &[&'static str]) -> Cluster {
        let config = Config::new(&Sources::default()).unwrap();
        let mut cluster = Cluster { config, image: Image::default(), alive: BTreeMap::new(), racks: racks.to_vec() };
        (1..=count).for_each(|id| cluster.restart(id, Restart::Behind));
        cluster
    }

    /// With a topic `t` of one partition on brokers 1, 2 and 3.
    fn with_partition(count: i32) -> Cluster {
        let mut cluster = Cluster::new(count, &[]);
        cluster.create_as("t", Placement::Manual(vec![ids(&[1, 2, 3])]), false).unwrap();
        cluster
    }

    fn decide<T>(&mut self, decide: impl FnOnce(&mut Change<'_>) -> T) -> T {
        let mut change = Change::new(&self.image, &self.config, self.alive.clone());
        let outcome = decide(&mut change);
        change.records.iter().for_each(|record| self.image.apply(record));
        outcome
    }

    fn execute(&mut self, command: Command) -> Result<Outcome, Rejection> {
        self.decide(|change| change.execute(command))
    }

    fn restart(&mut self, id: i32, restart: Restart) {
        let (rack, id) = (self.racks.get(id as usize - 1).map(|rack| rack.to_string()), NodeId(id));
        let start = StartId(self.image.start_of(id).map_or(0, |start| start.0 + 1));
        self.alive.insert(id, start);
        self.execute(Command::Register(Registration {
            id,
            start,
            restart,
            broker: Some((Vec::new(), Endpoint::default())),
            rack,
        }))
        .unwrap();
        self.execute(Command::SetFenced { broker: id, epoch: self.epoch(id.0), fenced: false }).unwrap();
    }

    fn epoch(&self, id: i32) -> i64 {
        self.image.broker(NodeId(id)).unwrap().epoch
    }

    fn fence(&mut self, brokers: &[i32]) {
        for id in ids(brokers) {
            self.alive.remove(&id);
            self.decide(|change| change.set_fenced(id, true));
        }
    }

    fn create_as(&mut self, name: &str, placement: Placement, fold_case: bool) -> Result<Outcome, Rejection> {
        let (id, name, overrides) = (TopicId::random(), name.to_owned(), Default::default());
        self.execute(Command::CreateTopic(NewTopic { id, name, placement, overrides, fold_case }))
    }

    fn create(&mut self, name: &str, partitions: i32, replication_factor: Option<i16>) -> Result<Outcome, Rejection> {
        self.create_as(name, Placement::Automatic { partitions, replication_factor }, false)
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.image.topic_named("t").unwrap().id, index: 0 }
    }

    fn state(&self) -> &PartitionState {
        self.image.partition(self.id()).unwrap()
    }

    fn leader(&self) -> Option<i32> {
        self.state().leader.map(|id| id.0)
    }

    fn proposal(&self, isr: &[i32]) -> Command {
        let isr = isr.iter().map(|&id| (NodeId(id), Some(self.epoch(id)))).collect();
        Command::AlterPartition(Proposal {
            partition: self.id(),
            partition_epoch: self.state().partition_epoch,
            isr,
            successor: None,
        })
    }

    fn propose(&mut self, isr: &[i32]) {
        self.execute(self.proposal(isr)).unwrap();
    }

    fn report(&mut self, id: i32, last_epoch: i32, offset: i64) {
        let end = LogEnd { last_epoch: Some(LeaderEpoch(last_epoch)), offset: Offset(offset) };
        let (partition, leader_epoch, epoch) = (self.id(), self.state().leader_epoch, self.epoch(id));
        self.execute(Command::ReportLogEnd { partition, leader_epoch, broker: NodeId(id), epoch, end }).unwrap();
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<Outcome, Rejection> {
        self.execute(Command::Reassign { partition: self.id(), target: target.map(ids), may_change_factor: true })
    }

    /// The most partitions that one broker has more than another, at these places in the lists of replicas.
    fn skew(&self, places: impl std::slice::SliceIndex<[NodeId], Output = [NodeId]> + Clone) -> usize {
        let held = |id| {
            self.image
                .topics()
                .flat_map(|it| &it.partitions)
                .filter(|it| it.replicas[places.clone()].contains(&id))
                .count()
        };
        let counts: Vec<usize> = self.image.brokers().map(|broker| held(broker.id)).collect();
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    }
}

#[test]
fn replicas_and_leaders_are_even_within_one_topic_and_across_many() {
    for (brokers, factor) in [(3, 1), (3, 2), (3, 3), (4, 3), (5, 2), (6, 3), (7, 3)] {
        for (topics, partitions) in [(1, 5), (1, 60), (60, 1), (12, 5)] {
            let mut cluster = Cluster::new(brokers, &[]);
            (0..topics).for_each(|topic| _ = cluster.create(&format!("t{topic}"), partitions, Some(factor)).unwrap());
            let skews = (cluster.skew(..1), cluster.skew(..));
            assert!(skews.0 <= 1 && skews.1 <= 2, "{skews:?} for {topics} x {partitions} x {factor} on {brokers}");
        }
    }
}

#[test]
fn a_damaged_follower_is_not_counted_on_and_its_report_counts_once() {
    let mut cluster = Cluster::with_partition(3);
    cluster.propose(&[1, 2]);
    let (partition, leader_epoch) = (cluster.id(), cluster.state().leader_epoch);
    let report = |id| Command::ReportDamage { partition, leader_epoch, broker: NodeId(id) };
    [1, 2].into_iter().for_each(|id| _ = cluster.execute(report(id)).unwrap());
    assert_eq!((cluster.state().whole().collect(), cluster.state().leader_epoch.0), (ids(&[1]), leader_epoch.0 + 1));
    cluster.propose(&[1, 2]);
    cluster.execute(report(2)).unwrap();
    assert_eq!(cluster.state().isr, ids(&[1, 2]));
}

#[test]
fn a_dead_leaders_partitions_go_to_all_the_others() {
    let mut cluster = Cluster::new(3, &[]);
    cluster.create("t", 60, None).unwrap();
    cluster.fence(&[1]);
    let partitions = &cluster.image.topic_named("t").unwrap().partitions;
    assert_eq!(partitions.iter().filter(|state| state.leader == Some(NodeId(2))).count(), 30);
}

#[test]
fn replicas_are_in_as_many_racks_as_there_can_be() {
    for (racks, factor, expected) in [
        (["a", "a", "b", "b", "c", "c"], 3, 3),
        (["a", "a", "a", "a", "a", "b"], 3, 2),
        (["a", "b", "a", "b", "a", "b"], 2, 2),
    ] {
        let mut cluster = Cluster::new(6, &racks);
        cluster.create("t", 30, Some(factor)).unwrap();
        for state in &cluster.image.topic_named("t").unwrap().partitions {
            assert_eq!(
                std::collections::BTreeSet::from_iter(state.replicas.iter().map(|id| racks[id.0 as usize - 1])).len(),
                expected
            );
        }
        assert_eq!(cluster.skew(..1), 0);
    }
}

#[test]
fn creation_waits_for_listed_voters_and_the_offsets_topic_grows_with_the_cluster() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.create(CONSUMER_OFFSETS_TOPIC, 6, None).unwrap();
    assert!(matches!(
        cluster.create("t", 1, Some(2)),
        Err(Rejection::InvalidReplicationFactor { wanted: 2, brokers: 1 })
    ));
    cluster.config.cluster.voters = (1..=3).map(|id| (NodeId(id), Endpoint::default())).collect();
    cluster.restart(2, Restart::Behind);
    assert!(matches!(cluster.create("t", 1, None), Err(Rejection::NotYet(_))));
    cluster.restart(3, Restart::Behind);
    cluster.decide(|change| change.grow_internal_topic(crate::types::CONSUMER_OFFSETS_TOPIC)).unwrap();
    assert!(cluster.skew(..1) == 0 && cluster.skew(..) == 0);
    assert_eq!(cluster.create("t", 1, None), Ok(Outcome::Created { partitions: 1, replication_factor: 3 }));
}

#[test]
fn only_a_replica_that_has_all_that_is_committed_is_elected() {
    let mut cluster = Cluster::with_partition(3);
    cluster.fence(&[3, 2, 1]);
    assert_eq!((cluster.leader(), &cluster.state().elr), (None, &ids(&[2, 1])));
    cluster.restart(3, Restart::Clean);
    cluster.report(3, 0, 5);
    assert_eq!(cluster.leader(), None, "it left while the others went on committing");
    cluster.restart(1, Restart::Behind);
    cluster.report(1, 0, 0);
    assert_eq!(cluster.leader(), None);
    cluster.restart(2, Restart::Clean);
    assert_eq!((cluster.leader(), cluster.state().leader_epoch), (Some(2), LeaderEpoch(1)));
    cluster.propose(&[2, 3]);
    assert!(cluster.state().elr.is_empty());
}

#[test]
fn after_a_crash_that_may_have_lost_records_all_of_the_last_isr_is_heard() {
    let mut cluster = Cluster::with_partition(3);
    cluster.fence(&[3, 2, 1]);
    for id in [1, 3] {
        cluster.restart(id, Restart::MayHaveLostRecords);
        cluster.report(id, 0, 7);
    }
    cluster.restart(2, Restart::MayHaveLostRecords);
    assert_eq!(cluster.leader(), None);
    cluster.report(2, 0, 9);
    assert_eq!(cluster.leader(), Some(2));
}

#[test]
fn a_later_epoch_that_nobody_copied_does_not_win_a_recovery() {
    let mut cluster = Cluster::with_partition(3);
    cluster.fence(&[1, 2]);
    cluster.restart(1, Restart::Clean);
    cluster.propose(&[1, 3]);
    cluster.fence(&[1, 3]);
    for (id, last_epoch) in [(2, 1), (3, 0)] {
        cluster.restart(id, Restart::Crashed);
        cluster.report(id, last_epoch, 11);
    }
    assert_eq!(cluster.leader(), Some(3));
}

#[test]
fn an_unclean_election_takes_asking_for() {
    let lost = || {
        let mut cluster = Cluster::with_partition(3);
        cluster.fence(&[3, 2, 1]);
        cluster.restart(3, Restart::Clean);
        cluster.report(3, 0, 5);
        cluster
    };
    let setting = vec![("unclean.leader.election.enable".to_owned(), Edit::Set("true".to_owned()))];
    let (mut elected, mut configured) = (lost(), lost());
    elected.execute(Command::Elect { partition: elected.id(), unclean: true }).unwrap();
    configured
        .execute(Command::AlterConfigs {
            resource: super::Resource::Topic("t".to_owned()),
            replaces: false,
            edits: setting,
        })
        .unwrap();
    assert!([elected, configured].iter().all(|it| it.leader() == Some(3) && it.state().elr.is_empty()));
}

#[test]
fn a_proposal_adds_no_broker_that_has_restarted_since_and_works_only_once() {
    let mut cluster = Cluster::with_partition(3);
    cluster.propose(&[1, 2]);
    let (late, epoch) = (cluster.proposal(&[1, 2, 3]), cluster.state().partition_epoch);
    cluster.decide(|change| change.set_fenced(NodeId(3), true));
    cluster.execute(late.clone()).unwrap();
    assert_eq!((&cluster.state().isr, cluster.state().partition_epoch), (&ids(&[1, 2]), epoch + 1));
    cluster.decide(|change| change.set_fenced(NodeId(3), false));
    cluster.execute(late).unwrap();
    let before_restart = cluster.proposal(&[1, 2, 3]);
    cluster.restart(3, Restart::Behind);
    cluster.execute(before_restart).unwrap();
    assert_eq!(cluster.state().isr, ids(&[1, 2]));
}

#[test]
fn a_damaged_leader_gives_way_to_an_eligible_replica() {
    let mut cluster = Cluster::with_partition(3);
    cluster.fence(&[3, 2]);
    cluster.propose(&[]);
    assert_eq!(cluster.leader(), Some(1));
    cluster.restart(2, Restart::Clean);
    cluster.propose(&[]);
    assert_eq!((cluster.leader(), &cluster.state().elr), (Some(2), &Vec::new()));
}

#[test]
fn a_reassignment_ends_only_with_the_new_replicas_in_sync_and_in_a_new_epoch() {
    let mut cluster = Cluster::with_partition(5);
    assert_eq!(cluster.reassign(None), Err(Rejection::NoReassignment));
    cluster.reassign(Some(&[2, 4])).unwrap();
    cluster.reassign(None).unwrap();
    assert_eq!((&cluster.state().replicas, cluster.state().leader_epoch), (&ids(&[1, 2, 3]), LeaderEpoch(1)));

    cluster.reassign(Some(&[5, 4, 3])).unwrap();
    cluster.propose(&[1, 2, 3, 4]);
    assert_eq!((cluster.state().replicas.len(), cluster.state().min_isr(None)), (5, 2));
    cluster.propose(&[1, 2, 3, 4, 5]);
    assert_eq!(
        (&cluster.state().replicas, cluster.leader(), &cluster.state().reassignment),
        (&ids(&[5, 4, 3]), Some(5), &None)
    );
}

#[test]
fn names_that_differ_in_case_collide_only_where_their_directories_would() {
    let mut cluster = Cluster::new(1, &[]);
    let mut create = |name, fold_case| cluster.create_as(name, Placement::Manual(vec![ids(&[1])]), fold_case);
    create("a.b", false).unwrap();
    assert_eq!(create("a_b", false), Err(Rejection::Collision("a.b".to_owned())));
    assert_eq!(create("A.b", true), Err(Rejection::Collision("a.b".to_owned())));
    create("A.b", false).unwrap();
    assert!(matches!(create("__cluster_metadata", false), Err(Rejection::Invalid(_))));
}

#[test]
fn a_full_cluster_still_has_room_for_its_offsets_topic() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.create("a", MAX_PARTITIONS as i32, None).unwrap();
    assert_eq!(cluster.create("b", 1, None), Err(Rejection::TooManyPartitions(MAX_PARTITIONS)));
    cluster.create(CONSUMER_OFFSETS_TOPIC, 2, None).unwrap();
}

#[test]
fn a_snapshot_rebuilds_the_image() {
    let mut cluster = Cluster::with_partition(4);
    cluster.execute(Command::DeleteTopic(cluster.id().topic)).unwrap();
    cluster.create("t", 5, None).unwrap();
    cluster.reassign(Some(&[4, 3, 2, 1])).unwrap();
    cluster.execute(Command::AllocateProducerIds).unwrap();
    for (resource, key) in [
        (super::Resource::Broker(None), "min.insync.replicas"),
        (super::Resource::Group("g".to_owned()), "consumer.heartbeat.interval.ms"),
    ] {
        let edits = vec![(key.to_owned(), Edit::Set("300".to_owned()))];
        cluster.execute(Command::AlterConfigs { resource, edits, replaces: false }).unwrap();
    }
    assert_eq!(cluster.image.default_min_isr(), Some(300));
    cluster.fence(&[2]);

    let mut rebuilt = Image::default();
    cluster.image.to_records().iter().for_each(|record| rebuilt.apply(record));
    assert_eq!(rebuilt, cluster.image);
    assert!(rebuilt.topic_named("t").unwrap().recreated && rebuilt.partition_count() == 5);
}
