//! Runs decisions one at a time, each against the latest image, and commits what they decide.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::change::Change;
use super::quorum::{Quorum, QuorumError};
use crate::disk::Disk;
use crate::metadata::Image;
use crate::types::{NodeId, ProducerId, TopicId};

pub struct Controller {
    quorum: Arc<Quorum>,
    deciding: Arc<Mutex<()>>,
    producer_ids: Mutex<Range<i64>>,
}

impl Controller {
    /// Returns once this node leads the quorum and its image is current. Unless `may_create`, the metadata log
    /// must exist.
    pub async fn start(
        disk: Arc<dyn Disk>,
        root: &Path,
        node: NodeId,
        may_create: bool,
    ) -> Result<Controller, QuorumError> {
        let quorum = Arc::new(Quorum::start(disk, root, node, may_create).await?);
        Ok(Controller { quorum, deciding: Arc::default(), producer_ids: Mutex::new(0..0) })
    }

    pub fn image(&self) -> Arc<Image> {
        self.quorum.published.image()
    }

    /// Calls `listener` with the current image and all its topics, then with each new image and the topics that
    /// changed, before anyone else sees that image.
    pub fn subscribe(&self, listener: impl Fn(&Image, &[TopicId]) + Send + 'static) {
        self.quorum.published.subscribe(Box::new(listener));
    }

    /// Returns once what `decide` decided is durable and in the image.
    pub async fn change<T>(&self, decide: impl FnOnce(&mut Change) -> T) -> Result<T, QuorumError> {
        let turn = self.deciding.clone().lock_owned().await;
        let mut change = Change::new(&self.image());
        let outcome = decide(&mut change);
        if !change.records.is_empty() {
            // In a task of its own: if the caller gives up, the next decision must still wait for this one.
            let quorum = self.quorum.clone();
            let written = tokio::spawn(async move {
                let _turn = turn;
                quorum.write(change.records).await
            });
            written.await.map_err(QuorumError::stopped)??;
        }
        Ok(outcome)
    }

    /// Decides each of `items` in turn, and commits those that succeed together, unless `validate_only`.
    pub async fn change_each<I, T: Clone, E: From<QuorumError> + Clone>(
        &self,
        items: &[I],
        validate_only: bool,
        decide: impl Fn(&mut Change, &I) -> Result<T, E>,
    ) -> Vec<Result<T, E>> {
        let decided = self.change(|change| {
            let results = items.iter().map(|item| decide(change, item)).collect();
            if validate_only {
                change.records.clear();
            }
            results
        });
        decided.await.unwrap_or_else(|error| vec![Err(error.into()); items.len()])
    }

    pub async fn next_producer_id(&self) -> Result<ProducerId, QuorumError> {
        let mut block = self.producer_ids.lock().await;
        loop {
            match block.next() {
                Some(id) => return Ok(ProducerId(id)),
                None => *block = self.change(Change::allocate_producer_ids).await?,
            }
        }
    }

    pub async fn stop(&self) {
        let _turn = self.deciding.lock().await;
        self.quorum.stop().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::{NewTopic, Placement};
    use crate::disk::MemoryDisk;

    async fn start(disk: &MemoryDisk) -> Result<Controller, QuorumError> {
        let controller = Controller::start(Arc::new(disk.clone()), Path::new("/"), NodeId(1), true).await?;
        controller.change(|change| change.register_broker(NodeId(1), None, Vec::new())).await?;
        Ok(controller)
    }

    /// Enough entries for snapshots and purges, with the power cut at any step of them.
    #[tokio::test]
    async fn power_cuts_lose_no_acknowledged_topic() {
        let mut rng = fastrand::Rng::with_seed(5);
        let (mut disk, mut acknowledged) = (MemoryDisk::default(), Vec::new());
        for life in 0..60 {
            disk.fail_after(if life % 3 == 0 { rng.u64(..20) } else { rng.u64(..400) });
            if let Ok(controller) = start(&disk).await {
                let image = controller.image();
                assert!(acknowledged.iter().all(|&id| image.topic(id).is_some()), "in life {life}");
                loop {
                    let (id, placement) = (TopicId::random(), Placement::Manual(vec![vec![NodeId(1)]]));
                    let topic =
                        NewTopic { id, name: format!("t{}", rng.u64(..)), placement, overrides: Default::default() };
                    match controller.change(|change| change.create_topic(topic, false)).await {
                        Ok(created) => acknowledged.push(created.unwrap().id),
                        Err(_) => break,
                    }
                }
                controller.stop().await;
            }
            disk = disk.after_power_cut(rng.u64(..));
        }
        assert!(disk.read(Path::new("/ottla.metadata.snapshot")).unwrap().is_some());
        let image = start(&disk).await.unwrap().image();
        assert!(acknowledged.len() > 1000 && acknowledged.iter().all(|&id| image.topic(id).is_some()));
    }
}
