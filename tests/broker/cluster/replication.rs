//! What is committed when, who leads, and where clients are sent.

use std::fs;

use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::{PATIENT, topic_on};
use crate::error;
use crate::groups::Member;
use crate::recovery::edit;
use crate::support::batches::{batch, decode, sequenced};
use crate::support::cluster::{Cluster, ids};
use crate::support::eventually;
use crate::support::process::{Product, files_in};
use crate::support::wire::*;

/// Returns the error's name.
fn produce(client: &mut Connection, request: ProduceRequest) -> String {
    error(client.call(&request, BY_NAME).responses[0].partition_responses[0].error_code)
}

fn record(value: &str) -> ProduceRequest {
    produce_request("t", [(0, batch([value]))])
}

#[test]
fn a_record_is_committed_and_shown_only_once_the_whole_isr_has_it() {
    let mut cluster = Cluster::start(3, &PATIENT);
    topic_on(&cluster, "t", &[1, 2, 3], &[]);
    let mut client = cluster.leader("t", 0);
    cluster[3].freeze();
    assert_eq!(produce(&mut client, record("a").with_acks(1)), "None");
    assert_eq!(produce(&mut client, record("b").with_timeout_ms(200)), "RequestTimedOut");
    let shown = client.fetch("t", 0, 0);
    assert_eq!((shown.high_watermark, shown.records.unwrap().len(), client.list_offset("t", 0, -1).offset), (0, 0, 0));
    assert_eq!(error(cluster[2].connect().fetch("t", 0, 0).error_code), "NotLeaderOrFollower");

    client.send(&record("c"), BY_NAME).unwrap();
    cluster[3].thaw();
    assert_eq!(client.receive::<ProduceRequest>(BY_NAME).unwrap().1.responses[0].partition_responses[0].base_offset, 2);
    assert_eq!(client.values("t", 0), ["a", "b", "c"]);
}

#[test]
fn below_min_insync_replicas_nothing_is_committed() {
    let mut cluster = Cluster::start(4, &PATIENT);
    topic_on(&cluster, "t", &[1, 2, 4], &[]);
    let mut client = cluster.leader("t", 0);
    cluster[4].kill();
    assert_eq!(produce(&mut client, record("a")), "None", "a dead follower is not waited for");
    assert_eq!(
        ids(&cluster.partition_when("t", "the ISR has shrunk", |it| it.isr_nodes.len() == 2).offline_replicas),
        [4]
    );

    cluster[2].freeze();
    client.send(&record("b"), BY_NAME).unwrap();
    eventually("it is stored", || {
        fs::read(cluster[1].files("t-0", "log").first()?).ok().filter(|it| decode(&it.clone().into()).len() == 2)
    });
    cluster[2].kill();
    let answer = client.receive::<ProduceRequest>(BY_NAME).unwrap().1;
    assert_eq!(error(answer.responses[0].partition_responses[0].error_code), "NotEnoughReplicasAfterAppend");
    assert_eq!(
        [produce(&mut client, record("refused")), produce(&mut client, record("c").with_acks(1))],
        ["NotEnoughReplicas", "None"]
    );
    assert_eq!(client.values("t", 0), ["a"]);

    assert_eq!(client.call(&alter_topic_request("t", "min.insync.replicas", 0, "1"), 1).responses[0].error_code, 0);
    assert_eq!(produce(&mut client, record("d")), "None");
    assert_eq!(client.values("t", 0), ["a", "b", "c", "d"]);
}

#[test]
fn a_follower_that_lags_leaves_the_isr_and_comes_back() {
    let mut cluster = Cluster::start(3, &[PATIENT[0], "replica.lag.time.max.ms=1000"]);
    topic_on(&cluster, "t", &[1, 2, 3], &[("min.insync.replicas", "1")]);
    cluster[3].freeze();
    cluster[1].connect().append("t", 0, batch(["a"]));
    cluster.partition_when("t", "the ISR has shrunk", |it| !ids(&it.isr_nodes).contains(&3));
    cluster[3].thaw();
    cluster.settle();
}

#[test]
fn a_returning_leader_drops_what_it_never_replicated_and_leads_again() {
    let mut cluster = Cluster::start(5, &[PATIENT[0], "leader.imbalance.check.interval.seconds=1"]);
    topic_on(&cluster, "t", &[1, 4, 5], &[]);
    let (mut client, kept) = (cluster.leader("t", 0), sequenced(&batch(["kept"]), 7, 0, 0));
    client.append("t", 0, kept.clone());
    [4, 5].into_iter().for_each(|id| cluster[id].freeze());
    assert_eq!(produce(&mut client, record("stranded").with_acks(1)), "None");
    // Without a controller, nothing changes until all three are down.
    [2, 3, 1, 4, 5].into_iter().for_each(|id| cluster[id].kill());
    cluster.nodes[1..].iter_mut().for_each(|node| node.spawn(node.command()));
    (2..=5).for_each(|id| cluster[id].wait_until_ready());
    cluster.settle();
    let mut client = cluster.leader("t", 0);
    assert_eq!([client.append("t", 0, kept), client.append("t", 0, batch(["after failover"]))], [0, 1]);

    cluster.restart_all();
    cluster[1].wait_for_log("cut this node's replica of t-0, which ended at offset 2 and goes on from 1");
    cluster.partition_when("t", "the preferred replica leads", |it| it.leader_id == 1);
    assert_eq!(cluster.values("t", 0), ["kept", "after failover"]);
    cluster.compare_replicas("t");
}

