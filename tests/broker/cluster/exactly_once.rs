//! Applications that promise exactly-once results, while they and the brokers are killed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use kafka_protocol::messages::{DescribeTransactionsRequest, FindCoordinatorRequest};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rustix::process::{Pid, Signal, kill_process};

use crate::librdkafka::read_to_end;
use crate::support::batches::{batch, keyed_at, now_ms};
use crate::support::cluster::Cluster;
use crate::support::process::{APACHE_KAFKA, Application, free_addresses};
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::text;
use crate::support::{PATIENCE, eventually};
use crate::tools::run;

const RECORDS: i64 = 300;
const JAVA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java");
/// With one partition of each internal topic, its leader is every coordinator.
const SETTINGS: [&str; 4] = [
    "transaction.state.log.num.partitions=1",
    "offsets.topic.num.partitions=1",
    "log.cleaner.backoff.ms=200",
    "log.roll.ms=1000",
];

/// Kills the leader of a topic's first partition, and starts it again once the others have taken over.
fn fail_over(cluster: &mut Cluster, topic: &str) {
    let leader = cluster.partition_when(topic, "it is led", |it| it.leader_id.0 > 0).leader_id.0;
    cluster[leader].kill();
    cluster.settle();
    cluster.restart_all();
}

#[test]
fn a_coordinator_that_was_cut_off_sends_its_markers_again() {
    let mut cluster = Cluster::start(3, &SETTINGS);
    cluster[1].connect().call(&FindCoordinatorRequest::default().with_key_type(1), 3);
    let coordinator = cluster.partition_when("__transaction_state", "it is led", |it| it.leader_id.0 > 0).leader_id.0;
    let (leader, third) = (coordinator % 3 + 1, (coordinator + 1) % 3 + 1);
    super::topic_on(&cluster, "t", &[leader], &[]);
    let client = &mut cluster[coordinator].connect();
    let mut producer = Transactional::init(client, "id", NEW, 600_000);
    assert_eq!(producer.send(&mut cluster.leader("t", 0), "t", 0, &batch(["x"])), 0);
    cluster[leader].stop();
    assert_eq!(producer.end(client, true), 0);

    cluster[third].freeze();
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("id")]);
    eventually("it is cut off", || (client.call(&describe, 0).transaction_states[0].error_code != 0).then_some(()));
    cluster[third].thaw();
    cluster.restart_all();
    eventually("it is stable", || (cluster.leader("t", 0).fetch("t", 0, 0).last_stable_offset == 2).then_some(()));
}

struct Processor {
    consumer: BaseConsumer,
    producer: BaseProducer,
}

impl Processor {
    fn start(cluster: &Cluster) -> Processor {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", cluster.bootstrap())
            .set("reconnect.backoff.max.ms", "200")
            .set("retry.backoff.ms", "10");
        let producer: BaseProducer =
            config.clone().set("transactional.id", "copier").set("linger.ms", "0").create().unwrap();
        eventually("the producer is ready", || producer.init_transactions(PATIENCE).ok());
        config.set("group.id", "g").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        let processor = Processor { consumer: config.set("fetch.wait.max.ms", "20").create().unwrap(), producer };
        processor.rewind();
        processor
    }

    fn input(offset: Offset) -> TopicPartitionList {
        TopicPartitionList::from_topic_map(&[(("in".to_owned(), 0), offset)].into()).unwrap()
    }

    /// Back to the committed offset.
    fn rewind(&self) {
        self.consumer.assign(&Processor::input(Offset::Stored)).unwrap();
    }

    /// Opens a transaction that copies some records, and returns the offset after them.
    fn copy(&self, count: usize) -> KafkaResult<i64> {
        self.producer.begin_transaction()?;
        let mut next = 0;
        for _ in 0..count {
            // After some errors, such as a failed lookup of its offset, a consumer reads nothing more.
            let record = eventually("there is input", || self.consumer.poll(Duration::from_millis(20)))?;
            next = record.offset() + 1;
            let copy = BaseRecord::<(), _>::to("out").partition(next as i32 % 3).payload(record.payload().unwrap());
            self.producer.send(copy).map_err(|(error, _)| error)?;
        }
        let group = self.consumer.group_metadata().unwrap();
        self.producer.send_offsets_to_transaction(&Processor::input(Offset::Offset(next)), &group, PATIENCE)?;
        self.producer.flush(PATIENCE).map(|()| next)
    }
}

