//! The workloads. Requests are encoded beforehand, so that the client stays out of the way; each is still
//! written by itself, as real clients do, and every answer is checked.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{FetchRequest, FetchResponse, OffsetCommitRequest, ProduceRequest};

use crate::measure::{Done, repeat, together, write_once};
use crate::support::batches;
use crate::support::cluster::Cluster;
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::{self, BY_NAME, Connection, commit_request, fetch_request, produce_request};

const MIB: usize = 1 << 20;
/// The most that a phase writes on all nodes together, and the size of the log that `fetch` reads.
const PHASE_BYTES: usize = 2 << 30;
const FETCHED_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Writes {
    connections: usize,
    in_flight: usize,
    /// For each connection; a request has a batch for each.
    partitions: usize,
    records: usize,
    record_bytes: usize,
}

#[derive(Clone, Copy)]
enum Load {
    Produce(Writes),
    Fetch,
    /// This many groups, with one OffsetCommit in flight each.
    Commit(usize),
    /// This many producers, with one record in each transaction.
    Transact(usize),
    /// One record at a time, until this many waiting consumers hold it.
    Deliver(usize),
}

pub struct Workload {
    pub name: &'static str,
    unit: &'static str,
    /// With three, each partition has three replicas and `min.insync.replicas=2`.
    pub nodes: usize,
    load: Load,
}

const SMALL: Writes = Writes { connections: 16, in_flight: 5, partitions: 1, records: 1, record_bytes: 100 };
const BULK: Writes = Writes { connections: 4, in_flight: 2, records: 1000, record_bytes: 1000, ..SMALL };

pub static WORKLOADS: [Workload; 15] = [
    Workload { name: "small", unit: "requests", nodes: 1, load: Load::Produce(SMALL) },
    Workload {
        name: "single",
        unit: "requests",
        nodes: 1,
        load: Load::Produce(Writes { connections: 1, in_flight: 1, ..SMALL }),
    },
    Workload {
        name: "medium",
        unit: "requests",
        nodes: 1,
        load: Load::Produce(Writes { connections: 8, records: 150, ..SMALL }),
    },
    Workload {
        name: "wide",
        unit: "requests",
        nodes: 1,
        load: Load::Produce(Writes { connections: 10, in_flight: 2, partitions: 100, ..SMALL }),
    },
    Workload { name: "bulk", unit: "MiB", nodes: 1, load: Load::Produce(BULK) },
    Workload { name: "fetch", unit: "MiB", nodes: 1, load: Load::Fetch },
    Workload { name: "latency", unit: "records", nodes: 1, load: Load::Deliver(1) },
    Workload { name: "fan-out", unit: "records", nodes: 1, load: Load::Deliver(100) },
    Workload { name: "commits", unit: "requests", nodes: 1, load: Load::Commit(16) },
    Workload { name: "transactions", unit: "transactions", nodes: 1, load: Load::Transact(8) },
    Workload { name: "small-3", unit: "requests", nodes: 3, load: Load::Produce(Writes { connections: 15, ..SMALL }) },
    Workload { name: "bulk-3", unit: "MiB", nodes: 3, load: Load::Produce(Writes { connections: 3, ..BULK }) },
    Workload { name: "latency-3", unit: "records", nodes: 3, load: Load::Deliver(1) },
    Workload { name: "bulk-tls", unit: "MiB", nodes: 1, load: Load::Produce(BULK) },
    Workload { name: "fetch-tls", unit: "MiB", nodes: 1, load: Load::Fetch },
];

impl Writes {
    fn batch(&self) -> Bytes {
        let mut rng = fastrand::Rng::with_seed(1);
        batches::batch(
            (0..self.records)
                .map(|_| std::iter::repeat_with(|| rng.u8(..)).take(self.record_bytes).collect::<Vec<u8>>()),
        )
    }

