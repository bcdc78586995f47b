//! What a leader knows of its followers, and what it concludes: the high watermark, and changes to the ISR.

use std::time::Duration;

use tokio::time::Instant;

use crate::controller::Proposal;
use crate::metadata::{Image, PartitionState};
use crate::storage::Bounds;
use crate::types::{LeaderEpoch, NodeId, Offset, PartitionId};

/// How long writes are held back so that followers can catch up before a handover.
pub const MAX_DRAIN: Duration = Duration::from_millis(200);

#[derive(Debug)]
struct Follower {
    id: NodeId,
    /// Since when it is in the ISR.
    in_isr: Option<Instant>,
    /// Its broker's epoch, unless that is fenced.
    active_epoch: Option<i64>,
    /// The broker epoch of its last fetch, and its durable end.
    progress: Option<(i64, Offset)>,
    /// When it last had all that the leader had. `None` while it is far behind.
    caught_up: Option<Instant>,
    /// The time of its last fetch, and the leader's end then.
    last_fetch: Option<(Instant, Offset)>,
    start: Offset,
    /// Its broker epoch, and the log's count of purges, when it began to copy it from the origin.
    copying: Option<(i64, u64)>,
}

impl Follower {
    fn end(&self) -> Option<Offset> {
        self.progress.map(|(_, end)| end)
    }

    /// In the ISR, or fit to join it: a restarted broker may have lost what it reported before.
    fn counts(&self) -> bool {
        self.in_isr.is_some() || self.progress.is_some_and(|(epoch, _)| Some(epoch) == self.active_epoch)
    }

    fn fall_behind(&mut self) {
        (self.caught_up, self.last_fetch) = (None, None);
    }
}

/// What a review takes into account besides the partition.
pub struct Circumstances {
    pub now: Instant,
    pub max_lag: Duration,
    pub rebalance_delay: Option<Duration>,
    /// `None` while there is a controller. Otherwise the brokers that still fetch from this one.
    pub still_fetching: Option<Vec<NodeId>>,
}

#[derive(Debug)]
pub struct Leader {
    id: NodeId,
    pub epoch: LeaderEpoch,
    /// The offset of the image that made it the leader.
    pub since: u64,
    /// The log's end at the election. Any earlier leader's high watermark was at most this.
    pub epoch_start: Offset,
    pub high_watermark: Offset,
    partition_epoch: i32,
    pub has_min_isr: bool,
    preferred: Option<NodeId>,
    /// A replica outside the ISR could take over.
    has_stand_in: bool,
    followers: Vec<Follower>,
    /// Stands until the partition epoch changes.
    proposal: Option<Proposal>,
    /// Since when writes are refused because the leadership is about to be handed over.
    pub draining: Option<Instant>,
    /// It reaches neither the controller nor all of its ISR, so it has most likely been replaced.
    pub is_cut_off: bool,
}

impl Leader {
    pub fn new(id: NodeId, epoch: LeaderEpoch, since: u64, log_end: Offset, high_watermark: Offset) -> Leader {
        Leader {
            id,
            epoch,
            since,
            epoch_start: log_end,
            high_watermark,
            partition_epoch: -1,
            has_min_isr: false,
            preferred: None,
            has_stand_in: false,
            followers: Vec::new(),
            proposal: None,
            draining: None,
            is_cut_off: false,
        }
    }

    pub fn update(&mut self, state: &PartitionState, min_isr: usize, image: &Image, now: Instant) {
        if std::mem::replace(&mut self.partition_epoch, state.partition_epoch) != state.partition_epoch {
            (self.proposal, self.draining) = (None, None);
        }
        self.has_min_isr = state.isr.len() >= min_isr;
        self.preferred = state.replicas.first().copied().filter(|_| state.reassignment.is_none());
        self.has_stand_in = state.elr.iter().any(|id| image.is_active(*id));
        self.followers.retain(|follower| state.replicas.contains(&follower.id));
        for &id in state.replicas.iter().filter(|id| **id != self.id) {
            if self.followers.iter().all(|follower| follower.id != id) {
                let (in_isr, active_epoch, progress, caught_up, last_fetch, start, copying) = Default::default();
                self.followers.push(Follower {
                    id,
                    in_isr,
                    active_epoch,
                    progress,
                    caught_up,
                    last_fetch,
                    start,
                    copying,
                });
            }
        }
        for follower in &mut self.followers {
            let was_in_isr = follower.in_isr.is_some();
            follower.active_epoch = image.active_epoch(follower.id);
            follower.in_isr = state.isr.contains(&follower.id).then(|| follower.in_isr.unwrap_or(now));
            match follower.in_isr {
                Some(_) => drop(follower.caught_up.get_or_insert(now)),
                None if was_in_isr || !follower.counts() => follower.fall_behind(),
                None => {}
            }
        }
        self.is_cut_off &= self.followers.iter().any(|follower| follower.in_isr.is_some());
    }

