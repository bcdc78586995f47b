//! What all measurements share: the plan, the brokers, warming up, phases and medians.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ProduceRequest;

use crate::report::{Column, Report, Row, cost, gain};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::{Broker, Product, files_in};
use crate::support::wire::{BY_NAME, Connection};
use crate::usage::{anonymous_mb, spent};

pub const SCALE: &str = "Small and large";
pub const ONE_OFF: &str = "Jobs, small and large";

pub const RATE: Column = gain("Per second");
pub const CPU: Column = cost("Broker CPU, µs each");
pub const MEMORY: Column = cost("Anonymous memory, MB");
pub const TIME_MS: Column = cost("Time, ms");
pub const CPU_MS: Column = cost("Broker CPU, ms");

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    PageCache,
    Disk,
}

impl Mode {
    pub const ALL: [Mode; 2] = [Mode::PageCache, Mode::Disk];

    pub fn title(self) -> &'static str {
        match self {
            Mode::PageCache => "Neither syncs",
            Mode::Disk => "Both sync before they answer",
        }
    }

    /// Each product ignores the other's setting, which states its own default.
    pub fn setting(self) -> &'static str {
        match self {
            Mode::PageCache => "log.durability=page-cache",
            Mode::Disk => "log.flush.interval.messages=1",
        }
    }
}

pub struct Plan {
    pub has_kafka: bool,
    pub modes: Vec<Mode>,
    pub phases: u32,
    pub phase: Duration,
    pub warm_up: Duration,
}

impl Plan {
    /// Kafka goes first. The two follow each other closely, since machines drift.
    pub fn compare(&self, mut measure: impl FnMut(Product) -> Vec<Row>) -> Report {
        let kafka = if self.has_kafka { measure(Product::Kafka) } else { Vec::new() };
        Report::of(measure(Product::Ottla), &kafka)
    }

    /// Gives the brokers their load for a while. `run` takes the most time that it may use, and returns what it has.
    /// It comes in phases, or the JVM would throw its compiled code away at the first new topic.
    pub fn warm(&self, nodes: &[Broker], mut run: impl FnMut(Duration) -> f64) {
        let mut left = match (nodes[0].product, nodes.len()) {
            (Product::Ottla, _) => self.warm_up.min(Duration::from_secs(1)),
            (Product::Kafka, 1) => self.warm_up,
            (Product::Kafka, _) => 2 * self.warm_up,
        };
        while left > Duration::from_millis(100) {
            left = left.saturating_sub(Duration::from_secs_f64(run(left.min(self.phase))));
        }
    }

    /// Each column's median, but the most memory.
    pub fn medians(&self, mut phase: impl FnMut() -> Vec<(Column, f64)>) -> Vec<(Column, f64)> {
        let runs = Vec::from_iter((0..self.phases).map(|_| phase()));
        let summary = |(at, (column, _)): (usize, &(Column, f64))| match column.name == MEMORY.name {
            true => (*column, runs.iter().map(|run| run[at].1).fold(0.0, f64::max)),
            false => (*column, median(&runs, |run| run[at].1)),
        };
        runs[0].iter().enumerate().map(summary).collect()
    }

    /// For a load that needs no new topic for each phase. It runs until the time that it is given.
    pub fn steadily(
        &self,
        nodes: &[Broker],
        is_warm: bool,
        mut run: impl FnMut(Instant) -> Done,
    ) -> Vec<(Column, f64)> {
        if !is_warm {
            self.warm(nodes, |time| spent(&[], || run(Instant::now() + time)).0.time);
        }
        self.medians(|| figures(nodes, || run(Instant::now() + self.phase)).1)
    }
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<f64> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// What one connection, or one phase, got done.
#[derive(Default)]
pub struct Done {
    pub units: f64,
    pub latencies: Vec<Duration>,
}

impl Done {
    pub fn and(mut self, other: Done) -> Done {
        self.units += other.units;
        self.latencies.extend(other.latencies);
        self
    }

    pub fn micros_at(&mut self, quantile: f64) -> f64 {
        let at = (self.latencies.len() as f64 * quantile) as usize;
        self.latencies.select_nth_unstable(at).1.as_secs_f64() * 1e6
    }
}

/// Does one unit of work after the other.
pub fn repeat(end: Instant, mut work: impl FnMut()) -> Done {
    let mut latencies = Vec::new();
    while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
        work();
        latencies.push(sent.elapsed());
    }
    Done { units: latencies.len() as f64, latencies }
}

/// Runs `work` on a thread for each client, all starting together.
pub fn together<C: Send>(clients: &mut [C], work: impl Fn(usize, &mut C) -> Done + Sync) -> Done {
    let (start, work) = (&std::sync::Barrier::new(clients.len()), &work);
    std::thread::scope(|scope| {
        let run = |(index, client)| scope.spawn(move || (start.wait(), work(index, client)).1);
        let threads = Vec::from_iter(clients.iter_mut().enumerate().map(run));
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(Done::default(), Done::and)
    })
}

/// One phase's seconds and figures.
pub fn figures(nodes: &[Broker], run: impl FnOnce() -> Done) -> (f64, Vec<(Column, f64)>) {
    let (spent, mut done) = spent(nodes, run);
    let cells = vec![
        (RATE, done.units / spent.time),
        (CPU, spent.cpu * 1e6 / done.units),
        (cost("p50, µs"), done.micros_at(0.5)),
        (cost("p99, µs"), done.micros_at(0.99)),
        (MEMORY, anonymous_mb(nodes)),
    ];
    (spent.time, cells)
}

/// Not started yet. Kafka would keep a deleted topic's files for a minute, and clean nothing for half of one.
pub fn brokers(product: Product, count: usize, settings: &[&str]) -> Cluster {
    let settings = [&["log.segment.delete.delay.ms=1000", "log.initial.task.delay.ms=0"], settings].concat();
    match count {
        1 => Cluster { nodes: vec![Broker::prepare(product, &settings)], voters: Vec::new() },
        _ => Cluster::prepare(product, count, &settings),
    }
}

pub fn delete_topic(cluster: &Cluster, topic: &str) {
    cluster[1].connect().delete_topic(topic);
    await_removal(cluster, topic);
}

/// Waits until no directory's name is `stem`, a hyphen and more.
pub fn await_removal(cluster: &Cluster, stem: &str) {
    let prefix = format!("{stem}-");
    eventually("the topic's files are gone", || {
        let mut paths = cluster.nodes.iter().flat_map(|broker| files_in(&broker.data));
        paths.all(|path| !path.file_name().unwrap().to_string_lossy().starts_with(&prefix)).then_some(())
    });
}

/// Kafka makes fewer than 10,000 partitions at a time. Returns once the last is led.
pub fn create_wide_topic(cluster: &Cluster, topic: &str, partitions: i32) {
    cluster.create_topic(topic, partitions / 2, &[]);
    cluster.grow_topic(topic, partitions);
    drop(cluster.leader(topic, partitions - 1));
}

/// Returns once each partition of the request's topic has acknowledged its batch.
pub fn write_once(client: &mut Connection, mut request: ProduceRequest) {
    eventually("every partition takes a write", || {
        let answers = client.call(&request, BY_NAME).responses.remove(0).partition_responses;
        let refused = HashSet::<i32>::from_iter(answers.iter().filter(|it| it.error_code != 0).map(|it| it.index));
        request.topic_data[0].partition_data.retain(|it| refused.contains(&it.index));
        refused.is_empty().then_some(())
    });
}
