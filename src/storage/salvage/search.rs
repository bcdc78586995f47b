//! Finds the intact batches of a damaged segment.
//!
//! No checksum covers a batch's offset, and a record may itself hold a batch. So a batch that lies after damage counts
//! only if its offsets fit among the others.

use std::io;
use std::ops::Range;

use crate::disk::{File, Wait};
use crate::record::{Batch, HEADER_BYTES, Header};
use crate::storage::scan;
use crate::types::{Offset, Timestamp};

const WINDOW_BYTES: u64 = 1 << 20;

/// Intact batches that follow each other.
#[derive(Clone, Debug)]
pub struct Run {
    pub bytes: Range<u64>,
    pub offsets: Range<Offset>,
    /// The times of its first and last batches that have any.
    pub times: Option<(Timestamp, Timestamp)>,
}

impl Run {
    /// As long as it can be without passing `limit`. It may be empty.
    fn at(file: &dyn File, position: u64, offset: Offset, limit: Offset) -> io::Result<Run> {
        let mut run = Run { bytes: position..position, offsets: offset..offset, times: None };
        let mut fits = true;
        let _ = scan::scan(file, position..file.size()?, offset, |Batch { header, .. }| {
            fits &= header.last_offset_delta() >= 0 && header.next_offset() <= limit;
            if fits {
                (run.bytes.end, run.offsets.end) = (run.bytes.end + header.size() as u64, header.next_offset());
                let time = Some(header.max_timestamp()).filter(|time| time.0 >= 0);
                run.times = time.map(|time| (run.times.map_or(time, |(first, _)| first), time)).or(run.times);
            }
        })?;
        Ok(run)
    }

    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// Fails if the file has changed since the run was found.
    pub fn each_batch(&self, file: &dyn File, mut visit: impl FnMut(&Batch<'_>) -> io::Result<()>) -> io::Result<()> {
        let mut result = Ok(());
        let scanned = scan::scan(file, self.bytes.clone(), self.offsets.start, |batch| {
            if result.is_ok() {
                result = visit(batch);
            }
        })?;
        result?;
        scanned.map_err(|invalid| io::Error::other(format!("a segment reads differently each time: {}", invalid.cause)))
    }
}

/// The header at `position`, if it starts at `offset` and has as many records as offsets. One damaged field cannot
/// leave it so, unless that is its length or does not matter here.
fn credible_header(file: &dyn File, position: u64, offset: Offset) -> io::Result<Option<Header>> {
    let end = position + HEADER_BYTES as u64;
    let bytes = (end <= file.size()?).then(|| file.view(position..end, Wait::Allowed)).transpose()?;
    let header = bytes.and_then(|bytes| Header::parse(&bytes).ok()).filter(|it| it.base_offset() == offset);
    Ok(header
        .filter(|it| it.last_offset_delta() >= 0 && it.record_count().checked_sub(1) == Some(it.last_offset_delta())))
}

/// The headers of damaged batches, if they account for exactly these bytes.
pub fn headers_of(file: &dyn File, bytes: Range<u64>, mut offset: Offset) -> io::Result<Option<Vec<Header>>> {
    let (mut position, mut headers) = (bytes.start, Vec::new());
    while position < bytes.end {
        let Some(header) = credible_header(file, position, offset)? else { return Ok(None) };
        (position, offset) = (position + header.size() as u64, header.next_offset());
        headers.push(header);
    }
    Ok((position == bytes.end).then_some(headers))
}

/// The runs of a segment that holds at most these offsets, in order. The first starts the file, and may be empty.
pub fn runs(file: &dyn File, offsets: Range<Offset>, is_plausible: impl Fn(&Header) -> bool) -> io::Result<Vec<Run>> {
    let mut last = Run::at(file, 0, offsets.start, offsets.end)?;
    let (mut runs, unaccounted) = (vec![last.clone()], last.offsets.end..offsets.end);
    while let Some(run) = next_run(file, &last, &unaccounted, &is_plausible)? {
        // Of runs that claim the same offsets, the longer is believed.
        let agreeing = runs.partition_point(|earlier| earlier.offsets.end <= run.offsets.start);
        if runs[agreeing..].iter().map(Run::len).sum::<u64>() < run.len() {
            runs.truncate(agreeing);
            runs.push(run.clone());
        }
        last = run;
    }
    Ok(runs)
}

fn next_run(
    file: &dyn File,
    last: &Run,
    offsets: &Range<Offset>,
    is_plausible: impl Fn(&Header) -> bool,
) -> io::Result<Option<Run>> {
    // Stepping from header to header never looks inside a record.
    let (mut position, mut offset) = (last.bytes.end, last.offsets.end);
    while let Some(header) = credible_header(file, position, offset)? {
        (position, offset) = (position + header.size() as u64, header.next_offset());
        let run = Run::at(file, position, offset, offsets.end)?;
        if run.len() > 0 {
            return Ok(Some(run));
        }
    }
    let (damaged, size) = (last.offsets.end..offset, file.size()?);
    for start in (last.bytes.end + 1..size).step_by(WINDOW_BYTES as usize) {
        let window = file.view(start..size.min(start + WINDOW_BYTES + HEADER_BYTES as u64 - 1), Wait::Allowed)?;
        for (position, bytes) in (start..).zip(window.windows(HEADER_BYTES)) {
            let Ok(header) = Header::parse(bytes) else { continue };
            let offset = header.base_offset();
            if offsets.contains(&offset) && !damaged.contains(&offset) && is_plausible(&header) {
                let run = Run::at(file, position, offset, offsets.end)?;
                if run.len() > 0 {
                    return Ok(Some(run));
                }
            }
        }
    }
    Ok(None)
}
