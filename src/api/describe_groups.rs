//! DescribeGroups: a group's state, members and assignment.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::context::Call;
use super::errors::{Refusal, code};
use super::translate::remove_repeats;
use crate::group::MemberView;
use crate::metadata::{Operation, ResourceType};

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

pub async fn handle(call: &Call<'_>, mut request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    remove_repeats(&mut request.groups, Clone::clone);
    let mut described = Vec::new();
    for id in request.groups {
        let found = call.with_group(Operation::Describe, &id, |groups, _| groups.describe(&id)).await;
        let allowed = call.operations(request.include_authorized_operations, ResourceType::Group, &id);
        let answer = DescribedGroup::default().with_group_id(id);
        described.push(match found {
            Ok(group) => answer
                .with_group_state(group.state.name().into())
                .with_protocol_type(group.protocol_type.into())
                .with_protocol_data(group.protocol.into())
                .with_members(group.members.into_iter().map(member).collect())
                .with_authorized_operations(allowed),
            Err(Refusal { code: Code::GroupIdNotFound, .. }) if call.version() < 6 => {
                answer.with_group_state("Dead".into()).with_authorized_operations(allowed)
            }
            Err(Refusal { code: Code::GroupIdNotFound, message }) => answer
                .with_group_state("Dead".into())
                .with_error_code(Code::GroupIdNotFound.code())
                .with_error_message(message),
            Err(refusal) => answer.with_error_code(code(refusal)),
        });
    }
    DescribeGroupsResponse::default().with_groups(described)
}

fn member(member: MemberView) -> DescribedGroupMember {
    DescribedGroupMember::default()
        .with_member_id(member.id.into())
        .with_group_instance_id(member.instance_id.map(Into::into))
        .with_client_id(member.client_id.into())
        .with_client_host(member.client_host.into())
        .with_member_metadata(member.metadata)
        .with_member_assignment(member.assignment)
}
