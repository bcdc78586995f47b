//! Moving partitions and leaders, giving up on a broker, and looking at it all.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;

use super::{PATIENT, reassign, topic_on};
use crate::error;
use crate::support::batches::batch;
use crate::support::cluster::{Cluster, ids};
use crate::support::process::APACHE_KAFKA;
use crate::support::wire::*;
use crate::tools::run;

/// The replicas being added and removed.
fn moving(cluster: &Cluster) -> Option<(Vec<i32>, Vec<i32>)> {
    let mut listed = cluster[2].connect().call(&ListPartitionReassignmentsRequest::default(), 0);
    assert_eq!(listed.error_code, 0);
    listed.topics.pop()?.partitions.pop().map(|it| (ids(&it.adding_replicas), ids(&it.removing_replicas)))
}

fn size_on(cluster: &Cluster, id: i32) -> Option<i64> {
    let dir = cluster[id].connect().call(&DescribeLogDirsRequest::default().with_topics(None), 5).results.remove(0);
    assert!(
        dir.log_dir.as_str() == cluster[id].data.to_str().unwrap()
            && dir.total_bytes >= dir.usable_bytes
            && dir.usable_bytes > 0
    );
    Some(dir.topics.first()?.partitions[0].partition_size)
}

#[test]
fn a_partition_moves_and_changes_its_replication_factor() {
    let mut cluster = Cluster::start(4, &PATIENT);
    topic_on(&cluster, "t", &[1], &[]);
    let record = batch(["x"]);
    cluster.leader("t", 0).append("t", 0, record.clone());
    for target in [&[1, 2, 3][..], &[4, 3, 2], &[2], &[1, 4]] {
        assert_eq!(reassign(&cluster, "t", Some(target)), "None");
        cluster.partition_when("t", "it has moved", |it| {
            ids(&it.replica_nodes) == target && it.isr_nodes.len() == target.len()
        });
        assert_eq!((cluster.values("t", 0).len(), moving(&cluster)), (1, None));
        cluster.compare_replicas("t");
        assert!(cluster.ids().all(|id| size_on(&cluster, id) == target.contains(&id).then_some(record.len() as i64)));
    }

    // A node that is down while a replica is taken from it removes that when it is back.
    cluster[4].kill();
    assert_eq!(reassign(&cluster, "t", Some(&[1])), "None");
    assert_eq!(reassign(&cluster, "t", Some(&[4, 2])), "None");
    assert_eq!(moving(&cluster), Some((vec![4, 2], vec![1])));
    assert_eq!([reassign(&cluster, "t", None), reassign(&cluster, "t", None)], ["None", "NoReassignmentInProgress"]);
    cluster.restart_all();
    assert_eq!(ids(&cluster.partitions("t")[0].replica_nodes), [1]);
    cluster.compare_replicas("t");

    for bad in [&[][..], &[1, 1], &[9]] {
        assert_eq!(reassign(&cluster, "t", Some(bad)), "InvalidReplicaAssignment");
    }
    assert_eq!(reassign(&cluster, "missing", Some(&[1])), "UnknownTopicOrPartition");
    let fixed = reassign_request("t", 0, Some(&[1, 2])).with_allow_replication_factor_change(false);
    assert_eq!(
        error(cluster[3].connect().call(&fixed, 1).responses[0].partitions[0].error_code),
        "InvalidReplicationFactor"
    );
}

#[test]
fn a_broker_is_unregistered_only_when_it_is_down_and_may_join_again() {
    let mut cluster = Cluster::start(4, &PATIENT);
    let unregister = |cluster: &Cluster, id: i32| {
        error(cluster[2].connect().call(&UnregisterBrokerRequest::default().with_broker_id(id.into()), 0).error_code)
    };
    let known = |cluster: &Cluster| {
        let brokers =
            cluster[2].connect().call(&DescribeClusterRequest::default().with_include_fenced_brokers(true), 2).brokers;
        brokers.iter().map(|it| it.is_fenced).collect::<Vec<_>>()
    };
    assert_eq!([unregister(&cluster, 4), unregister(&cluster, 9)], ["InvalidRequest", "BrokerIdNotRegistered"]);
    cluster[4].stop();
    cluster.settle();
    assert_eq!(known(&cluster), [false, false, false, true]);
    assert_eq!((unregister(&cluster, 4), known(&cluster).len(), cluster.quorum().2), ("None".to_owned(), 3, vec![]));
    cluster.restart_all();
}