#[test]
fn a_consume_transform_produce_loop_copies_each_record_once() {
    let (mut cluster, mut rng) = (Cluster::start(3, &SETTINGS), fastrand::Rng::with_seed(1));
    cluster.create_topic("in", 1, &[]);
    cluster.create_topic("out", 3, &[]);
    cluster.leader("in", 0).append("in", 0, batch((0..2 * RECORDS).map(|number| number.to_string())));
    let (mut processor, mut copied) = (Processor::start(&cluster), 0);
    let mut failovers = vec!["__transaction_state", "__consumer_offsets", "out", "__transaction_state"];
    while copied < RECORDS {
        let Ok(next) = processor.copy(rng.usize(1..20)) else {
            processor = Processor::start(&cluster);
            continue;
        };
        // Within a transaction, or between its decision and its markers.
        let (topic, is_late) = (failovers.pop_if(|_| rng.u8(..5) == 0 || next > RECORDS / 2), rng.bool());
        topic.filter(|_| !is_late).into_iter().for_each(|topic| fail_over(&mut cluster, topic));
        match rng.u8(..6) {
            0 if processor.producer.abort_transaction(PATIENCE).is_ok() => processor.rewind(),
            0 | 1 => {
                let zombie = std::mem::replace(&mut processor, Processor::start(&cluster));
                assert!(zombie.producer.commit_transaction(PATIENCE).is_err());
            }
            _ if processor.producer.commit_transaction(PATIENCE).is_ok() => copied = next,
            _ => processor = Processor::start(&cluster),
        }
        topic.filter(|_| is_late).into_iter().for_each(|topic| fail_over(&mut cluster, topic));
    }
    drop(Processor::start(&cluster));
    let mut output: Vec<i64> = read_to_end(&cluster.bootstrap(), "out", 3)
        .iter()
        .map(|it| it.payload_view::<str>().unwrap().unwrap().parse().unwrap())
        .collect();
    output.sort_unstable();
    let written: i64 =
        (0..3).map(|partition| cluster.leader("out", partition).list_offset("out", partition, -1).offset).sum();
    assert!(output.into_iter().eq(0..copied) && written > copied + 100 && failovers.is_empty());
}

