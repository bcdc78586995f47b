//! DeleteGroups: empty groups, with their offsets.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::remove_repeats;
use crate::metadata::{Operation, ResourceType};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: &Call<'_>, mut request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    remove_repeats(&mut request.groups_names, Clone::clone);
    let mut results = Vec::new();
    for id in request.groups_names {
        let (error_code, message) = outcome(&delete(call, &id).await);
        let result = DeletableGroupResult::default().with_group_id(id).with_error_code(error_code);
        results.push(result.with_error_message(message.filter(|_| call.version() >= 3)));
    }
    DeleteGroupsResponse::default().with_results(results)
}

async fn delete(call: &Call<'_>, id: &str) -> Result<(), Refusal> {
    call.check(Operation::Delete, ResourceType::Group, id)?;
    while !call.broker.with_group(id, |groups, step| groups.delete(id, step)).await? {}
    Ok(())
}
