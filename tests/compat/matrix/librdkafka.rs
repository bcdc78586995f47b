//! The driver of the librdkafka that the tests link.

use std::collections::HashMap;
use std::error::Error;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::{Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic};
use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::driver::Record;
use crate::support::PATIENCE;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;
type Settings = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    r#do: String,
    settings: Settings,
    producer: Settings,
    name: String,
    topic: String,
    to: String,
    records: Vec<Record>,
    count: usize,
    replicas: i32,
    timestamp: i64,
    key: String,
    value: String,
    commit: bool,
}

#[derive(Clone)]
struct Output(Arc<Mutex<PipeWriter>>);

impl Output {
    fn say(&self, line: Value) {
        // The runner stops listening once a cell has failed.
        let _ = self.0.lock().write_all(format!("{line}\n").as_bytes());
    }
}

struct Librdkafka {
    output: Output,
    producer: Option<FutureProducer>,
    admin: Option<AdminClient<DefaultClientContext>>,
    /// Each leaves its group when its sender is dropped.
    consumers: HashMap<String, (Sender<()>, JoinHandle<()>)>,
}

pub fn serve(input: PipeReader, output: PipeWriter) {
    let output = Output(Arc::new(Mutex::new(output)));
    let mut driver = Librdkafka { output: output.clone(), producer: None, admin: None, consumers: HashMap::new() };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for line in BufReader::new(input).lines() {
        output.say(match runtime.block_on(driver.handle(serde_json::from_str(&line.unwrap()).unwrap())) {
            Ok(answer) => json!({"ok": answer}),
            Err(error) => json!({"error": error.to_string()}),
        });
    }
}

fn config(settings: &Settings) -> ClientConfig {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    settings.iter().map(|(key, value)| (key.clone(), text(value))).collect()
}

fn open_producer(settings: &Settings) -> Result<FutureProducer> {
    let producer: FutureProducer = config(settings).create()?;
    if settings.contains_key("transactional.id") {
        producer.init_transactions(PATIENCE)?;
    }
    Ok(producer)
}

async fn send(producer: &FutureProducer, topic: &str, records: &[Record]) -> Result {
    let deliveries = Vec::from_iter(records.iter().map(|it| {
        let headers = it.headers.iter().map(|(key, value)| Header { key, value: Some(value) });
        let record = FutureRecord {
            topic,
            partition: Some(it.partition),
            key: it.key.as_ref(),
            payload: it.value.as_ref(),
            timestamp: Some(it.timestamp),
            headers: Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)),
        };
        producer.send_result(record).map_err(|(error, _)| error)
    }));
    for delivery in deliveries {
        delivery?.await?.map_err(|(error, _)| error)?;
    }
    Ok(())
}

fn end(producer: &FutureProducer, commit: bool) -> Result {
    Ok(if commit { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }?)
}

fn subscribe(request: &Request) -> Result<BaseConsumer> {
    let consumer: BaseConsumer = config(&request.settings).create()?;
    consumer.subscribe(&[&request.topic])?;
    Ok(consumer)
}

/// librdkafka recovers from errors by itself.
fn poll(consumer: &BaseConsumer) -> Option<Record> {
    let message = consumer.poll(Duration::from_millis(100))?.ok()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let headers = message.headers().into_iter().flat_map(Headers::iter);
    Some(Record {
        partition: message.partition(),
        offset: message.offset(),
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
        key: message.key().map(text),
        value: message.payload().map(text),
        headers: headers.map(|it| (it.key.to_owned(), text(it.value.unwrap_or_default()))).collect(),
    })
}

async fn relay(request: &Request) -> Result {
    let (producer, consumer) = (open_producer(&request.producer)?, subscribe(request)?);
    let records = Vec::from_iter(std::iter::repeat_with(|| poll(&consumer)).flatten().take(request.count));
    producer.begin_transaction()?;
    send(&producer, &request.to, &records).await?;
    let group = consumer.group_metadata().ok_or("it has no group")?;
    producer.send_offsets_to_transaction(&consumer.position()?, &group, PATIENCE)?;
    end(&producer, request.commit)
}

