//! Who the controller is, and when to elect another.
//!
//! Raft's own timers start no election. Pings decide that, since they never wait for a disk and tell a dead process
//! from a silent one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::contacts::Liveness;
use super::quorum::View;
use super::service::Controller;
use crate::types::NodeId;

/// A pre-vote fails until the old leader's lease has run out, and disturbs nobody.
const PRE_VOTE_PAUSE_MS: std::ops::Range<u64> = 40..120;
/// A real election waits for disks. Each one that fails gets the next twice the time.
const FIRST_ELECTION_TIME: Duration = Duration::from_millis(300);
const MAX_ELECTION_TIME: Duration = Duration::from_secs(20);
const TRANSFER_TIME: Duration = Duration::from_millis(500);

impl Controller {
    /// Whether this node leads the quorum, and is fit to.
    pub(super) fn is_controller(&self, view: &View) -> bool {
        view.is_leader && !self.is_behind() && self.is_majority(view, |liveness| liveness != Liveness::Dead)
    }

    pub(super) fn is_majority(&self, view: &View, counts: impl Fn(Liveness) -> bool) -> bool {
        let contacts = self.contacts();
        view.voters.iter().filter(|id| **id == self.id || counts(contacts.liveness(**id))).count()
            > view.voters.len() / 2
    }

    /// The controller, if this node is in contact with one.
    pub fn controller(&self) -> Option<NodeId> {
        let view = self.quorum.view();
        if self.is_controller(&view) {
            return Some(self.id);
        }
        let is_member = self.standing.lock().is_registered;
        let contacts = self.contacts();
        // The controller pings a node only once it has joined, and knows its address.
        let is_usable = |id: NodeId| !is_member || contacts.liveness(id) != Liveness::Dead;
        let claimed = contacts.statuses().filter(|(id, status)| status.is_controller && is_usable(*id));
        let claimed = claimed.map(|(id, status)| (status.term, id)).max();
        // Raft may have news of a leader that pings have not brought yet.
        let is_newer = |id: &NodeId| is_usable(*id) && contacts.status(*id).is_some() && contacts.peers[id].has_led;
        claimed.max(view.leader.filter(is_newer).map(|id| (view.term, id))).map(|(_, id)| id)
    }

    /// Whether enough voters may be running for there to be a controller.
    pub fn has_quorum(&self) -> bool {
        self.is_majority(&self.quorum.view(), |liveness| liveness != Liveness::Dead)
    }

    /// Whether the other voters may be going on without this node: enough may be running, and not all of those answer.
    pub fn may_be_left_out(&self) -> bool {
        let (view, contacts) = (self.quorum.view(), self.contacts());
        let mut running = view.voters.iter().filter(|id| **id != self.id && !contacts.has_exited(**id));
        running.clone().count() > view.voters.len() / 2 && running.any(|id| contacts.liveness(*id) != Liveness::Alive)
    }

    pub(super) fn why_no_controller(&self) -> String {
        let contacts = self.contacts();
        let problems: Vec<&str> = contacts.peers.values().filter_map(|contact| contact.problem.as_deref()).collect();
        if problems.is_empty() {
            "there is no controller".to_owned()
        } else {
            format!("there is no controller ({})", problems.join("; "))
        }
    }

    /// A voter stands only once others have had the chance to tell it that its disk is behind. That goes for a sole
    /// voter too if it lists others, since its disk may be from before the cluster grew.
    fn may_stand(&self, view: &View) -> bool {
        let has_heard_enough = || {
            let (listed, contacts) = (&self.directory.listed, self.contacts());
            listed.is_empty()
                || listed.keys().filter(|id| **id == self.id || contacts.status(**id).is_some()).count()
                    > listed.len() / 2
        };
        view.may_stand
            && !view.is_leader
            && (view.voters.len() > 1 || has_heard_enough())
            && self.is_majority(view, |liveness| liveness == Liveness::Alive)
            && !self.is_behind()
            && self.failure.borrow().is_none()
    }

    pub(super) async fn keep_a_controller(self: Arc<Self>) {
        let mut news = self.news.subscribe();
        let (mut term, mut election_time, mut not_before) =
            (self.quorum.view().term, FIRST_ELECTION_TIME, Instant::now());
        let (mut known, mut is_beating) = (None, true);
        loop {
            let (view, controller, now) = (self.quorum.view(), self.controller(), Instant::now());
            // An unfit leader falls silent, so that its lease runs out and the others can elect.
            let should_beat = !view.is_leader || controller == Some(self.id);
            if std::mem::replace(&mut is_beating, should_beat) != should_beat {
                self.quorum.send_heartbeats(should_beat);
            }
            if std::mem::replace(&mut known, controller) != controller {
                self.news.send_replace(());
                if controller == Some(self.id) && view.members.len() > 1 {
                    tracing::info!("node {} is the controller, in term {}", self.id, view.term);
                }
            }
            if std::mem::replace(&mut term, view.term) != view.term {
                not_before = now + election_time.mul_f64(1.0 + fastrand::f64() / 2.0);
                election_time = MAX_ELECTION_TIME.min(2 * election_time);
            }
            if view.is_leader && !view.may_stand {
                self.pass_leadership_on(&view).await;
            }
            let mut pause = self.setup.config.cluster.heartbeat_interval;
            if controller.is_some() {
                election_time = FIRST_ELECTION_TIME;
            } else if self.may_stand(&view) && !self.stopping.load(Ordering::Relaxed) {
                if now >= not_before {
                    self.quorum.stand(view.voters.iter().ne([&self.id])).await;
                    not_before = now + Duration::from_millis(fastrand::u64(PRE_VOTE_PAUSE_MS));
                }
                pause = pause.min(not_before - now);
            }
            if controller.is_some() && self.contacts().peers.is_empty() {
                // A node that is alone never wakes.
                let _ = news.changed().await;
            } else {
                let _ = timeout(pause, news.changed()).await;
            }
        }
    }

    /// Returns false if no other voter is fit to take over.
    async fn pass_leadership_on(&self, view: &View) -> bool {
        let is_fit = |id: &&NodeId| {
            let contacts = self.contacts();
            contacts.liveness(**id) == Liveness::Alive
                && contacts.status(**id).is_some_and(|status| !status.is_stopping)
        };
        let Some(&successor) = view.voters.iter().filter(is_fit).max_by_key(|id| self.quorum.matched(**id)) else {
            return false;
        };
        self.quorum.transfer(successor).await;
        true
    }

    /// Stands for no further election, and lets another voter take over if this node is the controller.
    pub async fn step_down(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        let (view, mut news) = (self.quorum.view(), self.news.subscribe());
        if view.is_leader && self.setup.config.cluster.controlled_shutdown && self.pass_leadership_on(&view).await {
            let replaced =
                async { while self.controller().is_none_or(|id| id == self.id) && news.changed().await.is_ok() {} };
            let _ = timeout(TRANSFER_TIME, replaced).await;
        }
    }
}
