//! CreatePartitions: grow a topic.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{node_ids, remove_repeats};
use crate::controller::Command;
use crate::metadata::{Operation, ResourceType};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: &Call<'_>, mut request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let repeated = remove_repeats(&mut request.topics, |topic| topic.name.clone());
    let replicas = |it: &CreatePartitionsAssignment| node_ids(&it.broker_ids);
    let commands = request.topics.iter().map(|topic| {
        if repeated.contains(&topic.name) {
            return Err(Refusal::new(Code::InvalidRequest, "Duplicate topic name."));
        }
        call.check(Operation::Alter, ResourceType::Topic, &topic.name)?;
        let manual = topic.assignments.as_ref().map(|lists| lists.iter().map(replicas).collect());
        Ok(Command::CreatePartitions { topic: topic.name.to_string(), count: topic.count, manual })
    });
    let results = call.broker.execute(commands.collect(), request.validate_only, request.timeout_ms).await;
    let answers = request.topics.into_iter().zip(results).map(|(topic, result)| {
        let (error_code, message) = outcome(&result);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(error_code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(answers.collect())
}
