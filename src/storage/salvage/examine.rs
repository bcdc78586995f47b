//! Divides a log into what is intact and what is lost.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::findings::{Examined, Gap, MAX_SEGMENT_OFFSETS, Salvage, Stretch};
use super::markers;
use super::search::{self, Run};
use super::stored::StoredLog;
use crate::disk::File;
use crate::record::Header;
use crate::storage::checkpoint::Place;
use crate::storage::journal::Entry;
use crate::storage::layout;
use crate::types::Offset;

impl StoredLog {
    /// Reads all of the log. Returns `None` if it is not damaged.
    pub fn examine(self) -> io::Result<Option<Salvage>> {
        let (snapshot, committed) = (&self.evidence.snapshot, self.committed());
        let later = self.paths.keys().copied().filter(|base_offset| *base_offset >= snapshot.end_offset());
        let journaled = self.evidence.entries.iter().map(|entry| entry.place.segment);
        let known =
            snapshot.segments.iter().map(|it| it.base_offset).chain([snapshot.origin.offset, committed.segment]);
        let bases = Vec::from_iter(BTreeSet::from_iter(known.chain(later).chain(journaled)));

        let (mut segments, mut is_damaged) = (Vec::new(), false);
        for (place, &base_offset) in bases.iter().enumerate() {
            let next = bases.get(place + 1).copied();
            let (segment, is_sound, end) = self.examine_segment(base_offset, next)?;
            is_damaged |= !is_sound;
            segments.push(segment);
            if Some(end) != next {
                break;
            }
        }
        if !is_damaged {
            return Ok(None);
        }
        date_gaps(&mut segments);
        let mut salvage = Salvage { log: self, segments, endings: Vec::new() };
        salvage.endings = markers::endings(&salvage)?;
        Ok(Some(salvage))
    }

    /// What is invalid before this place is lost. From there on it is a torn write, as it is to a start.
    fn committed(&self) -> Place {
        let journaled = self.evidence.entries.iter().map(Entry::end);
        journaled.fold(self.evidence.committed.max(self.evidence.snapshot.end()), Place::max)
    }

    /// The revision that a segment has once it is rewritten.
    pub(super) fn next_revision(&self, base_offset: Offset) -> u32 {
        self.evidence.snapshot.segment(base_offset).map_or(0, |summary| summary.revision).wrapping_add(1)
    }

    /// Also returns whether it is sound, and where it ends. `next` is the base offset of the one after it.
    fn examine_segment(&self, base_offset: Offset, next: Option<Offset>) -> io::Result<(Examined, bool, Offset)> {
        let (snapshot, file) = (&self.evidence.snapshot, self.segment(base_offset)?);
        let (path, committed) = (self.dir.segment_file(base_offset, layout::LOG), self.committed());
        let limit = next.unwrap_or(base_offset + MAX_SEGMENT_OFFSETS);
        let summary = snapshot.segment(base_offset);
        let is_plausible = |position, header: &Header| {
            let (epoch, known) = (Some(header.leader_epoch()), snapshot.epochs.at(header.base_offset()));
            match summary.filter(|summary| position < summary.size) {
                Some(summary) => epoch == known && header.next_offset() <= summary.end_offset,
                None => epoch >= known && header.base_offset() >= snapshot.end_offset(),
            }
        };
        let is_owed = |position, offset| {
            let is_committed = committed > snapshot.end() && Place { segment: base_offset, position } < committed;
            offset < snapshot.end_offset() || is_committed
        };
        let gap = |offsets, position, is_exact, may_hold_markers| {
            let (file, [after, before]) = (path.clone(), [None; 2]);
            Stretch::Lost(Gap { offsets, is_exact, file, position, after, before, may_hold_markers })
        };
        let lost = |bytes: Range<u64>, offsets: Range<Offset>| {
            let headers = search::headers_of(&file, bytes.clone(), offsets.start)?;
            let headers = headers.filter(|all| all.last().map(Header::next_offset) == Some(offsets.end));
            io::Result::Ok(gap(
                offsets,
                bytes.start,
                true,
                headers.is_none_or(|all| all.iter().any(Header::is_control)),
            ))
        };

        let runs = search::runs(&file, base_offset..limit, is_plausible)?;
        let first_run = runs.first().map(|run| (run.bytes.end, run.offsets.end));
        let (mut stretches, mut position, mut offset) = (Vec::new(), 0, base_offset);
        for run in runs.into_iter().filter(|run| !run.bytes.is_empty()) {
            if run.bytes.start > position {
                if !is_owed(position, offset) {
                    break;
                }
                stretches.push(lost(position..run.bytes.start, offset..run.offsets.start)?);
            }
            (position, offset) = (run.bytes.end, run.offsets.end);
            stretches.push(Stretch::Intact(run));
        }
        if offset < limit && is_owed(position, offset) {
            let (bytes_end, end) = match next {
                Some(next) => (file.size()?, Some(next)),
                None => (committed.position, self.lost_end(&file, base_offset, position, offset)?),
            };
            let inexact = || Ok(gap(offset..limit, position, false, true));
            stretches.push(end.map_or_else(inexact, |end| lost(position..bytes_end, offset..end))?);
            offset = end.unwrap_or(limit);
        }

        let expected = summary.map(|it| (it.size, it.end_offset));
        let is_sound = first_run >= expected
            && snapshot.damaged_segment != Some(base_offset)
            && stretches.iter().all(|stretch| matches!(stretch, Stretch::Intact(_)));
        let has_file = file.original().is_some();
        let is_unchanged = is_sound && first_run == expected && file.original().map(|(_, size)| size) == Some(position);
        let original = (!is_sound && has_file).then(|| layout::damaged(path, self.next_revision(base_offset)));
        Ok((Examined { base_offset, stretches, is_unchanged, original }, is_sound, offset))
    }

    /// Where the log ended, if its last batches are lost from this position and offset on.
    fn lost_end(&self, file: &dyn File, segment: Offset, position: u64, offset: Offset) -> io::Result<Option<Offset>> {
        let snapshot = &self.evidence.snapshot;
        let (from, offset) = (Place { segment, position }, offset).max((snapshot.end(), snapshot.end_offset()));
        let headers = search::headers_of(file, from.position..self.committed().position, offset)?;
        Ok(headers.map(|headers| headers.last().map_or(offset, Header::next_offset)))
    }
}

fn date_gaps(segments: &mut [Examined]) {
    let (mut after, mut undated) = (None, Vec::<&mut Gap>::new());
    for stretch in segments.iter_mut().flat_map(|segment| &mut segment.stretches) {
        match stretch {
            Stretch::Intact(Run { times: Some((first, last)), .. }) => {
                undated.drain(..).for_each(|gap| gap.before = Some(*first));
                after = Some(*last);
            }
            Stretch::Intact(_) => {}
            Stretch::Lost(gap) => {
                gap.after = after;
                undated.push(gap);
            }
        }
    }
}
