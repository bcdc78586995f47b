use serde_json::json;

use super::super::mutate::UNKNOWN_ID;
use super::{Run, TIMEOUT_MS, Topic, batch, with};

pub fn cluster(run: &mut Run<'_>) {
    let described = run.ask("DescribeCluster", json!({"IncludeClusterAuthorizedOperations": true}));
    run.ask("DescribeCluster", json!({"EndpointType": 2, "IncludeFencedBrokers": true}));
    let (cluster, client) =
        (&described["ClusterId"], json!({"ClientSoftwareName": "test", "ClientSoftwareVersion": "1.0"}));
    run.ask("ApiVersions", client.clone());
    run.ask("ApiVersions", with(&client, json!({"ClusterId": cluster, "NodeId": 1})));
    run.ask("ApiVersions", with(&client, json!({"ClusterId": cluster, "NodeId": 2})));
    run.ask("ApiVersions", with(&client, json!({"ClientSoftwareName": "-"})));
    run.ask_exactly("ApiVersions", 99, client);
    for old in 0..3 {
        run.ask_exactly("Produce", old, json!({"Acks": 1}));
    }
    run.ask_exactly("Metadata", 99, json!({}));
    for kind in 0..2 {
        let keys = json!({"Key": run.name("a"), "CoordinatorKeys": [run.name("a"), run.name("b")]});
        run.ask("FindCoordinator", with(&keys, json!({"KeyType": kind})));
    }
    for (topic, partition) in [("__cluster_metadata", 0), ("__cluster_metadata", 1), ("other", 0)] {
        run.ask(
            "DescribeQuorum",
            json!({"Topics": [{"TopicName": topic, "Partitions": [{"PartitionIndex": partition}]}]}),
        );
    }
    for cluster in [cluster, &json!("another")] {
        run.ask_exactly(
            "RemoveRaftVoter",
            0,
            json!({"ClusterId": cluster, "VoterId": 7, "VoterDirectoryId": UNKNOWN_ID}),
        );
    }
    run.ask_exactly("UnregisterBroker", 0, json!({"BrokerId": 7}));
}

pub fn placement(run: &mut Run<'_>) {
    let (topic, unknown) = (Topic::create(run, "placed", 2, &[]), Topic::unknown(run));
    run.ask("Produce", topic.produce(0, batch(run.time_ms, &["a", "b"])));
    run.ask("DescribeLogDirs", json!({"Topics": [{"Topic": topic.name, "Partitions": [0, 1, 2]}]}));
    run.ask("DescribeLogDirs", json!({"Topics": [{"Topic": unknown.name, "Partitions": [0]}]}));
    for (name, kind) in [(&topic.name, 0), (&topic.name, 1), (&unknown.name, 0)] {
        run.ask(
            "ElectLeaders",
            json!({"ElectionType": kind, "TopicPartitions": [{"Topic": name, "Partitions": [0, 2]}]}),
        );
    }
    run.ask("ElectLeaders", json!({"TopicPartitions": null}));
    let moves = [json!([1]), json!([7]), json!([1, 1]), json!([]), json!(null)].map(|replicas| (&topic.name, replicas));
    for (name, replicas) in moves.into_iter().chain([(&unknown.name, json!([1]))]) {
        let partitions = json!([{"PartitionIndex": 0, "Replicas": replicas}]);
        run.ask("AlterPartitionReassignments", json!({"Topics": [{"Name": name, "Partitions": partitions}]}));
    }
    run.ask("ListPartitionReassignments", json!({"Topics": null, "TimeoutMs": TIMEOUT_MS}));
    run.ask("ListPartitionReassignments", json!({"Topics": [{"Name": topic.name, "PartitionIndexes": [0, 2]}]}));
}
