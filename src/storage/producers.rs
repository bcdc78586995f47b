//! What a partition remembers of each idempotent producer, so that a retried batch is stored once.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::error::AppendError;
use crate::record::{Header, Sequenced};
use crate::types::{Offset, ProducerId, Timestamp};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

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
struct Producer {
    epoch: i16,
    /// By the broker's clock, since records may carry any time.
    last_seen: Timestamp,
    batches: VecDeque<StoredBatch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers(BTreeMap<ProducerId, Producer>);

impl Producers {
    /// Returns the original if `header` repeats a stored batch.
    ///
    /// An unknown producer may start anywhere, because it may have been forgotten. Where `none_forgotten`,
    /// it must start at 0, or its first batch has been overtaken and would be lost.
    pub fn check(&self, header: &Header, none_forgotten: bool) -> Result<Option<StoredBatch>, AppendError> {
        let Some(Sequenced { producer, epoch, first_sequence }) = header.sequenced() else { return Ok(None) };
        let expected = match self.0.get(&producer) {
            None if none_forgotten => 0,
            None => first_sequence,
            Some(known) if epoch < known.epoch => {
                return Err(AppendError::StaleProducerEpoch { producer, epoch, current: known.epoch });
            }
            Some(known) if epoch > known.epoch => 0,
            Some(known) => {
                let range = (first_sequence, header.last_offset_delta());
                if let Some(original) =
                    known.batches.iter().find(|old| (old.first_sequence, old.last_offset_delta) == range)
                {
                    return Ok(Some(*original));
                }
                known.batches.back().map_or(0, StoredBatch::next_sequence)
            }
        };
        if first_sequence != expected {
            return Err(AppendError::OutOfOrderSequence { producer, sequence: first_sequence, expected });
        }
        Ok(None)
    }

    /// Notes a batch that is in the log.
    pub fn observe(&mut self, header: &Header, now: Timestamp) {
        let Some(Sequenced { producer, epoch, first_sequence }) = header.sequenced() else { return };
        let known = self.0.entry(producer).or_default();
        if known.epoch != epoch {
            known.batches.clear();
        } else if known.batches.len() >= REMEMBERED_BATCHES {
            known.batches.pop_front();
        }
        (known.epoch, known.last_seen) = (epoch, now);
        known.batches.push_back(StoredBatch {
            first_sequence,
            last_offset_delta: header.last_offset_delta(),
            base_offset: header.base_offset(),
            log_append_time: header.log_append_time(),
        });
    }

    /// Forgets a producer's batches from `end` on, of which `first` is the first, and expects that one next.
    ///
    /// The older batches that they displaced are not missed: those were answered before these were sent.
    pub fn rewind(&mut self, first: Sequenced, end: Offset) {
        let Some(known) = self.0.get_mut(&first.producer) else { return };
        known.batches.retain(|batch| batch.base_offset < end);
        if known.batches.is_empty() {
            // A batch of no records, which no retry matches.
            let Sequenced { epoch, first_sequence, .. } = first;
            known.epoch = epoch;
            known.batches.push_back(StoredBatch {
                first_sequence,
                last_offset_delta: -1,
                base_offset: end,
                log_append_time: None,
            });
        }
    }

    pub fn expire(&mut self, last_seen_before: Timestamp) {
        self.0.retain(|_, producer| producer.last_seen >= last_seen_before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchBuilder;

    /// A batch of two records.
    fn header(epoch: i16, first_sequence: i32) -> Header {
        let mut builder = BatchBuilder::default();
        (0..2).for_each(|_| builder.push(None, None));
        builder.finish(Timestamp(0), Some(Sequenced { producer: ProducerId(7), epoch, first_sequence })).header
    }

    fn expected(producers: &Producers, header: Header) -> i32 {
        match producers.check(&header, true) {
            Err(AppendError::OutOfOrderSequence { expected, .. }) => expected,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn sequences_wrap_to_zero() {
        for (first, next) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
            let mut producers = Producers::default();
            producers.observe(&header(0, first), Timestamp(0));
            assert_eq!(expected(&producers, header(0, 9)), next);
        }
    }

    #[test]
    fn five_batches_are_remembered_until_the_producer_expires() {
        let mut producers = Producers::default();
        (0..6).for_each(|batch| producers.observe(&header(0, 2 * batch), Timestamp(100)));
        producers.expire(Timestamp(100));
        assert!(producers.check(&header(0, 2), true).unwrap().is_some());
        assert_eq!(expected(&producers, header(0, 0)), 12);
        producers.expire(Timestamp(101));
        assert_eq!(producers.check(&header(0, 2), false).unwrap(), None);
        assert_eq!(expected(&producers, header(0, 2)), 0);
    }
}
