//! The console's way into the cluster: a Kafka client with its user's rights, and no password beyond this node.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::api::Node;
use crate::client::{Cluster, Connection};
use crate::net::{Network, Socket};
use crate::security::{Identity, Principal};
use crate::server::Local;
use crate::types::NodeId;
use crate::wire::questions::Question;

const KEPT_CLIENTS: usize = 8;
const VIEWS_AT_ONCE: usize = 4;

pub struct Inside {
    pub(super) node: Arc<Node>,
    local: Local,
    brokers: Arc<dyn Network>,
    /// The most recently used is first.
    clients: Mutex<VecDeque<(Identity, Arc<Cluster>)>>,
    pub(super) turns: Semaphore,
}

/// Its addresses are brokers' ids.
struct AsUser {
    node: Arc<Node>,
    local: Local,
    brokers: Arc<dyn Network>,
    identity: Identity,
}

impl Network for AsUser {
    fn connect<'a>(&'a self, id: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move {
            let id = NodeId(id.parse().map_err(io::Error::other)?);
            if id == self.node.config.node_id {
                return Ok(self.local.connect(self.identity.clone()));
            }
            let address = self.node.image().broker(id).map(|it| it.peer.to_string()).ok_or(io::ErrorKind::NotFound)?;
            let mut connection =
                Connection::open(&*self.brokers, &address, format!("ottla-{}", self.node.config.node_id)).await?;
            let act = Question::ActAs(self.identity.principal.user().to_string(), self.identity.address);
            connection.ask::<()>(&act).await?.map_err(|_| io::ErrorKind::PermissionDenied)?;
            Ok(connection.into_socket())
        })
    }
}

impl Inside {
    pub fn new(node: Arc<Node>, local: Local, brokers: Arc<dyn Network>) -> Inside {
        Inside { node, local, brokers, clients: Mutex::default(), turns: Semaphore::new(VIEWS_AT_ONCE) }
    }

    /// `None` where a login is needed, and this is not one.
    pub(super) async fn client(&self, login: Option<(String, String)>, address: IpAddr) -> Option<Arc<Cluster>> {
        let principal = match self.node.config.security.protections.iter().any(|it| it.authenticates()) {
            true => self.node.check_password(login?, address).await?,
            false => Principal::anonymous(),
        };
        let (identity, mut clients) = (Identity { principal, address }, self.clients.lock());
        let kept = clients.iter().position(|(known, _)| *known == identity).and_then(|at| clients.remove(at));
        let client = kept.map_or_else(|| self.new_client(identity.clone()), |(_, client)| client);
        clients.push_front((identity, client.clone()));
        clients.truncate(KEPT_CLIENTS);
        Some(client)
    }

    fn new_client(&self, identity: Identity) -> Arc<Cluster> {
        let (node, config) = (self.node.clone(), &self.node.config);
        let seeds = Vec::from_iter(
            node.image().brokers().map(|it| it.id).filter(|id| !config.cluster.is_broker || *id == config.node_id),
        );
        let network = AsUser { node, local: self.local.clone(), brokers: self.brokers.clone(), identity };
        Arc::new(Cluster::new(Arc::new(network), seeds.iter().map(NodeId::to_string).collect(), true))
    }
}
