//! What a node offers from the moment that it listens.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::broker::Broker;
use crate::config::{Config, Offer};
use crate::controller::Controller;
use crate::metadata::Image;
use crate::metrics::Metrics;
use crate::neighbours::Neighbours;
use crate::security::{Exchange, Gates, LoginFailure, Principal, Progress};
use crate::task::blocking;
use crate::types::Mechanism;

/// A flood of logins may take this many threads.
const PASSWORD_HASHERS: usize = 2;

pub struct Node {
    pub config: Arc<Config>,
    pub gates: Gates,
    pub metrics: Metrics,
    pub(super) controller: Arc<Controller>,
    /// Once the node has joined its cluster and recovered its data. Until then it may not know the ACLs.
    pub(super) broker: watch::Receiver<Option<Arc<Broker>>>,
    /// For clients, and for the controller's listener.
    pub(super) hashers: [Semaphore; 2],
    /// Known only if there is a `published.port`.
    pub(super) neighbours: Neighbours,
    has_started: AtomicBool,
}

impl Node {
    pub fn new(
        config: Arc<Config>,
        gates: Gates,
        neighbours: Neighbours,
        controller: Arc<Controller>,
        broker: watch::Receiver<Option<Arc<Broker>>>,
    ) -> Node {
        let (hashers, (metrics, has_started)) =
            ([(); 2].map(|()| Semaphore::new(PASSWORD_HASHERS)), Default::default());
        Node { config, gates, metrics, controller, broker, hashers, neighbours, has_started }
    }

    pub fn image(&self) -> Arc<Image> {
        self.controller.image()
    }

    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.borrow().clone()
    }

    pub fn note_start(&self) {
        self.has_started.store(true, Ordering::Release);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Acquire)
    }

    /// If it does not serve, why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        match self.broker() {
            _ if !self.has_started() => Err("it is starting, or waits for a quorum"),
            Some(broker) if broker.replicas.storage.has_failed() => Err("its disk has failed"),
            Some(broker) if broker.replicas.cut_off_since().is_some() => Err("it cannot reach the controller"),
            Some(broker) if !broker.image().is_active(self.config.node_id) => Err("it is fenced"),
            _ => Ok(()),
        }
    }

    /// For the console. It takes the users that listeners list, and the stored ones.
    pub async fn check_password(&self, (user, password): (String, String), address: IpAddr) -> Option<Principal> {
        let offers = self.config.security.protections.iter().flat_map(|it| &it.sasl).flat_map(|it| &it.offers);
        let listed = offers.flat_map(|it| &it.users).filter(|(name, _)| *name == user).cloned().collect();
        let exchange = Exchange::new(Offer { mechanism: Mechanism::Plain, users: listed, max_session: None }, None);
        let (token, image, hasher) = (format!("\0{user}\0{password}"), self.image(), self.hashers[0].acquire().await);
        let progress = blocking(move || Ok::<_, std::io::Error>(exchange.step(token.as_bytes(), &image))).await.ok()?;
        drop(hasher);
        if let Ok(Progress::Accepted(user, _)) = progress {
            return Some(Principal::new(&user));
        }
        tracing::warn!(
            "{address} failed to log in to the console: {}",
            progress.err().unwrap_or(LoginFailure::Malformed)
        );
        sleep(self.config.security.failed_login_delay).await;
        None
    }
}