    /// How far the high watermark may rise, as far as followers are concerned.
    ///
    /// It waits for those that the controller may be adding, and for those that are close, or under a steady load
    /// they would never reach it.
    pub fn limit(&self) -> Offset {
        let is_proposed = |id| self.proposal.as_ref().is_some_and(|it| it.isr.iter().any(|(member, _)| *member == id));
        let awaited =
            self.followers.iter().filter(|it| it.in_isr.is_some() || it.caught_up.is_some() || is_proposed(it.id));
        let reached = awaited.map(|follower| follower.end().unwrap_or(self.high_watermark)).min();
        if self.has_min_isr { reached.unwrap_or(Offset(i64::MAX)) } else { self.high_watermark }
    }

    pub fn takes_writes(&self) -> bool {
        self.draining.is_none() && !self.is_cut_off
    }

    /// The high watermark is about to reach what an earlier leader may have shown.
    pub fn is_settling(&self) -> bool {
        self.high_watermark < self.epoch_start && self.has_min_isr
    }

    /// The log has grown from `old_end`. Until now, those who had got there lacked nothing.
    pub fn appended(&mut self, old_end: Offset, now: impl Fn() -> Instant) {
        for follower in self.followers.iter_mut().filter(|it| it.caught_up.is_some() && it.end() == Some(old_end)) {
            follower.caught_up = Some(now());
        }
    }

    /// Notes a fetch that does not diverge. Returns whether a review is due, or `None` if it is not from a replica.
    pub fn fetched(
        &mut self,
        id: NodeId,
        broker_epoch: i64,
        offset: Offset,
        log_end: Offset,
        now: Instant,
    ) -> Option<bool> {
        let follower = self.followers.iter_mut().find(|follower| follower.id == id)?;
        if follower.progress.is_some_and(|(known, _)| broker_epoch < known) {
            return None;
        }
        follower.progress = Some((broker_epoch, offset));
        if !follower.counts() {
            follower.fall_behind();
            return Some(false);
        }
        let before = follower.last_fetch.replace((now, log_end)).filter(|(_, end_then)| offset >= *end_then);
        follower.caught_up =
            follower.caught_up.max(if offset >= log_end { Some(now) } else { before.map(|(then, _)| then) });
        Some(follower.in_isr.is_none() && follower.caught_up.is_some() && self.proposal.is_none())
    }

