//! Moving a partition: its new replicas are added, and the old ones go once the new ones are in sync.

use super::change::Change;
use super::leadership::Draft;
use super::rejection::Rejection;
use crate::config::ClusterConfig;
use crate::metadata::{Image, Reassignment, min_isr};
use crate::types::{NodeId, PartitionId};

impl Draft<'_> {
    pub fn finish_reassignment(&mut self) {
        let (state, target) = (&self.state, self.state.target());
        let in_sync = target.iter().filter(|id| state.isr.contains(id)).count();
        if state.reassignment.is_some()
            && state.adding().all(|id| state.isr.contains(&id))
            && in_sync >= min_isr(self.configured_min_isr, target.len())
        {
            self.keep_only(target.to_vec());
        }
    }

    fn keep_only(&mut self, replicas: Vec<NodeId>) {
        let isr = self.state.isr.iter().copied().filter(|id| replicas.contains(id)).collect();
        // A replica that is dropped will delete its log, so what it fetches in this epoch must not count if it comes back.
        if replicas.len() < self.state.replicas.len() {
            self.raise_epoch();
        }
        (self.state.replicas, self.state.reassignment) = (replicas, None);
        self.set_isr(isr);
    }

    fn cancel_reassignment(&mut self) -> Result<(), Rejection> {
        let state = &self.state;
        let original = &state.reassignment.as_ref().ok_or(Rejection::NoReassignment)?.original;
        if state.whole().next().is_some() && !state.whole().any(|id| original.contains(&id)) {
            return Err(Rejection::assignment(
                "none of the original replicas is in sync, so cancelling would lose records",
            ));
        }
        self.keep_only(original.clone());
        Ok(())
    }
}

/// How many replicas an internal topic should have by now, and its partitions that have fewer.
pub fn under_replicated(image: &Image, topic: &str, config: &ClusterConfig) -> (usize, Vec<PartitionId>) {
    let factor = config.internal_replication_factor(topic).min(image.brokers().filter(|broker| !broker.fenced).count());
    let partitions = image.topic_named(topic).into_iter().flat_map(|topic| {
        let short =
            (0..).zip(&topic.partitions).filter(|(_, it)| it.reassignment.is_none() && it.replicas.len() < factor);
        short.map(|(index, _)| PartitionId { topic: topic.id, index })
    });
    (factor, partitions.collect())
}

impl Change<'_> {
    pub(super) fn reassign(
        &mut self,
        partition: PartitionId,
        target: Option<Vec<NodeId>>,
        may_change_factor: bool,
    ) -> Result<(), Rejection> {
        let Some(target) = target else { return self.edit_partition(partition, |draft| draft.cancel_reassignment()) };
        self.check_replicas(&target)?;
        self.edit_partition(partition, |Draft { state, .. }| {
            if !may_change_factor && target.len() != state.target().len() {
                return Err(Rejection::ReplicationFactorChange);
            }
            let original = state.original().to_vec();
            let leaving = state.replicas.iter().filter(|id| !target.contains(id));
            state.replicas = target.iter().chain(leaving).copied().collect();
            let only_reordered =
                state.reassignment.is_none() && state.replicas.len() == original.len().min(target.len());
            state.reassignment = (!only_reordered).then(|| Box::new(Reassignment { original, target }));
            Ok(())
        })
    }

    /// Gives an internal topic more replicas, if it was created when the cluster had fewer brokers.
    pub(super) fn grow_internal_topic(&mut self, topic: &str) -> Result<(), Rejection> {
        let (factor, partitions) = under_replicated(&self.image, topic, &self.config.cluster);
        let existing = partitions.iter().filter_map(|id| self.image.partition(*id)).map(|state| state.replicas.clone());
        let targets = self.place_replicas(existing.collect(), factor, &[]);
        partitions.into_iter().zip(targets).try_for_each(|(id, mut target)| {
            // So that the new brokers come to lead their share.
            target.rotate_left(id.index as usize % factor);
            self.reassign(id, Some(target), true)
        })
    }
}
