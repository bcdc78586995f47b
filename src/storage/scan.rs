//! Reading a segment file from end to end and checking each batch, for recovery and for lost indexes.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::error::{Damage, ReadError};
use super::files::{Part, SegmentFiles};
use super::index::{Index, Written};
use super::segment::Summary;
use crate::disk::{File, Open, Wait};
use crate::record::{Batch, BatchError, HEADER_BYTES, Header};
use crate::types::Offset;

const WINDOW_BYTES: u64 = 4 << 20;

/// The first batch that is not what it should be.
#[derive(Debug)]
pub struct Invalid {
    pub position: u64,
    pub cause: String,
}

impl Invalid {
    pub fn new(position: u64, cause: impl ToString) -> Invalid {
        Invalid { position, cause: cause.to_string() }
    }

    pub fn damage(self, files: &SegmentFiles) -> Damage {
        Damage { path: files.path(Part::Log), position: self.position, cause: self.cause }
    }
}

/// Checks a stored batch. The checksum does not cover its base offset, so that is checked apart.
pub fn check_batch(batch: &Batch<'_>, expected: Offset) -> Result<(), String> {
    match batch.header.base_offset() {
        found if found != expected => Err(format!("the batch starts at offset {found} where {expected} is due")),
        _ => batch.verify_checksum().map_err(|error| error.to_string()),
    }
}

/// Visits the valid batches in `range`, of which the first has offset `expected`.
pub fn scan(
    file: &dyn File,
    range: Range<u64>,
    mut expected: Offset,
    mut visit: impl FnMut(&Batch<'_>),
) -> io::Result<Result<(), Invalid>> {
    let (mut position, mut needed) = (range.start, HEADER_BYTES as u64);
    let end = range.end.min(file.size()?);
    while position < range.end {
        if position + needed > end {
            return Ok(Err(Invalid::new(position, BatchError::Truncated)));
        }
        let window = file.view(position..end.min(position + needed.max(WINDOW_BYTES)), Wait::Allowed)?;
        let start = position;
        for batch in Batch::all(&window) {
            let checked = match batch {
                Err(BatchError::Truncated) => break,
                Err(error) => Err(error.to_string()),
                Ok(batch) => check_batch(&batch, expected).map(|()| batch),
            };
            match checked {
                Err(cause) => return Ok(Err(Invalid { position, cause })),
                Ok(batch) => {
                    visit(&batch);
                    (position, expected) = (position + batch.header.size() as u64, batch.header.next_offset());
                }
            }
        }
        needed = Header::parse(&window[(position - start) as usize..]).map_or(HEADER_BYTES, |next| next.size()) as u64;
    }
    Ok(Ok(()))
}

/// Checks the first `size` bytes of a segment, and returns what they add up to.
pub fn verify(files: &Arc<SegmentFiles>, size: u64, index_interval_bytes: u64) -> Result<Summary, ReadError> {
    let mut summary = Summary::empty(files.base_offset, index_interval_bytes);
    // Not through the cache, which would keep all of it mapped.
    let file = match files.open_apart(Part::Log, Open::Existing) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(Invalid::new(0, "the file is missing").damage(files))?
        }
        other => other?,
    };
    scan(&*file, 0..size, files.base_offset, |batch| summary.observe(&batch.header))?
        .map_err(|invalid| invalid.damage(files))?;
    Ok(summary)
}

/// Makes sure, once, that the index files hold what `summary` says, and rebuilds them from the first
/// `log_bytes` of the log if they do not.
pub fn check_indexes(
    files: &Arc<SegmentFiles>,
    summary: &Summary,
    log_bytes: u64,
    wait: Wait,
) -> Result<(), ReadError> {
    if files.indexes_checked.load(Ordering::Acquire) {
        return Ok(());
    }
    if wait == Wait::Never {
        return Err(ReadError::WouldBlock);
    }
    let index_of = |summary: &Summary, part| -> Index {
        if part == Part::Index { summary.indexes.offsets.clone() } else { summary.indexes.times.clone() }
    };
    let mut rebuilt = None;
    for part in [Part::Index, Part::TimeIndex] {
        let expected = index_of(summary, part).written;
        let file = files.open(part, Open::Create)?;
        if file.size()? >= expected.bytes && Written::of(&file.view(0..expected.bytes, wait)?) == expected {
            continue;
        }
        let rebuilt = match &rebuilt {
            Some(rebuilt) => rebuilt,
            None => rebuilt.insert(verify(files, log_bytes, summary.indexes.interval_bytes)?),
        };
        // Appends add only later entries, so this prefix can be rewritten beside them.
        let index = index_of(rebuilt, part);
        let entries = index.pending().get(..expected.bytes as usize).filter(|entries| Written::of(entries) == expected);
        let entries =
            entries.ok_or_else(|| Invalid::new(0, "its batches are not those that were written").damage(files))?;
        file.write_at(0, &[entries])?;
        tracing::warn!("rebuilt {}, which was missing or damaged", files.path(part).display());
    }
    files.indexes_checked.store(true, Ordering::Release);
    Ok(())
}
