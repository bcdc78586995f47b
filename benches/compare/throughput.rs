//! Runs fresh brokers through the phases of a workload.

use crate::load::Workload;
use crate::measure::{Mode, Plan, RATE, brokers, delete_topic, figures};
use crate::report::{Figure, Report, Row, row};
use crate::support::certificates::Authority;
use crate::support::process::Product;
use crate::usage::reclaim_memory;

fn measure_one(product: Product, mode: Mode, workload: &Workload, plan: &Plan) -> Row {
    let (mut cluster, authority) = (brokers(product, workload.nodes, &[mode.setting()]), Authority::new());
    for node in cluster.nodes.iter_mut().filter(|_| workload.has_tls()) {
        let listener =
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT\ninter.broker.listener.name=PLAINTEXT";
        node.configure(&[listener, &authority.equip(node.home.path(), "node", &[&node.address])]);
        node.access.tls = authority.client(None);
    }
    let (cluster, mut topics) = (cluster.started(), (0..).map(|number| format!("load-{number}")));
    let mut phase = |time, is_measured: bool| {
        let topic = topics.next().unwrap();
        let run = workload.prepare(&cluster, &topic);
        is_measured.then(|| reclaim_memory(&cluster[1], workload.written_bytes()));
        let figures = figures(&cluster.nodes, || run(time));
        delete_topic(&cluster, &topic);
        figures
    };
    plan.warm(&cluster.nodes, |time| phase(time, false).0);
    row(mode.title(), workload.title(), plan.medians(|| phase(plan.phase, true).1))
}

pub fn measure(workload: &Workload, plan: &Plan) -> Report {
    let mut report = Report::default();
    for &mode in &plan.modes {
        report.merge(plan.compare(|product| vec![measure_one(product, mode, workload, plan)]));
    }
    let rate = |mode: Mode| report.find(mode.title(), &workload.title(), RATE.name).cloned();
    if let (Some(Figure { other: other @ Some(_), .. }), Some(synced)) = (rate(Mode::PageCache), rate(Mode::Disk)) {
        let table = "Each with its defaults: Ottla syncs, Kafka does not".to_owned();
        report.figures.push(Figure { table, other, ..synced });
    }
    report
}
