//! Runs one broker through the phases of a workload, and reads its CPU time and memory.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::load::Workload;
use crate::support::certificates::Authority;
use crate::support::cluster::Cluster;
use crate::support::process::{Broker, Product, files_in};
use crate::support::wire::metadata_request;
use crate::support::{batches, eventually};

/// Linux reports CPU time in hundredths of a second.
const TICK_SECONDS: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    PageCache,
    Disk,
}

pub struct Plan {
    pub phases: u32,
    pub phase: Duration,
    pub warm_up: Duration,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub rate: f64,
    pub cpu_us_per_unit: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub anonymous_mb: f64,
}

#[derive(Clone, Copy)]
pub struct StartUp {
    pub first_ack_ms: f64,
    pub idle_resident_mb: f64,
}

fn cpu_seconds(broker: &Broker) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", broker.pid())).unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * TICK_SECONDS
}

fn memory_mb(broker: &Broker, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()).unwrap();
    kib.parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<f64> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Virtual machines hand free memory back to their host, and its next use is then slow. This takes it back.
fn reclaim_memory(broker: &Broker) {
    rustix::fs::sync();
    let (mut file, chunk) = (tempfile::tempfile_in(broker.home.path()).unwrap(), vec![1; 4 << 20]);
    (0..768).for_each(|_| file.write_all(&chunk).unwrap());
}

pub fn workload(product: Product, mode: Mode, workload: &Workload, plan: &Plan) -> Figures {
    let durability = match mode {
        Mode::PageCache => "log.durability=page-cache",
        Mode::Disk => "log.flush.interval.messages=1",
    };
    let settings = [durability, "log.segment.delete.delay.ms=1000", "log.initial.task.delay.ms=0"];
    let mut cluster = match workload.nodes {
        1 => Cluster { nodes: vec![Broker::prepare(product, &settings)], voters: Vec::new() },
        nodes => Cluster::prepare(product, nodes, &settings),
    };
    let authority = Authority::new();
    for node in cluster.nodes.iter_mut().filter(|_| workload.has_tls()) {
        let listener =
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT\ninter.broker.listener.name=PLAINTEXT";
        node.configure(&[listener, &authority.equip(node.home.path(), "node", &[&node.address])]);
        node.access.tls = authority.client(None);
    }
    let cluster = cluster.started();
    let sum = |figure: fn(&Broker) -> f64| cluster.nodes.iter().map(figure).sum::<f64>();
    let mut topics = (0..).map(|number| format!("load-{number}"));
    let mut phase = |time: Duration, measured: bool| {
        let topic = topics.next().unwrap();
        let run = workload.prepare(&cluster, &topic);
        if measured {
            reclaim_memory(&cluster[1]);
        }
        let (started, cpu_before) = (Instant::now(), sum(cpu_seconds));
        let mut done = run(time);
        let (elapsed, cpu) = (started.elapsed(), sum(cpu_seconds) - cpu_before);
        let anonymous_mb = sum(|broker| memory_mb(broker, "RssAnon:"));
        cluster[1].connect().delete_topic(&topic);
        eventually("the topic's files are gone", || {
            let mut names = cluster.nodes.iter().flat_map(|broker| files_in(&broker.data));
            names.all(|path| !path.file_name().unwrap().to_string_lossy().starts_with("load-")).then_some(())
        });
        done.latencies.sort();
        let [p50_us, p99_us] =
            [50, 99].map(|percent| done.latencies[done.latencies.len() * percent / 100].as_secs_f64() * 1e6);
        let (rate, cpu_us_per_unit) = (done.units / elapsed.as_secs_f64(), cpu * 1e6 / done.units);
        (elapsed, Figures { rate, cpu_us_per_unit, p50_us, p99_us, anonymous_mb })
    };

    let warm_up = plan.warm_up * if workload.nodes > 1 { 2 } else { 1 };
    let mut left = if product == Product::Kafka { warm_up } else { warm_up.min(Duration::from_secs(1)) };
    while left > Duration::from_millis(100) {
        // In phases too, or the JVM would throw its compiled code away at the first new topic.
        left = left.saturating_sub(phase(left.min(plan.phase), false).0);
    }
    let runs: Vec<Figures> = (0..plan.phases).map(|_| phase(plan.phase, true).1).collect();
    Figures {
        rate: median(&runs, |run| run.rate),
        cpu_us_per_unit: median(&runs, |run| run.cpu_us_per_unit),
        p50_us: median(&runs, |run| run.p50_us),
        p99_us: median(&runs, |run| run.p99_us),
        anonymous_mb: runs.iter().map(|run| run.anonymous_mb).fold(0.0, f64::max),
    }
}

/// From launch on an empty directory, with default durability, to the first acknowledged record.
pub fn start_up(product: Product, plan: &Plan) -> StartUp {
    let run = |_| {
        rustix::fs::sync();
        let broker = Broker::prepare(product, &[]);
        let launched = Instant::now();
        let broker = broker.started();
        let mut client = broker.connect();
        eventually("a record is acknowledged", || {
            client.call(&metadata_request(&["first"], true), 12);
            (client.produce("first", 0, batches::batch(["hello"])).error_code == 0).then_some(())
        });
        let first_ack_ms = launched.elapsed().as_secs_f64() * 1e3;
        std::thread::sleep(Duration::from_secs(2));
        StartUp { first_ack_ms, idle_resident_mb: memory_mb(&broker, "VmRSS:") }
    };
    let runs: Vec<StartUp> = (0..plan.phases).map(run).collect();
    StartUp {
        first_ack_ms: median(&runs, |run| run.first_ack_ms),
        idle_resident_mb: median(&runs, |run| run.idle_resident_mb),
    }
}
