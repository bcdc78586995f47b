//! The order in which a node's parts start and stop.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::data_dir::DataDir;
use super::error::NodeError;
use crate::api::Broker;
use crate::config::Config;
use crate::controller::Controller;
use crate::coordinator::Coordinator;
use crate::disk::{self, Disk};
use crate::group::Groups;
use crate::replication::Replicas;
use crate::server::{self, Server};
use crate::storage::{Durability, Storage, StorageOptions, Workers};
use crate::types::{CONSUMER_OFFSETS_TOPIC, Endpoint, Timestamp, TopicId};

/// Descriptors kept back from segments and connections, for everything else.
const SPARE_FILES: usize = 64;

/// A running broker.
pub struct Node {
    /// Each listener as it is bound, and as it is advertised.
    pub endpoints: Vec<(Endpoint, Endpoint)>,
    server: Server,
    loading: JoinSet<()>,
    broker: Arc<Broker>,
    workers: Workers,
    /// Last, so that the lock outlives everything that writes.
    data_dir: DataDir,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, NodeError> + Send + 'static,
) -> Result<T, NodeError> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

impl Node {
    /// Returns once the node has recovered its data and serves clients.
    pub async fn start(config: Config, disk: Arc<dyn Disk>) -> Result<Node, NodeError> {
        let (node_id, config) = (config.node_id, Arc::new(config));
        // Ports first: a node that cannot listen leaves no files behind. Early clients wait in the backlog.
        let (settings, files) = (config.clone(), disk.clone());
        let (listeners, data_dir) = blocking(move || {
            let listeners: Vec<_> = settings.listeners.iter().map(server::bind).collect::<Result<_, _>>()?;
            Ok((listeners, DataDir::claim(&*files, &settings.log_dir, node_id)?))
        })
        .await?;
        let endpoints: Vec<_> =
            listeners.iter().map(|bound| (bound.endpoint.clone(), bound.advertised.clone())).collect();

        let controller = Controller::start(disk.clone(), &data_dir.path, node_id, data_dir.is_new()).await?;
        let advertised = endpoints.iter().map(|(_, advertised)| advertised.clone()).collect();
        let registered = controller.change(|change| {
            change.name_cluster(TopicId::random().to_string());
            change.register_broker(node_id, config.rack.clone(), advertised);
        });
        registered.await?;

        let descriptors =
            usize::try_from(disk::raise_open_file_limit()).unwrap_or(usize::MAX).saturating_sub(SPARE_FILES);
        let options = storage_options(&config, descriptors / 4);
        let (settings, image) = (config.clone(), controller.image());
        let (storage, data_dir) = blocking(move || {
            data_dir.identify(&*disk, image.cluster_id().unwrap_or_default(), node_id)?;
            let catalog = Replicas::catalog(&settings, &image);
            Ok((Arc::new(Storage::open(disk, &data_dir.path, options, &catalog, Timestamp::now())?), data_dir))
        })
        .await?;
        let workers = Workers::spawn(storage.clone())?;

        let replicas = Arc::new(Replicas::new(config.clone(), storage));
        let follower = replicas.clone();
        controller.subscribe(move |image, changed| follower.apply(image, changed));
        let group_config = config.groups.clone();
        let groups =
            Coordinator::new(replicas.clone(), CONSUMER_OFFSETS_TOPIC, move || Groups::new(group_config.clone()));
        let max_connections = config.max_connections.min(descriptors.saturating_sub(2 * options.max_open_files).max(1));
        let broker = Arc::new(Broker::new(config, controller, replicas, groups, data_dir.folds_case));

        // Groups are loaded now, not on first use, so that the sessions of dead members start to run out.
        let (mut loading, loader) = (JoinSet::new(), broker.clone());
        loading.spawn(async move { drop(loader.groups.shards().await) });
        let server = Server::start(listeners, &broker, max_connections)?;
        Ok(Node { endpoints, server, loading, broker, workers, data_dir })
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir.path
    }

    /// Answers the writes in progress, then syncs everything, so that the next start has nothing to replay.
    pub async fn stop(self) -> Result<(), NodeError> {
        let Node { server, mut loading, broker, workers, data_dir, .. } = self;
        server.stop().await;
        loading.shutdown().await;
        broker.groups.stop();
        broker.controller.stop().await;
        blocking(move || {
            drop(workers);
            let closed = broker.replicas.storage.close(Timestamp::now());
            drop(data_dir);
            Ok(closed?)
        })
        .await
    }
}

fn storage_options(config: &Config, descriptors: usize) -> StorageOptions {
    let defaults = StorageOptions::default();
    StorageOptions {
        durability: if config.sync_before_ack { Durability::Disk } else { Durability::PageCache },
        journal_bytes: config.journal_bytes,
        max_open_files: descriptors.clamp(8, defaults.max_open_files),
        producer_expiration_ms: config.producer_expiration_ms,
        ..defaults
    }
}
