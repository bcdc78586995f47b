//! Finds the intact batches of a damaged segment.
//!
//! No checksum covers a batch's offset, and a record may itself hold a batch. So a batch that lies after damage counts
//! only if its offsets fit among the others.

use std::collections::BTreeMap;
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
/// `is_plausible` judges a header at a position after the first damage.
pub fn runs(
    file: &dyn File,
    offsets: Range<Offset>,
    is_plausible: impl Fn(u64, &Header) -> bool,
) -> io::Result<Vec<Run>> {
    let first = Run::at(file, 0, offsets.start, offsets.end)?;
    let (unaccounted, mut found) = (first.offsets.end..offsets.end, Vec::new());
    while let Some(run) = next_run(file, found.last().unwrap_or(&first), &unaccounted, &is_plausible)? {
        found.push(run);
    }
    Ok([first].into_iter().chain(longest_chain(&found)).collect())
}

/// Of all choices of runs whose offsets rise, the one with the most bytes.
fn longest_chain(runs: &[Run]) -> impl Iterator<Item = Run> {
    // By the offset at which it ends: a chain's bytes and its last run. One that ends later is kept only if it is longer.
    let (mut chains, mut previous) = (BTreeMap::<Offset, (u64, usize)>::new(), Vec::new());
    for (index, run) in runs.iter().enumerate() {
        let longest_to = |end| chains.range(..=end).next_back().map(|(_, chain)| *chain);
        let (before, rival) = (longest_to(run.offsets.start), longest_to(run.offsets.end));
        let bytes = before.map_or(0, |(bytes, _)| bytes) + run.len();
        previous.push(before.map(|(_, last)| last));
        if rival.is_none_or(|(rivals, _)| rivals < bytes) {
            while let Some((&end, _)) = chains.range(run.offsets.end..).next().filter(|(_, later)| later.0 <= bytes) {
                chains.remove(&end);
            }
            chains.insert(run.offsets.end, (bytes, index));
        }
    }
    let last = chains.last_key_value().map(|(_, (_, last))| *last);
    Vec::from_iter(std::iter::successors(last, |index| previous[*index]))
        .into_iter()
        .rev()
        .map(|index| runs[index].clone())
}

fn next_run(
    file: &dyn File,
    last: &Run,
    offsets: &Range<Offset>,
    is_plausible: impl Fn(u64, &Header) -> bool,
) -> io::Result<Option<Run>> {
    // Stepping from header to header never looks inside a record.
    let (mut position, mut offset) = (last.bytes.end, last.offsets.end);
    while let Some(header) = credible_header(file, position, offset)?.filter(|it| is_plausible(position, it)) {
        (position, offset) = (position + header.size() as u64, header.next_offset());
        let run = Run::at(file, position, offset, offsets.end)?;
        if run.len() > 0 {
            return Ok(Some(run));
        }
    }
    let (damaged, size) = (last.offsets.end..offset, file.size()?);
    for start in (last.bytes.end..size).step_by(WINDOW_BYTES as usize) {
        let window = file.view(start..size.min(start + WINDOW_BYTES + HEADER_BYTES as u64 - 1), Wait::Allowed)?;
        for (position, bytes) in (start..).zip(window.windows(HEADER_BYTES)) {
            let Ok(header) = Header::parse(bytes) else { continue };
            let offset = header.base_offset();
            // Offsets are not skipped without bytes. A step back may show that `last` was the one with the wrong offset.
            let may_follow = !damaged.contains(&offset) && (position > last.bytes.end || offset < last.offsets.end);
            if may_follow && offsets.contains(&offset) && is_plausible(position, &header) {
                let run = Run::at(file, position, offset, offsets.end)?;
                if run.len() > 0 {
                    return Ok(Some(run));
                }
            }
        }
    }
    Ok(None)
}
