//! `ottla perf` and `ottla plan`: they write a topic of their own, read it, and delete it.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::output::{Output, Result, progress};
use super::produce::Compression;
use super::signals::told_to_stop;
use super::topics::{Shape, create, delete};
use crate::client::{Cluster, Producer, Reader, retrying};

const LATENCY_RECORDS: usize = 200;
/// Clients at once, each with partitions of its own.
const LANES: u32 = 8;

#[derive(clap::Args)]
pub struct Load {
    /// How much to write
    #[arg(long, default_value = "200MB", value_parser = bytes)]
    size: u64,
    #[arg(long, value_name = "BYTES", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=900_000))]
    record_size: u32,
    /// The cluster's default, unless it is given
    #[arg(short, long, value_name = "COUNT")]
    replication_factor: Option<i16>,
    #[arg(short = 'z', long, default_value = "none", ignore_case = true)]
    compression: Compression,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(short, long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    partitions: u32,
    #[command(flatten)]
    load: Load,
}

#[derive(clap::Args)]
pub struct PlanArguments {
    /// The throughput that the topic must carry, such as 200MB/s
    #[arg(long, value_parser = |text: &str| bytes(text.trim().trim_end_matches(['s', 'S']).trim_end_matches('/')))]
    target: u64,
    /// What one of your consumers can process, if that is less than it can read
    #[arg(long, value_name = "RATE", value_parser = |text: &str| bytes(text.trim().trim_end_matches(['s', 'S']).trim_end_matches('/')))]
    consumer_rate: Option<u64>,
    /// Round up to a multiple of this many consumers
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    members: u64,
    #[command(flatten)]
    load: Load,
}

fn bytes(text: &str) -> std::result::Result<u64, &'static str> {
    text.parse::<bytesize::ByteSize>()
        .ok()
        .map(|it| it.0)
        .filter(|it| *it > 0)
        .ok_or("expected a size above 0, such as 200MB or 1.5GiB")
}

#[derive(Serialize)]
struct Figures {
    records: u64,
    produce_bytes_per_second: f64,
    consume_bytes_per_second: f64,
    /// Of one record at a time, until it is acknowledged.
    latency_p50_ms: f64,
    latency_p99_ms: f64,
}

async fn measure(cluster: &Cluster, partitions: u32, load: &Load) -> Result<Figures> {
    let (topic, told_to_stop) = (format!("ottla-perf-{:08x}", fastrand::u32(..)), told_to_stop()?);
    create(
        cluster,
        &topic,
        &Shape { partitions: Some(partitions as i32), replication_factor: load.replication_factor, config: Vec::new() },
    )
    .await?;
    let figures = tokio::select! {
        figures = drive(cluster, &topic, partitions, load) => figures,
        () = told_to_stop => Err("interrupted".into()),
    };
    let deleted = delete(cluster, &topic).await;
    figures.and_then(|figures| Ok(deleted.map(|()| figures)?))
}

async fn drive(cluster: &Cluster, topic: &str, partitions: u32, load: &Load) -> Result<Figures> {
    let (lanes, size) = (LANES.min(partitions), load.record_size as usize);
    let each = (load.size / u64::from(lanes) / size as u64).max(1);
    let (records, noise) = (
        each * u64::from(lanes),
        &Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(b'a'..=b'z')).take(size + (1 << 20))),
    );
    let own = |lane: u32| (lane..partitions).step_by(lanes as usize);
    let mut producers =
        try_join_all((0..lanes).map(|_| Producer::new(cluster, topic, load.compression.codec()))).await?;
    let rate = |started: Instant| (records * size as u64) as f64 / started.elapsed().as_secs_f64();

    let (bar, started) = (&progress("writing", records), Instant::now());
    let write = async |(lane, producer): (u32, &mut Producer<'_>)| {
        for (number, partition) in (0..each).zip(own(lane).cycle()) {
            if producer.is_full(size) {
                producer.flush().await?;
            }
            producer.push(partition, None, &noise[fastrand::usize(..1 << 20)..][..size], &[]);
            (number % 1024 == 0).then(|| bar.inc(1024));
        }
        producer.flush().await
    };
    try_join_all((0..).zip(&mut producers).map(write)).await?;
    let produce_bytes_per_second = rate(started);
    bar.finish_and_clear();

    let (bar, started) = (&progress("reading", records), Instant::now());
    let read = async |lane| {
        let (mut reader, mut count) =
            (Reader::new(cluster, topic, Vec::new(), own(lane).map(|it| (it as i32, 0)).collect()), 0);
        while count < each {
            let before = count;
            reader.poll(100, |_, _| (count += 1, true).1).await?;
            bar.inc(count - before);
        }
        crate::client::Result::Ok(())
    };
    retrying(|| try_join_all((0..lanes).map(read))).await?;
    let consume_bytes_per_second = rate(started);

    let mut times = Vec::<Duration>::new();
    for _ in 0..LATENCY_RECORDS {
        let started = Instant::now();
        producers[0].push(0, None, &noise[..size], &[]);
        times.push(producers[0].flush().await.map(|_| started.elapsed())?);
    }
    times.sort_unstable();
    let [latency_p50_ms, latency_p99_ms] =
        [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
    Ok(Figures { records, produce_bytes_per_second, consume_bytes_per_second, latency_p50_ms, latency_p99_ms })
}

fn show(it: &Figures, record_size: u32, out: &mut Output) -> std::io::Result<()> {
    let row = |name: &str, rate: f64| {
        [name.to_owned(), format!("{:.1}", rate / 1e6), format!("{:.0}", rate / f64::from(record_size))]
    };
    out.table(
        "SIDE MB/S RECORDS/S",
        [row("produce", it.produce_bytes_per_second), row("consume", it.consume_bytes_per_second)],
    )?;
    out.line(format_args!(
        "One record is acknowledged in {:.2} ms (p50) or {:.2} ms (p99).",
        it.latency_p50_ms, it.latency_p99_ms
    ))
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let figures = measure(cluster, arguments.partitions, &arguments.load).await?;
    out.report(&figures, |out| show(&figures, arguments.load.record_size, out))
}

pub async fn plan(arguments: PlanArguments, cluster: &Cluster, out: &mut Output) -> Result {
    let figures = measure(cluster, 1, &arguments.load).await?;
    let measured = figures.produce_bytes_per_second.min(figures.consume_bytes_per_second) as u64;
    let slower = measured.min(arguments.consumer_rate.unwrap_or(u64::MAX)).max(1);
    let partitions = arguments.target.div_ceil(slower).div_ceil(arguments.members).saturating_mul(arguments.members);
    out.report(&json!({ "partitions": partitions, "bytes_per_second_each": slower, "measured": figures }), |out| {
        show(&figures, arguments.load.record_size, out)?;
        let [target, slower] = [arguments.target, slower].map(|it| it as f64 / 1e6);
        out.line(format_args!("Use {partitions} partition(s): {target:.1} MB/s at {slower:.1} MB/s each, if the brokers can carry the sum."))
    })
}
