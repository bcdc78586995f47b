//! LeaveGroup: one member before version 3, then any number.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::context::Call;
use super::errors::code;
use crate::group::Leaving;
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

fn member(it: &MemberIdentity) -> Leaving<'_> {
    Leaving { member_id: &it.member_id, instance_id: it.group_instance_id.as_deref(), reason: it.reason.as_deref() }
}

pub async fn handle(call: &Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leaving: Vec<_> = match call.version() {
        ..3 => vec![Leaving { member_id: &request.member_id, ..Leaving::default() }],
        _ => request.members.iter().map(member).collect(),
    };
    let (id, response) = (request.group_id.as_str(), LeaveGroupResponse::default());
    let mut codes = match call.with_group(Operation::Read, id, |groups, step| groups.leave(id, &leaving, step)).await {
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
