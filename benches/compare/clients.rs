//! Real clients with their defaults, idempotent and with each codec. They are the bottleneck, so it is the broker's CPU
//! time that counts.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message};

use crate::measure::{Mode, Plan, await_removal, brokers};
use crate::report::{Report, Row, cost, row};
use crate::support::PATIENCE;
use crate::support::cluster::Cluster;
use crate::support::process::{APACHE_KAFKA, Application};
use crate::usage::{reclaim_memory, spent};

const RECORDS: usize = 400_000;
const PARTITIONS: i32 = 6;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Takes an address, a topic, and either a codec to write all the events with, or `read` to read them in a group.
type Client<'a> = Box<dyn FnMut(&str, &str, &str) + 'a>;

/// JSON of about 200 bytes, which compresses about fourfold.
fn events() -> Vec<String> {
    let (mut rng, kinds) = (fastrand::Rng::with_seed(1), ["viewed", "added", "removed", "ordered", "paid", "shipped"]);
    let event = |number: usize| {
        serde_json::json!({
            "id": format!("{:032x}", rng.u128(..)), "time": 1_800_000_000_000 + 7 * number, "user": rng.u32(..1_000_000),
            "kind": rng.choice(kinds), "page": format!("/products/{}/details", rng.u32(..5000)),
            "cents": rng.u32(..100_000), "currency": "EUR", "agent": "Mozilla/5.0 (X11; Linux x86_64)",
        })
    };
    (0..RECORDS).map(event).map(|it| it.to_string()).collect()
}

fn librdkafka(events: &[String]) -> Client<'_> {
    Box::new(move |address, topic, codec| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", address);
        if codec == "read" {
            let consumer: BaseConsumer =
                config.set("group.id", topic).set("auto.offset.reset", "earliest").create().unwrap();
            consumer.subscribe(&[topic]).unwrap();
            let sizes = consumer.iter().take(events.len()).map(|it| it.unwrap().payload().unwrap().len());
            return assert_eq!(sizes.sum::<usize>(), events.iter().map(String::len).sum::<usize>());
        }
        let producer: ThreadedProducer<DefaultProducerContext> =
            config.set("enable.idempotence", "true").set("compression.type", codec).create().unwrap();
        for event in events {
            while producer.send(BaseRecord::<(), _>::to(topic).payload(event)).is_err() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        producer.flush(PATIENCE).unwrap();
    })
}

/// A program that takes the same three words on a line, and answers with a line when it is done.
fn program(command: &mut Command, events: &Path) -> Client<'static> {
    let mut process = Application(command.arg(events).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut answers = BufReader::new(process.0.stdout.take().unwrap()).lines();
    Box::new(move |address, topic, codec| {
        // Named whole, so that the closure keeps the process alive.
        let Application(child) = &process;
        writeln!(child.stdin.as_ref().unwrap(), "{address} {topic} {codec}").unwrap();
        assert_eq!(answers.next().expect("it has ended").unwrap(), "done");
    })
}

fn measure_one(cluster: &Cluster, name: &str, client: &mut Client<'_>, plan: &Plan) -> Vec<Row> {
    let (address, mut topics) = (&cluster[1].address, (0..).map(|number| format!("{name}-{number}")));
    let mut phase = |codec: &str| {
        let (topic, mut own) = (topics.next().unwrap(), cluster[1].connect());
        own.create_topic(&topic, PARTITIONS, &[]);
        reclaim_memory(&cluster[1], 200 * RECORDS);
        let mut cost_of =
            |action| spent(&cluster.nodes, || client(address, &topic, action)).0.cpu * 1e9 / RECORDS as f64;
        let mut cells = vec![(cost("Broker CPU, ns a record written"), cost_of(codec))];
        assert_eq!((0..PARTITIONS).map(|it| own.list_offset(&topic, it, -1).offset).sum::<i64>(), RECORDS as i64);
        // A broker serves compressed batches as it does others.
        cells.extend((codec == "none").then(|| (cost("Broker CPU, ns a record read"), cost_of("read"))));
        (topic, cells)
    };
    let (mut written, mut codecs) = (Vec::new(), CODECS.iter().cycle());
    plan.warm(&cluster.nodes, |_| spent(&[], || written.push(phase(codecs.next().unwrap()).0)).0.time);
    let rows = CODECS.map(|codec| {
        // Deleting costs CPU time too, so it waits.
        let cells = plan.medians(|| Some(phase(codec)).map(|(topic, cells)| (written.push(topic), cells).1).unwrap());
        row("Real clients, neither broker syncing", format!("{name}, {codec}"), cells)
    });
    written.iter().for_each(|topic| cluster[1].connect().delete_topic(topic));
    await_removal(cluster, name);
    rows.into()
}

pub fn measure(plan: &Plan) -> Report {
    let (events, files) = (events(), tempfile::tempdir().unwrap());
    let [file, franz] = ["events", "franz"].map(|name| files.path().join(name));
    std::fs::write(&file, events.join("\n")).unwrap();
    let mut build = Command::new("go");
    build.current_dir(format!("{ROOT}/tests/compat/clients/go")).args(["build", "-o"]).arg(&franz).arg("./load");
    assert!(build.status().expect("this needs Go").success());
    let mut clients = [
        ("librdkafka", librdkafka(&events)),
        ("Java", program(Command::new(APACHE_KAFKA).args(["java", &format!("{ROOT}/tests/java/Load.java")]), &file)),
        ("franz-go", program(&mut Command::new(&franz), &file)),
    ];
    plan.compare(|product| {
        let cluster = brokers(product, 1, &[Mode::PageCache.setting()]).started();
        clients.iter_mut().flat_map(|(name, client)| measure_one(&cluster, name, client, plan)).collect()
    })
}
