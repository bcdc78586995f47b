//! Whether a leader may store a batch: sequences, epochs and transactions.

use super::error::{AppendError, Fence};
use super::log::{Appended, Log, LogState};
use super::options::LogOptions;
use super::producers::ProducerView;
use crate::record::{Marker, Sequenced, ValidBatch};
use crate::types::{Offset, ProducerId, Timestamp};

/// What the writer of a sequenced batch or a marker knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Proof {
    /// Since this fence was taken, the coordinator has said that the partition is in the transaction.
    pub verified: Option<Fence>,
    /// Each of the producer's transactions has an epoch of its own (KIP-890).
    pub has_own_epoch: bool,
    /// An earlier batch of this producer has just been refused, and may be the first that this log is to know.
    pub is_behind: bool,
}

impl LogState {
    /// A transaction's first batch needs proof, or no marker might ever follow it.
    pub fn check_transaction(&mut self, claim: Sequenced, proof: Proof) -> Result<(), AppendError> {
        let fence = self.producers.fence(claim.producer.id);
        // With an epoch of its own, a marker that came in between has made the batch's epoch stale.
        let is_proven = proof.verified.is_some_and(|verified| verified == fence || proof.has_own_epoch);
        if is_proven || self.transactions.open_of(claim.producer.id).is_some_and(|(_, it)| it == claim.producer.epoch) {
            return Ok(());
        }
        self.producers.await_first(claim);
        Err(AppendError::Unverified(fence))
    }

    pub fn make_room_for(&mut self, producer: ProducerId, now: Timestamp) -> bool {
        self.producers.make_room(producer, now, |it| self.transactions.open_of(it).is_some())
    }

    pub fn check_marker(&self, marker: &Marker, proof: Proof) -> Result<(), AppendError> {
        let Marker { producer, .. } = *marker;
        self.producers.check_marker(marker)?;
        match self.transactions.open_of(producer.id) {
            // It is a late copy of the marker of the transaction before.
            Some((_, current)) if proof.has_own_epoch && producer.epoch <= current && producer.epoch < i16::MAX => {
                Err(AppendError::StaleProducerEpoch { producer, current })
            }
            _ => Ok(()),
        }
    }
}

impl Log {
    /// `Some` is an earlier copy of the batch.
    pub(super) fn admit(
        &self,
        state: &mut LogState,
        ValidBatch { header, body }: &ValidBatch,
        options: &LogOptions,
        proof: Proof,
        now: Timestamp,
    ) -> Result<Option<Appended>, AppendError> {
        self.check_writable(state)?;
        if header.size() as u64 > options.segment_bytes {
            return Err(AppendError::LargerThanSegment { size: header.size() as u64, limit: options.segment_bytes });
        }
        let Some(claim) = header.sequenced() else { return Ok(None) };
        if let Some(marker) = Marker::of(header, body) {
            return state.check_marker(&marker, proof).map(|()| None);
        }
        if !state.make_room_for(claim.producer.id, now) {
            return Err(AppendError::TooManyProducers);
        }
        let is_new = state.end().offset == Offset(0) && !options.recreated;
        let starts_at_zero = is_new || proof.is_behind || (proof.has_own_epoch && header.is_transactional());
        if let Some(original) = state.producers.check(claim, header.last_offset_delta(), starts_at_zero)? {
            let (base_offset, log_append_time) = (original.base_offset, original.log_append_time);
            return Ok(Some(Appended { base_offset, log_append_time, log_start_offset: state.start }));
        }
        match state.transactions.open_of(claim.producer.id) {
            _ if header.is_transactional() => state.check_transaction(claim, proof).map(|()| None),
            Some(_) => Err(AppendError::InTransaction(claim.producer.id)),
            None => Ok(None),
        }
    }

    /// What `admit` would say of a coordinator's own transactional batch or marker.
    pub fn check_admissible(
        &self,
        claim: Sequenced,
        marker: Option<&Marker>,
        proof: Proof,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        let mut state = self.state.lock();
        match marker {
            Some(marker) => state.check_marker(marker, proof),
            None if !state.make_room_for(claim.producer.id, now) => Err(AppendError::TooManyProducers),
            None => state.producers.check(claim, 0, false).and_then(|_| state.check_transaction(claim, proof)),
        }
    }

    /// Each with the first offset of its open transaction.
    pub fn producers(&self) -> Vec<(ProducerView, Option<Offset>)> {
        let state = self.state.lock();
        state
            .producers
            .views()
            .map(|it| (it, state.transactions.open_of(it.producer.id).map(|(first, _)| first)))
            .collect()
    }
}
