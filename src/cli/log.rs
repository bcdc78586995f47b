//! `ottla log`: segment files, read as they lie. Kafka's have the same format.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::output::{Output, Problems, Result, progress, time};
use crate::inspect::RecordView;
use crate::record::{Batch, HEADER_BYTES, Header, Marker};
use crate::types::Offset;

pub const EXAMPLES: &str = "\
A running node keeps its last half second in its journal, and a crashed one adds that to the segments at its next start.

Examples:
  ottla log dump ottla-data/orders-0 --records
  ottla log verify ottla-data";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each batch of a segment, or of the segments in a directory
    Dump {
        path: PathBuf,
        /// Show each record too
        #[arg(long)]
        records: bool,
    },
    /// Check the checksum, records and offsets of each batch in a segment, a partition or a data directory
    Verify { path: PathBuf },
}

/// In order. A data directory has them two levels down.
fn segments(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let unreadable = |cause| format!("cannot read {path:?}: {cause}");
    if !fs::metadata(path).map_err(unreadable)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|all| all.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
    let (mut entries, mut found) = (entries.map_err(unreadable)?, Vec::new());
    entries.sort();
    let is_segment =
        |it: &Path| it.extension().is_some_and(|it| it == "log") && it.file_stem().is_some_and(|it| it.len() == 20);
    for entry in entries.iter().filter(|it| if it.is_dir() { depth < 2 } else { is_segment(it) }) {
        found.extend(segments(entry, depth + 1)?);
    }
    Ok(found)
}

/// Visits each sound batch with its position. Returns the first that is not, with what is wrong.
fn walk(
    path: &Path,
    next: &mut Offset,
    mut visit: impl FnMut(u64, &Batch<'_>) -> io::Result<()>,
) -> Result<Option<(u64, String)>> {
    let file = File::open(path).map_err(|cause| format!("cannot read {path:?}: {cause}"))?;
    let (mut file, mut bytes, mut position) = (BufReader::with_capacity(1 << 20, file), Vec::new(), 0);
    loop {
        bytes.clear();
        if file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(None);
        }
        file.by_ref()
            .take(Header::parse(&bytes).map_or(0, |it| it.size().saturating_sub(HEADER_BYTES)) as u64)
            .read_to_end(&mut bytes)?;
        let checked = Batch::parse(&bytes).and_then(|batch| {
            batch.verify_checksum()?;
            (batch.header.record_count() > 0)
                .then(|| batch.for_each_record(&mut { usize::MAX }, |_, _| Ok(())))
                .transpose()?;
            Ok(batch)
        });
        match checked {
            Err(error) => return Ok(Some((position, error.to_string()))),
            Ok(batch) if batch.header.base_offset() < *next => {
                return Ok(Some((
                    position,
                    format!("the batch starts at offset {}, before {next}", batch.header.base_offset()),
                )));
            }
            Ok(batch) => visit(position, &batch).map(|()| *next = batch.header.next_offset())?,
        }
        position += bytes.len() as u64;
    }
}

fn dump(position: u64, batch: &Batch<'_>, with_records: bool, out: &mut Output) -> io::Result<()> {
    let (header, mut records) = (&batch.header, Vec::new());
    let marker = Marker::of(header, batch.body()).map(|it| if it.commits { "commit" } else { "abort" });
    if with_records && !header.is_control() {
        let _ = batch.for_each_record(&mut { usize::MAX }, |_, record| {
            records.push(RecordView::new(-1, &record, usize::MAX));
            Ok(())
        });
    }
    let (first, last, count, epoch) =
        (header.base_offset(), header.last_offset(), header.record_count(), header.leader_epoch());
    let (codec, producer) =
        (header.codec().map(|it| format!("{it:?}").to_lowercase()).unwrap_or_default(), header.producer());
    if out.is_json {
        return out.json(&json!({
            "position": position, "first_offset": first, "last_offset": last, "count": count, "bytes": header.size(),
            "leader_epoch": epoch, "timestamp": header.max_timestamp(), "codec": codec, "producer": producer,
            "transactional": header.is_transactional(), "marker": marker, "records": with_records.then_some(records),
        }));
    }
    let producer = producer.map(|it| format!(", producer {}/{}", it.id, it.epoch)).unwrap_or_default();
    let kind =
        marker.or(header.is_transactional().then_some("transactional")).map(|it| format!(", {it}")).unwrap_or_default();
    let (bytes, when) = (header.size(), time(header.max_timestamp().0));
    out.line(format_args!("offsets {first}-{last} at byte {position}: {count} record(s), {bytes} bytes, {codec}, epoch {epoch}, {when}{producer}{kind}"))?;
    records
        .iter()
        .try_for_each(|it| out.line(format_args!("  {} key {} value {}", it.offset, json!(it.key), json!(it.value))))
}

pub fn run(command: Command, out: &mut Output) -> Result {
    let (Command::Dump { path, .. } | Command::Verify { path }) = &command;
    let (files, mut problems, mut batches) = (segments(path, 0)?, Vec::new(), 0u64);
    if files.is_empty() {
        return Err(format!("{path:?} holds no segment").into());
    }
    let total = files.iter().filter_map(|it| fs::metadata(it).ok()).map(|it| it.len()).sum();
    let bar = if let Command::Verify { .. } = command {
        progress("verifying", total)
    } else {
        indicatif::ProgressBar::hidden()
    };
    for partition in files.chunk_by(|a, b| a.parent() == b.parent()) {
        let mut next = Offset(0);
        for file in partition {
            let damage = walk(file, &mut next, |position, batch| {
                batches += 1;
                bar.inc(batch.header.size() as u64);
                if let Command::Dump { records, .. } = command { dump(position, batch, records, out) } else { Ok(()) }
            });
            problems.extend(damage?.map(|(position, problem)| (file.display().to_string(), position, problem)));
        }
    }
    bar.finish_and_clear();
    if matches!(command, Command::Verify { .. }) || !problems.is_empty() {
        let listed = Vec::from_iter(
            problems
                .iter()
                .map(|(file, position, problem)| json!({ "file": file, "position": position, "problem": problem })),
        );
        out.report(&json!({ "segments": files.len(), "batches": batches, "problems": listed }), |out| {
            problems.iter().try_for_each(|(file, position, problem)| {
                out.line(format_args!("{file} is damaged at byte {position}: {problem}"))
            })?;
            out.line(format_args!("{batches} sound batch(es) in {} segment(s)", files.len()))
        })?;
    }
    if problems.is_empty() { Ok(()) } else { Err(Problems.into()) }
}
