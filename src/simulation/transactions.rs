//! Transactional producers on both protocols, and consumers that read only what is committed.
//!
//! A transaction writes its number to some partitions, and commits it as its group's offset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::batches;
use super::clients::{Client, RETRY_PAUSE};
use super::load::batch;
use super::network::Host;
use super::requests::*;
use super::transactional::{NEW, OLD, Transactional};
use super::world::World;

pub const TOPIC: &str = "atomic";
const PARTITIONS: usize = 2;
const PRODUCERS: [(&str, (i16, i16)); 2] = [("old", OLD), ("new", NEW)];

/// What its producer knows of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// It has not asked for a commit, or was refused at once.
    Uncommitted,
    Unknown,
    Committed,
}

struct Transaction {
    producer: &'static str,
    fate: Fate,
    /// For each partition, its records there, and how many of them a consumer has read.
    written: [usize; PARTITIONS],
    read: [usize; PARTITIONS],
}

#[derive(Default)]
struct Ledger {
    /// By number.
    transactions: Vec<Transaction>,
    is_over: bool,
}

/// Where a request goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Group,
    Coordinator,
    Leader(usize),
}

struct Producer {
    client: Client,
    name: &'static str,
    ledger: Arc<Mutex<Ledger>>,
    hosts: BTreeMap<Target, Host>,
    /// Requests whose outcome it never learnt.
    doubts: usize,
}

