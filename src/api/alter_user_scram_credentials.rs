//! AlterUserScramCredentials: a user's changes succeed or fail together.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};

use super::access::CLUSTER;
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{MAX_NAME_BYTES, text};
use crate::controller::Command;
use crate::metadata::{Image, Operation, ResourceType};
use crate::security::{self, ITERATIONS, Principal};
use crate::types::ScramHash;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

const MAX_SALT_BYTES: usize = 256;

/// A mechanism's number, with its new credential unless it is deleted.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub async fn handle(call: &Call<'_>, request: AlterUserScramCredentialsRequest) -> AlterUserScramCredentialsResponse {
    let mut users = BTreeMap::<&str, Vec<Change<'_>>>::new();
    request.deletions.iter().for_each(|it| users.entry(&it.name).or_default().push((it.mechanism, None)));
    request.upsertions.iter().for_each(|it| users.entry(&it.name).or_default().push((it.mechanism, Some(it))));
    let image = call.current_image(Operation::Alter, 0).await;
    let commands = users.iter().map(|(name, changes)| command(call, &*image.clone()?, name, changes));
    let results = call.broker.execute(commands.collect(), false, 0).await;
    let results = users.keys().zip(&results).map(|(name, result)| {
        let (error_code, message) = outcome(result);
        AlterUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_error_code(error_code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// Whether this user could speak as a node.
fn is_privileged(call: &Call<'_>, principal: &Principal) -> bool {
    let mut logins = call.broker.config.security.protections.iter().filter_map(|it| it.sasl.as_ref()?.login.as_ref());
    logins.any(|login| login.user == **principal.user()) || call.with_authorizer(|it| it.is_super_user(principal))
}

fn command(call: &Call<'_>, image: &Image, name: &str, changes: &[Change<'_>]) -> Result<Command, Refusal> {
    let unacceptable = |problem| Refusal::new(Code::UnacceptableCredential, problem);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(unacceptable("A user's name must have 1 to 1,024 bytes."));
    }
    // Without ACLs any user may send this request, but must not become a node by it.
    if !call.has_acls()
        && is_privileged(call, &Principal::new(name))
        && !is_privileged(call, &call.client.identity().principal)
    {
        let refusal = call.deny(Operation::Alter, ResourceType::Cluster, CLUSTER);
        return Err(Refusal::new(refusal.code, "Only a super user may change a super user, or the nodes' own user."));
    }
    let mut credentials = Vec::new();
    for &(mechanism, new) in changes {
        let hash = ScramHash::ALL.into_iter().find(|hash| hash.code() == mechanism);
        let hash =
            hash.ok_or_else(|| Refusal::new(Code::UnsupportedSaslMechanism, "The SCRAM mechanism is unknown."))?;
        let iterations = new.map_or(0, |it| it.iterations as u32);
        credentials.push(match new {
            _ if credentials.iter().any(|(other, _)| *other == hash) => {
                return Err(Refusal::new(Code::DuplicateResource, "A request may change a credential only once."));
            }
            None if image.credential(name, hash).is_none() => {
                return Err(Refusal::new(Code::ResourceNotFound, "The user has no credential for this mechanism."));
            }
            None => (hash, None),
            Some(_) if !ITERATIONS.contains(&iterations) => {
                return Err(unacceptable("The iterations must be 4096 to 16384."));
            }
            Some(it) if !(1..=MAX_SALT_BYTES).contains(&it.salt.len()) || it.salted_password.is_empty() => {
                return Err(unacceptable("It takes a salted password, and a salt of 1 to 256 bytes."));
            }
            Some(it) => (hash, Some(security::credential(hash, &it.salted_password, &it.salt, iterations))),
        });
    }
    Ok(Command::SetUser { name: name.to_owned(), credentials, is_first: false })
}