    /// One connection's share. The partitions start at offset `first`.
    fn run(&self, client: &mut Connection, frame: &[u8], first: i64, max_bytes: usize, end: Instant) -> Done {
        let (mut done, mut sent_at, mut next_offset) = (Done::default(), VecDeque::new(), first);
        let mut requests_left = max_bytes / self.connections / frame.len();
        loop {
            while sent_at.len() < self.in_flight && requests_left > 0 {
                let now = Instant::now();
                if now >= end {
                    break;
                }
                sent_at.push_back(now);
                client.stream.write_all(frame).unwrap();
                requests_left -= 1;
            }
            let Some(sent) = sent_at.pop_front() else { return done };
            let (_, response) = client.receive::<ProduceRequest>(BY_NAME).unwrap();
            done.latencies.push(sent.elapsed());
            let answers = &response.responses[0].partition_responses;
            assert!(
                answers.len() == self.partitions
                    && answers.iter().all(|it| (it.error_code, it.base_offset) == (0, next_offset)),
                "{answers:?}"
            );
            next_offset += self.records as i64;
            done.units += 1.0;
        }
    }

    /// Creates the topic, writes once to each partition, and returns a connection and request for each client.
    fn set_up(&self, cluster: &Cluster, topic: &str) -> Vec<(Connection, Vec<u8>)> {
        cluster.create_topic(topic, (self.connections * self.partitions) as i32, &[]);
        let batch = self.batch();
        let client = |index: usize| {
            let request = produce_request(
                topic,
                (index * self.partitions..(index + 1) * self.partitions).map(|it| (it as i32, batch.clone())),
            );
            let mut client = cluster.leader(topic, (index * self.partitions) as i32);
            write_once(&mut client, request.clone());
            (client, wire::encode(&request, BY_NAME, 0))
        };
        (0..self.connections).map(client).collect()
    }
}

/// Checks that a fetch continues at `offset`, and returns the offset after it with its bytes of whole batches.
fn continues(response: &FetchResponse, mut offset: i64) -> (i64, usize) {
    let (data, mut bytes) = (&response.responses[0].partitions[0], 0);
    for batch in batches::split(data.records.as_ref().unwrap()) {
        assert_eq!(batches::offsets(batch).start, offset);
        (offset, bytes) = (batches::offsets(batch).end, bytes + batch.len());
    }
    assert!(data.error_code == 0 && bytes > 0);
    (offset, bytes)
}

/// Reads one partition from start to end, again and again.
fn read_repeatedly(client: &mut Connection, topic: &str, partition: i32, end: Instant) -> Done {
    // Read in place: clearing a buffer for each answer would cost the client more than the broker spends.
    let (mut done, mut offset, mut buffer) = (Done::default(), 0, BytesMut::zeroed(2 * MIB));
    while Instant::now() < end {
        let sent = Instant::now();
        client.send(&fetch_request(topic, [(partition, offset)], MIB as i32), BY_NAME).unwrap();
        client.stream.read_exact(&mut buffer[..4]).unwrap();
        let size = 4 + u32::from_be_bytes(*buffer.first_chunk().unwrap()) as usize;
        client.stream.read_exact(&mut buffer[4..size]).unwrap();
        done.latencies.push(sent.elapsed());

        let whole = buffer.freeze();
        let (_, response) = wire::decode::<FetchRequest>(whole.slice(..size), BY_NAME);
        let (next, bytes) = continues(&response, offset);
        offset = next % response.responses[0].partitions[0].high_watermark;
        done.units += bytes as f64 / MIB as f64;
        drop(response);
        buffer = whole.into();
    }
    done
}

fn deliver(producer: &mut Connection, frame: &[u8], consumers: &mut [Connection], topic: &str, end: Instant) -> Done {
    let mut done = Done::default();
    for offset in (1..).take_while(|_| Instant::now() < end) {
        let fetch = wire::encode(&fetch_request(topic, [(0, offset)], MIB as i32).with_max_wait_ms(30_000), BY_NAME, 0);
        consumers.iter_mut().for_each(|consumer| consumer.stream.write_all(&fetch).unwrap());
        let sent = Instant::now();
        producer.stream.write_all(frame).unwrap();
        for consumer in consumers.iter_mut() {
            assert_eq!(continues(&consumer.receive::<FetchRequest>(BY_NAME).unwrap().1, offset).0, offset + 1);
        }
        done.latencies.push(sent.elapsed());
        assert_eq!(
            producer.receive::<ProduceRequest>(BY_NAME).unwrap().1.responses[0].partition_responses[0].base_offset,
            offset
        );
        done.units += 1.0;
    }
    done
}

