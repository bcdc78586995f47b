//! Connections to other nodes, for requests that may be many at a time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use parking_lot::Mutex;

use super::connection::Connection;
use crate::net::Network;

pub struct Pool {
    network: Arc<dyn Network>,
    client_id: String,
    idle: Mutex<BTreeMap<String, Vec<Connection>>>,
}

impl Pool {
    pub fn new(network: Arc<dyn Network>, client_id: String) -> Pool {
        Pool { network, client_id, idle: Mutex::default() }
    }

    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> io::Result<R::Response> {
        const MAX_IDLE: usize = 32;
        let call = async {
            let mut idle = std::iter::from_fn(|| self.idle.lock().get_mut(address)?.pop());
            let mut connection = match idle.find_map(|mut it| (!it.is_closed()).then_some(it)) {
                Some(connection) => connection,
                None => Connection::open(&*self.network, address, self.client_id.clone()).await?,
            };
            let response = connection.call(request, version).await?;
            let mut idle = self.idle.lock();
            let idle = idle.entry(address.to_owned()).or_default();
            idle.extend((idle.len() < MAX_IDLE).then_some(connection));
            Ok(response)
        };
        tokio::time::timeout(timeout, call).await?
    }
}
