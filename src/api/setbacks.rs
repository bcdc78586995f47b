//! Keeps the batches in flight behind one that must be retried from overtaking it, and from hearing of a gap.
//!
//! librdkafka takes a batch's acknowledgement for that of all before it. Told of a gap, it starts a new sequence in all
//! of its partitions, and what it then retries elsewhere is stored twice. So those batches get a passing refusal too.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use kafka_protocol::ResponseError as Code;

use super::errors::Refusal;
use crate::record::{Header, Sequenced};

/// An idempotent producer has at most five requests in flight.
const LATER_REQUESTS: u8 = 4;
/// librdkafka sends one partition a request.
const MAX_REFUSED: usize = 1024;

/// One connection's refused batches, by a hash of partition and producer: the first sequence, and requests since.
#[derive(Default)]
pub struct Setbacks(HashMap<u64, (i32, u8)>);

fn key(partition: impl Hash, claim: Sequenced) -> u64 {
    FixedState::default().hash_one((partition, claim.producer.id, claim.producer.epoch))
}

pub fn claim_of(batch: &[u8]) -> Option<Sequenced> {
    Header::parse(batch).ok()?.sequenced()
}

impl Setbacks {
    pub fn next_request(&mut self) {
        self.0.retain(|_, (_, age)| {
            *age += 1;
            *age <= LATER_REQUESTS
        });
    }

    pub fn is_behind(&self, partition: impl Hash, claim: Sequenced) -> bool {
        let refused = (!self.0.is_empty()).then(|| self.0.get(&key(partition, claim))).flatten();
        refused.is_some_and(|(first, _)| *first < claim.first_sequence)
    }

    /// Takes each refusal of a sequenced batch, in order.
    pub fn review(&mut self, partition: impl Hash + Copy, claim: Sequenced, refusal: &mut Refusal) {
        let (is_behind, key) = (self.is_behind(partition, claim), key(partition, claim));
        match refusal.code {
            // Every client retries on this, and knows that nothing was stored.
            Code::OutOfOrderSequenceNumber if is_behind => {
                *refusal = Refusal::new(Code::NotEnoughReplicas, "An earlier batch must be retried first.");
            }
            code if code == Code::CorruptMessage || !code.is_retriable() => {}
            _ if is_behind => drop(self.0.entry(key).and_modify(|(_, age)| *age = 0)),
            _ if self.0.len() < MAX_REFUSED => drop(self.0.insert(key, (claim.first_sequence, 0))),
            _ => {}
        }
    }
}
