//! InitProducerId, for idempotent producers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::context::Call;
use super::errors::code;
use crate::controller::Rejection;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let half_given = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    // Outside a transaction, even a producer that has an id gets a new one.
    let id = match request.transactional_id.is_some() || half_given {
        true => Err(Code::InvalidRequest.code()),
        false => call.broker.controller.next_producer_id().await.map_err(|rejection| match rejection {
            // The code that makes a client ask again.
            Rejection::NotYet(_) => Code::CoordinatorLoadInProgress.code(),
            other => code(other),
        }),
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.0.into()),
        Err(code) => InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1),
    }
}
