//! Accepts connections within their limits, takes them through TLS, and ends them in order.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::bind::Bound;
use super::connection;
use super::memory::Memory;
use crate::api::{Client, Entrance, Node};
use crate::net::{Accepted, Incoming, Socket};
use crate::security::{Gate, Identity};

const MAX_NODE_CONNECTIONS: usize = 4096;
const LOCAL_BUFFER_BYTES: usize = 256 << 10;

/// Dropping it, like `stop`, ends the listeners and the connections, but does not wait for them.
pub struct Server {
    accepting: JoinSet<()>,
    /// Each connection holds a receiver.
    stopping: watch::Sender<bool>,
    shared: Arc<Shared>,
}

/// Makes connections that do not leave the process.
#[derive(Clone)]
pub struct Local {
    entrance: Entrance,
    shared: Arc<Shared>,
    stopping: watch::Sender<bool>,
}

impl Local {
    pub fn connect(&self, Identity { principal, address }: Identity) -> Socket {
        let ((near, far), address) = (tokio::io::duplex(LOCAL_BUFFER_BYTES), SocketAddr::new(address, 0));
        let client = Client::new(self.entrance.clone(), principal, address, address);
        let (shared, stopping) = (self.shared.clone(), self.stopping.subscribe());
        tokio::spawn(async move {
            connection::serve(Box::new(far) as Socket, &client, &shared.memory, Instant::now(), stopping).await
        });
        Box::new(near)
    }
}

/// What all connections draw on.
struct Shared {
    memory: Memory,
    by_address: Mutex<HashMap<IpAddr, usize>>,
}

/// A connection's place in the counts.
struct Slot {
    shared: Arc<Shared>,
    address: Option<IpAddr>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (Some(address), mut counts) = (self.address, self.shared.by_address.lock()) else { return };
        let left = counts.remove(&address).unwrap_or(1) - 1;
        counts.extend((left > 0).then_some((address, left)));
    }
}

struct Acceptor {
    entrance: Entrance,
    shared: Arc<Shared>,
    slots: Arc<Semaphore>,
    /// For when those are taken.
    spare_slots: Option<Arc<Semaphore>>,
    stopping: watch::Receiver<bool>,
}

impl Server {
    /// Listeners for the controller are served on `lane`, and have a limit of their own.
    pub fn start(listeners: Vec<Bound>, node: &Arc<Node>, max_connections: usize, lane: &Handle) -> io::Result<Server> {
        let [for_clients, for_nodes, for_brokers] =
            [max_connections, MAX_NODE_CONNECTIONS, MAX_NODE_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
        let shared =
            Arc::new(Shared { memory: Memory::new(node.config.limits.queued_bytes), by_address: Mutex::default() });
        let mut server =
            Server { accepting: JoinSet::new(), stopping: watch::Sender::new(false), shared: shared.clone() };
        let has_several = listeners.iter().filter(|it| !it.for_controller).count() > 1;
        for Bound { endpoint, for_controller, open, .. } in listeners {
            let (runtime, slots) =
                if for_controller { (lane.clone(), &for_nodes) } else { (Handle::current(), &for_clients) };
            let _entered = runtime.enter();
            let entrance = Entrance { node: node.clone(), gate: node.gates.of(&endpoint.listener), for_controller };
            // As in Kafka, clients on other listeners cannot shut followers out.
            let spare_slots =
                (has_several && !for_controller && entrance.gate.is_for_nodes).then(|| for_brokers.clone());
            let (shared, slots, stopping) = (shared.clone(), slots.clone(), server.stopping.subscribe());
            server.accepting.spawn(Acceptor { entrance, shared, slots, spare_slots, stopping }.run(open()?));
        }
        Ok(server)
    }

    pub fn local(&self, node: &Arc<Node>) -> Local {
        let gate = Arc::new(Gate::within(&node.config.security.broker_listener));
        let entrance = Entrance { node: node.clone(), gate, for_controller: false };
        Local { entrance, shared: self.shared.clone(), stopping: self.stopping.clone() }
    }

    /// Returns once every connection has answered the writes that it began, or has run out of time to.
    pub async fn stop(mut self) {
        self.accepting.shutdown().await;
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }
}

impl Acceptor {
    async fn run(self, mut incoming: Incoming) {
        while let Some(accepted) = incoming.next().await {
            match accepted {
                Ok(mut accepted) => {
                    accepted.address.set_ip(accepted.address.ip().to_canonical());
                    let Some(slot) = self.slot_for(accepted.address.ip()).await else { continue };
                    tokio::spawn(serve(accepted, self.entrance.clone(), slot, self.stopping.clone()));
                }
                Err(error) => {
                    // Most likely out of descriptors, which trying again at once would not cure.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn slot_for(&self, address: IpAddr) -> Option<Slot> {
        let counted = Some(address).filter(|_| !self.entrance.for_controller);
        let count = self.shared.by_address.lock().get(&address).copied().unwrap_or(0);
        if counted.is_some() && count >= self.entrance.node.config.limits.connections_from(address) {
            tracing::warn!("closing a connection from {address}, which is at max.connections.per.ip");
            return None;
        }
        let slots = self.spare_slots.as_ref().filter(|_| self.slots.available_permits() == 0).unwrap_or(&self.slots);
        if slots.available_permits() == 0 {
            tracing::warn!("{address} must wait: the node is at max.connections, or near its limit on open files");
        }
        let permit = slots.clone().acquire_owned().await.ok()?;
        counted.inspect(|address| *self.shared.by_address.lock().entry(*address).or_default() += 1);
        Some(Slot { shared: self.shared.clone(), address: counted, _permit: permit })
    }
}

async fn serve(accepted: Accepted, entrance: Entrance, slot: Slot, mut stopping: watch::Receiver<bool>) {
    let Accepted { socket, address, local_address } = accepted;
    let deadline = Instant::now() + entrance.node.config.security.max_handshake;
    let handshake = tokio::select! {
        biased;
        handshake = timeout_at(deadline, entrance.gate.accept(socket)) => handshake,
        _ = stopping.wait_for(|stopping| *stopping) => return,
    };
    let (socket, principal) = match handshake {
        Ok(Ok(accepted)) => accepted,
        // A health check only connects.
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Ok(Err(error)) => return tracing::warn!("the TLS handshake with {address} has failed: {error}"),
        Err(_) => return tracing::warn!("{address} has not finished TLS within connections.max.handshake.ms"),
    };
    let client = Client::new(entrance, principal, address, local_address);
    let metrics = &client.entrance.node.metrics;
    metrics.opened_connections.add(1);
    connection::serve(socket, &client, &slot.shared.memory, deadline, stopping.clone()).await;
    metrics.closed_connections.add(1);
    drop(slot);
    if !*stopping.borrow() {
        client.disconnect().await;
    }
}
