//! A partition as a follower: where it has got to, and how it takes in its leader's answers.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::partition::{Partition, Role, State};
use crate::controller::Command;
use crate::metadata::{LogEnd, PartitionState};
use crate::record::{Batch, BatchError, ValidBatch};
use crate::storage::{AppendError, Keep, Storage, Ticket};
use crate::task::blocking;
use crate::types::{LeaderEpoch, NodeId, Offset, Timestamp};

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the answer is to an outdated fetch")]
    Outdated,
    #[error("the leader's batch at offset {0} overlaps the log")]
    Overlap(Offset),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] AppendError),
}

/// Why a log is cut. The reason must still hold when the cut begins.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// The leader of this epoch has said so.
    Ordered(LeaderEpoch, Keep),
    /// It is to be copied anew from the leader of this epoch.
    Damaged(LeaderEpoch),
    Unassigned,
}

/// The next step towards replacing a damaged log with a copy of its leader's.
pub enum Cure {
    Report(Command),
    Drop(Cut),
}

impl State {
    fn follows(&self, in_epoch: LeaderEpoch) -> bool {
        matches!(self.role, Role::Follower { epoch, .. } if epoch == in_epoch) && self.truncating.is_none()
    }
}

impl Partition {
    pub(super) fn followed(&self) -> Option<(NodeId, LeaderEpoch)> {
        let state = self.state.lock();
        if let Role::Follower { leader, epoch, .. } = state.role { Some((leader, epoch)) } else { None }
    }

    /// The log's end, which may be told to others once the ticket is committed. With an epoch, only if this node
    /// still follows in it.
    pub(super) fn log_end(&self, storage: &Storage, epoch: Option<LeaderEpoch>) -> Option<(LogEnd, Ticket)> {
        let state = self.state.lock();
        let is_usable =
            epoch.map_or(state.truncating.is_none(), |epoch| state.follows(epoch)) && self.log.check_readable().is_ok();
        let (last_epoch, offset) = self.log.last_epoch_and_end();
        storage.last_ticket(&self.log).ok().filter(|_| is_usable).map(|ticket| (LogEnd { last_epoch, offset }, ticket))
    }

    /// Appends what the leader of `epoch` has sent. Returns whether either end of the log has moved.
    pub(super) fn replicate(
        &self,
        storage: &Storage,
        epoch: LeaderEpoch,
        records: &Bytes,
        [leaders_start, leaders_high_watermark]: [Offset; 2],
        now: Timestamp,
    ) -> Result<bool, FollowError> {
        Batch::all(records).try_for_each(|batch| batch?.verify_checksum())?;
        let mut state = self.state.lock();
        if !state.follows(epoch) {
            return Err(FollowError::Outdated);
        }
        for batch in Batch::all(records).flatten() {
            if batch.header.leader_epoch() > epoch {
                return Err(FollowError::Outdated);
            }
            let (header, end) = (batch.header, self.log.end().offset);
            let batch = match header.base_offset() {
                base_offset if base_offset >= end => ValidBatch { header, body: records.slice_ref(batch.body()) },
                // The leader has compacted what this log ends with, and more.
                _ if header.record_count() == 0 && header.producer().is_none() && header.next_offset() > end => {
                    ValidBatch::filler(end..header.next_offset(), header.leader_epoch())
                }
                base_offset => return Err(FollowError::Overlap(base_offset)),
            };
            storage.replicate(&self.log, &batch, records.len(), &state.options.fitting(header.size()), now)?;
        }
        let has_moved = storage.raise_start(&self.log, leaders_start) || !records.is_empty();
        if let Role::Follower { high_watermark, .. } = &mut state.role {
            *high_watermark = leaders_high_watermark;
        }
        self.advance(state, false);
        Ok(has_moved)
    }

    /// Where to cut, given where the leader's log leaves `epoch`.
    pub(super) fn divergence(&self, epoch: LeaderEpoch, leaders_end: Offset) -> Offset {
        self.log.end_of_epoch(epoch).1.min(leaders_end)
    }

