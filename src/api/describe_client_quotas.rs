//! DescribeClientQuotas.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::alter_client_quotas::{CLIENT_ID, USER, key_of};
use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{remove_repeats, text};
use crate::metadata::{Operation, QuotaEntity, Who};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;
/// Tools ask for its quotas too. There are none.
const IP: &str = "ip";

fn parts(entity: &QuotaEntity) -> [(&'static str, &Who); 3] {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id), (IP, &Who::All)]
}

fn check(request: &DescribeClientQuotasRequest) -> Result<(), Refusal> {
    if let Some(it) = request.components.iter().find(|it| ![USER, CLIENT_ID, IP].contains(&&*it.entity_type)) {
        let code = if it.entity_type.is_empty() { Code::InvalidRequest } else { Code::UnsupportedVersion };
        return Err(Refusal::new(code, "The entity types are user, client-id and ip."));
    }
    let is_valid = request
        .components
        .iter()
        .all(|it| matches!((it.match_type, &it._match), (EXACT, Some(_)) | (DEFAULT | SPECIFIED, None)));
    match is_valid && remove_repeats(&mut request.components.iter().collect(), |it| &it.entity_type).is_empty() {
        true => Ok(()),
        false => Err(Refusal::new(
            Code::InvalidRequest,
            "Each entity type may have one filter, with a name only if it is exact.",
        )),
    }
}

pub async fn handle(call: &Call<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let checked = call.check_cluster(Operation::DescribeConfigs).and_then(|()| check(&request));
    let passes = |(kind, who): (&str, &Who)| match (request.components.iter().find(|it| &*it.entity_type == kind), who)
    {
        (None, who) => !request.strict || *who == Who::All,
        (Some(_), Who::All) => false,
        (Some(filter), Who::Default) => filter.match_type != EXACT,
        (Some(filter), Who::Named(name)) => filter.match_type == SPECIFIED || filter._match.as_deref() == Some(name),
    };
    let ((error_code, message), image) = (outcome(&checked), call.broker.image());
    let entries = checked.ok().map(|()| {
        let found: Vec<_> =
            image.quotas().iter().filter(|((entity, _), _)| parts(entity).into_iter().all(passes)).collect();
        let entries = found.chunk_by(|((a, _), _), ((b, _), _)| a == b).map(|run| {
            let entity = parts(&run[0].0.0).into_iter().filter(|(_, who)| **who != Who::All).map(|(kind, who)| {
                let name = if let Who::Named(name) = who { Some(text(name)) } else { None };
                EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
            });
            let values = run.iter().map(|((_, traffic), rate)| {
                ValueData::default().with_key(key_of(*traffic).into()).with_value(**rate as f64)
            });
            EntryData::default().with_entity(entity.collect()).with_values(values.collect())
        });
        entries.collect()
    });
    DescribeClientQuotasResponse::default()
        .with_error_code(error_code)
        .with_error_message(message)
        .with_entries(entries)
}
