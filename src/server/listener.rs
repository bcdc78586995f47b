//! Accepts connections, and ends them in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::bind::Bound;
use super::connection;
use crate::api::{Broker, Client};

/// Dropping it, like `stop`, ends the listeners and the connections, but does not wait for them.
pub struct Server {
    accepting: JoinSet<()>,
    /// Each connection holds a receiver.
    stopping: watch::Sender<bool>,
}

impl Server {
    pub fn start(listeners: Vec<Bound>, broker: &Arc<Broker>, max_connections: usize) -> io::Result<Server> {
        let mut server = Server { accepting: JoinSet::new(), stopping: watch::Sender::new(false) };
        let slots = Arc::new(Semaphore::new(max_connections));
        for Bound { endpoint, sockets, .. } in listeners {
            for socket in sockets {
                let (socket, name) = (TcpListener::from_std(socket)?, endpoint.listener.as_str().into());
                server.accepting.spawn(accept(
                    socket,
                    name,
                    broker.clone(),
                    slots.clone(),
                    server.stopping.subscribe(),
                ));
            }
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
    socket: TcpListener,
    name: Arc<str>,
    broker: Arc<Broker>,
    slots: Arc<Semaphore>,
    stopping: watch::Receiver<bool>,
) {
    loop {
        let (stream, address) = match socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not cure.
                tracing::warn!("cannot accept a connection on {name}: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if slots.available_permits() == 0 {
            tracing::warn!("{address} must wait: the node is at max.connections, or near its limit on open files");
        }
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        // These fail only if the client has gone already.
        let Ok(local_address) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) else { continue };
        let (client, stopping) = (Client::new(broker.clone(), name.clone(), address, local_address), stopping.clone());
        tokio::spawn(async move {
            connection::serve(stream, client, stopping).await;
            drop(slot);
        });
    }
}
