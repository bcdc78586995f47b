//! A broker, or a whole cluster, inside a Rust test.
//!
//! ```
//! use ottla::embed::Cluster;
//!
//! let mut cluster = Cluster::builder().nodes(3).set("create.topics", "orders:6:3").start()?;
//! let bootstrap = cluster.bootstrap_servers(); // for any Kafka client
//! assert_eq!(bootstrap.split(',').count(), 3);
//!
//! cluster.stop(2)?;
//! cluster.restart(2)?;
//! # Ok::<(), ottla::embed::Error>(())
//! ```
//!
//! It runs on threads of its own, so a test may be synchronous or on any runtime. Its calls block.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::assign::Assignor;
pub use crate::config::ConfigError;
use crate::config::{Config, Sources, local_cluster};
use crate::disk::OsDisk;
use crate::net::ReservedPort;
use crate::node::Node;
pub use crate::node::NodeError;

/// How long a node waits for a quorum.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a node does not start or stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The node has failed.
    #[error(transparent)]
    Node(#[from] NodeError),
    /// There is no directory, port or thread for it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The cluster has no node with this id.
    #[error("there is no node {0}; they are numbered from 1")]
    UnknownNode(u16),
    /// A node cannot start while most of the first three are stopped.
    #[error("no quorum has formed; to bring several nodes back, use restart_all")]
    NoQuorum,
}

/// What a [`Cluster`] is to be like.
#[must_use]
pub struct Builder {
    nodes: u16,
    sources: Sources,
    assignors: Vec<Arc<dyn Assignor>>,
}

impl Builder {
    /// One, unless this is called.
    pub fn nodes(self, count: u16) -> Builder {
        Builder { nodes: count.max(1), ..self }
    }

    /// A broker setting, for every node. `KAFKA_*` variables are not read.
    pub fn set(mut self, key: &str, value: &str) -> Builder {
        self.sources.set(key, value);
        self
    }

    /// Offers it to groups on the KIP-848 protocol, whose members ask for it by name in `group.remote.assignor`.
    pub fn assignor(mut self, assignor: impl Assignor + 'static) -> Builder {
        self.assignors.push(Arc::new(assignor));
        self
    }

    /// Returns once every node serves.
    pub fn start(self) -> Result<Cluster, Error> {
        let Builder { nodes, mut sources, assignors } = self;
        let data = tempfile::Builder::new().prefix("ottla-").tempdir()?;
        let (configs, ports) = local_cluster(sources.set("log.dirs", &data.path().to_string_lossy()), nodes)?;
        let runtime = Some(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?);
        let nodes = configs.into_iter().map(|config| (config, None)).collect();
        let mut cluster = Cluster { nodes, assignors, runtime, _ports: ports, data };
        cluster.restart_all().map(|()| cluster)
    }
}

/// Nodes 1 and up, on free ports of the loopback. Dropping it stops them and removes their data.
pub struct Cluster {
    nodes: Vec<(Config, Option<Node>)>,
    assignors: Vec<Arc<dyn Assignor>>,
    runtime: Option<Runtime>,
    _ports: Vec<ReservedPort>,
    data: TempDir,
}

impl Cluster {
    /// One node, with the default settings.
    pub fn start() -> Result<Cluster, Error> {
        Cluster::builder().start()
    }

    /// For more nodes, or other settings.
    pub fn builder() -> Builder {
        let mut sources = Sources::default();
        sources.set("listeners", "PLAINTEXT://127.0.0.1:0").set("http.listen", "").set("log.reserve.bytes", "0");
        Builder { nodes: 1, sources, assignors: Vec::new() }
    }

    /// Each node's `host:port`, in order of id and with commas between them. A restart does not change them.
    pub fn bootstrap_servers(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|(config, _)| config.listeners[0].bind.to_string())).join(",")
    }

    /// It has a directory for each node.
    pub fn data_dir(&self) -> &Path {
        self.data.path()
    }

    /// Stops a node, if it runs, and keeps its data.
    pub fn stop(&mut self, id: u16) -> Result<(), Error> {
        let place = self.place(id)?;
        self.stop_nodes(&[place])
    }

    /// Stops a node if it runs, starts it, and returns once it serves.
    pub fn restart(&mut self, id: u16) -> Result<(), Error> {
        self.restart_nodes(&[self.place(id)?])
    }

    /// The same for all nodes at once.
    pub fn restart_all(&mut self) -> Result<(), Error> {
        self.restart_nodes(&Vec::from_iter(0..self.nodes.len()))
    }

    fn place(&self, id: u16) -> Result<usize, Error> {
        usize::from(id).checked_sub(1).filter(|place| *place < self.nodes.len()).ok_or(Error::UnknownNode(id))
    }

    fn stop_nodes(&mut self, places: &[usize]) -> Result<(), Error> {
        let running = Vec::from_iter(places.iter().filter_map(|place| self.nodes[*place].1.take()));
        let stopped = self.wait(join_all(running.into_iter().map(Node::stop)))?;
        Ok(stopped.into_iter().collect::<Result<(), _>>()?)
    }

    fn restart_nodes(&mut self, places: &[usize]) -> Result<(), Error> {
        self.stop_nodes(places)?;
        let start = |place: &usize| Node::start(self.nodes[*place].0.clone(), Arc::new(OsDisk), self.assignors.clone());
        let starting = try_join_all(places.iter().map(start));
        let started = self.wait(async { tokio::time::timeout(PATIENCE, starting).await })?;
        for (place, node) in places.iter().zip(started.map_err(|_| Error::NoQuorum)??) {
            self.nodes[*place].1 = Some(node);
        }
        Ok(())
    }

    /// Unlike `block_on`, this may be called from another runtime.
    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
        let (sender, receiver) = mpsc::channel();
        self.runtime.as_ref().expect("it is taken only by drop").spawn(async move { sender.send(work.await).is_ok() });
        receiver.recv().map_err(|_| io::Error::other("a node has panicked"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.stop_nodes(&Vec::from_iter(0..self.nodes.len()));
        // A runtime may not be dropped inside another.
        let runtime = self.runtime.take();
        let _ = std::thread::spawn(move || drop(runtime)).join();
    }
}
