//! InitProducerId: a new id for an idempotent producer, and a new epoch for a transactional one.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::context::Call;
use super::errors::Refusal;
use super::transactions::{before_fencing, producer};
use crate::metadata::{Operation, ResourceType};
use crate::security::Authorizer;
use crate::transaction::Request;
use crate::types::Producer;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(call, &request).await {
        Ok(producer) => response.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch),
        Err(Refusal { code, .. }) => {
            let code = if call.version() < 4 { before_fencing(code) } else { code };
            response.with_error_code(code.code()).with_producer_epoch(-1)
        }
    }
}

async fn init(call: &Call<'_>, request: &InitProducerIdRequest) -> Result<Producer, Refusal> {
    let writes = |it: Authorizer<'_>| it.allows_on_any(call.client.identity(), Operation::Write, ResourceType::Topic);
    match &request.transactional_id {
        Some(id) => call.check(Operation::Write, ResourceType::TransactionalId, id)?,
        None if call.with_authorizer(writes) => {}
        None => call.check_cluster(Operation::IdempotentWrite)?,
    }
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(Code::InvalidRequest.into());
    }
    // Outside a transaction, even a producer that has an id gets a new one.
    let Some(id) = &request.transactional_id else {
        return Ok(Producer { id: call.broker.new_producer_id().await?, epoch: 0 });
    };
    let expected = (request.producer_id.0 != -1).then(|| producer(request.producer_id, request.producer_epoch));
    Ok(call.broker.transact(id, Request::Init { timeout_ms: request.transaction_timeout_ms, expected }).await??)
}
