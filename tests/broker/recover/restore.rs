//! Backups, restored at new addresses.

use kafka_protocol::messages::{CreateAclsRequest, DescribeUserScramCredentialsRequest, OffsetFetchRequest};

use super::{execute, has, is_turned_away, look, refound, stored};
use crate::cluster::{PATIENT, topic_on};
use crate::recovery::copy_dir;
use crate::security::{READ, TOPIC, acl, any_acl, describe_acls_request, set_password_request};
use crate::support::batches::{batch, timed};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::{Broker, Product, files_in};
use crate::support::security::AUTHORIZER;
use crate::support::wire::{commit_request, metadata_request, text};

const SETTINGS: [&str; 5] =
    [PATIENT[0], PATIENT[1], AUTHORIZER, "super.users=User:ANONYMOUS", "offsets.topic.num.partitions=2"];

pub fn append(cluster: &Cluster, topic: &str, value: &str) {
    eventually("it is stored", || {
        (cluster.leader(topic, 0).produce(topic, 0, batch([value])).error_code == 0).then_some(())
    });
}

pub fn commit(cluster: &Cluster, offset: i64) {
    cluster.coordinator("g");
    let request = commit_request("g", "t", 0, offset);
    cluster.ask("it is committed", &request, 8, |it| (it.topics[0].partitions[0].error_code == 0).then_some(()));
}

pub fn committed(cluster: &Cluster) -> i64 {
    let request = OffsetFetchRequest::default().with_group_id(text("g"));
    cluster.ask("the offset is known", &request.with_topics(None), 7, |it| {
        (it.error_code == 0).then(|| it.topics[0].partitions[0].committed_offset)
    })
}

/// What a snapshot of its file system would hold.
fn snapshot(node: &mut Broker, to: &Broker) {
    node.freeze();
    copy_dir(&node.data, &to.data);
    node.thaw();
}

#[test]
fn one_node_is_restored_with_all_that_it_held() {
    let mut original = stored::written();
    let restored = stored::copy_of(&original.data);
    original.restart();
    let later_producer = original.connect().init_producer_id(5);
    let report = look(&restored, "restore", 0);
    has(&report, &["\nt 0 1 3 ", "\nt 1 1 1 ", "what came after the backup", "6 of 6 partition(s)", "add --execute"]);

    let cluster_id = refound(&restored, "restore");
    has(&look(&restored, "restore --execute", 0), &[&format!("is now the only voter of cluster {cluster_id}")]);
    let restored = restored.started();
    stored::check(&restored);
    let metadata = restored.connect().call(&metadata_request(&[], false), 12);
    assert_eq!(format!("{}:{}", metadata.brokers[0].host, metadata.brokers[0].port), restored.address);
    assert!(
        metadata.cluster_id.unwrap().as_str() == cluster_id && restored.connect().init_producer_id(5) > later_producer
    );
}

