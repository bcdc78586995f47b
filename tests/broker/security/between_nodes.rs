//! A secured cluster, and the doors that it must not have.

use std::io::Write;

use kafka_protocol::messages::fetch_request::ReplicaState;

use super::*;
use crate::error;
use crate::server::refusal;
use crate::support::batches::batch;
use crate::support::certificates::Authority;
use crate::support::cluster::Cluster;
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::*;

/// Whether a ping, as nodes send it, is answered.
fn can_ping(client: std::io::Result<Connection>) -> bool {
    let Ok(mut client) = client else { return false };
    let ping = [0, 0, 0, 14, 0x4f, 0x54, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0, 4, 2, 0];
    client.stream.write_all(&ping).is_ok() && client.next_frame().is_ok()
}

fn fetch_as_replica(mut client: Connection) -> String {
    let request = FetchRequest::default().with_replica_state(ReplicaState::default().with_replica_id(2.into()));
    error(client.call(&request, 15).error_code)
}

/// Replication, transactions across nodes, and a failover.
pub fn exercise(cluster: &mut Cluster) {
    let count = cluster.nodes.len() as i32;
    cluster.create_topic("t", count, &[]);
    let coordinator = &mut eventually("the coordinator is known", || {
        let found =
            cluster[1].connect().call(&FindCoordinatorRequest::default().with_key_type(1).with_key(text("id")), 3);
        (found.error_code == 0).then(|| cluster[found.node_id.0].connect())
    });
    let mut producer = Transactional::init(coordinator, "id", NEW, 60_000);
    for partition in 0..count {
        producer.sequence = 0;
        assert_eq!(producer.send(&mut cluster.leader("t", partition), "t", partition, &batch([vec![7; 500_000]])), 0);
    }
    assert_eq!(producer.end(coordinator, true), 0);
    let controller = cluster.quorum().0;
    cluster[controller].kill();
    for partition in 0..count {
        eventually("it is stable", || {
            (cluster.leader("t", partition).fetch("t", partition, 0).last_stable_offset >= 2).then_some(())
        });
    }
    cluster.restart_all();
    cluster.compare_replicas("t");
}

#[test]
fn nodes_log_in_to_each_other_and_a_client_cannot_pose_as_one() {
    for (mechanism, authorizer) in [("SCRAM-SHA-512", AUTHORIZER), ("PLAIN", "allow.everyone.if.no.acl.found=true")] {
        let settings = [
            "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SASL_PLAINTEXT\nsuper.users=User:admin",
            &format!(
                "sasl.jaas.config={PLAIN_MODULE} username=node password=n user_admin=admin-secret user_alice=alice-secret;"
            ),
            &format!(
                "sasl.mechanism.inter.broker.protocol={mechanism}\nsasl.mechanism.controller.protocol={mechanism}"
            ),
            "connections.max.reauth.ms=600000\ntransaction.state.log.num.partitions=1",
            authorizer,
        ];
        // The fourth has no controller listener, so voters reach it by TLS.
        let (authority, mut cluster) = (Authority::new(), Cluster::prepare(Product::Ottla, 4, &settings));
        for node in &mut cluster.nodes {
            node.configure(&[&authority.equip(node.home.path(), "node", &[&node.address])]);
            node.access = Access { tls: authority.client(None), ..user("admin") };
        }
        let mut cluster = cluster.started();
        exercise(&mut cluster);
        let alice = Access { tls: authority.client(None), ..user("alice") };
        assert_eq!(fetch_as_replica(cluster[1].connect_as(&alice).unwrap()), "ClusterAuthorizationFailed");
        let (client, mut commit) = (&mut cluster[1].connect_as(&alice).unwrap(), WriteTxnMarkersRequest::default());
        let topic = write_txn_markers_request::WritableTxnMarkerTopic::default()
            .with_name(text("t"))
            .with_partition_indexes(vec![0]);
        commit.markers.push(
            write_txn_markers_request::WritableTxnMarker::default()
                .with_transaction_result(true)
                .with_topics(vec![topic]),
        );
        let codes = [
            client.call(&commit, 1).markers[0].topics[0].partitions[0].error_code,
            client.call(&AddPartitionsToTxnRequest::default(), 5).error_code,
        ];
        assert_eq!(codes.map(error), ["ClusterAuthorizationFailed"; 2]);
        assert_eq!(fetch_as_replica(cluster[1].connect()), "StaleBrokerEpoch");
        assert_eq!([&alice, &cluster[1].access].map(|who| can_ping(cluster[1].connect_as(who))), [false, true]);
        let at_controller = [Access::default(), user("alice"), user("admin")]
            .map(|who| can_ping(Connection::open(&cluster.voters[0], &who)));
        assert_eq!(at_controller, [false, false, true]);
        cluster[1].wait_for_log(r#""User:alice" is not one on this listener"#);
    }
}

#[test]
fn a_certificate_makes_a_node_only_if_it_is_a_nodes() {
    let settings = ["listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL", "ssl.client.auth=requested"];
    let (authority, mut cluster) = (Authority::new(), Cluster::prepare(Product::Ottla, 3, &settings));
    for node in &mut cluster.nodes {
        // The first has a certificate for another host.
        let address = if node.address.rsplit_once(':').unwrap().0 == cluster.voters[0].rsplit_once(':').unwrap().0 {
            "other.example:1"
        } else {
            &node.address
        };
        node.configure(&[&authority.equip(node.home.path(), "node", &[address])]);
        node.spawn(node.command());
    }
    cluster[2].wait_for_log("not valid for name");
    for node in &mut cluster.nodes {
        node.kill();
        node.configure(&["ssl.endpoint.identification.algorithm="]);
        node.spawn(node.command());
    }
    cluster.nodes.iter().for_each(|node| node.wait_for_log("is ready"));
    for address in [&cluster[2].address, &cluster.voters[1]] {
        let owns = [None, Some(authority.issue("alice", &[])), Some(authority.issue("node", &[]))];
        let pings = owns.map(|own| {
            can_ping(Connection::open(address, &Access { tls: authority.client(own.as_ref()), login: None }))
        });
        assert_eq!(pings, [false, false, true]);
    }
}

#[test]
fn a_broker_that_the_controller_could_not_reach_is_told_so() {
    let mut cluster = Cluster::prepare(Product::Ottla, 4, &[]);
    cluster[4].configure(&[&format!("listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT\nsasl.jaas.config={PLAIN_MODULE} username=a password=b;")]);
    let broker = cluster.nodes.pop().unwrap();
    cluster.restart_all();
    let message = refusal(&mut broker.command());
    assert!(message.contains("reaches brokers by PLAINTEXT, and node 4 listens with SASL_PLAINTEXT"), "{message}");
}

#[test]
fn under_acls_an_anonymous_client_is_no_node_even_where_all_is_open() {
    let broker = Broker::start(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]);
    assert!(!can_ping(Ok(broker.connect())) && fetch_as_replica(broker.connect()) == "ClusterAuthorizationFailed");
    set_acls(&mut broker.connect(), &[acl("ANONYMOUS", 2, CLUSTER, "")]);
    assert!(can_ping(Ok(broker.connect())));
}

#[test]
fn a_node_that_authenticates_clients_has_no_open_controller_listener_unless_told_to() {
    let broker = Broker::prepare(Product::Ottla, &["listeners=SASL_PLAINTEXT://127.0.0.1:0,CONTROLLER://:0"]);
    let message = refusal(&mut broker.command());
    assert!(message.contains("could take over this cluster") && message.contains("CONTROLLER:PLAINTEXT"), "{message}");
    assert!(!broker.data.exists());
}
