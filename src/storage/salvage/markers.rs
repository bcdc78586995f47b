//! Ends the transactions whose markers were lost. Otherwise each would hold consumers back for ever, or take the outcome
//! of its producer's next one.
//!
//! The checkpoint knows how every transaction before it ended. A later one is aborted: that may hide committed records,
//! but never shows aborted ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use super::findings::{Ending, Gap, Outcome, Salvage, Stretch};
use crate::record::Marker;
use crate::storage::checkpoint::LogSnapshot;
use crate::types::{Offset, Producer, ProducerId};

/// A transaction that is open where a gap begins.
struct Crossing {
    producer: Producer,
    last_offset: Offset,
    /// Its producer's next intact batch, and whether that commits if it is a marker.
    next: Option<(Offset, Option<bool>)>,
}

enum Fate {
    Committed,
    AbortedAt(Offset),
    Unknown,
}

/// How the transaction that holds this record ended, as far as the checkpoint goes.
fn fate(snapshot: &LogSnapshot, producer: ProducerId, offset: Offset) -> Fate {
    let is_open = snapshot.transactions.open_of(producer).is_some_and(|(first, _)| first <= offset);
    match snapshot.transactions.aborted_in(offset..offset + 1).iter().find(|it| it.producer == producer) {
        Some(aborted) => Fate::AbortedAt(aborted.marker),
        None if is_open || offset >= snapshot.end_offset() => Fate::Unknown,
        None => Fate::Committed,
    }
}

/// Also returns the end of the log.
fn crossings(salvage: &Salvage) -> io::Result<(Vec<Crossing>, Offset)> {
    let (mut open, mut crossings) = (BTreeMap::<ProducerId, Crossing>::new(), Vec::new());
    let (mut last_gap, mut end) = (None, salvage.log.evidence.snapshot.origin.offset);
    for segment in &salvage.segments {
        let file = salvage.log.segment(segment.base_offset)?;
        for stretch in &segment.stretches {
            let run = match stretch {
                Stretch::Intact(run) => run,
                Stretch::Lost(gap) => {
                    (last_gap, end) = (Some(gap.offsets.start), gap.offsets.end);
                    continue;
                }
            };
            end = run.offsets.end;
            run.each_batch(&file, |batch| {
                let header = &batch.header;
                let Some(producer) = header.producer().filter(|_| header.is_transactional()) else { return Ok(()) };
                let commits = Marker::of(header, batch.body()).map(|marker| marker.commits);
                let crossed = open.remove(&producer.id).filter(|it| Some(it.last_offset) < last_gap);
                crossings.extend(crossed.map(|it| Crossing { next: Some((header.base_offset(), commits)), ..it }));
                if !header.is_control() {
                    open.insert(producer.id, Crossing { producer, last_offset: header.last_offset(), next: None });
                }
                Ok(())
            })?;
        }
    }
    crossings.extend(open.into_values().filter(|it| Some(it.last_offset) < last_gap));
    Ok((crossings, end))
}

fn overlap(a: &Range<Offset>, b: &Range<Offset>) -> Range<i64> {
    a.start.max(b.start).0..a.end.min(b.end).0
}

impl Crossing {
    /// The marker that it needs, if any, and the offsets that this may have.
    fn need(&self, snapshot: &LogSnapshot, gaps: &[&Gap]) -> Option<(Outcome, Range<Offset>)> {
        let (id, checkpointed) = (self.producer.id, snapshot.end_offset());
        let (from, to) = (self.last_offset + 1, self.next.map_or(Offset(i64::MAX), |(offset, _)| offset));
        match (fate(snapshot, id, self.last_offset), self.next) {
            (Fate::AbortedAt(marker), _) => (marker < to).then(|| (Outcome::Aborted, marker..marker + 1)),
            // What follows has the same outcome, so its marker serves for both.
            (Fate::Committed, Some((_, Some(true)))) | (Fate::Unknown, Some((_, Some(false)))) => None,
            (Fate::Committed, Some((next, None))) if matches!(fate(snapshot, id, next), Fate::Committed) => None,
            (Fate::Committed, _) => Some((Outcome::Committed, from..to.min(checkpointed))),
            (Fate::Unknown, _) => {
                let offsets = from.max(checkpointed)..to;
                let may_have_ended =
                    gaps.iter().any(|gap| gap.may_hold_markers && !overlap(&gap.offsets, &offsets).is_empty());
                may_have_ended.then_some((Outcome::PresumedAborted, offsets))
            }
        }
    }
}

pub(super) fn endings(salvage: &Salvage) -> io::Result<Vec<Ending>> {
    let (snapshot, gaps) = (&salvage.log.evidence.snapshot, Vec::from_iter(salvage.gaps()));
    let (crossings, end) = crossings(salvage)?;
    let mut needs = Vec::from_iter(crossings.iter().filter_map(|it| Some((it, it.need(snapshot, &gaps)?))));
    // Those with the least choice go first, so each that had a marker finds a place.
    needs.sort_by_key(|(_, (outcome, offsets))| (*outcome != Outcome::Aborted, offsets.end));
    let (mut taken, beyond) = (BTreeSet::new(), end..Offset(i64::MAX));
    let endings = needs.into_iter().map(|(&Crossing { producer, last_offset, .. }, (outcome, offsets))| {
        let places = gaps.iter().map(|gap| &gap.offsets).chain([&beyond]);
        let marker_offset = places.flat_map(|free| overlap(free, &offsets)).map(Offset).find(|it| taken.insert(*it));
        Ending { producer, last_offset, outcome, marker_offset }
    });
    let mut endings = Vec::from_iter(endings);
    endings.sort_by_key(|ending| ending.marker_offset);
    Ok(endings)
}