    /// Whether a follower may go on from `offset`. One that has missed records which retention has deleted must start
    /// anew. So must one that may have missed a tombstone or a marker, or it would keep what those undo.
    pub fn may_continue(
        &mut self,
        id: NodeId,
        broker_epoch: i64,
        offset: Offset,
        is_empty: bool,
        log: &Bounds,
    ) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else { return true };
        let copying = Some((broker_epoch, log.purges));
        if offset == log.origin || is_empty {
            follower.copying = copying;
        }
        offset >= log.origin && (offset >= log.purged_to || follower.copying == copying)
    }

    pub fn has_follower_before(&self, log_end: Offset) -> bool {
        self.followers.iter().any(|follower| follower.end().is_some_and(|end| end < log_end))
    }

    pub fn note_start(&mut self, id: NodeId, start: Offset) {
        self.followers.iter_mut().filter(|follower| follower.id == id).for_each(|follower| follower.start = start);
    }

    pub fn all_start_at(&self, start: Offset) -> bool {
        self.followers.iter().all(|follower| follower.in_isr.is_none() || follower.start >= start)
    }

    /// An in-sync follower among `nearby` that holds `offset`.
    pub fn read_replica(&self, nearby: &[NodeId], offset: Offset) -> Option<NodeId> {
        let is_fit = |it: &&Follower| nearby.contains(&it.id) && it.in_isr.is_some() && it.end() >= Some(offset);
        self.followers.iter().find(is_fit).map(|follower| follower.id)
    }

    /// What to ask of the controller. A leader whose log is not `healthy` asks to be replaced.
    pub fn review(
        &mut self,
        partition: PartitionId,
        log_end: Offset,
        healthy: bool,
        at: &Circumstances,
    ) -> Option<Proposal> {
        let Circumstances { now, max_lag, .. } = *at;
        let mut isr = vec![(self.id, None)];
        let mut has_changed = false;
        for follower in &mut self.followers {
            if follower.counts() && follower.end() == Some(log_end) {
                follower.caught_up = Some(now);
            }
            if follower.caught_up.is_some_and(|time| now - time > max_lag) {
                follower.fall_behind();
            }
            let is_whole = follower.end() >= Some(self.high_watermark.max(self.epoch_start));
            let belongs = follower.caught_up.is_some() && (follower.in_isr.is_some() || is_whole);
            isr.extend(belongs.then(|| (follower.id, follower.progress.map(|(epoch, _)| epoch))));
            has_changed |= belongs != follower.in_isr.is_some();
        }
        let mut in_sync = self.followers.iter().filter(|follower| follower.in_isr.is_some());
        self.is_cut_off =
            at.still_fetching.as_ref().is_some_and(|heard| in_sync.clone().any(|it| !heard.contains(&it.id)));
        if at.still_fetching.is_some() {
            self.draining = None;
            return None;
        }
        if self.proposal.is_some() {
            return self.proposal.clone();
        }

        let mut successor = None;
        if !healthy {
            // Its followers cannot fetch, so their lag is not their fault.
            isr = in_sync.map(|follower| (follower.id, None)).collect();
            has_changed = !isr.is_empty() || self.has_stand_in;
        } else if !has_changed {
            let is_due = |since: Instant| at.rebalance_delay.is_some_and(|delay| now - since >= delay);
            let is_ready = |it: &&Follower| {
                it.in_isr.is_some_and(is_due) && it.caught_up.is_some_and(|time| now - time < MAX_DRAIN)
            };
            let preferred =
                in_sync.find(|it| Some(it.id) == self.preferred).filter(|it| self.draining.is_some() || is_ready(it));
            let since = preferred.and_then(|_| self.has_min_isr.then(|| *self.draining.get_or_insert(now)));
            successor =
                since.filter(|since| self.high_watermark == log_end || now - *since >= MAX_DRAIN).and(self.preferred);
        }
        let proposal = Proposal { partition, partition_epoch: self.partition_epoch, isr, successor };
        self.proposal = (has_changed || successor.is_some()).then_some(proposal);
        self.proposal.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{Broker, Record};
    use crate::types::{Endpoint, TopicId};

    const EPOCH: i64 = 7;

    /// Broker 1 leads brokers 1 to 3, with `min.insync.replicas=2`.
    struct Case {
        leader: Leader,
        start: Instant,
        partition_epoch: i32,
    }

    impl Case {
        fn new(isr: &[i32]) -> Case {
            let leader = Leader::new(NodeId(1), LeaderEpoch(1), 0, Offset(10), Offset(5));
            let mut case = Case { leader, start: Instant::now(), partition_epoch: 0 };
            case.commit(isr, 0);
            case
        }

        fn at(&self, seconds: u64) -> Instant {
            self.start + Duration::from_secs(seconds)
        }

        fn commit(&mut self, isr: &[i32], seconds: u64) {
            let mut image = Image::default();
            for id in (1..=3).map(NodeId) {
                let (rack, endpoints, peer) = (None, Vec::new(), Endpoint::default());
                image.apply(&Record::SetBroker(Broker { id, epoch: EPOCH, rack, endpoints, peer, fenced: false }));
            }
            self.partition_epoch += 1;
            let (replicas, isr) = ((1..=3).map(NodeId).collect(), isr.iter().copied().map(NodeId).collect());
            let state = PartitionState { replicas, isr, partition_epoch: self.partition_epoch, ..Default::default() };
            self.leader.update(&state, 2, &image, self.at(seconds));
        }

        fn fetch(&mut self, id: i32, offset: i64, log_end: i64, seconds: u64) {
            self.leader.fetched(NodeId(id), EPOCH, Offset(offset), Offset(log_end), self.at(seconds)).unwrap();
        }

        fn proposed(&mut self, log_end: i64, seconds: u64) -> Option<Vec<i32>> {
            let (now, max_lag) = (self.at(seconds), Duration::from_secs(30));
            let at = Circumstances { now, max_lag, rebalance_delay: None, still_fetching: None };
            let partition = PartitionId { topic: TopicId::random(), index: 0 };
            Some(self.leader.review(partition, Offset(log_end), true, &at)?.isr.iter().map(|(id, _)| id.0).collect())
        }
    }

    #[test]
    fn the_high_watermark_waits_for_the_slowest_and_freezes_below_min_isr() {
        let mut case = Case::new(&[1, 2, 3]);
        case.fetch(2, 10, 10, 0);
        assert_eq!(case.leader.limit(), Offset(5));
        case.fetch(3, 8, 10, 0);
        assert_eq!(case.leader.limit(), Offset(8));
        case.commit(&[1, 2], 0);
        assert_eq!(case.leader.limit(), Offset(10));
        case.commit(&[1], 0);
        assert_eq!(case.leader.limit(), Offset(5));
    }

    #[test]
    fn a_follower_that_keeps_pace_or_has_nothing_to_fetch_stays_and_a_laggard_goes() {
        let mut case = Case::new(&[1, 2, 3]);
        [2, 3].into_iter().for_each(|id| case.fetch(id, 10, 10, 0));
        let now = case.at(100);
        case.leader.appended(Offset(10), || now);
        assert_eq!(case.proposed(11, 101), None);
        (0..40).for_each(|step| case.fetch(2, 10 + step, 11 + step, 101 + step as u64));
        assert_eq!(case.proposed(50, 140), Some(vec![1, 2]));
        assert_eq!(case.leader.limit(), Offset(10), "until the controller has agreed");
    }

    #[test]
    fn a_follower_that_is_copying_starts_over_after_any_purge() {
        let (mut case, end) = (Case::new(&[1, 2]), crate::storage::Position { offset: Offset(20), bytes: 0 });
        let mut may_continue = |offset, purges| {
            let (origin, start, cleaned_to, purged_to) = (Offset(0), Offset(0), Offset(10), Offset(10));
            let log =
                Bounds { origin, start, cleaned_to, purged_to, purges, last_stable: end, high_watermark: end, end };
            case.leader.may_continue(NodeId(3), EPOCH, Offset(offset), false, &log)
        };
        let answers = [(5, 1), (0, 1), (5, 1), (6, 2), (10, 2)].map(|(offset, purges)| may_continue(offset, purges));
        assert_eq!(answers, [false, true, true, false, true]);
    }

    #[test]
    fn a_follower_joins_at_the_start_of_the_epoch_and_is_awaited_until_the_outcome_is_known() {
        let mut case = Case::new(&[1, 2]);
        case.fetch(3, 7, 10, 0);
        assert_eq!(case.proposed(10, 0), None);
        case.leader.fetched(NodeId(3), EPOCH + 1, Offset(10), Offset(10), case.at(0));
        assert_eq!(case.proposed(10, 0), None, "the image does not know this broker epoch");

        let mut case = Case::new(&[1, 2]);
        case.fetch(3, 10, 10, 0);
        assert_eq!(case.proposed(10, 0), Some(vec![1, 2, 3]));
        case.fetch(2, 20, 20, 60);
        assert_eq!((case.proposed(20, 60), case.leader.limit()), (Some(vec![1, 2, 3]), Offset(10)));
        case.commit(&[1, 2], 60);
        assert_eq!(case.leader.limit(), Offset(20));
    }
}
