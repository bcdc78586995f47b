//! A quorum that is rebuilt from one survivor.

use std::fs;

use kafka_protocol::messages::ListPartitionReassignmentsRequest;

use super::restore::{append, commit, committed};
use super::{execute, has, has_stopped, is_turned_away, look, refound};
use crate::cluster::{PATIENT, topic_on};
use crate::support::cluster::{Cluster, ids, voters_setting};
use crate::support::process::{Broker, Product};

const SETTINGS: [&str; 3] = [PATIENT[0], PATIENT[1], "offsets.topic.num.partitions=2"];
const STALE: &str = "is from before the quorum was rebuilt";

fn wait_for_moves(cluster: &Cluster) {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    cluster.ask("nothing moves", &request, 0, |it| (it.error_code == 0 && it.topics.is_empty()).then_some(()));
}

#[test]
fn one_survivor_serves_alone_and_empty_nodes_make_the_cluster_whole_again() {
    let mut cluster = Cluster::start(3, &SETTINGS);
    for (topic, replicas) in [("t", &[1, 2, 3][..]), ("elsewhere", &[1, 2])] {
        topic_on(&cluster, topic, replicas, &[]);
        append(&cluster, topic, "shared");
    }
    commit(&cluster, 1);
    cluster.settle();
    cluster.nodes.iter_mut().for_each(Broker::kill);
    (1..=2).for_each(|id| fs::remove_dir_all(&cluster[id].data).unwrap());

    has(&look(&cluster[3], "quorum --lost 1 --execute", 1), &["the voters that remain are a majority"]);
    let report = look(&cluster[3], "quorum --lost 1,2", 0);
    has(&report, &["\nelsewhere 0 - - - everything: no replica survives", "add --execute"]);
    let cluster_id = refound(&cluster[3], "quorum --lost 1,2");
    has(&look(&cluster[3], "quorum --lost 1,2 --execute", 0), &[&cluster_id, "Replace node(s) 1,2 with empty"]);

    cluster[3].configure(&[&format!("controller.quorum.voters=3@{}", cluster.voters[2])]);
    cluster[3].restart();
    ["t", "elsewhere"].iter().for_each(|topic| append(&cluster, topic, "alone"));
    assert_eq!(committed(&cluster), 1);
    commit(&cluster, 2);

    cluster[3].kill();
    let voters = voters_setting(&cluster.voters);
    cluster[3].configure(&[&voters]);
    cluster.restart_all();
    wait_for_moves(&cluster);
    cluster.partition_when("elsewhere", "it is back home", |it| ids(&it.replica_nodes) == [1, 2]);
    cluster.compare_replicas("t");
    cluster[3].kill();
    append(&cluster, "t", "without");
    assert_eq!(
        [cluster.values("t", 0), cluster.values("elsewhere", 0)].concat(),
        ["shared", "alone", "without", "alone"]
    );
    assert_eq!((committed(&cluster), cluster.quorum().1), (2, vec![1, 2, 3]));
}

#[test]
fn old_voters_that_come_back_stop_even_if_they_are_a_majority_and_know_more() {
    let mut cluster = Cluster::start(3, &SETTINGS);
    topic_on(&cluster, "t", &[1, 2, 3], &[]);
    append(&cluster, "t", "shared");
    cluster.settle();
    cluster[1].kill();
    append(&cluster, "t", "given up");
    topic_on(&cluster, "given-up", &[2], &[]);
    cluster[2].freeze();
    cluster[3].kill();

    let cluster_id = refound(&cluster[1], "quorum --lost 2,3");
    let command = cluster[1].command();
    cluster[1].spawn(command);
    cluster[2].thaw();
    let command = cluster[3].command();
    cluster[3].spawn(command);
    for id in [2, 3] {
        has_stopped(&mut cluster[id], STALE);
        has(&cluster[id].log(), &[&format!("ottla recover rejoin --cluster-id {cluster_id}")]);
    }

    fs::remove_dir_all(&cluster[2].data).unwrap();
    cluster[2].restart();
    cluster[1].wait_until_ready();
    append(&cluster, "t", "new");
    is_turned_away(&mut cluster[3], STALE);
    // Its log is cut where it leaves the survivor's.
    execute(&cluster[3], &format!("rejoin --cluster-id {cluster_id}"));
    cluster.restart_all();
    cluster.compare_replicas("t");
    assert_eq!(cluster.values("t", 0), ["shared", "new"]);
    assert_eq!((cluster.quorum().1, cluster.partitions("given-up").len()), (vec![1, 2, 3], 0));
}

#[test]
fn brokers_keep_their_partitions_and_one_that_was_out_of_sync_is_named() {
    let mut cluster = Cluster::prepare(Product::Ottla, 5, &SETTINGS);
    cluster[1].configure(&["process.roles=controller"]);
    cluster.nodes.iter_mut().for_each(|node| node.spawn(node.command()));
    (2..=5).for_each(|id| cluster[id].wait_until_ready());
    // It serves no clients, so it is kept where they do not look.
    let mut survivor = std::mem::replace(&mut cluster[1], Broker::prepare(Product::Ottla, &[]));
    for (topic, replicas) in [("t", [4, 5]), ("behind", [2, 4])] {
        topic_on(&cluster, topic, &replicas, &[]);
        cluster.settle();
        append(&cluster, topic, "shared");
    }
    cluster[4].stop();
    cluster.partition_when("behind", "it is out of sync", |it| ids(&it.isr_nodes) == [2]);
    ["t", "behind"].iter().for_each(|topic| append(&cluster, topic, "later"));
    // A change that commits without node 3 is on node 1.
    cluster[3].kill();
    topic_on(&cluster, "last", &[5], &[]);
    survivor.kill();
    [2, 5].into_iter().for_each(|id| cluster[id].kill());
    [2, 3].iter().for_each(|id| fs::remove_dir_all(&cluster[*id].data).unwrap());

    let report = look(&survivor, "quorum --lost 2,3", 0);
    has(&report, &["\nbehind 0 4 - - what the survivors had not copied", "2 of 3 partition(s) keep"]);
    let report = execute(&survivor, "quorum --lost 2,3");
    assert_eq!(report["to_rejoin"], serde_json::json!([4, 5]));
    survivor.spawn(survivor.command());
    for id in [4, 5] {
        execute(&cluster[id], &format!("rejoin --cluster-id {}", report["cluster_id"].as_str().unwrap()));
    }
    cluster.nodes[1..].iter_mut().for_each(|node| node.spawn(node.command()));
    (2..=5).for_each(|id| cluster[id].wait_until_ready());
    cluster.settle();
    assert_eq!([cluster.values("t", 0), cluster.values("behind", 0)].concat(), ["shared", "later", "shared"]);
    wait_for_moves(&cluster);
}
