//! What must hold of every replica after every tick.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::network::Host;
use crate::metadata::Image;
use crate::replication::{Partition, Replicas};
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// Of the topics that come and go.
pub const PREFIX: &str = "passing-";

/// All that any replica of a partition has ever held to be committed.
#[derive(Default)]
struct Record {
    /// Each batch's header, which has its epoch and checksum.
    batches: BTreeMap<Offset, Vec<u8>>,
    end: Offset,
    /// Of any leader or committed batch. A node with a failing disk leads unseen.
    latest_epoch: LeaderEpoch,
    /// With the number of the process, since one that has restarted may have lost what its followers have.
    leaders: BTreeMap<LeaderEpoch, (Host, u64)>,
}

#[derive(Default)]
pub struct Committed {
    places: BTreeMap<PartitionId, usize>,
    records: Vec<Record>,
    processes: u64,
}

/// A replica's high watermark at the last tick, with its epoch if it led.
type Last = (Offset, Option<LeaderEpoch>);

/// Of one process.
#[derive(Default)]
pub struct Seen {
    number: Option<u64>,
    image: Arc<Image>,
    /// By the place of their records.
    replicas: BTreeMap<usize, (Arc<Partition>, Last)>,
}

impl Committed {
    pub fn check(&mut self, host: Host, replicas: &Replicas, seen: &mut Seen) {
        self.processes += u64::from(seen.number.is_none());
        let (process, hosted) = ((host, *seen.number.get_or_insert(self.processes)), replicas.hosted());
        if !Arc::ptr_eq(&hosted.image, &seen.image) {
            seen.image = hosted.image.clone();
            // The others are many, and are checked by their clients.
            for topic in hosted.image.topics().filter(|topic| !topic.name.starts_with(PREFIX)) {
                for index in 0..topic.partitions.len() as i32 {
                    let Ok(partition) = hosted.with_id(topic.id).and_then(|it| it.partition(index)) else { continue };
                    let place = *self.places.entry(partition.log.id()).or_insert(self.records.len());
                    self.records.resize_with(self.places.len(), Record::default);
                    seen.replicas.entry(place).or_insert_with(|| (partition.clone(), Last::default())).0 =
                        partition.clone();
                }
            }
        }
        for (place, (partition, last)) in &mut seen.replicas {
            self.records[*place].check(process, partition, last);
        }
    }
}

impl Record {
    fn check(&mut self, process: (Host, u64), partition: &Partition, last: &mut Last) {
        let (log, epoch, host) = (&partition.log, partition.leadership().map(|(epoch, _)| epoch), process.0);
        let (bounds, name) = (log.bounds(), std::fmt::from_fn(|out| write!(out, "{}", log.name())));
        if let Some(epoch) = epoch {
            assert_eq!(
                *self.leaders.entry(epoch).or_insert(process),
                process,
                "{name} has two leaders in epoch {epoch}"
            );
            self.latest_epoch = self.latest_epoch.max(epoch);
            assert!(
                epoch < self.latest_epoch || bounds.end.offset >= self.end,
                "node {host} leads {name} without all that is committed"
            );
            assert!(
                last.1 != Some(epoch) || bounds.high_watermark.offset >= last.0,
                "the high watermark of {name} fell"
            );
        }
        if bounds.high_watermark.offset > last.0 {
            let read = log.each_batch(last.0.max(bounds.origin), bounds.high_watermark, 1 << 20, |batch| {
                let (offset, found) = (batch.header.base_offset(), batch.header.as_bytes().to_vec());
                assert_eq!(
                    *self.batches.entry(offset).or_insert(found.clone()),
                    found,
                    "node {host} has changed {name} at {offset}"
                );
                self.latest_epoch = self.latest_epoch.max(batch.header.leader_epoch());
                Ok(true)
            });
            assert!(read.is_ok() || log.is_deleted(), "node {host} cannot read {name}: {read:?}");
            self.end = self.end.max(bounds.high_watermark.offset);
        }
        *last = (bounds.high_watermark.offset, epoch);
    }
}
