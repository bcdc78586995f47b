//! ElectLeaders: give partitions to their preferred replicas, or give leaderless ones to any.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{partition_named, text};
use crate::controller::Command;
use crate::metadata::Operation;
use crate::types::PartitionId;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn handle(call: &Call<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let mut image = call.current_image(Operation::Alter, request.timeout_ms).await;
    if image.is_ok() && ![PREFERRED, UNCLEAN].contains(&request.election_type) {
        image = Err(Refusal::new(Code::InvalidRequest, "An election is preferred (0) or unclean (1)."));
    }
    let topics: Vec<(&str, Vec<i32>)> = match &request.topic_partitions {
        Some(topics) => topics.iter().map(|it| (it.topic.as_str(), it.partitions.clone())).collect(),
        None => image
            .iter()
            .flat_map(|it| it.topics())
            .map(|it| (&*it.name, (0..it.partitions.len() as i32).collect()))
            .collect(),
    };
    let elect = |partition: PartitionId| Command::Elect { partition, unclean: request.election_type == UNCLEAN };
    let wanted = topics
        .iter()
        .flat_map(|(name, indexes)| indexes.iter().map(|index| partition_named(&image, name, *index).map(elect)));
    let mut results = call.broker.execute(wanted.collect(), false, request.timeout_ms).await.into_iter();

    let answers = topics.iter().map(|(name, indexes)| {
        let partitions = indexes.iter().zip(&mut results).map(|(index, result)| {
            let (error_code, message) = outcome(&result);
            PartitionResult::default().with_partition_id(*index).with_error_code(error_code).with_error_message(message)
        });
        // Asked about all partitions, it names only those that needed an election.
        let is_listed = |it: &PartitionResult| {
            request.topic_partitions.is_some() || it.error_code != Code::ElectionNotNeeded.code()
        };
        ReplicaElectionResult::default()
            .with_topic(text(name))
            .with_partition_result(partitions.filter(is_listed).collect())
    });
    let error_code = if call.version() >= 1 { outcome(&image).0 } else { 0 };
    ElectLeadersResponse::default().with_replica_election_results(answers.collect()).with_error_code(error_code)
}
