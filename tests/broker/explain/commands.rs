//! Each command, as a user runs it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::PATIENCE;
use crate::support::certificates::Authority;
use crate::support::transactions::{NEW, Transactional};

/// With a topic "t" of so many partitions.
fn start(partitions: i32) -> (Broker, Cli) {
    let broker = Broker::start(&["group.consumer.heartbeat.interval.ms=100"]);
    broker.connect().create_topic("t", partitions, &[]);
    let cli = Cli::of(&broker);
    (broker, cli)
}

fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn topics_are_created_listed_described_altered_and_deleted() {
    let (broker, cli) = start(1);
    assert_eq!(cli.text("topics create orders -p 2 -c retention.ms=86400000"), "orders: created\n");
    cli.fails("topics create orders", 1, "already exists");
    assert_eq!(cli.text("topics create orders usual --if-not-exists"), "orders: exists\nusual: created\n");
    cli.fails("topics create wide -r 2", 1, "topic wide");
    cli.fails("topics create odd -c no.such=1", 1, "no.such");
    commit(&broker, "g", "t", 0);
    let table = "TOPIC   PARTITIONS  REPLICAS\norders  2           1\nt       1           1\nusual   4           1\n";
    assert_eq!(cli.text("topics list"), table);
    assert_eq!(cli.json("topics list")[0], json!({ "name": "orders", "partitions": 2, "replicas": 1 }));
    assert_eq!(cli.json("topics list --internal")[0]["name"], "__consumer_offsets");

    let records = batch(["a", "b", "c"]);
    broker.connect().append("orders", 1, records.clone());
    let described = &cli.json("topics describe orders")[0];
    assert_eq!(described["configs"], json!({ "retention.ms": "86400000" }));
    let state = pick(&described["partitions"][1], "partition leader replicas isr start end bytes");
    assert_eq!(state, json!([1, 1, [1], [1], 0, 3, records.len()]));
    assert_eq!(cli.rows("topics describe orders")[3], format!("1 1 1 1 0 3 {} B", records.len()));

    cli.text("topics alter orders -p 3 -c cleanup.policy=compact --delete-config retention.ms");
    let described = &cli.json("topics describe orders")[0];
    assert_eq!(described["configs"], json!({ "cleanup.policy": "compact" }));
    assert_eq!(each(&described["partitions"], "partition"), json!([0, 1, 2]));
    cli.fails("topics alter orders -p 2", 1, "topic orders");
    cli.fails("topics alter orders -r 2", 1, "only 1 broker");
    assert_eq!(cli.text("topics delete orders usual"), "orders: deleted\nusual: deleted\n");
    assert_eq!(each(&cli.json("topics list"), "name"), json!(["t"]));
}

#[test]
fn a_failure_has_its_status_and_says_what_to_try() {
    let ((_broker, cli), [nobody]) = (start(1), free_addresses());
    for line in ["topics describe no", "topics delete no", "topics alter no -p 2", "consume no -e"] {
        cli.fails(line, 1, "(see `ottla topics list`)");
    }
    for line in ["groups describe no", "groups history no", "groups delete no", "assign --group no"] {
        cli.fails(line, 1, "(see `ottla groups list`)");
    }
    for line in ["topics list", "produce t", "consume t", "groups describe g", "cluster status", "perf", "doctor"] {
        cli.fails(&format!("{line} -b {nobody}"), 3, &format!("cannot talk to {nobody}"));
    }
    for line in ["topics", "topics alter t", "groups reset-offsets g t", "assign", "acls add bob", "plan"] {
        cli.fails(line, 2, "Usage:");
    }
    cli.fails("consume t --since yesterday", 2, "such as 2027-01-31T09:00:00Z");
    cli.fails("consume t -p 7", 1, "has no partition 7");
    cli.fails("consume t -g g --assignor best", 1, "uniform, range, roundrobin");
    cli.fails("cluster drain 7", 1, "see `ottla cluster status`");
    assert_eq!(cli.rows(&format!("topics list -b {nobody},{}", cli.0))[1], "t 1 1");

    let refusal = |line, input: &[u8]| Some(finish(cli.command(line), input)).filter(|it| it.0 == 1).unwrap().2;
    has(&refusal("produce t -p 1", b"x"), &["only 1 partition"]);
    has(&refusal("produce t", &vec![b'x'; 2 << 20]), &["max.message.bytes"]);
    has(&refusal("produce t -K :", b"a:1\nb\nc:3\n"), &["line 2 lacks"]);
    assert_eq!(cli.text("consume t -e"), "1\n");
}

