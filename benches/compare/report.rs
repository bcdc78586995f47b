//! Prints the figures as Markdown tables. Each ratio is above 1 where Ottla is better.

use crate::load::Workload;
use crate::measure::{Figures, Mode, StartUp};

pub struct Row {
    pub mode: Mode,
    pub workload: &'static Workload,
    pub ottla: Figures,
    pub kafka: Option<Figures>,
}

/// Three significant digits.
fn number(value: f64) -> String {
    let magnitude = if value > 0.0 { value.log10().floor() as i32 } else { 0 };
    if magnitude < 3 {
        return format!("{value:.*}", (2 - magnitude) as usize);
    }
    let step = 10f64.powi(magnitude - 2);
    let digits = format!("{:.0}", (value / step).round() * step);
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

fn compare(ottla: f64, kafka: Option<f64>, more_is_better: bool) -> String {
    let Some(kafka) = kafka else { return number(ottla) };
    let ratio = if more_is_better { ottla / kafka } else { kafka / ottla };
    format!("{} / {} ({}x)", number(ottla), number(kafka), number(ratio))
}

fn table(title: &str, header: &[&str], mut rows: Vec<Vec<String>>) {
    if rows.is_empty() {
        return;
    }
    rows.insert(0, header.iter().map(|name| name.to_string()).collect());
    let widths: Vec<usize> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap()).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    println!("\n### {title}\n");
    for row in rows {
        println!(
            "| {} |",
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect::<Vec<_>>().join(" | ")
        );
    }
}

pub fn workloads(rows: &[Row]) {
    let name = |row: &Row| format!("{} ({})", row.workload.name, row.workload.unit);
    let in_mode = |mode| rows.iter().filter(move |row| row.mode == mode);
    println!("Each cell is Ottla / Kafka (how many times better Ottla is).");
    for (mode, title) in [(Mode::PageCache, "Neither syncs"), (Mode::Disk, "Both sync before they answer")] {
        let cells = |row: &Row| {
            let cell = |figure: fn(Figures) -> f64, more| compare(figure(row.ottla), row.kafka.map(figure), more);
            let costs = [
                |it: Figures| it.cpu_us_per_unit,
                |it: Figures| it.p50_us,
                |it: Figures| it.p99_us,
                |it: Figures| it.anonymous_mb,
            ];
            [name(row), cell(|it| it.rate, true)].into_iter().chain(costs.map(|figure| cell(figure, false))).collect()
        };
        let header = ["Workload", "Per second", "Broker CPU, µs each", "p50, µs", "p99, µs", "Anonymous memory, MB"];
        table(title, &header, in_mode(mode).map(cells).collect());
    }
    let unequal = in_mode(Mode::Disk).filter_map(|row| {
        let kafka = in_mode(Mode::PageCache).find(|other| other.workload.name == row.workload.name)?.kafka?;
        Some(vec![name(row), compare(row.ottla.rate, Some(kafka.rate), true)])
    });
    table("Each with its defaults: Ottla syncs, Kafka does not", &["Workload", "Per second"], unequal.collect());
}

pub fn start_up(ottla: StartUp, kafka: Option<StartUp>) {
    let cell = |figure: fn(StartUp) -> f64| compare(figure(ottla), kafka.map(figure), false);
    let header = ["Launch to first acknowledged record, ms", "Resident memory when idle, MB"];
    table("Start-up", &header, vec![vec![cell(|it| it.first_ack_ms), cell(|it| it.idle_resident_mb)]]);
}

pub fn failover(cases: Vec<(&str, f64, Option<f64>)>) {
    let rows = cases.into_iter().map(|(name, ottla, kafka)| vec![name.to_owned(), compare(ottla, kafka, false)]);
    table("Failover, each with its defaults", &["Fault", "Longest pause of any partition, ms"], rows.collect());
}

pub fn sticky(shapes: Vec<(&str, [f64; 2])>) {
    let row = |(name, times): (&str, [f64; 2])| {
        [name.to_owned()].into_iter().chain(times.map(|it| compare(it, None, false))).collect()
    };
    let header = ["100,000 partitions, 1,000 members", "First assignment, ms", "After one leaves or joins, ms"];
    table("The sticky assignor", &header, shapes.into_iter().map(row).collect());
}

pub fn joining(ottla: f64, kafka: Option<f64>) {
    let header = ["Until a member that joins 20 others holds its share, ms"];
    table("KIP-848, each with its defaults", &header, vec![vec![compare(ottla, kafka, false)]]);
}

pub fn compaction(ottla: f64, kafka: Option<f64>) {
    table("Compaction", &["MiB of new log a second"], vec![vec![compare(ottla, kafka, true)]]);
}

pub fn commands(jobs: Vec<(&str, [f64; 2])>) {
    let rows = jobs.into_iter().map(|(name, [ottla, kcat])| vec![name.to_owned(), compare(ottla, Some(kcat), false)]);
    table("The command line beside kcat", &["Job", "Launch to exit, ms"], rows.collect());
}
