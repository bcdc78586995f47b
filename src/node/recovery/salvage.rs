//! Decides which of a node's damaged logs are salvaged.

use serde::Serialize;

use super::{RecoveryError, Stopped, partitions};
use crate::storage::{Losses, StoredLogs};
use crate::types::{NodeId, Timestamp};

/// A damaged log.
#[derive(Debug, Serialize)]
pub struct Salvaged {
    pub topic: String,
    pub partition: i32,
    /// Other nodes that have all that is committed. If there are any, the log is left alone.
    pub whole_elsewhere: Vec<NodeId>,
    #[serde(flatten)]
    pub losses: Losses,
    pub is_done: bool,
}

impl Stopped {
    /// Checks the logs that are `wanted`, by names such as `orders-3`, or else all. With `force`, it takes each for the
    /// sole copy.
    pub fn salvage(
        self,
        wanted: &[String],
        force: bool,
        execute: bool,
        now: Timestamp,
    ) -> Result<Vec<Salvaged>, RecoveryError> {
        let image = self.metadata()?.image;
        let held = partitions(&image).filter(|(.., state)| state.replicas.contains(&self.id));
        let held = Vec::from_iter(held.map(|(topic, id, state)| (format!("{topic}-{}", id.index), topic, id, state)));
        if let Some(unknown) = wanted.iter().find(|wanted| held.iter().all(|(name, ..)| name != *wanted)) {
            return Err(RecoveryError::UnknownPartition(unknown.clone()));
        }
        let mut logs = StoredLogs::read(self.disk.clone(), &self.dir.path, self.holds_any(&image), now)?;
        let mut damaged = Vec::new();
        for (_, topic, id, state) in held.into_iter().filter(|(name, ..)| wanted.is_empty() || wanted.contains(name)) {
            if execute {
                logs.log(topic, id)?.finish_chores()?;
            }
            let Some(salvage) = logs.log(topic, id)?.examine()? else { continue };
            // A replica with gaps could be elected over one without.
            let whole_elsewhere = Vec::from_iter(state.whole().filter(|other| *other != self.id && !force));
            let (losses, is_done) = (salvage.losses(), execute && whole_elsewhere.is_empty());
            if is_done {
                self.dir.upgrade(&*self.disk)?;
                logs.salvage(salvage)?;
            }
            damaged.push(Salvaged { topic: topic.to_owned(), partition: id.index, whole_elsewhere, losses, is_done });
        }
        Ok(damaged)
    }
}
