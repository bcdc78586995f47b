//! The journal's files and entries.
//!
//! Two files take turns, one generation each; a checkpoint starts the next. One commit is one frame, whose
//! stream id is the generation. Generations start at a random number, so that no record's bytes left in a
//! recycled file can pose as a frame.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::checkpoint::Place;
use super::options::Durability;
use crate::disk::frame::{self, FileError, Stream};
use crate::disk::{BLOCK_BYTES, Disk, File, Open, room};
use crate::record::ValidBatch;
use crate::types::{Offset, PartitionId, TopicId, random_uuid};

const VERSION: u16 = 1;
static ZEROS: [u8; 256 << 10] = [0; 256 << 10];

pub fn path(root: &Path, generation: u64) -> PathBuf {
    root.join(format!("ottla.journal.{}", generation % 2))
}

/// Says that a batch belongs at `place`. Without `bytes`, its segment was synced instead.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    pub size: u32,
    pub bytes: Option<Bytes>,
}

impl Entry {
    pub fn end(&self) -> Place {
        Place { position: self.place.position + u64::from(self.size), ..self.place }
    }

    pub fn encode(out: &mut Vec<u8>, id: PartitionId, place: Place, batch: &ValidBatch, with_bytes: bool) {
        out.put_slice(id.topic.0.as_bytes());
        out.put_i32(id.index);
        out.put_i64(place.segment.0);
        out.put_u32(place.position as u32);
        out.put_u32(batch.header.size() as u32);
        out.put_u8(with_bytes.into());
        if with_bytes {
            out.put_slice(batch.header.as_bytes());
            out.put_slice(&batch.body);
        }
    }

    fn decode(input: &mut Bytes) -> Option<(PartitionId, Entry)> {
        let id = PartitionId {
            topic: TopicId(Uuid::from_u128(input.try_get_u128().ok()?)),
            index: input.try_get_i32().ok()?,
        };
        let place = Place { segment: Offset(input.try_get_i64().ok()?), position: input.try_get_u32().ok()?.into() };
        let size = input.try_get_u32().ok()?;
        let bytes = match input.try_get_u8().ok()? {
            0 => None,
            _ if input.len() < size as usize => return None,
            _ => Some(input.split_to(size as usize)),
        };
        Some((id, Entry { place, size, bytes }))
    }
}

/// Visits the entries of `generation` and of the one that an unfinished checkpoint may have begun.
pub fn replay(
    disk: &dyn Disk,
    root: &Path,
    generation: u64,
    has_room: bool,
    mut visit: impl FnMut(PartitionId, Entry),
) -> Result<(), FileError> {
    for generation in [generation, generation.wrapping_add(1)] {
        let path = path(root, generation);
        let file = disk.read(&path)?.ok_or_else(|| FileError::Missing(path.clone()))?;
        let frames = Stream { id: generation, version: VERSION }.read(&path, &file)?;
        if has_room {
            room::check(&path, file.len() as u64, &frames)?;
        }
        for (position, mut payload) in frames.payloads {
            while !payload.is_empty() {
                let (id, entry) =
                    Entry::decode(&mut payload).ok_or_else(|| FileError::Damaged { path: path.clone(), position })?;
                visit(id, entry);
            }
        }
    }
    Ok(())
}

struct JournalFile {
    file: Arc<dyn File>,
    size: u64,
    /// How much of it has blocks.
    filled: u64,
}

pub struct Journal {
    durability: Durability,
    files: [JournalFile; 2],
    generation: u64,
    position: u64,
}

impl Journal {
    /// Opens the files for a new generation, which must not be written before a checkpoint names it.
    pub fn open(disk: &dyn Disk, root: &Path, durability: Durability) -> io::Result<Journal> {
        let open = |turn| {
            let mode = if durability == Durability::Disk { Open::Uncached } else { Open::Create };
            let file = disk.open(&path(root, turn), mode)?;
            let filled = file.size()?;
            let mut size = filled;
            if durability == Durability::Disk {
                // A killed process may have left its size unsynced.
                if size > 0 {
                    file.sync()?
                }
                room::make(&*file, &mut size, 0)?;
            }
            Ok::<_, io::Error>(JournalFile { file, size, filled })
        };
        let files = [open(0)?, open(1)?];
        disk.sync(&[root.to_owned()])?;
        Ok(Journal { durability, files, generation: random_uuid().as_u64_pair().1, position: 0 })
    }

    /// Moves to the other file, whose generation the last checkpoint has made obsolete.
    pub fn next_generation(&mut self) -> u64 {
        self.generation = self.generation.wrapping_add(1);
        self.position = 0;
        self.generation
    }

    /// Commits `entries`, and returns how many bytes that took besides them.
    pub fn commit(&mut self, entries: &[u8]) -> io::Result<usize> {
        let stream = Stream { id: self.generation, version: VERSION };
        let JournalFile { file, size, filled } = &mut self.files[(self.generation % 2) as usize];
        let len = frame::HEADER_BYTES + entries.len();
        if self.durability == Durability::PageCache {
            file.write_at(self.position, &[&stream.header(entries, 0, 0), entries])?;
            self.position += len as u64;
            return Ok(frame::HEADER_BYTES);
        }
        // A frame has its blocks to itself, so a torn write cannot harm an earlier commit.
        let padding = len.next_multiple_of(BLOCK_BYTES) - len;
        let end = self.position + (len + padding) as u64;
        // Overwriting syncs faster than growing, so the file is filled ahead of small commits.
        let growth = if end > *filled && len < ZEROS.len() / 4 { ZEROS.len() } else { 0 };
        let header = stream.header(entries, padding as u16, self.position);
        room::make(&**file, size, end + growth as u64)?;
        file.write_at(self.position, &[&header, entries, &ZEROS[..padding], &ZEROS[..growth]])?;
        file.sync()?;
        *filled = (*filled).max(end + growth as u64);
        self.position = end;
        Ok(frame::HEADER_BYTES + padding)
    }
}
