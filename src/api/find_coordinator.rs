//! FindCoordinator: the leader of a group's `__consumer_offsets` partition.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::Call;
use super::create_topics::auto_create;
use super::errors::{Refusal, outcome};
use crate::coordinator::partition_for;
use crate::types::CONSUMER_OFFSETS_TOPIC;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const GROUP: i8 = 0;

pub async fn handle(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let mut problem = None;
    if request.key_type == GROUP {
        problem = auto_create(call.broker, vec![CONSUMER_OFFSETS_TOPIC])
            .await
            .into_values()
            .find_map(|refusal| refusal.message);
    }
    let image = call.broker.image();
    let locate = |key: &str| {
        let topic = image.topic_named(CONSUMER_OFFSETS_TOPIC)?;
        let leader = topic.partition(partition_for(key, topic.partitions.len()))?.leader?;
        Some((leader.0, call.client.route_to(&image, image.broker(leader)?)?))
    };
    let answer = |key: StrBytes| {
        let found = match request.key_type {
            GROUP => {
                locate(&key).ok_or_else(|| Refusal { code: Code::CoordinatorNotAvailable, message: problem.clone() })
            }
            // Not a retriable code, or the client would wait for ever.
            _ => Err(Refusal {
                code: Code::InvalidRequest,
                message: Some("This broker does not support transactions or share groups yet.".into()),
            }),
        };
        let (error_code, message) = outcome(&found);
        let (node, (host, port)) = found.unwrap_or((-1, (StrBytes::default(), -1)));
        let coordinator = Coordinator::default().with_key(key).with_error_code(error_code).with_error_message(message);
        coordinator.with_node_id(node.into()).with_host(host).with_port(port)
    };
    let response = FindCoordinatorResponse::default();
    if call.version() >= 4 {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(answer).collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } = answer(request.key);
    response
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}
