//! CreateTopics, and the topics that other requests create in passing.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::context::{Broker, Call};
use super::describe_configs::{source_code, topic_settings};
use super::errors::{Refusal, outcome};
use super::translate::{remove_repeats, text};
use crate::config::{Config, Overrides, Setting, check_topic_setting};
use crate::controller::{Change, NewTopic, Placement, TopicError};
use crate::metadata::Topic;
use crate::types::{CONSUMER_OFFSETS_TOPIC, NodeId, TopicId, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 2..=7;

/// Each topic's answer lists all its settings, so this bounds the answer.
const MAX_TOPICS: usize = 10_000;

pub async fn handle(call: &Call<'_>, mut request: CreateTopicsRequest) -> CreateTopicsResponse {
    let broker = call.broker();
    let repeated = remove_repeats(&mut request.topics, |topic| topic.name.clone());
    let decided = broker.controller.change_each(&request.topics, request.validate_only, |change, topic| {
        if request.topics.len() > MAX_TOPICS {
            return Err(Refusal::new(
                Code::PolicyViolation,
                format!("A request may create at most {MAX_TOPICS} topics."),
            ));
        }
        if repeated.contains(&topic.name) {
            return Err(Refusal::new(Code::InvalidRequest, "Duplicate topic name."));
        }
        Ok(change.create_topic(new_topic(&broker.config, topic)?, broker.folds_case)?)
    });
    let results = decided.await;

    let answers = request.topics.into_iter().zip(results).map(|(wanted, result)| {
        let (error_code, message) = outcome(&result);
        let answer = CreatableTopicResult::default()
            .with_name(wanted.name)
            .with_error_code(error_code)
            .with_error_message(message);
        let Ok(topic) = result else { return answer };
        if !request.validate_only {
            log_creation(&topic);
        }
        let configs =
            topic_settings(&broker.config.values, &topic.overrides).filter(|_| call.version() >= 5).map(|setting| {
                let config = CreatableTopicConfigs::default().with_name(text(setting.name));
                config.with_value(setting.value()).with_config_source(source_code(setting.layers.first()))
            });
        answer
            .with_topic_id(topic.id.0)
            .with_num_partitions(topic.partitions.len() as i32)
            .with_replication_factor(topic.partitions.first().map_or(0, |first| first.replicas.len() as i16))
            .with_configs(Some(configs.collect()))
    });
    CreateTopicsResponse::default().with_topics(answers.collect())
}

fn new_topic(config: &Config, topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let mut overrides = Overrides::new();
    for it in &topic.configs {
        let value = it
            .value
            .as_ref()
            .ok_or_else(|| Refusal::new(Code::InvalidConfig, format!("{:?} has a null value.", it.name)))?;
        overrides.insert(it.name.to_string(), check_topic_setting(&it.name, value)?);
    }
    let placement = if topic.assignments.is_empty() {
        let partitions = if topic.num_partitions == -1 { config.num_partitions } else { topic.num_partitions };
        Placement::Automatic {
            partitions,
            replication_factor: (topic.replication_factor != -1).then_some(topic.replication_factor),
        }
    } else if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "With a manual assignment, partitions and replication factor must be -1.",
        ));
    } else {
        let mut assignments: Vec<_> = topic.assignments.iter().collect();
        assignments.sort_by_key(|it| it.partition_index);
        if (0..).zip(&assignments).any(|(index, it)| it.partition_index != index) {
            return Err(TopicError::InvalidAssignment("partitions must be numbered from 0, each once").into());
        }
        Placement::Manual(assignments.iter().map(|it| it.broker_ids.iter().map(|id| NodeId(id.0)).collect()).collect())
    };
    Ok(NewTopic { id: TopicId::random(), name: topic.name.to_string(), placement, overrides })
}

/// Creates those of `names` that are missing, with the broker's defaults, and returns why any could not be.
pub async fn auto_create<'a>(broker: &Broker, mut names: Vec<&'a str>) -> HashMap<&'a str, Refusal> {
    let (config, image) = (&broker.config, broker.controller.image());
    names.retain(|&name| {
        image.topic_named(name).is_none() && (name == CONSUMER_OFFSETS_TOPIC || !is_internal_topic(name))
    });
    if names.is_empty() {
        return HashMap::new();
    }
    let new_topic = |name: &str| {
        let (mut partitions, mut overrides) = (config.num_partitions, Overrides::new());
        if name == CONSUMER_OFFSETS_TOPIC {
            partitions = config.offsets_topic_partitions;
            overrides.insert("cleanup.policy".to_owned(), "compact".to_owned());
            overrides.insert("segment.bytes".to_owned(), config.offsets_topic_segment_bytes.to_string());
        }
        let placement = Placement::Automatic { partitions, replication_factor: None };
        NewTopic { id: TopicId::random(), name: name.to_owned(), placement, overrides }
    };
    let create = |change: &mut Change, name: &&str| {
        change.create_topic(new_topic(name), broker.folds_case).map_err(Refusal::from)
    };
    let results = broker.controller.change_each(&names, false, create).await;
    let refused = names
        .into_iter()
        .zip(results)
        .filter_map(|(name, result)| Some((name, result.map(|topic| log_creation(&topic)).err()?)));
    // Another client may have been quicker.
    refused.filter(|(_, refusal)| refusal.code != Code::TopicAlreadyExists).collect()
}

fn log_creation(topic: &Topic) {
    tracing::info!("created topic {} with {} partition(s)", topic.name, topic.partitions.len());
    let idle = topic.overrides.keys().filter(|key| Setting::for_topic(key).is_some_and(|setting| !setting.enforced));
    let idle: Vec<&str> = idle.map(String::as_str).collect();
    if !idle.is_empty() && !is_internal_topic(&topic.name) {
        tracing::warn!("accepted for topic {}, but not enforced yet: {}", topic.name, idle.join(", "));
    }
}
