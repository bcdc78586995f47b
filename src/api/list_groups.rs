//! ListGroups: the groups that this node coordinates.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::access::CLUSTER;
use super::context::Call;
use super::errors::code;
use super::translate::text;
use crate::group::{Groups, State};
use crate::metadata::{Operation, ResourceType};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], name: &str| {
        filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
    };
    let states = State::NAMES.map(|state| passes(&request.states_filter, state));
    let types: Vec<&str> = ["classic", "consumer"].into_iter().filter(|it| passes(&request.types_filter, it)).collect();
    let list = |groups: &Groups| -> Vec<ListedGroup> {
        let wanted = groups.list().filter(|(_, (kind, _, state))| states[*state as usize] && types.contains(kind));
        let listed = wanted.map(|(id, (kind, protocol_type, state))| {
            let group = ListedGroup::default().with_group_id(text(id)).with_protocol_type(text(protocol_type));
            group.with_group_state(state.name().into()).with_group_type(kind.into())
        });
        listed.collect()
    };
    let (broker, mut response) = (call.broker, ListGroupsResponse::default());
    for shard in broker.groups.shards().await {
        match async { shard?.run(|groups, _| list(groups))?.release().await }.await {
            Ok(groups) => response.groups.extend(groups),
            Err(error) => response.error_code = code(error),
        }
    }
    if !call.may(Operation::Describe, ResourceType::Cluster, CLUSTER) {
        response.groups.retain(|group| call.may(Operation::Describe, ResourceType::Group, &group.group_id));
    }
    response
}
