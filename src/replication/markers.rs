//! Stores each of a coordinator's markers once.
//!
//! Before KIP-890 a producer's transactions share an epoch, so a late copy of one's marker would end the next.

use bytes::Bytes;

use super::error::PartitionError;
use super::partition::{Partition, Receipt};
use crate::storage::Storage;
use crate::types::{Offset, ProducerId};

/// Beyond these, the oldest producers are forgotten.
const MAX_PRODUCERS: usize = 10_000;

/// Tells a transaction's marker from those of its producer's others.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    /// How far the coordinator's log reached with it.
    pub offset: Offset,
    /// That of the image in which the coordinator has looked the leader up.
    pub image_offset: u64,
}

impl Decision {
    /// Of a marker in WriteTxnMarkers. Another layout would take another tag.
    pub const TAG: i32 = 100;

    /// As text, like all fields of variable length in that request.
    pub fn encode(self) -> Bytes {
        format!("{} {}", self.offset, self.image_offset).into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Decision> {
        let (offset, image_offset) = str::from_utf8(bytes).ok()?.split_once(' ')?;
        Some(Decision { offset: Offset(offset.parse().ok()?), image_offset: image_offset.parse().ok()? })
    }
}

impl Partition {
    /// Runs `append`, unless it has for this decision or a later one.
    pub fn append_marker<E: From<PartitionError>>(
        &self,
        storage: &Storage,
        producer: ProducerId,
        decision: Option<Decision>,
        append: impl FnOnce() -> Result<Receipt, E>,
    ) -> Result<Receipt, E> {
        let Some(Decision { offset, image_offset }) = decision else { return append() };
        let (mut stored, mut state) = (self.decisions.lock(), self.state.lock());
        let leader = state.leader(None)?;
        let this = (leader.epoch, offset);
        // Another leader may have stored it since it was sent.
        if image_offset < leader.since {
            return Err(PartitionError::NotLeader.into());
        }
        drop(state);
        if stored.get(&producer) >= Some(&this) {
            return Ok(self.receipt(storage)?);
        }
        let receipt = append()?;
        if stored.len() >= MAX_PRODUCERS {
            stored.pop_first();
        }
        stored.insert(producer, this);
        Ok(receipt)
    }
}
