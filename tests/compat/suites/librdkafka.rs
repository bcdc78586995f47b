//! librdkafka's tests. Its runner selects by number, so a test here is all that has one number and one scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

use super::suite::{Brokers, Outcome, Stage, Suite, Test, install, launch, program, single_node};
use crate::support::cluster::Cluster;
use crate::support::process::{APACHE_KAFKA, Product};
use crate::support::security::AUTHORIZER;

const VERSION: &str = "2.16.0";
/// They expect to be denied something, which a super user never is.
const DENIED: [&str; 3] = ["0109", "0115", "0119"];
/// They start first, so that the others run while they wait.
const LONGEST: [&str; 5] = ["0077", "0081", "0089", "0098", "0113"];

/// A row of the runner's table of tests.
struct Entry {
    number: String,
    name: String,
    flags: String,
}

impl Entry {
    fn why_left_out(&self) -> Option<&'static str> {
        let is_known_issue = |argument: &str| argument.trim() == "TEST_F_KNOWN_ISSUE";
        if self.name.contains("share_") {
            Some("test share groups")
        } else if self.flags.contains("TEST_F_LOCAL") || self.name.contains("mock") {
            Some("use a mock, or no broker")
        } else if ["0019", "0039", "0095", "0100", "0126"].contains(&self.number.as_str()) {
            Some("may dial other addresses")
        } else if self.flags.contains("TEST_F_SOCKEM") {
            Some("go through its network emulator")
        } else if self.flags.contains("TEST_F_MANUAL") || self.flags.split([',', ')']).any(is_known_issue) {
            Some("are off by default")
        } else {
            None
        }
    }
}

fn entries(home: &Path) -> Vec<Entry> {
    let source = fs::read_to_string(home.join("tests/test.c")).unwrap();
    let (table, _) = source.split_once("{NULL}};").unwrap();
    let row = Regex::new(r"(?s)^(\d{4})_(\w+),(.*)").unwrap();
    let rows = table.split(" _TEST(").filter_map(|text| row.captures(text));
    rows.map(|it| Entry { number: it[1].to_owned(), name: it[2].to_owned(), flags: it[3].to_owned() }).collect()
}

