//! Produce: check each batch, append it, and answer once it is committed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::time::{Instant, timeout, timeout_at};

use super::broker::Broker;
use super::context::{Call, Started};
use super::errors::Refusal;
use super::leader_hints::{Hints, turns_away};
use super::setbacks::claim_of;
use super::transactions::before_fencing;
use super::translate::{millis, text};
use crate::metadata::{Operation, ResourceType, Traffic};
use crate::record::{self, BatchError, Codec, Header, MAX_DECOMPRESSED_BYTES, MAX_REFUSED_RECORDS, Rules, ValidBatch};
use crate::replication::{HostedTopic, Partition, Receipt, WriteError};
use crate::storage::{AppendError, Appended, Fence, Proof, Ticket};
use crate::types::{PartitionId, Timestamp, TopicId, is_internal_topic};
use crate::wire::{self, WireError};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;

const ALL: i16 = -1;

/// How much one request may decompress on its connection's task, and in all.
const INLINE_BYTES: usize = 4 << 20;
const REQUEST_BYTES: usize = 8 * MAX_DECOMPRESSED_BYTES;
const YIELD_BYTES: usize = 128 << 10;
const CONFIRMATION_TIME: Duration = Duration::from_secs(1);

pub async fn start<'a>(call: Call<'a>, request: ProduceRequest) -> Result<Option<Started<'a>>, WireError> {
    let (broker, envelope) = (call.broker, call.envelope);
    let storage = &broker.replicas.storage;
    storage.ready().await;
    let mut appender = Appender {
        broker,
        version: call.version(),
        acks: request.acks,
        now: Timestamp::now(),
        inline_bytes: INLINE_BYTES,
        request_bytes: REQUEST_BYTES,
        listable_records: MAX_REFUSED_RECORDS,
        ticket: Ticket::default(),
        unverified: Vec::new(),
        unreplicated: Vec::new(),
    };
    call.client.entrance.node.metrics.produced_bytes.add(call.size);
    let throttle_time_ms = call.charge(call.quota(Traffic::Produce), call.size);
    let access = check_transactional_id(&call, &request);
    let mut topics = Vec::with_capacity(request.topic_data.len());
    // A connection starts one request at a time.
    let mut setbacks = std::mem::take(&mut *call.client.setbacks.lock());
    setbacks.next_request();
    for data in request.topic_data {
        let topic = access.clone().and_then(|()| writable(&call, &data));
        let mut partitions = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let answer = PartitionProduceResponse::default().with_index(partition.index);
            let (place, records) = ((topics.len(), partitions.len()), partition.records.unwrap_or_default());
            let (name, claim) = ((&data.name, data.topic_id, partition.index), claim_of(&records));
            let is_behind = claim.is_some_and(|claim| setbacks.is_behind(name, claim));
            partitions.push(match appender.append(&topic, partition.index, place, records, is_behind).await {
                Ok(Some(appended)) => accept(answer, appended),
                Ok(None) => answer,
                Err(mut failure) => {
                    claim.into_iter().for_each(|claim| setbacks.review(name, claim, &mut failure.0));
                    refuse(answer, failure, call.version())
                }
            });
        }
        let answer = TopicProduceResponse::default().with_name(text(&data.name)).with_topic_id(data.topic_id);
        topics.push(answer.with_partition_responses(partitions));
    }
    *call.client.setbacks.lock() = setbacks;

    if !appender.unverified.is_empty() {
        Box::pin(appender.verify(request.transactional_id.as_deref().map_or("", |id| id), &mut topics)).await;
    }

    // A connection's turn is counted in bytes on the wire, which say little about this work.
    if INLINE_BYTES - appender.inline_bytes > YIELD_BYTES {
        tokio::task::yield_now().await;
    }
    if request.acks == 0 {
        let mut answers = topics.iter().flat_map(|topic| &topic.partition_responses);
        let failed =
            answers.find_map(|answer| Some((Code::try_from_code(answer.error_code)?, answer.error_message.as_deref())));
        return failed.map_or(Ok(None), |(code, message)| {
            Err(WireError::UnacknowledgedFailure(message.map_or(code.to_string(), str::to_owned)))
        });
    }
    let (Appender { ticket, mut unreplicated, .. }, deadline) = (appender, Instant::now() + millis(request.timeout_ms));
    // Without the client's id, which is a slice of the connection's buffer.
    let call = Call { client_id: Default::default(), ..call };
    let entries = topics.iter().map(|topic| 1 + topic.partition_responses.len()).sum();
    let reply = async move {
        let fail = |answer: &mut PartitionProduceResponse, failure: Failure| {
            *answer = refuse(PartitionProduceResponse::default().with_index(answer.index), failure, envelope.version);
        };
        if let Err(failure) = storage.committed(ticket).await {
            let answers = topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
            answers.filter(|answer| answer.error_code == 0).for_each(|answer| fail(answer, failure.clone().into()));
            unreplicated.clear();
        }
        for ((topic, at), partition, receipt) in unreplicated {
            let replicated = timeout_at(deadline, partition.replicated(receipt)).await;
            if let Err(failure) =
                replicated.map_or(Err(Code::RequestTimedOut.into()), |result| result.map_err(Failure::from))
            {
                fail(&mut topics[topic].partition_responses[at], failure);
            }
        }
        let mut response = ProduceResponse::default().with_responses(topics).with_throttle_time_ms(throttle_time_ms);
        if response.responses.iter().flat_map(|topic| &topic.partition_responses).any(|answer| answer.error_code != 0) {
            Box::pin(review_refusals(&call, &mut response)).await;
        }
        wire::encode(envelope, response)
    };
    Ok(Some(Started::new(reply).holding(entries)))
}

