//! What a large log costs: to search, to recover, and to copy to a new replica.

use std::io::Write;

use kafka_protocol::messages::ProduceRequest;

use crate::measure::{CPU_MS, ONE_OFF, Plan, SCALE, TIME_MS, brokers, delete_topic, repeat};
use crate::report::{Report, row};
use crate::support::cluster::ids;
use crate::support::wire::{self, BY_NAME, Connection, produce_request, reassign_request};
use crate::support::{batches, eventually};
use crate::usage::{millis, reclaim_memory, spent};

const GIB: usize = 1 << 30;
const IN_FLIGHT: usize = 32;

/// Writes about so many bytes to partition 0 of an empty topic, each batch a millisecond later than the last. Returns
/// the first batch's time and the number of batches.
pub fn fill(client: &mut Connection, topic: &str, records: usize, record_bytes: usize, bytes: usize) -> (i64, i64) {
    let batch = batches::batch(vec![vec![7; record_bytes]; records]);
    let count = bytes / batch.len();
    let first = batches::now_ms() - count as i64;
    for number in 0..count + IN_FLIGHT {
        if number >= IN_FLIGHT {
            let answer = &client.receive::<ProduceRequest>(BY_NAME).unwrap().1.responses[0].partition_responses[0];
            assert_eq!((answer.error_code, answer.base_offset as usize), (0, (number - IN_FLIGHT) * records));
        }
        if number < count {
            let time = (first + number as i64).to_be_bytes();
            let batch = batches::edited(&batch, |bytes| bytes[27..43].copy_from_slice(&[time, time].concat()));
            client.stream.write_all(&wire::encode(&produce_request(topic, [(0, batch)]), BY_NAME, 0)).unwrap();
        }
    }
    (first, count as i64)
}

pub fn large(plan: &Plan) -> Report {
    const RECORDS: usize = 64;
    let measure = |product, gib: usize| {
        let mut cluster = brokers(product, 1, &[]).started();
        cluster[1].connect().create_topic("t", 1, &[]);
        let (first, count) = fill(&mut cluster[1].connect(), "t", RECORDS, 1000, gib * GIB);
        cluster[1].kill();
        let restart = millis(|| {
            cluster[1].restart();
            let mut client = cluster[1].connect();
            let write = || Some(client.produce("t", 0, batches::batch(["x"]))).filter(|it| it.error_code == 0);
            assert_eq!(eventually("it takes a write", write).base_offset, count * RECORDS as i64);
        });
        rustix::fs::sync();
        let (mut client, mut rng) = (cluster[1].connect(), fastrand::Rng::with_seed(1));
        let mut look_up = || {
            let number = rng.i64(0..count);
            assert_eq!(client.list_offset("t", 0, first + number).offset, number * RECORDS as i64);
        };
        let lookups = plan.steadily(&cluster.nodes, false, |end| repeat(end, &mut look_up));
        [
            row(ONE_OFF, format!("a log of {gib} GiB writable after kill -9 and launch"), [(TIME_MS, restart)]),
            row(SCALE, format!("time lookups in {gib} GiB (requests)"), lookups),
        ]
    };
    plan.compare(|product| [1, 10].into_iter().flat_map(|gib| measure(product, gib)).collect())
}

/// From the reassignment that adds a replica until it is in sync. The first time warms the JVMs up.
pub fn catch_up(plan: &Plan) -> Report {
    let shapes = [("1 GiB in batches of 64 KB", 64, 1000, GIB), ("100 MiB in single records", 1, 100, 100 << 20)];
    plan.compare(|product| {
        let cluster = brokers(product, 3, &[]).started();
        let cases = shapes.map(|(name, records, record_bytes, bytes)| {
            let topic = &format!("t{records}");
            let leader = cluster.create_topic(topic, 1, &[("min.insync.replicas", "1")])[0].leader_id.0;
            let reassign = |replicas: &[i32]| {
                cluster.ask("it is reassigned", &reassign_request(topic, 0, Some(replicas)), 0, |it| {
                    (it.responses.first()?.partitions[0].error_code == 0).then_some(())
                });
                cluster.partition_when(topic, "they are in sync", |it| {
                    ids(&it.replica_nodes) == replicas && it.isr_nodes.len() == replicas.len()
                });
            };
            reassign(&[leader]);
            fill(&mut cluster.leader(topic, 0), topic, records, record_bytes, bytes);
            let phase = || {
                reclaim_memory(&cluster[1], bytes);
                let (spent, ()) = spent(&cluster.nodes, || reassign(&[leader, leader % 3 + 1]));
                reassign(&[leader]);
                vec![(TIME_MS, spent.time * 1e3), (CPU_MS, spent.cpu * 1e3)]
            };
            phase();
            let cells = plan.medians(phase);
            delete_topic(&cluster, topic);
            row(ONE_OFF, format!("a new replica copies {name}"), cells)
        });
        cases.into()
    })
}
