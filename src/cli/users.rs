//! `ottla users`.

use std::io::IsTerminal;

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::*;
use serde_json::json;

use super::output::{Output, Result, list};
use crate::client::{Cluster, check, text};
use crate::security::{ITERATIONS, new_salted_password};
use crate::types::{Mechanism, ScramHash};

pub const EXAMPLES: &str = "\
Examples:
  ottla users set alice                  # asks for the password
  ottla users set alice < password.txt
  ottla users list";

#[derive(clap::Args)]
pub struct Arguments {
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

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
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
