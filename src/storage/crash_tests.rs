//! Seeded runs of storage against a model, on a disk that fails at any step and loses unsynced writes.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::*;
use crate::disk::frame::FileError;
use crate::disk::{Disk, MemoryDisk, Open, Wait};
use crate::record::{Batch, BatchBuilder, HEADER_BYTES, ValidBatch};
use crate::types::{LeaderEpoch, Offset, PartitionId, Producer, ProducerId, Timestamp, TopicId};

const NOW: Timestamp = Timestamp(1000);
const NAMES: [&str; 3] = ["a", "b", "c"];
const LOG: LogOptions = LogOptions {
    segment_bytes: 6000,
    segment_ms: i64::MAX,
    index_interval_bytes: 300,
    max_index_bytes: 130,
    recreated: false,
    is_internal: false,
};

#[derive(Clone)]
struct Modelled {
    id: PartitionId,
    /// Every batch appended, as stored, and the ticket that commits it.
    batches: Vec<(ValidBatch, Ticket)>,
    /// How many of them must survive.
    safe: usize,
    /// How many of the last ones a retry is sure to find.
    remembered: usize,
}

impl Modelled {
    fn new(id: u128) -> Modelled {
        Modelled {
            id: PartitionId { topic: TopicId(Uuid::from_u128(id)), index: 0 },
            batches: Vec::new(),
            safe: 0,
            remembered: 0,
        }
    }

    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |(batch, _)| batch.header.next_offset())
    }
}

struct Run {
    rng: Rng,
    disk: MemoryDisk,
    durability: Durability,
    topics: Vec<Modelled>,
    deleted: HashSet<TopicId>,
    epoch: LeaderEpoch,
}

impl Run {
    fn new(seed: u64, durability: Durability) -> Run {
        let topics = (0..NAMES.len() as u128).map(Modelled::new).collect();
        let (rng, disk) = (Rng::with_seed(seed), MemoryDisk::default());
        let mut run = Run { rng, disk, durability, topics: Vec::new(), deleted: HashSet::new(), epoch: LeaderEpoch(0) };
        run.open().unwrap();
        run.topics = topics;
        run
    }

    fn open(&self) -> Result<Storage, FileError> {
        let options = StorageOptions {
            durability: self.durability,
            max_open_files: 5,
            write_buffer_bytes: 4000,
            own_sync_bytes: 1000,
            ..StorageOptions::default()
        };
        let partitions = self.topics.iter().zip(NAMES).map(|(topic, name)| (topic.id, name, LOG.index_interval_bytes));
        let catalog = Catalog {
            partitions: partitions.collect(),
            has_held_any: !self.topics.is_empty(),
            deleted: self.deleted.clone(),
            may_lack_topics: self.deleted.len() > 1000,
        };
        Storage::open(Arc::new(self.disk.clone()), Path::new("/"), options, &catalog, NOW)
    }

    fn log(&self, storage: &Storage, topic: usize) -> Arc<Log> {
        storage.log(NAMES[topic], self.topics[topic].id)
    }

    fn append(&mut self, storage: &Storage, topic: usize) -> Result<(), AppendError> {
        let mut builder = BatchBuilder::default();
        let max_len = [20, 20, 20, 300, 1500][self.rng.usize(..5)];
        for _ in 0..self.rng.usize(1..4) {
            let mut value = vec![0; self.rng.usize(..max_len)];
            self.rng.fill(&mut value);
            builder.push(None, Some(&value));
        }
        let end = self.topics[topic].end();
        let sequenced = Producer { id: ProducerId(1), epoch: 0 }.at(end.0 as i32);
        let mut batch = builder.finish(Timestamp(end.0 + self.rng.i64(0..30)), Some(sequenced));
        let (log, produced) = (self.log(storage, topic), batch.clone());
        batch.header.stamp(end, self.epoch);
        let ticket = if self.rng.u8(..4) == 0 {
            storage.replicate(&log, &batch, self.rng.usize(..2000), &LOG, NOW)?
        } else {
            let (appended, ticket) = storage.append(&log, produced, self.epoch, &LOG, Proof::default(), NOW)?;
            assert_eq!(appended.base_offset, end);
            ticket
        };
        let model = &mut self.topics[topic];
        model.batches.push((batch, ticket));
        model.remembered = 5.min(model.remembered + 1);
        Ok(())
    }

