//! `ottla acls`.

use clap::ValueEnum;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use super::output::{Output, Result};
use crate::client::{Cluster, check, text};
use crate::metadata::{Operation, ResourceType};
use crate::wire::acl_codes::{ALLOW, ANY, DENY, LITERAL, PREFIXED};

pub const EXAMPLES: &str = "\
Examples:
  ottla acls add alice --operation read,write --topic orders --group billing
  ottla acls add bob --operation read --topic eu- --prefix --deny
  ottla acls list
  ottla acls remove alice --topic orders";

/// The operations that some request asks for.
#[derive(Clone, Copy, ValueEnum)]
enum Right {
    All = Operation::All as isize,
    Read = Operation::Read as isize,
    Write = Operation::Write as isize,
    Create = Operation::Create as isize,
    Delete = Operation::Delete as isize,
    Alter = Operation::Alter as isize,
    Describe = Operation::Describe as isize,
    ClusterAction = Operation::ClusterAction as isize,
    DescribeConfigs = Operation::DescribeConfigs as isize,
    AlterConfigs = Operation::AlterConfigs as isize,
    IdempotentWrite = Operation::IdempotentWrite as isize,
}

#[derive(clap::Args)]
#[group(multiple = true)]
struct Resources {
    /// A name, or * for all; these may be repeated
    #[arg(short, long, value_name = "NAME")]
    topic: Vec<String>,
    #[arg(short, long, value_name = "NAME")]
    group: Vec<String>,
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    #[arg(long)]
    cluster: bool,
}

#[derive(clap::Args)]
struct Rule {
    /// A user's name, or * for all
    #[arg(value_name = "USER")]
    name: String,
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    operation: Vec<Right>,
    #[command(flatten)]
    resources: Resources,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
    #[arg(long)]
    deny: bool,
    /// From this IP address alone
    #[arg(long)]
    host: Option<String>,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: AclCommand,
}

#[derive(clap::Subcommand)]
enum AclCommand {
    /// Show the ACLs, of one user or of all
    List {
        #[arg(value_name = "USER")]
        name: Option<String>,
    },
    /// Allow, or deny, each operation on each resource
    #[command(mut_arg("operation", |it| it.required(true)), mut_group("Resources", |it| it.required(true)))]
    Add(Rule),
    /// Remove the user's ACLs that fit all that is given; denials only with --deny
    Remove(Rule),
}

fn principal(name: &str) -> String {
    format!("User:{}", name.strip_prefix("User:").unwrap_or(name))
}

impl Rule {
    /// One for each resource and operation. What is not given matches anything.
    fn filters(&self) -> Vec<DeleteAclsFilter> {
        let (Resources { topic, group, transactional_id, cluster }, pattern) =
            (&self.resources, if self.prefix { PREFIXED } else { LITERAL });
        let named = [
            (ResourceType::Topic, topic),
            (ResourceType::Group, group),
            (ResourceType::TransactionalId, transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind as i8, Some(name.as_str()), pattern)));
        let mut resources = Vec::from_iter(named.chain(cluster.then_some((
            ResourceType::Cluster as i8,
            Some("kafka-cluster"),
            LITERAL,
        ))));
        let mut operations = Vec::from_iter(self.operation.iter().map(|it| *it as i8));
        resources.extend(resources.is_empty().then_some((ANY, None, if self.prefix { PREFIXED } else { ANY })));
        operations.extend(operations.is_empty().then_some(ANY));
        let filter = DeleteAclsFilter::default().with_principal_filter(Some(text(&principal(&self.name))));
        let filter = filter.with_host_filter(self.host.as_deref().map(text)).with_permission_type(if self.deny {
            DENY
        } else {
            ALLOW
        });
        let pairs =
            resources.into_iter().flat_map(|resource| operations.iter().map(move |operation| (resource, *operation)));
        let filters = pairs.map(|((kind, name, pattern), operation)| {
            let filter = filter.clone().with_resource_type_filter(kind).with_resource_name_filter(name.map(text));
            filter.with_pattern_type_filter(pattern).with_operation(operation)
        });
        filters.collect()
    }
}

/// From the principal, the host and the name; and the permission, the operation, the resource type and the pattern type.
fn row([principal, host, name]: [&str; 3], [permission, operation, resource, pattern]: [i8; 4]) -> [String; 7] {
    let operation = Operation::from_code(operation).map_or(operation.to_string(), |it| format!("{it:?}"));
    let resource = ResourceType::from_code(resource).map_or(resource.to_string(), |it| format!("{it:?}"));
    let (permission, pattern) =
        (if permission == DENY { "deny" } else { "allow" }, if pattern == PREFIXED { "prefix" } else { "literal" });
    [principal, permission, &operation, &resource, name, pattern, host].map(str::to_owned)
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let (what, mut rows) = (|| "ACLs".to_owned(), Vec::new());
    match arguments.command {
        AclCommand::List { name } => {
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(ANY)
                .with_pattern_type_filter(ANY)
                .with_operation(ANY);
            let request = request.with_permission_type(ANY).with_resource_name_filter(None).with_host_filter(None);
            let answer =
                cluster.call(None, &request.with_principal_filter(name.map(|it| text(&principal(&it)))), 1..=3).await?;
            check(what, answer.error_code, answer.error_message.as_deref())?;
            for (on, it) in answer.resources.iter().flat_map(|on| on.acls.iter().map(move |it| (on, it))) {
                rows.push(row(
                    [&it.principal, &it.host, &on.resource_name],
                    [it.permission_type, it.operation, on.resource_type, on.pattern_type],
                ));
            }
        }
        AclCommand::Add(rule) => {
            let creations = rule.filters().into_iter().map(|it| {
                let acl = AclCreation::default()
                    .with_resource_type(it.resource_type_filter)
                    .with_resource_name(it.resource_name_filter.unwrap_or_default());
                let acl = acl
                    .with_resource_pattern_type(it.pattern_type_filter)
                    .with_principal(it.principal_filter.unwrap_or_default());
                acl.with_host(it.host_filter.unwrap_or("*".into()))
                    .with_operation(it.operation)
                    .with_permission_type(it.permission_type)
            });
            let request = CreateAclsRequest::default().with_creations(creations.collect());
            for (result, it) in cluster.call(None, &request, 1..=3).await?.results.iter().zip(&request.creations) {
                check(what, result.error_code, result.error_message.as_deref())?;
                rows.push(row(
                    [&it.principal, &it.host, &it.resource_name],
                    [it.permission_type, it.operation, it.resource_type, it.resource_pattern_type],
                ));
            }
        }
        AclCommand::Remove(rule) => {
            for result in cluster
                .call(None, &DeleteAclsRequest::default().with_filters(rule.filters()), 1..=3)
                .await?
                .filter_results
            {
                check(what, result.error_code, result.error_message.as_deref())?;
                for it in &result.matching_acls {
                    check(what, it.error_code, it.error_message.as_deref())?;
                    rows.push(row(
                        [&it.principal, &it.host, &it.resource_name],
                        [it.permission_type, it.operation, it.resource_type, it.pattern_type],
                    ));
                }
            }
            if rows.is_empty() {
                return Err("no ACL fits; see `ottla acls list`".into());
            }
        }
    }
    const HEAD: &str = "PRINCIPAL PERMISSION OPERATION RESOURCE NAME PATTERN HOST";
    rows.sort_unstable();
    let objects =
        rows.iter().map(|row| std::collections::BTreeMap::from_iter(HEAD.split(' ').map(str::to_lowercase).zip(row)));
    out.report(&Vec::from_iter(objects), |out| out.table(HEAD, rows.clone()))
}
