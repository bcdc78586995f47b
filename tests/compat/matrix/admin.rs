//! The life of a topic, through a client's admin calls.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde_json::{Value, json};

use super::trial::{Trial, merged};
use crate::support::eventually;
use crate::support::wire::{metadata_request, text};

const KEY: &str = "retention.ms";
const TOPIC: i8 = 2;
const UNKNOWN_TOPIC: i16 = 3;

fn call(trial: &mut Trial, action: &str, arguments: Value) -> Value {
    trial.driver.call(action, merged(json!({"topic": trial.name}), arguments))
}

/// Every node must come to say so, and then the client.
fn assert_topic(trial: &mut Trial, partitions: usize, value: &str) {
    let nodes = &trial.cluster.nodes;
    trial.cluster.agree("the topic has its partitions", &metadata_request(&[&trial.name], false), |answer| {
        let found = &answer.topics[0].partitions;
        found.len() == partitions && found.iter().all(|it| it.replica_nodes.len() == nodes.len())
    });
    let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(&trial.name));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(Some(vec![text(KEY)]))]);
    for node in nodes {
        eventually("the topic has its setting", || {
            (node.connect().call(&request, 4).results[0].configs.first()?.value.as_deref()? == value).then_some(())
        });
    }
    // Some clients answer from their last metadata.
    eventually("the client counts the partitions", || {
        (call(trial, "count_partitions", json!({})) == partitions).then_some(())
    });
    assert_eq!(call(trial, "read_setting", json!({"key": KEY})), value);
}

pub fn manage_a_topic(mut trial: Trial) {
    let cluster = trial.cluster;
    trial.driver.call("open_admin", json!({"settings": trial.common}));
    let wanted = json!({"count": 2, "replicas": cluster.nodes.len(), "key": KEY, "value": "86400000"});
    call(&mut trial, "create_topic", wanted);
    assert_topic(&mut trial, 2, "86400000");

    call(&mut trial, "grow_topic", json!({"count": 3}));
    call(&mut trial, "write_setting", json!({"key": KEY, "value": "172800000"}));
    assert_topic(&mut trial, 3, "172800000");

    eventually("the group has an offset", || {
        let mut coordinator = cluster[cluster.coordinator(&trial.name)].connect();
        (coordinator.commit(&trial.name, &trial.name, 0, 0) == 0).then_some(())
    });
    let groups = trial.driver.call("list_groups", json!({}));
    assert!(groups.as_array().unwrap().contains(&json!(trial.name)), "{groups}");

    call(&mut trial, "delete_topic", json!({}));
    cluster.agree("the topic is gone", &metadata_request(&[&trial.name], false), |answer| {
        answer.topics[0].error_code == UNKNOWN_TOPIC
    });
    trial.driver.call("close_admin", json!({}));
}