/// Only a request with a transactional batch needs a right on its id.
fn check_transactional_id(call: &Call<'_>, request: &ProduceRequest) -> Result<(), Refusal> {
    let mut batches = request.topic_data.iter().flat_map(|it| &it.partition_data).filter_map(|it| it.records.as_ref());
    if !call.has_acls() || !batches.any(|batch| Header::parse(batch).is_ok_and(|header| header.is_transactional())) {
        return Ok(());
    }
    let id = request.transactional_id.as_ref().ok_or(Code::TransactionalIdAuthorizationFailed)?;
    call.check(Operation::Write, ResourceType::TransactionalId, id)
}

fn writable(call: &Call<'_>, data: &TopicProduceData) -> Result<Arc<HostedTopic>, Refusal> {
    let hosted = call.broker.replicas.hosted();
    let topic =
        if call.version() >= 13 { Ok(hosted.with_id(TopicId(data.topic_id))?) } else { hosted.named(&data.name) };
    call.check(Operation::Write, ResourceType::Topic, topic.map_or(&data.name, |topic| &topic.name))?;
    Ok(topic?.clone())
}

/// Corrects and completes the refusals that have to do with who leads.
async fn review_refusals(call: &Call<'_>, response: &mut ProduceResponse) {
    let (image, mut refused) = (call.broker.image(), Vec::new());
    for topic in &mut response.responses {
        let id = image.topic_named(&topic.name).map_or(TopicId(topic.topic_id), |topic| topic.id);
        let answers = topic.partition_responses.iter_mut().filter(|answer| answer.error_code != 0);
        refused.extend(answers.map(|answer| (PartitionId { topic: id, index: answer.index }, answer)));
    }
    // A leader that has been replaced without knowing it lacks the producer's latest batches. Told of a gap, the
    // producer would start a new sequence, and its retries would be stored twice.
    let is_gap = |answer: &PartitionProduceResponse| answer.error_code == Code::OutOfOrderSequenceNumber.code();
    if image.brokers().len() > 1 && refused.iter().any(|(_, answer)| is_gap(answer)) {
        let current = timeout(CONFIRMATION_TIME, call.broker.current_image(0)).await.ok().and_then(Result::ok);
        let still_leads =
            |id| current.as_ref().and_then(|it| it.partition(id)?.leader) == Some(call.broker.config.node_id);
        for (_, answer) in refused.iter_mut().filter(|(id, answer)| is_gap(answer) && !still_leads(*id)) {
            (answer.error_code, answer.error_message) = (Code::NotLeaderOrFollower.code(), None);
        }
    }
    refused.retain(|(_, answer)| turns_away(call, answer.error_code) && call.version() >= 10);
    let mut hints = Hints::after_handover(call, &refused.iter().map(|(id, _)| *id).collect::<Vec<_>>()).await;
    for (id, answer) in refused {
        let Some((leader, epoch)) = hints.leader_of(id, answer.error_code) else { continue };
        answer.current_leader = LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
    }
    let nodes = hints.nodes.into_iter().map(|(id, (host, port, rack))| {
        NodeEndpoint::default().with_node_id(id.into()).with_host(host).with_port(port).with_rack(rack)
    });
    response.node_endpoints = nodes.collect();
}

