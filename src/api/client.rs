//! One connection as the handlers see it, and what they ask of it besides sending answers.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::broker::Broker;
use super::fetch_sessions::FetchSessions;
use super::node::Node;
use super::presence::Spoken;
use super::setbacks::Setbacks;
use crate::config::Config;
use crate::metadata::{self, Image};
use crate::security::{Exchange, Gate, Identity, Principal};
use crate::types::{Endpoint, Mechanism};
use crate::wire::{self, Framing, WireError};

const START_TIME: Duration = Duration::from_secs(10);
/// Nodes that seem to have exited may only be behind something that resets connections.
const MAX_STRANDED: Duration = Duration::from_secs(30);
const FOLLOWER_MAX_IDLE: Duration = Duration::from_secs(5);

/// A listener, as its connections know it.
#[derive(Clone)]
pub struct Entrance {
    pub node: Arc<Node>,
    pub gate: Arc<Gate>,
    /// It serves only other nodes.
    pub for_controller: bool,
}

/// How far a connection to a SASL listener has got.
#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Start,
    Exchanging {
        exchange: Box<Exchange>,
        /// After a handshake of version 0, tokens come without a request around them.
        is_bare: bool,
    },
    LoggedIn {
        mechanism: Mechanism,
        expires: Option<Instant>,
    },
    Failed,
}

pub struct Client {
    pub entrance: Entrance,
    pub address: SocketAddr,
    /// The address that the client reached.
    local_address: SocketAddr,
    broker: OnceLock<Arc<Broker>>,
    /// By its certificate, or else anonymous.
    presented: Identity,
    pub(super) logged_in: OnceLock<Identity>,
    /// The user for whom another node's console has opened it.
    pub(super) acting_as: OnceLock<Identity>,
    pub(super) stage: Mutex<Stage>,
    pub(super) logged_denials: AtomicU8,
    pub(super) is_short_of_memory: AtomicBool,
    pub(super) hurry: Notify,
    has_pause: AtomicBool,
    pause: Mutex<Option<Instant>>,
    pub(super) fetch_sessions: Mutex<FetchSessions>,
    pub(super) setbacks: Mutex<Setbacks>,
    pub(super) is_follower: AtomicBool,
    /// It has been told that this node does not lead a partition.
    pub(super) seeks_leader: AtomicBool,
    /// Since when it has asked this node for a leader that this node cannot know.
    stranded_since: Mutex<Option<Instant>>,
    pub(super) members: Spoken,
}

