//! The cluster that all clients share, with a plain listener and one for TLS with SASL.

use std::fs;
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::process::Stdio;

use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, MetadataRequest};
use serde_json::{Value, json};

use super::driver::log_path;
use crate::support::certificates::Authority;
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::process::{Product, free_addresses, ottla};
use crate::support::wire::{Access, Connection};

const USER: &str = "alice";
const PASSWORD: &str = "alice-secret";

pub struct Deployment {
    pub cluster: Cluster,
    secure_addresses: Vec<String>,
}

fn settings(nodes: usize) -> String {
    let (modules, secure) = ("org.apache.kafka.common.security", "listener.name.secure");
    format!(
        "default.replication.factor={nodes}
        min.insync.replicas={majority}
        offsets.topic.replication.factor={nodes}
        offsets.topic.num.partitions=6
        transaction.state.log.replication.factor={nodes}
        transaction.state.log.min.isr={majority}
        transaction.state.log.num.partitions=6
        auto.create.topics.enable=false
        broker.session.timeout.ms=9000
        group.initial.rebalance.delay.ms=0
        group.consumer.heartbeat.interval.ms=500
        group.consumer.min.heartbeat.interval.ms=500
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
        inter.broker.listener.name=PLAINTEXT
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
        {secure}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
        {secure}.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
        {secure}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;",
        majority = nodes / 2 + 1
    )
}

impl Deployment {
    pub fn start(product: Product, nodes: usize) -> Deployment {
        let (mut cluster, authority) = (Cluster::prepare(product, nodes, &[&settings(nodes)]), Authority::new());
        let secure_addresses = Vec::from_iter(cluster.nodes.iter().zip(&cluster.voters).map(|(node, voter)| {
            let [secure] = free_addresses();
            node.configure(&[
                &format!("listeners=PLAINTEXT://{},SECURE://{secure},CONTROLLER://{voter}", node.address),
                &authority.equip(node.home.path(), "node", &[&secure]),
            ]);
            secure
        }));
        cluster.nodes.iter_mut().for_each(|node| node.spawn(node.command()));
        // On a busy machine, three of Kafka's nodes take too long to start for a single wait.
        for voter in &cluster.voters {
            eventually("the controller listens", || TcpStream::connect(voter).ok());
        }
        let deployment = Deployment { cluster: cluster.started(), secure_addresses };
        deployment.add_scram_user();
        deployment.assert_locked(&authority);
        deployment
    }

    fn add_scram_user(&self) {
        let mut command = ottla();
        command.env("OTTLA_BOOTSTRAP_SERVER", self.cluster.bootstrap()).args(["users", "set", USER]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        writeln!(child.stdin.take().unwrap(), "{PASSWORD}").unwrap();
        assert!(child.wait().unwrap().success());
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        for node in &self.cluster.nodes {
            eventually("the node knows the user", || {
                (node.connect().call(&request, 0).results.first()?.credential_infos.len() == 2).then_some(())
            });
        }
    }

    /// So a client that gets anywhere on the secure listener has logged in.
    fn assert_locked(&self, authority: &Authority) {
        for address in &self.secure_addresses {
            let open = |login| Connection::open(address, &Access { tls: authority.client(None), login });
            let mut anonymous = eventually("the secure listener is open", || open(None).ok());
            assert!(anonymous.try_call(&MetadataRequest::default(), 12).is_err());
            let refusal = open(Some((USER.to_owned(), "wrong".to_owned()))).err();
            assert_eq!(refusal.map(|it| it.kind()), Some(ErrorKind::PermissionDenied));
        }
    }

    pub fn product(&self) -> Product {
        self.cluster[1].product
    }

    /// A client's settings for the secure listener.
    pub fn secure(&self, mechanism: &str) -> Value {
        json!({
            "bootstrap.servers": self.secure_addresses.join(","),
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.cluster[1].home.path().join("ca.pem"),
            "sasl.mechanism": mechanism,
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        })
    }

    /// Beside those of the drivers.
    pub fn keep_logs(&self) {
        for id in self.cluster.ids() {
            let name = format!("{:?}-{id}-of-{}", self.product(), self.cluster.nodes.len());
            fs::write(log_path(&name), self.cluster[id].log()).unwrap();
        }
    }
}
