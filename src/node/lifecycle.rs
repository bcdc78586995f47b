//! The order in which a node's parts start and stop.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::data_dir::DataDir;
use super::error::NodeError;
use crate::api::{self, Broker};
use crate::assign::Assignor;
use crate::client::{LOGIN_CLIENT_ID, Secured};
use crate::config::Config;
use crate::controller::{Controller, Networks, Restart, Setup};
use crate::disk::{self, Disk, ReservingDisk};
use crate::http::{self, Inside};
use crate::neighbours::Neighbours;
use crate::net::{Network, Tcp};
use crate::replication::{Replicas, Upkeep};
use crate::security::Gates;
use crate::server::{self, Bound, Server};
use crate::storage::{Durability, Storage, StorageOptions, Workers};
use crate::task::{Lane, blocking};
use crate::types::{Endpoint, Timestamp};

/// Descriptors kept back from segments and connections, for everything else.
const SPARE_FILES: usize = 64;

/// A running broker, controller, or both.
pub struct Node {
    /// Each listener for clients as it is bound, and as it is advertised.
    pub endpoints: Vec<(Endpoint, Endpoint)>,
    /// Where the console is.
    pub http_endpoint: Option<Endpoint>,
    http: JoinSet<()>,
    server: Server,
    brokering: Option<Brokering>,
    controller: Arc<Controller>,
    lane: Lane,
    /// Last, so that the lock outlives everything that writes.
    data_dir: DataDir,
}

/// The parts that only a broker has.
struct Brokering {
    broker: Arc<Broker>,
    upkeep: Upkeep,
    coordinating: JoinSet<()>,
    workers: Workers,
}

