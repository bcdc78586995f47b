//! IncrementalAlterConfigs: change a topic's or a group's settings. Brokers have none that change while they run.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::context::Call;
use super::describe_configs::{BROKER, GROUP, TOPIC, group_name};
use super::errors::{Refusal, outcome};
use super::translate::remove_repeats;
use crate::config::{Kind, Scope, Values};
use crate::controller::{Command, Edit, Resource, check_topic_name};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(call: &Call<'_>, mut request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let key = |it: &AlterConfigsResource| (it.resource_type, it.resource_name.clone());
    let repeated = remove_repeats(&mut request.resources, key);
    let invalid = |message: &str| Err(Refusal::new(Code::InvalidRequest, message));
    let commands = request.resources.iter().map(|resource| match resource.resource_type {
        _ if repeated.contains(&key(resource)) => invalid("Each resource may appear only once."),
        _ if !remove_repeats(&mut resource.configs.iter().collect(), |it| &it.name).is_empty() => {
            invalid("Each key may appear only once.")
        }
        TOPIC => {
            check_topic_name(&resource.resource_name)?;
            command(call, Scope::Topic, Resource::Topic(resource.resource_name.to_string()), &resource.configs)
        }
        GROUP => command(
            call,
            Scope::Group,
            Resource::Group(group_name(&resource.resource_name)?.to_owned()),
            &resource.configs,
        ),
        // What was never set is as good as deleted. Kafka's reassignment tool clears throttles this way.
        BROKER if resource.configs.iter().all(|it| it.config_operation == DELETE) => Ok(None),
        BROKER => {
            invalid("A broker's settings cannot be changed while it runs, and there are no replication throttles.")
        }
        _ => invalid("This type of resource has no settings here."),
    });
    let commands: Vec<Result<Option<Command>, Refusal>> = commands.collect();
    let for_controller = commands.iter().cloned().filter_map(Result::transpose).collect();
    let mut results = call.broker.execute(for_controller, request.validate_only, 0).await.into_iter();
    let answers = request.resources.into_iter().zip(commands).map(|(resource, command)| {
        let (error_code, message) =
            command.transpose().and_then(|_| results.next()).as_ref().map(outcome).unwrap_or_default();
        let answer = AlterConfigsResourceResponse::default().with_error_code(error_code).with_error_message(message);
        answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn command(
    call: &Call<'_>,
    scope: Scope,
    resource: Resource,
    configs: &[AlterableConfig],
) -> Result<Option<Command>, Refusal> {
    let edits = configs.iter().map(|it| Ok((it.name.to_string(), edit(&call.broker.config.values, scope, it)?)));
    Ok(Some(Command::AlterConfigs { resource, edits: edits.collect::<Result<_, Refusal>>()? }))
}

fn edit(values: &Values, scope: Scope, config: &AlterableConfig) -> Result<Edit, Refusal> {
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
        DELETE => Edit::Delete,
        APPEND | SUBTRACT if !matches!(setting.kind, Kind::List | Kind::ListOf(_)) => {
            return Err(Refusal::new(Code::InvalidConfig, format!("{} is not a list.", config.name)));
        }
        APPEND => Edit::Append { items: value()?, by_default },
        SUBTRACT => Edit::Subtract { items: value()?, by_default },
        other => return Err(Refusal::new(Code::InvalidRequest, format!("There is no operation {other}."))),
    })
}