#[test]
fn the_wrong_broker_says_who_leads() {
    let cluster = Cluster::start(4, &PATIENT);
    topic_on(&cluster, "t", &[2, 3, 1], &[]);
    let mut fetch = fetch_request("t", [(0, 0)], 100);
    fetch.topics[0].topic_id = cluster[1].connect().call(&metadata_request(&["t"], false), 12).topics[0].topic_id;
    for mut client in [cluster[3].connect(), cluster[4].connect()] {
        let (produced, fetched) = (client.call(&record("x"), 10), client.call(&fetch, 16));
        let (hint, node) = (&produced.responses[0].partition_responses[0].current_leader, &produced.node_endpoints[0]);
        assert_eq!(
            (hint.leader_id.0, hint.leader_epoch, format!("{}:{}", node.host, node.port)),
            (2, 0, cluster[2].address.clone())
        );
        assert_eq!(
            (fetched.responses[0].partitions[0].current_leader.leader_id.0, fetched.node_endpoints[0].port),
            (2, node.port)
        );
    }
    let impostor =
        fetch.with_replica_state(ReplicaState::default().with_replica_id(3.into()).with_replica_epoch(i64::MAX));
    assert_eq!(error(cluster[2].connect().call(&impostor, 15).error_code), "StaleBrokerEpoch");
}

#[test]
fn a_consumer_reads_from_the_follower_in_its_rack() {
    let cluster = Cluster::prepare(Product::Ottla, 3, &PATIENT);
    cluster.ids().for_each(|id| cluster[id].configure(&[&format!("broker.rack=rack{id}")]));
    let mut cluster = cluster.started();
    topic_on(&cluster, "t", &[1, 2, 3], &[]);
    let (mut leader, mut follower) = (cluster.leader("t", 0), cluster[2].connect());
    let from = |rack: &str, offset| fetch_request("t", [(0, offset)], 1000).with_rack_id(text(rack));
    leader.append("t", 0, batch(["a"]));
    let sent_to = |client: &mut Connection, rack| {
        client.call(&from(rack, 0), 11).responses[0].partitions[0].preferred_read_replica.0
    };
    assert_eq!(["rack1", "rack2", "elsewhere"].map(|rack| sent_to(&mut leader, rack)), [-1, 2, -1]);

    follower.send(&from("rack2", 1).with_max_wait_ms(600_000), 11).unwrap();
    leader.append("t", 0, batch(["b"]));
    let data = follower.receive::<FetchRequest>(11).unwrap().1.responses.remove(0).partitions.remove(0);
    assert_eq!((data.high_watermark, decode(&data.records.unwrap()).len()), (2, 1));

    let consumer: rdkafka::consumer::BaseConsumer =
        crate::librdkafka::client(&cluster[1], &[("client.rack", "rack2"), ("group.id", "g")]).create().unwrap();
    let mut partitions = rdkafka::TopicPartitionList::new();
    partitions.add_partition_offset("t", 0, rdkafka::Offset::Beginning).unwrap();
    rdkafka::consumer::Consumer::assign(&consumer, &partitions).unwrap();
    assert!((0..2).all(|_| consumer.poll(crate::support::PATIENCE).is_some_and(|message| message.is_ok())));

    cluster[2].kill();
    cluster.settle();
    assert_eq!(sent_to(&mut leader, "rack2"), -1);
}

#[test]
fn a_group_keeps_its_members_and_offsets_when_its_coordinator_moves() {
    let mut cluster = Cluster::start(3, &[PATIENT[0], "auto.leader.rebalance.enable=false"]);
    cluster.create_topic("t", 1, &[]);
    let first = cluster.coordinator("g");
    let mut client = cluster[first].connect();
    client.find_coordinator("g");
    assert_eq!(client.commit("g", "t", 0, 42), 0);
    let member = Member::alone(&mut client, "g");
    assert_eq!(
        error(cluster[first % 3 + 1].connect().call(&member.heartbeat_request(), 4).error_code),
        "NotCoordinator"
    );

    cluster[first].kill();
    let mut client = cluster[cluster.coordinator("g")].connect();
    client.find_coordinator("g");
    assert_eq!((client.call(&member.heartbeat_request(), 4).error_code, client.committed("g", "t", 0)), (0, 42));

    // The shard that is loaded there ends when the partition moves on, although its node keeps running.
    cluster.restart_all();
    let request = kafka_protocol::messages::ElectLeadersRequest::default().with_topic_partitions(None);
    assert!(
        client
            .call(&request, 2)
            .replica_election_results
            .iter()
            .flat_map(|it| &it.partition_result)
            .all(|it| it.error_code == 0)
    );
    assert_eq!(error(client.call(&member.heartbeat_request(), 4).error_code), "NotCoordinator");
    let mut client = cluster[first].connect();
    client.find_coordinator("g");
    assert_eq!(client.call(&member.heartbeat_request(), 4).error_code, 0);
}

