//! The checkpoint file: the durable state of every log, and where in the journal recovery starts.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cleaning::Cleaning;
use super::epochs::Epochs;
use super::index::Indexes;
use super::options::Durability;
use super::position::Position;
use super::producers::{Producers, StoredBatch};
use super::segment::Summary;
use super::transactions::Transactions;
use crate::disk::frame::{FileError, Stream};
use crate::disk::{Disk, state_file};
use crate::types::{Offset, PartitionId, ProducerId, Timestamp};

const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaCkp"), version: 3 };

/// A byte in one of a log's segments. Places order as they do in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub segment: Offset,
    pub position: u64,
}

/// A log up to the point where all of it is synced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogSnapshot {
    pub segments: Vec<Summary>,
    pub epochs: Epochs,
    pub producers: Producers,
    /// A segment in which damage was found. Each start checks it again.
    pub damaged_segment: Option<Offset>,
    /// How far a log that failed to recover was committed, kept because the journal moves on without it.
    pub committed: Place,
    pub origin: Position,
    pub start: Offset,
    pub transactions: Transactions,
    pub cleaning: Cleaning,
}

impl LogSnapshot {
    pub fn is_empty(&self) -> bool {
        !self.has_files() && self.origin.offset == Offset(0)
    }

    pub fn has_files(&self) -> bool {
        !self.segments.is_empty() || self.committed > self.end()
    }

    pub fn segment(&self, base_offset: Offset) -> Option<&Summary> {
        self.segments.get(self.segments.binary_search_by_key(&base_offset, |summary| summary.base_offset).ok()?)
    }

    pub fn end_offset(&self) -> Offset {
        self.segments.last().map_or(self.origin.offset, |last| last.end_offset)
    }

    pub fn end(&self) -> Place {
        let first = Place { segment: self.origin.offset, position: 0 };
        self.segments.last().map_or(first, |last| Place { segment: last.base_offset, position: last.size })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The first journal generation to replay. `None` after a clean shutdown.
    pub generation: Option<u64>,
    /// What the commits in that journal guarantee.
    pub durability: Durability,
    pub logs: Vec<(PartitionId, Arc<LogSnapshot>)>,
    /// One for each log.
    pub high_watermarks: Vec<Position>,
    /// The journal's files are written as `disk::room` says.
    pub journal_has_room: bool,
}

impl Checkpoint {
    pub fn path(root: &Path) -> PathBuf {
        root.join("ottla.checkpoint")
    }

    pub fn load(disk: &dyn Disk, root: &Path, now: Timestamp) -> Result<Option<Checkpoint>, FileError> {
        state_file::load_with(disk, &Checkpoint::path(root), STREAM, |version, payload| match version {
            1 => decode_version_1(payload, now),
            2 => decode_version_2(payload),
            _ => postcard::from_bytes(payload),
        })
    }

    /// Replaces what it holds of one log.
    pub fn set(&mut self, id: PartitionId, snapshot: Arc<LogSnapshot>, high_watermark: Position) {
        self.high_watermarks.resize(self.logs.len(), Position::default());
        if let Some(place) = self.logs.iter().position(|(other, _)| *other == id) {
            self.logs.remove(place);
            self.high_watermarks.remove(place);
        }
        self.logs.push((id, snapshot));
        self.high_watermarks.push(high_watermark);
    }

    pub fn save(&self, disk: &dyn Disk, root: &Path) -> io::Result<()> {
        state_file::save(disk, &Checkpoint::path(root), STREAM, self)
    }
}

fn decode_version_2(payload: &[u8]) -> postcard::Result<Checkpoint> {
    let (generation, durability, logs, high_watermarks) = postcard::from_bytes(payload)?;
    Ok(Checkpoint { generation, durability, logs, high_watermarks, journal_has_room: false })
}

type SummaryV1 = (Offset, Offset, u64, Indexes);
type ProducersV1 = BTreeMap<ProducerId, (i16, Timestamp, VecDeque<StoredBatch>)>;
type SnapshotV1 = (Vec<SummaryV1>, Epochs, ProducersV1, Option<Offset>, Place);

/// Format version 1 knew no replicas, transactions or cleaning. Its segments count as written `now`.
fn decode_version_1(payload: &[u8], now: Timestamp) -> postcard::Result<Checkpoint> {
    let (generation, durability, logs): (_, Durability, Vec<(PartitionId, SnapshotV1)>) =
        postcard::from_bytes(payload)?;
    let summary = |(base_offset, end_offset, size, indexes): SummaryV1| {
        let (first_timestamp, created_at, modified_at) = (indexes.max_timestamp, now, now);
        Summary { base_offset, end_offset, size, indexes, first_timestamp, created_at, modified_at, revision: 0 }
    };
    let logs = logs.into_iter().map(|(id, (segments, epochs, producers, damaged_segment, committed))| {
        let (segments, producers) =
            (segments.into_iter().map(summary).collect(), Producers::without_markers(producers));
        (
            id,
            Arc::new(LogSnapshot { segments, epochs, producers, damaged_segment, committed, ..LogSnapshot::default() }),
        )
    });
    Ok(Checkpoint {
        generation,
        durability,
        logs: logs.collect(),
        high_watermarks: Vec::new(),
        journal_has_room: false,
    })
}
