//! Runs Ottla and Apache Kafka in turn under the same load, and prints their figures with the ratios.
//! `docs/performance.md` has the method. Linux only, since it reads `/proc`.

mod assignor;
mod chart;
mod clients;
mod commands;
mod compaction;
mod connections;
mod failover;
mod groups;
mod load;
mod logs;
mod measure;
mod partitions;
mod report;
mod start_up;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tail;
mod throughput;
mod usage;

use std::fs;
use std::path::Path;
use std::time::Duration;

use clap::Parser;

use load::WORKLOADS;
use measure::{Mode, Plan};
use report::Report;

type Job = fn(&Plan) -> Report;

/// What there is besides the workloads.
const JOBS: [(&str, Job); 18] = [
    ("start-up", start_up::measure),
    ("clients", clients::measure),
    ("tail", tail::measure),
    ("idle-partitions", partitions::mostly_idle),
    ("partitions", partitions::many),
    ("connections", connections::measure),
    ("large-group", groups::large),
    ("large-log", logs::large),
    ("catch-up", logs::catch_up),
    ("idle-cluster", partitions::idle_cluster),
    ("joining", groups::joining),
    ("compaction", compaction::measure),
    ("failover", failover::few_partitions),
    ("failover-10k", failover::many_partitions),
    ("commands", commands::beside_kafka),
    ("console", commands::console),
    ("kcat", commands::beside_kcat),
    ("sticky", assignor::measure),
];

fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|it| it.name).chain(JOBS.map(|(name, _)| name))
}

/// Prints tables, and writes figures.json and chart.svg to target/bench.
#[derive(Parser)]
struct Arguments {
    /// The workloads to run; all by default
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(names()))]
    workloads: Vec<String>,
    /// Run only this durability mode
    #[arg(long)]
    mode: Option<Mode>,
    /// Leave Kafka out
    #[arg(long)]
    ottla_only: bool,
    /// Keep the last run's figures for what this one does not measure
    #[arg(long)]
    keep: bool,
    /// Phases to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    phases: u32,
    /// The longest that a phase lasts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    phase_seconds: u64,
    /// Load that the JVM gets first; three get twice as much
    #[arg(long, default_value_t = 20)]
    warm_up_seconds: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments = Arguments::parse();
    let plan = Plan {
        has_kafka: !arguments.ottla_only,
        modes: arguments.mode.map_or(Mode::ALL.into(), |only| vec![only]),
        phases: arguments.phases,
        phase: Duration::from_secs(arguments.phase_seconds),
        warm_up: Duration::from_secs(arguments.warm_up_seconds),
    };
    if plan.has_kafka {
        let installed = std::process::Command::new(support::process::APACHE_KAFKA).arg("classpath").output().unwrap();
        let said = String::from_utf8_lossy(&installed.stderr);
        assert!(installed.status.success(), "installing Kafka needs java and mvn:\n{said}");
    }
    support::raise_open_file_limit();

    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    fs::create_dir_all(&dir).unwrap();
    let kept = fs::read(dir.join("figures.json")).ok().filter(|_| arguments.keep);
    let mut report: Report = kept.map(|json| serde_json::from_slice(&json).unwrap()).unwrap_or_default();
    for name in names().filter(|name| arguments.workloads.is_empty() || arguments.workloads.iter().any(|it| it == name))
    {
        eprintln!("running {name}");
        report.merge(match WORKLOADS.iter().find(|it| it.name == name) {
            Some(workload) => throughput::measure(workload, &plan),
            None => JOBS.iter().find(|it| it.0 == name).unwrap().1(&plan),
        });
        // After each, so that a run that is cut short can be continued.
        fs::write(dir.join("figures.json"), serde_json::to_vec_pretty(&report).unwrap()).unwrap();
    }
    if let Some(chart) = chart::draw(&report) {
        fs::write(dir.join("chart.svg"), chart).unwrap();
    }
    println!("Each cell is Ottla / Kafka (how many times better Ottla is).\n{}", report.markdown());
}
