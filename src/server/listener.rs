//! Accepts connections, and ends them in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::bind::Bound;
use super::connection;
use crate::api::{Client, Node};
use crate::net::{Accepted, Incoming};

const MAX_NODE_CONNECTIONS: usize = 4096;

/// Dropping it, like `stop`, ends the listeners and the connections, but does not wait for them.
pub struct Server {
    accepting: JoinSet<()>,
    /// Each connection holds a receiver.
    stopping: watch::Sender<bool>,
}

impl Server {
    /// Listeners for the controller are served on `lane`, and have a limit of their own.
    pub fn start(listeners: Vec<Bound>, node: &Arc<Node>, max_connections: usize, lane: &Handle) -> io::Result<Server> {
        let mut server = Server { accepting: JoinSet::new(), stopping: watch::Sender::new(false) };
        let [for_clients, for_nodes] =
            [max_connections, MAX_NODE_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
        for Bound { endpoint, for_controller, open, .. } in listeners {
            let (runtime, slots) =
                if for_controller { (lane.clone(), &for_nodes) } else { (Handle::current(), &for_clients) };
            let _entered = runtime.enter();
            let name = (!for_controller).then(|| endpoint.listener.into());
            server.accepting.spawn(accept(open()?, name, node.clone(), slots.clone(), server.stopping.subscribe()));
        }
        Ok(server)
    }

    /// Returns once every connection has answered the writes that it began, or has run out of time to.
    pub async fn stop(mut self) {
        self.accepting.shutdown().await;
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }
}

async fn accept(
    mut incoming: Incoming,
    name: Option<Arc<str>>,
    node: Arc<Node>,
    slots: Arc<Semaphore>,
    stopping: watch::Receiver<bool>,
) {
    while let Some(accepted) = incoming.next().await {
        let Accepted { socket, address, local_address } = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not cure.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if slots.available_permits() == 0 {
            tracing::warn!("{address} must wait: the node is at max.connections, or near its limit on open files");
        }
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        let (client, stopping) = (Client::new(node.clone(), name.clone(), address, local_address), stopping.clone());
        tokio::spawn(async move {
            connection::serve(socket, &client, stopping.clone()).await;
            drop(slot);
            if !*stopping.borrow() {
                client.disconnect().await;
            }
        });
    }
}
