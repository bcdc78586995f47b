//! DeleteTopics, by name or by id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::context::Call;
use super::errors::{Refusal, outcome};
use super::translate::{remove_repeats, text};
use crate::controller::{Command, Rejection};
use crate::metadata::{Operation, ResourceType};
use crate::types::TopicId;

pub const VERSIONS: RangeInclusive<i16> = 1..=6;

pub async fn handle(call: &Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let broker = call.broker;
    let mut topics = request.topics;
    topics.extend(request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))));
    let key = |it: &DeleteTopicState| (it.name.clone(), it.topic_id);
    let repeated = remove_repeats(&mut topics, key);
    // By id, so that a repeated command cannot delete a new topic of the same name.
    let image = broker.current_image(request.timeout_ms).await;
    let found = topics.iter().map(|it| {
        if !broker.config.delete_topics {
            let code = if call.version() >= 3 { Code::TopicDeletionDisabled } else { Code::InvalidRequest };
            return Err(Refusal::new(code, "delete.topic.enable is false."));
        }
        let image = image.as_ref().map_err(Refusal::clone)?;
        match (&it.name, it.topic_id.is_nil()) {
            _ if repeated.contains(&key(it)) => Err(Refusal::new(Code::InvalidRequest, "Duplicate topic.")),
            (Some(name), true) => match image.topic_named(name) {
                None if call.may(Operation::Describe, ResourceType::Topic, name) => Err(Rejection::Unknown.into()),
                topic => {
                    call.check_cluster_or_topic(Operation::Delete, name).and(topic.ok_or(Rejection::Unknown.into()))
                }
            },
            (None, false) => {
                let topic = image.topic(TopicId(it.topic_id)).ok_or(Code::UnknownTopicId)?;
                call.check_cluster_or_topic(Operation::Delete, &topic.name).map(|()| topic)
            }
            _ => Err(Refusal::new(Code::InvalidRequest, "Give either a topic's name or its id.")),
        }
    });
    let found: Vec<_> = found.collect();
    let commands = found.iter().map(|topic| topic.clone().map(|topic| Command::DeleteTopic(topic.id)));
    let results = broker.execute(commands.collect(), false, request.timeout_ms).await;
    let results = results.into_iter().zip(found).map(|(result, topic)| result.and(topic));
    let answers = topics.into_iter().zip(results).map(|(wanted, result)| {
        let (error_code, message) = outcome(&result);
        let answer = DeletableTopicResult::default().with_error_code(error_code).with_error_message(message);
        match result.inspect(|topic| tracing::info!("deleted topic {}", topic.name)) {
            Ok(topic) => answer.with_name(Some(text(&topic.name))).with_topic_id(topic.id.0),
            Err(_) => {
                let named = image.as_ref().ok().and_then(|image| image.topic(TopicId(wanted.topic_id)));
                let named = named.filter(|it| call.may(Operation::Describe, ResourceType::Topic, &it.name));
                answer.with_name(wanted.name.or(named.map(|it| text(&it.name)))).with_topic_id(wanted.topic_id)
            }
        }
    });
    DeleteTopicsResponse::default().with_responses(answers.collect())
}
