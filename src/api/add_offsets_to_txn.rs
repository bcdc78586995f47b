//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::broker::Broker;
use super::context::Call;
use super::create_topics::auto_create;
use super::errors::Refusal;
use super::transactions::{before_fencing, producer};
use crate::coordinator::partition_for;
use crate::metadata::{Operation, ResourceType};
use crate::transaction::{Partitions, Request};
use crate::types::CONSUMER_OFFSETS_TOPIC;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub fn partition_of(broker: &Broker, group: &str) -> Result<Partitions, Code> {
    let count =
        broker.image().topic_named(CONSUMER_OFFSETS_TOPIC).ok_or(Code::CoordinatorNotAvailable)?.partitions.len();
    Ok([(CONSUMER_OFFSETS_TOPIC.to_owned(), partition_for(group, count))].into())
}

pub async fn handle(call: &Call<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let added = async {
        call.check(Operation::Write, ResourceType::TransactionalId, &request.transactional_id)?;
        call.check(Operation::Read, ResourceType::Group, &request.group_id)?;
        auto_create(call.broker, vec![CONSUMER_OFFSETS_TOPIC]).await;
        let (producer, partitions) =
            (producer(request.producer_id, request.producer_epoch), partition_of(call.broker, &request.group_id)?);
        Ok(call.broker.transact(&request.transactional_id, Request::Add { producer, partitions }).await??)
    };
    let code =
        added.await.err().map(|Refusal { code, .. }| if call.version() < 2 { before_fencing(code) } else { code });
    AddOffsetsToTxnResponse::default().with_error_code(code.map_or(0, |code| code.code()))
}