#[test]
fn lines_become_records_with_their_keys_and_headers() {
    let (broker, cli) = start(1);
    assert_eq!(cli.feed("produce t -K :: -H from=shop -H x=a=b", "\u{feff}k::v::w\r\n\n::é"), "");
    assert_eq!(cli.feed("produce t -k one --json", b"\xff\x00\n"), "{\"records\":1,\"topic\":\"t\"}\n");
    assert_eq!(broker.connect().values("t", 0), [&b"v::w"[..], "é".as_bytes(), b"\xff\x00"]);
    assert_eq!(cli.text("consume t -e -n 2 -K ="), "k=v::w\n=é\n");
    let records = cli.json_lines("consume t -e");
    assert_eq!(
        pick(&records[0], "offset key value headers"),
        json!([0, "k", "v::w", [["from", "shop"], ["x", "a=b"]]])
    );
    assert_eq!(pick(&records[2], "offset key value headers"), json!([2, "one", { "base64": "/wA=" }, []]));
}

#[test]
fn librdkafka_and_the_command_line_read_each_other_and_agree_on_partitions() {
    let (broker, cli) = start(1);
    let (mut config, value) = (ClientConfig::new(), "again".repeat(50));
    config.set("bootstrap.servers", &broker.address);
    let consumer: BaseConsumer = config.clone().set("group.id", "g").create().unwrap();
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    codecs.iter().for_each(|codec| _ = cli.feed(&format!("produce t -z {codec} -k {codec} -H h=1"), &value));
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset("t", 0, Offset::Offset(0)).and_then(|()| consumer.assign(&partitions)).unwrap();
    for (offset, codec) in (0..).zip(codecs) {
        assert_eq!(i64::from(broker.connect().fetch("t", 0, offset).records.unwrap()[22] & 7), offset);
        let record = eventually("it is read", || consumer.poll(Duration::from_millis(20))).unwrap();
        assert_eq!([record.key(), record.payload()], [codec, &value].map(|it| Some(it.as_bytes())));
        assert_eq!(record.headers().unwrap().get(0), Header { key: "h", value: Some(&b"1"[..]) });
    }

    for (ours, theirs, codec) in
        [("murmur2", "murmur2", "lz4"), ("crc32", "consistent", "zstd"), ("fnv1a", "fnv1a", "gzip")]
    {
        broker.connect().create_topic(ours, 5, &[]);
        let producer: BaseProducer = config.set("partitioner", theirs).set("compression.type", codec).create().unwrap();
        let keys = Vec::from_iter((0..20).map(|number| format!("key-{number}")));
        for key in &keys {
            let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some("1") });
            producer.send(BaseRecord::to(ours).key(key).payload(&value).headers(headers)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        let lines = String::from_iter(keys.iter().map(|key| format!("{key}:{value}\n")));
        cli.feed(&format!("produce {ours} -K : -H h=1 --partitioner {ours}"), lines);
        let records = cli.json_lines(&format!("consume {ours} -e"));
        let records = records.as_array().unwrap().iter().map(|it| pick(it, "key value headers partition").to_string());
        assert_eq!((records.len(), BTreeSet::from_iter(records).len()), (40, 20), "{ours}");
    }
}

#[test]
fn records_without_keys_go_where_the_partitioner_says() {
    let (_broker, cli) = start(3);
    cli.feed("produce t --partitioner round-robin", numbers(0..6));
    cli.feed("produce t -p 2", "last");
    assert_eq!(each(&cli.json("topics describe t")[0]["partitions"], "end"), json!([2, 2, 3]));
    assert_eq!(cli.text("consume t -e -p 2 -o -1"), "last\n");
    for (rule, used) in [("sticky", 1), ("random", 4)] {
        cli.feed(&format!("produce {rule} --partitioner {rule}"), numbers(0..200));
        let ends = each(&cli.json(&format!("topics describe {rule}"))[0]["partitions"], "end");
        assert_eq!(ends.as_array().unwrap().iter().filter(|end| **end != 0).count(), used, "{rule}");
    }
}

