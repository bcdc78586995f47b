//! The checksummed, versioned frame that all of Ottla's own files are made of.
//!
//! A file is a run of frames that share a stream id, so leftovers in a recycled file are not taken for its
//! contents. Each frame also says how much of the file was durable when it was written. That tells a torn
//! write, which is cut, from damage to synced bytes, which never is.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use crate::checksum;

pub const HEADER_BYTES: usize = 28;
const CRC_AT: usize = HEADER_BYTES - 4;

/// Why one of Ottla's own files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{path} is damaged at byte {position}; restore the data directory from a backup")]
    Damaged { path: PathBuf, position: u64 },
    #[error(
        "{path} is damaged: it ends at byte {size}, but had at least {least} bytes; restore the data directory from a backup"
    )]
    CutShort { path: PathBuf, size: u64, least: u64 },
    #[error("{0} is missing; restore the data directory from a backup")]
    Missing(PathBuf),
    #[error("{0}; restore the data directory from a backup")]
    Inconsistent(String),
    #[error("{path} has format version {found}, and this release reads up to {known}; run a newer Ottla")]
    TooNew { path: PathBuf, found: u16, known: u16 },
}

/// The frames of one file.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub id: u64,
    /// The payloads' format: the version written, and the newest read.
    pub version: u16,
}

/// The intact frames at the start of a file.
#[derive(Debug, Default)]
pub struct Frames {
    /// Each payload, with its frame's position.
    pub payloads: Vec<(u64, Bytes)>,
    pub end: u64,
    /// The size that a frame at `end` claims, which is not intact. Without one, 0.
    pub torn_bytes: u64,
    /// That of the last frame.
    pub version: u16,
}

struct Frame {
    synced_bytes: u64,
    version: u16,
    /// If the frame is intact.
    payload: Option<Bytes>,
    size: usize,
}

impl Stream {
    /// The header for a frame that holds `payload` and is followed by `padding` unused bytes.
    pub fn header(self, payload: &[u8], padding: u16, synced_bytes: u64) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let mut fields = &mut header[..];
        fields.put_u64(self.id);
        fields.put_u16(self.version);
        fields.put_u16(padding);
        fields.put_u32(u32::try_from(payload.len()).expect("payloads are bounded far below 4 GiB"));
        fields.put_u64(synced_bytes);
        let crc = checksum(&header, payload);
        header[CRC_AT..].copy_from_slice(&crc.to_be_bytes());
        header
    }

    /// Reads frames until one is torn or belongs to another stream.
    pub fn read(self, path: &Path, file: &Bytes) -> Result<Frames, FileError> {
        let mut frames = Frames::default();
        while let Some(frame) = self.frame_at(file, frames.end as usize) {
            let Some(payload) = frame.payload else {
                frames.torn_bytes = frame.size as u64;
                break;
            };
            if frame.version > self.version {
                return Err(FileError::TooNew { path: path.to_owned(), found: frame.version, known: self.version });
            }
            frames.payloads.push((frames.end, payload));
            (frames.end, frames.version) = (frames.end + frame.size as u64, frame.version);
        }
        let end = file.len().min(frames.end as usize);
        let id = self.id.to_be_bytes();
        let mut later = memchr::memmem::find_iter(&file[end..], &id).filter_map(|at| self.frame_at(file, end + at));
        if later.any(|frame| frame.payload.is_some() && frame.synced_bytes > frames.end) {
            return Err(FileError::Damaged { path: path.to_owned(), position: frames.end });
        }
        Ok(frames)
    }

    fn frame_at(self, file: &Bytes, position: usize) -> Option<Frame> {
        let header: &[u8; HEADER_BYTES] = file.get(position..)?.first_chunk()?;
        let mut fields = &header[..];
        if fields.get_u64() != self.id {
            return None;
        }
        let (version, padding, len) = (fields.get_u16(), fields.get_u16() as usize, fields.get_u32() as usize);
        let (synced_bytes, crc) = (fields.get_u64(), fields.get_u32());
        let payload = file[position + HEADER_BYTES..].get(..len).filter(|payload| checksum(header, payload) == crc);
        let payload = payload.map(|payload| file.slice_ref(payload));
        Some(Frame { synced_bytes, version, payload, size: HEADER_BYTES + len + padding })
    }
}

fn checksum(header: &[u8; HEADER_BYTES], payload: &[u8]) -> u32 {
    checksum::extend(checksum::crc32c(&header[..CRC_AT]), payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: Stream = Stream { id: 0x0123_4567_89ab_cdef, version: 1 };
    const FRAME_BYTES: usize = HEADER_BYTES + 3;

    fn file(stream: Stream, synced: [usize; 3]) -> Vec<u8> {
        let frames = [b"one", b"two", b"six"].into_iter().zip(synced);
        frames.flat_map(|(payload, synced)| [&stream.header(payload, 0, synced as u64)[..], payload].concat()).collect()
    }

    fn read(bytes: Vec<u8>) -> Result<usize, FileError> {
        STREAM.read(Path::new("f"), &bytes.into()).map(|frames| frames.payloads.len())
    }

    #[test]
    fn a_bad_frame_is_damage_only_if_a_later_one_saw_it_synced() {
        for byte in FRAME_BYTES..2 * FRAME_BYTES {
            let flipped = |mut bytes: Vec<u8>| {
                bytes[byte] ^= 1;
                read(bytes)
            };
            assert_eq!(flipped(file(STREAM, [0, FRAME_BYTES, FRAME_BYTES])).unwrap(), 1);
            let damaged = flipped(file(STREAM, [0, FRAME_BYTES, 2 * FRAME_BYTES]));
            assert!(matches!(damaged, Err(FileError::Damaged { position, .. }) if position == FRAME_BYTES as u64));
        }
    }

    #[test]
    fn other_streams_are_ignored_and_newer_versions_refused() {
        assert_eq!(read(file(Stream { id: 9, ..STREAM }, [0; 3])).unwrap(), 0);
        assert!(matches!(read(file(Stream { version: 2, ..STREAM }, [0; 3])), Err(FileError::TooNew { found: 2, .. })));
    }
}
