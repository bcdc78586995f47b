//! Crashes at each step of restoring and rejoining.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::controller::{STARTS_FILE, lineage};
use crate::disk::{MemoryDisk, OsDisk, state_file};
use crate::types::Timestamp;

/// All but the partitions' directories.
fn stopped_node() -> MemoryDisk {
    let (disk, dir) = (MemoryDisk::default(), Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-2")));
    for entry in OsDisk.list(dir).unwrap().iter().filter(|entry| !entry.is_dir) {
        let bytes = std::fs::read(dir.join(&entry.name)).unwrap();
        state_file::replace(&disk, &Path::new("/").join(&entry.name), &[&bytes]).unwrap();
    }
    disk
}

fn lock(disk: &MemoryDisk) -> Result<Stopped, RecoveryError> {
    Stopped::lock(Arc::new(disk.clone()), Path::new("/"))
}

/// The cluster that the identity names and the one that the metadata does, how far that reaches, and whether the node
/// remembers its starts and is rejoining.
fn state(disk: &MemoryDisk) -> (String, Option<String>, u64, bool, bool) {
    let node = lock(disk).unwrap();
    let image = StoredQuorum::read(disk, Path::new("/")).unwrap().image;
    let has_starts = disk.read(&Path::new("/").join(STARTS_FILE)).unwrap().is_some();
    let is_rejoining = node.dir.is_rejoining(disk).unwrap();
    (node.cluster_id, image.cluster_id().map(str::to_owned), image.offset, has_starts, is_rejoining)
}

/// `is_new` tells the state that `command` leaves.
fn survives_crashes(
    command: impl Fn(Stopped) -> Result<(), RecoveryError>,
    is_new: impl Fn(&(String, Option<String>, u64, bool, bool)) -> bool,
) {
    let old = state(&stopped_node());
    for steps in 0.. {
        let disk = stopped_node();
        disk.fail_after(steps);
        let is_done = lock(&disk).and_then(&command).is_ok();
        for crashed in (0..12).map(|seed| disk.after_power_cut(seed)).chain([disk.after_kill()]) {
            let found = state(&crashed.after_kill());
            assert!(is_new(&found) || (found == old && !is_done), "{found:?} after {steps} steps");
            lock(&crashed).and_then(&command).unwrap();
            let finished = state(&crashed.after_power_cut(steps));
            assert!(is_new(&finished) && (found == old || found == finished), "{finished:?} after {steps} steps");
            assert!(crashed.list(Path::new("/")).unwrap().iter().all(|entry| !entry.name.ends_with(".staged")));
        }
        if is_done {
            break;
        }
    }
}

#[test]
fn a_crash_during_a_restore_leaves_the_old_cluster_or_the_new() {
    let (old_id, _, old_offset, ..) = state(&stopped_node());
    survives_crashes(
        |node| node.refound(Occasion::Restore, BTreeSet::new(), true, Timestamp(0)).map(drop),
        |new| new.0 != old_id && *new == (new.0.clone(), Some(new.0.clone()), old_offset + 1, false, false),
    );
}

#[test]
fn a_crash_while_rejoining_leaves_the_old_cluster_or_the_new() {
    let id = lineage::descendant(&state(&stopped_node()).0, true).unwrap();
    survives_crashes(|node| node.rejoin(&id, true).map(drop), |new| *new == (id.clone(), None, 0, true, true));
}