    /// A log is dropped only once nobody counts on it, in an epoch whose leader has never heard of it.
    pub(super) fn cure(&self, known: &PartitionState) -> Option<Cure> {
        let mut state = self.state.lock();
        let Role::Follower { epoch, .. } = state.role else { return None };
        self.log.damage().filter(|_| epoch == known.leader_epoch)?;
        let (partition, broker) = (self.log.id(), self.node);
        Some(if epoch > *state.damaged_in.get_or_insert(epoch) && known.whole().all(|id| id != broker) {
            Cure::Drop(Cut::Damaged(epoch))
        } else {
            Cure::Report(Command::ReportDamage { partition, leader_epoch: epoch, broker })
        })
    }

    pub(super) fn is_unwanted(&self) -> bool {
        matches!(self.state.lock().role, Role::Unassigned) && self.log.exists()
    }

    /// Holds the role as it is until `end_cut`, so that a new leader's log is never cut.
    fn begin_cut(&self, cut: Cut) -> Option<Keep> {
        let mut state = self.state.lock();
        let keep = match cut {
            Cut::Ordered(epoch, keep) => state.follows(epoch).then_some(keep)?,
            Cut::Damaged(epoch) => {
                (state.follows(epoch) && self.log.damage().is_some()).then_some(Keep::Nothing(Offset(0)))?
            }
            Cut::Unassigned => (matches!(state.role, Role::Unassigned) && state.truncating.is_none())
                .then_some(Keep::Nothing(Offset(0)))?,
        };
        state.truncating = Some(None);
        Some(keep)
    }

    fn end_cut(&self) {
        let mut state = self.state.lock();
        state.damaged_in.take_if(|_| self.log.damage().is_none());
        match state.truncating.take().flatten() {
            Some(image) => {
                self.take_role(state, &image, Instant::now());
                self.signals.roles_changed.send_replace(());
            }
            None => self.advance(state, true),
        }
        self.signals.review_due.notify_one();
    }
}

