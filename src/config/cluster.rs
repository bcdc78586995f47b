//! The settings that make nodes a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::error::ConfigError;
use super::kind::items;
use super::listeners::{self, Listener, Protocols};
use super::values::Values;
use crate::types::{Endpoint, NodeId, TRANSACTION_STATE_TOPIC};

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Empty for a node that is its own quorum.
    pub voters: BTreeMap<NodeId, Endpoint>,
    pub is_voter: bool,
    pub is_broker: bool,
    /// The listener from which followers fetch.
    pub peer_listener: String,
    /// The listener at the voters' addresses.
    pub quorum_listener: String,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub replica_lag: Duration,
    pub controlled_shutdown: bool,
    /// How long a preferred replica is in sync before it leads again. `None` for never.
    pub rebalance_delay: Option<Duration>,
    /// Consumers may be sent to a follower in their rack.
    pub rack_aware_reads: bool,
    pub default_replication_factor: Option<i16>,
    offsets_replication_factor: usize,
    transactions_replication_factor: usize,
    pub min_isr: Option<usize>,
    pub unclean_elections: bool,
}

impl ClusterConfig {
    /// The most replicas that an internal topic gets.
    pub fn internal_replication_factor(&self, topic: &str) -> usize {
        if topic == TRANSACTION_STATE_TOPIC {
            self.transactions_replication_factor
        } else {
            self.offsets_replication_factor
        }
    }

    /// For a topic that is created without one.
    pub fn replication_factor(&self, brokers: usize) -> i16 {
        self.default_replication_factor.unwrap_or(brokers.clamp(1, 3) as i16)
    }
}

fn voters(values: &Values) -> Result<BTreeMap<NodeId, Endpoint>, ConfigError> {
    let mut voters = BTreeMap::new();
    for item in items(&values.text(VOTERS)) {
        let parsed = item.split_once('@').and_then(|(id, address)| {
            let id = id.trim().parse().ok().filter(|id| *id >= 0)?;
            Some((NodeId(id), listeners::endpoint(&format!("CONTROLLER://{}", address.trim()))?))
        });
        let (id, endpoint) = parsed.ok_or_else(|| ConfigError::value(VOTERS, item, "expected ID@host:port"))?;
        if voters.values().any(|other| *other == endpoint) || voters.insert(id, endpoint).is_some() {
            return Err(ConfigError::value(VOTERS, item, "each voter needs an id and an address of its own"));
        }
    }
    let unreachable = |it: &&Endpoint| it.host.is_empty() || it.port == 0 || listeners::is_wildcard(&it.host);
    match voters.values().find(unreachable).filter(|_| voters.len() > 1) {
        Some(voter) => {
            Err(ConfigError::value(VOTERS, &voter.to_string(), "other nodes cannot connect to this address"))
        }
        None => Ok(voters),
    }
}

/// Whether `address` is this node's controller listener.
fn is_own(address: &str, listeners: &[Listener]) -> bool {
    let Some(Endpoint { host, port, .. }) = listeners::endpoint(&format!("A://{address}")) else { return false };
    let named = |it: &Listener| it.addresses().any(|own| own.host.eq_ignore_ascii_case(&host));
    // Only an address of this machine can be bound.
    listeners.iter().any(|it| it.for_controller && it.addresses().any(|own| own.port == port))
        && (listeners.iter().any(named) || std::net::UdpSocket::bind((&*host, 0)).is_ok())
}

/// The name of the listener from which followers fetch.
fn peer_listener(values: &Values, listeners: &[Listener], is_broker: bool) -> Result<Option<String>, ConfigError> {
    const KEYS: [&str; 2] = ["inter.broker.listener.name", "security.inter.broker.protocol"];
    let ([name, protocol], protocols) = (KEYS.map(|key| values.text(key).to_uppercase()), Protocols::new(values)?);
    let has_protocol = |name: &str| protocol.is_empty() || protocols.of(name).is_some_and(|it| it.name() == protocol);
    if !name.is_empty() && !has_protocol(&name) {
        return Err(ConfigError::value(KEYS[1], &protocol, format!("the listener in {} has another", KEYS[0])));
    }
    if !is_broker {
        return Ok([name, protocol].into_iter().find(|it| !it.is_empty()));
    }
    let for_clients = listeners.iter().filter(|it| !it.for_controller).map(|it| &it.bind.listener);
    let fitting = for_clients.filter(|it| (name.is_empty() || **it == name) && has_protocol(it));
    let found = fitting.min_by_key(|it| ![&protocol, "PLAINTEXT"].contains(&it.as_str())).cloned();
    match KEYS.into_iter().find(|key| found.is_none() && values.is_given(key)) {
        Some(key) => Err(ConfigError::value(key, &values.text(key), "listeners has no such entry for clients")),
        None => Ok(found),
    }
}

