//! Real clients against Apache Kafka and Ottla. `tests/compat/clients/README.md` describes their drivers.
//!
//! `MATRIX_CLIENTS`, `MATRIX_FEATURES`, `MATRIX_PRODUCTS` and `MATRIX_NODES` each choose a part of the run, as in
//! `MATRIX_CLIENTS=sarama,kcat MATRIX_FEATURES=gzip MATRIX_PRODUCTS=Ottla MATRIX_NODES=3`.

mod admin;
mod clients;
mod deployment;
mod driver;
mod failover;
mod feature;
mod groups;
mod librdkafka;
mod records;
mod report;
mod stored;
mod transactions;
mod trial;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use crate::support::process::Product;
use clients::{CLIENTS, Client};
use deployment::Deployment;
use driver::Driver;
use feature::Feature;
use report::{Cell, Report};
use trial::Trial;

const CHOICES: [&str; 4] = ["MATRIX_CLIENTS", "MATRIX_FEATURES", "MATRIX_PRODUCTS", "MATRIX_NODES"];

#[test]
#[ignore = "needs kcat, go, java, mvn, npm and python3: make compat"]
fn whole() {
    let report = run(&[(Product::Kafka, 1), (Product::Kafka, 3), (Product::Ottla, 1), (Product::Ottla, 3)]);
    if CHOICES.iter().all(|variable| std::env::var_os(variable).is_none()) {
        crate::page::write("client matrix", &report.page());
    }
    report.assert_green();
}

#[test]
#[ignore = "needs kcat, go, java, mvn, npm and python3"]
fn quick() {
    run(&[(Product::Ottla, 1)]).assert_green();
}

fn is_chosen(variable: &str, name: &str) -> bool {
    std::env::var(variable).map_or(true, |names| names.split(',').any(|it| it.eq_ignore_ascii_case(name)))
}

fn run(setups: &[(Product, usize)]) -> Report {
    // Two runs would share the installation and the drivers' logs.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let [by_client, by_feature, by_product, by_nodes] = CHOICES;
    let clients = Vec::from_iter(CLIENTS.iter().filter(|it| is_chosen(by_client, it.name)));
    let features = Vec::from_iter(Feature::ALL.into_iter().filter(|it| is_chosen(by_feature, &it.name())));
    clients.iter().for_each(|client| client.program.install());
    let mut report = Report::new(clients.iter().map(|&client| (client, Driver::start(client).version())).collect());
    for &(product, nodes) in setups {
        if is_chosen(by_product, &format!("{product:?}")) && is_chosen(by_nodes, &nodes.to_string()) {
            let started = Instant::now();
            report.cells.extend(run_on(Deployment::start(product, nodes), &clients, &features));
            println!("{product:?} on {nodes}: {:.0?}", started.elapsed());
        }
    }
    println!("{}", report.page());
    report
}

/// The clients work side by side, each through its features in turn.
fn run_on(mut deployment: Deployment, clients: &[&'static Client], features: &[Feature]) -> Vec<Cell> {
    let (product, nodes) = (deployment.product(), deployment.cluster.nodes.len());
    let cell = |client, feature, failure| Cell { product, nodes, client, feature, failure };
    let rows = side_by_side(clients.to_vec(), |client| {
        let mut driver = Driver::start(client);
        let features = features.iter().filter(|&&it| it != Feature::Failover && client.has(it));
        Vec::from_iter(features.map(|&feature| {
            let started = Instant::now();
            let failure = attempt(|| check(Trial::new(&deployment, &mut driver, feature))).err();
            let outcome = if failure.is_some() { "fails" } else { "passes" };
            println!(
                "{product:?} on {nodes}: {} {outcome} {} in {:.1?}",
                client.name,
                feature.name(),
                started.elapsed()
            );
            if failure.is_some() {
                driver = Driver::start(client);
            }
            cell(client, feature, failure)
        }))
    });
    let mut cells = Vec::from_iter(rows.into_iter().flatten());
    if nodes > 1 && features.contains(&Feature::Failover) {
        let outcomes = clients.iter().zip(failover::check(&mut deployment, clients));
        cells.extend(outcomes.map(|(client, outcome)| cell(client, Feature::Failover, outcome.err())));
    }
    if cells.iter().any(Cell::is_wrong) {
        deployment.keep_logs();
    }
    cells
}

fn check(trial: Trial) {
    match trial.feature {
        Feature::Records => records::round_trip(trial),
        Feature::Codec(codec) => records::compressed(trial, codec),
        Feature::Headers => records::headers(trial),
        Feature::Idempotence => records::idempotence(trial),
        Feature::TimeLookup => records::time_lookup(trial),
        Feature::Assignor(name) => groups::classic(trial, name),
        Feature::Kip848(name) => groups::kip_848(trial, name),
        Feature::Transactions => transactions::commit_and_abort(trial),
        Feature::ExactlyOnce => transactions::relay(trial),
        Feature::Admin => admin::manage_a_topic(trial),
        Feature::Sasl(mechanism) => records::secured(trial, mechanism),
        Feature::Failover => unreachable!("all clients go through it together"),
    }
}

/// A failed assertion fails only its cell.
fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"it panicked").to_string(),
    })
}

fn side_by_side<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
