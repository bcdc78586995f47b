//! A node's record of its own starts. The cluster knows the latest, so a disk that lacks it has gone back in time.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::command::Restart;
use crate::disk::frame::{FileError, Stream};
use crate::disk::{Disk, state_file};
use crate::types::{StartId, Timestamp, random_uuid};

pub const STARTS_FILE: &str = "ottla.starts";
const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaRun"), version: 1 };
const REMEMBERED: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Starts {
    earlier: Vec<StartId>,
    pub current: StartId,
    /// What the node would report if it started now.
    pub restart: Restart,
}

fn path(root: &Path) -> PathBuf {
    root.join(STARTS_FILE)
}

/// Ids rise. Their last bits are random, since a disk and its clock may go back together, and start from there again.
fn new_id(last: Option<StartId>, now: Timestamp) -> StartId {
    const RANDOM_IDS: i64 = 1 << 20;
    let millis = last.map_or(now.0, |last| now.0.max(last.0 / RANDOM_IDS + 1));
    StartId(millis.saturating_mul(RANDOM_IDS).saturating_add(random_uuid().as_u128() as i64 & (RANDOM_IDS - 1)))
}

impl Starts {
    /// The record with a new start added. Without a file, the disk is taken to be as `by_default` says.
    pub fn next(disk: &dyn Disk, root: &Path, by_default: Restart, now: Timestamp) -> Result<Starts, FileError> {
        let Some(Starts { mut earlier, current, restart }) = state_file::load(disk, &path(root), STREAM)? else {
            return Ok(Starts { earlier: Vec::new(), current: new_id(None, now), restart: by_default });
        };
        earlier.push(current);
        earlier.drain(..earlier.len().saturating_sub(REMEMBERED));
        Ok(Starts { earlier, current: new_id(Some(current), now), restart })
    }

    pub fn save(&self, disk: &dyn Disk, root: &Path) -> io::Result<()> {
        state_file::save(disk, &path(root), STREAM, self)
    }

    /// Whether `recorded` is a start that this disk should remember, and does not.
    pub fn lacks(&self, recorded: Option<StartId>) -> bool {
        let is_later = |start: StartId| self.earlier.first().is_some_and(|oldest| start > *oldest);
        recorded.is_some_and(|start| is_later(start) && start != self.current && !self.earlier.contains(&start))
    }

    pub fn set(&mut self, restart: Restart) {
        // Nodes that lag may still know the start that this disk has missed.
        if std::mem::replace(&mut self.restart, restart) == Restart::Behind {
            self.earlier.clear();
        }
    }
}

#[test]
fn a_copy_of_a_disk_knows_that_it_has_missed_a_start_whatever_the_clock_says() {
    let (disk, root) = (crate::disk::MemoryDisk::default(), Path::new("/"));
    let next = |now| Starts::next(&disk, root, Restart::Behind, Timestamp(now)).unwrap();
    [1000, 2000].into_iter().for_each(|now| next(now).save(&disk, root).unwrap());
    let missed = next(500).current;
    assert!((0..3).any(|_| next(500).lacks(Some(missed))));
}
