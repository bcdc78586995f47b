//! Seeded runs of one log against a list of all that was appended: transactions, compaction, retention and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::*;
use crate::disk::{Disk, MemoryDisk, ReservingDisk, Space, Wait};
use crate::record::{self, Batch, BatchBuilder, Codec, Compression, MAX_DECOMPRESSED_BYTES, Marker, Rules, ValidBatch};
use crate::types::{LeaderEpoch, Offset, PartitionId, Producer, ProducerId, Timestamp, TopicId};

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };
const LOG: LogOptions = LogOptions {
    segment_bytes: 1500,
    segment_ms: 300,
    index_interval_bytes: 200,
    max_index_bytes: 130,
    recreated: false,
    is_internal: false,
};
const COMPACTION: Compaction = Compaction {
    min_dirty_ratio: 0.1,
    min_lag_ms: 20,
    max_lag_ms: 500,
    delete_retention_ms: 100,
    segment_bytes: LOG.segment_bytes,
    segment_ms: LOG.segment_ms,
    max_index_bytes: LOG.max_index_bytes,
};

/// A key, and a value unless it is a tombstone.
type Pair = (u8, Option<Vec<u8>>);

struct Entry {
    /// The offset of its batch.
    batch: i64,
    time: i64,
    producer: Option<i64>,
    /// A record, or whether a marker commits.
    content: Result<Pair, bool>,
}

struct Run {
    rng: Rng,
    disk: MemoryDisk,
    policy: Policy,
    now: Timestamp,
    epoch: LeaderEpoch,
    /// By offset.
    model: Vec<Entry>,
    committed: usize,
    /// The furthest that the start has been asked to move, and how far it is sure to have.
    deleted_to: (i64, i64),
}

fn open(disk: impl Disk + 'static, now: Timestamp) -> Option<Storage> {
    let options = StorageOptions {
        max_open_files: 5,
        write_buffer_bytes: 800,
        key_map_bytes: 160,
        producer_expiration_ms: 400,
        ..Default::default()
    };
    let catalog = Catalog { partitions: vec![(ID, "t", LOG.index_interval_bytes)], ..Catalog::default() };
    Storage::open(Arc::new(disk), Path::new("/"), options, &catalog, now).ok()
}

/// What a consumer of committed records gets, by Kafka's client's rules.
fn read_committed(log: &Log) -> Result<BTreeMap<i64, Pair>, ReadError> {
    let (Bounds { start, last_stable: end, .. }, mut records) = (log.bounds(), BTreeMap::new());
    let mut position = start;
    while position < end.offset {
        let (from, limit) = (position, ReadLimit { end, max_bytes: 400, at_least_one: true });
        let slice = log.read(from, limit, Wait::Allowed)?;
        let (mut aborted, mut skipped) = (log.aborted_in(from, &slice.records)?, BTreeSet::new());
        for batch in Batch::all(&slice.records).map(Result::unwrap) {
            assert!(batch.header.base_offset() <= position && batch.verify_checksum().is_ok());
            position = batch.header.next_offset();
            skipped.extend(aborted.extract_if(.., |it| it.first < position).map(|it| it.producer));
            if let Some(marker) = Marker::of(&batch.header, batch.body()) {
                skipped.retain(|it| marker.commits || *it != marker.producer.id);
            } else if batch.header.producer().is_none_or(|producer| !skipped.contains(&producer.id)) {
                let visited = batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |_, it| {
                    records.extend(
                        (it.offset >= from).then(|| (it.offset.0, (it.key.unwrap()[0], it.value.map(Vec::from)))),
                    );
                    Ok(())
                });
                visited.unwrap();
            }
        }
    }
    Ok(records)
}

impl Run {
    fn new(seed: u64) -> Run {
        let mut rng = Rng::with_seed(seed);
        // Segments that are too large to merge are cleaned one by one.
        let compaction = Compaction { segment_bytes: if rng.bool() { 1 } else { LOG.segment_bytes }, ..COMPACTION };
        let policy = Policy {
            retention_ms: (rng.u8(..4) == 0).then_some(800),
            retention_bytes: (rng.u8(..4) == 0).then_some(4000),
            compaction: (rng.u8(..5) > 0).then_some(compaction),
        };
        let (disk, now, epoch, model, committed, deleted_to) = Default::default();
        Run { rng, disk, policy, now, epoch, model, committed, deleted_to }
    }

