//! Decisions about leaders and ISRs.

use super::change::Change;
use super::command::Proposal;
use super::configs::UNCLEAN;
use super::leadership::Draft;
use super::rejection::Rejection;
use crate::metadata::{LogEnd, PartitionState, Record, Topic};
use crate::types::{LeaderEpoch, NodeId, PartitionId, TopicId};

impl Change<'_> {
    /// The state that `edit` leaves, with a leader if it can have one, unless nothing has changed.
    fn drafted(
        &self,
        topic: &Topic,
        before: &PartitionState,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Rejection>,
    ) -> Result<Option<PartitionState>, Rejection> {
        let unclean =
            topic.overrides.get(UNCLEAN).map(|value| value == "true").or_else(|| self.dynamic_default(UNCLEAN));
        let mut draft = Draft {
            state: before.clone(),
            image: &self.image,
            configured_min_isr: self.image.configured_min_isr(topic),
            allows_unclean: unclean.unwrap_or(self.config.cluster.unclean_elections),
        };
        edit(&mut draft)?;
        draft.finish_reassignment();
        draft.elect();
        let partition_epoch = before.partition_epoch.wrapping_add(1);
        Ok((draft.state != *before).then_some(PartitionState { partition_epoch, ..draft.state }))
    }

    pub(super) fn edit_partition(
        &mut self,
        id: PartitionId,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let topic = self.image.topic(id.topic).ok_or(Rejection::Unknown)?;
        if let Some(state) = self.drafted(topic, topic.partition(id.index).ok_or(Rejection::Unknown)?, edit)? {
            self.push(Record::SetPartitions(id.topic, vec![(id.index as u32, state)]));
        }
        Ok(())
    }

    /// Edits each of a topic's partitions that is `wanted`.
    pub(super) fn edit_topic(
        &mut self,
        id: TopicId,
        wanted: impl Fn(&PartitionState) -> bool,
        edit: impl Fn(&mut Draft<'_>),
    ) {
        let Some(topic) = self.image.topic(id) else { return };
        let changes = (0..).zip(&topic.partitions).filter(|(_, state)| wanted(state)).filter_map(|(index, state)| {
            let infallible = |draft: &mut Draft<'_>| {
                edit(draft);
                Ok(())
            };
            Some((index, self.drafted(topic, state, infallible).ok()??))
        });
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            self.push(Record::SetPartitions(id, changes));
        }
    }

    pub(super) fn edit_all(&mut self, wanted: impl Fn(&PartitionState) -> bool, edit: impl Fn(&mut Draft<'_>)) {
        for id in self.image.topics().map(|topic| topic.id).collect::<Vec<_>>() {
            self.edit_topic(id, &wanted, &edit);
        }
    }

    pub(super) fn alter_partition(&mut self, proposal: Proposal) -> Result<(), Rejection> {
        self.edit_partition(proposal.partition, |draft| {
            let Draft { state, image, .. } = draft;
            // Any change of leader has raised this epoch too.
            if state.partition_epoch != proposal.partition_epoch || state.leader.is_none() {
                return Ok(());
            }
            state.partition_epoch = state.partition_epoch.wrapping_add(1);
            let belongs = |id: &NodeId| {
                let proposed = proposal.isr.iter().find(|(member, _)| member == id);
                proposed.is_some_and(|(_, epoch)| {
                    state.isr.contains(id) || (epoch.is_some() && *epoch == image.active_epoch(*id))
                })
            };
            let isr: Vec<NodeId> = state.replicas.iter().copied().filter(belongs).collect();
            let successor = proposal.successor.filter(|id| isr.contains(id));
            match state.leader.filter(|leader| !isr.contains(leader)) {
                None => draft.set_isr(isr),
                // Its log is damaged.
                Some(leader) if !isr.is_empty() || state.elr.iter().any(|id| image.is_active(*id)) => {
                    draft.set_isr(isr);
                    draft.forget(leader);
                }
                Some(_) => {}
            }
            successor.into_iter().for_each(|id| draft.set_leader(id));
            Ok(())
        })
    }

    pub(super) fn report_log_end(
        &mut self,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        (broker, epoch): (NodeId, i64),
        end: LogEnd,
    ) -> Result<(), Rejection> {
        self.edit_partition(partition, |Draft { state, image, .. }| {
            let is_current = state.leader.is_none() && state.leader_epoch == leader_epoch;
            if is_current && image.active_epoch(broker) == Some(epoch) && state.lacks_log_end_of(broker) {
                state.log_ends.push((broker, end));
            }
            Ok(())
        })
    }

    /// The new epoch makes the leader forget how far the follower had got.
    pub(super) fn report_damage(
        &mut self,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        broker: NodeId,
    ) -> Result<(), Rejection> {
        self.edit_partition(partition, |draft| {
            if draft.state.leader_epoch == leader_epoch && draft.state.leader.is_some_and(|leader| leader != broker) {
                draft.forget(broker);
                draft.raise_epoch();
            }
            Ok(())
        })
    }

    pub(super) fn elect(&mut self, partition: PartitionId, unclean: bool) -> Result<(), Rejection> {
        self.edit_partition(partition, |draft| {
            let PartitionState { replicas, isr, leader, .. } = &draft.state;
            match replicas.first().copied() {
                _ if unclean && leader.is_some() => Err(Rejection::ElectionNotNeeded),
                _ if unclean => draft.elect_uncleanly().then_some(()).ok_or(Rejection::NoneEligible),
                preferred if preferred == *leader => Err(Rejection::ElectionNotNeeded),
                preferred => {
                    let in_sync = preferred.filter(|id| isr.contains(id));
                    in_sync.map(|id| draft.set_leader(id)).ok_or(Rejection::PreferredUnavailable)
                }
            }
        })
    }
}
