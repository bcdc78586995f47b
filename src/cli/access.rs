//! `ottla users` and `ottla acls`.

use std::io::IsTerminal;

use clap::ValueEnum;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use serde_json::json;

use super::output::{Output, Result, list};
use crate::client::{Cluster, check, text};
use crate::metadata::{Operation, ResourceType};
use crate::security::{ITERATIONS, new_salted_password};
use crate::types::{Mechanism, ScramHash};
use crate::wire::acl_codes::{ALLOW, ANY, DENY, LITERAL, PREFIXED};

pub const USER_EXAMPLES: &str = "\
Examples:
  ottla users set alice                  # asks for the password
  ottla users set alice < password.txt
  ottla users list";

pub const ACL_EXAMPLES: &str = "\
Examples:
  ottla acls add alice --operation read,write --topic orders --group billing
  ottla acls add bob --operation read --topic eu- --prefix --deny
  ottla acls list
  ottla acls remove alice --topic orders";

#[derive(clap::Args)]
pub struct UserArguments {
    #[command(subcommand)]
    command: UserCommand,
}

#[derive(clap::Subcommand)]
enum UserCommand {
    /// Show the users and their mechanisms
    List,
    /// Create a user or change its password, which is read from standard input
    Set { name: String },
    /// Delete a user; its ACLs stay
    Delete { name: String },
}

async fn stored(cluster: &Cluster, name: Option<&str>) -> Result<Vec<(String, Vec<i8>)>> {
    let wanted = name.map(|name| describe_user_scram_credentials_request::UserName::default().with_name(text(name)));
    let answer = cluster
        .call(None, &DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::from_iter(wanted))), 0..=0)
        .await?;
    check(|| "users".to_owned(), answer.error_code, answer.error_message.as_deref())?;
    answer
        .results
        .iter()
        .try_for_each(|it| check(|| format!("user {}", it.user), it.error_code, it.error_message.as_deref()))?;
    Ok(answer
        .results
        .iter()
        .map(|it| (it.user.to_string(), it.credential_infos.iter().map(|it| it.mechanism).collect()))
        .collect())
}

fn new_password() -> Result<String> {
    let mut line = String::new();
    match std::io::stdin().is_terminal() {
        true => line = rpassword::prompt_password("New password: ")?,
        false => _ = std::io::stdin().read_line(&mut line)?,
    }
    let password = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.is_empty() {
        Err("the password is empty; give it on the first line of standard input".into())
    } else {
        Ok(password.to_owned())
    }
}

pub async fn users(arguments: UserArguments, cluster: &Cluster, out: &mut Output) -> Result {
    let request = AlterUserScramCredentialsRequest::default;
    // Kafka takes one change of a user in a request.
    let (name, done, requests): (_, _, Vec<_>) = match &arguments.command {
        UserCommand::List => {
            let mechanism = |code: &i8| {
                ScramHash::ALL.into_iter().find(|it| it.code() == *code).map_or("?", |it| Mechanism::Scram(it).name())
            };
            let users = stored(cluster, None)
                .await?
                .into_iter()
                .map(|(name, codes)| (name, Vec::from_iter(codes.iter().map(mechanism))));
            let users = std::collections::BTreeMap::from_iter(users);
            return out.report(&users, |out| {
                out.table("USER MECHANISMS", users.iter().map(|(name, it)| [name.clone(), list(it)]))
            });
        }
        UserCommand::Set { name } => {
            let password = new_password()?;
            let requests = ScramHash::ALL.map(|hash| {
                let (salt, salted) = new_salted_password(hash, &password);
                let credential = ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(hash.code());
                let credential = credential.with_iterations(*ITERATIONS.start() as i32).with_salt(salt.into());
                request().with_upsertions(vec![credential.with_salted_password(salted.into())])
            });
            (name, "set", requests.into())
        }
        UserCommand::Delete { name } => {
            let codes = stored(cluster, Some(name)).await?.into_iter().flat_map(|(_, codes)| codes);
            let deletions =
                codes.map(|code| ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(code));
            (name, "deleted", deletions.map(|it| request().with_deletions(vec![it])).collect())
        }
    };
    for request in requests {
        let results = cluster.call(None, &request, 0..=0).await?.results;
        results
            .iter()
            .try_for_each(|it| check(|| format!("user {name}"), it.error_code, it.error_message.as_deref()))?;
    }
    out.report(&json!({ "user": name, "result": done }), |out| out.line(format_args!("{name}: {done}")))
}

/// In the order of `Operation::ALL`.
#[derive(Clone, Copy, ValueEnum)]
enum Right {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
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
pub struct AclArguments {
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
        let mut operations = Vec::from_iter(self.operation.iter().map(|it| Operation::ALL[*it as usize] as i8));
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

pub async fn acls(arguments: AclArguments, cluster: &Cluster, out: &mut Output) -> Result {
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
