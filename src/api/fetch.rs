//! Fetch: records below the high watermark, or for a follower all of them, waiting for some if asked to.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

use super::access::CLUSTER;
use super::context::Call;
use super::errors::code;
use super::fetch_sessions::Lasting;
use super::leader_hints::{Hints, turns_away};
use super::translate::{claimed_epoch, clipped, millis, reads_committed, size, text};
use crate::metadata::{Operation, ResourceType, Traffic};
use crate::replication::{
    Detour, FetchLimits, FetchSession, Fetched, Offsets, PartitionError, Reader, Source, TopicRef, Wanted,
};
use crate::storage::Aborted;
use crate::types::{NodeId, Offset, PartitionId, TopicId};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;
/// A client that is gone may go unnoticed until its fetch is answered.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// A connection can hold this by itself.
const SMALL_ANSWER_BYTES: usize = 48 << 10;
const MAX_UNKNOWN_PARTITIONS: usize = 1000;

pub async fn handle(call: &Call<'_>, request: FetchRequest) -> FetchResponse {
    let (broker, sessions, by_id) = (call.broker, &call.client.fetch_sessions, call.version() >= 13);
    let reader = match reader(call, &request) {
        Ok(reader) => reader,
        Err(code) => return refuse(call, &request, code),
    };
    let is_consumer = matches!(reader, Reader::Consumer { .. });
    let (mut lasting, mut session) = match request.session_epoch {
        epoch @ (NEW_SESSION | NO_SESSION) => {
            sessions.lock().close(request.session_id);
            let lasting =
                (epoch == NEW_SESSION).then(|| Lasting::new(by_id, is_consumer.then_some(&broker.session_room)));
            (lasting.flatten(), FetchSession::default())
        }
        epoch => match sessions.lock().take(request.session_id, epoch, by_id) {
            Ok((lasting, session)) => (Some(lasting), session),
            Err(error) => return FetchResponse::default().with_error_code(error.code()),
        },
    };

    let topic_ref = |name: &TopicName, id: Uuid| {
        if by_id { TopicRef::Id(TopicId(id)) } else { TopicRef::Name(clipped(name).into()) }
    };
    // Here any negative epoch is none.
    let epoch = |epoch: i32| claimed_epoch(epoch.max(-1));
    for topic in &request.topics {
        let named = topic_ref(&topic.topic, topic.topic_id);
        for it in &topic.partitions {
            let (offset, leader_epoch) = (Offset(it.fetch_offset), epoch(it.current_leader_epoch));
            session.want(
                &named,
                it.partition,
                Wanted {
                    offset,
                    max_bytes: size(it.partition_max_bytes),
                    leader_epoch,
                    last_epoch: epoch(it.last_fetched_epoch),
                    log_start: Offset(it.log_start_offset),
                },
            );
        }
    }
    if request.session_epoch > 0 {
        session.forget(request.forgotten_topics_data.iter().flat_map(|topic| {
            let named = topic_ref(&topic.topic, topic.topic_id);
            topic.partitions.iter().map(move |&index| (named.clone(), index))
        }));
    }
    let quota = is_consumer.then(|| call.quota(Traffic::Fetch)).flatten();
    let most =
        broker.config.limits.fetch_bytes.min(quota.map_or(usize::MAX, |quota| broker.throttles.max_bytes(quota)));
    let is_short = is_consumer && call.client.is_short_of_memory.load(Ordering::Relaxed);
    let most = if is_short { most.min(SMALL_ANSWER_BYTES) } else { most };
    let limits = FetchLimits {
        max_wait: millis(request.max_wait_ms).min(MAX_WAIT),
        min_bytes: size(request.min_bytes),
        max_bytes: size(request.max_bytes).min(most),
    };
    // It is asked at each read, so a right that is withdrawn ends a running session's records too.
    let may_read = |name: &str| !is_consumer || call.check(Operation::Read, ResourceType::Topic, name).is_ok();
    let (mut fetched, mut throttle_time_ms) = (Vec::new(), call.charge(quota, 0));
    if throttle_time_ms == 0 {
        let source =
            Source { replicas: &broker.replicas, reader: &reader, may_read: &may_read, hurry: &call.client.hurry };
        fetched = session.fetch(source, limits, lasting.is_some()).await;
        let records = fetched.iter().filter_map(|it| it.result.as_ref().ok()?.1.as_ref().ok());
        let bytes = records.map(|records| records.len()).sum();
        if is_consumer {
            call.client.entrance.node.metrics.fetched_bytes.add(bytes);
        }
        throttle_time_ms = call.charge(quota, bytes);
    } else if request.session_epoch == NEW_SESSION {
        // A session must start with an answer for each partition.
        lasting = None;
    }
    // A session outlives its requests, so it may not pile up partitions that do not exist.
    let unknown = fetched.iter().filter(|it| it.result.as_ref().is_err_and(|error| is_absent(*error))).count();
    let count = session.partition_count();
    lasting.take_if(|lasting| count == 0 || unknown > MAX_UNKNOWN_PARTITIONS || !lasting.make_room_for(count));
    let session_id = lasting.as_ref().map_or(0, |lasting| lasting.id);
    if let Some(lasting) = lasting {
        sessions.lock().keep(lasting, session);
    }
    let mut response = FetchResponse::default()
        .with_throttle_time_ms(throttle_time_ms)
        .with_session_id(session_id)
        .with_responses(by_topic(fetched, call.version()));
    let mut answers = response.responses.iter().flat_map(|topic| &topic.partitions);
    if answers.any(|answer| turns_away(call, answer.error_code)) && call.version() >= 16 {
        add_hints(call, &mut response);
    }
    response
}

