//! rustls asks its socket for 4 KiB at a time. This saves those system calls, and holds no memory while it waits.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::net::Socket;

const READ_BYTES: usize = 64 << 10;

pub struct ReadAhead {
    socket: Socket,
    unread: BytesMut,
}

impl ReadAhead {
    pub fn new(socket: Socket) -> ReadAhead {
        ReadAhead { socket, unread: BytesMut::new() }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let ReadAhead { socket, unread } = self.get_mut();
        if unread.is_empty() {
            unread.reserve(READ_BYTES);
            if pin!(socket.read_buf(unread)).poll(context)?.is_pending() {
                *unread = BytesMut::new();
                return Poll::Pending;
            }
        }
        let count = unread.len().min(out.remaining());
        out.put_slice(&unread[..count]);
        unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
