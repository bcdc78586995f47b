//! Who is alive, judged from pings in both directions. A node that can only send, or only receive, is no use.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::Status;
use crate::types::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    /// We have not been listening for long enough.
    Unknown,
    Dead,
}

#[derive(Debug, Default)]
pub struct Contact {
    /// When we began to ping it.
    pub since: Option<Instant>,
    /// Its last answer, and the last ping from it.
    pub reached: Option<Instant>,
    pub heard: Option<Instant>,
    /// It has sent entries as a leader since its last answer.
    pub has_led: bool,
    /// Nothing listens at its address, or something else does.
    pub gone: bool,
    /// It went without falling silent first, as when a process ends. A firewall that refuses does not look like that.
    pub went_at_once: bool,
    pub status: Option<Status>,
    /// Why the last ping failed.
    pub problem: Option<String>,
    /// The other cluster that it belongs to.
    pub foreign: Option<String>,
}

pub struct Contacts {
    timeout: Duration,
    pub peers: BTreeMap<NodeId, Contact>,
    now: Instant,
    /// When this process last woke from a pause, during which it could hear nobody.
    resumed: Instant,
}

impl Contacts {
    pub fn new(timeout: Duration, now: Instant) -> Contacts {
        Contacts { timeout, peers: BTreeMap::new(), now, resumed: now }
    }

    /// Called before each use, and so several times in each timeout unless this process stands still.
    pub fn advance(&mut self, now: Instant) {
        if now - std::mem::replace(&mut self.now, now) > self.timeout / 2 {
            self.resumed = now;
        }
    }

    fn is_recent(&self, time: Option<Instant>) -> bool {
        time.is_some_and(|time| self.now - time < self.timeout)
    }

    pub fn liveness(&self, id: NodeId) -> Liveness {
        match self.peers.get(&id) {
            None | Some(Contact { since: None, .. }) => Liveness::Unknown,
            Some(contact) if contact.gone => Liveness::Dead,
            Some(contact) if self.is_recent(contact.reached.min(contact.heard)) => Liveness::Alive,
            Some(contact) if self.is_recent(contact.since.max(Some(self.resumed))) => Liveness::Unknown,
            Some(_) => Liveness::Dead,
        }
    }

    pub fn has_exited(&self, id: NodeId) -> bool {
        self.peers.get(&id).is_some_and(|contact| contact.gone && contact.went_at_once)
    }

    /// What a node that answers our pings has last said.
    pub fn status(&self, id: NodeId) -> Option<&Status> {
        self.peers.get(&id).filter(|contact| !contact.gone && self.is_recent(contact.reached))?.status.as_ref()
    }

    pub fn statuses(&self) -> impl Iterator<Item = (NodeId, &Status)> {
        self.peers.keys().filter_map(|&id| Some((id, self.status(id)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_in_either_direction_is_death_unless_we_were_not_listening() {
        let (start, peer) = (Instant::now(), NodeId(2));
        let at = |ms| start + Duration::from_millis(ms);
        let mut contacts = Contacts::new(Duration::from_secs(2), start);
        let now = Some(start);
        contacts.peers.insert(peer, Contact { since: now, reached: now, heard: now, ..Contact::default() });
        let mut look = |ms| {
            contacts.advance(at(ms));
            contacts.peers.get_mut(&peer).unwrap().heard = Some(at(ms));
            contacts.liveness(peer)
        };
        assert_eq!([900, 1900, 2000].map(&mut look), [Liveness::Alive, Liveness::Alive, Liveness::Dead]);
        assert_eq!([9000, 10_000, 11_000].map(&mut look), [Liveness::Unknown, Liveness::Unknown, Liveness::Dead]);
    }
}