/// `protocol` is that of its consumer groups: `classic`, or `consumer` for KIP-848.
pub fn suite(protocol: &'static str) -> Suite {
    let home = install("librdkafka", VERSION);
    let name = format!("librdkafka-{protocol}");
    let mut stages = [usual, without_auto_creation, without_super_user].map(|start| Stage { start, tests: Vec::new() });
    let (mut left_out, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    let mut entries = entries(&home);
    entries.sort_by_key(|entry| !LONGEST.contains(&entry.number.as_str()));

    for entry in entries {
        let full_name = format!("{}_{}", entry.number, entry.name);
        if let Some(reason) = entry.why_left_out() {
            left_out.entry(reason).or_default().push(full_name);
            continue;
        }
        let (stage, scenario) = match entry.flags.contains("noautocreate") {
            true => (1, "noautocreate"),
            false if DENIED.contains(&entry.number.as_str()) => (2, "default"),
            false => (0, "default"),
        };
        if !seen.insert((entry.number.clone(), scenario)) {
            continue;
        }
        for part in parts(&home, &entry.number) {
            let id = format!("{name}/{full_name}{}", part.as_ref().map_or(String::new(), |part| format!(".{part}")));
            let variables = [
                ("TESTS", entry.number.clone()),
                ("TEST_SCENARIO", scenario.to_owned()),
                ("TEST_CONSUMER_GROUP_PROTOCOL", protocol.to_owned()),
            ];
            let part = part.map(|part| ("SUBTESTS", format!("{part}:")));
            stages[stage].tests.push(test(id, &home, variables.into_iter().chain(part).collect()));
        }
    }
    Suite { name, version: VERSION, stages: stages.into(), left_out, judge }
}

/// The functions of a test that each get a process, or `None` for all of it.
fn parts(home: &Path, number: &str) -> Vec<Option<String>> {
    match number {
        // Its other part uses a mock.
        "0018" => vec![Some("do_test".to_owned())],
        // In one piece it takes over ten minutes. Its last parts are the longest.
        "0113" => {
            let source = fs::read_to_string(home.join("tests/0113-cooperative_rebalance.cpp")).unwrap();
            let (_, main) = source.split_once("int main_0113_cooperative_rebalance(").unwrap();
            let call = Regex::new(r"\b([a-z]_\w+)\(").unwrap();
            let names: BTreeSet<String> = call.captures_iter(main).map(|it| it[1].to_owned()).collect();
            names.into_iter().rev().map(Some).collect()
        }
        _ => vec![None],
    }
}

fn test(id: String, home: &Path, selection: Vec<(&'static str, String)>) -> Test {
    let home = home.to_owned();
    let command = move || {
        let mut command = program(&home.join("tests"), "test-runner");
        // -L and -E leave out what shares the number, but needs no broker or needs the emulator.
        command.args(["-p1", "-L", "-E"]).envs(selection.iter().cloned());
        command.env("TEST_KAFKA_VERSION", "4.4.0").env("LD_LIBRARY_PATH", "../src:../src-cpp");
        command.env("KAFKA_PATH", home.join("kafka")).env("APACHE_KAFKA", APACHE_KAFKA);
        command
    };
    Test { id, command: Box::new(command) }
}

/// The exit code does not tell a skip from a pass, but the summary does.
fn judge(output: &str) -> Outcome {
    let row = Regex::new(r"\d{4}_\w+ +\| +([A-Z]+) \|").unwrap();
    let states: BTreeSet<&str> = row.captures_iter(output).map(|it| it.get(1).unwrap().as_str()).collect();
    let has_skipped_its_part = output.contains("Sub tests  ") && !output.contains(": PASS (");
    match Vec::from_iter(states)[..] {
        ["PASSED"] | ["PASSED", "SKIPPED"] if has_skipped_its_part => Outcome::Skipped,
        ["PASSED"] | ["PASSED", "SKIPPED"] => Outcome::Passed,
        ["SKIPPED"] => Outcome::Skipped,
        _ => Outcome::Failed,
    }
}

fn usual(product: Product) -> Brokers {
    three_nodes(product, "auto.create.topics.enable=true")
}

fn without_auto_creation(product: Product) -> Brokers {
    three_nodes(product, "auto.create.topics.enable=false")
}

/// One node, because Kafka's nodes cannot elect a controller unless they are super users.
fn without_super_user(product: Product) -> Brokers {
    started(single_node(product, &[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]))
}

fn three_nodes(product: Product, setting: &str) -> Brokers {
    let selector = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let cluster = Cluster::prepare(product, 3, &[AUTHORIZER, "super.users=User:ANONYMOUS", selector, setting]);
    // The test of fetching from a follower expects these names.
    cluster.ids().for_each(|id| cluster[id].configure(&[&format!("broker.rack=RACK{id}")]));
    started(cluster)
}

fn started(cluster: Cluster) -> Brokers {
    // Several tests count on Kafka's default delay to put two consumers into a group's first generation.
    cluster.nodes.iter().for_each(|node| node.configure(&["num.partitions=4\ngroup.initial.rebalance.delay.ms=3000"]));
    let (bootstrap, file) = (cluster.bootstrap(), cluster[1].home.path().join("test.conf"));
    // The runner too allows more time when it runs several tests at once.
    fs::write(&file, format!("bootstrap.servers={bootstrap}\ntest.timeout.multiplier=2\n")).unwrap();
    let variables = vec![("BROKERS", bootstrap), ("RDKAFKA_TEST_CONF", file.display().to_string())];
    Brokers { cluster: launch(cluster), variables }
}