    fn truncate(&mut self, storage: &Storage, topic: usize) -> bool {
        let (log, model) = (self.log(storage, topic), &mut self.topics[topic]);
        let most = [5, 30, 200][self.rng.usize(..3)];
        let offset = Offset((model.end().0 - self.rng.i64(0..most)).max(0));
        let kept = model.batches.partition_point(|(batch, _)| batch.header.next_offset() <= offset);
        model.safe = model.safe.min(kept);
        log.raise_high_watermark(offset + 3);
        if storage.truncate(&[(log.clone(), Keep::Before(offset))], NOW).is_err() {
            return false;
        }
        model.remembered = model.remembered.saturating_sub(model.batches.len() - kept);
        model.batches.truncate(kept);
        assert!(log.end().offset == model.end() && log.high_watermark().offset <= model.end());
        // A new leader writes what follows.
        self.epoch.0 += 1;
        true
    }

    /// Another topic takes its name.
    fn delete(&mut self, storage: &Storage, topic: usize) {
        storage.delete(&self.log(storage, topic));
        self.deleted.insert(self.topics[topic].id.topic);
        self.topics[topic] = Modelled::new(self.rng.u128(..));
    }

    /// Takes one random step, and returns false once the disk has failed.
    fn step(&mut self, storage: &Storage, survives_commit: bool) -> bool {
        let topic = self.rng.usize(..NAMES.len());
        match self.rng.u32(..100) {
            0..55 => return self.append(storage, topic).is_ok(),
            55..75 if storage.commit().is_ok() => {
                for topic in self.topics.iter_mut().filter(|_| survives_commit) {
                    assert!(topic.batches.iter().all(|(_, ticket)| storage.is_committed(*ticket)));
                    topic.safe = topic.batches.len();
                }
            }
            75..85 if storage.write_behind().is_ok() => {}
            85..89 if storage.checkpoint(NOW).is_ok() => {
                self.topics.iter_mut().for_each(|topic| topic.safe = topic.batches.len())
            }
            55..89 => return false,
            89 => self.delete(storage, topic),
            90..93 => return self.truncate(storage, topic),
            _ => self.check_reads(storage, topic),
        }
        true
    }

    /// A random read and time lookups give what the model gives, and nothing uncommitted.
    fn check_reads(&mut self, storage: &Storage, topic: usize) {
        let log = self.log(storage, topic);
        let end = log.durable_end();
        let committed = self.topics[topic].batches.iter().take_while(|(_, ticket)| storage.is_committed(*ticket));
        let visible: Vec<&ValidBatch> = committed.map(|(batch, _)| batch).collect();
        assert_eq!(end.offset, visible.last().map_or(Offset(0), |batch| batch.header.next_offset()));

        let offset = Offset(self.rng.i64(0..=end.offset.0));
        let limit = ReadLimit { end, max_bytes: self.rng.usize(..3000), at_least_one: self.rng.bool() };
        let slice = match log.read(offset, limit, Wait::Never) {
            Err(ReadError::WouldBlock) => log.read(offset, limit, Wait::Allowed),
            other => other,
        };
        let Ok(Slice { records, start_bytes }) = slice else {
            return assert!(matches!(slice, Err(ReadError::Io(_))), "{slice:?}");
        };
        let (before, wanted) = visible.split_at(visible.partition_point(|batch| batch.header.last_offset() < offset));
        let count = Batch::all(&records).count();
        assert_eq!(records, wanted[..count].iter().flat_map(|batch| batch.to_vec()).collect::<Vec<u8>>());
        let looked = limit.at_least_one || limit.max_bytes >= HEADER_BYTES;
        let bytes_before =
            Position::default().bytes + before.iter().map(|batch| batch.header.size() as u64).sum::<u64>();
        assert_eq!(start_bytes, if looked { bytes_before } else { end.bytes });
        assert!(records.len() <= limit.max_bytes || (count == 1 && limit.at_least_one));
        assert!(
            count > 0
                || wanted.first().is_none_or(|first| !limit.at_least_one && first.header.size() > limit.max_bytes)
        );

        let first_at = |target| {
            let header = visible.iter().map(|batch| batch.header).find(|header| header.max_timestamp() >= target)?;
            Some(Found {
                offset: header.base_offset(),
                timestamp: header.max_timestamp(),
                epoch: header.leader_epoch(),
            })
        };
        let target = Timestamp(self.rng.i64(0..end.offset.0 + 40));
        let max = visible.iter().map(|batch| batch.header.max_timestamp()).max();
        let by_time = [Wait::Never, Wait::Allowed].map(|wait| (log.find_by_time(target, end, wait), first_at(target)));
        for (found, expected) in by_time.into_iter().chain([(log.find_max_timestamp(end), max.and_then(first_at))]) {
            match found {
                Err(ReadError::Io(_) | ReadError::WouldBlock) => {}
                found => assert_eq!(found.unwrap(), expected),
            }
        }
    }

