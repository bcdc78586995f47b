//! Tells a file of frames that has been cut short from one that a crash has ended.
//!
//! Such a file is made longer, durably, before a write would come near its end. So whatever a crash leaves of the last
//! frame, there is room for another header behind it.

use std::io;
use std::path::Path;

use super::frame::{FileError, Frames, HEADER_BYTES};
use super::interface::{BLOCK_BYTES, File};

/// The size for a file whose frames reach `end`. It grows by a quarter, so that few writes wait for that.
pub fn size_for(end: u64) -> u64 {
    (end + end / 4 + HEADER_BYTES as u64).next_multiple_of(BLOCK_BYTES as u64)
}

/// Comes before each write that reaches `end`. `size` is the file's durable size.
pub fn make(file: &dyn File, size: &mut u64, end: u64) -> io::Result<()> {
    if end + HEADER_BYTES as u64 > *size {
        file.truncate(size_for(end))?;
        file.sync()?;
        *size = size_for(end);
    }
    Ok(())
}

/// For a file of `size` bytes that was written this way.
pub fn check(path: &Path, size: u64, frames: &Frames) -> Result<(), FileError> {
    let least = frames.end + frames.torn_bytes + HEADER_BYTES as u64;
    if size < least {
        return Err(FileError::CutShort { path: path.to_owned(), size, least });
    }
    if frames.torn_bytes > 0 {
        tracing::warn!("dropped a torn write of {} bytes at byte {} of {path:?}", frames.torn_bytes, frames.end);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::frame::Stream;
    use crate::disk::{Disk, MemoryDisk, Open};

    const STREAM: Stream = Stream { id: 0x0123_4567_89ab_cdef, version: 1 };
    /// With their headers, the first two end just where a block does.
    const PAYLOADS: [usize; 4] = [1000, 3040, 10, 9000];
    const PATH: &str = "/frames";

    /// Returns how many frames were synced before the disk failed.
    fn write(disk: &MemoryDisk, steps: u64) -> usize {
        let (file, mut size, mut end) = (disk.open(PATH.as_ref(), Open::Create).unwrap(), 0, 0);
        make(&*file, &mut size, 0).and_then(|()| disk.sync(&["/".into()])).unwrap();
        disk.fail_after(steps);
        let mut append = |payload: &[u8]| {
            let start = end;
            end += (HEADER_BYTES + payload.len()) as u64;
            make(&*file, &mut size, end)?;
            file.write_at(start, &[&STREAM.header(payload, 0, start), payload])?;
            file.sync()
        };
        PAYLOADS.into_iter().take_while(|len| append(&vec![7; *len]).is_ok()).count()
    }

    fn read(file: &bytes::Bytes) -> Result<usize, FileError> {
        let frames = STREAM.read(PATH.as_ref(), file)?;
        check(PATH.as_ref(), file.len() as u64, &frames).map(|()| frames.payloads.len())
    }

    #[test]
    fn no_power_cut_looks_like_a_cut_file() {
        for (steps, seed) in (0..20).flat_map(|steps| (0..30).map(move |seed| (steps, seed))) {
            let disk = MemoryDisk::default();
            let synced = write(&disk, steps);
            assert!(read(&disk.after_power_cut(seed).read(PATH.as_ref()).unwrap().unwrap()).unwrap() >= synced);
        }
    }

    #[test]
    fn a_cut_at_any_byte_is_named_or_costs_nothing() {
        let disk = MemoryDisk::default();
        assert_eq!(write(&disk, u64::MAX), PAYLOADS.len());
        let file = disk.read(PATH.as_ref()).unwrap().unwrap();
        for size in 0..=file.len() {
            match read(&file.slice(..size)) {
                Ok(frames) => assert_eq!(frames, PAYLOADS.len(), "cut at {size}"),
                Err(FileError::CutShort { .. }) => {
                    let extended = [&file[..size], &[0; 10_000]].concat();
                    assert!(size < file.len() && read(&extended.into()).is_ok(), "zeros accept the loss at {size}");
                }
                Err(other) => panic!("cut at {size}: {other}"),
            }
        }
    }
}
