//! Creates the topics in `create.topics`, before any client could have them created with other settings.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use tokio::time::{Instant, sleep};

use super::broker::Broker;
use crate::config::FirstTopic;
use crate::controller::{Command, NewTopic, Placement};
use crate::types::{TopicId, is_internal_topic};

/// How long the other brokers of a cluster may take to start.
const PATIENCE: Duration = Duration::from_secs(60);

impl Broker {
    /// One that exists is left as it is.
    pub async fn create_first_topics(&self) -> Result<(), String> {
        let deadline = Instant::now() + if self.config.cluster.voters.is_empty() { Duration::ZERO } else { PATIENCE };
        for topic in &self.config.first_topics {
            self.create_first(topic, deadline).await.map_err(|reason| format!("{:?}: {reason}", topic.name))?;
        }
        Ok(())
    }

    async fn create_first(&self, topic: &FirstTopic, deadline: Instant) -> Result<(), String> {
        let FirstTopic { ref name, partitions, replication_factor, is_compacted } = *topic;
        if is_internal_topic(name) {
            return Err("the name is reserved".to_owned());
        }
        let mut has_waited = false;
        while self.image().topic_named(name).is_none() {
            let overrides =
                is_compacted.then(|| ("cleanup.policy".to_owned(), "compact".to_owned())).into_iter().collect();
            let placement = Placement::Automatic { partitions, replication_factor };
            let new = NewTopic {
                id: TopicId::random(),
                name: name.clone(),
                placement,
                overrides,
                fold_case: self.folds_case,
            };
            let Some(Err(refusal)) = self.execute(vec![Ok(Command::CreateTopic(new))], false, 0).await.pop() else {
                break;
            };
            let may_pass = refusal.code.is_retriable()
                || [Code::InvalidReplicationFactor, Code::TopicAlreadyExists].contains(&refusal.code);
            if !may_pass || Instant::now() >= deadline {
                return Err(refusal.message.map_or(refusal.code.to_string(), |it| it.to_string()));
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::info!("waiting for other brokers, to create {name:?}");
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
