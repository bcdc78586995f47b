//! Clients that speak Kafka's protocol to simulated nodes, and the load whose history is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::batches;
use super::network::{Host, Interface, ip};
use super::requests::*;
use super::world::World;
use crate::client::Connection;
use crate::types::Timestamp;

pub const TOPIC: &str = "load";
pub const PARTITIONS: i32 = 3;
const GROUP: &str = "readers";
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Client {
    interface: Interface,
    nodes: usize,
    connections: BTreeMap<Host, Connection>,
    pub timeout: Duration,
    /// The node that is asked for metadata. It changes with each failure.
    guide: Host,
}

impl Client {
    pub fn new(interface: Interface, nodes: usize) -> Client {
        Client {
            interface,
            nodes,
            connections: BTreeMap::new(),
            timeout: Duration::from_millis(500),
            guide: fastrand::usize(1..=nodes),
        }
    }

    pub async fn call<R: Request>(&mut self, host: Host, request: &R, version: i16) -> Option<R::Response> {
        let call = async {
            let mut connection = match self.connections.remove(&host) {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.interface, &format!("{}:9092", ip(host)), "client".to_owned()).await.ok()?
                }
            };
            Some((connection.call(request, version).await.ok()?, connection))
        };
        let (response, connection) = timeout(self.timeout, call).await.ok()??;
        self.connections.insert(host, connection);
        Some(response)
    }

    /// Asks one node after the other, until `read` makes something of an answer.
    pub async fn any<R: Request, T>(
        &mut self,
        request: &R,
        version: i16,
        read: impl Fn(R::Response) -> Option<T>,
    ) -> T {
        loop {
            self.guide = self.guide % self.nodes + 1;
            if let Some(value) = self.call(self.guide, request, version).await.and_then(&read) {
                return value;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn partitions(&mut self, topic: &str) -> Vec<MetadataResponsePartition> {
        let read =
            |mut response: MetadataResponse| Some(response.topics.remove(0).partitions).filter(|it| !it.is_empty());
        self.any(&metadata_request(&[topic], false), 12, read).await
    }

    /// Of a group, or with `key_type` 1 of a transactional id.
    pub async fn coordinator(&mut self, key_type: i8, key: &str) -> Host {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        self.any(&request, 3, |it| (it.error_code == 0).then_some(it.node_id.0 as Host)).await
    }

    /// Returns its id.
    pub async fn create_topic(&mut self, topic: CreatableTopic) -> Uuid {
        let (request, wanted) =
            (CreateTopicsRequest::default().with_topics(vec![topic.clone()]), metadata_request(&[&topic.name], false));
        self.any(&request, 7, |it| matches!(it.topics[0].error_code, 0 | 36).then_some(())).await;
        self.any(&wanted, 12, |it| (it.topics[0].error_code == 0).then_some(it.topics[0].topic_id)).await
    }

    pub async fn controller(&mut self) -> (Host, i32, Vec<i32>) {
        let read = |response: DescribeQuorumResponse| {
            let quorum = &response.topics.first()?.partitions[0];
            Some((
                quorum.leader_id.0 as Host,
                quorum.leader_epoch,
                quorum.current_voters.iter().map(|it| it.replica_id.0).collect(),
            ))
        };
        self.any(&describe_quorum_request(), 2, read).await
    }

    /// Repeats a request at the partition's leader, until `read` makes something of an answer.
    pub async fn at_leader<R: Request, T>(
        &mut self,
        leader: &mut Host,
        (topic, partition): (&str, i32),
        (request, version): (&R, i16),
        read: impl Fn(R::Response) -> Option<T>,
    ) -> T {
        loop {
            if let Some(value) = self.call(*leader, request, version).await.and_then(&read) {
                return value;
            }
            sleep(RETRY_PAUSE).await;
            *leader = self.partitions(topic).await[partition as usize].leader_id.0.max(1) as Host;
        }
    }

    /// Returns the offset.
    pub async fn produce(&mut self, leader: &mut Host, partition: i32, batch: Bytes, acks: i16) -> i64 {
        let request = produce_request(TOPIC, [(partition, batch)]).with_acks(acks).with_timeout_ms(400);
        let read = |response: ProduceResponse| {
            let answer = &response.responses[0].partition_responses[0];
            // None, unknown topic, not leader, timed out, too few replicas before and after, storage.
            assert!(matches!(answer.error_code, 0 | 3 | 6 | 7 | 19 | 20 | 56), "{answer:?}");
            (answer.error_code == 0).then_some(answer.base_offset)
        };
        self.at_leader(leader, (TOPIC, partition), (&request, BY_NAME), read).await
    }

    /// The values from `offset` on, and the high watermark.
    pub async fn fetch(&mut self, leader: &mut Host, partition: i32, offset: i64) -> (Vec<Bytes>, i64) {
        let request = fetch_request(TOPIC, [(partition, offset)], 1 << 20).with_max_wait_ms(200);
        let read = |mut response: FetchResponse| {
            let data = response.responses.remove(0).partitions.remove(0);
            let records = batches::decode(&data.records.filter(|_| data.error_code == 0)?);
            assert!((offset..).zip(&records).all(|(offset, record)| record.offset == offset));
            Some((records.into_iter().map(|record| record.value.unwrap()).collect(), data.high_watermark))
        };
        self.at_leader(leader, (TOPIC, partition), (&request, BY_NAME), read).await
    }
}

/// What the clients of one partition have been told.
#[derive(Default)]
pub struct History {
    /// The offset of each of the idempotent producer's records.
    pub acknowledged: Vec<i64>,
    /// The longest that one of them took.
    pub longest_pause: Duration,
    consumed: Vec<Bytes>,
}

#[derive(Default)]
pub struct Shared {
    pub partitions: [History; PARTITIONS as usize],
    pub committed_offset: i64,
    is_over: bool,
}

pub struct Load {
    pub shared: Arc<Mutex<Shared>>,
    clients: Vec<JoinHandle<()>>,
}

fn value(sequence: usize) -> Bytes {
    // Now and then one that is written straight to its segment.
    format!("kept {sequence:08}{}", " ".repeat(if sequence % 50 == 49 { 9000 } else { 0 })).into()
}

pub fn batch(value: Bytes) -> Bytes {
    batches::timed([(Timestamp::now().0, value)])
}

async fn produce_idempotently(mut client: Client, partition: i32, shared: Arc<Mutex<Shared>>) {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let (id, mut leader) = (client.any(&request, 4, |it| (it.error_code == 0).then_some(it.producer_id.0)).await, 1);
    for sequence in (0..).take_while(|_| !shared.lock().is_over) {
        let (started, batch) = (Instant::now(), batches::sequenced(&batch(value(sequence)), id, 0, sequence as i32));
        let offset = client.produce(&mut leader, partition, batch, -1).await;
        {
            let history = &mut shared.lock().partitions[partition as usize];
            history.acknowledged.push(offset);
            history.longest_pause = history.longest_pause.max(started.elapsed());
        }
        sleep(Duration::from_millis(fastrand::u64(..80))).await;
    }
}

/// With `acks=1`, which leaves tails for a new leader to cut.
async fn produce_carelessly(mut client: Client, partition: i32, shared: Arc<Mutex<Shared>>) {
    let mut leader = 1;
    while !shared.lock().is_over {
        client.produce(&mut leader, partition, batch(format!("loose {}", fastrand::u64(..)).into()), 1).await;
        sleep(Duration::from_millis(fastrand::u64(..200))).await;
    }
}

async fn consume(mut client: Client, partition: i32, shared: Arc<Mutex<Shared>>) {
    let (mut leader, mut offset) = (1, 0);
    while !shared.lock().is_over {
        let (values, _) = client.fetch(&mut leader, partition, offset).await;
        offset += values.len() as i64;
        shared.lock().partitions[partition as usize].consumed.extend(values);
        sleep(Duration::from_millis(fastrand::u64(..100))).await;
    }
}

async fn commit_offsets(mut client: Client, shared: Arc<Mutex<Shared>>) {
    loop {
        let coordinator = client.coordinator(0, GROUP).await;
        loop {
            sleep(Duration::from_millis(100)).await;
            let acknowledged = shared.lock().committed_offset;
            let is_over = shared.lock().is_over;
            let Some(answer) = client.call(coordinator, &commit_request(GROUP, TOPIC, 0, acknowledged + 1), 8).await
            else {
                break;
            };
            if answer.topics[0].partitions[0].error_code != 0 {
                break;
            }
            shared.lock().committed_offset += 1;
            if is_over {
                return;
            }
        }
    }
}

impl World {
    /// Returns once every node is a broker, the voters vote, and every replica is in sync.
    #[track_caller]
    pub fn settle(&mut self) {
        self.heal();
        let nodes = self.hosts().count();
        self.ask("the cluster is whole", |mut client| async move {
            let is_whole = |response: MetadataResponse| {
                let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
                response.brokers.len() == nodes
                    && partitions.all(|it| it.isr_nodes.len() == 3 && it.replica_nodes.len() == 3)
            };
            let mut whole = 0;
            while whole < 2 * nodes || client.controller().await.2.len() < 3 {
                let answer = client.call(whole % nodes + 1, &MetadataRequest::default().with_topics(None), 12).await;
                whole = if answer.is_some_and(is_whole) { whole + 1 } else { 0 };
                sleep(RETRY_PAUSE).await;
            }
        });
    }

    /// Starts every node, and clients on a new topic.
    pub fn start_load(&mut self) -> Load {
        self.settle();
        let topic = new_topic(TOPIC, PARTITIONS, &[("segment.index.bytes", "48"), ("index.interval.bytes", "500")]);
        self.ask("there is a topic", |mut client| async move { client.create_topic(topic).await });
        let (shared, mut clients) = (Arc::<Mutex<Shared>>::default(), Vec::new());
        for partition in 0..PARTITIONS {
            clients.push(self.spawn(produce_idempotently(self.client(), partition, shared.clone())));
            clients.push(self.spawn(produce_carelessly(self.client(), partition, shared.clone())));
            clients.push(self.spawn(consume(self.client(), partition, shared.clone())));
        }
        clients.push(self.spawn(commit_offsets(self.client(), shared.clone())));
        let load = Load { shared, clients };
        load.make_progress(self);
        load
    }
}

const TOPICS: &[&str] = &[TOPIC, crate::types::CONSUMER_OFFSETS_TOPIC];

impl Load {
    /// Runs until every partition and the group have acknowledged something new. Returns the longest pause since the
    /// last call.
    #[track_caller]
    pub fn make_progress(&self, world: &mut World) -> Duration {
        let counts = || {
            let shared = self.shared.lock();
            shared
                .partitions
                .iter()
                .map(|it| it.acknowledged.len())
                .chain([shared.committed_offset as usize])
                .collect::<Vec<_>>()
        };
        let before = counts();
        world.run_until("all clients make progress", |_| {
            counts().iter().zip(&before).all(|(now, then)| *now > then + 1)
        });
        self.shared.lock().partitions.iter_mut().map(|it| std::mem::take(&mut it.longest_pause)).max().unwrap()
    }

    /// Heals the cluster, then checks that it has all that it acknowledged or showed, once, and on every replica.
    pub fn check(self, world: &mut World) {
        world.settle();
        let request = OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(None);
        let acknowledged = self.shared.lock().committed_offset;
        let committed = world.ask("the offset is read", |mut client| async move {
            client
                .any(&request, 7, |it| (it.error_code == 0).then(|| it.topics[0].partitions[0].committed_offset))
                .await
        });
        assert!(committed >= acknowledged, "offset {acknowledged} was committed, and {committed} is left");
        self.make_progress(world);
        self.shared.lock().is_over = true;
        self.clients.into_iter().for_each(|client| world.finish("the clients end", client));
        world.settle();

        for (partition, history) in (0..).zip(std::mem::take(&mut self.shared.lock().partitions)) {
            let log = world.ask("the log is read", |mut client| async move {
                let (mut log, mut leader) = (Vec::new(), 1);
                loop {
                    let (values, end) = client.fetch(&mut leader, partition, log.len() as i64).await;
                    log.extend(values);
                    if log.len() as i64 >= end {
                        return log;
                    }
                }
            });
            assert!(
                log.starts_with(&history.consumed),
                "a consumer of partition {partition} saw records that are gone"
            );
            let kept = (0..).zip(log).filter(|(_, value)| value.starts_with(b"kept"));
            assert!(
                kept.eq(history.acknowledged.into_iter().zip((0..).map(value))),
                "partition {partition} lost or repeated a record"
            );
        }

        // Long enough for the segments to be written, and for replicas that have moved away to be removed.
        world.run_for(Duration::from_secs(2));
        for &topic in TOPICS {
            for state in world.ask("the replicas are known", |mut client| async move { client.partitions(topic).await })
            {
                let name = format!("{topic}-{}", state.partition_index);
                let copies = world
                    .hosts()
                    .map(|host| (state.replica_nodes.contains(&BrokerId(host as i32)), world.segments(host, &name)));
                let (held, others): (Vec<_>, Vec<_>) = copies.partition(|(is_replica, _)| *is_replica);
                assert!(BTreeSet::from_iter(held).len() == 1, "the replicas of {name} differ");
                assert!(
                    others.iter().all(|(_, segments)| segments.is_empty()),
                    "{name} is left on a node that it was moved from"
                );
            }
        }
    }
}