    fn append(&mut self, storage: &Storage, log: &Arc<Log>, producer: Option<i64>, marker: Option<bool>) -> Option<()> {
        let (identity, mut builder) =
            (producer.map(|id| Producer { id: ProducerId(id), epoch: 0 }), BatchBuilder::default());
        let pair = |rng: &mut Rng| (rng.u8(..12), (rng.u8(..5) > 0).then(|| vec![rng.u8(..); rng.usize(..60)]));
        let contents: Vec<_> = match marker {
            Some(commits) => vec![Err(commits)],
            None => (0..self.rng.usize(1..5)).map(|_| Ok(pair(&mut self.rng))).collect(),
        };
        contents.iter().flatten().for_each(|(key, value)| builder.push(Some(&[*key]), value.as_deref()));
        let sequence = self.model.iter().filter(|it| it.producer == producer && it.content.is_ok()).count() as i32;
        let batch = match (identity, marker) {
            (Some(producer), Some(commits)) => Marker { producer, commits, coordinator_epoch: 0 }.batch(self.now),
            (Some(producer), None) => self.compressed(builder.finish_in_transaction(self.now, producer.at(sequence))),
            (None, _) => self.compressed(builder.finish(self.now, None)),
        };
        let append = |verified| {
            storage.append(log, batch.clone(), self.epoch, &LOG, Proof { verified, ..Proof::default() }, self.now)
        };
        let appended = match append(None) {
            Err(AppendError::Unverified(fence)) => append(Some(fence)),
            appended => appended,
        };
        assert!(matches!(appended, Ok(_) | Err(AppendError::Failed(_))), "{appended:?}");
        let (batch, time) = (self.model.len() as i64, self.now.0);
        assert_eq!(appended.ok()?.0.base_offset.0, batch);
        self.model.extend(contents.into_iter().map(|content| Entry { batch, time, producer, content }));
        Some(())
    }

    fn compressed(&mut self, batch: ValidBatch) -> ValidBatch {
        let codec = [Codec::None, Codec::None, Codec::Lz4, Codec::Snappy][self.rng.usize(..4)];
        let (max_batch_bytes, max_decompressed_record_bytes, compression) = (1000, 1000, Some(Compression::of(codec)));
        let (require_keys, log_append_time, max_ms_before, max_ms_after) = (true, false, 0, 0);
        let rules = Rules {
            max_batch_bytes,
            max_decompressed_record_bytes,
            require_keys,
            log_append_time,
            max_ms_before,
            max_ms_after,
            compression,
        };
        record::validate(batch.to_vec().into(), &rules, self.now, &mut 0).unwrap()
    }

    fn commit(&mut self, storage: &Storage, log: &Log) -> Option<()> {
        storage.commit().ok()?;
        self.committed = self.model.len();
        log.raise_high_watermark(Offset(self.committed as i64 - self.rng.i64(0..6)));
        Some(())
    }

    /// Returns `None` once the disk has failed.
    fn step(&mut self, storage: &Storage, log: &Arc<Log>) -> Option<()> {
        self.now.0 += self.rng.i64(0..10);
        // Producers come, and go for good.
        let (producer, commits, bounds) = (Some(self.now.0 / 500 + self.rng.i64(1..4)), self.rng.bool(), log.bounds());
        match self.rng.u8(..100) {
            0..20 => self.append(storage, log, None, None)?,
            20..40 => self.append(storage, log, producer, None)?,
            40..46 => self.append(storage, log, producer, Some(commits))?,
            46..58 => {
                let open = self.rng.choice(self.open_transactions());
                self.append(storage, log, open.or(producer), Some(commits))?
            }
            58..75 => self.commit(storage, log)?,
            75..78 => storage.write_behind().ok()?,
            78..81 => {
                storage.checkpoint(self.now).ok()?;
                self.deleted_to.1 = bounds.start.0;
            }
            81..88 => drop(storage.compact(self.now).ok()?),
            88..91 => storage.expire(self.now).ok()?,
            91 if self.rng.u8(..3) == 0 => {
                let offset = self.rng.i64(0..=bounds.high_watermark.offset.0);
                self.deleted_to.0 = self.deleted_to.0.max(offset);
                storage.raise_start(log, Offset(offset));
            }
            // Now and then as after an unclean election, but never into what has been cleaned.
            92..94 => {
                let floor = if self.rng.bool() && self.policy.compaction.is_none() {
                    bounds.start.max(bounds.origin + 1)
                } else {
                    bounds.high_watermark.offset
                };
                let end = self
                    .model
                    .get(self.rng.i64(floor.0..=floor.0.max(bounds.end.offset.0)) as usize)
                    .map(|it| it.batch);
                let Some(end) = end.filter(|end| *end > bounds.start.0) else { return Some(()) };
                self.committed = self.committed.min(end as usize);
                storage.truncate(&[(log.clone(), Keep::Before(Offset(end)))], self.now).ok()?;
                self.model.truncate(end as usize);
                self.epoch.0 += 1;
            }
            _ => drop(self.check(log)?),
        }
        Some(())
    }

