//! What many partitions cost.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest};

use crate::measure::{
    CPU_MS, Done, MEMORY, Mode, ONE_OFF, Plan, SCALE, TIME_MS, brokers, create_wide_topic, repeat, write_once,
};
use crate::report::{Report, cost, number, row};
use crate::support::batches;
use crate::support::cluster::Cluster;
use crate::support::process::Broker;
use crate::support::wire::{self, BY_NAME, Connection, fetch_request, produce_request};
use crate::usage::{anonymous_mb, millis, spent};

/// A record to each partition of a single node.
pub fn write_to_each(broker: &Broker, topic: &str, partitions: i32) {
    let batch = |index: i32| (index, batches::keyed([(index.to_string(), Some([7; 100]))]));
    write_once(&mut broker.connect(), produce_request(topic, (0..partitions).map(batch)));
}

/// The answer is decoded once. The others must equal it, or the client would take longer than the broker.
fn ask_for_metadata(client: &mut Connection, partitions: i32, end: Instant) -> Done {
    let frame = wire::encode(&MetadataRequest::default().with_topics(None), 12, 0);
    let mut ask = || client.stream.write_all(&frame).and_then(|()| client.next_frame()).unwrap();
    let first = ask();
    assert_eq!(wire::decode::<MetadataRequest>(first.clone(), 12).1.topics[0].partitions.len(), partitions as usize);
    repeat(end, || assert!(ask() == first))
}

pub fn many(plan: &Plan) -> Report {
    let measure = |product, count: i32| {
        let (mut cluster, name) = (brokers(product, 1, &[]).started(), format!("{} partitions", number(count.into())));
        rustix::fs::sync();
        let (creation, ()) = spent(&cluster.nodes, || create_wide_topic(&cluster, "t", count));
        let (writing, ()) = spent(&cluster.nodes, || {
            write_to_each(&cluster[1], "t", count);
            // What a broker does in the background counts too.
            sleep(Duration::from_secs(3));
        });
        let written = [
            (CPU_MS, writing.cpu * 1e3),
            (MEMORY, anonymous_mb(&cluster.nodes)),
            (cost("Open files"), cluster[1].open_files()),
        ];
        let mut client = cluster[1].connect();
        let metadata = plan.steadily(&cluster.nodes, false, |end| ask_for_metadata(&mut client, count, end));
        write_to_each(&cluster[1], "t", count);
        cluster[1].kill();
        let restart = millis(|| {
            cluster[1].restart();
            write_to_each(&cluster[1], "t", count);
        });
        [
            row(ONE_OFF, format!("create {name}"), [(TIME_MS, creation.time * 1e3), (CPU_MS, creation.cpu * 1e3)]),
            row(ONE_OFF, format!("write once to each of {name}"), written),
            row(ONE_OFF, format!("{name} all writable after kill -9 and launch"), [(TIME_MS, restart)]),
            row(SCALE, format!("Metadata for {name} (requests)"), metadata),
        ]
    };
    plan.compare(|product| [1000, 10_000].into_iter().flat_map(|count| measure(product, count)).collect())
}

/// A consumer of all of a topic, in which one partition after the other gets a record.
struct Listener {
    producer: Connection,
    consumer: Connection,
    topic: String,
    offsets: Vec<i64>,
    /// With a session, only the partition that has changed.
    request: FetchRequest,
    turn: usize,
}

impl Listener {
    fn new(cluster: &Cluster, count: i32, has_session: bool) -> Listener {
        let (topic, mut consumer) = (format!("t-{count}-{has_session}"), cluster[1].connect());
        create_wide_topic(cluster, &topic, count);
        write_to_each(&cluster[1], &topic, count);
        let mut request = fetch_request(&topic, (0..count).map(|index| (index, 1)), 1 << 20);
        if has_session {
            let id = consumer.call(&request.clone().with_session_epoch(0), BY_NAME).session_id;
            assert_ne!(id, 0);
            request = request.with_session_id(id).with_session_epoch(1);
            request.topics[0].partitions.truncate(1);
        }
        let (request, offsets) = (request.with_max_wait_ms(30_000), vec![1; count as usize]);
        Listener { producer: cluster[1].connect(), consumer, topic, offsets, request, turn: 0 }
    }

    fn deliver(&mut self, batch: &bytes::Bytes) {
        let Listener { producer, consumer, topic, offsets, request, turn } = self;
        *turn = (*turn + 1) % offsets.len();
        consumer.send(request, BY_NAME).unwrap();
        producer.send(&produce_request(topic, [(*turn as i32, batch.clone())]), BY_NAME).unwrap();
        let answer = consumer.receive::<FetchRequest>(BY_NAME).unwrap().1;
        let data = answer.responses[0].partitions.iter().find(|it| it.partition_index == *turn as i32).unwrap();
        assert_eq!(batches::offsets(data.records.as_ref().unwrap()), offsets[*turn]..offsets[*turn] + 1);
        assert_eq!(
            producer.receive::<ProduceRequest>(BY_NAME).unwrap().1.responses[0].partition_responses[0].error_code,
            0
        );
        offsets[*turn] += 1;
        let has_session = request.session_id != 0;
        let wanted = &mut request.topics[0].partitions[if has_session { 0 } else { *turn }];
        (wanted.partition, wanted.fetch_offset) = (*turn as i32, offsets[*turn]);
        request.session_epoch += i32::from(has_session);
    }
}

/// Java and franz-go fetch with a session, and librdkafka without.
pub fn mostly_idle(plan: &Plan) -> Report {
    plan.compare(|product| {
        let (cluster, batch) =
            (brokers(product, 1, &[Mode::PageCache.setting()]).started(), batches::batch([[7; 100]]));
        let cases = [(100, true), (1000, true), (100, false), (1000, false)].map(|(count, has_session)| {
            let mut listener = Listener::new(&cluster, count, has_session);
            let cells = plan.steadily(&cluster.nodes, count > 100, |end| repeat(end, || listener.deliver(&batch)));
            let session = if has_session { "with" } else { "without" };
            row(SCALE, format!("{} mostly idle partitions, {session} a session (records)", number(count.into())), cells)
        });
        cases.into()
    })
}

pub fn idle_cluster(plan: &Plan) -> Report {
    plan.compare(|product| {
        let cluster = brokers(product, 3, &[]).started();
        let cases = [("few", 100, "100"), ("many", 900, "1,000")].map(|(topic, added, total)| {
            create_wide_topic(&cluster, topic, added);
            cluster.settle();
            plan.warm(&cluster.nodes[..1], |time| spent(&[], || sleep(time)).0.time);
            let cells =
                plan.medians(|| vec![(CPU_MS, spent(&cluster.nodes, || sleep(Duration::from_secs(1))).0.cpu * 1e3)]);
            row(ONE_OFF, format!("an idle second of three nodes with {total} partitions"), cells)
        });
        cases.into()
    })
}
