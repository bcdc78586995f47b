//! Whether a log is due for compaction, and how far.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::storage::cleaning::Cleaning;
use crate::storage::files::SegmentFiles;
use crate::storage::log::LogState;
use crate::storage::options::Compaction;
use crate::storage::position::Position;
use crate::storage::segment::{Segment, Summary};
use crate::types::{Offset, ProducerId, Timestamp};

/// Tombstones are kept for up to this fraction of their retention longer, so that few passes need remembering.
const TIME_STEPS: i64 = 32;

/// What one pass works from.
pub struct Plan {
    pub policy: Compaction,
    /// From the log's first. All are closed and stable.
    pub segments: Vec<(Arc<SegmentFiles>, Summary)>,
    pub dirty_from: Offset,
    pub end: Position,
    pub purge_below: Offset,
    /// Each producer's aborted transactions, as first offset and marker, in order.
    aborted: HashMap<ProducerId, Vec<(Offset, Offset)>>,
    /// The batches from which a replica learns of each producer's sequence and epoch.
    pub latest: HashSet<Offset>,
    pub cuts: u64,
    /// Some of the segments are in no checkpoint yet.
    pub is_unsynced: bool,
}

impl Plan {
    pub fn is_aborted(&self, producer: ProducerId, offset: Offset) -> bool {
        let Some(ranges) = self.aborted.get(&producer) else { return false };
        ranges.get(ranges.partition_point(|(_, marker)| *marker < offset)).is_some_and(|(first, _)| *first <= offset)
    }
}

impl Cleaning {
    pub(super) fn finish_pass(
        &mut self,
        plan: &Plan,
        cleaned_to: Offset,
        first_purgeable: Option<Offset>,
        now: Timestamp,
    ) {
        let step = (plan.policy.delete_retention_ms / TIME_STEPS).max(1);
        let time = Timestamp((now.0 / step).saturating_add(1).saturating_mul(step));
        self.passes.pop_if(|(_, last)| *last >= time);
        self.passes.push((cleaned_to, time));
        self.passes.retain(|(offset, _)| *offset >= plan.purge_below);
        (self.cleaned_to, self.first_purgeable) = (cleaned_to, first_purgeable);
        self.is_unfinished = cleaned_to < plan.end.offset;
    }
}

impl LogState {
    /// Also closes the last segment if it is old.
    pub(super) fn plan(&mut self, policy: Compaction, now: Timestamp) -> Option<Plan> {
        let age = |time: Timestamp| now.0.saturating_sub(time.0);
        self.is_sealed |= age(self.segments.last()?.summary.created_at) >= policy.max_lag_ms.min(policy.segment_ms);
        let (stable, dirty_from) = (self.last_stable().offset, self.cleaning.cleaned_to.max(self.origin.offset));
        let is_dirty = |segment: &&Segment| segment.summary.end_offset > dirty_from;
        let closed = &self.segments[..self.segments.len() - usize::from(!self.is_sealed)];
        let cleanable = closed.iter().take_while(|segment| {
            let is_recent = policy.min_lag_ms > 0 && age(segment.summary.newest()) < policy.min_lag_ms;
            segment.summary.end_offset <= stable && !(is_recent && is_dirty(segment))
        });
        let cleanable = &closed[..cleanable.count()];
        let last = cleanable.last()?;
        let end = Position { offset: last.summary.end_offset, bytes: last.start_bytes + last.summary.size };

        let purge_below = self.cleaning.purge_below(&policy, now);
        let is_due = cleanable.iter().find(is_dirty).is_some_and(|first| {
            (end.bytes - first.start_bytes) as f64 >= policy.min_dirty_ratio * (end.bytes - self.origin.bytes) as f64
                || age(first.summary.created_at) >= policy.max_lag_ms
                || self.cleaning.is_unfinished
        });
        if !is_due && self.cleaning.first_purgeable.is_none_or(|first| first >= purge_below) {
            return None;
        }
        let mut aborted = HashMap::<_, Vec<_>>::default();
        for it in self.transactions.aborted_in(self.origin.offset..end.offset) {
            aborted.entry(it.producer).or_default().push((it.first, it.marker));
        }
        Some(Plan {
            policy,
            segments: cleanable.iter().map(|segment| (segment.files.clone(), segment.summary.clone())).collect(),
            dirty_from,
            end,
            purge_below,
            aborted,
            latest: self.producers.latest_batches().collect(),
            cuts: self.cuts,
            is_unsynced: last.unsynced,
        })
    }
}
