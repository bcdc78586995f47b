//! What a damaged log turns out to hold.

use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::search::Run;
use super::stored::StoredLog;
use crate::types::{Offset, Producer, Timestamp};

/// No segment spans more.
pub(super) const MAX_SEGMENT_OFFSETS: i64 = i32::MAX as i64;

/// Offsets whose batches are lost.
#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub offsets: Range<Offset>,
    /// Otherwise the log's end is unknown, and the gap covers every offset that may have been handed out.
    pub is_exact: bool,
    /// Where the damage starts.
    pub file: PathBuf,
    pub position: u64,
    /// The times of the intact batches around it.
    pub after: Option<Timestamp>,
    pub before: Option<Timestamp>,
    #[serde(skip)]
    pub(super) may_hold_markers: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Losses {
    pub gaps: Vec<Gap>,
    /// The transactions whose markers may have been in a gap.
    pub transactions: Vec<Ending>,
    /// Where the damaged files are kept.
    pub originals: Vec<PathBuf>,
}

pub(super) enum Stretch {
    Intact(Run),
    Lost(Gap),
}

pub(super) struct Examined {
    pub base_offset: Offset,
    pub stretches: Vec<Stretch>,
    /// It is exactly what the checkpoint says, so its files stay.
    pub is_unchanged: bool,
    /// Where its file is copied to, if that is damaged.
    pub original: Option<PathBuf>,
}

/// A damaged log, and what is to become of it.
pub struct Salvage {
    pub(super) log: StoredLog,
    pub(super) segments: Vec<Examined>,
    pub(super) endings: Vec<Ending>,
}

impl Salvage {
    pub(super) fn gaps(&self) -> impl Iterator<Item = &Gap> {
        let stretches = self.segments.iter().flat_map(|segment| &segment.stretches);
        stretches.filter_map(|stretch| if let Stretch::Lost(gap) = stretch { Some(gap) } else { None })
    }

    pub fn losses(&self) -> Losses {
        let originals = self.segments.iter().filter_map(|segment| segment.original.clone()).collect();
        Losses { gaps: self.gaps().cloned().collect(), transactions: self.endings.clone(), originals }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Committed,
    Aborted,
    /// It may have committed, or may still be open.
    PresumedAborted,
}

#[derive(Clone, Debug, Serialize)]
pub struct Ending {
    pub producer: Producer,
    /// Of its last intact record before the gap.
    pub last_offset: Offset,
    pub outcome: Outcome,
    /// Where its new marker goes. If no offset is free, it ends as its producer's next transaction does.
    pub marker_offset: Option<Offset>,
}
