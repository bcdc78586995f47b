//! Any Kafka cluster, reached as an ordinary client reaches it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiVersionsRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::error::{ClientError, check};
use super::pool::Idle;
use crate::net::Network;
use crate::types::Endpoint;
pub use crate::wire::text;
use crate::wire::{self, questions};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// For one answer, and for all the attempts at something that fails for a passing reason.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const TIMEOUT_MS: i32 = 25_000;

pub type Result<T> = std::result::Result<T, ClientError>;

struct Link {
    connection: Connection,
    versions: HashMap<i16, RangeInclusive<i16>>,
    takes_questions: bool,
}

pub struct Cluster {
    network: Arc<dyn Network>,
    seeds: Vec<String>,
    /// The network takes brokers' ids for their addresses.
    dials_ids: bool,
    addresses: Mutex<BTreeMap<i32, String>>,
    idle: Idle<Link>,
}

/// Repeats `attempt` while it fails for a passing reason.
pub async fn retrying<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(5));
    loop {
        match attempt().await {
            Err(error) if error.is_transient() && Instant::now() < deadline => sleep(pause).await,
            result => return result,
        }
        pause = (2 * pause).min(Duration::from_millis(500));
    }
}

impl Cluster {
    pub fn new(network: Arc<dyn Network>, seeds: Vec<String>, dials_ids: bool) -> Cluster {
        Cluster { network, seeds, dials_ids, addresses: Mutex::default(), idle: Idle::default() }
    }

    async fn link(&self, address: &str) -> io::Result<Link> {
        if let Some(link) = self.idle.take(address, |it| &mut it.connection) {
            return Ok(link);
        }
        let open = async {
            let mut connection = Connection::open(&*self.network, address, "ottla-cli".to_owned()).await?;
            let hello = ApiVersionsRequest::default().with_client_software_name("ottla".into());
            let offered =
                connection.call(&hello.with_client_software_version(env!("CARGO_PKG_VERSION").into()), 3).await?;
            let versions = offered.api_keys.iter().map(|it| (it.api_key, it.min_version..=it.max_version)).collect();
            let takes_questions = offered.supported_features.iter().any(|it| &*it.name == questions::FEATURE);
            Ok(Link { connection, versions, takes_questions })
        };
        timeout(CONNECT_TIME, open).await?
    }

    /// A broker, or else the first seed that answers.
    async fn reach(&self, broker: Option<i32>) -> Result<(String, Link)> {
        let known = broker.map(|id| self.addresses.lock().get(&id).cloned().ok_or(id)).transpose();
        let code = kafka_protocol::ResponseError::LeaderNotAvailable;
        let known = known.map_err(|id| ClientError::Refused { what: format!("broker {id}"), code, message: None })?;
        let others: Vec<String> = self.seeds.iter().chain(self.addresses.lock().values()).cloned().collect();
        let mut failure = None;
        for address in known.map_or(others, |address| vec![address]) {
            match self.link(&address).await {
                Ok(link) => return Ok((address, link)),
                Err(cause) => failure = failure.or(Some(ClientError::Unreachable { address, cause })),
            }
        }
        Err(failure.unwrap_or(ClientError::Other("no broker is given".to_owned())))
    }

    fn finish<T>(&self, address: String, link: Link, result: io::Result<T>) -> Result<T> {
        let answer = result.map_err(|cause| ClientError::Unreachable { address: address.clone(), cause })?;
        self.idle.put(address, link);
        Ok(answer)
    }

    /// In the newest of `versions` that the broker has.
    pub async fn call<R: Request>(
        &self,
        broker: Option<i32>,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response> {
        let (address, mut link) = self.reach(broker).await?;
        let Some(version) = versions.rev().find(|it| link.versions.get(&R::KEY).is_some_and(|all| all.contains(it)))
        else {
            return Err(ClientError::Other(format!(
                "{address} is too old for this: it lacks {}",
                wire::api_name(R::KEY)
            )));
        };
        let result = timeout(PATIENCE, link.connection.call(request, version)).await.map_err(io::Error::from).flatten();
        self.finish(address, link, result)
    }

    /// `None` from a broker that is not Ottla.
    pub async fn ask<T: DeserializeOwned>(&self, broker: i32, question: &questions::Question) -> Result<Option<T>> {
        let (address, mut link) = self.reach(Some(broker)).await?;
        let result = match link.takes_questions {
            true => timeout(PATIENCE, link.connection.ask(question)).await.map_err(io::Error::from).flatten().map(Some),
            false => Ok(None),
        };
        match self.finish(address, link, result)? {
            Some(Err(code)) => check(|| format!("broker {broker}"), code, None).map(|()| None),
            answer => Ok(answer.and_then(std::result::Result::ok)),
        }
    }

    fn learn(&self, id: i32, host: &str, port: i32) {
        let endpoint = Endpoint { listener: String::new(), host: host.to_owned(), port: port as u16 };
        self.addresses.lock().insert(id, if self.dials_ids { id.to_string() } else { endpoint.to_string() });
    }

    /// Of all topics, unless some are named. They and their partitions are in order.
    pub async fn metadata(&self, topics: Option<&[String]>, creates: bool) -> Result<MetadataResponse> {
        let named = topics
            .map(|names| names.iter().map(|it| MetadataRequestTopic::default().with_name(Some(text(it)))).collect());
        let request = MetadataRequest::default().with_topics(named).with_allow_auto_topic_creation(creates);
        let mut metadata = self.call(None, &request, 4..=12).await?;
        metadata.brokers.sort_by_key(|it| it.node_id);
        metadata.brokers.iter().for_each(|it| self.learn(it.node_id.0, &it.host, it.port));
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in &mut metadata.topics {
            check(|| format!("topic {}", topic.name.as_deref().map_or("", |it| it)), topic.error_code, None)?;
            topic.partitions.sort_by_key(|it| it.partition_index);
        }
        Ok(metadata)
    }

    /// Each partition's leader.
    pub async fn leaders(&self, topic: &str, creates: bool) -> Result<Vec<i32>> {
        let metadata = self.metadata(Some(&[topic.to_owned()]), creates).await?;
        Ok(metadata.topics.iter().flat_map(|it| &it.partitions).map(|it| it.leader_id.0).collect())
    }

    pub async fn coordinator(&self, group: &str) -> Result<i32> {
        let found = self.call(None, &FindCoordinatorRequest::default().with_key(text(group)), 1..=3).await?;
        check(|| format!("group {group}"), found.error_code, found.error_message.as_deref())?;
        self.learn(found.node_id.0, &found.host, found.port);
        Ok(found.node_id.0)
    }
}