/// A refusal, and the records that caused it.
struct Failure(Refusal, Vec<BatchIndexAndErrorMessage>);

impl<E: Into<Refusal>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure(error.into(), Vec::new())
    }
}

fn accept(answer: PartitionProduceResponse, appended: Appended) -> PartitionProduceResponse {
    answer
        .with_base_offset(appended.base_offset.0)
        .with_log_append_time_ms(appended.log_append_time.unwrap_or(Timestamp::NONE).0)
        .with_log_start_offset(appended.log_start_offset.0)
}

fn refuse(
    answer: PartitionProduceResponse,
    Failure(Refusal { code, message }, record_errors): Failure,
    version: i16,
) -> PartitionProduceResponse {
    let code = if code == Code::KafkaStorageError && version < 4 { Code::NotLeaderOrFollower } else { code };
    answer
        .with_error_code(code.code())
        .with_base_offset(-1)
        .with_record_errors(record_errors)
        .with_error_message(message)
}

/// A partition's place in the answer: its topic's, and its own.
type Place = (usize, usize);

/// The first batch of a transaction in its partition, until the coordinator has confirmed that.
struct Unverified {
    place: Place,
    name: (String, i32),
    partition: Arc<Partition>,
    batch: ValidBatch,
    fence: Fence,
}

struct Appender<'a> {
    broker: &'a Broker,
    version: i16,
    acks: i16,
    now: Timestamp,
    /// What is left of the two budgets.
    inline_bytes: usize,
    request_bytes: usize,
    /// How many more refused records the answer may list.
    listable_records: usize,
    /// Commits every batch of the request.
    ticket: Ticket,
    unverified: Vec<Unverified>,
    unreplicated: Vec<(Place, Arc<Partition>, Receipt)>,
}

