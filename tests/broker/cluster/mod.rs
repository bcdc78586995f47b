//! Clusters of real processes.

mod churn;
mod cleaning;
mod exactly_once;
mod faults;
mod forming;
mod links;
mod operating;
mod replication;

use crate::support::cluster::{Cluster, ids};
use crate::support::wire::reassign_request;

/// For tests that hold a node back on purpose, or that assert who leads: a stalled test machine must fence no one.
pub const PATIENT: [&str; 2] = ["broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000"];

/// Creates a topic of one partition on these replicas, led by the first.
pub fn topic_on(cluster: &Cluster, name: &str, replicas: &[i32], settings: &[(&str, &str)]) {
    use kafka_protocol::messages::CreateTopicsRequest;
    use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
    let assignment =
        CreatableReplicaAssignment::default().with_broker_ids(replicas.iter().map(|&id| id.into()).collect());
    let topic = crate::support::wire::new_topic(name, -1, settings).with_assignments(vec![assignment]);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    assert_eq!(cluster.ask("the topic is created", &request, 7, |it| Some(it.topics[0].error_code)), 0);
    cluster.partition_when(name, "the topic is known", |it| ids(&it.replica_nodes) == replicas);
}

/// Returns the error's name.
fn reassign(cluster: &Cluster, topic: &str, replicas: Option<&[i32]>) -> String {
    let request = reassign_request(topic, 0, replicas);
    cluster.ask("it is answered", &request, 1, |it| Some(crate::error(it.responses[0].partitions[0].error_code)))
}