#[test]
fn consuming_starts_at_an_offset_or_a_time_and_shows_only_what_is_committed() {
    let (broker, cli) = start(1);
    let (client, hour, now) = (&mut broker.connect(), 3_600_000, now_ms());
    client.append("t", 0, timed([(now - 5 * hour, "a"), (now - 3 * hour, "b"), (now - hour, "c"), (now, "d")]));
    let cases = [
        ("-e", "abcd"),
        ("--from-start -n 3", "abc"),
        ("-o 1 -n 2", "bc"),
        ("-o -1 -e", "d"),
        ("-o -99 -e", "abcd"),
        ("-o 99 -e", ""),
        ("--from-end -e", ""),
        ("-n 0", ""),
        ("--since 2h -e", "cd"),
        ("--since 2001-01-31T09:00:00Z -e", "abcd"),
        ("--since 2999-01-31T09:00:00Z -e", ""),
    ];
    for (options, expected) in cases {
        assert_eq!(cli.rows(&format!("consume t {options}")).concat(), expected, "{options}");
    }
    let mut producer = Transactional::init(client, "p", NEW, 600_000);
    for (value, commits) in [("aborted", Some(false)), ("committed", Some(true)), ("open", None)] {
        assert_eq!(producer.send(client, "t", 0, &batch([value])), 0);
        commits.inspect(|commits| assert_eq!(producer.end(client, *commits), 0));
    }
    assert_eq!(cli.text("consume t -o 4 -e"), "committed\n");
}

#[test]
fn many_lines_keep_their_order_and_a_closed_pipe_ends_a_command_quietly() {
    let ((_broker, cli), lines) = (start(1), numbers(0..150_000));
    cli.feed("produce t", &lines);
    assert!(cli.text("consume t -e") == lines);
    for line in ["consume t --from-start", "consume t --from-start --json", "topics list", "completions zsh"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut process = Application(cli.command(line).stdout(writer).stderr(Stdio::piped()).spawn().unwrap());
        let status = eventually("it ends", || process.0.try_wait().unwrap());
        assert_eq!((status.code(), &*io::read_to_string(process.0.stderr.take().unwrap()).unwrap()), (Some(0), ""));
    }
}

#[test]
fn a_group_goes_on_where_it_stopped_follows_new_records_and_leaves_when_told() {
    let (broker, cli) = start(1);
    cli.feed("produce t", numbers(0..5));
    assert_eq!(cli.text("consume t -g g --from-start -n 2"), numbers(0..2));
    assert_eq!(broker.connect().committed("g", "t", 0), 2);
    assert_eq!(cli.text("consume t -g g -e"), numbers(2..5));

    let mut process =
        Application(cli.command("consume t -g g --assignor range").stdout(Stdio::piped()).spawn().unwrap());
    cli.feed("produce t", "news");
    eventually("it is committed", || (broker.connect().committed("g", "t", 0) == 6).then_some(()));
    assert_eq!(BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "news");
    let group = cli.json("groups describe g");
    assert_eq!(pick(&group, "protocol assignor lag"), json!(["consumer", "range", 0]));
    assert_eq!(each(&group["members"], "partitions"), json!([{ "t": [0] }]));
    kill_process(Pid::from_child(&process.0), Signal::INT).unwrap();
    assert!(eventually("it ends", || process.0.try_wait().unwrap()).success());
    assert_eq!(pick(&cli.json("groups describe g"), "state members"), json!(["Empty", []]));
}

