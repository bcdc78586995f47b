//! CreateAcls.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::access::CLUSTER;
use super::acls;
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::MAX_NAME_BYTES;
use crate::controller::Command;
use crate::metadata::{Acl, Operation, ResourceType};
use crate::wire::acl_codes::{ALLOW, DENY, LITERAL, PREFIXED};

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(call: &Call<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let access = acls::check_access(call, Operation::Alter);
    let commands = request.creations.iter().map(|it| {
        access.clone()?;
        Ok(Command::SetAcl(Arc::new(acl(it).map_err(|problem| Refusal::new(Code::InvalidRequest, problem))?), true))
    });
    let results = call.broker.execute(commands.collect(), false, 0).await;
    let results = results.iter().map(outcome);
    let results =
        results.map(|(code, message)| AclCreationResult::default().with_error_code(code).with_error_message(message));
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(it: &AclCreation) -> Result<Acl, &'static str> {
    let resource = ResourceType::from_code(it.resource_type).ok_or("The resource type is invalid.")?;
    let operation = Operation::from_code(it.operation).ok_or("The operation is invalid.")?;
    let [name, principal, host] = [&*it.resource_name, &it.principal, &it.host];
    Err(match () {
        () if ![LITERAL, PREFIXED].contains(&it.resource_pattern_type) => {
            "The pattern type must be literal or prefixed."
        }
        () if ![ALLOW, DENY].contains(&it.permission_type) => "The permission must be allow or deny.",
        () if name.is_empty() => "The resource name is empty.",
        () if resource == ResourceType::Cluster && name != CLUSTER => "The cluster's resource name is kafka-cluster.",
        () if !principal.contains(':') => "A principal is written as User:NAME.",
        // It would match nobody, and one that denies would look as if it held.
        () if host.is_empty() || host.contains('/') => "A host is one address, or *.",
        () if [name, principal, host].iter().any(|it| it.len() > MAX_NAME_BYTES) => "A name is over 1,024 bytes.",
        () => {
            let (is_prefix, allows) = (it.resource_pattern_type == PREFIXED, it.permission_type == ALLOW);
            let [name, principal, host] = [name, principal, host].map(str::to_owned);
            return Ok(Acl { resource, is_prefix, name, principal, host, operation, allows });
        }
    })
}
