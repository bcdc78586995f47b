//! A file that holds one value and is replaced atomically.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{FileError, HEADER_BYTES, Stream};
use super::interface::{Disk, Open};

/// Replaces `path` with `parts`, durably: a crash leaves the old contents or the new.
pub fn replace(disk: &dyn Disk, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let file = disk.open(&temporary, Open::Create)?;
    file.truncate(0)?;
    file.write_at(0, parts)?;
    file.sync()?;
    disk.rename(&temporary, path)?;
    disk.sync(path.parent().map(Path::to_owned).as_slice())
}

/// The whole of a file that holds `value`.
pub fn encode<T: Serialize>(stream: Stream, value: &T) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(value, vec![0; HEADER_BYTES]).map_err(io::Error::other)?;
    let (header, payload) = bytes.split_at_mut(HEADER_BYTES);
    header.copy_from_slice(&stream.header(payload, 0, 0));
    Ok(bytes)
}

pub fn save<T: Serialize>(disk: &dyn Disk, path: &Path, stream: Stream, value: &T) -> io::Result<()> {
    replace(disk, path, &[&encode(stream, value)?])
}

/// Returns `None` if the file does not exist.
pub fn load<T: DeserializeOwned>(disk: &dyn Disk, path: &Path, stream: Stream) -> Result<Option<T>, FileError> {
    load_with(disk, path, stream, |_, payload| postcard::from_bytes(payload))
}

/// Like [`load`], for a file whose reading depends on its version.
pub fn load_with<T>(
    disk: &dyn Disk,
    path: &Path,
    stream: Stream,
    decode: impl FnOnce(u16, &[u8]) -> postcard::Result<T>,
) -> Result<Option<T>, FileError> {
    let Some(bytes) = disk.read(path)? else { return Ok(None) };
    let frames = stream.read(path, &bytes)?;
    let value = frames.payloads.first().and_then(|(_, payload)| decode(frames.version, payload).ok());
    value.map(Some).ok_or_else(|| FileError::Damaged { path: path.to_owned(), position: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MemoryDisk;

    #[test]
    fn a_power_cut_at_any_step_leaves_the_old_value_or_the_new() {
        let (path, stream) = (Path::new("/state"), Stream { id: 1, version: 1 });
        for (steps, seed) in (0..10).flat_map(|steps| (0..30).map(move |seed| (steps, seed))) {
            let disk = MemoryDisk::default();
            save(&disk, path, stream, &"old").unwrap();
            disk.fail_after(steps);
            let saved = save(&disk, path, stream, &"new").is_ok();
            let found: String = load(&disk.after_power_cut(seed), path, stream).unwrap().unwrap();
            assert!(found == "new" || (found == "old" && !saved), "found {found} after {steps} steps, seed {seed}");
        }
    }
}
