//! librdkafka clients that run through a round's faults, and note all that they are told.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant, SystemTime};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::history::{History, Outcome, Seen, Transaction, Value};
use super::topics::{self, Kind, PARTITIONS};
use crate::support::PATIENCE;

pub const PROCESSORS: i32 = 2;
/// A processor that waits longer for an answer starts anew.
const TIMEOUT: Duration = Duration::from_secs(8);
/// The variable for the consumers' `debug` setting, such as `cgrp,broker`.
const DEBUG: &str = "OTTLA_CHAOS_DEBUG";
/// No call that stays within the client takes as long.
const DEADLOCK: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);

/// Shared by its clients.
pub struct Topic {
    pub name: String,
    pub kind: Kind,
    pub bootstrap: String,
    pub history: Mutex<History>,
    pub stops_writing: AtomicBool,
    pub stops_reading: AtomicBool,
    /// For each consumer that librdkafka has let down, how. Its application starts another.
    pub restarts: Mutex<Vec<&'static str>>,
}

/// Leaves the call behind if it takes longer.
fn within<T: Send + 'static>(time: Duration, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = channel();
    spawn(move || sender.send(call()));
    result.recv_timeout(time).ok()
}

type Reader = BaseConsumer<Notices>;

struct Receipts(Arc<Topic>);

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Value>;

    /// An offset is negative if only the answer to a later batch has told the client that the record is stored.
    fn delivery(&self, result: &DeliveryResult<'_>, value: Box<Value>) {
        use rdkafka::Message;
        let told = result.as_ref().ok().filter(|message| message.offset() >= 0);
        let seen = told.map(|it| Seen { partition: it.partition(), offset: it.offset(), value: *value });
        self.0.history().receipts.extend(seen);
    }
}

#[derive(Default)]
struct Notices {
    has_rebalanced: AtomicBool,
    lacks_offsets: AtomicBool,
}

impl ClientContext for Notices {
    /// librdkafka does not repeat a failed OffsetFetch if its assignment has changed meanwhile, and reads no more.
    fn error(&self, _: KafkaError, reason: &str) {
        self.lacks_offsets.fetch_or(reason.starts_with("Failed to fetch committed offsets"), SeqCst);
    }

    fn log(&self, _: RDKafkaLogLevel, kind: &str, text: &str) {
        if std::env::var_os(DEBUG).is_some() {
            eprintln!("% {} {self:p} {kind} {text}", humantime::format_rfc3339_millis(SystemTime::now()));
        }
    }
}

impl ConsumerContext for Notices {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.has_rebalanced.store(true, SeqCst);
    }
}

impl Topic {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// It gives up on a silent broker sooner than it would by default.
    fn client(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", &*self.bootstrap),
            ("reconnect.backoff.max.ms", "500"),
            ("socket.timeout.ms", "4000"),
            ("socket.connection.setup.timeout.ms", "2000"),
            ("topic.metadata.refresh.interval.ms", "1000"),
            ("metadata.max.age.ms", "600000"),
            // librdkafka 2.16 can deadlock when it bootstraps again while it validates an offset.
            ("metadata.recovery.strategy", "none"),
        ];
        common.iter().chain(settings).map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn producer(self: &Arc<Self>, settings: &[(&str, &str)]) -> ThreadedProducer<Receipts> {
        let mut config = self.client(settings);
        config.set("enable.idempotence", "true").set("request.timeout.ms", "3000");
        config.create_with_context(Receipts(self.clone())).unwrap()
    }

    fn consumer(&self, group: &str, settings: &[(&str, &str)]) -> Arc<Reader> {
        let mut config = self.client(settings);
        config.set("group.id", group).set("auto.offset.reset", "earliest").set("check.crcs", "true");
        config.extend(std::env::var(DEBUG).map(|parts| ("debug".to_owned(), parts)));
        Arc::new(config.set_log_level(RDKafkaLogLevel::Debug).create_with_context(Notices::default()).unwrap())
    }

