//! Fetch: records below the high watermark, waiting for some if asked to.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

use super::context::Call;
use super::errors::code;
use super::fetch_sessions::Lasting;
use super::translate::{claimed_epoch, clipped, millis, size, text};
use crate::replication::{FetchLimits, FetchSession, Fetched, PartitionError, TopicRef, Wanted};
use crate::types::{Offset, TopicId};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;
const READ_COMMITTED: i8 = 1;
/// A client that is gone may go unnoticed until its fetch is answered.
const MAX_WAIT: Duration = Duration::from_secs(600);
const MAX_UNKNOWN_PARTITIONS: usize = 1000;

pub async fn handle(call: &Call<'_>, request: FetchRequest) -> FetchResponse {
    let (broker, sessions, by_id) = (call.broker(), &call.client.fetch_sessions, call.version() >= 13);
    let (mut lasting, mut session) = match request.session_epoch {
        epoch @ (NEW_SESSION | NO_SESSION) => {
            sessions.lock().close(request.session_id);
            let slot =
                (epoch == NEW_SESSION).then(|| broker.fetch_session_slots.clone().try_acquire_owned().ok()).flatten();
            (slot.map(|slot| Lasting::new(by_id, slot)), FetchSession::default())
        }
        epoch => match sessions.lock().take(request.session_id, epoch, by_id) {
            Ok((lasting, session)) => (Some(lasting), session),
            Err(error) => return FetchResponse::default().with_error_code(error.code()),
        },
    };

    let topic_ref = |name: &TopicName, id: Uuid| {
        if by_id { TopicRef::Id(TopicId(id)) } else { TopicRef::Name(clipped(name).into()) }
    };
    for topic in &request.topics {
        let named = topic_ref(&topic.topic, topic.topic_id);
        for it in &topic.partitions {
            let (offset, leader_epoch) = (Offset(it.fetch_offset), claimed_epoch(it.current_leader_epoch));
            session.want(
                &named,
                it.partition,
                Wanted { offset, max_bytes: size(it.partition_max_bytes), leader_epoch },
            );
        }
    }
    if request.session_epoch > 0 {
        session.forget(request.forgotten_topics_data.iter().flat_map(|topic| {
            let named = topic_ref(&topic.topic, topic.topic_id);
            topic.partitions.iter().map(move |&index| (named.clone(), index))
        }));
    }
    let limits = FetchLimits {
        max_wait: millis(request.max_wait_ms).min(MAX_WAIT),
        min_bytes: size(request.min_bytes),
        max_bytes: size(request.max_bytes).min(broker.config.max_fetch_bytes),
    };
    let read_committed = request.isolation_level == READ_COMMITTED;

    let fetched = session.fetch(&broker.replicas, limits, lasting.is_some()).await;
    // A session outlives its requests, so it may not pile up partitions that do not exist.
    let unknown =
        fetched.iter().filter(|it| matches!(it.result, Err(PartitionError::Unknown | PartitionError::UnknownTopicId)));
    let oversized = unknown.count() > MAX_UNKNOWN_PARTITIONS;
    lasting.take_if(|_| session.partition_count() == 0 || oversized);
    let session_id = lasting.as_ref().map_or(0, |lasting| lasting.id);
    if let Some(lasting) = lasting {
        sessions.lock().keep(lasting, session);
    }
    FetchResponse::default().with_session_id(session_id).with_responses(by_topic(
        fetched,
        read_committed,
        call.version(),
    ))
}

fn by_topic(fetched: Vec<Fetched>, read_committed: bool, version: i16) -> Vec<FetchableTopicResponse> {
    let (mut topics, mut last) = (Vec::<FetchableTopicResponse>::new(), None);
    for Fetched { topic, index, result } in fetched {
        let data = PartitionData::default().with_partition_index(index);
        let data = match result {
            // With no transactions, all that is committed is stable.
            Ok((log_start, high_watermark, records)) => data
                .with_high_watermark(high_watermark.0)
                .with_last_stable_offset(high_watermark.0)
                .with_log_start_offset(log_start.0)
                .with_aborted_transactions(read_committed.then(Vec::new))
                .with_records(Some(records)),
            Err(error) => data
                .with_error_code(if error == PartitionError::Storage && version < 6 {
                    Code::NotLeaderOrFollower.code()
                } else {
                    code(error)
                })
                .with_high_watermark(-1)
                .with_aborted_transactions(None),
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
