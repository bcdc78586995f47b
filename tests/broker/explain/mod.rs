//! The command line, the doctor, and what is served over HTTP.

mod commands;
mod doctor;
mod http;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext};
use serde_json::{Value, json};

use crate::support::batches::{batch, now_ms, timed};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::{Application, Broker, Product, free_addresses, ottla};
use crate::support::security::{AUTHORIZER, add_users};

/// A stalled test machine must fence no one, and leaders stay where they are put.
const STEADY: [&str; 3] =
    ["broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000", "auto.leader.rebalance.enable=false"];

/// Returns the exit status, standard output and standard error.
#[track_caller]
fn finish(mut command: Command, input: &[u8]) -> (i32, String, String) {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut process = Application(command.spawn().unwrap());
    let status = eventually(&format!("{command:?} ends"), || process.0.try_wait().unwrap());
    let read = |mut file: File| file.rewind().and_then(|()| io::read_to_string(file)).unwrap();
    (status.code().unwrap(), read(stdout), read(stderr))
}

/// The binary as a client of this address, with these options. Command lines are split at spaces.
struct Cli(String, String);

impl Cli {
    fn of(broker: &Broker) -> Cli {
        Cli(broker.address.clone(), String::new())
    }

    fn with(&self, options: &str) -> Cli {
        Cli(self.0.clone(), format!("{} {options}", self.1))
    }

    /// A user whom `with_users` knows.
    fn user(&self, name: &str) -> Cli {
        self.with(&format!("--user {name} --password {name}-secret --sasl-mechanism plain"))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = ottla();
        command.env("OTTLA_BOOTSTRAP_SERVER", &self.0).args(line.split_whitespace().chain(self.1.split_whitespace()));
        command
    }

    fn run(&self, line: &str) -> (i32, String, String) {
        finish(self.command(line), b"")
    }

    #[track_caller]
    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        let (status, output, errors) = finish(self.command(line), input.as_ref());
        assert_eq!((status, &*errors), (0, ""), "{line}: {output}");
        output
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        self.feed(line, "")
    }

    /// The lines, with one space between columns.
    #[track_caller]
    fn rows(&self, line: &str) -> Vec<String> {
        self.text(line).lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// An array of what is printed one to a line.
    #[track_caller]
    fn json_lines(&self, line: &str) -> Value {
        self.text(&format!("{line} --json")).lines().map(|it| serde_json::from_str::<Value>(it).unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, line: &str, expected: i32, advice: &str) {
        let (status, output, errors) = self.run(line);
        assert!(
            status == expected && output.is_empty() && errors.contains(advice),
            "{line}: {status} {output}{errors}"
        );
    }
}

/// One field of each element.
#[track_caller]
fn each(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// The values of fields that have spaces between their names.
fn pick(object: &Value, fields: &str) -> Value {
    fields.split(' ').map(|field| object[field].clone()).collect()
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Gives its client listener this protocol, ACLs, and `admin`, `alice` and `bob`, of whom the first is a super user.
fn with_users(broker: &mut Broker, protocol: &str) {
    add_users(broker, protocol);
    broker.configure(&[AUTHORIZER]);
}

/// Whether a consumer has taken up its share, which may be empty.
#[derive(Default)]
struct Assigned(AtomicBool);

impl ClientContext for Assigned {}

impl ConsumerContext for Assigned {
    fn post_rebalance(&self, _: &BaseConsumer<Assigned>, rebalance: &Rebalance<'_>) {
        self.0.store(matches!(rebalance, Rebalance::Assign(_)), Ordering::Relaxed);
    }
}

/// A stable classic group of librdkafka's consumers, which use range and commit nothing. One that closes amid a
/// rebalance can hang, so each has taken up its share, and is static, so that its closing starts no other.
fn range_group(broker: &Broker, group: &str, names: &[&str], topics: &[&str]) -> Vec<BaseConsumer<Assigned>> {
    let (mut config, cli) = (ClientConfig::new(), Cli::of(broker));
    config.set("bootstrap.servers", &broker.address).set("group.id", group).set("enable.auto.commit", "false");
    config.set("partition.assignment.strategy", "range").set("heartbeat.interval.ms", "100");
    broker.connect().find_coordinator(group);
    let consumers = Vec::from_iter(names.iter().map(|name| {
        config.set("client.id", *name).set("group.instance.id", *name);
        let consumer: BaseConsumer<_> = config.create_with_context(Assigned::default()).unwrap();
        consumer.subscribe(topics).map(|()| consumer).unwrap()
    }));
    eventually("the group is stable", || {
        consumers.iter().for_each(|it| _ = it.poll(Duration::ZERO));
        let view: Value = serde_json::from_str(&cli.run(&format!("groups describe {group} --json")).1).ok()?;
        let is_stable = view["state"] == "Stable" && each(&view["members"], "client_id") == json!(names);
        (is_stable && consumers.iter().all(|it| it.context().0.load(Ordering::Relaxed))).then_some(())
    });
    consumers
}

#[track_caller]
fn commit(broker: &Broker, group: &str, topic: &str, offset: i64) {
    let mut client = broker.connect();
    client.find_coordinator(group);
    assert_eq!(client.commit(group, topic, 0, offset), 0);
}