    /// Each log is a prefix of what was appended, has all that is safe, and still knows its producer.
    fn check_recovered(&mut self, storage: &Storage) {
        for topic in 0..NAMES.len() {
            let log = self.log(storage, topic);
            let mut stored = Vec::new();
            let read = log.each_batch(Offset(0), log.durable_end(), 2000, |batch| {
                stored.push([batch.header.as_bytes(), batch.body()].concat());
                Ok(true)
            });
            assert_eq!((read.ok(), log.damage()), (Some(()), None));
            let model = &mut self.topics[topic];
            assert!(stored.len() >= model.safe, "{} of {} safe batches survived", stored.len(), model.safe);
            model.remembered = model.remembered.saturating_sub(model.batches.len().saturating_sub(stored.len()));
            model.batches.truncate(stored.len());
            assert!(stored == model.batches.iter().map(|(batch, _)| batch.to_vec()).collect::<Vec<_>>());
            model.batches.iter_mut().for_each(|(_, ticket)| *ticket = Ticket::default());
            // What recovery serves, it has synced.
            model.safe = stored.len();
            for (batch, _) in model.batches.iter().rev().take(model.remembered) {
                let (retried, _) =
                    storage.append(&log, batch.clone(), self.epoch, &LOG, Proof::default(), NOW).unwrap();
                assert_eq!(retried.base_offset, batch.header.base_offset());
                assert_eq!(log.epoch_at(retried.base_offset), Some(batch.header.leader_epoch()));
            }
        }
    }

    fn crash(&mut self, power_cut: bool) {
        self.disk = if power_cut { self.disk.after_power_cut(self.rng.u64(..)) } else { self.disk.after_kill() };
    }

    fn live(&mut self, power_cuts: bool) {
        for _ in 0..6 {
            // Recovery itself is interrupted too.
            while self.rng.bool() {
                self.disk.fail_after(self.rng.u64(..40));
                assert!(matches!(self.open(), Ok(_) | Err(FileError::Io(_))));
                let power_cut = power_cuts && self.rng.bool();
                self.crash(power_cut);
            }
            let storage = self.open().unwrap();
            self.check_recovered(&storage);
            self.epoch.0 += 1;
            self.disk.fail_after(self.rng.u64(..600));
            let (steps, survives_commit) = (self.rng.u32(..250), self.durability == Durability::Disk || !power_cuts);
            if (0..steps).all(|_| self.step(&storage, survives_commit)) && self.rng.bool() && storage.close(NOW).is_ok()
            {
                self.topics.iter_mut().for_each(|topic| topic.safe = topic.batches.len());
            }
            let power_cut = power_cuts && self.rng.u32(..4) > 0;
            self.crash(power_cut);
        }
    }

    /// Fills the logs, with every batch committed.
    fn filled(seed: u64) -> (Run, Storage) {
        let mut run = Run::new(seed, Durability::Disk);
        let storage = run.open().unwrap();
        for step in 0..120 {
            run.append(&storage, step % 2).unwrap();
            storage.commit().unwrap();
            storage.write_behind().unwrap();
        }
        run.topics.iter_mut().for_each(|topic| topic.safe = topic.batches.len());
        (run, storage)
    }