fn java(arguments: &[&str]) -> Application {
    Application(Command::new(APACHE_KAFKA).args(arguments).stdout(Stdio::null()).spawn().unwrap())
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_kafka_streams_counts_exactly_once() {
    const WINDOW: i64 = 60_000;
    let (mut cluster, mut rng) = (Cluster::start(3, &SETTINGS[..3]), fastrand::Rng::with_seed(1));
    [("clicks", 3), ("regions", 1), ("counts", 2)]
        .into_iter()
        .for_each(|(topic, size)| _ = cluster.create_topic(topic, size, &[]));
    let (start, region) = (now_ms() / WINDOW * WINDOW - 30 * WINDOW, |user: u8| format!("region-{}", user % 3));
    let regions = (0..20).map(|user| (start, user.to_string(), Some(region(user))));
    cluster.leader("regions", 0).append("regions", 0, keyed_at(regions));
    let (program, state) = (format!("{JAVA}/Counting.java"), cluster[1].home.path().join("streams"));
    let launch = |cluster: &Cluster| java(&["java", &program, &cluster.bootstrap(), state.to_str().unwrap()]);
    let (mut application, mut expected) = (launch(&cluster), BTreeMap::<String, Vec<String>>::new());
    let counts = |cluster: &Cluster| {
        let mut counts = BTreeMap::<String, Vec<String>>::new();
        for record in read_to_end(&cluster.bootstrap(), "counts", 2) {
            let [key, count] =
                [record.key(), record.payload()].map(|it| String::from_utf8(it.unwrap().into()).unwrap());
            counts.entry(key).or_default().push(count);
        }
        counts
    };

    for victim in ["", "application", "__transaction_state", "counts", "application", "__consumer_offsets", ""] {
        let before = expected.values().flatten().count();
        for partition in (0..30).map(|step| step % 3) {
            let clicks: Vec<_> = (0..50).map(|_| (start + 1 + rng.i64(0..10 * WINDOW), rng.u8(..20))).collect();
            for (time, user) in &clicks {
                let counts = expected.entry(format!("{}@{}", region(*user), time / WINDOW * WINDOW)).or_default();
                counts.push((counts.len() + 1).to_string());
            }
            let clicks = keyed_at(clicks.iter().map(|(time, user)| (*time, "page".to_owned(), Some(user.to_string()))));
            cluster.leader("clicks", partition).append("clicks", partition, clicks);
        }
        eventually("it counts on", || (counts(&cluster).values().flatten().count() > before).then_some(()));
        match victim {
            "" => {}
            "application" => {
                drop(application);
                application = launch(&cluster);
            }
            topic => fail_over(&mut cluster, topic),
        }
    }
    let total = expected.values().flatten().count();
    assert_eq!(
        eventually("all is counted", || Some(counts(&cluster)).filter(|it| it.values().flatten().count() >= total)),
        expected
    );
}

/// Connect's answer, if it has taken the request.
fn ask_connect(address: &str, request: &str, body: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    let headers = format!(
        "Host: {address}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    write!(stream, "{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
        .and_then(|()| stream.read_to_string(&mut answer))
        .ok()?;
    answer.starts_with("HTTP/1.1 20").then_some(answer)
}

fn configure(address: &str, name: &str, class: &str, file: &Path) -> Option<String> {
    let body =
        format!(r#"{{"connector.class": "{class}", "topics": "numbers", "file": {:?}}}"#, file.to_str().unwrap());
    ask_connect(address, &format!("PUT /connectors/{name}/config"), &body)
}

/// Java's sender looks for unsent batches before it takes the lock on its requests. If it stalls in between, it commits
/// a transaction before it has sent any of it, which a broker must refuse. Ottla's refusals of a batch have other words.
fn restart_source_after_an_early_commit(address: &str) {
    let status = ask_connect(address, "GET /connectors/source/status", "").unwrap_or_default();
    if status.contains("The producer attempted a transactional operation in an invalid state") {
        ask_connect(address, "POST /connectors/source/tasks/0/restart", "");
    }
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn tools_kafka_connect_resumes_a_source_and_a_sink() {
    let mut cluster = Cluster::start(3, &SETTINGS);
    cluster.create_topic("numbers", 1, &[]);
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (home, [address]) = (home.path(), free_addresses());
    let (classes, [limit, output, properties]) =
        (home.join("plugins/numbers"), ["limit", "output", "worker.properties"].map(|it| home.join(it)));
    let classpath = run(APACHE_KAFKA, "classpath", "").0;
    run("javac", &format!("-proc:none -cp {classpath} -d {} {JAVA}/Numbers.java", classes.display()), "");
    let services = classes.join("META-INF/services");
    std::fs::create_dir_all(&services).unwrap();
    std::fs::write(services.join("org.apache.kafka.connect.source.SourceConnector"), "Numbers$Source").unwrap();
    std::fs::write(services.join("org.apache.kafka.connect.sink.SinkConnector"), "Numbers$Sink").unwrap();
    let settings = [
        &format!("bootstrap.servers={}\nlisteners=http://{address}", cluster.bootstrap()),
        &format!("plugin.path={}\nplugin.discovery=service_load", home.join("plugins").display()),
        "group.id=connect\nconfig.storage.topic=configs\noffset.storage.topic=offsets\nstatus.storage.topic=status",
        "key.converter=org.apache.kafka.connect.storage.StringConverter",
        "value.converter=org.apache.kafka.connect.storage.StringConverter",
        "exactly.once.source.support=enabled\nconsumer.isolation.level=read_committed\nscheduled.rebalance.max.delay.ms=0",
    ];
    std::fs::write(&properties, settings.join("\n")).unwrap();

    for count in [100, 250] {
        std::fs::write(&limit, count.to_string()).unwrap();
        let mut worker = java(&["connect-distributed", properties.to_str().unwrap()]);
        if count == 100 {
            eventually("the source is configured", || configure(&address, "source", "Numbers$Source", &limit));
            eventually("the sink is configured", || configure(&address, "sink", "Numbers$Sink", &output));
        }
        let lines = || std::fs::read_to_string(&output).unwrap_or_default();
        eventually("the sink has it all", || {
            restart_source_after_an_early_commit(&address);
            lines().ends_with(&format!("\n{}\n", count - 1)).then_some(())
        });
        kill_process(Pid::from_child(&worker.0), Signal::TERM).unwrap();
        worker.0.wait().unwrap();
        assert_eq!(lines(), (0..count).map(|number| format!("{number}\n")).collect::<String>());
        fail_over(&mut cluster, "configs");
    }
}
