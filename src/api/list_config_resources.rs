//! ListConfigResources: the things that have settings.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::context::Call;
use super::translate::text;
use crate::metadata::Operation;
use crate::wire::config_codes::{BROKER, BROKER_LOGGER, GROUP, TOPIC};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

/// There are none of these. Version 0 asks only for client metrics.
const CLIENT_METRICS: i8 = 16;

pub async fn handle(call: &Call<'_>, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let (types, image, response) =
        (request.resource_types, call.broker.image(), ListConfigResourcesResponse::default());
    if let Err(refusal) = call.check_cluster(Operation::DescribeConfigs) {
        return response.with_error_code(refusal.code.code());
    }
    if !types.iter().all(|it| [TOPIC, BROKER, GROUP, BROKER_LOGGER, CLIENT_METRICS].contains(it)) {
        return response.with_error_code(Code::UnsupportedVersion.code());
    }
    let wanted =
        [GROUP, BROKER, TOPIC].into_iter().filter(|it| call.version() >= 1 && (types.is_empty() || types.contains(it)));
    let resources = wanted.flat_map(|kind| {
        let names: Vec<_> = match kind {
            GROUP => image.configured_groups().map(|id| text(id)).collect(),
            BROKER => image.brokers().map(|broker| broker.id.to_string().into()).collect(),
            _ => image.topics().map(|topic| text(&topic.name)).collect(),
        };
        names.into_iter().map(move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(name))
    });
    response.with_config_resources(resources.collect())
}