    fn flip(&self, path: &Path, position: u64) {
        let file = self.disk.open(path, Open::Existing).unwrap();
        let byte = file.view(position..position + 1, Wait::Allowed).unwrap()[0];
        file.write_at(position, &[&[byte ^ 0x10]]).unwrap();
    }
}

fn each_seed(run: impl Fn(u64) + Sync) {
    crate::seeds::each_seed(0..150, run);
}

#[test]
fn power_cuts_lose_nothing_committed() {
    each_seed(|seed| Run::new(seed, Durability::Disk).live(true));
}

/// One story with rolls, checkpoints, cuts and a deletion, and then its recovery, is ended at each change to the disk.
#[test]
fn a_power_cut_at_each_step_loses_nothing_committed() {
    let story = |changes: u64| {
        let mut run = Run::new(0, Durability::Disk);
        let storage = run.open().unwrap();
        run.disk.fail_after(changes);
        let is_whole = (0..60).all(|_| run.step(&storage, true)) && run.truncate(&storage, 0) && {
            run.delete(&storage, 1);
            (0..20).all(|_| run.step(&storage, true))
        };
        run.rng.seed(changes);
        (run, is_whole)
    };
    for changes in 0.. {
        let (mut run, is_whole) = story(changes);
        run.crash(true);
        run.check_recovered(&run.open().unwrap());
        if is_whole {
            break;
        }
    }
    for changes in 0.. {
        let mut run = story(u64::MAX).0;
        run.crash(false);
        run.disk.fail_after(changes);
        let is_whole = run.open().is_ok();
        run.rng.seed(changes);
        run.crash(true);
        run.check_recovered(&run.open().unwrap());
        if is_whole {
            break;
        }
    }
}

#[test]
fn in_page_cache_mode_kills_lose_nothing_committed() {
    each_seed(|seed| Run::new(seed, Durability::PageCache).live(false));
}

#[test]
fn in_page_cache_mode_power_cuts_leave_a_clean_prefix() {
    each_seed(|seed| Run::new(seed, Durability::PageCache).live(true));
}

#[test]
fn a_flipped_byte_is_healed_from_the_journal_or_reported_and_never_cut() {
    each_seed(|seed| {
        let (mut run, storage) = Run::filled(seed);
        if seed % 2 == 0 {
            storage.checkpoint(NOW).unwrap();
        }
        let path = Path::new("/a-0/00000000000000000000.log");
        let before = run.disk.read(path).unwrap().unwrap();
        let position = run.rng.usize(..before.len());
        let starts =
            Batch::all(&before).scan(0, |at, batch| Some(std::mem::replace(at, *at + batch.unwrap().header.size())));
        let start = starts.take_while(|&start| start <= position).last().unwrap();
        // Nothing covers the leader epoch, as in Kafka.
        if (12..16).contains(&(position - start)) {
            return;
        }
        run.flip(path, position as u64);

        for _restart in 0..2 {
            run.crash(false);
            let storage = run.open().unwrap();
            let Some(damage) = run.log(&storage, 0).damage() else { return run.check_recovered(&storage) };
            assert_eq!((&*damage.path, damage.position), (path, start as u64));
            assert!(matches!(run.append(&storage, 0), Err(AppendError::Offline(_))));
            run.append(&storage, 1).unwrap();
            storage.commit().unwrap();
        }
        run.flip(path, position as u64);
        run.crash(false);
        run.check_recovered(&run.open().unwrap());
    });
}

#[test]
fn damage_found_by_a_read_is_never_served() {
    let (run, storage) = Run::filled(1);
    let (log, path) = (run.log(&storage, 0), Path::new("/a-0/00000000000000000000.log"));
    run.flip(path, 62);
    let limit = ReadLimit { end: log.durable_end(), max_bytes: 1000, at_least_one: true };
    assert!(matches!(log.read(Offset(0), limit, Wait::Allowed), Err(ReadError::Offline(_))));
    assert_eq!(log.damage().map(|damage| (damage.path.clone(), damage.position)), Some((path.to_owned(), 0)));
}

