//! What a handler works with: the broker, the client's connection, and the call.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::errors::Refusal;
use super::fetch_sessions::FetchSessions;
use super::presence::{Presence, Spoken};
use super::translate::millis;
use crate::client::Pool;
use crate::config::{Config, Values};
use crate::controller::{Command, Controller, Outcome, Rejection};
use crate::coordinator::{Coordinator, Step, Unavailable, Waiter};
use crate::group::{self, Environment, GroupError, Groups};
use crate::metadata::{self, Image};
use crate::net::Network;
use crate::replication::{self, Replicas};
use crate::transaction::Transactions;
use crate::types::{CONSUMER_OFFSETS_TOPIC, Endpoint, TRANSACTION_STATE_TOPIC};
use crate::wire::{self, Envelope, Response, WireError};

/// For producers, and as many for lookups by time. Each may take `MAX_DECOMPRESSED_BYTES` of memory.
const LARGE_DECOMPRESSIONS: usize = 2;

/// The least time that the controller gets, since some clients give none.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
const START_TIME: Duration = Duration::from_secs(10);
const FOLLOWER_MAX_IDLE: Duration = Duration::from_secs(5);

/// An answer that may not be ready yet.
pub type Reply<'a> = Pin<Box<dyn Future<Output = Result<Response, WireError>> + Send + 'a>>;

/// The services of one node.
pub struct Broker {
    pub config: Arc<Config>,
    pub controller: Arc<Controller>,
    pub replicas: Arc<Replicas>,
    pub groups: Coordinator<Groups>,
    pub transactions: Coordinator<Transactions>,
    pub(super) peers: Pool,
    /// The data directory does not tell upper from lower case.
    pub(super) folds_case: bool,
    pub(super) fetch_session_slots: Arc<Semaphore>,
    pub(super) large_decompressions: Arc<Semaphore>,
    pub(super) time_lookups: Arc<Semaphore>,
    pub(super) presence: Presence,
}

impl Broker {
    pub fn new(
        config: Arc<Config>,
        controller: Arc<Controller>,
        replicas: Arc<Replicas>,
        network: Arc<dyn Network>,
        folds_case: bool,
    ) -> Broker {
        let (group_config, hosting, settings) = (config.groups.clone(), replicas.clone(), config.transactions);
        let new_groups = move || Groups::new(Environment::new(group_config.clone(), hosting.image()));
        let [large_decompressions, time_lookups] = [(); 2].map(|()| Arc::new(Semaphore::new(LARGE_DECOMPRESSIONS)));
        Broker {
            groups: Coordinator::new(replicas.clone(), CONSUMER_OFFSETS_TOPIC, config.commit_timeout, new_groups),
            transactions: Coordinator::new(
                replicas.clone(),
                TRANSACTION_STATE_TOPIC,
                config.commit_timeout,
                move || Transactions::new(settings),
            ),
            peers: Pool::new(network, format!("ottla-{}", config.node_id)),
            fetch_session_slots: Arc::new(Semaphore::new(config.max_fetch_sessions)),
            config,
            controller,
            replicas,
            folds_case,
            large_decompressions,
            time_lookups,
            presence: Presence::default(),
        }
    }

    /// Its settings as they are now.
    pub(super) fn values(&self) -> Values {
        replication::settings(&self.config, &self.image())
    }

    pub fn image(&self) -> Arc<Image> {
        self.replicas.image()
    }

    /// Has the controller run those of `commands` that are not refused already. Returns one result for each, once this
    /// node shows them.
    pub(super) async fn execute(
        &self,
        commands: Vec<Result<Command, Refusal>>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Vec<Result<Outcome, Refusal>> {
        let (mut refusals, mut accepted) = (Vec::new(), Vec::new());
        commands.into_iter().for_each(|command| refusals.push(command.map(|command| accepted.push(command)).err()));
        let decided =
            if accepted.is_empty() { Ok(Vec::new()) } else { self.decide(accepted, validate_only, timeout_ms).await };
        let mut results = decided.map(Vec::into_iter).map_err(Refusal::from);
        let mut next = || {
            results
                .as_mut()
                .map_err(|refusal| refusal.clone())?
                .next()
                .unwrap_or(Ok(Outcome::Done))
                .map_err(Refusal::from)
        };
        refusals.into_iter().map(|refusal| refusal.map_or_else(&mut next, Err)).collect()
    }

    /// An image with all that was committed before this call.
    pub(super) async fn current_image(&self, timeout_ms: i32) -> Result<Arc<Image>, Refusal> {
        self.decide(Vec::new(), true, timeout_ms).await?;
        Ok(self.image())
    }

    async fn decide(
        &self,
        commands: Vec<Command>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Result<Vec<Result<Outcome, Rejection>>, Rejection> {
        let patience = millis(timeout_ms).max(PATIENCE);
        let (offset, results) = self.controller.execute(commands, validate_only, patience).await?;
        let shown = timeout(patience, self.replicas.wait_for(|image| image.offset >= offset)).await;
        shown.map(|()| results).map_err(|_| Rejection::not_yet("this node is behind in the metadata"))
    }

    /// Where clients are to send what is for the controller. Any broker takes that.
    pub(super) fn controller_id(&self, image: &Image) -> i32 {
        let candidates = self.controller.controller().into_iter().chain([self.config.node_id]);
        candidates.chain(image.brokers().map(|broker| broker.id)).find(|id| image.is_active(*id)).map_or(-1, |id| id.0)
    }

    /// Runs a decision on a group's shard, and waits until what it saw and did is committed.
    pub(super) async fn with_group<T>(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>) -> Result<T, GroupError>,
    ) -> Result<T, Refusal> {
        let held = self.groups.shard(id).await?.run(|groups, step| {
            groups.observe(&self.image());
            decide(groups, step)
        })?;
        Ok(held.release().await??)
    }

    /// Like `with_group`, for a request that the group answers when it is ready to.
    pub(super) async fn park_in_group(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>, Waiter),
    ) -> Result<group::Reply, Unavailable> {
        self.replicas.storage.ready().await;
        let decide = |groups: &mut Groups, step: &mut _, waiter| {
            groups.observe(&self.image());
            decide(groups, step, waiter);
        };
        self.groups.shard(id).await?.park(decide).await
    }
}

