//! Runs Ottla and Apache Kafka in turn under the same load, and prints their figures with the ratios.
//! `docs/performance.md` has the method. Linux only, since it reads `/proc`.

mod commands;
mod compaction;
mod failover;
mod groups;
mod load;
mod measure;
mod report;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use clap::Parser;

use load::WORKLOADS;
use measure::{Mode, Plan};
use support::process::Product;

#[derive(Parser)]
struct Arguments {
    /// The workloads to run; all by default
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(WORKLOADS.iter().map(|it| it.name).chain(["start-up", "commands", "sticky", "joining", "compaction", "failover", "failover-10k"])))]
    workloads: Vec<String>,
    /// Run only this durability mode
    #[arg(long)]
    mode: Option<Mode>,
    /// Leave Kafka out
    #[arg(long)]
    ottla_only: bool,
    /// Phases to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    phases: u32,
    /// The longest that a phase lasts
    #[arg(long, default_value_t = 3)]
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
    let wanted = |name: &str| arguments.workloads.is_empty() || arguments.workloads.iter().any(|it| it == name);
    let (phase, warm_up) =
        (Duration::from_secs(arguments.phase_seconds), Duration::from_secs(arguments.warm_up_seconds));
    let plan = Plan { phases: arguments.phases, phase, warm_up };
    let kafka = (!arguments.ottla_only).then_some(Product::Kafka);
    if kafka.is_some() {
        let installed = std::process::Command::new(support::process::APACHE_KAFKA).arg("classpath").output().unwrap();
        assert!(
            installed.status.success(),
            "installing Kafka needs java and mvn:\n{}",
            String::from_utf8_lossy(&installed.stderr)
        );
    }

    let mut rows = Vec::new();
    // The runs of one workload are compared with each other, so they follow each other: machines drift.
    for workload in WORKLOADS.iter().filter(|workload| wanted(workload.name)) {
        for mode in
            [Mode::PageCache, Mode::Disk].into_iter().filter(|mode| arguments.mode.is_none_or(|only| only == *mode))
        {
            eprintln!("running {} ({mode:?})", workload.name);
            let run = |product| measure::workload(product, mode, workload, &plan);
            rows.push(report::Row { mode, workload, kafka: kafka.map(run), ottla: run(Product::Ottla) });
        }
    }
    report::workloads(&rows);
    if wanted("start-up") {
        report::start_up(measure::start_up(Product::Ottla, &plan), kafka.map(|kafka| measure::start_up(kafka, &plan)));
    }
    if wanted("commands") {
        report::commands(commands::measure(&plan));
    }
    if wanted("sticky") {
        report::sticky(groups::sticky(&plan));
    }
    if wanted("joining") {
        report::joining(groups::joining(Product::Ottla, &plan), kafka.map(|kafka| groups::joining(kafka, &plan)));
    }
    if wanted("compaction") {
        report::compaction(
            compaction::measure(Product::Ottla, &plan),
            kafka.map(|kafka| compaction::measure(kafka, &plan)),
        );
    }
    let cases = failover::CASES.iter().filter(|case| wanted(case.group)).map(|case| {
        eprintln!("running {}", case.name);
        (
            case.name,
            failover::measure(Product::Ottla, case, &plan),
            kafka.map(|kafka| failover::measure(kafka, case, &plan)),
        )
    });
    report::failover(cases.collect());
}
