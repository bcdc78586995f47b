//! ACLs and their filters as they are on the wire, for the three requests that have them.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::context::Call;
use super::errors::Refusal;
use crate::metadata::{Acl, Operation, ResourceType, WILDCARD};
use crate::wire::acl_codes::{ALLOW, ANY, DENY, LITERAL, MATCH, PREFIXED};

pub fn pattern_type(acl: &Acl) -> i8 {
    if acl.is_prefix { PREFIXED } else { LITERAL }
}

pub fn permission(acl: &Acl) -> i8 {
    if acl.allows { ALLOW } else { DENY }
}

pub fn check_access(call: &Call<'_>, operation: Operation) -> Result<(), Refusal> {
    call.check_cluster(operation)?;
    let disabled = || Refusal::new(Code::SecurityDisabled, "No Authorizer is configured; set authorizer.class.name.");
    call.has_acls().then_some(()).ok_or_else(disabled)
}

pub fn check_filter(filter: &DeleteAclsFilter) -> Result<(), Refusal> {
    let is_known = (filter.resource_type_filter == ANY
        || ResourceType::from_code(filter.resource_type_filter).is_some())
        && (filter.operation == ANY || Operation::from_code(filter.operation).is_some())
        && (ANY..=PREFIXED).contains(&filter.pattern_type_filter)
        && (ANY..=ALLOW).contains(&filter.permission_type);
    is_known
        .then_some(())
        .ok_or_else(|| Refusal::new(Code::InvalidRequest, "The filter has an unknown type or operation."))
}

pub fn matches(filter: &DeleteAclsFilter, acl: &Acl) -> bool {
    let has_name = filter.resource_name_filter.as_deref().is_none_or(|name| match filter.pattern_type_filter {
        MATCH if acl.is_prefix => name.starts_with(&acl.name),
        MATCH => [name, WILDCARD].contains(&&*acl.name),
        _ => name == acl.name,
    });
    has_name
        && [ANY, acl.resource as i8].contains(&filter.resource_type_filter)
        && [ANY, MATCH, pattern_type(acl)].contains(&filter.pattern_type_filter)
        && [ANY, acl.operation as i8].contains(&filter.operation)
        && [ANY, permission(acl)].contains(&filter.permission_type)
        && filter.principal_filter.as_deref().is_none_or(|it| it == acl.principal)
        && filter.host_filter.as_deref().is_none_or(|it| it == acl.host)
}
