//! Where each leader epoch begins in a log.

use serde::{Deserialize, Serialize};

use crate::types::{LeaderEpoch, Offset};

/// The epochs that wrote at least one batch, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn observe(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        if self.0.last().is_none_or(|&(last, _)| epoch > last) {
            self.0.push((epoch, base_offset));
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|&(_, start)| start < end);
    }

    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.0.partition_point(|&(_, start)| start <= offset)].last().map(|&(epoch, _)| epoch)
    }

    /// The greatest epoch not above `epoch`, and the offset at which it ends.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|&(known, _)| known <= epoch));
        (up_to.last().map_or(epoch, |&(known, _)| known), later.first().map_or(log_end, |&(_, start)| start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_that_wrote_begins() {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(2, 0), (2, 5), (5, 10)] {
            epochs.observe(LeaderEpoch(epoch), Offset(offset));
        }
        let ends = [1, 2, 4, 5, 6].map(|epoch| epochs.end_of(LeaderEpoch(epoch), Offset(20))).map(|(e, o)| (e.0, o.0));
        assert_eq!(ends, [(1, 0), (2, 10), (2, 10), (5, 20), (5, 20)]);
        assert_eq!([9, 10].map(|offset| epochs.at(Offset(offset))), [2, 5].map(|epoch| Some(LeaderEpoch(epoch))));
    }
}
