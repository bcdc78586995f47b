//! EndTxn: answered once the outcome is committed. The markers follow.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::context::Call;
use super::errors::Refusal;
use super::transactions::{before_fencing, producer};
use crate::metadata::{Operation, ResourceType};
use crate::transaction::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (producer, response) = (producer(request.producer_id, request.producer_epoch), EndTxnResponse::default());
    let end = Request::End { producer, commits: request.committed, bumps: call.version() >= 5 };
    let ended = async {
        call.check(Operation::Write, ResourceType::TransactionalId, &request.transactional_id)?;
        Ok(call.broker.transact(&request.transactional_id, end).await??)
    };
    match ended.await {
        Ok(next) => response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch),
        Err(Refusal { code, .. }) => {
            response.with_error_code(if call.version() < 2 { before_fencing(code) } else { code }.code())
        }
    }
}
