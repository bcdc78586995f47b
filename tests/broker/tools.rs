//! kcat and Apache Kafka's own tools, with their defaults. They need kcat, java and mvn: `make test-tools`.

use std::io::{Seek, Write};
use std::process::Command;

use crate::groups::Member;
use crate::support::batches::{now_ms, timed};
use crate::support::consumers::{Consumers, Librdkafka};
use crate::support::eventually;
use crate::support::process::{APACHE_KAFKA, Broker, Product};
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::consumer_heartbeat_request;

/// Returns whether it succeeded, with standard output and standard error.
pub fn attempt(program: &str, arguments: &str, input: &str) -> (bool, String, String) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = Command::new(program).args(arguments.split_whitespace()).stdin(file).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), out, errors)
}

#[track_caller]
pub fn run(program: &str, arguments: &str, input: &str) -> (String, String) {
    let (has_succeeded, out, errors) = attempt(program, arguments, input);
    assert!(has_succeeded, "{program} {arguments}:\n{out}{errors}");
    (out, errors)
}

fn sorted(lines: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = lines.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
#[ignore = "needs kcat: make test-tools"]
fn kcat_lists_produces_and_consumes() {
    let broker = Broker::like_kafka(&[]);
    let kcat = |arguments: &str, input: &str| run("kcat", &format!("-b {} {arguments}", broker.address), input).0;
    kcat("-P -t t", "a\nb\nc\n");
    assert!(kcat("-L", "").contains("topic \"t\" with 4 partitions"));
    assert_eq!(sorted(&kcat("-C -t t -e", "")), ["a", "b", "c"]);
    assert_eq!(sorted(&kcat("-G g -o beginning -e t", "")), ["a", "b", "c"]);
    for (id, codec) in (1..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let line = format!("{}\n", codec.repeat(1000));
        kcat(&format!("-P -t {codec} -p 0 -z {codec}"), &line);
        assert_eq!(
            (broker.connect().fetch(codec, 0, 0).records.unwrap()[22] & 7, kcat(&format!("-C -t {codec} -e"), "")),
            (id, line)
        );
    }
}

#[track_caller]
fn says(broker: &Broker, tool: &str, arguments: &str, expected: &str) {
    let (out, errors) = run(APACHE_KAFKA, &format!("{tool} --bootstrap-server {} {arguments}", broker.address), "");
    assert!(out.split_whitespace().collect::<Vec<_>>().join(" ").contains(expected), "{out}{errors}");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn kafkas_tools_change_settings_delete_records_and_look_into_transactions() {
    let mut broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    let (client, plan) = (&mut broker.connect(), broker.home.path().join("plan.json"));
    let says = |tool: &str, arguments: &str, expected: &str| says(&broker, tool, arguments, expected);
    client.create_topic("t", 1, &[]);
    says(
        "configs",
        "--alter --entity-type brokers --entity-default --add-config log.retention.ms=7000000",
        "Completed",
    );
    says("configs", "--describe --entity-type brokers", "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=7000000");
    says("configs", "--alter --topic t --add-config segment.ms=5000", "Completed");
    says("configs", "--describe --topic t --all", " retention.ms=7000000");

    client.append("t", 0, timed([(now_ms(), "a"), (now_ms(), "b")]));
    std::fs::write(&plan, r#"{"version":1,"partitions":[{"topic":"t","partition":0,"offset":1}]}"#).unwrap();
    says("delete-records", &format!("--offset-json-file {}", plan.display()), "low_watermark: 1");
    says("get-offsets", "--topic t --time earliest", "t:0:1");
    says("log-dirs", "--describe --topic-list t", r#""partition":"t-0","size":77"#);

    let mut producer = Transactional::init(client, "id", NEW, 600_000);
    producer.send(client, "t", 0, &timed([(now_ms(), "c")]));
    says("transactions", "list", &format!("id 1 {} Ongoing", producer.id.0));
    says("transactions", "describe --transactional-id id", "t-0");
    says("transactions", "find-hanging --broker-id 1", "Duration(min)");
    says("transactions", "abort --topic t --partition 0 --start-offset 2", "");
    says("transactions", "describe-producers --topic t --partition 0", "None");
    says("features", "describe", "transaction.version SupportedMinVersion: 2");
    producer.end(client, false);
    broker.stop();
    let file = broker.files("__transaction_state-0", "log").remove(0);
    let (out, errors) =
        run(APACHE_KAFKA, &format!("dump-log --transaction-log-decoder --files {}", file.display()), "");
    assert!(out.contains(r#""topic":"t""#) && out.contains(r#""clientTransactionVersion":2"#), "{out}{errors}");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn kafkas_tools_manage_kip_848_groups_and_read_their_records() {
    let mut broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    let (client, mut classic) = (&mut broker.connect(), Librdkafka::default());
    client.create_topic("t", 2, &[]);
    classic.join(
        "old",
        &["t"],
        &[("bootstrap.servers", &broker.address), ("group.id", "g"), ("heartbeat.interval.ms", "100")],
    );
    eventually("it has both partitions", || (classic.shares()["old"].len() == 2).then_some(()));
    client.call(&consumer_heartbeat_request("g", "m", 0, &["t"]), 1);
    classic.leave("old");
    crate::consumer_groups::join(client, "g", "m");
    let says = |tool: &str, arguments: &str, expected: &str| says(&broker, tool, arguments, expected);
    says("consumer-groups", "--describe --group g --members --verbose", "t:0,1");
    says("configs", "--alter --group g --add-config consumer.session.timeout.ms=50000", "Completed");
    says("configs", "--describe --group g", "consumer.session.timeout.ms=50000");
    client.call(&consumer_heartbeat_request("g", "m", -1, &[]), 1);
    says("consumer-groups", "--reset-offsets --group g --topic t --to-earliest --execute", "g t 1 0");
    says("consumer-groups", "--delete-offsets --group g --topic t", "Successful");
    says("consumer-groups", "--delete --group g", "was successful");
    broker.stop();
    let file = broker.files("__consumer_offsets-0", "log").remove(0);
    let (out, errors) = run(APACHE_KAFKA, &format!("dump-log --offsets-decoder --files {}", file.display()), "");
    let expected =
        ["\"supportedProtocols\":[{\"name\":\"range\"", "\"assignmentEpochs\":[", "\"assignmentEpoch\":2", "<DELETE>"];
    assert!(expected.iter().all(|it| out.contains(it)) && !format!("{out}{errors}").contains("Error"), "{out}{errors}");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn kafkas_tools_manage_topics_produce_and_consume() {
    let broker = Broker::like_kafka(&[]);
    let kafka = |tool: &str, arguments: &str, input: &str| {
        let (out, errors) =
            run(APACHE_KAFKA, &format!("{tool} --bootstrap-server {} {arguments}", broker.address), input);
        assert!(!errors.contains("ERROR") && !errors.contains("Exception"), "{errors}");
        out
    };
    kafka("topics", "--create --topic t --partitions 2 --config retention.ms=99999999", "");
    kafka("topics", "--alter --topic t --partitions 3", "");
    let described = kafka("topics", "--describe --topic t", "");
    assert!(
        ["PartitionCount: 3", "retention.ms=99999999", "Partition: 2\tLeader: 1"]
            .iter()
            .all(|it| described.contains(it)),
        "{described}"
    );

    kafka("console-producer", "--topic t", "plain\n");
    for codec in ["gzip", "lz4", "snappy", "zstd"] {
        kafka("console-producer", &format!("--topic t --compression-codec {codec}"), codec);
    }
    let consumed = kafka("console-consumer", "--topic t --from-beginning --max-messages 5 --group g", "");
    assert_eq!(
        sorted(&consumed).into_iter().filter(|line| !line.contains(' ')).collect::<Vec<_>>(),
        ["gzip", "lz4", "plain", "snappy", "zstd"]
    );
    let lags = kafka("consumer-groups", "--describe --group g", "");
    let lags: Vec<_> =
        lags.lines().filter(|line| line.starts_with("g ")).map(|line| line.split_whitespace().nth(5)).collect();
    assert_eq!(lags, [Some("0"); 3]);

    kafka("topics", "--delete --topic t", "");
    assert_eq!(kafka("topics", "--list", ""), "__consumer_offsets\n");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn kafkas_dump_log_reads_our_segments_and_indexes() {
    let mut broker = Broker::start(&["log.segment.bytes=1048576"]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let start = now_ms();
    (0..500).for_each(|index| _ = client.append("t", 0, timed([(start + index, [b'x'; 1500]), (start, [b'y'; 1500])])));
    client.find_coordinator("g");
    assert_eq!(client.commit("g", "t", 0, 42), 0);
    Member::alone(&mut client, "g");
    broker.stop();

    let dump = |partition, extension, options: &str| {
        let files: Vec<_> = broker.files(partition, extension).iter().map(|path| path.display().to_string()).collect();
        let (out, errors) = run(APACHE_KAFKA, &format!("dump-log {options} --files {}", files.join(",")), "");
        // The tool reports mismatches here, beside the JVM's warnings about its use of `Unsafe`.
        assert!(
            errors.lines().all(|line| line.contains("sun.misc.Unsafe") || line.contains("ByteBufferUnmapper")),
            "{errors}"
        );
        out
    };
    assert_eq!(broker.files("t-0", "log").len(), 2);
    assert_eq!(dump("t-0", "log", "").matches("isvalid: true").count(), 500);
    // The segments hold 340 and 160 batches, and every second one after the first is indexed.
    assert_eq!(
        (
            dump("t-0", "index", "").matches("position: ").count(),
            dump("t-0", "timeindex", "").matches("timestamp: ").count()
        ),
        (169 + 79, 169 + 79)
    );
    assert_eq!(dump("t-0", "index", "--index-sanity-check").matches("passed sanity check").count(), 2);
    let offsets = dump("__consumer_offsets-3", "log", "--offsets-decoder");
    assert!(offsets.contains("\"offset\":42") && offsets.contains("\"protocol\":\"range\""), "{offsets}");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn a_directory_that_kafka_wrote_is_refused() {
    let mut broker = Broker::prepare(Product::Kafka, &[]).started();
    broker.kill();
    broker.product = Product::Ottla;
    let before = crate::support::process::files_in(&broker.data);
    assert!(crate::server::refusal(&mut broker.command()).contains("holds Apache Kafka's data"));
    assert_eq!(crate::support::process::files_in(&broker.data), before);
}
