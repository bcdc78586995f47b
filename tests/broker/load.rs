//! An idempotent librdkafka producer that runs through faults, and the check of what it was told.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::support::{PATIENCE, eventually};

pub const TOPIC: &str = "load";
pub const PARTITIONS: i64 = 4;
/// So that the load crosses segment rolls and checkpoints.
pub const SETTINGS: [&str; 2] = ["log.segment.bytes=1048576", "log.journal.bytes=2000000"];

/// Partition 0 has records large enough to sync their own segment; the others go through the journal.
pub fn value(number: i64) -> Vec<u8> {
    let size = if number % (100 * PARTITIONS) == 0 { 300_000 } else { 100 + number as usize % 7 * 200 };
    number.to_be_bytes().repeat(size / 8)
}

#[derive(Default)]
struct Shared {
    /// The reported offset, by partition and number. It is negative if only the answer to a later batch told the client
    /// that the record was stored.
    records: Mutex<BTreeMap<(i32, i64), i64>>,
    failures: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

struct Deliveries(Arc<Shared>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        match result {
            Ok(message) => {
                _ = self.0.records.lock().unwrap().insert((message.partition(), number as i64), message.offset())
            }
            Err((error, _)) => self.0.failures.lock().unwrap().push(error.to_string()),
        }
    }
}

pub struct Load {
    shared: Arc<Shared>,
    producing: Option<JoinHandle<i64>>,
}

impl Load {
    /// It rests for `pause` after each round of the partitions.
    pub fn start(mut config: ClientConfig, pause: Duration) -> Load {
        let shared = Arc::new(Shared::default());
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "0")
            .set("batch.num.messages", "20")
            .set("queue.buffering.max.messages", "500");
        let producer: ThreadedProducer<_> = config.create_with_context(Deliveries(shared.clone())).unwrap();
        let producing = std::thread::spawn(move || {
            let mut number = 0;
            while !producer.context().0.is_over.load(SeqCst) {
                let (value, partition) = (value(number), (number % PARTITIONS) as i32);
                match producer.send(
                    BaseRecord::<(), _, _>::with_opaque_to(TOPIC, number as usize).partition(partition).payload(&value),
                ) {
                    Ok(()) => number += 1,
                    Err(_queue_is_full) => std::thread::sleep(Duration::from_millis(1)),
                }
                if partition == 0 {
                    std::thread::sleep(pause);
                }
            }
            producer.flush(PATIENCE).map(|()| number).unwrap()
        });
        Load { shared, producing: Some(producing) }
    }

    /// Waits until each partition has acknowledged this many more records.
    #[track_caller]
    pub fn advance(&self, records: i64) {
        let end = |partition| {
            self.shared
                .records
                .lock()
                .unwrap()
                .range((partition, 0)..(partition + 1, 0))
                .next_back()
                .map_or(0, |((_, number), _)| number / PARTITIONS)
        };
        for (partition, before) in
            (0..PARTITIONS as i32).map(|partition| (partition, end(partition))).collect::<Vec<_>>()
        {
            eventually(&format!("partition {partition} goes on from offset {before}"), || {
                assert_eq!(self.shared.failures.lock().unwrap().first(), None);
                (end(partition) >= before + records).then_some(())
            });
        }
    }

    /// Stops, checks that each record was acknowledged and is stored once and in order, and returns their number.
    pub fn check(mut self, mut stored: impl FnMut(i32) -> Vec<Bytes>) -> i64 {
        self.shared.is_over.store(true, SeqCst);
        let sent = self.producing.take().unwrap().join().unwrap();
        assert_eq!(self.shared.failures.lock().unwrap().first(), None);
        let records = self.shared.records.lock().unwrap();
        assert_eq!(records.len() as i64, sent);
        assert!(records.iter().all(|(&(_, number), &offset)| offset < 0 || offset == number / PARTITIONS));
        for partition in 0..PARTITIONS {
            let expected = (partition..sent).step_by(PARTITIONS as usize).map(value);
            assert!(stored(partition as i32).into_iter().eq(expected), "partition {partition} differs");
        }
        sent
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
    }
}
