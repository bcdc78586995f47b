use serde_json::{Value, json};

use super::{Run, TIMEOUT_MS, Topic, pairs, with};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

pub fn creating(run: &mut Run<'_>) {
    let new = json!({"Name": run.name("a.b"), "NumPartitions": 2, "ReplicationFactor": 1,
        "Configs": pairs(&[("retention.ms", "86400000")])});
    run.ask("CreateTopics", json!({"Topics": [new], "validateOnly": true}));
    run.ask("CreateTopics", json!({"Topics": [new]}));
    let placed = |name: &str, assignments: Value| json!({"Name": run.name(name), "NumPartitions": -1, "ReplicationFactor": -1, "Assignments": assignments});
    let others = [
        json!({}),
        json!({"Name": run.name("a_b")}),
        json!({"Name": ".."}),
        json!({"Name": "__cluster_metadata"}),
        json!({"Name": run.name("wide"), "ReplicationFactor": 2}),
        json!({"Name": run.name("odd"), "Configs": pairs(&[("retention.ms", "soon")])}),
        placed("default", json!([])),
        placed("placed", json!([{"PartitionIndex": 0, "BrokerIds": [1]}, {"PartitionIndex": 1, "BrokerIds": [1]}])),
        placed("gap", json!([{"PartitionIndex": 1, "BrokerIds": [1]}])),
        placed("elsewhere", json!([{"PartitionIndex": 0, "BrokerIds": [7]}])),
    ];
    for changes in others {
        run.ask("CreateTopics", json!({"Topics": [with(&new, changes)]}));
    }
    let (topic, unknown) = (Topic::create(run, "growing", 1, &[]), Topic::unknown(run));
    let on = |broker: i32| json!([{"BrokerIds": [broker]}]);
    for (count, assignments) in [(2, Value::Null), (2, Value::Null), (3, on(1)), (5, on(1)), (4, on(7))] {
        let topics = json!([{"Name": topic.name, "Count": count, "Assignments": assignments}]);
        run.ask("CreatePartitions", json!({"Topics": topics, "TimeoutMs": TIMEOUT_MS}));
    }
    run.ask("Metadata", json!({"Topics": [{"Name": topic.name}], "AllowAutoTopicCreation": false}));
    for request in [topic.delete(), topic.delete(), unknown.delete()] {
        run.ask("DeleteTopics", request);
    }
    let by_name = json!({"Topics": [{"Name": new["Name"]}], "TopicNames": [new["Name"]], "TimeoutMs": TIMEOUT_MS});
    run.ask("DeleteTopics", by_name);
    run.ask("CreateTopics", json!({"Topics": [new]}));
}

pub fn describing(run: &mut Run<'_>) {
    let [a, b] = [("a", 3), ("b", 2)].map(|(name, partitions)| Topic::create(run, name, partitions, &[]));
    let (unknown, invalid) = (Topic::unknown(run), run.name("in valid"));
    let asking = json!({"AllowAutoTopicCreation": false, "IncludeClusterAuthorizedOperations": true,
        "IncludeTopicAuthorizedOperations": true});
    let lists = [
        json!([{"Name": a.name}, {"Name": b.name}]),
        json!([{"Name": "__consumer_offsets"}, {"Name": unknown.name}, {"Name": invalid}]),
        json!([{"Name": null, "TopicId": a.id}, {"Name": null, "TopicId": unknown.id}]),
        json!([]),
        Value::Null,
    ];
    for topics in lists {
        run.ask("Metadata", with(&asking, json!({"Topics": topics})));
    }
    for _ in 0..2 {
        run.ask("Metadata", json!({"Topics": [{"Name": run.name("automatic")}, {"Name": invalid}]}));
    }
    let mut request = json!({"Topics": [{"Name": b.name}, {"Name": a.name}], "ResponsePartitionLimit": 2});
    for _ in 0..3 {
        request["Cursor"] = run.ask("DescribeTopicPartitions", request.clone())["NextCursor"].clone();
    }
    run.ask("DescribeTopicPartitions", json!({"Topics": [{"Name": run.name("absent")}, {"Name": invalid}]}));
}

pub fn settings(run: &mut Run<'_>) {
    let (topic, group) = (Topic::create(run, "set", 1, &[("segment.ms", "86400000")]), run.name("group"));
    let describe = |kind: i8, name: &str, keys: Value| json!({"Resources": [{"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": keys}], "IncludeSynonyms": true});
    let alter = |kind: i8, name: &str, configs: Value| json!({"Resources": [{"ResourceType": kind, "ResourceName": name, "Configs": configs}]});
    let change =
        |name: &str, operation: i8, value: &str| json!([{"Name": name, "ConfigOperation": operation, "Value": value}]);
    run.ask("DescribeConfigs", describe(TOPIC, &topic.name, Value::Null));
    run.ask("DescribeConfigs", describe(TOPIC, &run.name("absent"), Value::Null));
    let changes = [
        change("retention.bytes", 0, "1000000000"),
        change("segment.ms", 1, ""),
        change("cleanup.policy", 2, "compact"),
        change("cleanup.policy", 3, "delete"),
        change("retention.bytes", 2, "1"),
        change("min.insync.replicas", 0, "0"),
        change("message.timestamp.type", 0, "LogAppendTime"),
        change("min.cleanable.dirty.ratio", 0, "0.25"),
        change("no.such.setting", 0, "1"),
    ];
    for configs in changes {
        let keys = json!([configs[0]["Name"]]);
        run.ask("IncrementalAlterConfigs", alter(TOPIC, &topic.name, configs));
        run.ask("DescribeConfigs", describe(TOPIC, &topic.name, keys));
    }
    run.ask("AlterConfigs", alter(TOPIC, &topic.name, pairs(&[("max.message.bytes", "5000")])));
    run.ask("AlterConfigs", alter(TOPIC, &topic.name, pairs(&[("max.message.bytes", "many")])));
    run.ask("DescribeConfigs", describe(TOPIC, &topic.name, json!(["max.message.bytes", "cleanup.policy"])));
    for value in ["50000", "1"] {
        run.ask("IncrementalAlterConfigs", alter(GROUP, &group, change("consumer.session.timeout.ms", 0, value)));
    }
    run.ask("DescribeConfigs", describe(GROUP, &group, json!(["consumer.session.timeout.ms"])));
    run.ask("ListConfigResources", json!({"ResourceTypes": [TOPIC, BROKER, GROUP]}));
    for (broker, operation) in [("", 0), ("1", 0), ("1", 1), ("", 1)] {
        let (version, keys) = (run.version("IncrementalAlterConfigs"), json!(["log.retention.bytes", "node.id"]));
        run.ask_exactly(
            "IncrementalAlterConfigs",
            version,
            alter(BROKER, broker, change("log.retention.bytes", operation, "2000000000")),
        );
        run.ask("DescribeConfigs", describe(BROKER, broker, keys));
        run.ask("DescribeConfigs", describe(TOPIC, &topic.name, json!(["retention.bytes"])));
    }
    run.ask_exactly("IncrementalAlterConfigs", 1, alter(BROKER, "1", change("node.id", 0, "2")));
    run.ask("DescribeConfigs", describe(BROKER, "7", Value::Null));
}
