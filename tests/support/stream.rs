//! A blocking socket, with or without TLS.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};

pub struct Stream {
    socket: BufReader<TcpStream>,
    tls: Option<ClientConnection>,
}

impl Stream {
    pub fn new(mut socket: TcpStream, tls: Option<Arc<ClientConfig>>) -> io::Result<Stream> {
        let Some(config) = tls else { return Ok(Stream { socket: BufReader::with_capacity(0, socket), tls: None }) };
        let mut tls = ClientConnection::new(config, socket.peer_addr()?.ip().into()).unwrap();
        tls.set_buffer_limit(Some(256 << 10));
        tls.complete_io(&mut socket)?;
        Ok(Stream { socket: BufReader::with_capacity(64 << 10, socket), tls: Some(tls) })
    }
}

impl Deref for Stream {
    type Target = TcpStream;
    fn deref(&self) -> &TcpStream {
        self.socket.get_ref()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket.fill_buf()?,
                read => return read,
            };
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.get_mut().write(bytes) };
        let taken = tls.writer().write(bytes)?;
        while tls.wants_write() {
            tls.write_tls(self.socket.get_mut())?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