#[test]
fn partitions_are_described_in_pages_with_their_eligible_leaders() {
    let mut cluster = Cluster::start(4, &PATIENT);
    topic_on(&cluster, "a", &[1, 4], &[("min.insync.replicas", "2")]);
    cluster.create_topic("b", 3, &[]);
    cluster[4].kill();
    cluster.settle();
    let page = |names: &[&str], cursor: Option<(&str, i32)>| {
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(names.iter().map(|name| TopicRequest::default().with_name(text(name))).collect())
            .with_cursor(
                cursor.map(|(name, index)| Cursor::default().with_topic_name(text(name)).with_partition_index(index)),
            );
        let response = cluster[3].connect().call(&request.with_response_partition_limit(2), 0);
        (response.topics, response.next_cursor.map(|it| (it.topic_name.to_string(), it.partition_index)))
    };
    let (topics, next) = page(&[], None);
    let first = &topics[0].partitions[0];
    assert_eq!(
        [&first.isr_nodes, first.eligible_leader_replicas.as_ref().unwrap(), &first.offline_replicas].map(|it| ids(it)),
        [[1], [4], [4]]
    );
    assert_eq!((topics[1].partitions.len(), next), (1, Some(("b".to_owned(), 1))));
    let (topics, next) = page(&["c", "b", "a"], Some(("b", 1)));
    assert_eq!((topics[0].partitions[1].partition_index, next), (2, Some(("c".to_owned(), 0))));
    let (topics, next) = page(&["c", "b", "a"], Some(("c", 0)));
    assert_eq!((error(topics[0].error_code), next), ("UnknownTopicOrPartition".to_owned(), None));
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn kafkas_tools_operate_a_cluster() {
    let mut cluster = Cluster::start(4, &[PATIENT[0], "auto.leader.rebalance.enable=false"]);
    let (address, plan) = (cluster[2].address.clone(), cluster[1].home.path().join("plan.json"));
    #[track_caller]
    fn says(tool: &str, address: &str, arguments: &str, expected: &[&str]) -> String {
        let (out, errors) = run(APACHE_KAFKA, &format!("{tool} --bootstrap-server {address} {arguments}"), "");
        assert!(expected.iter().all(|it| out.contains(it)) && !errors.contains("Exception"), "{out}{errors}");
        out
    }
    says("topics", &address, "--create --topic t --replica-assignment 1:2:3", &["Created topic t"]);
    cluster.leader("t", 0).append("t", 0, batch(["x"]));
    says(
        "topics",
        &address,
        "--describe --topic t",
        &["ReplicationFactor: 3", "Leader: 1\tReplicas: 1,2,3\tIsr: 1,2,3"],
    );

    std::fs::write(&plan, r#"{"version":1,"topics":[{"topic":"t"}]}"#).unwrap();
    let generate = format!("--generate --topics-to-move-json-file {} --broker-list 2,3,4", plan.display());
    says("reassign-partitions", &address, &generate, &["Proposed partition reassignment"]);
    std::fs::write(&plan, r#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[4,3,2]}]}"#).unwrap();
    let reassign = |action: &str, expected: &str| {
        says(
            "reassign-partitions",
            &address,
            &format!("{action} --reassignment-json-file {}", plan.display()),
            &[expected],
        )
    };
    cluster[4].stop();
    assert_eq!(super::reassign(&cluster, "t", Some(&[4, 3, 2])), "None");
    says("reassign-partitions", &address, "--list", &["adding: 4. removing: 1."]);
    // Without this option the tool waits to clear throttles on the stopped broker.
    reassign("--cancel --preserve-throttles", "Successfully cancelled");
    cluster.restart_all();
    reassign("--execute", "Successfully started");
    cluster.partition_when("t", "it has moved", |it| ids(&it.replica_nodes) == [4, 3, 2]);
    reassign("--verify", "t-0 is completed");

    cluster[4].stop();
    says("topics", &address, "--describe --under-replicated-partitions", &["Leader: 3"]);
    cluster.restart_all();
    says(
        "leader-election",
        &address,
        "--election-type preferred --all-topic-partitions",
        &["Successfully completed leader election (PREFERRED) for partitions t-0"],
    );
    cluster.partition_when("t", "the preferred replica leads", |it| it.leader_id == 4);
    says("log-dirs", &address, "--describe --broker-list 4", &[r#""partition":"t-0","size":69"#]);

    let leader = format!("LeaderId:               {}", cluster.quorum().0);
    says(
        "metadata-quorum",
        &address,
        "describe --status",
        &[&leader, &cluster.voters[2], r#"CurrentObservers:       [{"id": 4"#],
    );
    says("metadata-quorum", &address, "describe --replication", &["Leader", "Follower", "Observer"]);
    says(
        "metadata-quorum",
        &address,
        "remove-controller --controller-id 3 --controller-directory-id AAAAAAAAAAAAAAAAAAAAAA",
        &["Removed"],
    );
    assert_eq!(cluster.quorum().1, [1, 2]);
    cluster[4].stop();
    run(APACHE_KAFKA, &format!("cluster unregister --bootstrap-server {address} --id 4"), "");
    assert_eq!(cluster.quorum().2, [3]);
}
