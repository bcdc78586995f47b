//! The rules for one partition's ISR and leader. Every change to a partition goes through them.

use crate::metadata::{Image, LogEnd, PartitionState};
use crate::types::{LeaderEpoch, NodeId};

/// A partition's state while it is being changed.
pub struct Draft<'a> {
    pub state: PartitionState,
    pub image: &'a Image,
    pub configured_min_isr: Option<usize>,
    pub allows_unclean: bool,
}

impl Draft<'_> {
    /// A leader commits nothing while its ISR is too small, so those who leave it then still have all that is
    /// committed.
    pub fn set_isr(&mut self, isr: Vec<NodeId>) {
        let state = &mut self.state;
        let before = std::mem::replace(&mut state.isr, isr);
        if state.isr.len() >= state.min_isr(self.configured_min_isr) {
            return self.clear_eligible();
        }
        state.elr.extend(before);
        for list in [&mut state.elr, &mut state.last_known] {
            list.retain(|id| !state.isr.contains(id) && state.replicas.contains(id));
        }
    }

    pub fn clear_eligible(&mut self) {
        (self.state.elr, self.state.last_known, self.state.lossy) = Default::default();
    }

    pub fn leave_isr(&mut self, broker: NodeId) {
        if self.state.isr.contains(&broker) {
            self.set_isr(self.state.isr.iter().copied().filter(|id| *id != broker).collect());
        }
    }

    /// The broker can no longer be trusted to have what is committed.
    pub fn forget(&mut self, broker: NodeId) {
        self.leave_isr(broker);
        self.state.elr.retain(|id| *id != broker);
        self.state.last_known.retain(|id| *id != broker);
        self.state.log_ends.retain(|(id, _)| *id != broker);
    }

    pub fn set_leader(&mut self, leader: NodeId) {
        if !self.state.isr.contains(&leader) {
            self.set_isr(vec![leader]);
        }
        self.state.leader = Some(leader);
        self.raise_epoch();
    }

    /// Ends all that replicas have been told or have reported.
    pub fn raise_epoch(&mut self) {
        self.state.leader_epoch = LeaderEpoch(self.state.leader_epoch.0.saturating_add(1));
        self.state.log_ends.clear();
    }

    /// Replaces a leader that has left the ISR, if a replica is known to have all that is committed.
    pub fn elect(&mut self) {
        let PartitionState { isr, elr, leader, log_ends, .. } = &self.state;
        if leader.is_some_and(|leader| isr.contains(&leader)) {
            return;
        }
        let first_of = |list: &[NodeId]| self.active().find(|id| list.contains(id));
        let all_reported = self.active().all(|id| log_ends.iter().any(|(reporter, _)| *reporter == id));
        match first_of(isr).or_else(|| first_of(elr)).or_else(|| self.recovered()) {
            Some(leader) => self.set_leader(leader),
            None if self.allows_unclean && all_reported && self.elect_uncleanly() => {}
            None => self.state.leader = None,
        }
    }

    /// Returns false if no replica is available.
    pub fn elect_uncleanly(&mut self) -> bool {
        let Some(leader) = self.furthest().or_else(|| self.active().next()) else { return false };
        // What the others hold will be cut to match the new leader.
        self.clear_eligible();
        self.set_leader(leader);
        true
    }

    fn active(&self) -> impl Iterator<Item = NodeId> {
        self.state.replicas.iter().copied().filter(|id| self.image.is_active(*id))
    }

    /// The available replica that has reported the most, the preferred one among equals.
    ///
    /// A later epoch alone does not make a log whole: its leader may have died before anyone copied it. So others
    /// compete with `last_known` only in the same epoch, or in the latest.
    fn furthest(&self) -> Option<NodeId> {
        let PartitionState { log_ends, last_known, leader_epoch, .. } = &self.state;
        let reports = || self.active().filter_map(|id| log_ends.iter().find(|(reporter, _)| *reporter == id));
        let whole = reports().filter(|(id, _)| last_known.contains(id)).map(|(_, end)| *end).max();
        let competes =
            |end: &LogEnd| whole.is_none_or(|whole| [whole.last_epoch, Some(*leader_epoch)].contains(&end.last_epoch));
        reports().filter(|(_, end)| competes(end)).min_by_key(|(_, end)| std::cmp::Reverse(*end)).map(|(id, _)| *id)
    }

    /// The leader after those that were in sync have crashed.
    fn recovered(&self) -> Option<NodeId> {
        let PartitionState { replicas, elr, last_known, lossy, log_ends, .. } = &self.state;
        if let ([], &[only]) = (&elr[..], &last_known[..])
            && replicas.len() == 1
        {
            return self.image.is_active(only).then_some(only);
        }
        let has_reported =
            |id: &NodeId| self.image.is_active(*id) && log_ends.iter().any(|(reporter, _)| reporter == id);
        let all_are_back = elr.is_empty() && last_known.iter().all(has_reported);
        // One replica that synced its writes is whole. The others guard against a disk that went back unnoticed.
        let enough_are_back = !lossy && replicas.iter().filter(|id| has_reported(id)).count() > replicas.len() / 2;
        self.furthest().filter(|_| last_known.iter().any(has_reported) && (all_are_back || enough_are_back))
    }
}
