//! The librdkafka client, unmodified.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, Timestamp, TopicPartitionList};

use crate::support::batches::{batch, now_ms};
use crate::support::cluster::Cluster;
use crate::support::process::Broker;
use crate::support::wire::reassign_request;
use crate::support::{PATIENCE, eventually};

const POLL: Duration = Duration::from_millis(5);

pub fn client(broker: &Broker, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &broker.address).set("reconnect.backoff.max.ms", "200");
    config.extend(settings.iter().map(|(key, value)| (key.to_string(), value.to_string())));
    config
}

fn read(broker: &Broker, topic: &str, count: usize) -> (BaseConsumer, Vec<OwnedMessage>) {
    let consumer: BaseConsumer = client(broker, &[("group.id", "reader"), ("check.crcs", "true")]).create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let messages = (0..count).map(|_| consumer.poll(PATIENCE).unwrap().unwrap().detach()).collect();
    (consumer, messages)
}

/// All that is committed and stable, one partition after the other.
pub fn read_to_end(servers: &str, topic: &str, partitions: i32) -> Vec<OwnedMessage> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", servers)
        .set("group.id", "reader")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true");
    let consumer: BaseConsumer =
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap();
    let all = (0..partitions).map(|index| ((topic.to_owned(), index), Offset::Beginning)).collect();
    consumer.assign(&TopicPartitionList::from_topic_map(&all).unwrap()).unwrap();
    let (mut records, mut ended) = (Vec::new(), BTreeSet::new());
    while ended.len() < partitions as usize {
        match consumer.poll(PATIENCE).unwrap() {
            Ok(record) => records.push(record.detach()),
            Err(rdkafka::error::KafkaError::PartitionEOF(index)) => _ = ended.insert(index),
            Err(_) => {}
        }
    }
    records.sort_by_key(Message::partition);
    records
}

#[tokio::test]
async fn each_codec_keeps_keys_headers_and_times() {
    let broker = Broker::like_kafka(&[]);
    let start = now_ms() - 10_000;
    for (id, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let settings = [
            ("compression.type", codec),
            ("enable.idempotence", "true"),
            ("batch.num.messages", "50"),
            ("linger.ms", "100"),
        ];
        let producer: FutureProducer = client(&broker, &settings).create().unwrap();
        let value = |index: i64| (index != 7).then(|| format!("value {index} ").repeat(40));
        let key = |index: i64| (index % 3 != 0).then(|| format!("key {index}"));
        let deliveries = (0..500).map(|index| {
            let headers = [Some("first"), None]
                .into_iter()
                .fold(OwnedHeaders::new(), |all, value| all.insert(Header { key: "twice", value }));
            let (key, payload) = (key(index), value(index));
            let record = FutureRecord::to(codec).partition(0).timestamp(start + 10 * index).headers(headers);
            producer.send_result(FutureRecord { key: key.as_ref(), payload: payload.as_ref(), ..record }).unwrap()
        });
        for (offset, delivery) in (0..).zip(deliveries.collect::<Vec<_>>()) {
            assert_eq!(delivery.await.unwrap().unwrap().offset, offset);
        }
        assert_eq!(
            broker.connect().fetch(codec, 0, 0).records.unwrap()[22] & 7,
            id,
            "the log keeps the producer's codec"
        );

        let (consumer, messages) = read(&broker, codec, 500);
        for (index, message) in (0..).zip(&messages) {
            assert_eq!((message.offset(), message.timestamp()), (index, Timestamp::CreateTime(start + 10 * index)));
            assert_eq!(
                (message.key(), message.payload()),
                (key(index).as_deref().map(str::as_bytes), value(index).as_deref().map(str::as_bytes))
            );
            let headers: Vec<_> = message.headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
            assert_eq!(headers, [("twice", Some(&b"first"[..])), ("twice", None)]);
        }
        let found = [-5, 1230, 1231, 4990, 4991]
            .map(|after| consumer.offsets_for_timestamp(start + after, PATIENCE).unwrap().elements()[0].offset());
        assert_eq!(
            found,
            [Offset::Offset(0), Offset::Offset(123), Offset::Offset(124), Offset::Offset(499), Offset::End]
        );
        assert_eq!(consumer.fetch_watermarks(codec, 0, PATIENCE).unwrap(), (0, 500));
    }
}

#[tokio::test]
async fn each_acks_mode_delivers_and_the_broker_can_set_the_time() {
    let broker = Broker::like_kafka(&[]);
    broker.connect().create_topic("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    for acks in ["all", "1", "0"] {
        let producer: FutureProducer = client(&broker, &[("acks", acks)]).create().unwrap();
        producer.send(FutureRecord::<(), _>::to("t").payload(acks).timestamp(5), PATIENCE).await.unwrap();
    }
    for (message, acks) in read(&broker, "t", 3).1.iter().zip(["all", "1", "0"]) {
        assert!(
            message.payload() == Some(acks.as_bytes())
                && matches!(message.timestamp(), Timestamp::LogAppendTime(time) if time >= before)
        );
    }
}

#[tokio::test]
async fn an_idempotent_producer_outlives_its_topic() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let producer: FutureProducer = client(&broker, &[("enable.idempotence", "true")]).create().unwrap();
    for value in ["old", "new"] {
        broker.connect().create_topic("t", 1, &[]);
        producer.send(FutureRecord::<(), _>::to("t").payload(value), PATIENCE).await.unwrap();
        assert_eq!(broker.connect().values("t", 0), [value]);
        broker.connect().delete_topic("t");
    }
}

