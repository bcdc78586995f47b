//! The services of one node, as handlers use them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::errors::Refusal;
use super::fetch_sessions::SessionRoom;
use super::presence::Presence;
use super::throttle::Throttles;
use super::translate::millis;
use crate::assign::Assignor;
use crate::client::Pool;
use crate::config::{Config, TransactionConfig, Values};
use crate::controller::{Command, Controller, Outcome, Rejection};
use crate::coordinator::{Coordinator, Step};
use crate::group::{self, Environment, GroupError, Groups};
use crate::metadata::Image;
use crate::metrics::Counter;
use crate::net::Network;
use crate::replication::{self, Replicas};
use crate::transaction::Transactions;
use crate::types::{CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};

/// For producers, and as many for lookups by time. Each may take `MAX_DECOMPRESSED_BYTES` of memory.
const LARGE_DECOMPRESSIONS: usize = 2;

/// The least time that the controller gets, since some clients give none.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub struct Broker {
    pub config: Arc<Config>,
    pub controller: Arc<Controller>,
    pub replicas: Arc<Replicas>,
    pub groups: Coordinator<Groups>,
    pub transactions: Coordinator<Transactions>,
    pub rebalances: Arc<Counter>,
    pub(super) peers: Pool,
    /// The data directory does not tell upper from lower case.
    pub(super) folds_case: bool,
    pub(super) session_room: SessionRoom,
    pub(super) throttles: Throttles,
    pub(super) large_decompressions: Arc<Semaphore>,
    pub(super) time_lookups: Arc<Semaphore>,
    pub(super) presence: Presence,
}

impl Broker {
    pub fn new(
        config: Arc<Config>,
        controller: Arc<Controller>,
        replicas: Arc<Replicas>,
        network: Arc<dyn Network>,
        folds_case: bool,
        assignors: Vec<Arc<dyn Assignor>>,
    ) -> Broker {
        let rebalances = Arc::<Counter>::default();
        let (settings, hosting, counter) = (config.clone(), replicas.clone(), rebalances.clone());
        let new_groups = move || {
            Groups::new(Environment::new(&settings, hosting.image()).offering(&assignors).counting(counter.clone()))
        };
        let (settings, hosting) = (config.transactions, replicas.clone());
        let new_transactions = move || {
            let max_ids = hosting.image().share_of(settings.max_ids, TRANSACTION_STATE_TOPIC);
            Transactions::new(TransactionConfig { max_ids, ..settings })
        };
        let [large_decompressions, time_lookups] = [(); 2].map(|()| Arc::new(Semaphore::new(LARGE_DECOMPRESSIONS)));
        Broker {
            groups: Coordinator::new(replicas.clone(), CONSUMER_OFFSETS_TOPIC, config.commit_timeout, new_groups),
            transactions: Coordinator::new(
                replicas.clone(),
                TRANSACTION_STATE_TOPIC,
                config.commit_timeout,
                new_transactions,
            ),
            peers: Pool::new(network, format!("ottla-{}", config.node_id)),
            session_room: SessionRoom::new(config.limits.fetch_sessions),
            throttles: Throttles::new(config.limits.quota_burst),
            config,
            controller,
            replicas,
            rebalances,
            folds_case,
            large_decompressions,
            time_lookups,
            presence: Presence::default(),
        }
    }

    /// Its settings as they are now.
    pub(super) fn values(&self) -> Values {
        replication::settings(&self.config, &self.image())
    }

    pub fn image(&self) -> Arc<Image> {
        self.replicas.image()
    }

    /// Has the controller run those of `commands` that are not refused already. Returns one result for each, once this
    /// node shows them.
    pub(super) async fn execute(
        &self,
        commands: Vec<Result<Command, Refusal>>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Vec<Result<Outcome, Refusal>> {
        let (mut refusals, mut accepted) = (Vec::new(), Vec::new());
        commands.into_iter().for_each(|command| refusals.push(command.map(|command| accepted.push(command)).err()));
        let decided =
            if accepted.is_empty() { Ok(Vec::new()) } else { self.decide(accepted, validate_only, timeout_ms).await };
        let mut results = decided.map(Vec::into_iter).map_err(Refusal::from);
        let mut next = || {
            results
                .as_mut()
                .map_err(|refusal| refusal.clone())?
                .next()
                .unwrap_or(Ok(Outcome::Done))
                .map_err(Refusal::from)
        };
        refusals.into_iter().map(|refusal| refusal.map_or_else(&mut next, Err)).collect()
    }

    /// An image with all that was committed before this call.
    pub(super) async fn current_image(&self, timeout_ms: i32) -> Result<Arc<Image>, Refusal> {
        self.decide(Vec::new(), true, timeout_ms).await?;
        Ok(self.image())
    }

    async fn decide(
        &self,
        commands: Vec<Command>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Result<Vec<Result<Outcome, Rejection>>, Rejection> {
        let patience = millis(timeout_ms).max(PATIENCE);
        let (offset, results) = self.controller.execute(commands, validate_only, patience).await?;
        let shown = timeout(patience, self.replicas.wait_for(|image| image.offset >= offset)).await;
        shown.map(|()| results).map_err(|_| Rejection::not_yet("this node is behind in the metadata"))
    }

    /// Where clients are to send what is for the controller. Any broker takes that.
    pub(super) fn controller_id(&self, image: &Image) -> i32 {
        let candidates = self.controller.controller().into_iter().chain([self.config.node_id]);
        candidates.chain(image.brokers().map(|broker| broker.id)).find(|id| image.is_active(*id)).map_or(-1, |id| id.0)
    }

    /// Runs a decision on a group's shard, and waits until what it saw and did is committed.
    pub(super) async fn with_group<T>(
        &self,
        id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<group::Reply>) -> Result<T, GroupError>,
    ) -> Result<T, Refusal> {
        let held = self.groups.shard(id).await?.run(|groups, step| {
            groups.observe(&self.image());
            decide(groups, step)
        })?;
        Ok(held.release().await??)
    }
}