    /// Whether the record at an offset is committed, if that has been decided before `end`.
    fn outcome(&self, offset: usize, end: usize) -> Option<bool> {
        let Some(producer) = self.model[offset].producer else { return Some(true) };
        self.model[offset..end].iter().find_map(|it| it.content.clone().err().filter(|_| it.producer == Some(producer)))
    }

    fn open_transactions(&self) -> BTreeSet<i64> {
        let last = BTreeMap::from_iter(self.model.iter().filter_map(|it| Some((it.producer?, it.content.is_ok()))));
        last.into_iter().filter_map(|(producer, is_data)| is_data.then_some(producer)).collect()
    }

    /// Returns what a consumer gets.
    fn check(&self, log: &Log) -> Option<BTreeMap<i64, Pair>> {
        let Bounds { start, last_stable, high_watermark, end, .. } = log.bounds();
        let (start, high_watermark) = (start.0 as usize, high_watermark.offset.0 as usize);
        // A transaction whose records have all expired need not hold readers back.
        let undecided = |from| {
            (from..high_watermark).find(|it| self.outcome(*it, high_watermark).is_none()).unwrap_or(high_watermark)
        };
        let stable = (last_stable.offset.0 as usize).max(start);
        assert!((undecided(0).max(start)..=undecided(start).max(start)).contains(&stable), "stable to {stable}");
        assert_eq!(end.offset.0, self.model.len() as i64);
        let is_expired = self.model[..start]
            .last()
            .is_some_and(|it| self.policy.retention_ms.is_some_and(|ms| self.now.0 - it.time > ms));
        assert!(start as i64 >= self.deleted_to.1);
        assert!(
            start as i64 <= self.deleted_to.0
                || is_expired
                || self.policy.retention_bytes.is_some()
                || self.policy.compaction.is_some()
        );

        let mut open = BTreeSet::new();
        let copied = log.each_batch(log.bounds().origin, end, 400, |batch| {
            if let Some(producer) = batch.header.producer() {
                _ = if batch.header.is_control() { open.remove(&producer.id.0) } else { open.insert(producer.id.0) };
            }
            Ok(true)
        });
        copied.ok()?;
        assert!(open.is_subset(&self.open_transactions()), "a new replica would wait for markers of {open:?}");

        let found = match read_committed(log) {
            Err(ReadError::Io(_)) => return None,
            found => found.unwrap(),
        };
        let committed = (start..stable).filter(|it| self.outcome(*it, high_watermark) == Some(true));
        let committed: BTreeMap<i64, &Pair> =
            committed.filter_map(|it| Some((it as i64, self.model[it].content.as_ref().ok()?))).collect();
        assert!(
            found.iter().all(|(offset, pair)| committed.get(offset) == Some(&pair)),
            "a record was never committed"
        );
        for (offset, (key, value)) in committed.iter().filter(|(offset, _)| !found.contains_key(offset)) {
            let age = self.now.0 - self.model[*offset as usize].time;
            assert!(self.policy.compaction.is_some() && age >= COMPACTION.min_lag_ms, "offset {offset} went too soon");
            if committed.range(offset + 1..).all(|(_, (other, _))| other != key) {
                assert!(
                    value.is_none() && age >= COMPACTION.delete_retention_ms,
                    "offset {offset} was the last of its key"
                );
                assert!(found.values().all(|(other, _)| other != key), "the key deleted at offset {offset} is back");
            }
        }
        Some(found)
    }

    fn recover(&mut self) -> (Storage, Arc<Log>) {
        let storage = loop {
            self.disk =
                if self.rng.bool() { self.disk.after_kill() } else { self.disk.after_power_cut(self.rng.u64(..)) };
            if self.rng.u8(..4) > 0 {
                break open(self.disk.clone(), self.now).unwrap();
            }
            self.disk.fail_after(self.rng.u64(..20));
            drop(open(self.disk.clone(), self.now));
        };
        let log = storage.log("t", ID);
        assert!(log.damage().is_none() && log.end().offset.0 >= self.committed as i64, "{:?}", log.damage());
        self.model.truncate(log.end().offset.0 as usize);
        storage.set_policy(&log, self.policy);
        self.check(&log).unwrap();
        (storage, log)
    }
}

