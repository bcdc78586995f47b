//! DeleteAcls. The filters are matched here, so that a repeated command deletes nothing newer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::acls;
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::text;
use crate::controller::Command;
use crate::metadata::{Acl, Operation};

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

/// Each filter is held against every ACL.
const MAX_FILTERS: usize = 10_000;
const MAX_MATCHES: usize = 100_000;

pub async fn handle(call: &Call<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let too_many = || Refusal::new(Code::InvalidRequest, "A request may have 10,000 filters, with 100,000 matches.");
    let image = match acls::check_access(call, Operation::Alter) {
        Ok(()) if request.filters.len() > MAX_FILTERS => Err(too_many()),
        Ok(()) => call.broker.current_image(0).await,
        Err(refusal) => Err(refusal),
    };
    let (mut matched, mut room) = (Vec::<Result<Vec<Arc<Acl>>, Refusal>>::new(), MAX_MATCHES);
    for filter in &request.filters {
        matched.push(image.clone().and_then(|image| {
            acls::check_filter(filter)?;
            let found: Vec<_> = image.acls().iter().filter(|acl| acls::matches(filter, acl)).cloned().collect();
            room = room.checked_sub(found.len()).ok_or_else(too_many)?;
            Ok(found)
        }));
        tokio::task::coop::consume_budget().await;
    }
    let commands = matched.iter().flatten().flatten().map(|acl| Ok(Command::SetAcl(acl.clone(), false)));
    let mut results = call.broker.execute(commands.collect(), false, 0).await.into_iter();
    let filters = matched.iter().map(|found| {
        let deleted = found.iter().flatten().zip(&mut results).map(|(acl, result)| {
            let (error_code, message) = outcome(&result);
            DeleteAclsMatchingAcl::default()
                .with_error_code(error_code)
                .with_error_message(message)
                .with_resource_type(acl.resource as i8)
                .with_resource_name(text(&acl.name))
                .with_pattern_type(acls::pattern_type(acl))
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acls::permission(acl))
        });
        let (error_code, message) = outcome(found);
        let answer = DeleteAclsFilterResult::default().with_error_code(error_code).with_error_message(message);
        answer.with_matching_acls(deleted.collect())
    });
    DeleteAclsResponse::default().with_filter_results(filters.collect())
}
