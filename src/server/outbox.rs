//! A connection's unsent answers. One write takes many small ones, and records straight from their mapping.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use crate::wire::Response;

const SLICES_PER_WRITE: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// These go first, then `tail`.
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    len: usize,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, Response { bytes, splices }: Response) {
        let mut copied = 0;
        self.len += bytes.len();
        for (at, records) in splices {
            self.tail.extend_from_slice(&bytes[copied..at]);
            self.len += records.len();
            self.chunks.extend([self.tail.split().freeze(), records]);
            copied = at;
        }
        self.tail.extend_from_slice(&bytes[copied..]);
    }

    /// Writes once. There must be something to write.
    pub fn poll_write(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut written = ready!(if self.chunks.is_empty() {
            Pin::new(stream).poll_write(context, &self.tail)
        } else {
            let parts = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
            Pin::new(stream)
                .poll_write_vectored(context, &parts.take(SLICES_PER_WRITE).map(IoSlice::new).collect::<Vec<_>>())
        })?;
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.len -= written;
        while let Some(sent) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
            written -= sent.len();
        }
        match self.chunks.front_mut() {
            Some(chunk) => chunk.advance(written),
            None => self.tail.advance(written),
        }
        Poll::Ready(Ok(()))
    }

    /// Gives back the memory that a burst needed.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Outbox::default();
        }
    }
}
