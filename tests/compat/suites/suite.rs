//! What a client's suite consists of.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::cluster::Cluster;
use crate::support::process::Product;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Skipped,
    Failed,
}

pub struct Suite {
    pub name: String,
    pub version: &'static str,
    pub stages: Vec<Stage>,
    /// The names of tests, by the reason.
    pub left_out: BTreeMap<&'static str, Vec<String>>,
    /// Reads the output of a test whose process has ended well.
    pub judge: fn(&str) -> Outcome,
}

/// Tests that can share their brokers.
pub struct Stage {
    pub start: fn(Product) -> Brokers,
    pub tests: Vec<Test>,
}

pub struct Brokers {
    pub cluster: Cluster,
    /// The environment that tells a test where they are.
    pub variables: Vec<(&'static str, String)>,
}

pub struct Test {
    /// `suite/name`.
    pub id: String,
    pub command: Box<dyn Fn() -> Command + Sync>,
}

impl Suite {
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.stages.iter().flat_map(|stage| &stage.tests)
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.stages.iter_mut().for_each(|stage| stage.tests.retain(|test| is_wanted(&test.id)));
    }
}

/// Builds a client's tests if need be, and gives their directory.
pub fn install(client: &str, version: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compat/suites/install");
    let output = Command::new(script).arg(client).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{client}'s tests did not build");
    let home = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim());
    assert!(
        home.ends_with(format!("{client}-{version}")),
        "{} is not {version}: check that its tests dial only our brokers, then change the version",
        home.display()
    );
    home
}

/// A suite's program, out of reach of the caller's variables, some of which make it skip tests or dial elsewhere.
pub fn program(directory: &Path, name: &str) -> Command {
    let mut command = Command::new(directory.join(name));
    let kept = env::vars_os().filter(|(name, _)| ["PATH", "HOME", "XDG_CACHE_HOME"].iter().any(|it| name == it));
    command.current_dir(directory).env_clear().envs(kept);
    // The tests start Java's tools and clients dozens of times, each for a few seconds.
    command.env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1");
    command
}

/// While Kafka creates the usual fifty partitions of each internal topic, tests time out waiting for their own.
pub fn launch(cluster: Cluster) -> Cluster {
    let fewer = ["offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3"];
    cluster.nodes.iter().for_each(|node| node.configure(&fewer));
    cluster.started()
}

/// One node, not yet started.
pub fn single_node(product: Product, settings: &[&str]) -> Cluster {
    let unreplicated = [
        "default.replication.factor=1\nmin.insync.replicas=1\noffsets.topic.replication.factor=1",
        "transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1",
    ];
    Cluster::prepare(product, 1, &[&unreplicated, settings].concat())
}