impl Client {
    pub fn new(entrance: Entrance, principal: Principal, address: SocketAddr, local_address: SocketAddr) -> Client {
        Client {
            entrance,
            address,
            local_address,
            broker: OnceLock::new(),
            presented: Identity { principal, address: address.ip() },
            logged_in: OnceLock::new(),
            acting_as: OnceLock::new(),
            stage: Mutex::default(),
            logged_denials: AtomicU8::new(0),
            is_short_of_memory: AtomicBool::new(false),
            hurry: Notify::new(),
            has_pause: AtomicBool::new(false),
            pause: Mutex::new(None),
            fetch_sessions: Mutex::default(),
            setbacks: Mutex::default(),
            is_follower: AtomicBool::new(false),
            seeks_leader: AtomicBool::new(false),
            stranded_since: Mutex::new(None),
            members: Spoken::default(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.entrance.node.config
    }

    pub(super) fn identity(&self) -> &Identity {
        self.acting_as.get().or(self.logged_in.get()).unwrap_or(&self.presented)
    }

    /// Whether it is past all the authentication that its listener has.
    pub fn is_admitted(&self) -> bool {
        self.entrance.gate.sasl.is_none() || self.logged_in.get().is_some()
    }

    /// What it may send next, or `None` if the connection is to end. Only a request that does not overlap changes it.
    pub fn framing(&self) -> Option<Framing> {
        let (config, anonymous) = (self.config(), self.config().security.max_anonymous_request_bytes);
        match *self.stage.lock() {
            Stage::Failed => None,
            Stage::Exchanging { is_bare: true, .. } => Some(Framing::Token(anonymous)),
            _ if self.is_admitted() => Some(Framing::Request(config.limits.request_bytes)),
            _ => Some(Framing::Anonymous(anonymous)),
        }
    }

    /// An early client waits for the node to start, but not for so long that it does not try another.
    pub(super) async fn broker(&self, api_key: i16) -> Result<&Broker, WireError> {
        if let Some(broker) = self.broker.get() {
            let hangs_up = api_key == MetadataRequest::KEY && self.should_ask_another(broker);
            return if hangs_up { Err(WireError::CutOff) } else { Ok(broker) };
        }
        if self.entrance.for_controller {
            return Err(WireError::ControllerListener(wire::api_name(api_key)));
        }
        let mut starting = self.entrance.node.broker.clone();
        let started = Box::pin(timeout(START_TIME, starting.wait_for(Option::is_some))).await;
        let broker = started.ok().and_then(|broker| broker.ok()?.clone()).ok_or(WireError::NotStarted)?;
        Ok(self.broker.get_or_init(|| broker))
    }

    /// Clients ask the broker that they use most. Only a closed connection makes them ask one that knows better. Where
    /// none seems to, it would make them bootstrap again and again.
    fn should_ask_another(&self, broker: &Broker) -> bool {
        let mut since = self.stranded_since.lock();
        let outage = self.seeks_leader.load(Ordering::Relaxed).then(|| broker.replicas.cut_off_since()).flatten();
        *since = outage.map(|began| since.filter(|since| *since >= began).unwrap_or_else(Instant::now));
        since.is_some_and(|since| since.elapsed() >= MAX_STRANDED || self.entrance.node.controller.may_be_left_out())
    }

    /// How long the connection may be silent. An answer that a follower does not take may be in the way of a truncation.
    pub fn max_idle(&self) -> Option<Duration> {
        if self.is_follower.load(Ordering::Relaxed) { Some(FOLLOWER_MAX_IDLE) } else { self.config().limits.idle }
    }

    /// Whether the cluster depends on it, so that it must not wait for memory behind clients.
    pub fn is_vital(&self) -> bool {
        self.is_follower.load(Ordering::Relaxed) || (self.entrance.for_controller && self.is_node())
    }

    /// While the node is, the answers to fetches are kept small.
    pub fn set_short_of_memory(&self, is_short: bool) {
        self.is_short_of_memory.store(is_short, Ordering::Relaxed);
    }

    /// Has a fetch that waits for records answered now.
    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    /// No further request is to start before then.
    pub(super) fn pause_until(&self, time: Instant) {
        *self.pause.lock() = Some(time);
        self.has_pause.store(true, Ordering::Relaxed);
    }

    pub fn take_pause(&self) -> Option<Instant> {
        self.has_pause.load(Ordering::Relaxed).then(|| self.has_pause.store(false, Ordering::Relaxed))?;
        self.pause.lock().take()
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
        self.entrance.gate.listener == listener
    }

    /// The host and port at which this client can reach `broker`.
    pub(super) fn route_to(&self, image: &Image, broker: &metadata::Broker) -> Option<(StrBytes, i32)> {
        let Endpoint { host, port, .. } = broker.endpoints.iter().find(|it| self.is_on(&it.listener))?;
        let (node, is_alone) = (&self.entrance.node, image.brokers().len() == 1);
        let is_from_host = |_: &u16| is_alone && host.is_empty() && !node.neighbours.contains(self.address.ip());
        if let Some(published) = node.config.published_port.filter(is_from_host) {
            return Some(("localhost".into(), (if published == 0 { *port } else { published }).into()));
        }
        // Every node must give a client the same address for a broker.
        let in_cluster = Some(&broker.peer.host).filter(|_| !is_alone);
        let host = [host].into_iter().chain(in_cluster).find(|host| !host.is_empty()).cloned();
        Some((host.unwrap_or_else(|| self.local_address.ip().to_canonical().to_string()).into(), (*port).into()))
    }
}
