//! Calls to other nodes, over connections that are kept for the next call.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::messages::{Answer, Body, PeerRequest};
use super::quorum::{RaftRequest, RaftResponse, Transport};
use super::rejection::Rejection;
use crate::client::Connection;
use crate::net::Network;
use crate::types::{Endpoint, NodeId};

const MAX_IDLE_CONNECTIONS: usize = 4;

/// A node that has no controller listener puts its broker listener's protocol before its address, since the two may be
/// secured differently.
pub(super) fn split_protocol(address: &str) -> Option<(&str, &str)> {
    address.split_once("://")
}

/// The ways to other nodes, each with the security of its listener.
#[derive(Clone)]
pub struct Networks {
    pub quorum: Arc<dyn Network>,
    pub brokers: Arc<dyn Network>,
}

/// Who this node is, and where the others are.
pub struct Directory {
    pub id: NodeId,
    pub cluster: OnceLock<String>,
    pub networks: Networks,
    /// The settings win over what a node says of itself.
    pub listed: BTreeMap<NodeId, Endpoint>,
    pub learned: Mutex<BTreeMap<NodeId, String>>,
}

impl Directory {
    pub fn address(&self, id: NodeId) -> String {
        self.listed
            .get(&id)
            .map(Endpoint::to_string)
            .or_else(|| self.learned.lock().get(&id).cloned())
            .unwrap_or_default()
    }

    pub async fn connect(&self, address: &str) -> io::Result<Connection> {
        let (network, address) = match split_protocol(address) {
            Some((_, address)) => (&self.networks.brokers, address),
            None => (&self.networks.quorum, address),
        };
        Connection::open(&**network, address, format!("ottla-{}", self.id)).await
    }

    pub async fn call(
        &self,
        connection: &mut Connection,
        to: NodeId,
        body: &Body,
    ) -> io::Result<Result<Answer, Rejection>> {
        connection.call_peer(&PeerRequest { cluster: self.cluster.get().cloned(), from: self.id, to, body }).await
    }
}

pub struct Peers {
    directory: Arc<Directory>,
    idle: Mutex<BTreeMap<NodeId, Vec<Connection>>>,
}

impl Peers {
    pub fn new(directory: Arc<Directory>) -> Peers {
        Peers { directory, idle: Mutex::default() }
    }

    pub async fn call(&self, to: NodeId, body: &Body, timeout: Duration) -> Result<Answer, Rejection> {
        let exchange = async {
            let idle = std::iter::from_fn(|| self.idle.lock().get_mut(&to)?.pop());
            let mut connection = match { idle }.find_map(|mut it| (!it.is_closed()).then_some(it)) {
                Some(connection) => connection,
                None => self.directory.connect(&self.directory.address(to)).await?,
            };
            self.directory.call(&mut connection, to, body).await.map(|answer| (connection, answer))
        };
        let result = tokio::time::timeout(timeout, exchange).await.map_err(io::Error::from).flatten();
        let mut idle = self.idle.lock();
        let idle = idle.entry(to).or_default();
        // Whatever broke one connection has most likely broken the others.
        let (connection, answer) = result.map_err(|error| {
            idle.clear();
            Rejection::not_yet(format!("node {to} does not answer: {error}"))
        })?;
        idle.extend((idle.len() < MAX_IDLE_CONNECTIONS).then_some(connection));
        // A node that has failed will be replaced.
        answer.map_err(|rejection| {
            if let Rejection::Failed(_) = rejection {
                Rejection::not_yet(format!("node {to} has failed"))
            } else {
                rejection
            }
        })
    }
}

impl Transport for Peers {
    fn learn(&self, id: NodeId, address: &str) {
        self.directory.learned.lock().insert(id, address.to_owned());
    }

    fn send(&self, to: NodeId, request: RaftRequest, timeout: Duration) -> BoxFuture<'_, io::Result<RaftResponse>> {
        Box::pin(async move {
            match self.call(to, &Body::Raft(request), timeout).await.map_err(io::Error::other)? {
                Answer::Raft(response) => Ok(response),
                _ => Err(io::ErrorKind::InvalidData.into()),
            }
        })
    }
}
