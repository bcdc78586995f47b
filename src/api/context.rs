//! What a handler works with: the broker, the client's connection, and the call.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::errors::Refusal;
use super::fetch_sessions::FetchSessions;
use crate::config::Config;
use crate::controller::Controller;
use crate::coordinator::{Coordinator, Step, Unavailable, Waiter};
use crate::group::{self, GroupError, Groups};
use crate::metadata;
use crate::replication::Replicas;
use crate::types::Endpoint;
use crate::wire::{Envelope, Response, WireError};

/// For producers, and as many for lookups by time. Each may take `MAX_DECOMPRESSED_BYTES` of memory.
const LARGE_DECOMPRESSIONS: usize = 2;

/// An answer that may not be ready yet.
pub type Reply<'a> = Pin<Box<dyn Future<Output = Result<Response, WireError>> + Send + 'a>>;

/// The services of one node.
pub struct Broker {
    pub config: Arc<Config>,
    pub controller: Controller,
    pub replicas: Arc<Replicas>,
    pub groups: Coordinator<Groups>,
    /// The data directory does not tell upper from lower case.
    pub(super) folds_case: bool,
    pub(super) fetch_session_slots: Arc<Semaphore>,
    pub(super) large_decompressions: Arc<Semaphore>,
    pub(super) time_lookups: Arc<Semaphore>,
}

impl Broker {
    pub fn new(
        config: Arc<Config>,
        controller: Controller,
        replicas: Arc<Replicas>,
        groups: Coordinator<Groups>,
        folds_case: bool,
    ) -> Broker {
        let fetch_session_slots = Arc::new(Semaphore::new(config.max_fetch_sessions));
        let [large_decompressions, time_lookups] = [(); 2].map(|()| Arc::new(Semaphore::new(LARGE_DECOMPRESSIONS)));
        Broker {
            config,
            controller,
            replicas,
            groups,
            folds_case,
            fetch_session_slots,
            large_decompressions,
            time_lookups,
        }
    }

    /// Runs a decision on a group's shard, and waits until what it saw and did is committed.
    pub(super) async fn with_group<T>(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>) -> Result<T, GroupError>,
    ) -> Result<T, Refusal> {
        let held = self.groups.shard(id).await?.run(decide)?;
        Ok(held.release(&self.replicas.storage).await??)
    }

    /// Like `with_group`, for a request that the group answers when it is ready to.
    pub(super) async fn park_in_group(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>, Waiter),
    ) -> Result<group::Reply, Unavailable> {
        self.replicas.storage.ready().await;
        self.groups.shard(id).await?.park(decide).await
    }
}

/// One connection.
pub struct Client {
    pub broker: Arc<Broker>,
    pub address: SocketAddr,
    /// The address that the client reached.
    local_address: SocketAddr,
    listener: Arc<str>,
    pub(super) fetch_sessions: Mutex<FetchSessions>,
}

impl Client {
    pub fn new(broker: Arc<Broker>, listener: Arc<str>, address: SocketAddr, local_address: SocketAddr) -> Client {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Client { broker, address, local_address, listener, fetch_sessions: Mutex::default() }
    }

    /// Starts committing what this client's requests have appended. Called once for a burst of them.
    pub fn submit(&self) {
        self.broker.replicas.storage.submit();
    }

    /// The host and port at which this client can reach `broker`.
    pub(super) fn route_to(&self, broker: &metadata::Broker) -> Option<(StrBytes, i32)> {
        let Endpoint { host, port, .. } =
            broker.endpoints.iter().find(|endpoint| *endpoint.listener == *self.listener)?;
        let host = if host.is_empty() { self.local_address.ip().to_canonical().to_string() } else { host.clone() };
        Some((host.into(), (*port).into()))
    }
}

pub struct Call<'a> {
    pub client: &'a Client,
    pub envelope: Envelope,
    pub client_id: StrBytes,
}

impl<'a> Call<'a> {
    pub fn broker(&self) -> &'a Broker {
        &self.client.broker
    }

    pub fn version(&self) -> i16 {
        self.envelope.version
    }
}
