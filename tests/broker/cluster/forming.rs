//! Founding, joining, growing and leaving.

use std::fs;

use kafka_protocol::messages::{ApiVersionsRequest, RemoveRaftVoterRequest};

use super::{PATIENT, topic_on};
use crate::error;
use crate::support::batches::batch;
use crate::support::cluster::{Cluster, ids, voters_setting};
use crate::support::eventually;
use crate::support::process::{Broker, Product, free_addresses, ottla};
use crate::support::wire::{Connection, metadata_request};

fn spawn(node: &mut Broker) {
    node.spawn(node.command());
}

/// Runs a node that must refuse to go on, and returns its last line.
fn refusal(node: &Broker) -> String {
    let output = node.command().output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
}

#[test]
fn voters_start_in_any_order_and_none_serves_alone() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &[]);
    [3, 1].into_iter().for_each(|id| spawn(&mut cluster[id]));
    cluster[1].wait_for_log("a new cluster needs all of its voters (node 2 at");
    assert!(!cluster[1].log().contains("ready"));
    cluster[3].stop();
    cluster.restart_all();
    assert_eq!(cluster.quorum().1, [1, 2, 3]);
    let id_at = |id: i32| cluster[id].connect().call(&metadata_request(&[], false), 12).cluster_id.unwrap();
    assert!(id_at(1) == id_at(2) && id_at(2) == id_at(3));

    // Once there is a cluster, two are enough.
    cluster.nodes.iter_mut().for_each(Broker::kill);
    [2, 3].into_iter().for_each(|id| spawn(&mut cluster[id]));
    [2, 3].into_iter().for_each(|id| cluster[id].wait_until_ready());
    cluster.settle();
    cluster.create_topic("t", 1, &[]);
    assert_eq!(cluster.leader("t", 0).append("t", 0, batch(["x"])), 0);
}

#[test]
fn a_further_node_joins_as_a_broker_and_may_change_its_address() {
    let mut cluster = Cluster::start(4, &PATIENT);
    assert_eq!((cluster.quorum().1, cluster.quorum().2), (vec![1, 2, 3], vec![4]));
    assert_eq!(cluster[4].connect().call(&metadata_request(&["made-by-4"], true), 12).topics[0].error_code, 0);
    topic_on(&cluster, "t", &[4, 1, 2], &[]);
    cluster[4].connect().append("t", 0, batch(["x"]));

    let twin = Cluster::prepare(Product::Ottla, 4, &[&voters_setting(&cluster.voters)]).nodes.pop();
    let mut twin = twin.unwrap();
    spawn(&mut twin);
    twin.wait_for_log(&format!("another running node, at PLAINTEXT://{}, has node.id 4", cluster[4].address));
    twin.stop();

    cluster.nodes.iter_mut().for_each(Broker::kill);
    [cluster[4].address] = free_addresses();
    cluster[4].configure(&[&format!("listeners=PLAINTEXT://{}", cluster[4].address)]);
    cluster.restart_all();
    assert_eq!(cluster.values("t", 0), ["x"]);
}

#[test]
fn a_node_that_is_only_a_controller_holds_no_partition_and_serves_no_client() {
    let mut cluster = Cluster::prepare(Product::Ottla, 4, &[]);
    let mut controller = cluster.nodes.remove(0);
    controller.configure(&["process.roles=controller", &format!("listeners=CONTROLLER://{}", cluster.voters[0])]);
    spawn(&mut controller);
    cluster.nodes.iter_mut().for_each(spawn);
    cluster.nodes.iter_mut().for_each(Broker::wait_until_ready);
    controller.wait_for_log("this node is not a broker");
    cluster.agree("there are three brokers", &metadata_request(&["t"], true), |it| {
        it.brokers.iter().map(|broker| broker.node_id.0).eq([2, 3, 4])
            && it.topics[0].partitions.iter().any(|it| it.replica_nodes.len() == 3)
    });
    assert_eq!(cluster.quorum().1, [1, 2, 3]);
    assert!(
        Connection::open(&cluster.voters[0], &Default::default())
            .unwrap()
            .try_call(&ApiVersionsRequest::default(), 0)
            .is_err()
    );
    controller.wait_for_log("this listener is only for other nodes");
    controller.stop();
}

#[test]
fn one_node_grows_into_three_and_a_voter_is_removed() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &["offsets.topic.num.partitions=3"]);
    cluster[2].configure(&["controller.quorum.voters="]);
    cluster[2].restart();
    let mut client = cluster[2].connect();
    client.create_topic("t", 1, &[]);
    client.append("t", 0, batch(["x"]));
    client.find_coordinator("g");
    assert_eq!(client.commit("g", "t", 0, 1), 0);
    cluster[2].stop();

    cluster[2].configure(&[&voters_setting(&cluster.voters)]);
    cluster.restart_all();
    assert_eq!((cluster.quorum().1, cluster.values("t", 0).len()), (vec![1, 2, 3], 1));
    let is_grown = |it: &kafka_protocol::messages::MetadataResponse| {
        it.topics[0].partitions.iter().all(|it| it.isr_nodes.len() == 3)
    };
    cluster.agree("the offsets have three replicas", &metadata_request(&["__consumer_offsets"], false), is_grown);
    cluster[2].kill();
    let mut client = cluster[cluster.coordinator("g")].connect();
    client.find_coordinator("g");
    assert_eq!(client.committed("g", "t", 0), 1);
    cluster.restart_all();

    let remove = |cluster: &Cluster, id| {
        error(
            cluster[1]
                .connect()
                .call(&RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id), 0)
                .error_code,
        )
    };
    let removed = cluster.quorum().0;
    assert_eq!([remove(&cluster, 9), remove(&cluster, removed)], ["VoterNotFound", "None"]);
    let (_, voters, observers) =
        eventually("another voter leads", || Some(cluster.quorum()).filter(|it| it.0 != removed));
    assert_eq!((voters.len(), observers), (2, vec![removed]));
    assert!(
        cluster.create_topic("u", 1, &[]).iter().all(|it| ids(&it.replica_nodes).contains(&removed)),
        "it is still a broker"
    );
}

