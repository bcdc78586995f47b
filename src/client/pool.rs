//! Connections to other nodes, for requests that may be many at a time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use parking_lot::Mutex;

use super::connection::Connection;
use crate::net::Network;

const MAX_IDLE: usize = 32;

/// By address, the connections that no request is using.
pub(super) struct Idle<T>(Mutex<BTreeMap<String, Vec<T>>>);

impl<T> Default for Idle<T> {
    fn default() -> Idle<T> {
        Idle(Mutex::default())
    }
}

impl<T> Idle<T> {
    pub fn take(&self, address: &str, connection: fn(&mut T) -> &mut Connection) -> Option<T> {
        std::iter::from_fn(|| self.0.lock().get_mut(address)?.pop())
            .find_map(|mut it| (!connection(&mut it).is_closed()).then_some(it))
    }

    pub fn put(&self, address: String, link: T) {
        let mut all = self.0.lock();
        let idle = all.entry(address).or_default();
        idle.extend((idle.len() < MAX_IDLE).then_some(link));
    }
}

pub struct Pool {
    network: Arc<dyn Network>,
    client_id: String,
    idle: Idle<Connection>,
}

impl Pool {
    pub fn new(network: Arc<dyn Network>, client_id: String) -> Pool {
        Pool { network, client_id, idle: Idle::default() }
    }

    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> io::Result<R::Response> {
        let call = async {
            let mut connection = match self.idle.take(address, |it| it) {
                Some(connection) => connection,
                None => Connection::open(&*self.network, address, self.client_id.clone()).await?,
            };
            let response = connection.call(request, version).await?;
            self.idle.put(address.to_owned(), connection);
            Ok(response)
        };
        tokio::time::timeout(timeout, call).await?
    }
}