impl Workload {
    pub fn title(&self) -> String {
        format!("{} ({})", self.name, self.unit)
    }

    /// At least what a phase writes.
    pub fn written_bytes(&self) -> usize {
        match self.load {
            Load::Produce(writes) if writes.records * writes.partitions > 1 => PHASE_BYTES,
            Load::Produce(writes) if writes.connections > 1 => 400 * MIB,
            _ => 100 * MIB,
        }
    }

    pub fn has_tls(&self) -> bool {
        self.name.ends_with("-tls")
    }

    /// Sets a phase up on a new topic, and returns the part to time, which runs for at most the given time.
    pub fn prepare<'a>(&'a self, cluster: &Cluster, topic: &'a str) -> Box<dyn FnOnce(Duration) -> Done + 'a> {
        let write = |writes: Writes, clients: &mut [(Connection, Vec<u8>)], max_bytes, time| {
            let end = Instant::now() + time;
            together(clients, |_, (client, frame)| writes.run(client, frame, writes.records as i64, max_bytes, end))
        };
        match self.load {
            Load::Produce(writes) => {
                let mut clients = writes.set_up(cluster, topic);
                let per_request = if self.unit == "MiB" { writes.batch().len() as f64 / MIB as f64 } else { 1.0 };
                Box::new(move |time| {
                    let done = write(writes, &mut clients, PHASE_BYTES / self.nodes, time);
                    Done { units: done.units * per_request, ..done }
                })
            }
            Load::Fetch => {
                let mut clients = BULK.set_up(cluster, topic);
                write(BULK, &mut clients, FETCHED_BYTES, crate::support::PATIENCE);
                rustix::fs::sync();
                Box::new(move |time| {
                    let end = Instant::now() + time;
                    together(&mut clients, |index, (client, _)| read_repeatedly(client, topic, index as i32, end))
                })
            }
            Load::Commit(groups) => {
                cluster[1].connect().create_topic(topic, 1, &[]);
                let client = |number| {
                    let (mut client, group) = (cluster[1].connect(), format!("group-{number}"));
                    client.find_coordinator(&group);
                    (client, wire::encode(&commit_request(&group, topic, 0, 1), 8, 0))
                };
                let mut clients: Vec<_> = (0..groups).map(client).collect();
                Box::new(move |time| {
                    let end = Instant::now() + time;
                    together(&mut clients, |_, (client, frame)| {
                        repeat(end, || {
                            client.stream.write_all(frame).unwrap();
                            assert_eq!(
                                client.receive::<OffsetCommitRequest>(8).unwrap().1.topics[0].partitions[0].error_code,
                                0
                            );
                        })
                    })
                })
            }
            Load::Transact(producers) => {
                cluster[1].connect().create_topic(topic, producers as i32, &[]);
                let client = |number| {
                    let mut client = cluster[1].connect();
                    (Transactional::init(&mut client, &format!("{topic}-{number}"), NEW, 60_000), client)
                };
                let mut clients: Vec<_> = (0..producers).map(client).collect();
                Box::new(move |time| {
                    let (end, batch) = (Instant::now() + time, SMALL.batch());
                    together(&mut clients, |index, (producer, client)| {
                        repeat(end, || {
                            assert_eq!(
                                [producer.send(client, topic, index as i32, &batch), producer.end(client, true)],
                                [0, 0]
                            )
                        })
                    })
                })
            }
            Load::Deliver(consumers) => {
                let (mut producer, frame) = Writes { connections: 1, ..SMALL }.set_up(cluster, topic).remove(0);
                let mut consumers: Vec<_> = (0..consumers).map(|_| cluster.leader(topic, 0)).collect();
                Box::new(move |time| deliver(&mut producer, &frame, &mut consumers, topic, Instant::now() + time))
            }
        }
    }
}
