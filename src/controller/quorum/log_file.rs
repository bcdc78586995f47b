//! The file under Raft's log. A task of its own writes it, in order, so that a slow disk never holds Raft up.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::stored;
use crate::disk::frame::Stream;
use crate::disk::{Disk, File, Open, room, state_file};
use crate::task::blocking;

pub const STREAM: Stream = Stream { id: u64::from_be_bytes(*b"OttlaLog"), version: stored::VERSION };
/// From this version on, it is written as `disk::room` says.
pub const HAS_ROOM_SINCE: u16 = 3;

pub enum Job {
    Append {
        payload: Vec<u8>,
        sync: bool,
    },
    /// Replaces all that the file holds.
    Rewrite(Vec<u8>),
    /// Does nothing, and ends the writing.
    Close,
}

pub type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub struct LogFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    size: u64,
    /// Where the frames end, and how far they are durable.
    end: u64,
    synced: u64,
}

/// A whole file that holds `payload`, and where its frames end.
pub fn framed(payload: &[u8]) -> (Vec<u8>, u64) {
    let header = STREAM.header(payload, 0, 0);
    let trailer = STREAM.header(&[], 0, (header.len() + payload.len()) as u64);
    let mut bytes = [&header, payload, &trailer].concat();
    let end = bytes.len() as u64;
    bytes.resize(room::size_for(end) as usize, 0);
    (bytes, end)
}

impl LogFile {
    pub fn create(disk: Arc<dyn Disk>, path: PathBuf, payload: &[u8]) -> io::Result<LogFile> {
        let (bytes, end) = framed(payload);
        state_file::replace(&*disk, &path, &[&bytes])?;
        let (file, size) = (disk.open(&path, Open::Existing)?, bytes.len() as u64);
        Ok(LogFile { disk, path, file, size, end, synced: end })
    }

    fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let header = STREAM.header(payload, 0, self.synced);
        let end = self.end + (header.len() + payload.len()) as u64;
        room::make(&*self.file, &mut self.size, end)?;
        self.file.write_at(self.end, &[&header, payload]).map(|()| self.end = end)
    }

    fn perform(mut self, jobs: Vec<Job>) -> io::Result<LogFile> {
        let mut must_sync = false;
        for job in jobs {
            match job {
                Job::Append { payload, sync } => self.append(&payload).map(|()| must_sync |= sync)?,
                Job::Rewrite(payload) => self = LogFile::create(self.disk, self.path, &payload)?,
                Job::Close => break,
            }
        }
        if must_sync {
            self.file.sync()?;
            self.synced = self.end;
            // An empty frame follows each sync, so that damage to the last entry is not taken for a torn write.
            self.append(&[])?;
        }
        Ok(self)
    }

    /// After a failure nothing more is written, and every job fails.
    pub async fn keep_writing(self, mut queue: mpsc::UnboundedReceiver<(Job, Done)>) {
        let (mut file, mut batch) = (Ok(self), Vec::new());
        while queue.recv_many(&mut batch, 1024).await > 0 {
            let (jobs, waiting): (Vec<Job>, Vec<Done>) = batch.drain(..).unzip();
            let is_last = jobs.iter().any(|job| matches!(job, Job::Close));
            if let Ok(open) = file {
                file = blocking(move || open.perform(jobs)).await.map_err(|error| error.to_string());
            }
            if is_last {
                file = Err("the log is closed".to_owned());
            }
            waiting
                .into_iter()
                .for_each(|done| done(file.as_ref().map(drop).map_err(|cause| io::Error::other(cause.clone()))));
        }
    }
}