#[test]
fn a_backup_from_before_the_cluster_grew_does_not_start_a_second_one() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &[]);
    cluster[1].configure(&["controller.quorum.voters="]);
    cluster[1].restart();
    cluster[1].stop();
    let backup = cluster[1].home.path().join("backup");
    crate::recovery::copy_dir(&cluster[1].data, &backup);
    cluster[1].configure(&[&voters_setting(&cluster.voters)]);
    cluster.restart_all();
    topic_on(&cluster, "t", &[1, 2, 3], &[]);
    cluster.leader("t", 0).append("t", 0, batch(["x"]));
    cluster.nodes.iter_mut().for_each(Broker::kill);

    fs::remove_dir_all(&cluster[1].data).and_then(|()| fs::rename(backup, &cluster[1].data)).unwrap();
    spawn(&mut cluster[1]);
    cluster[1].wait_for_log("is waiting: there is no controller");
    cluster.restart_all();
    cluster[1].wait_for_log("is older than the cluster knows it");
    assert_eq!((cluster.values("t", 0).len(), cluster.quorum().1), (1, vec![1, 2, 3]));
}

#[test]
fn a_directory_of_another_cluster_or_node_is_refused() {
    let (mut ours, mut theirs) = (Cluster::start(3, &[]), Cluster::start(3, &[]));
    theirs.nodes.iter_mut().for_each(Broker::kill);
    ours[3].stop();
    let mut alone = Broker::start(&["node.id=3", "controller.quorum.voters="]);
    alone.stop();
    for (other, reason) in [
        (&theirs[3], "belongs to cluster"),
        (&alone, "belongs to cluster"),
        (&theirs[2], "belongs to node 2, but node.id is 3"),
    ] {
        ours[3].configure(&[&format!("log.dirs={}", other.data.display())]);
        let message = refusal(&ours[3]);
        assert!(message.contains(reason) && message.contains(other.data.to_str().unwrap()), "{message}");
    }
    ours[3].configure(&[&format!("log.dirs={}", ours[3].data.display())]);
    ours.restart_all();
}

#[test]
fn bootstrap_servers_that_name_another_node_are_refused() {
    let [other] = free_addresses();
    let node = Broker::prepare(
        Product::Ottla,
        &["controller.quorum.voters=", &format!("controller.quorum.bootstrap.servers={other}")],
    );
    assert!(
        refusal(&node).contains("it names another node; list the voters in controller.quorum.voters")
            && !node.data.exists()
    );
}

#[test]
fn one_voter_takes_plain_brokers_at_its_listed_address() {
    let mut cluster = Cluster::prepare(Product::Ottla, 2, &[]);
    for id in cluster.ids() {
        cluster[id].configure(&[
            &voters_setting(&cluster.voters[..1]),
            &format!("listeners=PLAINTEXT://{}", cluster[id].address),
        ]);
    }
    cluster.restart_all();
    assert_eq!(cluster.create_topic("t", 1, &[])[0].isr_nodes.len(), 2);
}

#[test]
fn one_command_starts_a_local_cluster() {
    let mut process = Broker::prepare(Product::Ottla, &[]);
    let host = process.address.split_once(':').unwrap().0.to_owned();
    let is_free = |port: &u16| std::net::TcpListener::bind((&*host, *port)).is_ok();
    let first = (9092..).step_by(3).find(|first| [*first, first + 1, first + 2].iter().all(is_free)).unwrap();
    process.address = format!("{host}:{first}");
    for offset in 0..2 {
        let mut command = ottla();
        command.args(["serve", "--brokers", "3"]).current_dir(process.home.path());
        command.env("KAFKA_LISTENERS", format!("PLAINTEXT://{}", process.address));
        process.launch(command);
        process.wait_for_log(&format!("is ready as node 3\n  connect  {host}:{} ", first + 2));
        eventually("a record is acknowledged", || {
            let metadata = process.connect().call(&metadata_request(&["t"], true), 12);
            let partition = metadata.topics[0].partitions.first().filter(|it| it.isr_nodes.len() == 3)?;
            let mut client =
                Connection::open(&format!("{host}:{}", first + partition.leader_id.0 as u16 - 1), &Default::default())
                    .unwrap();
            let answer = client.produce("t", 0, crate::support::batches::sequenced(&batch(["x"]), 1, 0, offset));
            (answer.error_code == 0).then(|| assert_eq!(answer.base_offset, i64::from(offset)))
        });
        process.stop();
    }
    assert!(process.home.path().join("ottla-data/node3/t-0").exists());
}

#[test]
fn the_example_files_form_a_cluster() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &[]);
    for id in cluster.ids() {
        let mut text =
            fs::read_to_string(format!("{}/config/cluster/node{id}.properties", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for (other, voter) in cluster.ids().zip(&cluster.voters) {
            text = text
                .replace(&format!("localhost:{}", 9091 + other), &cluster[other].address)
                .replace(&format!("localhost:{}", 19091 + other), voter);
        }
        fs::write(cluster[id].properties(), text.replace("./ottla-data", cluster[id].data.to_str().unwrap())).unwrap();
    }
    cluster.restart_all();
    assert_eq!(cluster.quorum().1, [1, 2, 3]);
}