/// Makes the cuts whose reasons still hold. One that a reader is in the way of is left for the next time.
pub(super) async fn cut(storage: Arc<Storage>, cuts: Vec<(Arc<Partition>, Cut)>) {
    let work = move || {
        let begun: Vec<_> =
            cuts.iter().filter_map(|(it, cut)| Some((it, it.log.end().offset, it.begin_cut(*cut)?))).collect();
        let logs: Vec<_> = begun.iter().map(|(partition, _, keep)| (partition.log.clone(), *keep)).collect();
        // Storage has reported a failure, and takes no more writes.
        let _ = storage.truncate(&logs, Timestamp::now());
        for (partition, before, _) in begun {
            let (name, end) = (partition.log.name(), partition.log.end().offset);
            if end != before {
                tracing::info!(
                    "cut this node's replica of {name}, which ended at offset {before} and goes on from {end}"
                );
            }
            partition.end_cut();
        }
        Ok::<_, std::io::Error>(())
    };
    let _ = blocking(work).await;
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::{Config, Sources};
    use crate::disk::{Disk, MemoryDisk, Open, Wait};
    use crate::metadata::{Image, Record, Topic};
    use crate::record::BatchBuilder;
    use crate::replication::Replicas;
    use crate::storage::{Catalog, ReadLimit};
    use crate::types::TopicId;

    const LEADER: NodeId = NodeId(99);
    const NOW: Timestamp = Timestamp(0);

    /// A follower of one partition, whose one record has been damaged while it was in the ISR in epoch 1.
    struct Case {
        replicas: Replicas,
        topic: TopicId,
    }

    impl Case {
        fn damaged() -> Case {
            let (disk, config) = (Arc::new(MemoryDisk::default()), Config::new(&Sources::default()).unwrap());
            let storage = Storage::open(disk.clone(), Path::new("/"), Default::default(), &Catalog::default(), NOW);
            let replicas = Replicas::new(Arc::new(config), Arc::new(storage.unwrap()), &Arc::default());
            let case = Case { replicas, topic: TopicId::random() };
            case.enter(1, true);
            case.copy_record(1);
            case.replicas.storage.checkpoint(NOW).unwrap();
            let segment = disk.open(Path::new("/t-0/00000000000000000000.log"), Open::Existing).unwrap();
            segment.write_at(0, &[&[0xff; 20]]).unwrap();
            let log = &case.partition().log;
            let limit = ReadLimit { end: log.end(), max_bytes: 1000, at_least_one: true };
            assert!(log.read(Offset(0), limit, Wait::Allowed).is_err() && log.damage().is_some());
            case
        }

        fn partition(&self) -> Arc<Partition> {
            self.replicas.hosted().with_id(self.topic).unwrap().partition(0).unwrap().clone()
        }

        fn enter(&self, epoch: i32, is_in_sync: bool) -> PartitionState {
            let replicas = vec![LEADER, self.replicas.config.node_id];
            let (isr, leader_epoch) = (replicas[..1 + usize::from(is_in_sync)].to_vec(), LeaderEpoch(epoch));
            let state = PartitionState { replicas, isr, leader: Some(LEADER), leader_epoch, ..Default::default() };
            let (id, overrides, partitions) = (self.topic, Default::default(), vec![state.clone()]);
            let topic = Topic { id, name: "t".into(), overrides, partitions, recreated: false };
            let mut image = Image::clone(&self.replicas.image());
            image.apply(&Record::CreateTopic(Arc::new(topic)));
            self.replicas.apply(&Arc::new(image));
            state
        }

        fn copy_record(&self, epoch: i32) {
            let (storage, mut builder) = (&self.replicas.storage, BatchBuilder::default());
            builder.push(None, Some(b"x"));
            let (partition, epoch) = (self.partition(), LeaderEpoch(epoch));
            let options = partition.state.lock().options;
            storage
                .append(&partition.log, builder.finish(NOW, None), epoch, &options, Default::default(), NOW)
                .unwrap();
            storage.commit().unwrap();
        }

        fn due_cut(&self, known: &PartitionState) -> Option<Cut> {
            if let Cure::Drop(cut) = self.partition().cure(known)? { Some(cut) } else { None }
        }

        /// Returns the log's end, and whether it is damaged.
        async fn cut(&self, reason: Cut) -> (i64, bool) {
            let partition = self.partition();
            cut(self.replicas.storage.clone(), vec![(partition.clone(), reason)]).await;
            (partition.log.end().offset.0, partition.log.damage().is_some())
        }
    }

    #[tokio::test]
    async fn a_damaged_log_is_dropped_only_out_of_the_isr_and_in_an_epoch_that_began_after_the_damage() {
        let case = Case::damaged();
        for (epoch, is_in_sync) in [(1, true), (1, false), (2, true)] {
            let cure = case.partition().cure(&case.enter(epoch, is_in_sync));
            assert!(matches!(cure, Some(Cure::Report(_))), "in epoch {epoch}");
        }
        let outdated = case.enter(3, false);
        let reason = case.due_cut(&outdated).unwrap();
        let known = case.enter(4, false);
        assert!(case.partition().cure(&outdated).is_none());
        assert_eq!(case.cut(reason).await, (1, true), "that epoch is over");
        assert_eq!(case.cut(case.due_cut(&known).unwrap()).await, (0, false));
    }

    #[tokio::test]
    async fn a_drop_that_was_decided_twice_spares_what_has_been_copied_since() {
        let case = Case::damaged();
        assert!(case.due_cut(&case.enter(1, false)).is_none());
        let reason = case.due_cut(&case.enter(2, false)).unwrap();
        assert_eq!(case.cut(reason).await, (0, false));
        case.copy_record(2);
        assert_eq!(case.cut(reason).await, (1, false));
    }
}
