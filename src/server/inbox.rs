//! A connection's unread bytes. One read takes many small requests, or the rest of a large one.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::memory::OWN_BYTES;
use crate::api;
use crate::wire::{self, Framing, WireError};

const MIN_READ_BYTES: usize = 2 << 10;

pub struct Inbox {
    buffer: BytesMut,
    pub framing: Framing,
    /// Grows while reads fill it.
    read_bytes: usize,
}

/// The frame that is next.
#[derive(Clone, Copy)]
pub struct Head {
    pub size: usize,
    pub is_whole: bool,
    pub overlaps: bool,
    /// What it takes to receive it and to serve it.
    pub memory: usize,
}

impl Inbox {
    pub fn new(framing: Framing) -> Inbox {
        Inbox { buffer: BytesMut::new(), framing, read_bytes: MIN_READ_BYTES }
    }

    /// `None` until its size and its kind have arrived.
    pub fn head(&self) -> Result<Option<Head>, WireError> {
        let Some(size) = wire::frame_size(&self.buffer, self.framing)? else { return Ok(None) };
        let memory = match self.framing {
            Framing::Request(_) => wire::api_key_of(&self.buffer).map(|key| wire::memory_for(key, size)),
            // A stranger gets nothing from the node's pools.
            Framing::Anonymous(_) | Framing::Token(_) => Some(0),
        };
        // A token may look like any request.
        let overlaps = matches!(self.framing, Framing::Request(_)) && api::overlaps(&self.buffer);
        Ok(memory.map(|memory| Head { size, is_whole: self.buffer.len() >= size, overlaps, memory }))
    }

    /// It has used up the connection's own memory.
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= OWN_BYTES
    }

    pub fn is_overfull(&self) -> bool {
        self.buffer.len() > OWN_BYTES
    }

    pub fn take(&mut self, size: usize) -> Bytes {
        self.buffer.split_to(size).freeze()
    }

    /// Reads towards a frame of `size`, for which there is memory, or else within the connection's own. It is pending
    /// for ever once enough is waiting, since not reading is how a client is made to slow down. 0 is the stream's end.
    pub fn poll_read(
        &mut self,
        size: usize,
        stream: &mut (impl AsyncRead + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let missing = size.saturating_sub(self.buffer.len());
        // Reading little past a large frame leaves little to move when the buffer is reused.
        let is_large = size > OWN_BYTES && missing > 0;
        let wanted = match is_large {
            true => missing + MIN_READ_BYTES,
            false => self.read_bytes.max(missing).min(OWN_BYTES.saturating_sub(self.buffer.len())),
        };
        if wanted == 0 {
            return Poll::Pending;
        }
        if !self.buffer.try_reclaim(wanted) {
            // Growing in place would take twice what is needed. A little more lets the next frame differ.
            let mut larger = BytesMut::with_capacity(self.buffer.len() + wanted + wanted / 16);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        let read =
            match ready!(pin!(stream.read_buf(&mut bytes::BufMut::limit(&mut self.buffer, wanted))).poll(context)) {
                // Many clients end TLS without a word. Frames have sizes, so nothing can be cut short unnoticed.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                read => read?,
            };
        if is_large {
            self.read_bytes = MIN_READ_BYTES;
        } else if read == wanted {
            self.read_bytes = (2 * self.read_bytes).min(OWN_BYTES);
        }
        Poll::Ready(Ok(read))
    }

    /// Gives back the memory that a burst needed.
    pub fn shrink(&mut self) {
        if !self.is_overfull() {
            (self.buffer, self.read_bytes) = (BytesMut::from(&self.buffer[..]), MIN_READ_BYTES);
        }
    }
}
