//! UnregisterBroker: give up on a broker that will not come back.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::context::Call;
use super::errors::outcome;
use crate::controller::Command;
use crate::metadata::Operation;
use crate::types::NodeId;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let command = call.check_cluster(Operation::Alter).map(|()| Command::Unregister(NodeId(request.broker_id.0)));
    let results = call.broker.execute(vec![command], false, 0).await;
    let (error_code, message) = results.first().map(outcome).unwrap_or_default();
    UnregisterBrokerResponse::default().with_error_code(error_code).with_error_message(message)
}
