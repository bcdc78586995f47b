//! CreateTopics, and the topics that other requests create in passing.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::broker::Broker;
use super::context::Call;
use super::describe_configs::{source_code, topic_settings};
use super::errors::{Refusal, outcome};
use super::translate::{node_ids, remove_repeats, text};
use crate::config::{Overrides, Scope, Setting};
use crate::controller::{Command, NewTopic, Outcome, Placement, Rejection};
use crate::metadata::{Operation, ResourceType};
use crate::types::{COORDINATOR_TOPICS, TopicId, is_internal_topic};

pub const VERSIONS: RangeInclusive<i16> = 2..=7;

/// Each topic's answer lists all its settings, so this bounds the answer.
const MAX_TOPICS: usize = 10_000;

pub async fn handle(call: &Call<'_>, mut request: CreateTopicsRequest) -> CreateTopicsResponse {
    let broker = call.broker;
    let repeated = remove_repeats(&mut request.topics, |topic| topic.name.clone());
    let new_topics = request.topics.iter().map(|topic| {
        if request.topics.len() > MAX_TOPICS {
            return Err(Refusal::new(
                Code::PolicyViolation,
                format!("A request may create at most {MAX_TOPICS} topics."),
            ));
        }
        if repeated.contains(&topic.name) {
            return Err(Refusal::new(Code::InvalidRequest, "Duplicate topic name."));
        }
        call.check_cluster_or_topic(Operation::Create, &topic.name)?;
        // One that creates its topics unless they exist must hear of that first.
        let exists = || broker.image().topic_named(&topic.name).map(|it| Rejection::Exists(it.name.to_string()).into());
        new_topic(broker, topic).map_err(|refusal| exists().unwrap_or(refusal))
    });
    let new_topics: Vec<_> = new_topics.collect();
    let commands = new_topics.iter().map(|topic| topic.clone().map(Command::CreateTopic));
    let results = broker.execute(commands.collect(), request.validate_only, request.timeout_ms).await;

    let (image, values) = (broker.image(), broker.values());
    let answers = request.topics.into_iter().zip(new_topics).zip(results).map(|((wanted, topic), result)| {
        let (error_code, message) = outcome(&result);
        let answer = CreatableTopicResult::default()
            .with_name(wanted.name)
            .with_error_code(error_code)
            .with_error_message(message);
        let (Ok(topic), Ok(Outcome::Created { partitions, replication_factor })) = (topic, result) else {
            return answer;
        };
        if !request.validate_only {
            log_creation(&topic, partitions);
        }
        let answer = answer.with_topic_id(topic.id.0);
        if !call.may(Operation::DescribeConfigs, ResourceType::Topic, &topic.name) {
            return answer.with_topic_config_error_code(Code::TopicAuthorizationFailed.code());
        }
        let configs = topic_settings(&values, &image, &topic.overrides, replication_factor)
            .filter(|_| call.version() >= 5)
            .map(|setting| {
                let config = CreatableTopicConfigs::default().with_name(text(setting.name));
                config.with_value(setting.value()).with_config_source(source_code(setting.layers.first()))
            });
        answer
            .with_num_partitions(partitions as i32)
            .with_replication_factor(replication_factor as i16)
            .with_configs(Some(configs.collect()))
    });
    CreateTopicsResponse::default().with_topics(answers.collect())
}

fn new_topic(broker: &Broker, topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let (config, mut overrides) = (&broker.config, Overrides::new());
    for it in &topic.configs {
        let value = it
            .value
            .as_ref()
            .ok_or_else(|| Refusal::new(Code::InvalidConfig, format!("{:?} has a null value.", it.name)))?;
        overrides.insert(it.name.to_string(), Scope::Topic.check(&it.name, value)?);
    }
    if !overrides.is_empty() {
        broker.values().topic(&overrides).check()?;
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
            return Err(Rejection::assignment("partitions must be numbered from 0, each once").into());
        }
        Placement::Manual(assignments.iter().map(|it| node_ids(&it.broker_ids)).collect())
    };
    Ok(NewTopic {
        id: TopicId::random(),
        name: topic.name.to_string(),
        placement,
        overrides,
        fold_case: broker.folds_case,
    })
}

/// Creates those of `names` that are missing, with the broker's defaults, and returns why any could not be.
pub async fn auto_create<'a>(broker: &Broker, mut names: Vec<&'a str>) -> HashMap<&'a str, Refusal> {
    let (config, image) = (&broker.config, broker.image());
    names.retain(|&name| {
        image.topic_named(name).is_none() && (COORDINATOR_TOPICS.contains(&name) || !is_internal_topic(name))
    });
    if names.is_empty() {
        return HashMap::new();
    }
    let new_topic = |name: &str| {
        let (partitions, overrides) = config.new_topic(name);
        let placement = Placement::Automatic { partitions, replication_factor: None };
        NewTopic { id: TopicId::random(), name: name.to_owned(), placement, overrides, fold_case: broker.folds_case }
    };
    let topics: Vec<NewTopic> = names.iter().map(|name| new_topic(name)).collect();
    let results =
        broker.execute(topics.iter().cloned().map(|topic| Ok(Command::CreateTopic(topic))).collect(), false, 0).await;
    let refused = names.into_iter().zip(topics).zip(results).filter_map(|((name, topic), result)| match result {
        Ok(Outcome::Created { partitions, .. }) => {
            log_creation(&topic, partitions);
            None
        }
        // The code that makes a client ask again.
        Err(refusal) if refusal.code == Code::RequestTimedOut => {
            Some((name, Refusal { code: Code::LeaderNotAvailable, ..refusal }))
        }
        // Another client may have been quicker.
        result => {
            result.err().filter(|refusal| refusal.code != Code::TopicAlreadyExists).map(|refusal| (name, refusal))
        }
    });
    refused.collect()
}

fn log_creation(topic: &NewTopic, partitions: usize) {
    tracing::info!("created topic {} with {partitions} partition(s)", topic.name);
    let idle = topic.overrides.keys().filter(|key| Setting::for_topic(key).is_some_and(|setting| !setting.enforced));
    let idle: Vec<&str> = idle.map(String::as_str).collect();
    if !idle.is_empty() && !is_internal_topic(&topic.name) {
        tracing::warn!("accepted for topic {}, but not enforced yet: {}", topic.name, idle.join(", "));
    }
}
