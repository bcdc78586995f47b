//! The tests of franz-go's `kgo` package. Those of groups and transactions try KIP-848 too, with no switch.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use super::suite::{Brokers, Outcome, Stage, Suite, Test, install, launch, program, single_node};
use crate::support::process::{APACHE_KAFKA, Product, files_in, free_addresses};

const NAME: &str = "franz-go";
const VERSION: &str = "1.22.3";

pub fn suite() -> Suite {
    let package = install(NAME, VERSION).join("pkg/kgo");
    let function = Regex::new(r"(?ms)^func (Test\w+)\(.*?^\}").unwrap();
    let (mut tests, mut left_out) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for file in files_in(&package).iter().filter(|path| path.to_string_lossy().ends_with("_test.go")) {
        for found in function.captures_iter(&fs::read_to_string(file).unwrap()) {
            match why_left_out(&found[1], &found[0]) {
                Some(reason) => left_out.entry(reason).or_default().push(found[1].to_owned()),
                None => tests.push(test(&package, &found[1])),
            }
        }
    }
    Suite { name: NAME.to_owned(), version: VERSION, stages: vec![Stage { start, tests }], left_out, judge }
}

/// A test is run only if it takes its addresses from us: several of the others dial ports of their own choice.
fn why_left_out(name: &str, source: &str) -> Option<&'static str> {
    if name.contains("Share") {
        Some("test share groups")
    } else if source.contains("oauthSeeds") {
        Some("need unsigned OAuth tokens")
    } else if source.contains("newTestClient(") || source.contains("scramSeeds") {
        None
    } else {
        Some("bring their own server, or need none")
    }
}

fn test(package: &Path, name: &str) -> Test {
    let (package, pattern) = (package.to_owned(), format!("^{name}$"));
    // It looks for KIP-848 before the helpers have asked the broker, so alone it finds it only in a second round.
    let rounds = if name == "TestGroupSimple" { "-test.count=2" } else { "-test.count=1" };
    let command = move || {
        let mut command = program(&package, "kgo.test");
        command
            .args(["-test.v", rounds, "-test.run", &pattern])
            .env("KGO_TEST_RF", "1")
            .env("KGO_TEST_RECORDS", "20000");
        command
    };
    Test { id: format!("{NAME}/{name}"), command: Box::new(command) }
}

/// A test that skipped a part has not passed. The chains of consumers skip their checks after a stale commit.
fn judge(output: &str) -> Outcome {
    let mut skipped = output.split("--- SKIP: ").skip(1).filter_map(|rest| rest.split(' ').next());
    if skipped.any(|name| !output.contains(&format!("--- PASS: {name} "))) || output.contains("skipping validation") {
        Outcome::Skipped
    } else if output.contains("--- PASS") {
        Outcome::Passed
    } else {
        Outcome::Failed
    }
}

/// One node, with a second listener for SCRAM.
fn start(product: Product) -> Brokers {
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let jaas = format!("listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config={module}");
    let protocols =
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT";
    let cluster = single_node(product, &[protocols, "sasl.enabled.mechanisms=SCRAM-SHA-256", &jaas]);
    let (plain, controller, [scram]) = (cluster.bootstrap(), &cluster.voters[0], free_addresses());
    cluster[1]
        .configure(&[&format!("listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{scram},CONTROLLER://{controller}")]);
    let cluster = launch(cluster);

    let mut add_user = Command::new(APACHE_KAFKA);
    add_user.args(["configs", "--bootstrap-server", &plain, "--alter", "--user", "alice"]);
    let output = add_user.args(["--add-config", "SCRAM-SHA-256=[password=secret]"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let login = "alice:secret".to_owned();
    Brokers {
        cluster,
        variables: vec![("KGO_SEEDS", plain), ("KGO_TEST_SCRAM_SEEDS", scram), ("KGO_TEST_SCRAM", login)],
    }
}
