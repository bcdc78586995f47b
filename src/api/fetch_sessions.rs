//! A connection's fetch sessions (KIP-227). They end with it; a client that reconnects is told to start anew.

use kafka_protocol::ResponseError as Code;
use tokio::sync::OwnedSemaphorePermit;

use crate::replication::FetchSession;

/// A consumer has one. A few allow for a proxy that shares a connection.
const MAX_SESSIONS: usize = 8;

pub struct Lasting {
    pub id: i32,
    next_epoch: i32,
    /// It names topics by id, which cannot change during a session.
    by_id: bool,
    /// Followers need none.
    _slot: Option<OwnedSemaphorePermit>,
}

impl Lasting {
    pub fn new(by_id: bool, slot: Option<OwnedSemaphorePermit>) -> Lasting {
        Lasting { id: fastrand::i32(1..), next_epoch: 1, by_id, _slot: slot }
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