#[test]
fn a_running_group_shows_its_owners_lag_and_history_and_cannot_be_changed() {
    let (broker, cli) = start(2);
    let written = now_ms() - 3_600_000;
    broker.connect().append("t", 0, timed([(written - 3_600_000, "read"), (written, "a"), (written, "b")]));
    commit(&broker, "g", "t", 1);
    let _consumers = range_group(&broker, "g", &["a", "b", "c"], &["t"]);
    assert_eq!(cli.rows("groups list"), ["GROUP PROTOCOL STATE MEMBERS LAG", "g classic Stable 3 2"]);
    assert_eq!(pick(&cli.json("groups list")[0], "id members lag"), json!(["g", 3, 2]));
    let group = cli.json("groups describe g");
    let (ids, behind) = (each(&group["members"], "id"), &group["partitions"][0]);
    assert_eq!(each(&group["members"], "partitions"), json!([{ "t": [0] }, { "t": [1] }, {}]));
    assert_eq!(pick(behind, "committed end lag owner"), json!([1, 3, 2, ids[0]]));
    assert!((3600.0..=(now_ms() - written) as f64 / 1e3).contains(&behind["lag_seconds"].as_f64().unwrap()));
    has(&cli.rows("groups describe g").join("\n"), &["g Stable classic range 1 2", " t:1\n", " idle\n", "t 0 1 3 2 3"]);
    assert_eq!(cli.json("groups history g").as_array().unwrap().last().unwrap()["members"], 3);
    has(&cli.text("groups history g"), &["3 member(s)", "because", "joined", "from nobody to"]);

    assert_eq!(each(&cli.json("assign --group g"), "idle"), json!([1, 1, 1]));
    let sticky = &cli.json(&format!("assign --group g --leave {}", ids[0].as_str().unwrap()))[2];
    assert_eq!(pick(sticky, "assignor skew idle moves"), json!(["sticky", 0, 0, 1]));
    assert_eq!(sticky["shares"][ids[2].as_str().unwrap()], json!({ "t": [0] }));
    cli.fails("groups reset-offsets g t --from-start", 1, "stop the group's consumers first");
    cli.fails("groups delete g", 1, "stop the group's consumers first");
}

#[test]
fn a_stopped_group_is_reset_and_deleted() {
    let (broker, cli) = start(2);
    broker.connect().append("t", 0, timed([(now_ms() - 7_200_000, "a"), (now_ms(), "b"), (now_ms(), "c")]));
    commit(&broker, "g", "t", 2);
    assert_eq!(cli.rows("groups reset-offsets g t --from-end --dry-run"), ["PARTITION BEFORE AFTER", "0 2 3", "1 - 0"]);
    for (place, before, after) in [("--from-start", 2, 0), ("--since 1h", 0, 1), ("-o -1", 1, 2), ("--from-end", 2, 3)]
    {
        let changes = cli.json(&format!("groups reset-offsets g t -p 0 {place}"));
        assert_eq!(changes, json!([{ "partition": 0, "before": before, "after": after }]));
        assert_eq!([0, 1].map(|index| broker.connect().committed("g", "t", index)), [after, -1]);
    }
    assert_eq!(cli.rows("assign --group g --join 2")[1..3], ["new-1 t:0 t:0 t:0", "new-2 t:1 t:1 t:1"]);
    assert_eq!(cli.text("groups delete g"), "g: deleted\n");
    assert_eq!(cli.json("groups list"), json!([]));
}

#[test]
fn assignors_are_compared_and_completions_printed_without_a_broker() {
    let cli = Cli::of(&Broker::prepare(Product::Ottla, &[]));
    let rows = cli.rows("assign -t a:3 -t b:3 -m 2");
    assert!(rows[1].starts_with("member-1 a:0,1 b:0,1 a:0,2 b:1 "), "{rows:?}");
    assert_eq!(rows[3..], ["(skew) 2 0 0", "(idle) 0 0 0", "(moves) 0 0 0"]);
    assert_eq!(each(&cli.json("assign -t a:6 -m 2 --join 1"), "moves"), json!([3, 4, 2]));
    let left = &cli.json("assign -t a:2 -t b:2 --member one=a,b --member two=b --leave two")[0];
    assert_eq!(pick(left, "shares moves"), json!([{ "one": { "a": [0, 1], "b": [0, 1] } }, 1]));
    cli.fails("assign -t a:2 --member one=b", 1, "no --topic describes");
    cli.fails("assign -t a:2 -m 1 --leave two", 1, "no member two");
    for shell in ["bash", "zsh", "fish"] {
        has(&cli.text(&format!("completions {shell}")), &["reset-offsets", "bootstrap-server"]);
    }
}

