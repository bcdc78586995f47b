//! A log's transactions: those that hold back the last stable offset, and those that were aborted.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::position::Position;
use crate::record::{Header, Marker};
use crate::types::{Offset, Producer, ProducerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that was aborted later began before this.
    horizon: Offset,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transactions {
    /// By first offset: each whose marker is not below the high watermark, with the log's bytes before it.
    unstable: BTreeMap<Offset, (Producer, u64)>,
    /// The first offsets of those that have no marker.
    open: BTreeMap<ProducerId, Offset>,
    /// The marker and the first offset of the others, in order.
    ended: VecDeque<(Offset, Offset)>,
    /// Past the last marker that has been forgotten.
    settled_to: Offset,
    /// In the order of their markers. Shared, so that a checkpoint need not copy it.
    aborted: Arc<Vec<Aborted>>,
}

impl Transactions {
    /// Notes a batch that starts `at` this place.
    pub fn observe(&mut self, header: &Header, marker: Option<&Marker>, at: Position) {
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else { return };
        if let Some(marker) = marker {
            let Some(first) = self.open.remove(&producer.id) else { return };
            self.ended.push_back((at.offset, first));
            if !marker.commits {
                let horizon = self.unstable.keys().find(|other| **other != first).copied().unwrap_or(at.offset);
                Arc::make_mut(&mut self.aborted).push(Aborted {
                    producer: producer.id,
                    first,
                    marker: at.offset,
                    horizon,
                });
            }
        } else if !header.is_control() {
            let first = *self.open.entry(producer.id).or_insert(at.offset);
            self.unstable.entry(first).or_insert((producer, at.bytes));
        }
    }

    /// The first offset and the epoch of a producer's open transaction.
    pub fn open_of(&self, producer: ProducerId) -> Option<(Offset, i16)> {
        let first = self.open.get(&producer)?;
        Some((*first, self.unstable.get(first)?.0.epoch))
    }

    /// Forgets the transactions whose markers are committed.
    pub fn settle(&mut self, high_watermark: Offset) {
        while let Some((marker, first)) = self.ended.pop_front_if(|(marker, _)| *marker < high_watermark) {
            self.unstable.remove(&first);
            self.settled_to = marker + 1;
        }
    }

    /// Everything before this is committed, and known to be aborted or not.
    pub fn last_stable(&self, high_watermark: Position) -> Position {
        let first = self.unstable.first_key_value().filter(|(offset, _)| **offset < high_watermark.offset);
        first.map_or(high_watermark, |(&offset, &(_, bytes))| Position { offset, bytes })
    }

    /// Undoes all from `end` on. Returns false, and does nothing, if that would reopen what has been forgotten.
    pub fn rewind(&mut self, end: Offset) -> bool {
        if end < self.settled_to {
            return false;
        }
        self.unstable.split_off(&end);
        self.open.retain(|_, first| *first < end);
        while let Some((_, first)) = self.ended.pop_back_if(|(marker, _)| *marker >= end) {
            self.open.extend(self.unstable.get(&first).map(|(producer, _)| (producer.id, first)));
        }
        self.forget_aborted(|marker| marker >= end);
        true
    }

    /// A consumer that is told of an aborted transaction must also find its marker.
    pub fn forget_aborted(&mut self, is_gone: impl Fn(Offset) -> bool) {
        if self.aborted.iter().any(|aborted| is_gone(aborted.marker)) {
            Arc::make_mut(&mut self.aborted).retain(|aborted| !is_gone(aborted.marker));
        }
    }

    /// The aborted transactions that overlap these offsets.
    pub fn aborted_in(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        let later = &self.aborted[self.aborted.partition_point(|aborted| aborted.marker < offsets.start)..];
        let last = later.iter().position(|aborted| aborted.horizon >= offsets.end);
        later[..last.map_or(later.len(), |last| last + 1)].iter().filter(|it| it.first < offsets.end).copied().collect()
    }

    pub fn has_aborted_since(&self, offset: Offset) -> bool {
        self.aborted.last().is_some_and(|last| last.marker >= offset)
    }
}
