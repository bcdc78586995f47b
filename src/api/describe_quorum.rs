//! DescribeQuorum: the controller, and how far each voter and each other node has got.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};

use super::broker::PATIENCE;
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::text;
use crate::controller::Progress;
use crate::metadata::Operation;
use crate::types::{METADATA_TOPIC, Timestamp, split_address};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: &Call<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let progress = match &request.topics[..] {
        _ if let Err(refusal) = call.check_cluster(Operation::Describe) => Err(refusal),
        [topic]
            if topic.topic_name.as_str() == METADATA_TOPIC
                && topic.partitions.iter().map(|it| it.partition_index).eq([0]) =>
        {
            call.broker.controller.describe(PATIENCE).await.map_err(Refusal::from)
        }
        _ => return unknown(request),
    };
    let (error_code, message) = outcome(&progress);
    let response = DescribeQuorumResponse::default().with_error_code(error_code).with_error_message(message);
    let Ok(Progress { leader, term, committed, members }) = progress else { return response };

    let now = Timestamp::now().0;
    let states = |voters: bool| {
        let states = members.iter().filter(|member| member.is_voter == voters).map(|member| {
            let heard = member.silent_ms.map_or(-1, |ms| now - ms as i64);
            ReplicaState::default()
                .with_replica_id(member.id.0.into())
                .with_log_end_offset(member.log_end.map_or(-1, |end| end as i64))
                .with_last_fetch_timestamp(heard)
                .with_last_caught_up_timestamp(if member.log_end >= Some(committed) { heard } else { -1 })
        });
        states.collect()
    };
    let partition = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(leader.0.into())
        .with_leader_epoch(term as i32)
        .with_high_watermark(committed as i64)
        .with_current_voters(states(true))
        .with_observers(states(false));
    let nodes = members.iter().filter(|member| member.is_voter && call.version() >= 2).map(|member| {
        let listener = split_address(&member.address).map(|(host, port)| {
            Listener::default().with_name("CONTROLLER".into()).with_host(text(host)).with_port(port)
        });
        Node::default().with_node_id(member.id.0.into()).with_listeners(listener.into_iter().collect())
    });
    response
        .with_topics(vec![TopicData::default().with_topic_name(text(METADATA_TOPIC)).with_partitions(vec![partition])])
        .with_nodes(nodes.collect())
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let answer = PartitionData::default()
        .with_error_code(Code::UnknownTopicOrPartition.code())
        .with_error_message(Some(format!("Ask for partition 0 of {METADATA_TOPIC}, and nothing else.").into()));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
        TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions.collect())
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}
