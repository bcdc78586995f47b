//! Latency at a fixed rate, counted from when each request should have been sent, so that a stall counts in full.

use std::io::Write;
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ProduceRequest;
use rustix::fs::{Advice, fadvise};

use crate::logs::fill;
use crate::measure::{CPU, Done, Mode, Plan, brokers, delete_topic, repeat, together};
use crate::report::{Column, Report, cost, number, row};
use crate::support::batches;
use crate::support::cluster::Cluster;
use crate::support::process::Product;
use crate::support::wire::{self, BY_NAME, Connection, produce_request};
use crate::usage::spent;

const CONNECTIONS: usize = 4;
const IN_FLIGHT: usize = 5;
const KEYS: usize = 100_000;
const RECORDS: usize = 10;
const COLD_MIB_PER_SECOND: u32 = 100;

/// A name, the topic's settings besides small segments, and whether a cold log is read meanwhile.
type Case = (&'static str, &'static [(&'static str, &'static str)], bool);

const CASES: [Case; 4] = [
    ("rolls and checkpoints", &[], false),
    ("retention too", &[("retention.bytes", "1048576"), ("file.delete.delay.ms", "1000")], false),
    ("compaction too", &[("cleanup.policy", "compact"), ("file.delete.delay.ms", "1000")], false),
    ("a cold reader too", &[], true),
];

/// Each connection, with the requests that it sends in turn.
fn producers(cluster: &Cluster, topic: &str, settings: &[(&str, &str)]) -> Vec<(Connection, Vec<Vec<u8>>)> {
    // The least that is allowed, so that even the slowest rate rolls and cleans several times.
    cluster[1].connect().create_topic(topic, CONNECTIONS as i32, &[&[("segment.bytes", "1048576")], settings].concat());
    let frame = |partition: usize, first: usize| {
        let batch = batches::keyed((first..first + RECORDS).map(|key| (format!("key-{key:08}"), Some([7; 100]))));
        wire::encode(&produce_request(topic, [(partition as i32, batch)]), BY_NAME, 0)
    };
    let frames = |partition| (0..KEYS / CONNECTIONS).step_by(RECORDS).map(|first| frame(partition, first)).collect();
    (0..CONNECTIONS).map(|partition| (cluster[1].connect(), frames(partition))).collect()
}

fn acknowledge(client: &mut Connection) {
    assert_eq!(client.receive::<ProduceRequest>(BY_NAME).unwrap().1.responses[0].partition_responses[0].error_code, 0);
}

/// The most requests a second, which also warms the broker up for every case.
fn maximum(cluster: &Cluster, plan: &Plan) -> f64 {
    let (mut most, mut cases) = (0.0, CASES.iter().cycle().enumerate());
    plan.warm(&cluster.nodes, |time| {
        let (turn, (_, settings, _)) = cases.next().unwrap();
        let topic = format!("warm-{turn}");
        let (mut clients, end) = (producers(cluster, &topic, settings), Instant::now() + time);
        let done = together(&mut clients, |_, (client, frames)| {
            let mut frames = frames.iter().cycle();
            frames.by_ref().take(IN_FLIGHT - 1).for_each(|frame| client.stream.write_all(frame).unwrap());
            repeat(end, || client.stream.write_all(frames.next().unwrap()).map(|()| acknowledge(client)).unwrap())
        });
        most = f64::max(most, done.units / time.as_secs_f64());
        delete_topic(cluster, &topic);
        time.as_secs_f64()
    });
    most
}

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

fn read_cold(cluster: &Cluster, seconds: u32) -> impl FnOnce(Instant) + Send {
    let (mut client, count) = (cluster[1].connect(), COLD_MIB_PER_SECOND * seconds);
    client.create_topic("cold", 1, &[]);
    fill(&mut client, "cold", 64, 1000, (count as usize) << 20);
    rustix::fs::sync();
    for path in cluster[1].files("cold-0", "log") {
        fadvise(std::fs::File::open(path).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
    move |start| {
        (0..count).fold(0, |offset, number| {
            sleep_until(start + Duration::from_secs(number.into()) / COLD_MIB_PER_SECOND);
            let records = client.fetch("cold", 0, offset).records.unwrap();
            batches::offsets(batches::split(&records).last().unwrap()).end
        });
    }
}

fn at_rate(cluster: &Cluster, case: usize, rate: f64, seconds: u32) -> Vec<(Column, f64)> {
    let ((_, settings, has_reader), topic) = (CASES[case], format!("tail-{case}"));
    let (mut clients, frames): (Vec<_>, Vec<_>) = producers(cluster, &topic, settings).into_iter().unzip();
    let mut sockets: Vec<TcpStream> = clients.iter().map(|it| it.stream.try_clone().unwrap()).collect();
    let reader = has_reader.then(|| read_cold(cluster, seconds));
    // A virtual machine stalls while it hands freed memory back to its host, which it does after a few seconds.
    rustix::fs::sync();
    sleep(Duration::from_secs(4));
    let (turns, start) =
        ((rate * f64::from(seconds)) as usize / CONNECTIONS, Instant::now() + Duration::from_millis(50));
    let due = |turn: usize, index: usize| start + Duration::from_secs_f64((turn * CONNECTIONS + index) as f64 / rate);
    let (spent, mut done) = spent(&cluster.nodes, || {
        scope(|scope| {
            reader.map(|read| scope.spawn(move || read(start)));
            scope.spawn(|| {
                for (turn, index) in (0..turns).flat_map(|turn| (0..CONNECTIONS).map(move |index| (turn, index))) {
                    sleep_until(due(turn, index));
                    sockets[index].write_all(&frames[index][turn % frames[index].len()]).unwrap();
                }
            });
            together(&mut clients, |index, client| {
                let latencies = (0..turns).map(|turn| (acknowledge(client), due(turn, index).elapsed()).1);
                Done { units: turns as f64, latencies: latencies.collect() }
            })
        })
    });
    delete_topic(cluster, &topic);
    let quantiles = [("p50, µs", 0.5), ("p99, µs", 0.99), ("p99.9, µs", 0.999)];
    let latencies = quantiles.map(|(name, quantile)| (cost(name), done.micros_at(quantile)));
    [&latencies[..], &[(CPU, spent.cpu * 1e6 / done.units)]].concat()
}

pub fn measure(plan: &Plan) -> Report {
    let (mut report, seconds) = (Report::default(), plan.phases * plan.phase.as_secs() as u32);
    for &mode in &plan.modes {
        // Without Kafka: about half of its maximum on two cores.
        let (mut rate, durability) = if mode == Mode::Disk { (3000.0, "synced") } else { (20_000.0, "not synced") };
        report.merge(plan.compare(|product| {
            let settings = [mode.setting(), "log.retention.check.interval.ms=1000", "log.cleaner.backoff.ms=1000"];
            let cluster = brokers(product, 1, &settings).started();
            let most = maximum(&cluster, plan);
            if product == Product::Kafka {
                rate = most / 2.0;
            }
            let case = |case: usize| {
                let name = format!("{} a second, {durability}: {}", number(rate), CASES[case].0);
                row("Latency at half of Kafka's maximum", name, at_rate(&cluster, case, rate, seconds))
            };
            (0..CASES.len()).map(case).collect()
        }));
    }
    report
}
