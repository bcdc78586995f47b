//! DescribeCluster: the cluster's id and brokers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::access::CLUSTER;
use super::context::Call;
use super::translate::text;
use crate::metadata::ResourceType;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(call: &Call<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let code = if request.endpoint_type == CONTROLLERS {
            Code::MismatchedEndpointType
        } else {
            Code::UnsupportedEndpointType
        };
        return response
            .with_error_code(code.code())
            .with_error_message(Some("This endpoint describes only brokers.".into()));
    }
    let image = call.broker.image();
    let brokers =
        image.brokers().filter(|broker| !broker.fenced || request.include_fenced_brokers).filter_map(|broker| {
            let (host, port) = call.client.route_to(&image, broker)?;
            let rack = broker.rack.as_deref().map(text);
            Some(
                DescribeClusterBroker::default()
                    .with_broker_id(broker.id.0.into())
                    .with_host(host)
                    .with_port(port)
                    .with_rack(rack)
                    .with_is_fenced(broker.fenced),
            )
        });
    response
        .with_cluster_id(text(image.cluster_id().unwrap_or_default()))
        .with_controller_id(call.broker.controller_id(&image).into())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(call.operations(
            request.include_cluster_authorized_operations,
            ResourceType::Cluster,
            CLUSTER,
        ))
}
