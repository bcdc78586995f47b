//! `ottla produce`.

use std::io::{self, Read};

use clap::ValueEnum;
use serde_json::json;
use tokio::sync::mpsc;

use super::output::{Output, Result};
use super::topics::pair;
use crate::assign::Partitioner;
use crate::assign::partitioner::{ByKey, Explicit, KeyHash, Random, RoundRobin, StickyBatch};
use crate::client::{Cluster, Producer};
use crate::inspect::{self, TopicView};
use crate::record::Codec;

pub const EXAMPLES: &str = "\
Empty lines are skipped. It ends once every record is acknowledged by all replicas in sync.

Examples:
  ottla produce orders < orders.jsonl
  echo 'alice:paid' | ottla produce orders -K : -H source=shop -z zstd --partitioner crc32";

const CHUNK_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 100 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub fn codec(self) -> Codec {
        match self {
            Compression::None => Codec::None,
            Compression::Gzip => Codec::Gzip,
            Compression::Snappy => Codec::Snappy,
            Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Rule {
    /// By key, as the Java client does
    Murmur2,
    /// By key, as librdkafka does
    Crc32,
    /// By key, as sarama does
    Fnv1a,
    RoundRobin,
    Random,
    /// One partition for each batch, as the first three do without a key
    Sticky,
}

#[derive(clap::Args)]
pub struct Arguments {
    topic: String,
    /// One key for all records
    #[arg(short, long)]
    key: Option<String>,
    /// Each line has its key before this
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header for all records; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    #[arg(short = 'z', long, default_value = "none", ignore_case = true)]
    compression: Compression,
    #[arg(long, default_value = "murmur2", ignore_case = true)]
    partitioner: Rule,
    /// Write to this partition alone
    #[arg(short, long, conflicts_with = "partitioner")]
    partition: Option<u32>,
}

fn partitioner(arguments: &Arguments) -> Box<dyn Partitioner> {
    let seed = fastrand::u64(..);
    let by_key = |hash| Box::new(ByKey { hash, keyless: StickyBatch::new(seed) });
    match (arguments.partition, arguments.partitioner) {
        (Some(partition), _) => Box::new(Explicit(partition)),
        (_, Rule::Murmur2) => by_key(KeyHash::Murmur2),
        (_, Rule::Crc32) => by_key(KeyHash::Crc32),
        (_, Rule::Fnv1a) => by_key(KeyHash::Fnv1a),
        (_, Rule::RoundRobin) => Box::new(RoundRobin::default()),
        (_, Rule::Random) => Box::new(Random::new(seed)),
        (_, Rule::Sticky) => Box::new(StickyBatch::new(seed)),
    }
}

/// Sends on whole lines, as soon as they are there.
fn read_lines(chunks: &mpsc::Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let (mut input, mut pending, mut buffer) = (io::stdin().lock(), Vec::new(), vec![0; CHUNK_BYTES]);
    loop {
        let read = input.read(&mut buffer)?;
        let whole = memchr::memrchr(b'\n', &buffer[..read]).map(|at| pending.len() + at + 1);
        pending.extend_from_slice(&buffer[..read]);
        if let Some(end) = whole.or((read == 0).then_some(pending.len())) {
            let rest = pending.split_off(end);
            if chunks.blocking_send(Ok(std::mem::replace(&mut pending, rest))).is_err() || read == 0 {
                return Ok(());
            }
        } else if pending.len() > MAX_LINE_BYTES {
            return Err(io::Error::other("a line of the input is over 100 MiB"));
        }
    }
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let (sender, mut chunks) = mpsc::channel(32);
    std::thread::spawn(move || read_lines(&sender).map_err(|error| sender.blocking_send(Err(error))));
    let mut producer = Producer::new(cluster, &arguments.topic, arguments.compression.codec()).await?;
    let topic = [TopicView { name: arguments.topic.clone(), ..TopicView::default() }];
    let limits = inspect::configs(cluster, &topic, &["max.message.bytes"]).await.into_values().flatten();
    limits.filter_map(|(_, bytes)| bytes.parse().ok()).for_each(|bytes| producer.keep_batches_below(bytes));
    let shared = arguments.header.iter().flat_map(|(name, value)| [name, value]).chain(&arguments.key);
    let shared_bytes: usize = shared.map(|it| it.len() + 3).sum();
    let headers =
        Vec::from_iter(arguments.header.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))));
    let (mut partitioner, mut number, mut records) = (partitioner(&arguments), 0u64, 0u64);
    let separator = arguments.key_separator.as_ref().map(memchr::memmem::Finder::new);
    let written = async {
        while let Some(chunk) = chunks.recv().await {
            let (chunk, mut start) = (chunk?, 0);
            for end in memchr::memchr_iter(b'\n', &chunk).chain((!chunk.ends_with(b"\n")).then_some(chunk.len())) {
                let line = &chunk[std::mem::replace(&mut start, end + 1)..end];
                let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 0).unwrap_or(line);
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                number += 1;
                let (key, value) = match &separator {
                    _ if line.is_empty() => continue,
                    None => (arguments.key.as_deref().map(str::as_bytes), line),
                    Some(finder) => {
                        let at = finder.find(line).ok_or_else(|| {
                            format!("line {number} lacks the key's separator; those before it are written")
                        })?;
                        (Some(&line[..at]), &line[at + finder.needle().len()..])
                    }
                };
                if producer.is_full(line.len() + shared_bytes) {
                    producer.flush().await?.into_iter().for_each(|it| partitioner.batch_closed(it));
                }
                let count = producer.partitions;
                let partition = partitioner
                    .partition(key, count)
                    .ok_or_else(|| format!("the topic has only {count} partition(s)"))?;
                producer.push(partition, key, value, &headers);
                records += 1;
            }
            if chunks.is_empty() {
                producer.flush().await?.into_iter().for_each(|it| partitioner.batch_closed(it));
            }
        }
        Result::Ok(())
    };
    let written = written.await;
    producer.flush().await?;
    written.and_then(|()| out.report(&json!({ "topic": arguments.topic, "records": records }), |_| Ok(())))
}
