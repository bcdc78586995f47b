//! SyncGroup: the leader hands in the assignment, and each member gets its part once that is stored.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::context::Call;
use super::errors::code;
use super::translate::caller;
use crate::group::{GroupError, Reply, Sync};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = Sync {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..])).collect(),
    };
    let (id, response) = (request.group_id.as_str(), SyncGroupResponse::default());
    if call.version() >= 5 && sync.protocol_type.and(sync.protocol).is_none() {
        return response.with_error_code(code(GroupError::InconsistentProtocol));
    }
    call.speaks_for(id, &request.member_id);
    match call.park_in_group(id, |groups, step, waiter| groups.sync(id, sync, waiter, step)).await {
        Ok(Reply::Synced(synced)) => response
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(Some(synced.protocol.into()))
            .with_assignment(synced.assignment),
        Ok(Reply::Refused(error)) => response.with_error_code(code(error)),
        Ok(Reply::Joined(_)) => unreachable!("a sync is never answered as a join"),
        Err(error) => response.with_error_code(code(error)),
    }
}