/// Also adds a listener for this node's address as a voter, if it has none.
pub(super) fn parse(values: &Values, listeners: &mut Vec<Listener>) -> Result<ClusterConfig, ConfigError> {
    let refuse = |key: &str, reason: &str| Err(ConfigError::value(key, &values.text(key), reason));
    let (node_id, voters, roles) = (NodeId(values.get("node.id")), voters(values)?, values.text("process.roles"));
    let has_role = |role| items(&roles).any(|it| it == role);
    let is_voter = voters.is_empty() || voters.contains_key(&node_id);
    if voters.is_empty() && !items(&values.text(BOOTSTRAP)).all(|address| is_own(address, listeners)) {
        return refuse(
            BOOTSTRAP,
            "it names another node; list the voters in controller.quorum.voters=ID@host:port,... instead",
        );
    }
    match (has_role("controller"), is_voter) {
        _ if roles.is_empty() => {}
        (true, false) => return refuse("process.roles", &format!("{VOTERS} does not list node {node_id}")),
        (false, true) => {
            return refuse(
                "process.roles",
                &format!("a plain broker needs {VOTERS} to list other nodes, and not itself"),
            );
        }
        _ => {}
    }
    let is_broker = roles.is_empty() || has_role("broker");

    let (protocols, peer) = (Protocols::new(values)?, peer_listener(values, listeners, is_broker)?);
    if is_broker && peer.is_none() {
        return refuse("listeners", "there is no listener for clients");
    }
    let has_remote_voter = voters.iter().any(|(id, voter)| *id != node_id && !listeners::is_loopback(&voter.host));
    if has_remote_voter && is_broker && !values.is_given("listeners") {
        return refuse(
            "listeners",
            "other machines cannot reach the default; set it, as in PLAINTEXT://:9092,CONTROLLER://:9093",
        );
    }
    let peer_listener = peer.unwrap_or_default();
    if !is_broker {
        listeners.iter_mut().for_each(|it| it.for_controller = true);
        listeners.retain(|_| values.is_given("listeners") || voters.is_empty());
    }
    let own = voters.get(&node_id);
    let at_own_port = |it: &&Listener| it.addresses().any(|address| Some(address.port) == own.map(|own| own.port));
    let listening = listeners.iter().find(at_own_port).or(listeners.iter().find(|it| it.for_controller));
    let listening = listening.map(|it| it.bind.listener.clone());
    let by_name = protocols.controllers.into_iter().next();
    let quorum_listener = listening.clone().or(by_name).unwrap_or(peer_listener.clone());
    if let Some(own) = own.filter(|_| listening.is_none()) {
        let bind = Endpoint { listener: quorum_listener.clone(), ..own.clone() };
        listeners.push(Listener::for_controller(bind, voters.len() == 1 && is_broker));
    }

    let (heartbeat_interval, session_timeout) =
        (values.millis("broker.heartbeat.interval.ms"), values.millis("broker.session.timeout.ms"));
    let rebalance_delay = values.millis("leader.imbalance.check.interval.seconds") * 1000;
    Ok(ClusterConfig {
        voters,
        is_voter,
        is_broker,
        peer_listener,
        quorum_listener,
        // Kafka's default interval is our default timeout, and must not make every node look dead.
        heartbeat_interval: heartbeat_interval.min(session_timeout / 4),
        session_timeout,
        replica_lag: values.millis("replica.lag.time.max.ms"),
        controlled_shutdown: values.get("controlled.shutdown.enable"),
        rebalance_delay: values.get::<bool>("auto.leader.rebalance.enable").then_some(rebalance_delay),
        rack_aware_reads: values.text("replica.selector.class").ends_with("RackAwareReplicaSelector"),
        default_replication_factor: values.text("default.replication.factor").parse().ok(),
        offsets_replication_factor: values.get("offsets.topic.replication.factor"),
        transactions_replication_factor: values.get("transaction.state.log.replication.factor"),
        min_isr: values.text("min.insync.replicas").parse().ok(),
        unclean_elections: values.get("unclean.leader.election.enable"),
    })
}
