//! DescribeAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::acls;
use super::context::Call;
use super::errors::outcome;
use super::translate::text;
use crate::metadata::Operation;

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(call: &Call<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let checked = acls::check_access(call, Operation::Describe).and_then(|()| acls::check_filter(&filter));
    let ((error_code, message), image) = (outcome(&checked), checked.map(|()| call.broker.image()));
    let found: Vec<_> =
        image.iter().flat_map(|it| it.acls().iter()).filter(|acl| acls::matches(&filter, acl)).collect();
    let resources = found.chunk_by(|a, b| (a.resource, a.is_prefix, &a.name) == (b.resource, b.is_prefix, &b.name));
    let resources = resources.map(|run| {
        let entries = run.iter().map(|acl| {
            let entry = AclDescription::default().with_principal(text(&acl.principal)).with_host(text(&acl.host));
            entry.with_operation(acl.operation as i8).with_permission_type(acls::permission(acl))
        });
        DescribeAclsResource::default()
            .with_resource_type(run[0].resource as i8)
            .with_resource_name(text(&run[0].name))
            .with_pattern_type(acls::pattern_type(run[0]))
            .with_acls(entries.collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(error_code)
        .with_error_message(message)
        .with_resources(resources.collect())
}
