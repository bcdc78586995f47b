//! Many connections, each of which writes now and then.

use std::io::Write;
use std::time::Instant;

use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest};

use crate::measure::{CPU_MS, Done, Mode, ONE_OFF, Plan, SCALE, TIME_MS, brokers, together};
use crate::report::{Report, number, row};
use crate::support::batches;
use crate::support::wire::{self, BY_NAME, Connection, produce_request};
use crate::usage::spent;

const THREADS: usize = 4;
/// Of each thread's connections, this many have a request in flight.
const BUSY: usize = 5;

fn take_turns(clients: &mut [Connection], frame: &[u8], end: Instant) -> Done {
    let mut latencies = Vec::new();
    while Instant::now() < end {
        for some in clients.chunks_mut(BUSY) {
            let sent = Instant::now();
            some.iter_mut().for_each(|client| client.stream.write_all(frame).unwrap());
            for client in some {
                let (_, answer) = client.receive::<ProduceRequest>(BY_NAME).unwrap();
                assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
                latencies.push(sent.elapsed());
            }
        }
    }
    Done { units: latencies.len() as f64, latencies }
}

pub fn measure(plan: &Plan) -> Report {
    plan.compare(|product| {
        let (cluster, mut rows) = (brokers(product, 1, &[Mode::PageCache.setting()]).started(), Vec::new());
        cluster[1].connect().create_topic("t", THREADS as i32, &[]);
        let frames = Vec::from_iter(
            (0..THREADS as i32)
                .map(|it| wire::encode(&produce_request("t", [(it, batches::batch([[7; 100]]))]), BY_NAME, 0)),
        );
        let open = |count: usize| {
            let mut clients = Vec::from_iter((0..count).map(|_| cluster[1].connect()));
            clients.iter_mut().for_each(|client| _ = client.call(&ApiVersionsRequest::default(), 2));
            clients
        };
        for count in [500, 5000] {
            let (mut clients, name) = (open(count), format!("{} connections", number(count as f64)));
            let mut shares = Vec::from_iter(clients.chunks_mut(count / THREADS));
            let run = |end| together(&mut shares, |index, clients| take_turns(clients, &frames[index], end));
            rows.push(row(SCALE, format!("{name} (requests)"), plan.steadily(&cluster.nodes, count > 500, run)));
            drop(clients);
            let opening = plan.medians(|| {
                std::thread::sleep(std::time::Duration::from_millis(500));
                let (spent, _clients) = spent(&cluster.nodes, || open(count));
                vec![(TIME_MS, spent.time * 1e3), (CPU_MS, spent.cpu * 1e3)]
            });
            rows.push(row(ONE_OFF, format!("open {name}"), opening));
        }
        rows
    })
}
