//! Replicas that were away while their leader deleted and compacted.

use rdkafka::Message;

use super::{reassign, topic_on};
use crate::librdkafka::read_to_end;
use crate::lifecycle::{COMPACTED, EAGER, delete_records, start_of};
use crate::support::batches::{batch, keyed};
use crate::support::cluster::{Cluster, ids};
use crate::support::eventually;
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::elect_request;

fn lead(cluster: &Cluster, replicas: &[i32]) {
    assert_eq!(reassign(cluster, "t", Some(replicas)), "None");
    cluster.partition_when("t", "all are in sync", |it| {
        ids(&it.replica_nodes) == replicas && it.isr_nodes.len() == replicas.len()
    });
    cluster.ask("it is elected", &elect_request("t", 0, false), 2, Some);
    cluster.partition_when("t", "it leads", |it| it.leader_id == replicas[0]);
}

#[test]
fn a_replica_that_was_away_brings_back_no_deleted_key_and_no_aborted_record() {
    let mut cluster = Cluster::start(4, &[EAGER[1], "transaction.state.log.num.partitions=1"]);
    topic_on(&cluster, "t", &[1, 2, 3], &COMPACTED);
    cluster.leader("t", 0).append("t", 0, keyed([("deleted", Some("old")), ("kept", Some("old"))]));
    let coordinator = |cluster: &Cluster| cluster.leader("__transaction_state", 0);
    cluster[1].connect().call(&kafka_protocol::messages::FindCoordinatorRequest::default().with_key_type(1), 3);
    let mut producer = Transactional::init(&mut coordinator(&cluster), "id", NEW, 600_000);
    assert_eq!(producer.send(&mut cluster.leader("t", 0), "t", 0, &keyed([("aborted", Some("x"))])), 0);
    cluster[3].stop();

    // The second marker makes the first one unnecessary.
    producer.end(&mut coordinator(&cluster), false);
    assert_eq!(producer.send(&mut cluster.leader("t", 0), "t", 0, &keyed([("kept", Some("new"))])), 0);
    producer.end(&mut coordinator(&cluster), true);
    cluster.leader("t", 0).append("t", 0, keyed([("deleted", None::<&str>)]));
    let contents = |cluster: &Cluster| -> Vec<String> {
        let records = read_to_end(&cluster.bootstrap(), "t", 1);
        records
            .iter()
            .map(|it| format!("{:?} {:?}", it.key_view::<str>().unwrap().unwrap(), it.payload_view::<str>()))
            .collect()
    };
    let expected = [r#""kept" Some(Ok("new"))"#];
    eventually("the tombstone is purged", || (contents(&cluster) == expected).then_some(()));

    // Node 4 never sees the tombstone, and node 3 then catches up from it.
    cluster.ask("it moves", &crate::support::wire::reassign_request("t", 0, Some(&[4, 2, 3])), 1, Some);
    cluster.partition_when("t", "node 4 leads", |it| it.leader_id == 4);
    cluster.restart_all();
    lead(&cluster, &[3, 4, 2]);
    assert_eq!(contents(&cluster), expected);
    assert!(cluster[3].log().contains("goes on from 0"));
}

#[test]
fn followers_start_where_their_leader_does() {
    let mut cluster = Cluster::start(3, &EAGER);
    topic_on(&cluster, "t", &[1, 2, 3], &[("segment.bytes", "1048576")]);
    cluster.leader("t", 0).append("t", 0, batch(["x"]));
    cluster[3].stop();
    (0..4).for_each(|_| _ = cluster.leader("t", 0).append("t", 0, batch([vec![0; 300_000], vec![1; 300_000]])));
    assert_eq!(delete_records(&mut cluster.leader("t", 0), "t", 6), Ok(6));
    eventually("the segments go", || (cluster[1].files("t-0", "log").len() == 2).then_some(()));
    cluster.restart_all();
    cluster.compare_replicas("t");
    for replicas in [[2, 3, 1], [3, 1, 2]] {
        lead(&cluster, &replicas);
        let leader = &mut cluster.leader("t", 0);
        assert_eq!((start_of(leader, "t"), leader.fetch("t", 0, 6).high_watermark), (6, 9));
    }
}
