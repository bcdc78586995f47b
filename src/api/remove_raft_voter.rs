//! RemoveRaftVoter. A voter is known by its node id alone, so any directory id will do.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use super::broker::PATIENCE;
use super::context::Call;
use super::errors::{Refusal, outcome};
use crate::metadata::Operation;
use crate::types::NodeId;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_>, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let result = match request.cluster_id.as_deref() {
        _ if let Err(refusal) = call.check_cluster(Operation::Alter) => Err(refusal),
        Some(id) if Some(id) != call.broker.image().cluster_id() => {
            Err(Refusal::new(Code::InconsistentClusterId, "This is another cluster."))
        }
        _ => call.broker.controller.remove_voter(NodeId(request.voter_id), PATIENCE).await.map_err(Refusal::from),
    };
    let (error_code, message) = outcome(&result);
    RemoveRaftVoterResponse::default().with_error_code(error_code).with_error_message(message)
}
