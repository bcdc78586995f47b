//! A connection's fetch sessions (KIP-227). They end with it; a client that reconnects is told to start anew.

use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::replication::FetchSession;

/// A consumer has one. A few allow for a proxy that shares a connection.
const MAX_SESSIONS: usize = 8;
/// In all of a node's consumers' sessions, at about 200 bytes each.
const MAX_PARTITIONS: usize = 500_000;

/// What is left for consumers' sessions on this node.
pub struct SessionRoom {
    sessions: Arc<Semaphore>,
    partitions: Arc<Semaphore>,
}

impl SessionRoom {
    pub fn new(sessions: usize) -> SessionRoom {
        SessionRoom { sessions: Semaphore::new(sessions).into(), partitions: Semaphore::new(MAX_PARTITIONS).into() }
    }
}

pub struct Lasting {
    pub id: i32,
    next_epoch: i32,
    /// It names topics by id, which cannot change during a session.
    by_id: bool,
    /// For itself and for its partitions. Followers need none.
    permits: Option<[OwnedSemaphorePermit; 2]>,
}

impl Lasting {
    pub fn new(by_id: bool, room: Option<&SessionRoom>) -> Option<Lasting> {
        let take = |of: &Arc<Semaphore>, count| of.clone().try_acquire_many_owned(count).ok();
        let permits = match room {
            Some(room) => Some([take(&room.sessions, 1)?, take(&room.partitions, 0)?]),
            None => None,
        };
        Some(Lasting { id: fastrand::i32(1..), next_epoch: 1, by_id, permits })
    }

    /// Returns false if there is none. A session's memory does not shrink, so neither does its claim.
    pub fn make_room_for(&mut self, partitions: usize) -> bool {
        let Some([_, held]) = self.permits.as_mut().filter(|[_, held]| held.num_permits() < partitions) else {
            return true;
        };
        let more = held.semaphore().clone().try_acquire_many_owned((partitions - held.num_permits()) as u32);
        more.map(|more| held.merge(more)).is_ok()
    }
}

/// The least recently used comes first. A session is taken out while it is in use.
#[derive(Default)]
pub struct FetchSessions(Vec<(Lasting, FetchSession)>);

impl FetchSessions {
    pub fn close(&mut self, id: i32) {
        self.0.retain(|(lasting, _)| lasting.id != id);
    }

    pub fn take(&mut self, id: i32, epoch: i32, by_id: bool) -> Result<(Lasting, FetchSession), Code> {
        let at = self.0.iter().position(|(lasting, _)| lasting.id == id).ok_or(Code::FetchSessionIdNotFound)?;
        let lasting = &mut self.0[at].0;
        if lasting.next_epoch != epoch {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        if lasting.by_id != by_id {
            return Err(Code::FetchSessionTopicIdError);
        }
        lasting.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(self.0.remove(at))
    }

    pub fn keep(&mut self, lasting: Lasting, session: FetchSession) {
        if self.0.len() == MAX_SESSIONS {
            self.0.remove(0);
        }
        self.0.push((lasting, session));
    }
}