const PARTITIONS: i32 = 6;

/// Members that commit each record, and a count of how often each was seen.
struct Group {
    config: ClientConfig,
    members: Vec<BaseConsumer>,
    seen: BTreeMap<(i32, i64), usize>,
}

impl Group {
    fn add_member(&mut self) {
        let consumer: BaseConsumer = self.config.create().unwrap();
        consumer.subscribe(&["t"]).unwrap();
        self.members.push(consumer);
    }

    fn poll(&mut self) {
        for member in &self.members {
            while let Some(Ok(message)) = member.poll(POLL) {
                *self.seen.entry((message.partition(), message.offset())).or_default() += 1;
                eventually("the commit succeeds", || member.commit_message(&message, CommitMode::Sync).ok());
            }
        }
    }

    /// Waits until the members share the partitions evenly, and returns who has which.
    fn settle(&mut self) -> BTreeSet<Vec<i32>> {
        eventually("the group settles", || {
            self.poll();
            let owned = |member: &BaseConsumer| {
                member.assignment().unwrap().elements().iter().map(|it| it.partition()).collect::<BTreeSet<_>>()
            };
            let shares: BTreeSet<Vec<i32>> =
                self.members.iter().map(|member| owned(member).into_iter().collect()).collect();
            let even = shares.len() == self.members.len()
                && shares.iter().all(|share| share.len() * shares.len() == PARTITIONS as usize);
            (even && shares.iter().flatten().collect::<BTreeSet<_>>().len() == PARTITIONS as usize).then_some(shares)
        })
    }

    /// Writes to each partition, and waits until the group has read that.
    fn pass_records(&mut self, broker: &Broker) {
        let total = self.seen.len() + 2 * PARTITIONS as usize;
        (0..PARTITIONS).for_each(|partition| _ = broker.connect().append("t", partition, batch(["a", "b"])));
        eventually("the group has read everything", || {
            self.poll();
            (self.seen.len() == total).then_some(())
        });
    }
}

fn a_group_grows_shrinks_and_resumes(assignor: &str, shares_of_two: Option<[[i32; 3]; 2]>) {
    let mut broker = Broker::start(&[]);
    broker.connect().create_topic("t", PARTITIONS, &[]);
    let settings = [
        ("group.id", "g"),
        ("partition.assignment.strategy", assignor),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("heartbeat.interval.ms", "100"),
        ("fetch.wait.max.ms", "50"),
    ];
    let mut group = Group { config: client(&broker, &settings), members: Vec::new(), seen: BTreeMap::new() };
    let mut before = BTreeSet::new();
    for size in 1..=3 {
        group.add_member();
        let shares = group.settle();
        match (size, shares_of_two) {
            (2, Some(expected)) => assert_eq!(shares, expected.map(Vec::from).into()),
            (3, None) => {
                let kept = shares
                    .iter()
                    .filter(|share| before.iter().any(|old: &Vec<i32>| share.iter().all(|it| old.contains(it))));
                assert_eq!(kept.count(), 2, "both old members only give partitions up");
            }
            _ => {}
        }
        before = shares;
        group.pass_records(&broker);
    }
    group.members.remove(0);
    group.settle();
    group.pass_records(&broker);

    // The running members carry on across one restart, and a new one starts from their commits after another.
    broker.stop();
    broker.restart();
    group.pass_records(&broker);
    group.members.clear();
    broker.kill();
    broker.restart();
    group.add_member();
    group.settle();
    group.pass_records(&broker);
    assert_eq!(
        group.seen,
        (0..PARTITIONS).flat_map(|partition| (0..12).map(move |offset| ((partition, offset), 1))).collect()
    );
}

#[test]
fn a_range_group_grows_shrinks_and_resumes() {
    a_group_grows_shrinks_and_resumes("range", Some([[0, 1, 2], [3, 4, 5]]));
}

#[test]
fn a_roundrobin_group_grows_shrinks_and_resumes() {
    a_group_grows_shrinks_and_resumes("roundrobin", Some([[0, 2, 4], [1, 3, 5]]));
}

#[test]
fn a_cooperative_sticky_group_grows_shrinks_and_resumes() {
    a_group_grows_shrinks_and_resumes("cooperative-sticky", None);
}

#[test]
fn a_consumer_that_asks_a_former_coordinator_for_its_offsets_goes_on_from_them() {
    let cluster = Cluster::start(3, &["offsets.topic.num.partitions=1"]);
    cluster.create_topic("t", 1, &[]);
    cluster.leader("t", 0).append("t", 0, batch(["read", "unread"]));
    let former = cluster.coordinator("g");
    let settings = [("group.id", "g"), ("enable.auto.commit", "false")];
    let consumer: BaseConsumer = client(&cluster[1], &settings).create().unwrap();
    let at = |offset| TopicPartitionList::from_topic_map(&[(("t".to_owned(), 0), offset)].into()).unwrap();
    eventually("it commits", || consumer.commit(&at(Offset::Offset(1)), CommitMode::Sync).ok());

    let others = Vec::from_iter(cluster.ids().filter(|id| *id != former));
    cluster.ask("it moves", &reassign_request("__consumer_offsets", 0, Some(&others)), 1, Some);
    cluster.partition_when("__consumer_offsets", "it has moved", |it| others.contains(&it.leader_id.0));
    consumer.assign(&at(Offset::Stored)).unwrap();
    assert_eq!(consumer.poll(PATIENCE).unwrap().unwrap().payload(), Some(&b"unread"[..]));
}
