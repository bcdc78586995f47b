//! DescribeUserScramCredentials: each user's mechanisms and iterations, and nothing of the keys.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{remove_repeats, text};
use crate::metadata::Operation;
use crate::types::ScramHash;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (access, image) = (call.check_cluster(Operation::Describe), call.broker.image());
    let mut names: Vec<&str> = request.users.iter().flatten().map(|user| &*user.name).collect();
    let repeated = remove_repeats(&mut names, |name| *name);
    if names.is_empty() && access.is_ok() {
        names.extend(image.credentials().keys().map(|(name, _)| name.as_str()));
        names.dedup();
    }
    let results = names.into_iter().map(|name| {
        let infos = ScramHash::ALL.into_iter().filter_map(|hash| {
            let iterations = image.credential(name, hash)?.iterations as i32;
            Some(CredentialInfo::default().with_mechanism(hash.code()).with_iterations(iterations))
        });
        let found = access.clone().and_then(|()| match Vec::from_iter(infos) {
            _ if repeated.contains(name) => Err(Refusal::new(Code::DuplicateResource, "The user is named twice.")),
            infos if infos.is_empty() => Err(Refusal::new(Code::ResourceNotFound, "The user has no credential.")),
            infos => Ok(infos),
        });
        let (error_code, message) = outcome(&found);
        let result = DescribeUserScramCredentialsResult::default().with_user(text(name)).with_error_code(error_code);
        result.with_error_message(message).with_credential_infos(found.unwrap_or_default())
    });
    let (error_code, message) = outcome(&access);
    let response = DescribeUserScramCredentialsResponse::default().with_error_code(error_code);
    response.with_error_message(message).with_results(results.collect())
}
