//! Heartbeat: keeps a member alive, and tells it of a rebalance.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::context::Call;
use super::errors::outcome;
use super::translate::caller;
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: &Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let (id, caller) =
        (request.group_id.as_str(), caller(&request.member_id, &request.group_instance_id, request.generation_id));
    call.speaks_for(id, caller.member_id);
    let result = call.with_group(Operation::Read, id, |groups, step| groups.heartbeat(id, caller, step)).await;
    HeartbeatResponse::default().with_error_code(outcome(&result).0)
}
