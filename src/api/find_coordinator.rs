//! FindCoordinator: the leader of the partition of an internal topic that holds a group or a transactional id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::Call;
use super::create_topics::auto_create;
use super::errors::{Refusal, outcome};
use super::transactions::coordinator_of;
use crate::metadata::{Operation, ResourceType};
use crate::types::COORDINATOR_TOPICS;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

pub async fn handle(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic = COORDINATOR_TOPICS.get(request.key_type as usize).copied();
    let resource = if request.key_type == 0 { ResourceType::Group } else { ResourceType::TransactionalId };
    let keys = if call.version() >= 4 { &request.coordinator_keys[..] } else { std::slice::from_ref(&request.key) };
    let needed = topic.filter(|_| keys.iter().any(|key| call.may(Operation::Describe, resource, key)));
    let problem =
        auto_create(call.broker, Vec::from_iter(needed)).await.into_values().find_map(|refusal| refusal.message);
    let image = call.broker.image();
    let locate = |topic, key: &str| {
        let leader = coordinator_of(&image, topic, key)?;
        Some((leader.0, call.client.route_to(&image, image.broker(leader)?)?))
    };
    let answer = |key: StrBytes| {
        let found = match topic {
            Some(_) if let Err(refusal) = call.check(Operation::Describe, resource, &key) => Err(refusal),
            Some(topic) => locate(topic, &key)
                .ok_or_else(|| Refusal { code: Code::CoordinatorNotAvailable, message: problem.clone() }),
            // Not a retriable code, or the client would wait for ever.
            None => Err(Refusal::new(Code::InvalidRequest, "This broker does not support share groups.")),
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
