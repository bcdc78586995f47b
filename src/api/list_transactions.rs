//! ListTransactions: the transactional ids that this node coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::context::Call;
use super::errors::code;
use super::translate::text;
use crate::metadata::{Operation, ResourceType};
use crate::pattern::Pattern;
use crate::transaction::{State, Transaction, Transactions};
use crate::types::Timestamp;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// Kafka has these too, though no transaction stays in them.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(call: &Call<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let is_known = |name: &str| OTHER_STATES.contains(&name) || State::ALL.iter().any(|state| state.name() == name);
    let unknown = request.state_filters.iter().filter(|name| !is_known(name)).cloned().collect();
    let mut response = ListTransactionsResponse::default().with_unknown_state_filters(unknown);
    let Ok(pattern) =
        request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty()).map(Pattern::new).transpose()
    else {
        return response.with_error_code(Code::InvalidRegularExpression.code());
    };
    let states = State::ALL
        .map(|state| request.state_filters.is_empty() || request.state_filters.iter().any(|it| it == state.name()));
    let (producers, now) = (BTreeSet::from_iter(request.producer_id_filters.iter().map(|id| id.0)), Timestamp::now());
    let is_wanted = |(id, it): &(&str, &Transaction)| {
        states[it.state as usize]
            && (producers.is_empty() || producers.contains(&it.producer.id.0))
            && (request.duration_filter < 0 || now.0.saturating_sub(it.started_at.0) > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
    };
    let list = |machine: &Transactions| -> Vec<TransactionState> {
        let listed = machine.list().filter(is_wanted).map(|(id, it)| {
            let state =
                TransactionState::default().with_transactional_id(text(id)).with_producer_id(it.producer.id.0.into());
            state.with_transaction_state(it.state.name().into())
        });
        listed.collect()
    };
    for shard in call.broker.transactions.shards().await {
        match async { shard?.run(|machine, _| list(machine))?.release().await }.await {
            Ok(states) => response.transaction_states.extend(states),
            Err(error) => response.error_code = code(error),
        }
    }
    response
        .transaction_states
        .retain(|it| call.may(Operation::Describe, ResourceType::TransactionalId, &it.transactional_id));
    response
}