impl Node {
    /// Returns once the node has joined its cluster, recovered its data, and serves clients.
    pub async fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        assignors: Vec<Arc<dyn Assignor>>,
    ) -> Result<Node, NodeError> {
        // Ports first: a node that cannot listen leaves no files behind.
        let (wanted, for_http) = (config.listeners.clone(), config.http.listener.clone());
        let bind =
            move || Ok::<_, NodeError>((server::bind_all(&wanted)?, server::bind_all(for_http.as_slice())?.pop()));
        let (listeners, for_http) = blocking(bind).await?;
        Node::start_on(Arc::new(config), disk, Arc::new(Tcp), listeners, for_http, assignors).await
    }

    #[cfg(test)]
    pub(crate) fn replicas(&self) -> std::sync::Weak<Replicas> {
        self.brokering.as_ref().map(|it| Arc::downgrade(&it.broker.replicas)).unwrap_or_default()
    }

    pub(crate) async fn start_on(
        config: Arc<Config>,
        disk: Arc<dyn Disk>,
        network: Arc<dyn Network>,
        listeners: Vec<Bound>,
        for_http: Option<Bound>,
        assignors: Vec<Arc<dyn Assignor>>,
    ) -> Result<Node, NodeError> {
        let settings = config.clone();
        let gates = blocking(move || Gates::open(&settings.security).map_err(NodeError::from)).await?;
        let [quorum, brokers] = [&config.security.quorum_listener, &config.security.broker_listener].map(|listener| {
            Arc::new(Secured { network: network.clone(), gate: gates.of(listener), client_id: LOGIN_CLIENT_ID })
                as Arc<dyn Network>
        });
        let reserve = std::path::absolute(config.log_dir.join("ottla.reserve"))?;
        let disk: Arc<dyn Disk> = Arc::new(ReservingDisk::new(disk, reserve, config.reserve_bytes));
        let (settings, files) = (config.clone(), disk.clone());
        let data_dir = blocking(move || DataDir::claim(&*files, &settings.log_dir, settings.node_id)).await?;
        let for_clients = listeners.iter().filter(|bound| !bound.for_controller);
        let endpoints: Vec<_> = for_clients.map(|bound| (bound.endpoint.clone(), bound.advertised.clone())).collect();
        let advertised: Vec<Endpoint> = endpoints.iter().map(|(_, advertised)| advertised.clone()).collect();
        let for_peers = listeners.iter().max_by_key(|it| {
            let name = &it.endpoint.listener;
            (*name == config.cluster.quorum_listener, *name == config.cluster.peer_listener)
        });
        let own = for_peers.map(|bound| bound.advertised.clone()).unwrap_or_default();

        let lane = Lane::new("quorum")?;
        let (root, cluster) = (data_dir.path.clone(), data_dir.cluster_id().map(str::to_owned));
        let setup = Setup {
            config: config.clone(),
            disk: disk.clone(),
            root,
            networks: Networks { quorum, brokers: brokers.clone() },
            cluster,
            lane: lane.handle.clone(),
        };
        let controller = lane.handle.spawn(Controller::start(setup)).await.map_err(io::Error::from)??;

        // Other nodes are served from now on. Clients wait until there is a broker.
        let descriptors =
            usize::try_from(disk::raise_open_file_limit()).unwrap_or(usize::MAX).saturating_sub(SPARE_FILES);
        let options = storage_options(&config, descriptors / 4);
        let max_connections =
            config.limits.connections.min(descriptors.saturating_sub(2 * options.max_open_files).max(1));
        let routes = config.published_port.map(|_| std::fs::read_to_string("/proc/net/route")).transpose()?;
        let neighbours = Neighbours::parse(&routes.unwrap_or_default());
        let (ready, broker) = watch::channel(None);
        let served = Arc::new(api::Node::new(config.clone(), gates, neighbours, controller.clone(), broker));
        let server = Server::start(listeners, &served, max_connections, &lane.handle)?;
        let (mut http, http_endpoint) = (JoinSet::new(), for_http.as_ref().map(|it| it.endpoint.clone()));
        if let Some(Bound { open, .. }) = for_http {
            http.spawn(http::serve(
                open()?,
                Arc::new(Inside::new(served.clone(), server.local(&served), brokers.clone())),
            ));
        }

        // Storage is recovered against metadata that is at least as new as anything that it has seen.
        let (image, restart) = controller.join(&own, &advertised).await?;
        let (settings, recovered) = (config.clone(), image.clone());
        let (storage, data_dir) = blocking(move || {
            data_dir.identify(&*disk, recovered.cluster_id().unwrap_or_default(), settings.node_id)?;
            let mut catalog =
                Replicas::catalog(&settings, &recovered, matches!(restart, Restart::Founding | Restart::Behind));
            let is_rejoining = data_dir.is_rejoining(&*disk)?;
            catalog.may_lack_topics |= is_rejoining;
            let open = || Storage::open(disk.clone(), &data_dir.path, options, &catalog, Timestamp::now());
            let storage = settings.cluster.is_broker.then(open).transpose()?;
            if is_rejoining {
                data_dir.note_rejoined(&*disk)?;
            }
            Ok::<_, NodeError>((storage.map(Arc::new), data_dir))
        })
        .await?;
        controller.settle().await?;
        controller.add_first_user().await?;

        let mut brokering = None;
        if let Some(storage) = storage {
            let workers = Workers::spawn(storage.clone())?;
            let replicas = Arc::new(Replicas::new(config.clone(), storage, &image));
            let upkeep = Upkeep::start(replicas.clone(), controller.clone(), brokers.clone());
            replicas.wait_for(|image| image.is_active(config.node_id)).await;
            let broker =
                Arc::new(Broker::new(config, controller.clone(), replicas, brokers, data_dir.folds_case, assignors));
            let (groups, transactions) = (broker.clone(), broker.clone());
            let mut coordinating = JoinSet::from_iter([broker.clone().end_transactions()]);
            coordinating.spawn(async move { groups.groups.follow_leadership().await });
            coordinating.spawn(async move { transactions.transactions.follow_leadership().await });
            broker.create_first_topics().await.map_err(NodeError::FirstTopic)?;
            ready.send_replace(Some(broker.clone()));
            brokering = Some(Brokering { broker, upkeep, coordinating, workers });
        }
        served.note_start();
        Ok(Node { endpoints, http_endpoint, http, server, brokering, controller, lane, data_dir })
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir.path
    }

    /// Returns if the node finds that it must be stopped, with the reason.
    pub async fn failed(&self) -> NodeError {
        NodeError::Quorum(crate::controller::QuorumError::Refused(self.controller.failed().await))
    }

    /// Hands its leaderships over, answers the writes in progress, then syncs everything, so that the next start has
    /// nothing to replay.
    pub async fn stop(self) -> Result<(), NodeError> {
        let Node { mut http, server, mut brokering, controller, lane, data_dir, .. } = self;
        http.shutdown().await;
        controller.step_down().await;
        if let Some(brokering) = brokering.as_mut().filter(|it| it.broker.config.cluster.controlled_shutdown) {
            brokering.upkeep.hand_over().await;
        }
        server.stop().await;
        controller.stop().await;
        if let Some(Brokering { broker, upkeep, mut coordinating, workers }) = brokering {
            upkeep.stop().await;
            coordinating.shutdown().await;
            broker.groups.stop();
            broker.transactions.stop();
            blocking(move || {
                drop(workers);
                broker.replicas.storage.close(Timestamp::now()).map_err(NodeError::from)
            })
            .await?;
        }
        controller.note_clean_stop().await?;
        drop((lane, data_dir));
        Ok(())
    }
}

fn storage_options(config: &Config, descriptors: usize) -> StorageOptions {
    let defaults = StorageOptions::default();
    StorageOptions {
        durability: if config.sync_before_ack { Durability::Disk } else { Durability::PageCache },
        journal_bytes: config.journal_bytes,
        max_open_files: descriptors.clamp(8, defaults.max_open_files),
        producer_expiration_ms: config.producer_expiration_ms,
        retention_interval: config.retention_interval,
        compaction_interval: config.compaction_interval,
        key_map_bytes: config.key_map_bytes,
        ..defaults
    }
}
