//! DescribeConfigs, for topics, groups, this broker, and what was changed for all brokers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{remove_repeats, text};
use crate::config::{Kind, Layer, Overrides, SETTINGS, Scope, Setting, Source, Values};
use crate::controller::{Rejection, Resource, check_topic_name};
use crate::metadata::{Image, Operation, PartitionState, ResourceType, min_isr};
use crate::types::NodeId;
use crate::wire::config_codes::{BROKER, GROUP, TOPIC};

pub const VERSIONS: RangeInclusive<i16> = 1..=4;

const MIN_ISR: &str = "min.insync.replicas";

/// A setting as one resource has it.
pub struct Described {
    pub name: &'static str,
    pub layers: Vec<Layer>,
    setting: &'static Setting,
}

impl Described {
    pub fn value(&self) -> Option<StrBytes> {
        self.layers.first().filter(|_| !self.is_sensitive()).map(|layer| layer.converted().into())
    }

    fn is_sensitive(&self) -> bool {
        self.setting.kind == Kind::Password
    }
}

/// Some defaults depend on the cluster. Clients are told the number.
fn or_computed(mut layers: Vec<Layer>, name: &'static str, computed: impl ToString) -> Vec<Layer> {
    layers.extend(layers.is_empty().then(|| Layer::new(name, Source::Default, &computed.to_string())));
    layers
}

pub fn topic_settings(
    values: &Values,
    image: &Image,
    overrides: &Overrides,
    replication_factor: usize,
) -> impl Iterator<Item = Described> {
    SETTINGS.iter().filter_map(move |setting| {
        let (name, mut layers) = (setting.topic_name?, values.layers_in(Scope::Topic, setting, overrides));
        if name == MIN_ISR {
            layers.retain(|layer| layer.source != Source::Broker);
            let is_static = layers.iter().all(|layer| layer.source == Source::Topic);
            layers.extend(
                image
                    .default_min_isr()
                    .filter(|_| is_static)
                    .map(|count| Layer::new(name, Source::Broker, &count.to_string())),
            );
            layers = or_computed(layers, name, min_isr(None, replication_factor));
        }
        Some(Described { name, layers, setting })
    })
}

pub fn source_code(layer: Option<&Layer>) -> i8 {
    match layer.map(|layer| layer.source) {
        Some(Source::Topic) => 1,
        Some(Source::Group) => 8,
        Some(Source::DynamicBroker) => 2,
        Some(Source::DynamicDefault) => 3,
        Some(Source::Broker) => 4,
        Some(Source::Default) | None => 5,
    }
}

/// For a caller that has this right on it.
pub fn resource_named(call: &Call<'_>, operation: Operation, kind: i8, name: &str) -> Result<Resource, Refusal> {
    match kind {
        TOPIC => call.check(operation, ResourceType::Topic, name)?,
        GROUP => call.check(operation, ResourceType::Group, name)?,
        _ => call.check_cluster(operation)?,
    }
    let invalid = |message: String| Refusal::new(Code::InvalidRequest, message);
    match (kind, name) {
        (TOPIC, _) => Ok(check_topic_name(name).map(|()| Resource::Topic(name.to_owned()))?),
        (GROUP, "") => Err(invalid("The group id is empty.".to_owned())),
        (GROUP, _) => Ok(Resource::Group(name.to_owned())),
        (BROKER, "") => Ok(Resource::Broker(None)),
        (BROKER, _) => name
            .parse()
            .map(|id| Resource::Broker(Some(NodeId(id))))
            .map_err(|_| invalid(format!("{name:?} is not a broker's id."))),
        _ => Err(invalid(format!("Resource type {kind} has no settings here."))),
    }
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Bool => 1,
        Kind::Text | Kind::OneOf(_) => 2,
        Kind::Int(_) | Kind::Between(..) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::List | Kind::ListOf(_) => 7,
        Kind::Password => 9,
    }
}

pub async fn handle(call: &Call<'_>, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    remove_repeats(&mut request.resources, |it| (it.resource_type, it.resource_name.clone()));
    let values = call.broker.values();
    let results = request.resources.into_iter().map(|resource| {
        let settings = settings(call, &values, &resource);
        let (error_code, message) = outcome(&settings);
        let keys = resource.configuration_keys.unwrap_or_default();
        let wanted =
            settings.into_iter().flatten().filter(|it| keys.is_empty() || keys.iter().any(|key| key == it.name));
        let configs = wanted.map(|it| {
            let synonym = |layer: &Layer| {
                let synonym = DescribeConfigsSynonym::default().with_name(layer.name.into());
                synonym
                    .with_value((!it.is_sensitive()).then(|| text(&layer.value)))
                    .with_source(source_code(Some(layer)))
            };
            DescribeConfigsResourceResult::default()
                .with_name(it.name.into())
                .with_value(it.value())
                .with_is_sensitive(it.is_sensitive())
                .with_read_only(resource.resource_type == BROKER && Scope::Broker.name_of(it.setting).is_none())
                .with_config_source(source_code(it.layers.first()))
                .with_synonyms(it.layers.iter().filter(|_| request.include_synonyms).map(synonym).collect())
                .with_config_type(type_code(it.setting.kind))
                .with_documentation(request.include_documentation.then(|| it.setting.doc.into()))
        });
        DescribeConfigsResult::default()
            .with_error_code(error_code)
            .with_error_message(message)
            .with_configs(configs.collect())
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn settings(call: &Call<'_>, values: &Values, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Refusal> {
    let (config, image) = (&call.broker.config, call.broker.image());
    let resource = resource_named(call, Operation::DescribeConfigs, resource.resource_type, &resource.resource_name)?;
    match &resource {
        Resource::Topic(name) => {
            let topic = image.topic_named(name).ok_or(Rejection::Unknown)?;
            let factor = topic.partitions.first().map_or(1, PartitionState::replication_factor);
            Ok(topic_settings(values, &image, &topic.overrides, factor).collect())
        }
        Resource::Group(id) => {
            let overrides = image.group_overrides(id).cloned().unwrap_or_default();
            let described = |setting: &'static Setting| {
                Some(Described {
                    name: setting.group_name?,
                    layers: values.layers_in(Scope::Group, setting, &overrides),
                    setting,
                })
            };
            Ok(SETTINGS.iter().filter_map(described).collect())
        }
        Resource::Broker(None) => {
            let described = |setting: &'static Setting| {
                let name = Scope::Broker.name_of(setting)?;
                let layer = Layer::new(name, Source::DynamicDefault, image.broker_overrides(None)?.get(name)?);
                Some(Described { name, layers: vec![layer], setting })
            };
            Ok(SETTINGS.iter().filter_map(described).collect())
        }
        Resource::Broker(Some(id)) if *id == config.node_id => {
            let factor = config.cluster.replication_factor(image.expected_brokers(config.cluster.voters.keys()));
            let described = |setting: &'static Setting| {
                let (name, layers) = (setting.broker_name?, values.layers(setting));
                let layers = match name {
                    "default.replication.factor" => or_computed(layers, name, factor),
                    MIN_ISR | "transaction.state.log.min.isr" => {
                        or_computed(layers, name, min_isr(None, factor as usize))
                    }
                    _ => layers,
                };
                Some(Described { name, layers, setting })
            };
            Ok(SETTINGS.iter().filter_map(described).collect())
        }
        Resource::Broker(Some(id)) => {
            Err(Refusal::new(Code::InvalidRequest, format!("This is broker {}, not {id}.", config.node_id)))
        }
    }
}
