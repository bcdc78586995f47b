//! Seeded runs: a log with transactions is damaged and salvaged, with crashes, and compared with what was appended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::*;
use crate::disk::frame::FileError;
use crate::disk::{Disk, MemoryDisk, Open};
use crate::record::{Batch, BatchBuilder, Marker, ValidBatch};
use crate::seeds::each_seed;
use crate::storage::{Catalog, Log, LogOptions, Storage, StorageOptions};
use crate::types::{LeaderEpoch, Offset, PartitionId, Producer, ProducerId, Timestamp, TopicId};

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };
const NOW: Timestamp = Timestamp(1000);
const LOG: LogOptions = LogOptions {
    segment_bytes: 2500,
    segment_ms: i64::MAX,
    index_interval_bytes: 200,
    max_index_bytes: 1 << 20,
    recreated: false,
    is_internal: false,
};

fn open(disk: &MemoryDisk) -> (Storage, Arc<Log>) {
    let options = StorageOptions { write_buffer_bytes: 512, own_sync_bytes: 75, ..StorageOptions::default() };
    let catalog = Catalog { partitions: vec![(ID, "t", LOG.index_interval_bytes)], ..Catalog::default() };
    let storage = Storage::open(Arc::new(disk.clone()), Path::new("/"), options, &catalog, NOW).unwrap();
    let log = storage.log("t", ID);
    (storage, log)
}

fn append(storage: &Storage, log: &Arc<Log>, mut batch: ValidBatch, epoch: i32) -> Vec<u8> {
    batch.header.stamp(log.end().offset, LeaderEpoch(epoch));
    storage.replicate(log, &batch, batch.header.size(), &LOG, NOW).unwrap();
    storage.commit().and_then(|_| storage.write_behind()).unwrap();
    log.raise_high_watermark(log.end().offset);
    batch.to_vec()
}

fn records(count: usize, value: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::default();
    (0..count).for_each(|_| builder.push(None, Some(value)));
    builder
}

fn batches(log: &Log) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    let keep = |batch: &Batch<'_>| {
        all.push([batch.header.as_bytes(), batch.body()].concat());
        Ok(true)
    };
    log.each_batch(Offset(0), log.end(), 1 << 20, keep).unwrap();
    all
}

/// Whether each transactional batch is committed, by offset. Those of open transactions are left out.
fn outcomes(batches: &[Vec<u8>]) -> BTreeMap<Offset, bool> {
    let (mut open, mut outcomes) = (BTreeMap::<ProducerId, Vec<Offset>>::new(), BTreeMap::new());
    for batch in batches.iter().map(|bytes| Batch::parse(bytes).unwrap()) {
        let Some(producer) = batch.header.producer() else { continue };
        let offsets = open.entry(producer.id).or_default();
        match Marker::of(&batch.header, batch.body()) {
            Some(marker) => outcomes.extend(offsets.drain(..).map(|offset| (offset, marker.commits))),
            None => offsets.push(batch.header.base_offset()),
        }
    }
    outcomes
}

fn segments(disk: &MemoryDisk) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let names = disk.list(Path::new("/t-0")).unwrap().into_iter().filter(|entry| entry.name.ends_with(".log"));
    let paths = names.map(|entry| Path::new("/t-0").join(entry.name));
    paths.map(|path| (path.clone(), disk.read(&path).unwrap().unwrap().to_vec())).collect()
}

fn salvage(disk: &MemoryDisk) -> Result<Option<Losses>, FileError> {
    let mut logs = StoredLogs::read(Arc::new(disk.clone()), Path::new("/"), true, NOW)?;
    logs.log("t", ID)?.finish_chores()?;
    let Some(salvage) = logs.log("t", ID)?.examine()? else { return Ok(None) };
    let losses = salvage.losses();
    logs.salvage(salvage)?;
    Ok(Some(losses))
}

/// Returns its batches, and whether it was closed.
fn write_log(disk: &MemoryDisk, rng: &mut Rng) -> (Vec<Vec<u8>>, bool) {
    let ((storage, log), mut appended) = (open(disk), Vec::new());
    for step in 0..rng.i32(1..70) {
        let producer = Producer { id: ProducerId(rng.i64(0..3)), epoch: 0 };
        let data = records(rng.usize(1..4), &vec![7; rng.usize(..60)]);
        let batch = match rng.u8(..6) {
            0 => data.finish(NOW, None),
            1 | 2 => Marker { producer, commits: rng.bool(), coordinator_epoch: 1 }.batch(NOW),
            _ => data.finish_in_transaction(NOW, producer.at(-1)),
        };
        appended.push(append(&storage, &log, batch, step / 12));
        if rng.u8(..30) == 0 {
            storage.checkpoint(NOW).unwrap();
        }
    }
    let is_closed = rng.bool();
    if is_closed {
        storage.close(NOW).unwrap();
    }
    (appended, is_closed)
}

fn damage(disk: &MemoryDisk, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let Some((path, mut bytes)) = rng.choice(segments(disk)).filter(|(_, bytes)| !bytes.is_empty()) else {
            continue;
        };
        let (at, len) = (rng.usize(..bytes.len()), bytes.len());
        match rng.u8(..8) {
            0 => bytes.clear(),
            1 => bytes.truncate(at),
            2 | 3 => bytes[at..len.min(at + rng.usize(1..600))].fill(rng.u8(..3)),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
        disk.remove(&path).unwrap();
        if !bytes.is_empty() {
            disk.open(&path, Open::Create).unwrap().write_at(0, &[&bytes]).unwrap();
        }
        disk.sync(&[path, "/t-0".into()]).unwrap();
    }
}

