//! HTTP connections, within limits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::inside::Inside;
use super::routes::route;
use crate::net::{Accepted, Incoming};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIME: Duration = Duration::from_secs(10);
/// It bounds a client that never reads. Others just connect again.
const LIFETIME: Duration = Duration::from_secs(60);

/// Dropping the future ends every connection.
pub async fn serve(mut incoming: Incoming, inside: Arc<Inside>) {
    let mut connections = JoinSet::new();
    while let Some(accepted) = incoming.next().await {
        let Ok(Accepted { socket, address, .. }) = accepted else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let inside = inside.clone();
        connections.spawn(async move {
            let service = service_fn(|request| async {
                Ok::<_, Infallible>(route(&inside, address.ip().to_canonical(), request).await)
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
            let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
            if timeout(LIFETIME, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(LIFETIME, connection).await;
            }
        });
    }
}
