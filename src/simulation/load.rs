//! The load that every run has, and the check of its history.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::*;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::batches;
use super::clients::{Client, PARTITIONS, RETRY_PAUSE, TOPIC};
use super::requests::*;
use super::world::World;
use crate::types::Timestamp;

const GROUP: &str = "readers";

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
                let lacking = partitions.find(|it| it.isr_nodes.len() != 3 || it.replica_nodes.len() != 3);
                lacking.inspect(|it| tracing::debug!("not whole yet: {it:?}"));
                response.brokers.len() == nodes && lacking.is_none()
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

        // Segments are written, and replicas that have moved away are removed, in the background.
        for &topic in TOPICS {
            for state in world.ask("the replicas are known", |mut client| async move { client.partitions(topic).await })
            {
                let name = format!("{topic}-{}", state.partition_index);
                world.run_until(&format!("the replicas of {name} are equal, and on no other node"), |world| {
                    world.run_for(Duration::from_millis(100));
                    let leaders = world.segments(state.leader_id.0 as usize, &name);
                    world.hosts().all(|host| {
                        let is_replica = state.replica_nodes.contains(&BrokerId(host as i32));
                        world.segments(host, &name) == if is_replica { &leaders[..] } else { &[] }
                    })
                });
            }
        }
    }
}