#[test]
fn perf_and_plan_measure_on_a_topic_that_they_delete() {
    let (_broker, cli) = start(1);
    let figures = cli.json("perf -p 2 --size 200KB --record-size 100 -z lz4");
    let [written, read, p50, p99] =
        ["produce_bytes_per_second", "consume_bytes_per_second", "latency_p50_ms", "latency_p99_ms"]
            .map(|name| figures[name].as_f64().unwrap());
    assert!(figures["records"] == 2000 && written > 0.0 && read > 0.0 && 0.0 < p50 && p50 <= p99, "{figures}");
    // Any machine is faster than these consumers.
    has(&cli.text("plan --target 1KB/s --consumer-rate 100B/s --members 4 --size 100KB"), &["Use 12 partition(s)"]);
    assert_eq!(each(&cli.json("topics list"), "name"), json!(["t"]));
}

#[test]
fn a_cluster_is_drained_balanced_and_given_more_replicas_without_losing_a_record() {
    let cluster = Cluster::start(3, &[&STEADY[..], &["default.replication.factor=2"]].concat());
    let cli = Cli::of(&cluster[1]);
    cluster.create_topic("t", 6, &[]);
    cli.feed("produce t --partitioner round-robin", numbers(0..60));
    let brokers = |field| each(&cli.json("cluster status")["brokers"], field);
    let reaches = |field, counts: [i32; 3]| {
        eventually(&format!("the {field} are {counts:?}"), || (brokers(field) == json!(counts)).then_some(()));
    };
    assert_eq!(brokers("address"), json!(Vec::from_iter(cluster.bootstrap().split(','))));
    has(
        &cli.rows("cluster status").join("\n"),
        &["1 topic(s), 6 partition(s)", &format!("3 up {} - 2 4", cluster[3].address)],
    );
    assert_eq!(cli.text("cluster balance"), "No replica needs to move.\n");

    let planned = cli.json("cluster drain 3 --dry-run");
    assert_eq!((planned.as_array().unwrap().len(), brokers("replicas")), (4, json!([4, 4, 4])));
    assert_eq!(cli.json("cluster drain 3"), planned);
    reaches("replicas", [6, 6, 0]);
    assert_eq!(cli.rows("cluster balance")[0], "TOPIC PARTITION FROM TO");
    reaches("replicas", [4, 4, 4]);
    reaches("leaders", [2, 2, 2]);
    cli.text("topics alter t --replication-factor 3");
    reaches("replicas", [6, 6, 6]);
    cli.fails("cluster drain 3", 1, "only 2 brokers");
    cli.text("topics alter t --replication-factor 1");
    reaches("replicas", [2, 2, 2]);
    let mut read = Vec::from_iter(cli.text("consume t -e").lines().map(|it| it.parse::<i32>().unwrap()));
    read.sort_unstable();
    assert_eq!(read, Vec::from_iter(0..60));
}

