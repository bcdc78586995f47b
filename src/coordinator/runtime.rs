//! Finds the shard for a key, and loads shards from their logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{OnceCell, mpsc};

use super::machine::Machine;
use super::shard::{Due, Home, Shard, Unavailable};
use crate::replication::{Partition, Replicas};

/// The partition that holds `key`: Java's string hash, as in Kafka, so that tools can find it.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
}

const CREATION_TIME: Duration = Duration::from_millis(500);
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

type Slot<M> = Arc<OnceCell<Arc<Shard<M>>>>;

pub struct Coordinator<M: Machine> {
    replicas: Arc<Replicas>,
    topic: &'static str,
    commit_timeout: Duration,
    new_machine: Box<dyn Fn() -> M + Send + Sync>,
    shards: RwLock<BTreeMap<i32, Slot<M>>>,
    effects: (mpsc::UnboundedSender<Due<M>>, tokio::sync::Mutex<mpsc::UnboundedReceiver<Due<M>>>),
}

impl<M: Machine> Coordinator<M> {
    pub fn new(
        replicas: Arc<Replicas>,
        topic: &'static str,
        commit_timeout: Duration,
        new_machine: impl Fn() -> M + Send + Sync + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (new_machine, effects) = (Box::new(new_machine), (sender, receiver.into()));
        Coordinator { replicas, topic, commit_timeout, new_machine, shards: RwLock::default(), effects }
    }

    pub async fn next_effect(&self) -> Option<Due<M>> {
        self.effects.1.lock().await.recv().await
    }

    /// The shard that holds `key`. Waits while it loads, which spares clients a retry.
    pub async fn shard(&self, key: &str) -> Result<Arc<Shard<M>>, Unavailable> {
        let count = || self.replicas.hosted().named(self.topic).ok().map(|topic| topic.partition_count());
        let mut partitions = count();
        // Another node may have just created the topic and sent the client here. Some clients give up within 100 ms.
        if partitions.is_none() && self.replicas.image().brokers().len() > 1 {
            let created = self.replicas.wait_for(|image| image.topic_named(self.topic).is_some());
            partitions = Box::pin(tokio::time::timeout(CREATION_TIME, created)).await.ok().and_then(|()| count());
        }
        self.load(partition_for(key, partitions.ok_or(Unavailable::NotCoordinator)?)).await
    }

    /// Every shard on this node, loaded.
    pub async fn shards(&self) -> Vec<Result<Arc<Shard<M>>, Unavailable>> {
        let partitions = self.replicas.hosted().named(self.topic).map_or(0, |topic| topic.partition_count());
        let mut shards = Vec::new();
        for index in 0..partitions as i32 {
            shards.push(self.load(index).await);
        }
        shards.retain(|shard| !matches!(shard, Err(Unavailable::NotCoordinator)));
        shards
    }

    /// Ends the shards that have moved away, and loads those that have come. That is not left to their first
    /// requests, so that the sessions of dead members start to run out.
    pub async fn follow_leadership(&self) {
        let mut changes = self.replicas.changes();
        loop {
            self.shards.write().retain(|_, slot| slot.get().is_none_or(|shard| shard.stop_unless_usable().is_some()));
            self.shards().await;
            // A shard also ends when an append fails, and its transactions must still time out.
            if let Ok(Err(_)) = tokio::time::timeout(RELOAD_INTERVAL, changes.changed()).await {
                return;
            }
        }
    }

    /// Ends every shard, so that no timer appends any more. Requests must have ceased.
    pub fn stop(&self) {
        self.shards.read().values().filter_map(|slot| slot.get()).for_each(|shard| shard.stop());
    }

    /// The shard on one partition.
    pub async fn load(&self, index: i32) -> Result<Arc<Shard<M>>, Unavailable> {
        if let Some(shard) =
            self.shards.read().get(&index).and_then(|slot| slot.get()).filter(|shard| shard.is_usable())
        {
            return Ok(shard.clone());
        }
        let partition = self.partition(index).ok_or(Unavailable::NotCoordinator)?;
        let slot = {
            let mut shards = self.shards.write();
            let slot = shards.entry(index).or_default();
            if slot.get().is_some_and(|shard| shard.stop_unless_usable().is_none()) {
                *slot = Slot::default();
            }
            slot.clone()
        };
        // Boxed, to keep this rare path out of every request's future.
        let home = Home { storage: self.replicas.storage.clone(), partition, commit_timeout: self.commit_timeout };
        let load = || Box::pin(Shard::load(home, (self.new_machine)(), self.effects.0.clone()));
        slot.get_or_try_init(load).await.cloned()
    }

    fn partition(&self, index: i32) -> Option<Arc<Partition>> {
        self.replicas
            .hosted()
            .named(self.topic)
            .and_then(|topic| topic.partition(index))
            .ok()
            .filter(|it| it.leadership().is_some())
            .cloned()
    }
}
