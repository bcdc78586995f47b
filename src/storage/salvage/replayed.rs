//! A segment as it will be once the journal is replayed, without a write.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{File, Wait};
use crate::storage::journal::Entry;

pub struct Replayed {
    /// With its size. `None` if it is missing.
    file: Option<(Arc<dyn File>, u64)>,
    /// Each batch's position and bytes, in order.
    journaled: Vec<(u64, Bytes)>,
}

impl Replayed {
    pub fn new<'a>(file: Option<Arc<dyn File>>, entries: impl Iterator<Item = &'a Entry>) -> io::Result<Replayed> {
        let file = file.map(|file| file.size().map(|size| (file, size))).transpose()?;
        let journaled = entries.filter_map(|entry| Some((entry.place.position, entry.bytes.clone()?))).collect();
        Ok(Replayed { file, journaled })
    }

    /// The file itself, with its size.
    pub fn original(&self) -> Option<(&dyn File, u64)> {
        self.file.as_ref().map(|(file, size)| (&**file, *size))
    }
}

fn end_of((position, bytes): &(u64, Bytes)) -> u64 {
    position + bytes.len() as u64
}

impl File for Replayed {
    fn size(&self) -> io::Result<u64> {
        Ok(self.original().map(|(_, size)| size).max(self.journaled.last().map(end_of)).unwrap_or(0))
    }

    fn view(&self, range: Range<u64>, wait: Wait) -> io::Result<Bytes> {
        let stored = match self.original() {
            Some((file, size)) if range.start < size => file.view(range.start..range.end.min(size), wait)?,
            _ => Bytes::new(),
        };
        let later = &self.journaled[self.journaled.partition_point(|batch| end_of(batch) <= range.start)..];
        let mut batches = later.iter().take_while(|(position, _)| *position < range.end).peekable();
        let len = (range.end - range.start) as usize;
        if batches.peek().is_none() && stored.len() == len {
            return Ok(stored);
        }
        let mut bytes = stored.to_vec();
        bytes.resize(len, 0);
        for (position, batch) in batches {
            let from = batch.get(range.start.saturating_sub(*position) as usize..).unwrap_or_default();
            let to = &mut bytes[position.saturating_sub(range.start) as usize..];
            let len = from.len().min(to.len());
            to[..len].copy_from_slice(&from[..len]);
        }
        Ok(bytes.into())
    }

    fn write_at(&self, _: u64, _: &[&[u8]]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
