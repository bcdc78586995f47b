//! What a log remembers of its compaction.

use serde::{Deserialize, Serialize};

use super::options::Compaction;
use crate::types::{Offset, Timestamp};

/// A replica that is copying the log would have to start over after a purge.
const COPYING_PATIENCE_MS: i64 = 60_000;

/// What compaction has done to a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cleaning {
    /// No record before this has a later one of its key before this.
    pub cleaned_to: Offset,
    /// Tombstones and markers before this may be gone, here or where this replica copied them from.
    pub purged_to: Offset,
    /// How often tombstones or markers have been removed since the log was opened.
    #[serde(skip)]
    pub purges: u64,
    /// How far passes had got by when. A tombstone's retention starts with the first pass over it.
    pub passes: Vec<(Offset, Timestamp)>,
    /// The first tombstone or marker that only its retention keeps.
    pub first_purgeable: Option<Offset>,
    /// The last pass ran out of room for keys.
    pub is_unfinished: bool,
    #[serde(skip)]
    pub is_being_copied: bool,
    #[serde(skip)]
    no_purge_until: Timestamp,
}

impl Cleaning {
    pub fn rewind(&mut self, end: Offset) {
        self.passes.iter_mut().for_each(|(offset, _)| *offset = end.min(*offset));
        (self.cleaned_to, self.purged_to) = (self.cleaned_to.min(end), self.purged_to.min(end));
    }

    pub fn purge_below(&mut self, policy: &Compaction, now: Timestamp) -> Offset {
        if std::mem::take(&mut self.is_being_copied) {
            self.no_purge_until = Timestamp(now.0.saturating_add(COPYING_PATIENCE_MS));
        }
        let is_over =
            |time: &Timestamp| now.0.saturating_sub(time.0) >= policy.delete_retention_ms && now >= self.no_purge_until;
        self.passes.iter().rfind(|(_, time)| is_over(time)).map_or(Offset(0), |(offset, _)| *offset)
    }
}
