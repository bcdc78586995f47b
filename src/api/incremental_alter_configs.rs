//! IncrementalAlterConfigs: changes the settings of a topic, a group, one broker or all brokers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::context::Call;
use super::describe_configs::resource_named;
use super::errors::{Refusal, outcome};
use super::translate::remove_repeats;
use crate::config::{Kind, Scope, Values};
use crate::controller::{Command, Edit};
use crate::metadata::Operation;
use crate::wire::config_codes::{APPEND, DELETE, SET, SUBTRACT, TOPIC};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: &Call<'_>, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    alter(call, request, false).await
}

/// With `replaces`, the settings that a resource does not name are deleted.
pub async fn alter(
    call: &Call<'_>,
    mut request: IncrementalAlterConfigsRequest,
    replaces: bool,
) -> IncrementalAlterConfigsResponse {
    let key = |it: &AlterConfigsResource| (it.resource_type, it.resource_name.clone());
    let (repeated, values) = (remove_repeats(&mut request.resources, key), call.broker.values());
    let commands = request.resources.iter().map(|it| {
        if repeated.contains(&key(it)) || !remove_repeats(&mut it.configs.iter().collect(), |it| &it.name).is_empty() {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "Each resource, and each of its keys, may appear only once.",
            ));
        }
        if it.resource_type == TOPIC && it.resource_name.is_empty() {
            return Err(Refusal::new(Code::InvalidRequest, "Defaults for topics are settings of the brokers."));
        }
        let resource = resource_named(call, Operation::AlterConfigs, it.resource_type, &it.resource_name)?;
        let edits = it.configs.iter().map(|it| Ok((it.name.to_string(), edit(&values, resource.scope(), it)?)));
        Ok(Command::AlterConfigs { edits: edits.collect::<Result<_, Refusal>>()?, resource, replaces })
    });
    let results = call.broker.execute(commands.collect(), request.validate_only, 0).await;
    let answers = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let (error_code, message) = outcome(&result);
        let answer = AlterConfigsResourceResponse::default().with_error_code(error_code).with_error_message(message);
        answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn edit(values: &Values, scope: Scope, config: &AlterableConfig) -> Result<Edit, Refusal> {
    // What a resource cannot have is as good as deleted. Kafka's reassignment tool clears throttles this way.
    if config.config_operation == DELETE || scope.ignores(&config.name) {
        return Ok(Edit::Delete);
    }
    let setting = scope.setting(&config.name)?;
    let value = || {
        config
            .value
            .as_deref()
            .map(str::to_owned)
            .ok_or_else(|| Refusal::new(Code::InvalidRequest, format!("{} has a null value.", config.name)))
    };
    let by_default = values.layers(setting).first().map(|layer| layer.converted()).unwrap_or_default();
    Ok(match config.config_operation {
        SET => Edit::Set(value()?),

        APPEND | SUBTRACT if !matches!(setting.kind, Kind::List | Kind::ListOf(_)) => {
            return Err(Refusal::new(Code::InvalidConfig, format!("{} is not a list.", config.name)));
        }
        APPEND => Edit::Append { items: value()?, by_default },
        SUBTRACT => Edit::Subtract { items: value()?, by_default },
        other => return Err(Refusal::new(Code::InvalidRequest, format!("There is no operation {other}."))),
    })
}