/// What a node offers from the moment that it listens.
pub struct Node {
    pub config: Arc<Config>,
    pub controller: Arc<Controller>,
    /// Once the node has joined its cluster and recovered its data.
    pub broker: watch::Receiver<Option<Arc<Broker>>>,
}

/// One connection.
pub struct Client {
    pub node: Arc<Node>,
    pub address: SocketAddr,
    /// The address that the client reached.
    local_address: SocketAddr,
    /// `None` for one that serves only other nodes.
    listener: Option<Arc<str>>,
    broker: OnceLock<Arc<Broker>>,
    pub(super) fetch_sessions: Mutex<FetchSessions>,
    pub(super) is_follower: AtomicBool,
    /// It has been told that this node does not lead a partition.
    pub(super) seeks_leader: AtomicBool,
    members: Spoken,
}

impl Client {
    pub fn new(node: Arc<Node>, listener: Option<Arc<str>>, address: SocketAddr, local_address: SocketAddr) -> Client {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let (broker, fetch_sessions, is_follower, seeks_leader, members) = Default::default();
        Client { node, address, local_address, listener, broker, fetch_sessions, is_follower, seeks_leader, members }
    }

    /// An early client waits for the node to start, but not for so long that it does not try another.
    pub(super) async fn broker(&self, api_key: i16) -> Result<&Broker, WireError> {
        if let Some(broker) = self.broker.get() {
            // Clients ask the broker that they use most. Only a closed connection makes them ask one that knows better.
            let would_mislead = api_key == MetadataRequest::KEY
                && self.seeks_leader.load(Ordering::Relaxed)
                && broker.replicas.is_cut_off();
            return if would_mislead { Err(WireError::CutOff) } else { Ok(broker) };
        }
        self.listener.as_ref().ok_or_else(|| WireError::ControllerListener(wire::api_name(api_key)))?;
        let mut starting = self.node.broker.clone();
        let started = Box::pin(timeout(START_TIME, starting.wait_for(Option::is_some))).await;
        let broker = started.ok().and_then(|broker| broker.ok()?.clone()).ok_or(WireError::NotStarted)?;
        Ok(self.broker.get_or_init(|| broker))
    }

    /// How long the connection may be silent. An answer that a follower does not take may be in the way of a truncation.
    pub fn max_idle(&self) -> Option<Duration> {
        if self.is_follower.load(Ordering::Relaxed) { Some(FOLLOWER_MAX_IDLE) } else { self.node.config.max_idle }
    }

    /// Starts committing what this client's requests have appended. Called once for a burst of them.
    pub fn submit(&self) {
        self.broker.get().inspect(|broker| broker.replicas.storage.submit());
    }

    /// The connection has ended, and not because the node is stopping.
    pub async fn disconnect(&self) {
        let Some(broker) = self.broker.get() else { return };
        for (group, member) in broker.presence.leave(&self.members) {
            // If the group has moved or the member has left, there is nothing to do.
            let _ = broker.with_group(&group, |groups, step| groups.disconnect(&group, &member, step)).await;
        }
    }

    pub(super) fn is_on(&self, listener: &str) -> bool {
        self.listener.as_deref() == Some(listener)
    }

    /// The host and port at which this client can reach `broker`.
    pub(super) fn route_to(&self, image: &Image, broker: &metadata::Broker) -> Option<(StrBytes, i32)> {
        let Endpoint { host, port, .. } = broker.endpoints.iter().find(|it| self.is_on(&it.listener))?;
        // Every node must give a client the same address for a broker.
        let in_cluster = Some(&broker.peer.host).filter(|_| image.brokers().len() > 1);
        let host = [host].into_iter().chain(in_cluster).find(|host| !host.is_empty()).cloned();
        Some((host.unwrap_or_else(|| self.local_address.ip().to_canonical().to_string()).into(), (*port).into()))
    }
}

pub struct Call<'a> {
    pub client: &'a Client,
    pub broker: &'a Broker,
    pub envelope: Envelope,
    pub client_id: StrBytes,
}

impl Call<'_> {
    pub fn version(&self) -> i16 {
        self.envelope.version
    }

    /// The client's address, as Kafka shows a member's.
    pub(super) fn client_host(&self) -> String {
        format!("/{}", self.client.address.ip())
    }

    /// Notes that this connection is one of a member's.
    pub(super) fn speaks_for(&self, group: &str, member: &str) {
        if self.broker.config.groups.evict_on_disconnect && !member.is_empty() {
            self.broker.presence.enter(&self.client.members, group, member);
        }
    }
}