#[test]
fn a_log_keeps_what_its_model_does_through_cleaning_and_crashes() {
    crate::seeds::each_seed(0..120, |seed| {
        let mut run = Run::new(seed);
        for _ in 0..5 {
            let (storage, log) = run.recover();
            run.disk.fail_after(run.rng.u64(..900));
            (0..200).try_for_each(|_| run.step(&storage, &log));
        }

        // Left alone, it ends with one value for each key, and no other files.
        let (storage, log) = run.recover();
        for producer in run.open_transactions() {
            run.append(&storage, &log, Some(producer), Some(true)).unwrap();
        }
        run.commit(&storage, &log).unwrap();
        log.raise_high_watermark(log.end().offset);
        for _ in 0..2 {
            run.now.0 += 1000;
            while storage.compact(run.now).unwrap() {}
            storage.expire(run.now).unwrap();
        }
        let found = run.check(&log).unwrap();
        let keys = BTreeSet::from_iter(found.values().filter(|(_, value)| value.is_some()).map(|(key, _)| key));
        assert!(run.policy.compaction.is_none() || keys.len() == found.len(), "{found:?}");
        assert!(run.policy.retention_ms.is_none() || log.size() == 0);
        assert!(run.policy.retention_bytes.is_none_or(|bytes| log.size() < bytes + 2 * LOG.segment_bytes));
        storage.checkpoint(run.now).unwrap();
        let files = run.disk.list(Path::new("/t-0")).unwrap();
        let sizes = files.iter().filter(|it| it.name.contains(".log")).map(|it| it.size);
        let segments = log.state.lock().segments.len();
        assert_eq!((files.len(), sizes.sum::<u64>()), (1 + 3 * segments, log.size()));
    });
}

#[test]
fn a_crash_at_each_step_of_compaction_and_retention_keeps_what_the_model_does() {
    for changes in 0.. {
        let mut run = Run::new(0);
        run.policy = Policy::default();
        let (storage, log) = run.recover();
        (0..60)
            .try_for_each(|_| run.append(&storage, &log, None, None))
            .and_then(|()| run.commit(&storage, &log))
            .unwrap();
        storage.checkpoint(run.now).unwrap();
        let size = log.size();
        run.policy = Policy { retention_bytes: Some(size / 2), compaction: Some(COMPACTION), ..run.policy };
        storage.set_policy(&log, run.policy);
        run.now.0 += 1000;
        run.disk.fail_after(changes);
        let cleaned = storage.expire(run.now).is_ok() && storage.compact(run.now).is_ok_and(|has_worked| has_worked);
        let is_whole = cleaned && storage.checkpoint(run.now).is_ok();
        assert!(is_whole || changes < 1000, "it was never cleaned");
        run.rng.seed(changes);
        let (_storage, log) = run.recover();
        if is_whole {
            return assert!(log.start_offset() > Offset(0) && log.size() < size);
        }
    }
}

#[test]
fn a_full_disk_refuses_producers_serves_reads_and_recovers_once_retention_has_freed_space() {
    let (memory, mut run) = (MemoryDisk::default(), Run::new(0));
    memory.limit_to(8 << 20);
    let disk = ReservingDisk::new(Arc::new(memory), "/reserve".into(), u64::MAX);
    disk.replenish();
    let storage = open(disk.clone(), run.now).unwrap();
    let (log, options) = (storage.log("t", ID), LogOptions { segment_bytes: 1 << 20, max_index_bytes: 1 << 20, ..LOG });
    let append = |options: LogOptions| {
        let mut builder = BatchBuilder::default();
        builder.push(Some(b"k"), Some(&[0; 30_000]));
        storage.append(
            &log,
            builder.finish(Timestamp(0), None),
            LeaderEpoch(0),
            &options,
            Proof::default(),
            Timestamp(0),
        )?;
        storage.commit().and_then(|_| storage.checkpoint(Timestamp(0))).unwrap();
        Ok(log.raise_high_watermark(Offset(i64::MAX)))
    };
    let stored = (0..).take_while(|_| !matches!(append(options), Err(AppendError::DiskFull))).count();
    disk.replenish();
    assert_eq!((disk.fullness(), read_committed(&log).unwrap().len()), (Space::Full, stored));
    let internal = (0..).take_while(|_| append(LogOptions { is_internal: true, ..options }).is_ok()).count();
    assert_eq!((stored > 200, internal > 10, disk.fullness()), (true, true, Space::Exhausted));

    run.now.0 += 10;
    storage.set_policy(&log, Policy { retention_bytes: Some(2 << 20), ..Policy::default() });
    storage.expire(run.now).unwrap();
    disk.replenish();
    assert!(append(options).is_ok() && log.start_offset() > Offset(0) && !storage.has_failed());
}