/// No checksum covers a batch's leader epoch.
fn without_epoch(batch: &[u8]) -> Vec<u8> {
    [&batch[..12], &batch[16..]].concat()
}

#[test]
fn all_that_is_intact_is_kept_and_nothing_aborted_appears() {
    each_seed(0..200, |seed| {
        let (mut rng, disk) = (Rng::with_seed(seed), MemoryDisk::default());
        let (appended, was_closed) = write_log(&disk, &mut rng);
        let mut disk = disk.after_kill();
        assert!(salvage(&disk).unwrap().is_none());
        damage(&disk, &mut rng);
        let damaged = segments(&disk);
        if rng.bool() {
            open(&disk);
            disk = disk.after_kill();
        }
        let (before, expected) = (segments(&disk), salvage(&disk.after_kill()).unwrap());
        assert_eq!(expected.is_some(), open(&disk.after_kill()).1.check_readable().is_err());

        for _ in 0..rng.u8(..3) {
            disk.fail_after(rng.u64(..60));
            let _ = salvage(&disk);
            disk = if rng.bool() { disk.after_kill() } else { disk.after_power_cut(rng.u64(..)) };
            let started = disk.after_kill();
            let is_new = open(&started).1.check_readable().is_ok();
            assert_eq!(is_new, salvage(&disk.after_kill()).unwrap().is_none(), "it is either old or new");
        }
        salvage(&disk).unwrap();
        let disk = disk.after_power_cut(seed);
        let (storage, log) = open(&disk);
        let found = batches(&log);
        let kept = BTreeSet::from_iter(found.iter().map(|batch| without_epoch(batch)));
        let gaps = expected.as_ref().map_or(&[][..], |losses| &losses.gaps);
        for batch in &appended {
            let offset = Batch::parse(batch).unwrap().header.base_offset();
            let is_intact = damaged.iter().any(|(_, file)| memchr::memmem::find(file, batch).is_some());
            let is_reported = gaps.iter().any(|gap| gap.offsets.contains(&offset));
            assert!(if is_reported { !is_intact } else { kept.contains(&without_epoch(batch)) }, "{offset}, {gaps:?}");
        }
        for path in expected.iter().flat_map(|losses| &losses.originals) {
            let original = disk.read(path).unwrap().unwrap();
            assert!(!was_closed || before.iter().any(|(_, file)| *file == original));
        }

        log.raise_high_watermark(log.end().offset);
        let (truth, now) = (outcomes(&appended), outcomes(&found));
        let endings = expected.iter().flat_map(|losses| &losses.transactions);
        let undecided = BTreeSet::from_iter(endings.filter(|it| it.marker_offset.is_none()).map(|it| it.producer.id));
        for header in found.iter().map(|batch| Batch::parse(batch).unwrap().header).filter(|it| !it.is_control()) {
            let Some(producer) = header.producer().filter(|it| !undecided.contains(&it.id)) else { continue };
            let offset = header.base_offset();
            let (was, is) = (truth.get(&offset), now.get(&offset));
            assert!(is == was || (!was_closed && is == Some(&false)), "{was:?} is {is:?} at offset {offset}");
            let aborted = log.state.lock().transactions.aborted_in(offset..offset + 1);
            assert_eq!(aborted.iter().any(|it| it.producer == producer.id), is == Some(&false));
            assert!(is.is_some() || log.bounds().last_stable.offset <= offset);
        }

        let handed_out = Batch::parse(appended.last().unwrap()).unwrap().header.next_offset();
        assert!(log.end().offset >= handed_out && (!was_closed || log.end().offset == handed_out));
        let next = append(&storage, &log, records(1, b"next").finish(NOW, None), 9);
        assert!(batches(&open(&disk.after_power_cut(seed)).1) == [found, vec![next]].concat());
    });
}

#[test]
fn a_batch_inside_a_damaged_record_is_not_taken_for_one_of_the_log() {
    let mut inner = records(1, b"forged").finish(NOW, None);
    inner.header.stamp(Offset(1), LeaderEpoch(0));
    // The length, and a record.
    for at in [9, 63] {
        let disk = MemoryDisk::default();
        let (storage, log) = open(&disk);
        let values = [&b"first"[..], &inner.to_vec(), b"last"];
        let appended = values.map(|value| append(&storage, &log, records(1, value).finish(NOW, None), 0));
        storage.close(NOW).unwrap();
        let file = disk.open(&segments(&disk)[0].0, Open::Existing).unwrap();
        file.write_at((appended[0].len() + at) as u64, &[&[0x55]]).unwrap();
        assert_eq!(salvage(&disk).unwrap().unwrap().gaps[0].offsets, Offset(1)..Offset(2));
        let found = batches(&open(&disk.after_kill()).1);
        assert!(
            found[1] == ValidBatch::filler(Offset(1)..Offset(2), LeaderEpoch(0)).to_vec() && found[2] == appended[2]
        );
    }
}

#[test]
fn a_log_whose_file_is_put_back_has_its_high_watermark_again() {
    let disk = MemoryDisk::default();
    let (storage, log) = open(&disk);
    append(&storage, &log, records(3, b"value").finish(NOW, None), 0);
    storage.close(NOW).unwrap();
    let (path, aside) = (segments(&disk).remove(0).0, Path::new("/aside"));
    disk.rename(&path, aside).unwrap();
    let (storage, log) = open(&disk);
    assert!(log.damage().is_some() && storage.has_met_damage());
    storage.close(NOW).unwrap();
    disk.rename(aside, &path).unwrap();
    let (storage, log) = open(&disk);
    assert_eq!((log.high_watermark().offset, storage.has_met_damage()), (Offset(3), false));
}
