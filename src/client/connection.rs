//! One connection, with one request at a time.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{Network, Socket};
use crate::wire::questions::{self, Question};
use crate::wire::{self, PEER_KEY, PEER_VERSION};

const MIN_READ_BYTES: usize = 16 << 10;
/// Memory for an answer is set aside as it arrives, not as it is announced.
const TRUSTED_BYTES: usize = 16 << 20;

/// After an error, or a call that was given up, it must be dropped.
pub struct Connection {
    socket: Socket,
    client_id: StrBytes,
    correlation_id: i32,
    input: BytesMut,
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

impl Connection {
    pub async fn open(network: &dyn Network, address: &str, client_id: String) -> io::Result<Connection> {
        Ok(Connection::over(network.connect(address).await?, client_id))
    }

    pub(super) fn over(socket: Socket, client_id: String) -> Connection {
        Connection { socket, client_id: client_id.into(), correlation_id: 0, input: BytesMut::new() }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        let mut frame = self.start(R::KEY, version, R::header_version(version))?;
        request.encode(&mut frame, version).map_err(invalid)?;
        let mut body = self.exchange(frame, R::Response::header_version(version)).await?;
        R::Response::decode(&mut body, version).map_err(invalid)
    }

    /// A request that only Ottla has.
    pub async fn call_peer<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<T> {
        self.call_own(PEER_KEY, PEER_VERSION, request).await
    }

    /// The inner error is Kafka's code.
    pub async fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> io::Result<Result<T, i16>> {
        self.call_own(questions::KEY, questions::VERSION, question).await
    }

    async fn call_own<T: DeserializeOwned>(
        &mut self,
        key: i16,
        version: i16,
        request: &impl Serialize,
    ) -> io::Result<T> {
        let frame = self.start(key, version, wire::PEER_HEADER_VERSION)?;
        let frame = postcard::to_extend(request, frame).map_err(invalid)?;
        postcard::from_bytes(&self.exchange(frame, 0).await?).map_err(invalid)
    }

    /// Returns when the other end closes. Only between calls.
    pub async fn closed(&mut self) {
        let _ = self.socket.read(&mut [0]).await;
    }

    pub fn is_closed(&mut self) -> bool {
        self.closed().now_or_never().is_some()
    }

    fn start(&mut self, key: i16, version: i16, header_version: i16) -> io::Result<Vec<u8>> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let header = header.with_correlation_id(self.correlation_id).with_client_id(Some(self.client_id.clone()));
        let mut frame = Vec::with_capacity(512);
        frame.put_i32(0);
        header.encode(&mut frame, header_version).map(|()| frame).map_err(invalid)
    }

    async fn exchange(&mut self, mut frame: Vec<u8>, header_version: i16) -> io::Result<Bytes> {
        let size = i32::try_from(frame.len() - 4).map_err(invalid)?;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        self.socket.write_all(&frame).await?;
        self.socket.flush().await?;
        let mut answer = loop {
            let size = self.input.first_chunk().map_or(4, |size| 4 + u32::from_be_bytes(*size) as usize);
            if self.input.len() >= size {
                break self.input.split_to(size).freeze();
            }
            self.input.reserve((size - self.input.len()).clamp(MIN_READ_BYTES, TRUSTED_BYTES));
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
            }
        };
        answer.advance(4);
        match ResponseHeader::decode(&mut answer, header_version).map_err(invalid)?.correlation_id {
            id if id == self.correlation_id => Ok(answer),
            _ => Err(invalid("it answered another request")),
        }
    }
}
