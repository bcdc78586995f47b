//! A node's record of its own starts. The cluster knows the latest, so a disk that lacks it has gone back in time.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::command::Restart;
use crate::disk::frame::{FileError, Stream};
use crate::disk::{Disk, state_file};
use crate::types::{StartId, Timestamp};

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

impl Starts {
    /// The record with a new start added. Without a file, the disk is taken to be as `by_default` says.
    pub fn next(disk: &dyn Disk, root: &Path, by_default: Restart, now: Timestamp) -> Result<Starts, FileError> {
        let Some(Starts { mut earlier, current, restart }) = state_file::load(disk, &path(root), STREAM)? else {
            return Ok(Starts { earlier: Vec::new(), current: StartId(now.0), restart: by_default });
        };
        earlier.push(current);
        earlier.drain(..earlier.len().saturating_sub(REMEMBERED));
        Ok(Starts { earlier, current: StartId(now.0.max(current.0.saturating_add(1))), restart })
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
