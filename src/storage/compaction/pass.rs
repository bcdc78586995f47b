//! One pass over a log: which records and batches stay.

use std::io;
use std::sync::Arc;

use foldhash::HashSet;

use super::key_map::KeyMap;
use super::plan::Plan;
use super::staging::{Staging, abandoned};
use crate::record::{Batch, MAX_DECOMPRESSED_BYTES, Retained};
use crate::storage::error::{ReadError, StorageFailed};
use crate::storage::files::SegmentFiles;
use crate::storage::log::Log;
use crate::storage::position::Position;
use crate::storage::segment::Summary;
use crate::storage::store::{SOON, Storage};
use crate::types::{Offset, ProducerId, Timestamp};

const STEP_BYTES: usize = 1 << 20;

struct Pass<'a> {
    plan: &'a Plan,
    keys: KeyMap,
    /// The keys from here on are not in the map.
    mapped_to: Offset,
    /// The producers whose current transaction has a batch left, and so needs its marker.
    with_data: HashSet<ProducerId>,
    first_purgeable: Option<Offset>,
    scratch: Vec<u8>,
}

impl Pass<'_> {
    fn is_aborted(&self, batch: &Batch<'_>) -> bool {
        let producer = batch.header.producer().filter(|_| batch.header.is_transactional());
        producer.is_some_and(|producer| self.plan.is_aborted(producer.id, batch.header.base_offset()))
    }

    /// Returns false once the map is full. An aborted record supersedes nothing.
    fn map(&mut self, batch: &Batch<'_>) -> io::Result<bool> {
        if !batch.header.is_control() && !self.is_aborted(batch) {
            let mapped = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |_, record| {
                if let Some(key) = record.key.filter(|_| record.offset >= self.plan.dirty_from) {
                    self.keys.insert(key, record.offset);
                }
                Ok(())
            });
            mapped.map_err(io::Error::other)?;
        }
        Ok(self.keys.full_at.is_none())
    }

    fn filter(&mut self, batch: &Batch<'_>, out: &mut Staging<'_>) -> io::Result<()> {
        let (plan, header, offset) = (self.plan, &batch.header, batch.header.base_offset());
        let (is_latest, is_aborted) = (plan.latest.contains(&offset), self.is_aborted(batch));
        let producer = header.producer().filter(|_| header.is_transactional()).map(|producer| producer.id);
        let Pass { keys, mapped_to, first_purgeable, .. } = self;
        let mut outlives = |offset: Offset, out: &mut Staging<'_>| {
            let stays = offset >= plan.purge_below;
            if stays {
                *first_purgeable = first_purgeable.or(Some(offset))
            } else {
                out.purged.push(offset)
            }
            stays
        };
        let retained = if offset >= *mapped_to {
            Retained::All
        } else if header.is_control() {
            let is_needed = producer.is_some_and(|producer| self.with_data.remove(&producer)) || is_latest;
            if is_needed || outlives(offset, out) { Retained::All } else { Retained::None }
        } else if is_aborted {
            Retained::None
        } else {
            let retained = batch.retain(&mut self.scratch, |record| {
                record.offset >= *mapped_to
                    || (record.key.is_some_and(|key| !keys.has_later(key, record.offset))
                        && (record.value.is_some() || outlives(record.offset, out)))
            });
            retained.map_err(io::Error::other)?
        };
        if !header.is_control() && (is_latest || !matches!(retained, Retained::None)) {
            self.with_data.extend(producer);
        }
        // An empty batch still opens its transaction, so it must go before its marker does.
        let has_content = header.record_count() > 0 || (header.producer().is_some() && !is_latest);
        out.has_changed |= !matches!(retained, Retained::All) && has_content;
        match retained {
            Retained::All => out.push(header, batch.body()),
            Retained::Some(batch) => out.push(&batch.header, &batch.body),
            Retained::None if is_latest => out.push(&batch.emptied().header, &[]),
            Retained::None => {
                out.skip(header);
                Ok(())
            }
        }
    }
}

