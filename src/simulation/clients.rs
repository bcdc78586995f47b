//! Clients that speak Kafka's protocol to simulated nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::batches;
use super::network::{Host, Interface, ip};
use super::requests::*;
use crate::client::Connection;

pub const TOPIC: &str = "load";
pub const PARTITIONS: i32 = 3;
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Client {
    interface: Interface,
    nodes: usize,
    connections: BTreeMap<Host, Connection>,
    pub timeout: Duration,
    /// The node that is asked for metadata. It changes with each failure.
    guide: Host,
}

impl Client {
    pub fn new(interface: Interface, nodes: usize) -> Client {
        Client {
            interface,
            nodes,
            connections: BTreeMap::new(),
            timeout: Duration::from_millis(500),
            guide: fastrand::usize(1..=nodes),
        }
    }

    pub async fn call<R: Request>(&mut self, host: Host, request: &R, version: i16) -> Option<R::Response> {
        let call = async {
            let mut connection = match self.connections.remove(&host) {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.interface, &format!("{}:9092", ip(host)), "client".to_owned()).await.ok()?
                }
            };
            Some((connection.call(request, version).await.ok()?, connection))
        };
        let (response, connection) = timeout(self.timeout, call).await.ok()??;
        self.connections.insert(host, connection);
        Some(response)
    }

    /// Asks one node after the other, until `read` makes something of an answer.
    pub async fn any<R: Request, T>(
        &mut self,
        request: &R,
        version: i16,
        read: impl Fn(R::Response) -> Option<T>,
    ) -> T {
        loop {
            self.guide = self.guide % self.nodes + 1;
            if let Some(value) = self.call(self.guide, request, version).await.and_then(&read) {
                return value;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn partitions(&mut self, topic: &str) -> Vec<MetadataResponsePartition> {
        let read =
            |mut response: MetadataResponse| Some(response.topics.remove(0).partitions).filter(|it| !it.is_empty());
        self.any(&metadata_request(&[topic], false), 12, read).await
    }

    /// Of a group, or with `key_type` 1 of a transactional id.
    pub async fn coordinator(&mut self, key_type: i8, key: &str) -> Host {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        self.any(&request, 3, |it| (it.error_code == 0).then_some(it.node_id.0 as Host)).await
    }

    /// Returns its id.
    pub async fn create_topic(&mut self, topic: CreatableTopic) -> Uuid {
        let (request, wanted) =
            (CreateTopicsRequest::default().with_topics(vec![topic.clone()]), metadata_request(&[&topic.name], false));
        self.any(&request, 7, |it| matches!(it.topics[0].error_code, 0 | 36).then_some(())).await;
        self.any(&wanted, 12, |it| (it.topics[0].error_code == 0).then_some(it.topics[0].topic_id)).await
    }

    pub async fn controller(&mut self) -> (Host, i32, Vec<i32>) {
        let read = |response: DescribeQuorumResponse| {
            let quorum = &response.topics.first()?.partitions[0];
            Some((
                quorum.leader_id.0 as Host,
                quorum.leader_epoch,
                quorum.current_voters.iter().map(|it| it.replica_id.0).collect(),
            ))
        };
        self.any(&describe_quorum_request(), 2, read).await
    }

    /// Repeats a request at the partition's leader, until `read` makes something of an answer.
    pub async fn at_leader<R: Request, T>(
        &mut self,
        leader: &mut Host,
        (topic, partition): (&str, i32),
        (request, version): (&R, i16),
        read: impl Fn(R::Response) -> Option<T>,
    ) -> T {
        loop {
            if let Some(value) = self.call(*leader, request, version).await.and_then(&read) {
                return value;
            }
            sleep(RETRY_PAUSE).await;
            *leader = self.partitions(topic).await[partition as usize].leader_id.0.max(1) as Host;
        }
    }

    /// Returns the offset.
    pub async fn produce(&mut self, leader: &mut Host, partition: i32, batch: Bytes, acks: i16) -> i64 {
        let request = produce_request(TOPIC, [(partition, batch)]).with_acks(acks).with_timeout_ms(400);
        let read = |response: ProduceResponse| {
            let answer = &response.responses[0].partition_responses[0];
            // None, unknown topic, not leader, timed out, too few replicas before and after, storage.
            assert!(matches!(answer.error_code, 0 | 3 | 6 | 7 | 19 | 20 | 56), "{answer:?}");
            (answer.error_code == 0).then_some(answer.base_offset)
        };
        self.at_leader(leader, (TOPIC, partition), (&request, BY_NAME), read).await
    }

    /// The values from `offset` on, and the high watermark.
    pub async fn fetch(&mut self, leader: &mut Host, partition: i32, offset: i64) -> (Vec<Bytes>, i64) {
        let request = fetch_request(TOPIC, [(partition, offset)], 1 << 20).with_max_wait_ms(200);
        let read = |mut response: FetchResponse| {
            let data = response.responses.remove(0).partitions.remove(0);
            let records = batches::decode(&data.records.filter(|_| data.error_code == 0)?);
            assert!((offset..).zip(&records).all(|(offset, record)| record.offset == offset));
            Some((records.into_iter().map(|record| record.value.unwrap()).collect(), data.high_watermark))
        };
        self.at_leader(leader, (TOPIC, partition), (&request, BY_NAME), read).await
    }
}
