//! AlterClientQuotas: byte rates for users and client ids. A quota that would not be enforced is refused.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::alter_client_quotas_response as answer;
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::MAX_NAME_BYTES;
use crate::controller::Command;
use crate::metadata::{Operation, QuotaEntity, Traffic, Who};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";

pub fn key_of(traffic: Traffic) -> &'static str {
    match traffic {
        Traffic::Produce => "producer_byte_rate",
        Traffic::Fetch => "consumer_byte_rate",
    }
}

pub async fn handle(call: &Call<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let (access, mut seen) = (call.check_cluster(Operation::AlterConfigs), HashSet::new());
    let commands = request.entries.iter().map(|entry| {
        access.clone()?;
        let entity =
            entity(entry).and_then(|it| seen.insert(it.clone()).then_some(it).ok_or("The entity is named twice."));
        let command = entity.and_then(|entity| Ok(Command::SetQuotas(entity, rates(entry)?)));
        command.map_err(|problem| Refusal::new(Code::InvalidRequest, problem))
    });
    let results = call.broker.execute(commands.collect(), request.validate_only, 0).await;
    let entries = request.entries.into_iter().zip(results).map(|(entry, result)| {
        let parts = entry.entity.into_iter();
        let parts = parts
            .map(|it| answer::EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name));
        let (error_code, message) = outcome(&result);
        answer::EntryData::default()
            .with_error_code(error_code)
            .with_error_message(message)
            .with_entity(parts.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn entity(entry: &EntryData) -> Result<QuotaEntity, &'static str> {
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let who = match &*part.entity_type {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err("Quotas are for a user, a client-id or both."),
        };
        *who = match part.entity_name.as_deref() {
            _ if *who != Who::All => return Err("An entity type is given twice."),
            None => Who::Default,
            Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => Who::Named(name.into()),
            Some(_) => return Err("A name must have 1 to 1,024 bytes."),
        };
    }
    (!entry.entity.is_empty()).then_some(entity).ok_or("The entity is empty.")
}

fn rates(entry: &EntryData) -> Result<Vec<(Traffic, Option<u64>)>, &'static str> {
    let mut rates = Vec::new();
    for op in &entry.ops {
        let traffic = [Traffic::Produce, Traffic::Fetch].into_iter().find(|it| key_of(*it) == &*op.key);
        if traffic.is_none() && op.remove {
            continue;
        }
        let traffic = traffic.ok_or("The quotas are producer_byte_rate and consumer_byte_rate.")?;
        if rates.iter().any(|(other, _)| *other == traffic) {
            return Err("A quota is given twice.");
        }
        let is_rate = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
        if !op.remove && !is_rate {
            return Err("A byte rate is a whole number above 0.");
        }
        rates.push((traffic, (!op.remove).then_some(op.value as u64)));
    }
    Ok(rates)
}
