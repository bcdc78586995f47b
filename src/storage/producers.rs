//! What a partition remembers of each producer, so that a retried batch is stored once and a fenced one never.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::error::{AppendError, Fence};
use crate::record::{Header, Marker, Sequenced};
use crate::types::{Offset, Producer, ProducerId, Timestamp};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
const MAX_AWAITED: usize = 1024;
/// At this many, those are forgotten that have been silent for longer than clients retry.
const MAX_PRODUCERS: usize = 50_000;
const MIN_MEMORY_MS: i64 = 600_000;
const CROWDED_SWEEP_MS: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    first_sequence: i32,
    last_offset_delta: i32,
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
}

impl StoredBatch {
    /// Sequences wrap from `i32::MAX` to 0.
    fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add(self.last_offset_delta).wrapping_add(1) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Known {
    epoch: i16,
    /// By the broker's clock, since records may carry any time.
    last_seen: Timestamp,
    batches: VecDeque<StoredBatch>,
    /// Its last marker's offset and coordinator epoch.
    marker: Option<(Offset, i32)>,
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerView {
    pub producer: Producer,
    pub last_sequence: Option<i32>,
    pub last_seen: Timestamp,
    pub coordinator_epoch: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    known: BTreeMap<ProducerId, Known>,
    /// The lowest claim of each unknown producer whose batch has had to wait for its coordinator.
    #[serde(skip)]
    awaited: BTreeMap<ProducerId, Sequenced>,
    #[serde(skip)]
    swept_at: Timestamp,
}

impl Producers {
    pub fn without_markers(all: BTreeMap<ProducerId, (i16, Timestamp, VecDeque<StoredBatch>)>) -> Producers {
        let known = all
            .into_iter()
            .map(|(id, (epoch, last_seen, batches))| (id, Known { epoch, last_seen, batches, marker: None }));
        Producers { known: known.collect(), ..Producers::default() }
    }

    fn current(&self, producer: Producer) -> Result<Option<&Known>, AppendError> {
        match self.known.get(&producer.id) {
            Some(known) if producer.epoch < known.epoch => {
                Err(AppendError::StaleProducerEpoch { producer, current: known.epoch })
            }
            known => Ok(known),
        }
    }

    /// Returns the original if the batch repeats a stored one.
    ///
    /// An unknown producer may start anywhere, because it may have been forgotten. Where it `starts_at_zero`, any
    /// other sequence means that its first batch has been overtaken and would be lost.
    pub fn check(
        &self,
        claim: Sequenced,
        last_offset_delta: i32,
        starts_at_zero: bool,
    ) -> Result<Option<StoredBatch>, AppendError> {
        let Sequenced { producer, first_sequence } = claim;
        let expected = match self.current(producer)? {
            _ if first_sequence < 0 => first_sequence,
            None if starts_at_zero => 0,
            None => {
                let earlier = self.awaited.get(&producer.id).filter(|earlier| earlier.producer == producer);
                earlier.map_or(first_sequence, |earlier| earlier.first_sequence.min(first_sequence))
            }
            Some(known) if producer.epoch > known.epoch => 0,
            Some(known) => {
                let range = (first_sequence, last_offset_delta);
                if let Some(original) =
                    known.batches.iter().find(|old| (old.first_sequence, old.last_offset_delta) == range)
                {
                    return Ok(Some(*original));
                }
                known.batches.back().map_or(0, StoredBatch::next_sequence)
            }
        };
        if first_sequence != expected {
            return Err(AppendError::OutOfOrderSequence { producer: producer.id, sequence: first_sequence, expected });
        }
        Ok(None)
    }

    /// A batch that has passed `check` must wait, and may yet be refused. No later one may overtake it.
    pub fn await_first(&mut self, claim: Sequenced) {
        if !self.known.contains_key(&claim.producer.id) {
            if self.awaited.len() >= MAX_AWAITED {
                self.awaited.pop_first();
            }
            self.awaited.insert(claim.producer.id, claim);
        }
    }

    pub fn check_marker(&self, marker: &Marker) -> Result<(), AppendError> {
        match self.current(marker.producer)?.and_then(|known| known.marker) {
            Some((_, latest)) if marker.coordinator_epoch < latest => Err(AppendError::StaleCoordinator),
            _ => Ok(()),
        }
    }

    pub fn fence(&self, producer: ProducerId) -> Fence {
        Fence(self.known.get(&producer).and_then(|known| known.marker).map(|(offset, _)| offset))
    }

    /// Notes a batch that is in the log.
    pub fn observe(&mut self, header: &Header, marker: Option<&Marker>, now: Timestamp) {
        let Some(Sequenced { producer, first_sequence }) = header.sequenced() else { return };
        self.awaited.remove(&producer.id);
        let known = self.known.entry(producer.id).or_default();
        if known.epoch != producer.epoch {
            known.batches.clear();
        }
        (known.epoch, known.last_seen) = (producer.epoch, now);
        known.marker = marker.map(|marker| (header.base_offset(), marker.coordinator_epoch)).or(known.marker);
        if first_sequence >= 0 {
            known.batches.drain(..known.batches.len().saturating_sub(REMEMBERED_BATCHES - 1));
            known.batches.push_back(StoredBatch {
                first_sequence,
                last_offset_delta: header.last_offset_delta(),
                base_offset: header.base_offset(),
                log_append_time: header.log_append_time(),
            });
        }
    }

    /// Forgets a producer's batches from `end` on, of which `first` is the first with records, and expects that one next.
    ///
    /// The older batches that they displaced are not missed: those were answered before these were sent.
    pub fn rewind(&mut self, first: Sequenced, end: Offset) {
        let Sequenced { producer, first_sequence } = first;
        let Some(known) = self.known.get_mut(&producer.id) else { return };
        known.batches.retain(|batch| batch.base_offset < end);
        if known.batches.is_empty() {
            known.epoch = producer.epoch;
            // A batch of no records, which no retry matches.
            let expected =
                StoredBatch { first_sequence, last_offset_delta: -1, base_offset: end, log_append_time: None };
            known.batches.extend((first_sequence >= 0).then_some(expected));
        }
    }

    pub fn expire(&mut self, last_seen_before: Timestamp, is_in_transaction: impl Fn(ProducerId) -> bool) {
        self.known.retain(|id, known| known.last_seen >= last_seen_before || is_in_transaction(*id));
    }

    /// Returns whether there is room for this producer, after making some if need be.
    pub fn make_room(
        &mut self,
        id: ProducerId,
        now: Timestamp,
        is_in_transaction: impl Fn(ProducerId) -> bool,
    ) -> bool {
        if self.known.len() < MAX_PRODUCERS || self.known.contains_key(&id) {
            return true;
        }
        if now.0.abs_diff(self.swept_at.0) >= CROWDED_SWEEP_MS as u64 {
            self.swept_at = now;
            self.expire(Timestamp(now.0.saturating_sub(MIN_MEMORY_MS)), is_in_transaction);
        }
        self.known.len() < MAX_PRODUCERS
    }

    /// The offsets of each producer's last batch and last marker.
    pub fn latest_batches(&self) -> impl Iterator<Item = Offset> {
        self.known.values().flat_map(|known| {
            let last = known.batches.back().filter(|last| last.last_offset_delta >= 0);
            last.map(|last| last.base_offset).into_iter().chain(known.marker.map(|(offset, _)| offset))
        })
    }

    pub fn views(&self) -> impl Iterator<Item = ProducerView> {
        self.known.iter().map(|(&id, known)| ProducerView {
            producer: Producer { id, epoch: known.epoch },
            last_sequence: known.batches.back().map(|last| last.next_sequence() - 1),
            last_seen: known.last_seen,
            coordinator_epoch: known.marker.map(|(_, epoch)| epoch),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchBuilder;

    const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: 0 };

    /// Stores a batch of two records.
    fn observe(producers: &mut Producers, first_sequence: i32) {
        let mut builder = BatchBuilder::default();
        (0..2).for_each(|_| builder.push(None, None));
        producers.observe(
            &builder.finish(Timestamp(0), Some(PRODUCER.at(first_sequence))).header,
            None,
            Timestamp(100),
        );
    }

    fn expected(producers: &Producers, first_sequence: i32, starts_at_zero: bool) -> i32 {
        match producers.check(PRODUCER.at(first_sequence), 1, starts_at_zero) {
            Err(AppendError::OutOfOrderSequence { expected, .. }) => expected,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn sequences_wrap_to_zero() {
        for (first, next) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
            let mut producers = Producers::default();
            observe(&mut producers, first);
            assert_eq!(expected(&producers, 9, true), next);
        }
    }

    #[test]
    fn five_batches_are_remembered_until_the_producer_expires_outside_a_transaction() {
        let mut producers = Producers::default();
        (0..6).for_each(|batch| observe(&mut producers, 2 * batch));
        producers.expire(Timestamp(100), |_| false);
        producers.expire(Timestamp(101), |_| true);
        assert!(producers.check(PRODUCER.at(2), 1, true).unwrap().is_some());
        assert_eq!(expected(&producers, 0, true), 12);
        producers.expire(Timestamp(101), |_| false);
        assert_eq!(producers.check(PRODUCER.at(2), 1, false).unwrap(), None);
        assert_eq!(expected(&producers, 2, true), 0);
    }

    #[test]
    fn a_crowded_partition_forgets_only_those_that_retry_no_more() {
        let known = |id| (ProducerId(id), Known { last_seen: Timestamp(id), ..Known::default() });
        let mut producers = Producers { known: (0..MAX_PRODUCERS as i64).map(known).collect(), ..Producers::default() };
        let mut has_room = |id, now| producers.make_room(ProducerId(id), Timestamp(now), |it| it.0 == 0);
        assert!(
            has_room(5, MIN_MEMORY_MS)
                && !has_room(-2, MIN_MEMORY_MS)
                && has_room(-2, MIN_MEMORY_MS + CROWDED_SWEEP_MS)
        );
        assert_eq!(producers.known.keys().take(2).map(|id| id.0).collect::<Vec<_>>(), [0, CROWDED_SWEEP_MS]);
    }

    #[test]
    fn a_first_batch_that_waits_for_its_coordinator_is_not_overtaken() {
        let mut producers = Producers::default();
        producers.await_first(PRODUCER.at(4));
        assert_eq!((expected(&producers, 6, false), producers.check(PRODUCER.at(2), 1, false).unwrap()), (4, None));
    }
}
