//! How fast a log is compacted.

use std::time::Instant;

use kafka_protocol::messages::DescribeLogDirsRequest;

use crate::measure::{Plan, median};
use crate::report::{Report, gain, row};
use crate::support::batches::{keyed, keyed_at, now_ms};
use crate::support::eventually;
use crate::support::process::{Broker, Product};
use crate::support::wire::alter_topic_request;

const KEYS: usize = 500_000;
const ROUNDS: usize = 8;
const BATCH: usize = 1000;

pub fn measure(plan: &Plan) -> Report {
    plan.compare(|product| {
        vec![row("Compaction", "500,000 keys", [(gain("MiB of new log a second"), rate(product, plan))])]
    })
}

/// The median MiB of dirty log a second, from the change of `cleanup.policy` until the log has shrunk. The first run
/// warms the JVM up.
fn rate(product: Product, plan: &Plan) -> f64 {
    let broker = Broker::prepare(product, &["log.cleaner.backoff.ms=20", "log.initial.task.delay.ms=0"]).started();
    let (client, mut keys) = (&mut broker.connect(), Vec::from_iter(0..KEYS));
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    let batches: Vec<_> = keys
        .chunks(BATCH)
        .map(|keys| keyed(keys.iter().map(|key| (format!("key-{key:08}"), Some([7; 100])))))
        .collect();
    let mut phase = |number| {
        let topic = format!("compacted-{number}");
        client.create_topic(&topic, 1, &[("segment.ms", "600000")]);
        batches
            .iter()
            .cycle()
            .take(ROUNDS * batches.len())
            .for_each(|batch| _ = client.append(&topic, 0, batch.clone()));
        // Its time closes the segment.
        client.append(&topic, 0, keyed_at([(now_ms() + 1_200_000, "last", Some("x"))]));
        let dirty = ROUNDS * batches.iter().map(|batch| batch.len()).sum::<usize>();
        std::thread::sleep(std::time::Duration::from_secs(1));
        rustix::fs::sync();
        let started = Instant::now();
        client.call(&alter_topic_request(&topic, "cleanup.policy", 0, "compact"), 1);
        eventually("it has shrunk", || {
            let topics = client.call(&DescribeLogDirsRequest::default().with_topics(None), 4).results.remove(0).topics;
            topics.iter().find(|it| **it.name == *topic && it.partitions[0].partition_size < dirty as i64 / 4).map(drop)
        });
        let rate = dirty as f64 / f64::from(1 << 20) / started.elapsed().as_secs_f64();
        client.delete_topic(&topic);
        rate
    };
    median(&(0..=plan.phases).map(&mut phase).collect::<Vec<_>>()[1..], |rate| *rate)
}