#[test]
fn a_cluster_is_restored_beside_its_original_which_runs_on() {
    let mut original = Cluster::start(4, &SETTINGS);
    topic_on(&original, "t", &[1, 2, 3], &[]);
    topic_on(&original, "sole", &[4], &[]);
    ["t", "sole"].iter().for_each(|topic| append(&original, topic, "before"));
    commit(&original, 1);
    original[1].connect().call(&set_password_request("carol", 1, "secret"), 0);
    original[1].connect().call(&CreateAclsRequest::default().with_creations(vec![acl("carol", READ, TOPIC, "t")]), 3);
    let mut restored = Cluster::prepare(Product::Ottla, 4, &SETTINGS);
    original.nodes.iter_mut().for_each(Broker::stop);
    original.ids().for_each(|id| copy_dir(&original[id].data, &restored[id].data));
    let spare = restored[4].home.path().join("spare");
    copy_dir(&original[4].data, &spare);
    original.restart_all();
    ["t", "sole"].iter().for_each(|topic| append(&original, topic, "original"));

    let offset_of = |id: &i32| {
        let report: serde_json::Value = serde_json::from_str(&look(&restored[*id], "restore --json", 0)).unwrap();
        report["metadata_offset"].as_u64()
    };
    let first = (1..=3).max_by_key(offset_of).unwrap();
    let rejoin = format!("rejoin --cluster-id {}", refound(&restored[first], "restore"));
    for id in (1..=3).filter(|id| *id != first) {
        has(&look(&restored[id], &rejoin, 0), &["keeps its partitions, and loses its own metadata", "add --execute"]);
        execute(&restored[id], &rejoin);
        has(&look(&restored[id], &format!("{rejoin} --execute"), 0), &["now belongs to cluster"]);
        has(&look(&restored[id], "restore --execute", 1), &["has no metadata, since it is to rejoin"]);
    }
    (1..=3).for_each(|id| {
        let command = restored[id].command();
        restored[id].spawn(command)
    });
    (1..=3).for_each(|id| restored[id].wait_until_ready());
    is_turned_away(&mut restored[4], "belongs to cluster");
    execute(&restored[4], &rejoin);
    restored.restart_all();

    for topic in ["t", "sole"] {
        append(&restored, topic, "restored");
        assert_eq!(restored.values(topic, 0), ["before", "restored"]);
        assert_eq!(original.values(topic, 0), ["before", "original"]);
        restored.compare_replicas(topic);
    }
    assert_eq!((committed(&restored), restored.quorum().1, restored.quorum().2), (1, vec![1, 2, 3], vec![4]));
    let client = &mut restored[4].connect();
    let users = client.call(&DescribeUserScramCredentialsRequest::default().with_users(None), 0).results;
    let acls = client.call(&describe_acls_request(any_acl()), 3).resources;
    assert_eq!([users[0].user.as_str(), acls[0].acls[0].principal.as_str()], ["carol", "User:carol"]);
    original.settle();

    // The same backup, once more, is older than the new cluster knows that node.
    restored[4].stop();
    std::fs::remove_dir_all(&restored[4].data).and_then(|()| std::fs::rename(spare, &restored[4].data)).unwrap();
    execute(&restored[4], &rejoin);
    restored[4].restart();
    restored[4].wait_for_log("is older than the cluster knows it");
}

#[test]
fn of_snapshots_from_different_moments_the_longest_log_is_kept_and_unknown_topics_are_set_aside() {
    let (mut original, mut restored) = (Cluster::start(3, &PATIENT), Cluster::prepare(Product::Ottla, 3, &PATIENT));
    topic_on(&original, "t", &[1, 2, 3], &[("retention.ms", "-1")]);
    original.leader("t", 0).append("t", 0, timed([(1_700_000_000_000, "early")]));
    snapshot(&mut original[1], &restored[1]);
    topic_on(&original, "late", &[3], &[]);
    ["t", "late"].iter().for_each(|topic| append(&original, topic, "late"));
    original[3].stop();
    copy_dir(&original[3].data, &restored[3].data);
    drop(original);

    has(
        &look(&restored[1], "restore --lost 2", 0),
        &["\nt 0 1,3 1 2023-11-14T22:13:20.000Z what came after the backup"],
    );
    execute(&restored[3], &format!("rejoin --cluster-id {}", refound(&restored[1], "restore --lost 2")));
    restored.restart_all();
    assert_eq!(restored.values("t", 0), ["early", "late"]);
    restored.compare_replicas("t");
    assert!(files_in(&restored[3].data).iter().any(|path| path.extension().is_some_and(|it| it == "stray")));
    assert!(!restored[3].data.join("ottla.rejoining").exists());
}

#[test]
fn a_backup_that_is_older_than_the_metadata_still_brings_its_partitions() {
    let (mut original, mut restored) = (Cluster::start(3, &PATIENT), Cluster::prepare(Product::Ottla, 3, &PATIENT));
    topic_on(&original, "t", &[3], &[]);
    append(&original, "t", "early");
    original[3].stop();
    copy_dir(&original[3].data, &restored[3].data);
    original.restart_all();
    original[1].stop();
    copy_dir(&original[1].data, &restored[1].data);
    drop(original);
    execute(&restored[3], &format!("rejoin --cluster-id {}", refound(&restored[1], "restore --lost 2")));
    restored.restart_all();
    assert_eq!(restored.values("t", 0), ["early"]);
}

#[test]
fn a_backup_that_is_restored_into_a_running_cluster_by_mistake_stops_only_itself() {
    let mut cluster = Cluster::start(3, &PATIENT);
    topic_on(&cluster, "t", &[1, 2, 3], &[]);
    cluster[3].stop();
    refound(&cluster[3], "restore");
    is_turned_away(&mut cluster[3], "give this node an empty directory");
    append(&cluster, "t", "x");
    cluster.settle();
}