impl Appender<'_> {
    /// Gives `None` for a batch that is left to `verify`. One that `is_behind` follows one that must be retried.
    async fn append(
        &mut self,
        topic: &Result<Arc<HostedTopic>, Refusal>,
        index: i32,
        place: Place,
        records: Bytes,
        is_behind: bool,
    ) -> Result<Option<Appended>, Failure> {
        let topic = topic.as_ref().map_err(Refusal::clone)?;
        let partition = topic.partition(index)?;
        if !(-1..=1).contains(&self.acks) {
            return Err(Code::InvalidRequiredAcks.into());
        }
        if is_internal_topic(&topic.name) {
            return Err(
                Refusal::new(Code::InvalidTopicException, "Only the broker writes to an internal topic.").into()
            );
        }
        let header = Header::parse(&records)?;
        let codec = header.codec()?;
        if codec == Codec::Zstd && self.version < 7 {
            return Err(Refusal::new(Code::UnsupportedCompressionType, "zstd needs Produce version 7 or later.").into());
        }
        let retry = (codec != Codec::None).then(|| records.clone());
        let checked = if topic.rules.compression.is_some_and(|wanted| wanted.codec != codec) {
            Box::pin(self.validate_elsewhere(records, topic.rules)).await?
        } else {
            match (record::validate(records, &topic.rules, self.now, &mut self.inline_bytes), retry) {
                (Err(BatchError::DecompressedTooLarge(_)), Some(records)) => {
                    Box::pin(self.validate_elsewhere(records, topic.rules)).await?
                }
                (checked, _) => checked,
            }
        };
        let batch = checked.map_err(|error| self.explain(error))?;
        let copy = batch.header.is_transactional().then(|| batch.clone());
        match (self.store(partition, place, batch, Proof { is_behind, ..self.proof() }), copy) {
            (Err(WriteError::Log(AppendError::Unverified(fence))), Some(batch)) => {
                let (name, partition) = ((topic.name.to_string(), index), partition.clone());
                self.unverified.push(Unverified { place, name, partition, batch, fence });
                Ok(None)
            }
            (stored, _) => Ok(Some(stored?)),
        }
    }

    /// From version 12 on, a producer leaves it to the broker to add partitions to its transaction (KIP-890).
    fn has_own_epochs(&self) -> bool {
        self.version >= 12
    }

    fn proof(&self) -> Proof {
        Proof { has_own_epoch: self.has_own_epochs(), ..Proof::default() }
    }

    fn store(
        &mut self,
        partition: &Arc<Partition>,
        place: Place,
        batch: ValidBatch,
        proof: Proof,
    ) -> Result<Appended, WriteError> {
        let storage = &self.broker.replicas.storage;
        let (appended, receipt) = partition.append(storage, batch, self.acks == ALL, proof, self.now)?;
        self.ticket = self.ticket.max(receipt.ticket);
        self.unreplicated.extend((self.acks == ALL).then(|| (place, partition.clone(), receipt)));
        Ok(appended)
    }

    /// Asks the coordinator about all the unverified batches at once, and stores them if it agrees.
    async fn verify(&mut self, id: &str, topics: &mut [TopicProduceResponse]) {
        // The requests before this one need not wait.
        self.broker.replicas.storage.submit();
        let unverified = std::mem::take(&mut self.unverified);
        let producer = unverified[0].batch.header.producer();
        let verdict = match producer.filter(|_| unverified.iter().all(|it| it.batch.header.producer() == producer)) {
            None => {
                Err(Refusal::new(Code::InvalidRecord, "A request's transactional batches must be of one producer."))
            }
            Some(_) if id.is_empty() => {
                Err(Refusal::new(Code::TransactionalIdAuthorizationFailed, "The request has no transactional id."))
            }
            Some(producer) => {
                let partitions = unverified.iter().map(|it| it.name.clone()).collect();
                let enlisted = self.broker.enlist(id, producer, partitions, self.has_own_epochs()).await;
                enlisted.map_err(|code| match before_fencing(code) {
                    Code::TransactionAbortable if self.version < 11 => {
                        Refusal::new(Code::InvalidTxnState, "The partition was not added to the transaction.")
                    }
                    // The one code that makes every producer try again, and do nothing else.
                    code if code.is_retriable() || code == Code::ConcurrentTransactions => {
                        Refusal::new(Code::NotEnoughReplicas, format!("The transaction's coordinator answered {code}."))
                    }
                    code => code.into(),
                })
            }
        };
        for Unverified { place, partition, batch, fence, .. } in unverified {
            let answer = &mut topics[place.0].partition_responses[place.1];
            let proof = Proof { verified: Some(fence), ..self.proof() };
            *answer = match verdict.clone().and_then(|()| Ok(self.store(&partition, place, batch, proof)?)) {
                Ok(appended) => accept(std::mem::take(answer), appended),
                Err(refusal) => refuse(std::mem::take(answer), refusal.into(), self.version),
            };
        }
    }

    fn explain(&mut self, error: BatchError) -> Failure {
        let BatchError::Refused(records) = &error else { return error.into() };
        let listed = records.iter().take(self.listable_records).map(|(index, objection)| {
            let message = format!("The record {objection}.").into();
            BatchIndexAndErrorMessage::default().with_batch_index(*index).with_batch_index_error_message(Some(message))
        });
        let listed: Vec<_> = listed.collect();
        self.listable_records -= listed.len();
        Failure(error.into(), listed)
    }

    /// Checks a batch that would hold up other connections if it were decompressed, or compressed anew, here.
    async fn validate_elsewhere(
        &mut self,
        records: Bytes,
        rules: Rules,
    ) -> Result<Result<ValidBatch, BatchError>, Code> {
        let permit = self.broker.large_decompressions.clone().acquire_owned().await;
        let (now, mut budget) = (self.now, self.request_bytes);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            (record::validate(records, &rules, now, &mut budget), budget)
        });
        let (checked, left) = task.await.map_err(|_| Code::UnknownServerError)?;
        self.request_bytes = left;
        Ok(checked)
    }
}