    /// For a call that needs no broker. librdkafka's threads can deadlock when a broker leaves the metadata.
    fn unless_deadlocked<T: Send + 'static>(
        &self,
        consumer: &Arc<Reader>,
        call: impl FnOnce(&Reader) -> T + Send + 'static,
    ) -> Option<T> {
        let consumer = consumer.clone();
        let result = within(DEADLOCK, move || call(&consumer));
        self.restarts.lock().unwrap().extend(result.is_none().then_some("consumers that deadlocked"));
        result
    }

    fn send(&self, producer: &ThreadedProducer<Receipts>, value: Value) -> KafkaResult<()> {
        let (key, payload) = (topics::key(value).to_string(), self.kind.payload(value));
        let headers = OwnedHeaders::new().insert(Header { key: "name", value: Some(&topics::name(value)) });
        let record = BaseRecord::<_, Vec<u8>, _>::with_opaque_to(&self.name, Box::new(value));
        let record = record.partition(topics::partition(value)).key(&key).headers(headers);
        producer.send(BaseRecord { payload: payload.as_ref(), ..record }).map_err(|(error, _)| error)
    }

    /// It never gives a record up.
    pub fn produce(self: &Arc<Self>, id: u32, codec: &str) {
        let producer = self.producer(&[("message.timeout.ms", "0"), ("compression.type", codec), ("linger.ms", "1")]);
        for number in (0..).take_while(|_| !self.stops_writing.load(SeqCst)) {
            let value = Value { producer: id, number };
            self.history().sent.insert(value);
            self.send(&producer, value).unwrap();
            sleep(Duration::from_millis(if number % 4 == 0 { 20 } else { 0 }));
        }
        producer.flush(PATIENCE).expect("a producer is stuck");
    }

    /// As a member of a group.
    pub fn consume(&self, group: &str, settings: &[(&str, &str)], mut note: impl FnMut(Seen)) {
        while !self.stops_reading.load(SeqCst) {
            let (consumer, mut run) = (self.consumer(group, settings), Vec::new());
            let mut poll = || {
                let polled = consumer.poll(POLL);
                if consumer.context().has_rebalanced.swap(false, SeqCst) {
                    self.history().runs.push(std::mem::take(&mut run));
                }
                let seen = polled.and_then(Result::ok).map(|message| self.kind.read(&message));
                run.extend(seen.inspect(|seen| note(*seen)));
            };
            let lacks_offsets = || consumer.context().lacks_offsets.load(SeqCst);
            consumer.subscribe(&[&self.name]).unwrap();
            while !self.stops_reading.load(SeqCst) && !lacks_offsets() {
                poll();
            }
            self.restarts.lock().unwrap().extend(lacks_offsets().then_some("consumers that gave up on their offsets"));
            if self.unless_deadlocked(&consumer, |it| it.assignment().is_ok()).is_some() {
                consumer.close_queue().unwrap();
                let started = Instant::now();
                while !consumer.closed() {
                    assert!(started.elapsed() < PATIENCE, "a member of {group} does not close");
                    poll();
                }
            }
            self.history().runs.push(run);
            spawn(move || drop(consumer));
        }
    }

    /// Reads its share of the partitions and writes to all, in transactions. After any failure it starts anew.
    pub fn process(self: &Arc<Self>, share: i32) {
        let (name, mut next) = (format!("processor-{share}"), Value { producer: 100 + share as u32, number: 0 });
        loop {
            let settings = [("transactional.id", &*name), ("transaction.timeout.ms", "10000"), ("linger.ms", "1")];
            let (producer, is_last) = (self.producer(&settings), self.stops_writing.load(SeqCst));
            // That ends what its predecessor has left open.
            match producer.init_transactions(if is_last { PATIENCE } else { TIMEOUT }) {
                ready if is_last => return ready.expect("a transactional id is stuck"),
                Err(_) => continue,
                Ok(()) => {}
            }
            let consumer = self.consumer(&name, &[("enable.auto.commit", "false"), ("fetch.wait.max.ms", "50")]);
            let own = (0..PARTITIONS).filter(|index| index % PROCESSORS == share);
            let own = self.offsets(own.map(|index| (index, Offset::Stored)));
            let rewind = || {
                let own = own.clone();
                self.unless_deadlocked(&consumer, move |it| it.assign(&own).unwrap()).is_some()
            };
            let mut goes_on = rewind();
            while goes_on && !self.stops_writing.load(SeqCst) {
                let mut transaction = Transaction { reads: Vec::new(), writes: Vec::new(), outcome: Outcome::Aborted };
                let (ended, outcome) =
                    (self.transact(&consumer, &producer, &mut next, &mut transaction), transaction.outcome);
                self.history().transactions.push(transaction);
                goes_on = match ended {
                    Ok(()) if outcome == Outcome::Committed => true,
                    // Now and then it abandons a transaction instead.
                    Ok(()) => fastrand::bool() && producer.abort_transaction(TIMEOUT).is_ok() && rewind(),
                    Err(_) => false,
                };
            }
            spawn(move || drop(consumer));
        }
    }

    fn offsets(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> TopicPartitionList {
        let map = offsets.map(|(index, offset)| ((self.name.clone(), index), offset)).collect();
        TopicPartitionList::from_topic_map(&map).unwrap()
    }

    /// Leaves one in twenty open. It reads after it has written, so that it would meet its own records.
    fn transact(
        &self,
        consumer: &Arc<Reader>,
        producer: &ThreadedProducer<Receipts>,
        next: &mut Value,
        transaction: &mut Transaction,
    ) -> KafkaResult<()> {
        producer.begin_transaction()?;
        for _ in 0..fastrand::u8(1..6) {
            next.number += 1;
            transaction.writes.push(*next);
            self.send(producer, *next)?;
        }
        producer.flush(TIMEOUT)?;
        sleep(POLL);
        for message in std::iter::from_fn(|| consumer.poll(Duration::ZERO)).take(200) {
            transaction.reads.push(self.kind.read(&message?));
        }
        if !transaction.reads.is_empty() {
            let offsets =
                self.offsets(transaction.reads.iter().map(|it| (it.partition, Offset::Offset(it.offset + 1))));
            let group = self.unless_deadlocked(consumer, |it| it.group_metadata().unwrap());
            let (producer, group) = (producer.clone(), group.ok_or(KafkaError::Canceled)?);
            // librdkafka ignores the timeout, for good, if the coordinator that it waits for has left the metadata.
            within(TIMEOUT, move || producer.send_offsets_to_transaction(&offsets, &group, TIMEOUT))
                .ok_or(KafkaError::Canceled)??;
        }
        if fastrand::u8(..20) > 0 {
            transaction.outcome = Outcome::Unknown;
            producer.commit_transaction(TIMEOUT)?;
            transaction.outcome = Outcome::Committed;
        }
        Ok(())
    }
}
