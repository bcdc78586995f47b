//! The questions that only Ottla's own tools ask.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;

use super::context::Call;
use super::errors::{Refusal, code};
use crate::group::{Cause, Rebalance};
use crate::metadata::{Operation, ResourceType};
use crate::security::{Identity, Principal};
use crate::wire::questions::{self, Question};
use crate::wire::{self, Response, WireError};

pub async fn answer(call: Call<'_>, frame: Bytes) -> Result<Response, WireError> {
    match wire::decode_peer(frame)? {
        Question::History(group) => {
            let history = call
                .with_group(Operation::Describe, &group, |groups, _| Ok(groups.history(&group)?.finished().clone()));
            let views = history.await.map(|all| Vec::from_iter(all.iter().map(|it| view(&call, it))));
            wire::encode_peer(call.envelope, &views.map_err(code))
        }
        Question::Node => wire::encode_peer(call.envelope, &node(&call).map_err(code)),
        Question::ActAs(user, address) => {
            let identity = Identity { principal: Principal::new(&user), address };
            let acted = call
                .check_node()
                .and_then(|()| Ok(call.client.acting_as.set(identity).map_err(|_| Code::InvalidRequest)?));
            wire::encode_peer(call.envelope, &acted.map_err(code))
        }
    }
}

fn node(call: &Call<'_>) -> Result<questions::Node, Refusal> {
    call.check_cluster(Operation::Describe)?;
    let node = &call.client.entrance.node;
    Ok(questions::Node {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        produced_bytes: node.metrics.produced_bytes.get(),
        fetched_bytes: node.metrics.fetched_bytes.get(),
        requests: node.metrics.requests().map(|(_, times)| times.count()).sum(),
        certificates: node.gates.expiries().map(|(listener, time)| (listener.to_owned(), time.0)).collect(),
    })
}

fn view(call: &Call<'_>, it: &Rebalance) -> questions::Rebalance {
    let sees = |topic: &str| call.may(Operation::Describe, ResourceType::Topic, topic);
    let causes = it.causes.iter().filter(|cause| !matches!(cause, Cause::Topic(topic, ..) if !sees(topic)));
    let moves = it.moves.iter().filter(|it| sees(&it.topic)).map(|it| {
        let [from, to] = [&it.from, &it.to].map(|member| member.as_deref().map(str::to_owned));
        questions::Move { topic: it.topic.to_string(), partitions: it.partitions.clone(), from, to }
    });
    questions::Rebalance {
        generation: it.generation,
        members: it.members,
        started_ms: it.started.0,
        took_ms: it.took.as_millis() as u64,
        causes: causes.map(Cause::to_string).collect(),
        cause_count: it.cause_count,
        waited_for: it.waited_for.iter().map(|(member, time)| (member.to_string(), time.as_millis() as u64)).collect(),
        moves: moves.collect(),
        moved_partitions: it.moved_partitions,
    }
}