#[test]
fn users_and_acls_are_managed_over_tls_and_take_effect() {
    let (authority, mut broker) = (Authority::new(), Broker::prepare(Product::Ottla, &[]));
    with_users(&mut broker, "SASL_SSL");
    broker.configure(&[&authority.equip(broker.home.path(), "node", &[&broker.address])]);
    broker.access.tls = authority.client(None);
    let broker = broker.started();
    let tls = Cli::of(&broker).with(&format!("--tls-ca {}/ca.pem", broker.home.path().display()));
    let (admin, carol) = (tls.user("admin"), tls.with("--user carol --password s3cret"));
    Cli::of(&broker).fails("topics list", 3, "--tls");
    tls.fails("topics list", 3, "--user");
    carol.fails("topics list", 3, "check --user, --password and --sasl-mechanism");

    admin.fails("users set carol", 1, "the password is empty");
    assert_eq!(admin.feed("users set carol", "s3cret\r\n"), "carol: set\n");
    assert_eq!(admin.json("users list"), json!({ "carol": ["SCRAM-SHA-256", "SCRAM-SHA-512"] }));
    admin.feed("produce eu-orders", "first");
    assert_eq!(carol.with("--sasl-mechanism SCRAM-SHA-256").json("topics list"), json!([]));
    for line in ["consume eu-orders -e", "users list", "acls list"] {
        carol.fails(line, 1, "`ottla acls add`");
    }

    admin.text("acls add carol -o read,write -t eu- --prefix");
    admin.text("acls add bob -o read -g g --deny --host 127.0.0.9");
    let rules = [
        "User:bob deny Read Group g literal 127.0.0.9",
        "User:carol allow Read Topic eu- prefix *",
        "User:carol allow Write Topic eu- prefix *",
    ];
    assert_eq!(admin.rows("acls list")[1..], rules);
    assert_eq!(each(&admin.json("acls list carol"), "operation"), json!(["Read", "Write"]));
    carol.feed("produce eu-orders", "second");
    assert_eq!(carol.text("consume eu-orders -e").lines().count(), 2);
    assert_eq!(admin.rows("acls remove carol -o read")[1..], rules[1..2]);
    carol.fails("consume eu-orders -e", 1, "authorization failed");
    admin.fails("acls remove bob", 1, "no ACL fits");
    assert_eq!(admin.text("users delete carol"), "carol: deleted\n");
    carol.fails("topics list", 3, "check --user");
}

#[test]
fn a_client_shows_its_certificate_and_refuses_a_strange_broker() {
    let (authority, mut broker) = (Authority::new(), Broker::prepare(Product::Ottla, &["ssl.client.auth=required"]));
    let (home, own) = (broker.home.path().to_owned(), authority.issue("client", &[]));
    let keys = authority.equip(&home, "node", &[&broker.address]);
    broker.configure(&["listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT", &keys]);
    broker.access.tls = authority.client(Some(&own));
    for (name, pem) in
        [("key", own.key.serialize_pem()), ("own", own.certificate.pem()), ("other", Authority::new().0.pem())]
    {
        fs::write(home.join(name), pem).unwrap();
    }
    let (broker, home) = (broker.started(), home.display());
    let known = Cli::of(&broker).with(&format!("--tls-cert {home}/own --tls-key {home}/key"));
    assert_eq!(known.json(&format!("topics list --tls-ca {home}/ca.pem")), json!([]));
    known.fails(&format!("topics list --tls-ca {home}/other"), 3, "--tls-ca");
    known.fails(&format!("topics list --tls-ca {home}/missing"), 1, "missing");
    Cli::of(&broker).fails(&format!("topics list --tls-ca {home}/ca.pem"), 3, "--tls");
}

#[test]
fn segments_are_dumped_and_verified_offline_and_damage_is_located() {
    let (mut broker, cli) = start(1);
    let first = batch(["a", "b"]);
    broker.connect().append("t", 0, first.clone());
    cli.feed("produce t -z zstd -k key", "c");
    broker.stop();
    let (data, segment) = (broker.data.display(), broker.files("t-0", "log").remove(0));
    let batches = cli.json_lines(&format!("log dump {data}/t-0 --records"));
    assert_eq!(pick(&batches[0], "position first_offset last_offset codec"), json!([0, 0, 1, "none"]));
    assert_eq!(pick(&batches[1], "position count codec"), json!([first.len(), 1, "zstd"]));
    assert_eq!(each(&batches[0]["records"], "value"), json!(["a", "b"]));
    let dump = cli.text(&format!("log dump {} --records", segment.display()));
    has(&dump, &["offsets 0-1 at byte 0: 2 record(s)", "  2 key \"key\" value \"c\""]);
    assert_eq!(cli.text(&format!("log verify {data}")), "2 sound batch(es) in 1 segment(s)\n");
    cli.fails(&format!("log verify {data}/missing"), 1, "cannot read");

    let sound = fs::read(&segment).unwrap();
    let (last, rest) = sound.split_last().unwrap();
    for damaged in [[rest, &[!last]].concat(), rest.to_vec(), [&first[..], &first].concat()] {
        fs::write(&segment, damaged).unwrap();
        for command in ["verify", "dump"] {
            let (status, output, _) = cli.run(&format!("log {command} {data}"));
            has(&output, &[&format!("{} is damaged at byte {}", segment.display(), first.len()), "1 sound batch(es)"]);
            assert_eq!(status, 4);
        }
    }
}

