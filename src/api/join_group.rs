//! JoinGroup: waits until the group's next generation is formed.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::Call;
use super::errors::code;
use super::translate::millis;
use crate::group::{GroupError, Join, Protocol, Reply};
use crate::types::random_uuid;

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

pub async fn handle(call: &Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let protocols = request
        .protocols
        .iter()
        .map(|it| Protocol { name: it.name.to_string(), metadata: Bytes::copy_from_slice(&it.metadata) });
    let join = Join {
        member_id: request.member_id.to_string(),
        instance_id: request.group_instance_id.as_ref().map(|id| id.to_string()),
        client_id: call.client_id.to_string(),
        client_host: call.client_host(),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(if call.version() == 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        }),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        nonce: random_uuid(),
        two_step: call.version() >= 4,
        can_skip_assignment: call.version() >= 9,
        reason: request.reason.as_ref().map(|reason| reason.to_string()),
    };
    let id = request.group_id.as_str();
    call.speaks_for(id, &request.member_id);
    let reply = call.park_in_group(id, |groups, step, waiter| groups.join(id, join, waiter, step)).await;

    let no_protocol = (call.version() < 7).then(Default::default);
    let refused =
        JoinGroupResponse::default().with_protocol_name(no_protocol.clone()).with_member_id(request.member_id.clone());
    match reply {
        Ok(Reply::Joined(joined)) => {
            call.speaks_for(id, &joined.member_id);
            let members = joined.members.into_iter().map(|member| {
                let answer = JoinGroupResponseMember::default().with_member_id(member.id.into());
                answer.with_group_instance_id(member.instance_id.map(Into::into)).with_metadata(member.metadata)
            });
            JoinGroupResponse::default()
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(joined.protocol_type.into()))
                .with_protocol_name(Some(joined.protocol.into()).filter(|it: &StrBytes| !it.is_empty()).or(no_protocol))
                .with_leader(joined.leader.into())
                .with_skip_assignment(joined.skip_assignment)
                .with_member_id(joined.member_id.into())
                .with_members(members.collect())
        }
        Ok(Reply::Refused(GroupError::MemberIdRequired(member_id))) => {
            call.speaks_for(id, &member_id);
            refused.with_error_code(Code::MemberIdRequired.code()).with_member_id(member_id.into())
        }
        Ok(Reply::Refused(error)) => refused.with_error_code(code(error)),
        Ok(Reply::Synced(_)) => unreachable!("a join is never answered as a sync"),
        Err(error) => refused.with_error_code(code(error)).with_member_id(StrBytes::default()),
    }
}
