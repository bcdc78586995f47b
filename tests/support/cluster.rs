//! Several broker processes that form one cluster.

use std::ops::{Index, IndexMut};

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::Request;

use super::eventually;
use super::process::{Broker, Product, free_addresses};
use super::wire::{Connection, describe_quorum_request, metadata_request, new_topic, text};

/// Indexed by node id, from 1.
pub struct Cluster {
    pub nodes: Vec<Broker>,
    /// The address of each voter's controller listener.
    pub voters: Vec<String>,
}

impl Index<i32> for Cluster {
    type Output = Broker;
    fn index(&self, id: i32) -> &Broker {
        &self.nodes[id as usize - 1]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.nodes[id as usize - 1]
    }
}

pub fn voters_setting(addresses: &[String]) -> String {
    let voters: Vec<String> = (1..).zip(addresses).map(|(id, address)| format!("{id}@{address}")).collect();
    format!("controller.quorum.voters={}", voters.join(","))
}

pub fn ids(brokers: &[kafka_protocol::messages::BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

impl Cluster {
    /// Writes the properties of `count` nodes, of which the first three vote. Ottla gets only what it must.
    pub fn prepare(product: Product, count: usize, settings: &[&str]) -> Cluster {
        let addresses: Vec<[String; 2]> = (0..count).map(|_| free_addresses()).collect();
        let voters: Vec<String> = addresses.iter().take(3).map(|[_, controller]| controller.clone()).collect();
        let node = |(id, [address, controller]): (usize, [String; 2])| {
            let (controller, roles) =
                if id <= 3 { (format!(",CONTROLLER://{controller}"), ",controller") } else { Default::default() };
            let mut lines = vec![
                format!("node.id={id}"),
                format!("listeners=PLAINTEXT://{address}{controller}"),
                voters_setting(&voters),
            ];
            if product == Product::Kafka {
                lines.push(format!("process.roles=broker{roles}\ncontroller.listener.names=CONTROLLER"));
                lines.push("default.replication.factor=3\nmin.insync.replicas=2".to_owned());
            }
            Broker::with_properties(product, address, &lines.join("\n"), settings)
        };
        Cluster { nodes: (1..).zip(addresses).map(node).collect(), voters }
    }

    pub fn start(count: usize, settings: &[&str]) -> Cluster {
        Cluster::prepare(Product::Ottla, count, settings).started()
    }

    pub fn started(mut self) -> Cluster {
        self.restart_all();
        self
    }

    /// Starts the nodes that are down, and waits until all is in sync.
    pub fn restart_all(&mut self) {
        self.nodes.iter_mut().filter(|node| !node.is_running()).for_each(|node| node.spawn(node.command()));
        self.nodes.iter_mut().for_each(Broker::wait_until_ready);
        self.settle();
    }

    pub fn ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.nodes.len() as i32
    }

    pub fn bootstrap(&self) -> String {
        self.nodes.iter().map(|node| node.address.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Asks the running nodes in turn, until `read` makes something of an answer.
    #[track_caller]
    pub fn ask<R: Request, T>(
        &self,
        what: &str,
        request: &R,
        version: i16,
        read: impl Fn(R::Response) -> Option<T>,
    ) -> T {
        let mut nodes = self.nodes.iter().filter(|node| node.is_running()).cycle();
        eventually(what, || {
            let node = nodes.next()?;
            read(node.connect_as(&node.access).ok()?.try_call(request, version).ok()?)
        })
    }

    /// Waits until every running node gives metadata that `is_wanted`.
    #[track_caller]
    pub fn agree(&self, what: &str, request: &MetadataRequest, is_wanted: impl Fn(&MetadataResponse) -> bool) {
        let running = || self.nodes.iter().filter(|node| node.is_running());
        eventually(what, || running().all(|node| is_wanted(&node.connect().call(request, 12))).then_some(()));
    }

    /// Waits until exactly the running nodes are brokers, and in sync wherever they are replicas.
    #[track_caller]
    pub fn settle(&self) {
        let running: Vec<i32> = self.ids().filter(|id| self[*id].is_running()).collect();
        self.agree("the running nodes are in sync", &MetadataRequest::default().with_topics(None), |metadata| {
            let is_in_sync = |it: &MetadataResponsePartition| {
                it.replica_nodes.iter().all(|id| it.isr_nodes.contains(id) == running.contains(&id.0))
            };
            metadata.brokers.len() == running.len()
                && metadata.topics.iter().flat_map(|topic| &topic.partitions).all(is_in_sync)
        });
    }

    /// Returns once every node knows its partitions, in order.
    pub fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Vec<MetadataResponsePartition> {
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic(name, partitions, settings)]);
        assert_eq!(self.ask("the topic is created", &request, 7, |it| Some(it.topics[0].error_code)), 0);
        self.agree("the topic is known", &metadata_request(&[name], false), |it| it.topics[0].error_code == 0);
        self.partitions(name)
    }

    pub fn grow_topic(&self, name: &str, count: i32) {
        let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        assert_eq!(self.ask("the topic grows", &request, 3, |it| Some(it.results[0].error_code)), 0);
        self.agree("it has grown", &metadata_request(&[name], false), |it| {
            it.topics[0].partitions.len() == count as usize
        });
    }

    pub fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        let mut partitions = self.ask("there is metadata", &metadata_request(&[topic], false), 12, |mut it| {
            Some(it.topics.remove(0).partitions)
        });
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions
    }

    /// Waits until the running nodes agree on a state of partition 0 that `is_wanted`.
    #[track_caller]
    pub fn partition_when(
        &self,
        topic: &str,
        what: &str,
        is_wanted: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        self.agree(what, &metadata_request(&[topic], false), |it| {
            it.topics[0].partitions.first().is_some_and(&is_wanted)
        });
        self.partitions(topic).remove(0)
    }

    /// A connection to a partition's leader, once that knows how much is committed.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> Connection {
        eventually("the partition is led", || {
            let leader = self.partitions(topic).get(partition as usize)?.leader_id.0;
            let mut client = (leader > 0 && self[leader].is_running()).then(|| self[leader].connect())?;
            (client.list_offset(topic, partition, -1).error_code == 0).then_some(client)
        })
    }

    /// It starts again if the leadership moves meanwhile, as it does when a preferred replica is back.
    pub fn values(&self, topic: &str, partition: i32) -> Vec<bytes::Bytes> {
        let records = eventually("it is read", || self.leader(topic, partition).try_read_all(topic, partition).ok());
        records.into_iter().map(|record| record.value.unwrap()).collect()
    }

    /// The controller, the voters and the other members.
    pub fn quorum(&self) -> (i32, Vec<i32>, Vec<i32>) {
        self.ask("there is a controller", &describe_quorum_request(), 2, |response| {
            let quorum = response.topics.first()?.partitions.first().filter(|it| it.error_code == 0)?;
            let [voters, observers] =
                [&quorum.current_voters, &quorum.observers].map(|all| all.iter().map(|it| it.replica_id.0).collect());
            Some((quorum.leader_id.0, voters, observers))
        })
    }

    pub fn coordinator(&self, group: &str) -> i32 {
        let request = FindCoordinatorRequest::default().with_key(text(group));
        self.ask("there is a coordinator", &request, 3, |it| {
            (it.error_code == 0 && self[it.node_id.0].is_running()).then_some(it.node_id.0)
        })
    }

    /// Waits until a partition's segments are the same, byte for byte, on its replicas, and gone from other nodes.
    #[track_caller]
    pub fn compare_replicas(&self, topic: &str) {
        for state in self.partitions(topic) {
            let name = format!("{topic}-{}", state.partition_index);
            let segments = |id: i32| -> Vec<_> {
                self[id]
                    .files(&name, "log")
                    .iter()
                    .map(|path| (path.file_name().unwrap().to_owned(), std::fs::read(path).ok()))
                    .collect()
            };
            eventually(&format!("the replicas of {name} are equal"), || {
                let leaders = segments(state.leader_id.0);
                let is_right = |id| {
                    if ids(&state.replica_nodes).contains(&id) {
                        segments(id) == leaders
                    } else {
                        segments(id).is_empty()
                    }
                };
                self.ids().all(is_right).then_some(())
            });
        }
    }
}
