//! A connection's unsent answers. One write takes many small ones, and records straight from their mapping.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use super::memory::OWN_BYTES;
use crate::wire::Response;

const SLICES_PER_WRITE: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// These go first, then `tail`.
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    len: usize,
    /// How much has been copied in since it was last empty, and the most for one answer.
    copied: usize,
    most_copied: usize,
    /// TLS holds bytes that it has taken.
    needs_flush: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_sent(&self) -> bool {
        self.len == 0 && !self.needs_flush
    }

    /// What it keeps alive: an answer that is partly sent still has all its memory. Mapped records do not count, since
    /// the kernel can take their pages back.
    pub fn memory(&self) -> usize {
        self.copied.min(self.len + self.most_copied)
    }

    pub fn push(&mut self, Response { bytes, splices }: Response) {
        let mut copied = 0;
        self.len += bytes.len();
        let owned = splices.iter().filter(|(_, records)| records.is_unique()).map(|(_, records)| records.len());
        let owned = bytes.len() + owned.sum::<usize>();
        (self.copied, self.most_copied) = (self.copied + owned, self.most_copied.max(owned));
        for (at, records) in splices {
            self.tail.extend_from_slice(&bytes[copied..at]);
            self.len += records.len();
            self.chunks.extend([self.tail.split().freeze(), records]);
            copied = at;
        }
        self.tail.extend_from_slice(&bytes[copied..]);
    }

    /// Returns how much the stream has taken. If that is not all, it will wake the task.
    pub fn poll_write(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> io::Result<usize> {
        let before = self.len;
        while self.len > 0 && self.poll_write_once(stream, context)?.is_ready() {
            self.needs_flush = true;
        }
        if self.len == 0 {
            self.needs_flush = self.needs_flush && Pin::new(stream).poll_flush(context)?.is_pending();
            self.most_copied = 0;
            if std::mem::take(&mut self.copied) > OWN_BYTES {
                self.shrink();
            }
        }
        Ok(before - self.len)
    }

    fn poll_write_once(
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
        if self.len == 0 {
            (self.chunks, self.tail) = Default::default();
        }
    }
}
