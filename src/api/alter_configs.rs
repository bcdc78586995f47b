//! AlterConfigs: replaces all of a resource's own settings.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest};

use super::context::Call;
use super::incremental_alter_configs::alter;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: &Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let resources = request.resources.into_iter().map(|resource| {
        let configs =
            resource.configs.into_iter().map(|it| AlterableConfig::default().with_name(it.name).with_value(it.value));
        let altered = AlterConfigsResource::default().with_resource_type(resource.resource_type);
        altered.with_resource_name(resource.resource_name).with_configs(configs.collect())
    });
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(resources.collect())
        .with_validate_only(request.validate_only);
    let responses = alter(call, request, true).await.responses.into_iter().map(|it| {
        let answer =
            AlterConfigsResourceResponse::default().with_error_code(it.error_code).with_error_message(it.error_message);
        answer.with_resource_type(it.resource_type).with_resource_name(it.resource_name)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
