//! Runs the tests, each in a process of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{iter, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::suite::{Brokers, Outcome, Stage, Suite, Test};
use crate::support::process::Product;

/// Keeps the output of each try that did not pass, with that of its brokers.
pub const OUTPUT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/suites");
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
/// For each product. Most tests do little but wait.
const AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub struct Verdict {
    pub outcome: Outcome,
    pub is_second_try: bool,
}

/// By the test's id.
pub type Results = BTreeMap<String, Verdict>;

/// The products run a stage side by side. The suites take turns: two clusters of Kafka starve each other on two cores.
pub fn all<const N: usize>(suites: &[Suite], products: [Option<Product>; N]) -> [Results; N] {
    let runs = products.map(|product| product.map(Run::new));
    for suite in suites {
        for stage in suite.stages.iter().filter(|stage| !stage.tests.is_empty()) {
            thread::scope(|scope| {
                runs.iter().flatten().for_each(|run| drop(scope.spawn(|| run.first_tries(suite, stage))));
            });
            runs.iter().flatten().for_each(|run| run.second_tries(suite, stage));
        }
    }
    runs.map(|run| run.map(|run| run.results.into_inner()).unwrap_or_default())
}

struct Run {
    product: Product,
    directory: PathBuf,
    results: Mutex<Results>,
}

impl Run {
    fn new(product: Product) -> Run {
        let directory = Path::new(OUTPUT).join(format!("{product:?}").to_lowercase());
        let _ = fs::remove_dir_all(&directory);
        Run { product, directory, results: Mutex::default() }
    }

    fn first_tries(&self, suite: &Suite, stage: &Stage) {
        let (brokers, queue) = ((stage.start)(self.product), Mutex::new(stage.tests.iter()));
        let work =
            || iter::from_fn(|| queue.lock().next()).for_each(|test| self.try_test(suite, test, &brokers, false));
        thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    }

    /// With the machine to themselves, and new brokers: a pattern would match the topics of the first try.
    fn second_tries(&self, suite: &Suite, stage: &Stage) {
        let mut brokers = None;
        for test in stage.tests.iter().filter(|test| self.results.lock()[&test.id].outcome == Outcome::Failed) {
            self.try_test(suite, test, brokers.get_or_insert_with(|| (stage.start)(self.product)), true);
        }
    }

    fn try_test(&self, suite: &Suite, test: &Test, brokers: &Brokers, is_second_try: bool) {
        let again = if is_second_try { "-again" } else { "" };
        let (path, started) = (self.directory.join(format!("{}{again}.log", test.id)), Instant::now());
        let ended_well = execute((test.command)().envs(brokers.variables.iter().cloned()), &path);
        let output = fs::read(&path).unwrap();
        let outcome = if ended_well { (suite.judge)(&String::from_utf8_lossy(&output)) } else { Outcome::Failed };
        match outcome {
            Outcome::Passed => fs::remove_file(&path).unwrap(),
            Outcome::Skipped => {}
            Outcome::Failed => {
                let logs: Vec<String> = brokers.cluster.nodes.iter().map(|node| node.log()).collect();
                fs::write(path.with_extension("brokers"), logs.join("\n")).unwrap();
            }
        }
        println!("{:?}: {}{again}: {outcome:?} in {} s", self.product, test.id, started.elapsed().as_secs());
        self.results.lock().insert(test.id.clone(), Verdict { outcome, is_second_try });
    }
}

/// Whether it succeeded in time.
fn execute(command: &mut Command, output: &Path) -> bool {
    fs::create_dir_all(output.parent().unwrap()).unwrap();
    let file = File::create(output).unwrap();
    command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
    let (mut child, started) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && started.elapsed() < TIME_LIMIT {
        thread::sleep(Duration::from_millis(100));
    }
    // The whole group, because a test that fails leaves its Java clients behind.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait().unwrap().success()
}