#[test]
fn a_group_that_started_at_the_end_misses_nothing_and_an_idle_member_stops_at_the_end() {
    let (broker, cli) = start(1);
    broker.connect().find_coordinator("g");
    let mut first = Application(cli.command("consume t -g g").spawn().unwrap());
    eventually("its start is committed", || (broker.connect().committed("g", "t", 0) == 0).then_some(()));
    assert_eq!(cli.text("consume t -g g -e"), "");
    kill_process(Pid::from_child(&first.0), Signal::TERM).unwrap();
    assert!(first.0.wait().unwrap().success());
    cli.feed("produce t", numbers(0..5));
    assert_eq!(cli.text("consume t -g g -n 5"), numbers(0..5));
}

#[test]
fn what_a_stalled_reader_is_given_is_committed_after_a_signal_or_the_end_of_its_session() {
    let broker =
        Broker::start(&["group.consumer.min.session.timeout.ms=1000", "group.consumer.session.timeout.ms=2000"]);
    let (cli, lines) = (Cli::of(&broker), numbers(0..50_000));
    cli.feed("produce t -p 0", &lines);
    for group in ["signalled", "dropped"] {
        let mut process =
            Application(cli.command(&format!("consume t -g {group} -e")).stdout(Stdio::piped()).spawn().unwrap());
        let mut output = BufReader::new(process.0.stdout.take().unwrap());
        assert!(!output.fill_buf().unwrap().is_empty());
        match group {
            "signalled" => kill_process(Pid::from_child(&process.0), Signal::TERM).unwrap(),
            _ => {
                eventually("it is dropped", || (cli.json("groups describe dropped")["state"] == "Empty").then_some(()))
            }
        }
        let printed = io::read_to_string(output).unwrap();
        assert!(process.0.wait().unwrap().success());
        assert!(printed + &cli.text(&format!("consume t -g {group} -e")) == lines, "{group}");
    }
}

#[test]
fn batches_keep_to_a_low_limit_of_the_topic() {
    let (_broker, cli) = start(1);
    cli.text("topics alter t -c max.message.bytes=10000");
    cli.feed("produce t -k key -H name=value", numbers(0..5000));
    assert!(cli.text("consume t -e") == numbers(0..5000));
}

#[test]
fn a_drain_is_refused_while_the_broker_holds_topics_that_the_user_cannot_see() {
    let mut broker = Broker::prepare(Product::Ottla, &[]);
    with_users(&mut broker, "SASL_PLAINTEXT");
    let broker = broker.started();
    let admin = Cli::of(&broker).user("admin");
    admin.text("topics create hidden");
    admin.text("acls add alice -o alter,describe --cluster");
    Cli::of(&broker).user("alice").fails("cluster drain 1", 1, "holds 1 topic(s) that you may not describe");
}

#[test]
#[ignore = "needs script"]
fn a_terminal_among_the_tools_gets_control_characters_escaped_and_a_pipe_does_not() {
    let (broker, cli) = start(1);
    cli.feed("produce t", "\x1b[2J\u{9b}é");
    assert_eq!(cli.text("consume t -e"), "\x1b[2J\u{9b}é\n");
    for (option, shown) in [("", r"\u{1b}[2J\u{9b}é"), ("--json", r"\u001b[2J\u009bé")] {
        let mut script = Command::new("script");
        script.args(["-qec", &format!("\"$OTTLA\" consume t -e -b {} {option}", broker.address), "/dev/null"]);
        script.env("OTTLA", ottla().get_program()).env("SHELL", "/bin/sh");
        has(&finish(script, b"").1, &[shown]);
    }
}
