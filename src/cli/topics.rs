//! `ottla topics`.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest,
};
use serde_json::json;

use super::cluster::reach_goal;
use super::output::{Output, Result, cell, list, size};
use crate::client::{self, Cluster, TIMEOUT_MS, check, text};
use crate::inspect::{self, Goal};
use crate::wire::config_codes::{DELETE, TOPIC};

pub const EXAMPLES: &str = "\
Examples:
  ottla topics create orders -p 6 -c retention.ms=86400000
  ottla topics describe orders
  ottla topics alter orders --partitions 12 --replication-factor 3";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args, Default)]
#[group(multiple = true)]
pub struct Shape {
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// Set a topic setting; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    pub config: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each topic's partitions and replicas
    List {
        /// Also the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Create topics; what is not given is the cluster's default
    Create {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        shape: Shape,
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Show each partition's leader, replicas, ISR, offsets and size
    Describe {
        /// All by default
        topics: Vec<String>,
    },
    /// Add partitions, change the replication factor, or change settings
    Alter {
        topic: String,
        #[command(flatten)]
        shape: Shape,
        /// Return a setting to its default
        #[arg(long, value_name = "KEY", required_unless_present = "Shape")]
        delete_config: Vec<String>,
    },
    /// Delete topics with all their records
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
    },
}

pub fn pair(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub async fn create(cluster: &Cluster, name: &str, shape: &Shape) -> client::Result<()> {
    let configs = shape
        .config
        .iter()
        .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
    let topic = CreatableTopic::default().with_name(text(name)).with_configs(configs.collect());
    let topic = topic
        .with_num_partitions(shape.partitions.unwrap_or(-1))
        .with_replication_factor(shape.replication_factor.unwrap_or(-1));
    let answer = cluster
        .call(None, &CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS), 4..=7)
        .await?;
    answer
        .topics
        .iter()
        .try_for_each(|it| check(|| format!("topic {name}"), it.error_code, it.error_message.as_deref()))
}

pub async fn delete(cluster: &Cluster, name: &str) -> client::Result<()> {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name)]).with_timeout_ms(TIMEOUT_MS);
    let answer = cluster.call(None, &request, 1..=5).await?;
    answer
        .responses
        .iter()
        .try_for_each(|it| check(|| format!("topic {name}"), it.error_code, it.error_message.as_deref()))
}

fn done(out: &mut Output, what: &str, topic: &str) -> Result {
    out.report(&json!({ "topic": topic, "result": what }), |out| out.line(format_args!("{topic}: {what}")))
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    match arguments.command {
        Command::List { internal } => {
            let mut topics = inspect::topics(cluster, None).await?;
            topics.retain(|it| internal || !it.internal);
            let brief = topics.iter().map(
                |it| json!({ "name": it.name, "partitions": it.partitions.len(), "replicas": it.replication_factor() }),
            );
            let rows = topics
                .iter()
                .map(|it| [it.name.clone(), it.partitions.len().to_string(), it.replication_factor().to_string()]);
            out.report(&Vec::from_iter(brief), |out| out.table("TOPIC PARTITIONS REPLICAS", rows))?;
        }
        Command::Create { topics, shape, if_not_exists } => {
            for name in topics {
                match create(cluster, &name, &shape).await {
                    Err(error) if if_not_exists && error.code() == Some(Code::TopicAlreadyExists) => {
                        done(out, "exists", &name)?
                    }
                    result => result.map(|()| done(out, "created", &name))??,
                }
            }
        }
        Command::Describe { topics } => describe(cluster, &topics, out).await?,
        Command::Alter { topic, shape, delete_config } => alter(cluster, &topic, shape, delete_config, out).await?,
        Command::Delete { topics } => {
            for name in topics {
                delete(cluster, &name).await?;
                done(out, "deleted", &name)?;
            }
        }
    }
    Ok(())
}

async fn describe(cluster: &Cluster, names: &[String], out: &mut Output) -> Result {
    let mut topics = inspect::topics(cluster, Some(names).filter(|it| !it.is_empty())).await?;
    topics.retain(|it| !it.internal || !names.is_empty());
    let topics = inspect::with_sizes(cluster, inspect::with_offsets(cluster, topics).await).await;
    let configs = inspect::configs(cluster, &topics, &[]).await;
    let whole = topics
        .iter()
        .map(|it| json!({ "name": it.name, "configs": configs.get(&it.name), "partitions": it.partitions }));
    out.report(&Vec::from_iter(whole), |out| {
        topics.iter().enumerate().try_for_each(|(at, topic)| {
            (0..at.min(1)).try_for_each(|_| out.line(""))?;
            let settings = configs.get(&topic.name).into_iter().flatten().map(|(key, value)| format!(" {key}={value}"));
            out.line(format_args!("{}{}", topic.name, String::from_iter(settings)))?;
            let rows = topic.partitions.iter().map(|it| {
                [
                    it.partition.to_string(),
                    cell(it.leader),
                    list(&it.replicas),
                    list(&it.isr),
                    cell(it.start),
                    cell(it.end),
                    size(it.bytes),
                ]
            });
            out.table("PARTITION LEADER REPLICAS ISR START END SIZE", rows)
        })
    })
}

async fn alter(cluster: &Cluster, name: &str, shape: Shape, deleted: Vec<String>, out: &mut Output) -> Result {
    let (what, named) = (|| format!("topic {name}"), |key: &str| AlterableConfig::default().with_name(text(key)));
    cluster.leaders(name, false).await?;
    let set = shape.config.iter().map(|(key, value)| named(key).with_value(Some(text(value))));
    let configs = Vec::from_iter(set.chain(deleted.iter().map(|key| named(key).with_config_operation(DELETE))));
    if !configs.is_empty() {
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(name))
            .with_configs(configs);
        let answer = cluster
            .call(None, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]), 0..=1)
            .await?;
        answer.responses.iter().try_for_each(|it| check(what, it.error_code, it.error_message.as_deref()))?;
    }
    // First, so that new partitions get the new factor.
    if let Some(factor) = shape.replication_factor {
        reach_goal(cluster, Goal::Factor(name, factor as usize), false).await?;
    }
    if let Some(count) = shape.partitions {
        let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        cluster
            .call(None, &request, 0..=3)
            .await?
            .results
            .iter()
            .try_for_each(|it| check(what, it.error_code, it.error_message.as_deref()))?;
    }
    done(out, "altered", name)
}
