//! TxnOffsetCommit: offsets that count only if their transaction commits.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::add_offsets_to_txn::partition_of;
use super::context::Call;
use super::errors::{Refusal, code};
use super::offset_commit::Checker;
use super::transactions::{before_fencing, producer};
use super::translate::{caller, text};
use crate::group::Commit;
use crate::metadata::{Operation, ResourceType};
use crate::storage::{AppendError, Proof};

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

pub async fn handle(call: &Call<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (image, mut topics) = (call.broker.image(), Vec::new());
    let mut checker = Checker::new(call, &request.group_id, &image, call.version() >= 6);
    let access = call.check(Operation::Write, ResourceType::TransactionalId, &request.transactional_id);
    checker.denial = access.err().map(|refusal| refusal.code).or(checker.denial);
    for wanted in &request.topics {
        let topic = checker.topic(&wanted.name, wanted.topic_id);
        let partitions = wanted.partitions.iter().map(|it| {
            let offset = (it.committed_offset, it.committed_leader_epoch);
            let accepted = checker.accept(topic, it.partition_index, offset, it.committed_metadata.as_deref());
            let answer = TxnOffsetCommitResponsePartition::default().with_partition_index(it.partition_index);
            answer.with_error_code(accepted.err().map_or(0, code))
        });
        let answer =
            TxnOffsetCommitResponseTopic::default().with_name(text(&wanted.name)).with_topic_id(wanted.topic_id);
        topics.push(answer.with_partitions(partitions.collect()));
    }
    if checker.denial.is_some() {
        return TxnOffsetCommitResponse::default().with_topics(topics);
    }
    let error_code = commit(call, &request, checker.commits).await.err().map_or(0, |Refusal { code, .. }| {
        match before_fencing(code) {
            Code::GroupIdNotFound | Code::StaleMemberEpoch if call.version() < 6 => Code::IllegalGeneration,
            Code::TransactionAbortable if call.version() < 4 => Code::InvalidTxnState,
            Code::ConcurrentTransactions => Code::CoordinatorLoadInProgress,
            code => code,
        }
        .code()
    });
    let accepted = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == 0);
    accepted.for_each(|partition| partition.error_code = error_code);
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit(call: &Call<'_>, request: &TxnOffsetCommitRequest, commits: Vec<Commit<'_>>) -> Result<(), Refusal> {
    let (broker, id) = (call.broker, request.group_id.as_str());
    let producer = producer(request.producer_id, request.producer_epoch);
    if producer.id.0 < 0 || producer.epoch < 0 {
        return Err(Code::InvalidProducerIdMapping.into());
    }
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let (shard, mut proof) =
        (broker.groups.shard(id).await?, Proof { has_own_epoch: call.version() >= 5, ..Proof::default() });
    broker.replicas.storage.ready().await;
    loop {
        shard.check_writable()?;
        let decide = |groups: &mut crate::group::Groups, step: &mut _| {
            groups.commit(id, caller, commits.clone(), Some(producer.id), step)
        };
        match shard.run_in_transaction(producer, proof, decide)? {
            Err(AppendError::Unverified(fence)) if proof.verified.is_none() => {
                broker
                    .enlist(&request.transactional_id, producer, partition_of(broker, id)?, proof.has_own_epoch)
                    .await?;
                proof.verified = Some(fence);
            }
            held => return Ok(held?.release().await??),
        }
    }
}