#[test]
fn a_cut_waits_for_the_readers_of_what_it_would_remove() {
    let (run, storage) = Run::filled(6);
    let log = run.log(&storage, 0);
    let (end, committed) = (log.end(), log.raise_high_watermark(Offset(40)).unwrap());
    let read = |end| log.read(Offset(0), ReadLimit { end, max_bytes: 1, at_least_one: true }, Wait::Allowed).unwrap();
    let cut =
        |offset| storage.truncate(&[(log.clone(), Keep::Before(offset))], NOW).map(|()| log.end().offset).unwrap();
    let (for_a_follower, for_a_consumer) = (read(end), read(log.high_watermark()));
    assert_eq!(cut(committed), end.offset);
    drop(for_a_follower);
    assert_eq!([cut(committed), cut(Offset(0))], [committed; 2]);
    drop(for_a_consumer);
    assert_eq!(cut(Offset(0)), Offset(0));
    assert!(run.disk.list(Path::new("/a-0")).is_err());
}

#[test]
fn a_cut_log_has_the_files_of_one_that_never_went_further() {
    each_seed(|seed| {
        let (mut run, storage) = Run::filled(seed);
        assert!(run.truncate(&storage, 0));
        (0..10).for_each(|_| run.append(&storage, 0).unwrap());
        for (batch, _) in &run.topics[0].batches {
            storage.replicate(&run.log(&storage, 2), batch, usize::MAX, &LOG, NOW).unwrap();
        }
        storage.close(NOW).unwrap();
        let files = |dir: &str| {
            let names = run.disk.list(dir.as_ref()).unwrap().into_iter().filter(|entry| entry.name.starts_with('0'));
            names.map(|it| (run.disk.read(&Path::new(dir).join(&it.name)).unwrap(), it.name)).collect::<Vec<_>>()
        };
        assert!(files("/a-0") == files("/c-0"));
    });
}

#[test]
fn lost_and_damaged_indexes_are_rebuilt_to_the_same_bytes() {
    for name in ["/a-0/00000000000000000000.index", "/a-0/00000000000000000000.timeindex"] {
        for removed in [false, true] {
            let (mut run, storage) = Run::filled(2);
            storage.close(NOW).unwrap();
            let path = Path::new(name);
            let before = run.disk.read(path).unwrap();
            if removed {
                run.disk.remove(path).unwrap()
            } else {
                run.flip(path, 3)
            }
            run.check_recovered(&run.open().unwrap());
            assert_eq!(run.disk.read(path).unwrap(), before);
        }
    }
}

#[test]
fn a_damaged_or_missing_journal_or_checkpoint_stops_the_start() {
    for (name, removed) in [("journal", false), ("journal", true), ("checkpoint", false), ("checkpoint", true)] {
        let (run, _storage) = Run::filled(3);
        let entries = run.disk.list(Path::new("/")).unwrap().into_iter().filter(|entry| entry.name.contains(name));
        let path = Path::new("/").join(entries.max_by_key(|entry| entry.size).unwrap().name);
        if removed {
            run.disk.remove(&path).unwrap()
        } else {
            run.flip(&path, 30)
        }
        match run.open().err() {
            Some(FileError::Missing(named)) if removed => assert_eq!(named, path),
            Some(FileError::Damaged { path: named, position: 0 }) if !removed => assert_eq!(named, path),
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
fn a_directory_of_another_topic_is_not_written_to() {
    let (run, storage) = Run::filled(5);
    storage.checkpoint(NOW).unwrap();
    run.disk.rename(Path::new("/b-0"), Path::new("/a-0")).unwrap();
    assert!(matches!(run.open().err(), Some(FileError::Inconsistent(message)) if message.contains("/a-0 is labelled")));
}

#[test]
fn only_the_files_of_a_topic_known_to_be_deleted_are_removed() {
    let (mut run, _storage) = Run::filled(4);
    run.deleted.insert(run.topics[1].id.topic);
    run.topics.clear();
    assert!(matches!(run.open().err(), Some(FileError::Inconsistent(_))), "the metadata must have lost it");
    run.deleted.extend((0..1001).map(|_| TopicId::random()));
    run.open().unwrap();
    let dirs: Vec<_> = run.disk.list(Path::new("/")).unwrap().into_iter().filter(|entry| entry.is_dir).collect();
    assert!(matches!(&dirs[..], [dir] if dir.name.starts_with("a-0.") && dir.name.ends_with(".stray")), "{dirs:?}");
}
