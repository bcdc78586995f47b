//! Recovery from a spoilt journal, and from damage to any other file of storage.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use uuid::Uuid;

use super::input::Input;
use crate::disk::frame::Stream;
use crate::disk::{Disk, MemoryDisk, Open, room};
use crate::record::BatchBuilder;
use crate::storage::{Catalog, Log, LogOptions, Proof, Storage, StorageOptions};
use crate::types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };
const NOW: Timestamp = Timestamp(1000);
const LOG: LogOptions = LogOptions {
    segment_bytes: 500,
    segment_ms: i64::MAX,
    index_interval_bytes: 100,
    max_index_bytes: 1 << 20,
    recreated: false,
    is_internal: false,
};
const BATCHES: usize = 12;
/// The last commit of a journal cannot be told from a torn write, and spoiling may leave any commit the last.
const CHECKPOINTED: usize = 9;

fn open(disk: &MemoryDisk) -> Option<(Storage, Arc<Log>)> {
    let partitions = vec![(ID, "t", LOG.index_interval_bytes)];
    let catalog =
        Catalog { has_held_any: !disk.list(Path::new("/")).unwrap().is_empty(), partitions, ..Catalog::default() };
    let storage =
        Storage::open(Arc::new(disk.clone()), Path::new("/"), StorageOptions::default(), &catalog, NOW).ok()?;
    let log = storage.log("t", ID);
    Some((storage, log))
}

/// Each batch's offset and records, unless damage has been reported.
fn contents(log: &Log) -> Option<Vec<(Offset, Vec<u8>)>> {
    let mut batches = Vec::new();
    let read = log.each_batch(Offset(0), log.end(), 1 << 20, |batch| {
        batches.push((batch.header.base_offset(), batch.body().to_vec()));
        Ok(true)
    });
    assert!(read.is_ok() || log.damage().is_some());
    log.damage().is_none().then_some(batches)
}

/// As a killed node leaves it, with the files that hold anything.
static WRITTEN: LazyLock<(MemoryDisk, Vec<PathBuf>)> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    let (storage, log) = open(&disk).unwrap();
    for number in 1..=BATCHES {
        let mut builder = BatchBuilder::default();
        builder.push(None, Some(&[number as u8; 50]));
        storage.append(&log, builder.finish(NOW, None), LeaderEpoch(0), &LOG, Proof::default(), NOW).unwrap();
        storage.commit().unwrap();
        if number == CHECKPOINTED {
            storage.checkpoint(NOW).unwrap();
        }
    }
    let files = ["/", "/t-0"].map(Path::new).into_iter().flat_map(|dir| {
        disk.list(dir).unwrap().into_iter().filter(|it| !it.is_dir && it.size > 0).map(|it| dir.join(it.name))
    });
    (disk.after_kill(), files.collect())
});

pub fn journal(input: &[u8]) {
    let (mut input, disk) = (Input(input), WRITTEN.0.after_kill());
    // Where a real file would have a hole, this one takes memory.
    disk.limit_to(4 << 20);
    let (path, is_forged) = (&WRITTEN.1[input.below(WRITTEN.1.len())], input.byte() % 2 == 1);
    let original = disk.read(path).unwrap().unwrap();
    let frames = original.first_chunk().map(|id| Stream { id: u64::from_be_bytes(*id), version: u16::MAX });
    let frames = frames.and_then(|stream| Some((stream.id, stream.read(path, &original).ok()?)));
    let mut bytes = original.to_vec();
    match frames.filter(|(_, frames)| is_forged && !frames.payloads.is_empty()) {
        // Under a right checksum, so that it reaches the parser of entries.
        Some((id, frames)) if path.to_string_lossy().contains("journal") => {
            let mut payload = frames.payloads[0].1.to_vec();
            input.spoil(&mut payload);
            payload.extend(input.0);
            bytes = [&Stream { id, version: frames.version }.header(&payload, 0, 0)[..], &payload].concat();
            bytes.resize(room::size_for(bytes.len() as u64) as usize, 0);
        }
        _ => input.spoil(&mut bytes),
    }
    let file = disk.open(path, Open::Existing).unwrap();
    file.truncate(0).and_then(|()| file.write_at(0, &[&bytes])).unwrap();

    let Some(found) = open(&disk).and_then(|(_storage, log)| contents(&log)) else { return };
    let written = contents(&open(&WRITTEN.0.after_kill()).unwrap().1).unwrap();
    if path.to_string_lossy().contains("journal") {
        assert!(found.starts_with(&written[..CHECKPOINTED]) && (is_forged || written.starts_with(&found)));
    } else {
        assert_eq!(found, written);
    }
}
