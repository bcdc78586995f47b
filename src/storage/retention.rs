//! Removes a log's oldest segments. They leave memory at once, and the disk after the next checkpoint.

use super::error::StorageFailed;
use super::files::Chore;
use super::log::{Log, LogState};
use super::options::Policy;
use super::position::Position;
use super::segment::Segment;
use super::store::{SOON, Storage};
use crate::types::{Offset, Timestamp};

impl LogState {
    /// How many of the first segments may go.
    fn expired(&self, policy: &Policy, now: Timestamp) -> usize {
        let mut excess = policy.retention_bytes.map(|kept| self.size().saturating_sub(kept));
        let expired = self.segments.iter().map(|segment| &segment.summary).take_while(|summary| {
            excess = excess.and_then(|excess| excess.checked_sub(summary.size));
            let is_old = policy.retention_ms.is_some_and(|kept| now.0.saturating_sub(summary.newest().0) > kept);
            summary.end_offset <= self.high_watermark.offset
                && (summary.end_offset <= self.start || is_old || excess.is_some())
        });
        expired.count()
    }
}

impl Log {
    /// Hides the records before `offset`, as far as the log reaches. Returns whether that has changed anything.
    pub(super) fn raise_start(&self, offset: Offset) -> bool {
        let mut state = self.state.lock();
        let offset = offset.min(state.end().offset);
        let has_moved = offset > state.start;
        if has_moved {
            (state.start, state.snapshot) = (offset, None);
        }
        has_moved
    }

    /// The caller holds storage's lock on directories.
    fn expire(&self, now: Timestamp) -> bool {
        let (policy, mut state) = (*self.policy.lock(), self.state.lock());
        let count = if self.check_writable(&state).is_ok() { state.expired(&policy, now) } else { 0 };
        if count == 0 {
            return false;
        }
        let first = |it: &Segment| Position { offset: it.summary.base_offset, bytes: it.start_bytes };
        let origin = state.segments.get(count).map_or(state.end(), first);
        let LogState { segments, chores, transactions, .. } = &mut *state;
        chores.extend(segments.drain(..count).map(|segment| Chore::Remove(segment.files.retired())));
        transactions.forget_aborted(|marker| marker < origin.offset);
        (state.origin, state.start, state.snapshot) = (origin, state.start.max(origin.offset), None);
        tracing::info!("deleted {count} segment(s) of {}, which now starts at offset {}", self.name(), state.start);
        true
    }
}

impl Storage {
    /// Moves a log's start up. That lasts from the next checkpoint on, and the segments before it go soon.
    pub fn raise_start(&self, log: &Log, offset: Offset) -> bool {
        let has_moved = log.raise_start(offset);
        if has_moved {
            self.alarms.retention.ring_within(SOON);
            self.alarms.checkpoint.ring_within(SOON);
        }
        has_moved
    }

    /// Applies every log's retention.
    pub fn expire(&self, now: Timestamp) -> Result<(), StorageFailed> {
        let mut any_expired = false;
        for log in self.live_logs() {
            let has_expired = {
                let _directories = self.directories.lock();
                log.expire(now)
            };
            any_expired |= has_expired;
        }
        if any_expired { self.checkpoint(now) } else { Ok(()) }
    }
}