fn offset_at(request: &Request) -> Result<Option<i64>> {
    let (consumer, mut times): (BaseConsumer, _) = (config(&request.settings).create()?, TopicPartitionList::new());
    times.add_partition_offset(&request.topic, 0, Offset::Offset(request.timestamp))?;
    Ok(consumer.offsets_for_times(times, PATIENCE)?.elements()[0].offset().to_raw())
}

async fn administer(admin: &AdminClient<DefaultClientContext>, request: &Request) -> Result<Value> {
    let Request { topic, key, value, count, .. } = request;
    let (options, resource) = (AdminOptions::new().operation_timeout(Some(PATIENCE)), ResourceSpecifier::Topic(topic));
    let mut results = match request.r#do.as_str() {
        "create_topic" => {
            let wanted = NewTopic::new(topic, *count as i32, TopicReplication::Fixed(request.replicas));
            admin.create_topics([&wanted.set(key, value)], &options).await?
        }
        "grow_topic" => admin.create_partitions([&NewPartitions::new(topic, *count)], &options).await?,
        "delete_topic" => admin.delete_topics(&[topic], &options).await?,
        "count_partitions" => {
            return Ok(admin.inner().fetch_metadata(Some(topic), PATIENCE)?.topics()[0].partitions().len().into());
        }
        "write_setting" => {
            let mut results = admin.alter_configs([&AlterConfig::new(resource).set(key, value)], &options).await?;
            results.remove(0).map_err(|(_, code)| code)?;
            return Ok(Value::Null);
        }
        "read_setting" => {
            let described = admin.describe_configs([&resource], &options).await?.remove(0)?;
            return Ok(json!(described.get(key).map(|it| &it.value)));
        }
        "list_groups" => {
            return Ok(admin.inner().fetch_group_list(None, PATIENCE)?.groups().iter().map(|it| it.name()).collect());
        }
        other => return Err(format!("unknown request {other}").into()),
    };
    results.remove(0).map_err(|(_, code)| code)?;
    Ok(Value::Null)
}

impl Librdkafka {
    fn join(&mut self, request: &Request) -> Result {
        let (consumer, output, name) = (subscribe(request)?, self.output.clone(), request.name.clone());
        let (staying, leaving) = channel();
        let thread = thread::spawn(move || {
            while leaving.try_recv() == Err(TryRecvError::Empty) {
                if let Some(record) = poll(&consumer) {
                    output.say(json!({"consumer": name, "record": record}));
                }
            }
        });
        self.consumers.insert(request.name.clone(), (staying, thread));
        Ok(())
    }

    async fn handle(&mut self, request: Request) -> Result<Value> {
        let producer = self.producer.as_ref().ok_or("there is no producer");
        match request.r#do.as_str() {
            "version" => return Ok(rdkafka::util::get_rdkafka_version().1.into()),
            "open_producer" => self.producer = Some(open_producer(&request.settings)?),
            "send" => send(producer?, &request.topic, &request.records).await?,
            "begin" => producer?.begin_transaction()?,
            "end" => end(producer?, request.commit)?,
            "close_producer" => self.producer = None,
            "join" => self.join(&request)?,
            "leave" => {
                let (staying, thread) = self.consumers.remove(&request.name).ok_or("it has not joined")?;
                drop(staying);
                thread.join().unwrap();
            }
            "relay" => relay(&request).await?,
            "offset_at" => return Ok(offset_at(&request)?.into()),
            "open_admin" => self.admin = Some(config(&request.settings).create()?),
            "close_admin" => self.admin = None,
            _ => return administer(self.admin.as_ref().ok_or("there is no admin client")?, &request).await,
        }
        Ok(Value::Null)
    }
}
