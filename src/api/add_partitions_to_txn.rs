//! AddPartitionsToTxn: from a producer before version 4, then from a partition's leader.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::context::Call;
use super::errors::Refusal;
use super::transactions::{before_fencing, producer};
use super::translate::{clipped, text};
use crate::metadata::{Operation, ResourceType};
use crate::transaction::{Partitions, Request, TransactionError};
use crate::types::TRANSACTION_STATE_TOPIC;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_>, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.version() < 4 {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(add(call, &transaction).await);
    }
    if let Err(refusal) = call.check_node() {
        return response.with_error_code(refusal.code.code());
    }
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default().with_topic_results(add(call, &transaction).await);
        response.results_by_transaction.push(result.with_transactional_id(transaction.transactional_id));
    }
    response
}

async fn add(call: &Call<'_>, it: &AddPartitionsToTxnTransaction) -> Vec<AddPartitionsToTxnTopicResult> {
    let image = call.broker.image();
    let wanted =
        || it.topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (clipped(&topic.name), *index)));
    let exists =
        |(topic, index): (&str, i32)| topic != TRANSACTION_STATE_TOPIC && image.partition_named(topic, index).is_some();
    // From version 4 on, the leader that sends it has checked the producer.
    let denial = |resource, name: &str| {
        (call.version() < 4).then(|| call.check(Operation::Write, resource, name).err()).flatten()
    };
    let of_id = denial(ResourceType::TransactionalId, &it.transactional_id).map(|refusal| refusal.code);
    let denials: Vec<Option<Code>> =
        it.topics.iter().map(|topic| of_id.or_else(|| Some(denial(ResourceType::Topic, &topic.name)?.code))).collect();
    let (mut failure, mut missing) = (Some(Code::OperationNotAttempted), Partitions::new());
    if denials.iter().chain([&of_id]).all(Option::is_none) && wanted().all(exists) {
        let (producer, partitions) =
            (producer(it.producer_id, it.producer_epoch), wanted().map(|it| (it.0.to_owned(), it.1)).collect());
        let request = if it.verify_only {
            Request::Verify { producer, partitions }
        } else {
            Request::Add { producer, partitions }
        };
        failure = match call.broker.transact(&it.transactional_id, request).await {
            Ok(Err(TransactionError::NotAdded(partitions))) => {
                missing = partitions;
                None
            }
            reply => reply.and_then(|reply| Ok(reply?)).err().map(|Refusal { code, .. }| code),
        };
    }
    let code = |topic: &str, index| match failure {
        _ if !exists((topic, index)) => Some(Code::UnknownTopicOrPartition),
        None => missing.contains(&(topic.to_owned(), index)).then_some(Code::TransactionAbortable),
        Some(code) => Some(if call.version() < 2 { before_fencing(code) } else { code }),
    };
    let topics = it.topics.iter().zip(denials).map(|(topic, denial)| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = denial.or_else(|| code(clipped(&topic.name), index)).map_or(0, |code| code.code());
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(text(&topic.name))
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
