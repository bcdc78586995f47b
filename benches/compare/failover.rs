//! How long three nodes take no writes after a fault, as seen by a client that retries at once.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::Request;

use crate::measure::{Plan, create_wide_topic, median};
use crate::report::{Report, cost, row};
use crate::support::cluster::Cluster;
use crate::support::process::Product;
use crate::support::wire::{BY_NAME, Connection, metadata_request, produce_request};
use crate::support::{batches, eventually};

const TOPIC: &str = "failover";
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    /// SIGTERM and a restart, of each node in turn.
    Roll,
}

struct Case {
    name: &'static str,
    fault: Fault,
    hits_controller: bool,
    partitions: i32,
}

const BROKER: Case = Case { name: "kill -9 on a broker", fault: Fault::Kill, hits_controller: false, partitions: 30 };

fn measure(cases: &[Case], plan: &Plan) -> Report {
    let mut report = Report::default();
    for case in cases {
        report.merge(plan.compare(|product| {
            let pause = (cost("Longest pause of any partition, ms"), longest_pause(product, case, plan));
            vec![row("Failover, each with its defaults", case.name, [pause])]
        }));
    }
    report
}

pub fn few_partitions(plan: &Plan) -> Report {
    let cases = [
        BROKER,
        Case { name: "kill -9 on the controller", hits_controller: true, ..BROKER },
        Case { name: "freeze of a broker", fault: Fault::Freeze, ..BROKER },
        Case { name: "freeze of the controller", fault: Fault::Freeze, hits_controller: true, ..BROKER },
        Case { name: "rolling restart", fault: Fault::Roll, ..BROKER },
    ];
    measure(&cases, plan)
}

pub fn many_partitions(plan: &Plan) -> Report {
    let cases = [
        Case { name: "kill -9 on a broker, 10,000 partitions", partitions: 10_000, ..BROKER },
        Case {
            name: "kill -9 on the controller, 10,000 partitions",
            partitions: 10_000,
            hits_controller: true,
            ..BROKER
        },
    ];
    measure(&cases, plan)
}

/// Writes one record to every partition that one node leads, again and again.
struct Prober<'a> {
    id: i32,
    address: &'a str,
    connection: Option<Connection>,
    timeout: Duration,
}

/// For each partition: when its last acknowledged write was sent and answered, and its longest time without an answer.
type Progress = Mutex<Vec<(Instant, Instant, Duration)>>;

impl Prober<'_> {
    fn call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        let mut connection =
            self.connection.take().or_else(|| Connection::open(self.address, &Default::default()).ok())?;
        connection.stream.set_read_timeout(Some(self.timeout)).unwrap();
        connection.try_call(request, BY_NAME).ok().inspect(|_| self.connection = Some(connection))
    }

    fn probe(&mut self, progress: &Progress) -> Option<()> {
        let partitions = self.call(&metadata_request(&[TOPIC], false))?.topics.remove(0).partitions;
        let (batch, sent) = (batches::batch(["x"]), Instant::now());
        let led = partitions.iter().filter(|it| it.leader_id == self.id).map(|it| (it.partition_index, batch.clone()));
        let request = produce_request(TOPIC, led);
        let answers = self
            .call(Some(&request).filter(|it| !it.topic_data[0].partition_data.is_empty())?)?
            .responses
            .remove(0)
            .partition_responses;
        let (mut progress, now) = (progress.lock().unwrap(), Instant::now());
        for answer in answers.iter().filter(|answer| answer.error_code == 0) {
            let (last_sent, answered, longest) = &mut progress[answer.index as usize];
            (*last_sent, *longest, *answered) = (sent, (*longest).max(now - *answered), now);
        }
        Some(())
    }
}

/// The median, in milliseconds, of the longest time between two acknowledgements of one partition.
fn longest_pause(product: Product, case: &Case, plan: &Plan) -> f64 {
    // A roll also waits for leadership to come back, which Kafka would not start for five minutes.
    let mut cluster = Cluster::prepare(product, 3, &["leader.imbalance.check.interval.seconds=5"]).started();
    create_wide_topic(&cluster, TOPIC, case.partitions);
    let addresses: BTreeMap<i32, String> = cluster.ids().map(|id| (id, cluster[id].address.clone())).collect();
    let progress = Mutex::new(vec![(Instant::now(), Instant::now(), Duration::ZERO); case.partitions as usize]);
    let all_take_writes = || {
        let since = Instant::now();
        eventually("every partition takes writes", || {
            progress.lock().unwrap().iter().all(|(sent, ..)| *sent > since).then_some(())
        });
    };
    let recover = |cluster: &mut Cluster| {
        cluster.restart_all();
        cluster.agree("the preferred replicas lead", &metadata_request(&[TOPIC], false), |metadata| {
            sleep(Duration::from_millis(100));
            metadata.topics[0].partitions.iter().all(|it| it.leader_id == it.replica_nodes[0])
        });
        all_take_writes();
    };
    let is_over = AtomicBool::new(false);
    let pauses: Vec<f64> = std::thread::scope(|scope| {
        for (&id, address) in &addresses {
            let (progress, is_over) = (&progress, &is_over);
            scope.spawn(move || {
                let mut prober = Prober { id, address, connection: None, timeout: Duration::from_secs(30) };
                while !is_over.load(SeqCst) {
                    let started = Instant::now();
                    prober.probe(progress);
                    // With many partitions, the probes must not take the whole machine.
                    sleep(started.elapsed().clamp(RETRY_PAUSE, RETRY_PAUSE * (1 + case.partitions as u32 / 1000)));
                }
            });
        }
        let phase = |_| {
            recover(&mut cluster);
            sleep(Duration::from_secs(2));
            let controller = cluster.quorum().0;
            let victim = if case.hits_controller { controller } else { controller % 3 + 1 };
            progress.lock().unwrap().iter_mut().for_each(|(.., longest)| *longest = Duration::ZERO);
            match case.fault {
                Fault::Kill => cluster[victim].kill(),
                Fault::Freeze => cluster[victim].freeze(),
                Fault::Roll => cluster.ids().for_each(|id| {
                    cluster[id].stop();
                    recover(&mut cluster);
                }),
            }
            all_take_writes();
            let pause = progress.lock().unwrap().iter().map(|(.., longest)| *longest).max().unwrap();
            eprintln!("  {product:?}: {pause:.0?}");
            if let Fault::Freeze = case.fault {
                cluster[victim].thaw();
            }
            pause.as_secs_f64() * 1e3
        };
        let pauses = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (0..plan.phases).map(phase).collect()));
        is_over.store(true, SeqCst);
        pauses.unwrap()
    });
    median(&pauses, |pause| *pause)
}
