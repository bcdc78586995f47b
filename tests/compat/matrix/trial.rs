//! One client on one feature: the steps that the checks share.

use std::ops::Range;

use kafka_protocol::messages::OffsetFetchRequest;
use serde_json::{Value, json};

use super::deployment::Deployment;
use super::driver::{Driver, Record};
use super::feature::Feature;
use super::stored::{self, Batch};
use crate::support::batches::{keyed, now_ms};
use crate::support::cluster::Cluster;
use crate::support::wire::text;

pub struct Trial<'a> {
    pub deployment: &'a Deployment,
    pub cluster: &'a Cluster,
    pub driver: &'a mut Driver,
    pub feature: Feature,
    /// Of its topic, its group and its transactions.
    pub name: String,
    /// For every kind of client.
    pub common: Value,
}

pub fn merged(mut settings: Value, more: Value) -> Value {
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    settings
}

/// Records that differ from each other, dealt out over the partitions. Each is worth compressing by itself.
pub fn numbered(numbers: Range<i32>, partitions: i32) -> Vec<Record> {
    let start = now_ms() - 3_600_000;
    let record = |number: i32| Record {
        partition: number % partitions,
        timestamp: start + i64::from(number),
        key: Some(format!("key {number}")),
        value: Some(format!("value {number} ").repeat(50)),
        ..Record::default()
    };
    numbers.map(record).collect()
}

/// Each partition's records must be the same, in the same order.
#[track_caller]
pub fn assert_same(what: &str, found: &[Record], expected: &[Record]) {
    let [found, expected] = [found, expected].map(|records| {
        let mut sorted = Vec::from_iter(records);
        sorted.sort_by_key(|it| it.partition);
        sorted
    });
    if let Some(at) = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at)) {
        let show = |all: &[&Record]| format!("{:.300} of {}", format!("{:?}", all.get(at)), all.len());
        panic!("{what}: record {at} is {}, not {}", show(&found), show(&expected));
    }
}

impl<'a> Trial<'a> {
    pub fn new(deployment: &'a Deployment, driver: &'a mut Driver, feature: Feature) -> Trial<'a> {
        let (cluster, name) = (&deployment.cluster, format!("{}-{}", driver.client.name, feature.name()));
        let common = json!({"bootstrap.servers": cluster.bootstrap(), "client.id": name});
        Trial { deployment, cluster, driver, feature, name, common }
    }

    pub fn settings(&self, more: Value) -> Value {
        merged(self.common.clone(), more)
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        self.cluster.create_topic(name, partitions, &[]);
        (0..partitions).for_each(|partition| drop(self.cluster.leader(name, partition)));
    }

    pub fn open_producer(&mut self, more: Value) {
        self.driver.call("open_producer", json!({"settings": self.settings(more)}));
    }

    pub fn send(&mut self, records: &[Record]) {
        self.driver.call("send", json!({"topic": self.name, "records": records}));
    }

    pub fn close_producer(&mut self) {
        self.driver.call("close_producer", json!({}));
    }

    /// Writes to a new topic, and returns what that then holds. Two rounds make more than one batch.
    pub fn produce(&mut self, more: Value, records: &[Record]) -> Vec<Batch> {
        self.create_topic(&self.name, records.iter().map(|it| it.partition + 1).max().unwrap());
        self.open_producer(more);
        records.chunks(records.len().div_ceil(2)).for_each(|round| self.send(round));
        self.close_producer();
        let batches = stored::topic(self.cluster, &self.name);
        self.assert_stored(&stored::records(&batches), records);
        batches
    }

    /// The offsets are the broker's to choose.
    #[track_caller]
    pub fn assert_stored(&self, stored: &[Record], sent: &[Record]) {
        let has_time = self.driver.client.sets_timestamps;
        let chosen =
            |it: &Record| Record { offset: 0, timestamp: if has_time { it.timestamp } else { 0 }, ..it.clone() };
        let [stored, sent] = [stored, sent].map(|records| Vec::from_iter(records.iter().map(chosen)));
        assert_same(&format!("stored in {}", self.name), &stored, &sent);
    }

    pub fn consumer_settings(&self, more: Value) -> Value {
        let mut settings = self.settings(json!({
            "group.id": self.name,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": true,
            "auto.commit.interval.ms": 200,
        }));
        // With KIP-848, the broker sets these.
        if more.get("group.protocol").is_none() {
            settings["heartbeat.interval.ms"] = 300.into();
            settings["session.timeout.ms"] = 30_000.into();
        }
        merged(settings, more)
    }

    /// Returns the consumer's name, which is also its client id.
    pub fn join(&mut self, suffix: &str, more: Value) -> String {
        let name = format!("{}-{suffix}", self.name);
        let settings = merged(self.consumer_settings(more), json!({"client.id": name}));
        self.driver.call("join", json!({"name": name, "topic": self.name, "settings": settings}));
        name
    }

    #[track_caller]
    pub fn expect(&mut self, consumer: &str, expected: &[Record]) {
        let read = self.driver.take(consumer, |read| read.len() >= expected.len());
        assert_same(&format!("read by {consumer}"), &read, expected);
    }

    /// It must have read no more than was expected.
    pub fn leave(&mut self, consumer: &str) {
        self.driver.call("leave", json!({"name": consumer}));
        self.expect(consumer, &[]);
    }

    /// A new group must read just these records.
    pub fn consume(&mut self, more: Value, expected: &[Record]) {
        let consumer = self.join("reader", more);
        self.expect(&consumer, expected);
        self.leave(&consumer);
    }

    /// The group's offsets, in the order of their partitions, once no transaction holds any back.
    pub fn committed(&self) -> Vec<i64> {
        let request = OffsetFetchRequest::default().with_group_id(text(&self.name)).with_topics(None);
        self.cluster.ask("the offsets are stable", &request.with_require_stable(true), 7, |answer| {
            let mut partitions = Vec::from_iter(answer.topics.iter().flat_map(|topic| &topic.partitions));
            partitions.sort_by_key(|it| it.partition_index);
            (answer.error_code == 0 && partitions.iter().all(|it| it.error_code == 0))
                .then(|| partitions.iter().map(|it| it.committed_offset).collect())
        })
    }

    /// Adds `count` records to each partition without the client, and returns them as they are stored.
    pub fn append(&self, count: i64) -> Vec<Record> {
        let mut added = Vec::new();
        for partition in self.cluster.partitions(&self.name).iter().map(|it| it.partition_index) {
            let mut leader = self.cluster.leader(&self.name, partition);
            let end = leader.list_offset(&self.name, partition, -1).offset;
            let records = (end..end + count).map(|offset| (offset.to_string(), Some(format!("in {partition}"))));
            leader.append(&self.name, partition, keyed(records));
            added
                .extend(stored::records(&stored::batches(self.cluster, &self.name, partition)).split_off(end as usize));
        }
        added
    }
}
