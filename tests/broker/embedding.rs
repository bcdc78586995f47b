//! A broker for tests and laptops: in the test's own process, or with data and topics that are there at once.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};
use ottla::assign::{Assignment, Assignor, Group};
use ottla::embed::{Cluster, Error};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::batches::batch;
use crate::support::consumers::{Consumers, Librdkafka};
use crate::support::eventually;
use crate::support::process::{Application, Broker, ottla};
use crate::support::wire::{Access, Connection};

fn connect(address: &str) -> Connection {
    Connection::open(address, &Access::default()).unwrap()
}

/// Each topic with its partitions and replicas.
fn shapes(client: &mut Connection) -> Vec<String> {
    let topics = client.call(&MetadataRequest::default().with_topics(None), 9).topics.into_iter();
    let mut shapes =
        Vec::from_iter(topics.map(|it| {
            format!("{}:{}:{}", &**it.name.unwrap(), it.partitions.len(), it.partitions[0].replica_nodes.len())
        }));
    shapes.sort();
    shapes
}

#[tokio::test]
async fn an_embedded_node_keeps_its_records_and_address_until_it_is_dropped() {
    let mut cluster = Cluster::start().unwrap();
    let (address, data) = (cluster.bootstrap_servers(), cluster.data_dir().to_owned());
    connect(&address).create_topic("t", 1, &[]);
    connect(&address).append("t", 0, batch(["kept"]));
    cluster.stop(1).unwrap();
    assert!(TcpStream::connect(&address).is_err());
    cluster.restart(1).unwrap();
    assert_eq!(connect(&address).values("t", 0), ["kept"]);
    assert!(matches!([cluster.stop(0), cluster.restart(2)], [Err(Error::UnknownNode(0)), Err(Error::UnknownNode(2))]));
    drop(cluster);
    assert!(!data.exists());
    let refused = Cluster::builder().set("num.partitions", "none").start().err().unwrap();
    assert!(refused.to_string().contains("num.partitions"));
}

#[test]
fn an_embedded_cluster_serves_while_any_one_node_is_stopped() {
    let mut cluster = Cluster::builder().nodes(3).set("create.topics", "t:3:3").start().unwrap();
    let servers = cluster.bootstrap_servers();
    servers.split(',').for_each(|address| assert_eq!(shapes(&mut connect(address)), ["t:3:3"]));
    let run = |line: &str, input: String| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, input).unwrap();
        let output =
            ottla().args(line.split(' ')).args(["-b", &servers]).stdin(file.reopen().unwrap()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for id in 1..=3 {
        cluster.stop(id).unwrap();
        run("produce t -p 0", id.to_string());
        cluster.restart(id).unwrap();
        eventually("it is in sync", || {
            run("cluster status --json", String::new()).contains("\"under_replicated\":0").then_some(())
        });
    }
    cluster.restart_all().unwrap();
    assert_eq!(run("consume t -p 0 -e", String::new()), "1\n2\n3\n");
}

struct OddOnly;

impl Assignor for OddOnly {
    fn name(&self) -> &str {
        "odd-only"
    }

    fn assign(&self, group: &Group<'_>) -> Assignment {
        Assignment::from_fn(group, |it| group.subscribers(it.topic).first().copied().filter(|_| it.index % 2 == 1))
    }
}

#[test]
fn a_group_can_ask_for_a_registered_assignor() {
    let cluster = Cluster::builder().set("create.topics", "t:4").assignor(OddOnly).start().unwrap();
    let (servers, mut consumers) = (cluster.bootstrap_servers(), Librdkafka::default());
    let settings = [
        ("bootstrap.servers", &*servers),
        ("group.id", "g"),
        ("group.protocol", "consumer"),
        ("group.remote.assignor", "odd-only"),
    ];
    consumers.join("a", &["t"], &settings);
    let share = eventually("it has partitions", || consumers.shares().remove("a").filter(|it| !it.is_empty()));
    assert_eq!(share, [("t".to_owned(), 1), ("t".to_owned(), 3)]);
}

#[test]
fn first_topics_are_there_for_the_first_client_and_are_not_changed_later() {
    let mut broker = Broker::start(&["num.partitions=2", "create.topics=orders:6:1, users : 3 : 1 : Compact,plain,"]);
    assert_eq!(shapes(&mut broker.connect()), ["orders:6:1", "plain:2:1", "users:3:1"]);
    let users = DescribeConfigsResource::default().with_resource_type(2).with_resource_name("users".into());
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![users.with_configuration_keys(Some(vec!["cleanup.policy".into()]))]);
    assert_eq!(broker.connect().call(&request, 4).results[0].configs[0].value.as_deref(), Some("compact"));
    broker.stop();
    broker.configure(&["create.topics=orders:1:1"]);
    broker.restart();
    assert_eq!(shapes(&mut broker.connect())[0], "orders:6:1");
}

#[test]
fn a_first_topic_that_cannot_be_created_stops_the_start_and_says_why() {
    let cases = [
        ("a:1:3", "\"a\": "),
        ("a b:1:1", "\"a b\": "),
        ("__consumer_offsets", "reserved"),
        ("a:0", "expected NAME"),
        ("a:1:1:squash", "expected NAME"),
    ];
    for (topics, reason) in cases {
        let mut command = ottla();
        command.args(["serve", "--ephemeral"]).env("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0");
        let output = command.env("KAFKA_CREATE_TOPICS", topics).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && errors.contains("create.topics") && errors.contains(reason), "{errors}");
    }
}

#[test]
fn ephemeral_nodes_report_their_free_ports_and_leave_nothing_behind() {
    for (arguments, count) in [(&[][..], 1), (&["--brokers", "3"], 3)] {
        let (home, mut command) = (tempfile::tempdir().unwrap(), ottla());
        command.args(["serve", "--ephemeral"]).args(arguments).env("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0");
        command.env("TMPDIR", home.path()).current_dir(&home).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Application(command.spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let addresses = lines.filter_map(|line| Some(line.strip_prefix("  connect  ")?.split(' ').next()?.to_owned()));
        for address in addresses.take(count) {
            eventually("it knows all", || {
                (connect(&address).call(&MetadataRequest::default(), 9).brokers.len() == count).then_some(())
            });
        }
        assert_eq!(home.path().read_dir().unwrap().count(), 1);
        kill_process(Pid::from_child(&process.0), Signal::TERM).unwrap();
        assert!(process.0.wait().unwrap().success());
        assert_eq!(home.path().read_dir().unwrap().count(), 0);
    }
}