/// Old versions have no code for the whole request, so each partition gets it too.
fn refuse(call: &Call<'_>, request: &FetchRequest, code: Code) -> FetchResponse {
    let answer = PartitionData::default().with_error_code(code.code()).with_high_watermark(-1);
    let topics = request.topics.iter().filter(|_| call.version() < 13).map(|topic| {
        let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition));
        FetchableTopicResponse::default().with_topic(text(&topic.topic)).with_partitions(partitions.collect())
    });
    FetchResponse::default().with_error_code(code.code()).with_responses(topics.collect())
}

/// As far as the caller can tell.
fn is_absent(error: PartitionError) -> bool {
    matches!(error, PartitionError::Unknown | PartitionError::UnknownTopicId | PartitionError::Denied)
}

fn reader(call: &Call<'_>, request: &FetchRequest) -> Result<Reader, Code> {
    let (broker, follower, rack) = (call.broker, &request.replica_state, request.rack_id.as_str());
    let (id, by_rack) = (NodeId(follower.replica_id.0), broker.config.cluster.rack_aware_reads);
    let read_committed = reads_committed(request.isolation_level)?;
    if id.0 < 0 && (rack.is_empty() || !by_rack) {
        return Ok(Reader::Consumer { read_committed, has_rack: false, nearby: Vec::new() });
    }
    let image = broker.image();
    if id.0 >= 0 {
        if !call.client.is_on(&broker.config.cluster.peer_listener) || !call.client.is_node() {
            return Err(call.deny(Operation::ClusterAction, ResourceType::Cluster, CLUSTER).code);
        }
        let known = image.broker(id).filter(|it| it.epoch == follower.replica_epoch).ok_or(Code::StaleBrokerEpoch)?;
        broker.replicas.note_fetch(id);
        call.client.is_follower.store(true, Ordering::Relaxed);
        let serves_consumers = by_rack && known.rack.is_some() && known.rack != broker.config.rack;
        return Ok(Reader::Follower { id, broker_epoch: follower.replica_epoch, serves_consumers });
    }
    let in_rack = image.brokers().filter(|it| it.rack.as_deref() == Some(rack) && it.rack != broker.config.rack);
    Ok(Reader::Consumer { read_committed, has_rack: true, nearby: in_rack.map(|it| it.id).collect() })
}

fn add_hints(call: &Call<'_>, response: &mut FetchResponse) {
    let mut hints = Hints::new(call);
    for topic in &mut response.responses {
        for answer in topic.partitions.iter_mut().filter(|answer| turns_away(call, answer.error_code)) {
            let id = PartitionId { topic: TopicId(topic.topic_id), index: answer.partition_index };
            let Some((leader, epoch)) = hints.leader_of(id, answer.error_code) else { continue };
            answer.current_leader = LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
        }
    }
    let nodes = hints.nodes.into_iter().map(|(id, (host, port, rack))| {
        NodeEndpoint::default().with_node_id(id.into()).with_host(host).with_port(port).with_rack(rack)
    });
    response.node_endpoints = nodes.collect();
}

fn by_topic(fetched: Vec<Fetched>, version: i16) -> Vec<FetchableTopicResponse> {
    let (mut topics, mut last) = (Vec::<FetchableTopicResponse>::new(), None);
    for Fetched { topic, index, result, aborted } in fetched {
        let data = PartitionData::default().with_partition_index(index);
        let data = match result {
            Ok((Offsets { log_start, last_stable, high_watermark }, records)) => {
                let transaction = |it: Aborted| {
                    AbortedTransaction::default().with_producer_id(it.producer.0.into()).with_first_offset(it.first.0)
                };
                let mut aborted: Option<Vec<_>> = aborted.map(|all| all.into_iter().map(transaction).collect());
                aborted.iter_mut().for_each(|all| all.sort_by_key(|it| it.first_offset));
                let data = data
                    .with_high_watermark(high_watermark.0)
                    .with_last_stable_offset(last_stable.0)
                    .with_log_start_offset(log_start.0)
                    .with_aborted_transactions(aborted);
                match records {
                    Ok(records) => data.with_records(Some(records)),
                    Err(Detour::Diverged(epoch, end)) => {
                        data.with_diverging_epoch(EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0))
                    }
                    Err(Detour::Restart(origin)) => {
                        data.with_error_code(Code::OffsetOutOfRange.code()).with_log_start_offset(origin.0)
                    }
                    Err(Detour::ReadFrom(follower)) => data.with_preferred_read_replica(follower.0.into()),
                    Err(Detour::Settling) => data,
                }
            }
            Err(error) => {
                // Older clients do not know these codes.
                let is_too_new =
                    matches!((error, version), (PartitionError::Storage, ..6) | (PartitionError::NotAvailable, ..11));
                let error_code = if is_too_new { Code::NotLeaderOrFollower.code() } else { code(error) };
                data.with_error_code(error_code)
                    .with_high_watermark(-1)
                    .with_aborted_transactions(is_absent(error).then(Vec::new))
            }
        };
        match topics.last_mut() {
            Some(current) if last.as_ref() == Some(&topic) => current.partitions.push(data),
            _ => {
                let answer = FetchableTopicResponse::default().with_partitions(vec![data]);
                topics.push(match last.insert(topic) {
                    TopicRef::Name(name) => answer.with_topic(text(name)),
                    TopicRef::Id(id) => answer.with_topic_id(id.0),
                });
            }
        }
    }
    topics
}