/// How many of `segments` fit in one.
fn run_length(plan: &Plan, segments: &[(Arc<SegmentFiles>, Summary)]) -> usize {
    let (mut sizes, first) = ([0; 3], segments[0].1.base_offset);
    let fits = segments.iter().take_while(|(_, summary)| {
        sizes.iter_mut().zip(summary.file_sizes()).for_each(|(total, size)| *total += size);
        sizes[0] <= plan.policy.segment_bytes
            && sizes[1].max(sizes[2]) <= plan.policy.max_index_bytes
            && summary.end_offset - first <= i32::MAX.into()
    });
    fits.count().max(1)
}

impl Storage {
    /// Gives each log that is due one pass. Returns whether there was any.
    pub fn compact(&self, now: Timestamp) -> Result<bool, StorageFailed> {
        let mut any_compacted = false;
        for log in self.live_logs() {
            let Some(policy) = log.policy.lock().compaction else { continue };
            let mut state = log.state.lock();
            let Some(plan) = log.check_writable(&state).ok().and_then(|()| state.plan(policy, now)) else { continue };
            drop(state);
            // The journal must be done with them.
            if plan.is_unsynced {
                self.checkpoint(now)?;
            }
            match self.run_pass(&log, &plan, now) {
                Ok(()) => any_compacted = true,
                Err(ReadError::Io(error)) if !log.is_deleted() => match error.kind() {
                    io::ErrorKind::Interrupted => {}
                    io::ErrorKind::StorageFull => tracing::warn!("cannot compact {}: {error}", log.name()),
                    _ => return self.guarded(|| Err(error)).map(|()| false),
                },
                // It has been cut, deleted or found damaged.
                Err(_) => {}
            }
            if !log.state.lock().chores.is_empty() {
                self.checkpoint(now)?;
            }
        }
        Ok(any_compacted)
    }

    fn run_pass(&self, log: &Log, plan: &Plan, now: Timestamp) -> Result<(), ReadError> {
        let go_on = || if self.alarms.compaction.is_stopped() { Err(abandoned()) } else { Ok(()) };
        let records = usize::try_from(plan.end.offset - plan.dirty_from).unwrap_or(0);
        let (keys, mapped_to) = (KeyMap::new(plan.dirty_from, records, self.options.key_map_bytes), plan.end.offset);
        let (with_data, first_purgeable, scratch) = Default::default();
        let mut pass = Pass { plan, keys, mapped_to, with_data, first_purgeable, scratch };
        log.each_batch_or(plan.dirty_from, plan.end, STEP_BYTES, go_on, |batch| pass.map(batch))?;
        pass.keys.flush();
        pass.mapped_to = pass.keys.full_at.unwrap_or(plan.end.offset);

        let (mut segments, mut sizes, mut unchecked) = (&plan.segments[..], [0, 0], 0);
        while segments.first().is_some_and(|(_, first)| first.base_offset < pass.mapped_to) {
            let run;
            (run, segments) = segments.split_at(run_length(plan, segments));
            let mut out = Staging::new(self, log, run)?;
            let end = Position { offset: run[run.len() - 1].1.end_offset, ..plan.end };
            log.each_batch_or(run[0].1.base_offset, end, STEP_BYTES, go_on, |batch| {
                pass.filter(batch, &mut out).map(|()| true)
            })?;
            let [before, after] = out.install(plan)?;
            (sizes, unchecked) = ([sizes[0] + before, sizes[1] + after], unchecked + before);
            // The old files take up space until then.
            if unchecked >= 1 << 30 {
                unchecked = 0;
                self.checkpoint(now).map_err(|_| abandoned())?;
            }
        }
        let mut state = log.state.lock();
        if state.cuts == plan.cuts {
            state.cleaning.finish_pass(plan, pass.mapped_to.max(plan.dirty_from), pass.first_purgeable, now);
            state.snapshot = None;
            self.alarms.checkpoint.ring_within(SOON);
        }
        tracing::info!(
            "compacted {} up to offset {}, from {} to {} bytes",
            log.name(),
            pass.mapped_to,
            sizes[0],
            sizes[1]
        );
        Ok(())
    }
}
