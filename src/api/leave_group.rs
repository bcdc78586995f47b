//! LeaveGroup: one member before version 3, then any number.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::context::Call;
use super::errors::code;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leaving: Vec<_> = match call.version() {
        ..3 => vec![(request.member_id.as_str(), None)],
        _ => request.members.iter().map(|it| (it.member_id.as_str(), it.group_instance_id.as_deref())).collect(),
    };
    let (id, response) = (request.group_id.as_str(), LeaveGroupResponse::default());
    let mut codes = match call.broker.with_group(id, |groups, step| groups.leave(id, &leaving, step)).await {
        Ok(results) => results.into_iter().map(|result| result.err().map_or(0, code)),
        Err(refusal) => return response.with_error_code(code(refusal)),
    };
    if call.version() < 3 {
        return response.with_error_code(codes.next().unwrap_or(0));
    }
    let members = request.members.into_iter().zip(codes).map(|(member, code)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code)
    });
    response.with_members(members.collect())
}
