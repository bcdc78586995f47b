//! A connection's unread bytes. One read takes many small requests, or the rest of a large one.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::wire::{self, WireError};

const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// Memory for a frame is set aside as it arrives, not as it is announced.
const TRUSTED_FRAME_BYTES: usize = 2 << 20;

pub struct Inbox {
    buffer: BytesMut,
    max_frame_bytes: usize,
    /// Grows while reads fill it.
    read_bytes: usize,
}

impl Inbox {
    pub fn new(max_frame_bytes: usize) -> Inbox {
        Inbox { buffer: BytesMut::new(), max_frame_bytes, read_bytes: MIN_READ_BYTES }
    }

    /// The next frame, if all of it is here.
    pub fn peek(&self) -> Result<Option<&[u8]>, WireError> {
        Ok(wire::frame_size(&self.buffer, self.max_frame_bytes)?.and_then(|size| self.buffer.get(..size)))
    }

    pub fn take(&mut self, size: usize) -> Bytes {
        self.buffer.split_to(size).freeze()
    }

    /// False once enough is waiting to be served. Not reading is how a client is made to slow down.
    pub fn wants_more(&self) -> bool {
        match self.peek() {
            Ok(frame) => frame.is_none() || self.buffer.len() < MAX_READ_BYTES,
            Err(_) => false,
        }
    }

    /// Returns 0 at the end of the stream.
    pub fn poll_read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let announced = wire::frame_size(&self.buffer, self.max_frame_bytes).ok().flatten().unwrap_or(0);
        let missing = announced.saturating_sub(self.buffer.len());
        // Reading little past a large frame leaves little to move when the buffer is reused.
        let wanted = match missing {
            _ if announced > MAX_READ_BYTES && missing > 0 => {
                missing.min(TRUSTED_FRAME_BYTES.max(self.buffer.len())) + MIN_READ_BYTES
            }
            _ => self.read_bytes.max(missing),
        };
        self.buffer.reserve(wanted);
        let read = ready!(pin!(stream.read_buf(&mut bytes::BufMut::limit(&mut self.buffer, wanted))).poll(context))?;
        if announced > MAX_READ_BYTES {
            self.read_bytes = MIN_READ_BYTES;
        } else if read == wanted {
            self.read_bytes = (2 * wanted).min(MAX_READ_BYTES);
        }
        Poll::Ready(Ok(read))
    }

    /// Gives back the memory that a burst needed.
    pub fn shrink(&mut self) {
        if self.buffer.len() < MIN_READ_BYTES {
            (self.buffer, self.read_bytes) = (BytesMut::from(&self.buffer[..]), MIN_READ_BYTES);
        }
    }
}