impl Producer {
    /// Repeats a request until it is answered for good. `None` means that the producer must start over.
    async fn call<R: Request>(
        &mut self,
        target: Target,
        request: &R,
        version: i16,
        code: fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        loop {
            let host = match (self.hosts.remove(&target), target) {
                (Some(host), _) => host,
                (None, Target::Leader(index)) => self.client.partitions(TOPIC).await[index].leader_id.0.max(1) as Host,
                (None, _) => self.client.coordinator((target == Target::Coordinator).into(), self.name).await,
            };
            let response = self.client.call(host, request, version).await;
            match response.as_ref().map(code) {
                Some(0) => {
                    self.hosts.insert(target, host);
                    return response;
                }
                // Fenced or aborted, by its timeout or by a late request of its own.
                Some(47 | 48 | 49 | 90 | 120) => return None,
                None | Some(3 | 6 | 7 | 14..=16 | 19 | 20 | 51 | 55 | 56) => self.doubts += 1,
                Some(code) => panic!("request {} of {} has got error {code}", R::KEY, self.name),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn run(mut self, versions: (i16, i16)) {
        while !self.ledger.lock().is_over {
            let request = InitProducerIdRequest::default().with_transactional_id(Some(text(self.name)));
            let request = request.with_transaction_timeout_ms(fastrand::i32(1000..10_000));
            let answer = self.call(Target::Coordinator, &request, 5, |it| it.error_code).await.unwrap();
            let (name, id, epoch) = (self.name.to_owned(), answer.producer_id, answer.producer_epoch);
            let (mut identity, mut sequences) =
                (Transactional { name, id, epoch, sequence: 0, versions }, [0; PARTITIONS]);
            self.doubts = 0;
            // The old protocol cannot tell a late request from one of the next transaction in the same epoch.
            while (versions == NEW || self.doubts == 0) && !self.ledger.lock().is_over {
                let Some(ended) = self.transact(&mut identity, &mut sequences).await else { break };
                if versions == NEW {
                    (identity.id, identity.epoch, sequences) =
                        (ended.producer_id, ended.producer_epoch, [0; PARTITIONS]);
                }
                sleep(Duration::from_millis(fastrand::u64(..200))).await;
            }
        }
    }

    async fn transact(
        &mut self,
        identity: &mut Transactional,
        sequences: &mut [i32; PARTITIONS],
    ) -> Option<EndTxnResponse> {
        let (is_old, none) = (identity.versions == OLD, [0; PARTITIONS]);
        let number = {
            let transactions = &mut self.ledger.lock().transactions;
            transactions.push(Transaction { producer: self.name, fate: Fate::Uncommitted, written: none, read: none });
            transactions.len() - 1
        };
        for _ in 0..fastrand::u8(1..4) {
            let index = fastrand::usize(..PARTITIONS);
            if is_old {
                let code = |it: &AddPartitionsToTxnResponse| {
                    it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
                };
                self.call(Target::Coordinator, &identity.add_request(TOPIC, &[index as i32]), 3, code).await?;
            }
            identity.sequence = sequences[index];
            let request =
                identity.produce_request(TOPIC, index as i32, &batch(number.to_string().into())).with_timeout_ms(400);
            let code = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
            self.call(Target::Leader(index), &request, identity.versions.0, code).await?;
            sequences[index] += 1;
            self.ledger.lock().transactions[number].written[index] += 1;
        }
        if is_old {
            self.call(Target::Coordinator, &identity.add_offsets_request(self.name), 3, |it| it.error_code).await?;
        }
        let request = identity.commit_request(self.name, TOPIC, number as i64);
        self.call(Target::Group, &request, identity.versions.1, |it| it.topics[0].partitions[0].error_code).await?;
        // One in ten is abandoned, and two are aborted.
        let commits = Some(fastrand::u8(..10)).filter(|it| *it > 0)? > 2;
        let (doubts, ledger) = (self.doubts, self.ledger.clone());
        let set = |fate| ledger.lock().transactions[number].fate = if commits { fate } else { Fate::Uncommitted };
        set(Fate::Unknown);
        let ended = self
            .call(Target::Coordinator, &identity.end_request(commits), identity.versions.1, |it| it.error_code)
            .await;
        match ended {
            Some(_) => set(Fate::Committed),
            None if self.doubts == doubts => set(Fate::Uncommitted),
            None => {}
        }
        ended
    }
}

/// It ends once the producers have, and it has read up to a high watermark that no open transaction holds back.
async fn consume(mut client: Client, index: usize, ledger: Arc<Mutex<Ledger>>, is_quiet: Arc<Mutex<bool>>) {
    let (mut leader, mut offset, mut latest) = (1, 0, BTreeMap::new());
    loop {
        let (is_last, request) = (*is_quiet.lock(), fetch_request(TOPIC, [(index as i32, offset)], 1 << 20));
        let request = request.with_isolation_level(1).with_max_wait_ms(200);
        let read =
            |mut it: FetchResponse| Some(it.responses.remove(0).partitions.remove(0)).filter(|it| it.error_code == 0);
        let data = client.at_leader(&mut leader, (TOPIC, index as i32), (&request, BY_NAME), read).await;
        let mut aborted = data.aborted_transactions.unwrap();
        for record in batches::decode(&data.records.unwrap()) {
            offset = record.offset + 1;
            let abort = aborted
                .iter()
                .position(|it| it.producer_id.0 == record.producer_id && it.first_offset <= record.offset);
            if record.control {
                abort.map(|at| aborted.remove(at));
            } else if abort.is_none() {
                let number: usize = str::from_utf8(&record.value.unwrap()).unwrap().parse().unwrap();
                let transaction = &mut ledger.lock().transactions[number];
                assert_ne!(
                    transaction.fate,
                    Fate::Uncommitted,
                    "transaction {number} was read at offset {}",
                    record.offset
                );
                assert!(
                    latest.insert(transaction.producer, number) <= Some(number),
                    "transaction {number} was read late"
                );
                transaction.read[index] += 1;
            }
        }
        if is_last && offset == data.high_watermark {
            return;
        }
        sleep(Duration::from_millis(fastrand::u64(..100))).await;
    }
}

pub struct Transactions {
    ledger: Arc<Mutex<Ledger>>,
    is_quiet: Arc<Mutex<bool>>,
    producers: [JoinHandle<()>; PRODUCERS.len()],
    consumers: [JoinHandle<()>; PARTITIONS],
}

impl Transactions {
    pub fn start(world: &mut World) -> Transactions {
        let topic = new_topic(TOPIC, PARTITIONS as i32, &[]);
        world.ask("there is a topic", |mut client| async move {
            client.create_topic(topic).await;
            client.coordinator(1, "any").await
        });
        let (ledger, is_quiet): (Arc<Mutex<Ledger>>, Arc<Mutex<bool>>) = Default::default();
        let producers = PRODUCERS.map(|(name, versions)| {
            let producer =
                Producer { client: world.client(), name, ledger: ledger.clone(), hosts: BTreeMap::new(), doubts: 0 };
            world.spawn(producer.run(versions))
        });
        let consumers =
            std::array::from_fn(|index| world.spawn(consume(world.client(), index, ledger.clone(), is_quiet.clone())));
        Transactions { ledger, is_quiet, producers, consumers }
    }

    /// For a cluster that is whole: both producers commit again, and each transaction has had all of its effects or none.
    pub fn check(self, world: &mut World) {
        let since = self.ledger.lock().transactions.len();
        world.run_until("both producers commit", |_| {
            assert!(!self.producers.iter().any(JoinHandle::is_finished), "a producer has failed");
            let recent = &self.ledger.lock().transactions[since..];
            PRODUCERS.iter().all(|(name, _)| recent.iter().any(|it| (it.producer, it.fate) == (name, Fate::Committed)))
        });
        self.ledger.lock().is_over = true;
        self.producers.into_iter().for_each(|task| world.finish("the producer ends", task));
        let offsets = PRODUCERS.map(|(name, _)| {
            let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(text(TOPIC));
            let request = OffsetFetchRequest::default().with_group_id(text(name)).with_require_stable(true);
            let request = request.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
            let read = |it: OffsetFetchResponse| {
                let found = &it.topics.first()?.partitions[0];
                (it.error_code == 0 && found.error_code == 0).then_some(found.committed_offset)
            };
            world.ask("the offset is stable", |mut client| async move { client.any(&request, 7, read).await })
        });
        *self.is_quiet.lock() = true;
        self.consumers.into_iter().for_each(|task| world.finish("no transaction is open", task));

        let transactions = &self.ledger.lock().transactions;
        for (number, Transaction { fate, written, read, .. }) in transactions.iter().enumerate() {
            let (is_whole, is_absent) = (read == written, *read == [0; PARTITIONS]);
            let is_right = (is_whole && *fate != Fate::Uncommitted) || (is_absent && *fate != Fate::Committed);
            assert!(is_right, "transaction {number} is {fate:?} and wrote {written:?}, but {read:?} were read");
        }
        for ((name, _), offset) in PRODUCERS.iter().zip(offsets) {
            let last = transactions.iter().rposition(|it| it.producer == *name && it.read != [0; PARTITIONS]);
            assert_eq!(last, Some(offset as usize), "the offset of {name} is not that of its last commit");
        }
    }
}
