//! DescribeTransactions: a transactional id's producer, and its latest transaction.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::context::Call;
use super::errors::Refusal;
use super::transactions::by_topic;
use super::translate::{remove_repeats, text};
use crate::metadata::{Operation, ResourceType};
use crate::transaction::Transaction;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, mut request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    remove_repeats(&mut request.transactional_ids, Clone::clone);
    let mut states = Vec::new();
    for id in request.transactional_ids {
        let (found, answer) = (find(call, &id).await, TransactionState::default().with_transactional_id(id));
        let topic = |(name, indexes)| TopicData::default().with_topic(text(name)).with_partitions(indexes);
        states.push(match found {
            Ok(it) => answer
                .with_transaction_state(it.state.name().into())
                .with_transaction_timeout_ms(it.timeout_ms)
                .with_transaction_start_time_ms(it.started_at.0)
                .with_producer_id(it.producer.id.0.into())
                .with_producer_epoch(it.producer.epoch)
                .with_topics(by_topic(&it.partitions).into_iter().map(topic).collect()),
            Err(refusal) => answer.with_error_code(refusal.code.code()),
        });
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn find(call: &Call<'_>, id: &str) -> Result<Transaction, Refusal> {
    call.check(Operation::Describe, ResourceType::TransactionalId, id)?;
    if id.is_empty() {
        return Err(Code::InvalidRequest.into());
    }
    let held = call.broker.transactions.shard(id).await?.run(|machine, _| machine.get(id).cloned())?;
    let mut transaction = held.release().await?.ok_or(Code::TransactionalIdNotFound)?;
    transaction.partitions.retain(|(topic, _)| call.may(Operation::Describe, ResourceType::Topic, topic));
    Ok(transaction)
}
