//! Decisions about brokers and the ids that they hand out.

use std::ops::Range;

use super::change::Change;
use super::command::{Registration, Restart};
use super::leadership::Draft;
use super::rejection::Rejection;
use crate::metadata::{Broker, Record};
use crate::types::{NodeId, ProducerId};

const PRODUCER_ID_BLOCK: i64 = 1000;

impl Change<'_> {
    /// Ends a broker's old session and starts a new one, fenced. It may have lost unsynced records that others saw,
    /// so it leads again only in a new epoch: one offset and epoch never stand for two different records.
    pub(super) fn register(&mut self, registration: Registration) -> Result<(), Rejection> {
        let Registration { id, start, restart, broker, rack } = registration;
        if self.image.start_of(id) == Some(start) {
            return Ok(());
        }
        if self.alive.get(&id) != Some(&start) {
            return Err(Rejection::not_yet(format!("the controller cannot reach node {id}")));
        }
        self.push(Record::NodeStarted(id, start));
        let Some((endpoints, peer)) = broker else {
            self.set_fenced(id, true);
            return Ok(());
        };
        // The offset keeps it rising for a broker that was unregistered in between.
        let epoch = self.image.broker(id).map_or(0, |previous| previous.epoch + 1).max(self.image.offset as i64);
        self.push(Record::SetBroker(Broker { id, epoch, rack, endpoints, peer, fenced: true }));
        self.edit_replicas_on(id, |draft| {
            draft.leave_isr(id);
            draft.state.log_ends.retain(|(reporter, _)| *reporter != id);
            let was_whole = draft.state.elr.contains(&id) || draft.state.last_known.contains(&id);
            if restart != Restart::Clean {
                draft.forget(id);
            }
            if was_whole && matches!(restart, Restart::Crashed | Restart::MayHaveLostRecords) {
                draft.state.last_known.push(id);
                draft.state.lossy |= restart == Restart::MayHaveLostRecords;
            }
        });
        Ok(())
    }

    /// Whether the controller is in contact with the very process that registered.
    pub(super) fn is_running(&self, id: NodeId) -> bool {
        self.alive.get(&id).is_some_and(|start| self.image.start_of(id) == Some(*start))
    }

    pub(super) fn request_fencing(&mut self, id: NodeId, epoch: i64, fenced: bool) -> Result<(), Rejection> {
        if self.image.broker(id).is_none_or(|broker| broker.epoch != epoch) {
            return Err(Rejection::UnknownBroker(id));
        }
        if !fenced && !self.is_running(id) {
            return Err(Rejection::not_yet(format!("the controller cannot reach node {id}")));
        }
        self.set_fenced(id, fenced);
        Ok(())
    }

    pub(super) fn set_fenced(&mut self, id: NodeId, fenced: bool) {
        let Some(broker) = self.image.broker(id).filter(|broker| broker.fenced != fenced) else { return };
        self.push(Record::SetBroker(Broker { fenced, ..Broker::clone(broker) }));
        self.edit_replicas_on(id, |draft| draft.leave_isr(id));
    }

    /// Gives up on a broker: no partition waits for it any more. It stays in the assignments that name it.
    pub(super) fn unregister(&mut self, id: NodeId) -> Result<(), Rejection> {
        self.image.broker(id).ok_or(Rejection::UnknownBroker(id))?;
        if self.is_running(id) && self.image.is_active(id) {
            return Err(Rejection::Invalid(format!("Broker {id} is running; stop it first.")));
        }
        self.push(Record::RemoveBroker(id));
        self.edit_replicas_on(id, |draft| draft.forget(id));
        Ok(())
    }

    fn edit_replicas_on(&mut self, id: NodeId, edit: impl Fn(&mut Draft<'_>)) {
        self.edit_all(|state| state.replicas.contains(&id), edit);
    }

    /// Ids are never reissued: those that a stopped node had left go unused.
    pub(super) fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id().0;
        self.push(Record::NextProducerId(ProducerId(first + PRODUCER_ID_BLOCK)));
        first..first + PRODUCER_ID_BLOCK
    }
}
