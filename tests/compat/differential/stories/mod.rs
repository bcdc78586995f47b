//! What clients do, right and wrong. A request names the fields of all of its versions, and nothing is asserted here:
//! Kafka's answer is the expected one.

mod classic_groups;
mod cluster;
mod consumer_groups;
mod records;
mod security;
mod topics;
mod transactions;

use serde_json::{Value, json};

use super::codec::decode_batch;
use super::mutate::UNKNOWN_ID;
use super::run::Run;
use crate::support::batches;

pub type Story = fn(&mut Run<'_>);

pub const STORIES: &[(&str, Story)] = &[
    ("cluster", cluster::cluster),
    ("placement", cluster::placement),
    ("creating topics", topics::creating),
    ("describing topics", topics::describing),
    ("settings", topics::settings),
    ("records", records::round_trip),
    ("bad records", records::refused),
    ("idempotence", records::idempotence),
    ("fetch sessions", records::sessions),
    ("offsets", classic_groups::offsets),
    ("classic group", classic_groups::rebalancing),
    ("static members", classic_groups::static_members),
    ("consumer group", consumer_groups::rebalancing),
    ("migration", consumer_groups::migration),
    ("transactions", transactions::ending),
    ("offsets in transactions", transactions::offsets),
    ("fencing", transactions::fencing),
    ("acls", security::acls),
    ("users", security::users),
    ("quotas", security::quotas),
    ("logging in", security::logging_in),
];

const TIMEOUT_MS: i32 = 60_000;

struct Topic {
    name: String,
    id: Value,
}

fn pairs(settings: &[(&str, &str)]) -> Value {
    settings.iter().map(|(name, value)| json!({"Name": name, "Value": value})).collect()
}

/// `base` with some of its fields replaced.
fn with(base: &Value, changes: Value) -> Value {
    let mut value = base.clone();
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    value
}

/// Uncompressed, with keys, and each record 10 ms after the last.
fn batch(time_ms: i64, values: &[&str]) -> Value {
    let records = (0..).zip(values).map(|(index, value)| (time_ms + 10 * index, "key", Some(value)));
    decode_batch(&batches::keyed_at(records)).unwrap()
}

impl Topic {
    #[track_caller]
    fn create(run: &mut Run<'_>, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let name = run.name(name);
        let topic =
            json!({"Name": name, "NumPartitions": partitions, "ReplicationFactor": 1, "Configs": pairs(settings)});
        let created = run.ask_exactly("CreateTopics", 7, json!({"Topics": [topic]}));
        Topic { name, id: created["Topics"][0]["TopicId"].clone() }
    }

    fn unknown(run: &Run<'_>) -> Topic {
        Topic { name: run.name("missing"), id: UNKNOWN_ID.into() }
    }

    /// By name and id, for the requests that have had both.
    fn with(&self, fields: Value) -> Value {
        with(&json!({"Name": self.name, "TopicId": self.id}), fields)
    }

    fn produce(&self, partition: i32, batch: Value) -> Value {
        let data = self.with(json!({"PartitionData": [{"Index": partition, "Records": [batch]}]}));
        json!({"Acks": -1, "TimeoutMs": TIMEOUT_MS, "TopicData": [data]})
    }

    /// Each partition with its offset.
    fn fetch(&self, offsets: &[(i32, i64)]) -> Value {
        let partitions =
            offsets.iter().map(|it| json!({"Partition": it.0, "FetchOffset": it.1, "PartitionMaxBytes": 100_000}));
        json!({"Topics": [{"Topic": self.name, "TopicId": self.id, "Partitions": Value::from_iter(partitions)}]})
    }

    fn list_offsets(&self, partition: i32, timestamp: i64) -> Value {
        let topic = json!({"Name": self.name, "Partitions": [{"PartitionIndex": partition, "Timestamp": timestamp}]});
        json!({"ReplicaId": -1, "Topics": [topic], "TimeoutMs": TIMEOUT_MS})
    }

    /// The `Topics` of a commit.
    fn offsets(&self, partition: i32, offset: i64) -> Value {
        let partition = json!({"PartitionIndex": partition, "CommittedOffset": offset, "CommittedMetadata": "note"});
        json!([self.with(json!({"Partitions": [partition]}))])
    }

    fn fetch_offsets(&self, group: &str) -> Value {
        let indexes = json!({"PartitionIndexes": [0, 1]});
        let topics = json!([with(&indexes, json!({"Name": self.name}))]);
        json!({"GroupId": group, "Topics": topics, "Groups": [{"GroupId": group, "Topics": [self.with(indexes)]}]})
    }

    fn delete_offset(&self, group: &str, partition: i32) -> Value {
        json!({"GroupId": group, "Topics": [{"Name": self.name, "Partitions": [{"PartitionIndex": partition}]}]})
    }

    fn delete(&self) -> Value {
        json!({"Topics": [{"TopicId": self.id}], "TopicNames": [self.name], "TimeoutMs": TIMEOUT_MS})
    }

    fn describe_producers(&self) -> Value {
        json!({"Topics": [{"Name": self.name, "PartitionIndexes": [0, 1]}]})
    }
}