#[test]
fn a_node_that_missed_a_topics_recreation_serves_none_of_the_old_data() {
    let mut cluster = Cluster::start(3, &PATIENT);
    topic_on(&cluster, "t", &[3, 1, 2], &[]);
    (0..5).for_each(|_| _ = cluster.leader("t", 0).append("t", 0, batch(["old"])));
    cluster[3].stop();
    cluster[1].connect().delete_topic("t");
    topic_on(&cluster, "t", &[3, 1, 2], &[]);
    cluster.leader("t", 0).append("t", 0, batch(["new"]));
    cluster.restart_all();
    cluster.partition_when("t", "node 3 leads", |it| it.leader_id == 3);
    assert_eq!(cluster.values("t", 0), ["new"]);
    cluster.compare_replicas("t");
}

#[test]
fn the_last_copy_being_wiped_takes_an_operator() {
    let mut cluster = Cluster::start(4, &PATIENT);
    topic_on(&cluster, "t", &[4, 3], &[]);
    cluster.leader("t", 0).append("t", 0, batch(["on both"]));
    cluster[3].stop();
    cluster.settle();
    cluster.leader("t", 0).append("t", 0, batch(["on one"]));
    cluster[4].kill();
    fs::remove_dir_all(&cluster[4].data).unwrap();
    [3, 4].into_iter().for_each(|id| cluster[id].restart());
    let state = cluster.partition_when("t", "both are back", |it| it.offline_replicas.is_empty());
    assert_eq!((state.leader_id.0, error(state.error_code)), (-1, "LeaderNotAvailable".to_owned()));

    let elect = |unclean| {
        error(
            cluster[1].connect().call(&elect_request("t", 0, unclean), 2).replica_election_results[0].partition_result
                [0]
            .error_code,
        )
    };
    assert_eq!([elect(false), elect(true), elect(true)], ["PreferredLeaderNotAvailable", "None", "ElectionNotNeeded"]);
    cluster.settle();
    assert_eq!(cluster.values("t", 0), ["on both"]);
}

#[test]
fn a_leader_whose_disk_fails_gives_way() {
    let cluster = Cluster::start(3, &PATIENT);
    topic_on(&cluster, "t", &[2, 3, 1], &[("segment.bytes", "1048576")]);
    let (mut client, large) = (cluster.leader("t", 0), batch([vec![7; 600_000]]));
    client.append("t", 0, large.clone());
    eventually("the directory exists", || fs::create_dir(cluster[2].data.join("t-0/00000000000000000001.log")).ok());
    client.produce("t", 0, large);
    cluster.partition_when("t", "another replica leads", |it| ids(&it.isr_nodes) == [3, 1]);
    cluster.leader("t", 0).append("t", 0, batch(["x"]));
}

/// A small log is checked at the start, and a large one as it is read.
#[test]
fn a_damaged_replica_is_replaced_with_a_copy_of_its_leaders() {
    for (replicas, record_bytes) in [(&[2, 3, 1][..], 100), (&[2, 3], 100), (&[2, 3, 1], 1_000_000)] {
        let mut cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]);
        topic_on(&cluster, "t", replicas, &[("min.insync.replicas", "2")]);
        let values = Vec::from_iter((0..40).map(|number| vec![number; record_bytes]));
        values.iter().for_each(|value| _ = cluster.leader("t", 0).append("t", 0, batch([value])));
        cluster[2].stop();
        let log = cluster[2].files("t-0", "log").remove(0);
        edit(&log, |bytes| bytes[80] ^= 1);
        cluster.restart_all();
        cluster.partition_when("t", "it leads again", |it| it.leader_id.0 == 2);
        assert!(cluster.values("t", 0) == values);
        cluster[2].wait_for_log(&format!("{} is damaged at byte 0", log.display()));
        cluster[2].wait_for_log("dropped the damaged replica of t-0");
        cluster.settle();
        cluster.compare_replicas("t");
        let is_kept = || files_in(&cluster[2].data).iter().any(|it| it.extension().is_some_and(|it| it == "damaged"));
        eventually("the damaged files are removed", || (!is_kept()).then_some(()));
    }
}
