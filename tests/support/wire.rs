//! A blocking client that sends exactly the requests that it is given.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use kafka_protocol::records::Record;
use uuid::Uuid;

pub use super::requests::*;
use super::stream::Stream;
use super::{PATIENCE, batches, eventually};

/// A whole frame.
pub fn encode<R: Request>(request: &R, version: i16, correlation_id: i32) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let header = header.with_correlation_id(correlation_id).with_client_id(Some("test".into()));
    let mut frame = vec![0; 4];
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame
}

/// How to get past a listener.
#[derive(Clone, Default)]
pub struct Access {
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// A user and a password, for PLAIN.
    pub login: Option<(String, String)>,
}

pub struct Connection {
    pub stream: Stream,
    input: BytesMut,
    sent: i32,
}

impl Connection {
    pub fn open(address: &str, access: &Access) -> io::Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PATIENCE)))?;
        let mut connection =
            Connection { stream: Stream::new(socket, access.tls.clone())?, input: BytesMut::new(), sent: 0 };
        match &access.login {
            Some((user, password)) if connection.log_in(user, password)?.error_code != 0 => {
                Err(io::ErrorKind::PermissionDenied.into())
            }
            _ => Ok(connection),
        }
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> io::Result<SaslAuthenticateResponse> {
        assert_eq!(self.try_call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 1)?.error_code, 0);
        self.try_call(&SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()), 2)
    }

    /// Returns the correlation id.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<i32> {
        self.sent += 1;
        self.stream.write_all(&encode(request, version, self.sent)).map(|()| self.sent)
    }

    pub fn next_frame(&mut self) -> io::Result<Bytes> {
        let mut filled = self.input.len();
        loop {
            let size = self.input[..filled].first_chunk().map(|size| 4 + u32::from_be_bytes(*size) as usize);
            if let Some(size) = size.filter(|&size| size <= filled) {
                self.input.truncate(filled);
                return Ok(self.input.split_to(size).freeze());
            }
            // An answer in TLS would be read as a huge size.
            if size.is_some_and(|size| size >> 24 == 0x15) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.input.resize(self.input.len().max(size.unwrap_or(0)).max(filled + 1024), 0);
            match self.stream.read(&mut self.input[filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
    }

    /// The next answer, with its correlation id.
    pub fn receive<R: Request>(&mut self, version: i16) -> io::Result<(i32, R::Response)> {
        self.next_frame().map(|frame| decode::<R>(frame, version))
    }

    pub fn try_call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        let sent = self.send(request, version)?;
        let (received, response) = self.receive::<R>(version)?;
        assert_eq!(received, sent);
        Ok(response)
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.try_call(request, version).unwrap()
    }

    /// Whether the broker closes the connection without another answer.
    pub fn is_closed(&mut self) -> bool {
        self.next_frame()
            .is_err_and(|error| matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset))
    }

    /// Returns once every partition has a leader.
    pub fn create_topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Uuid {
        let created = &self
            .call(&CreateTopicsRequest::default().with_topics(vec![new_topic(name, partitions, settings)]), 7)
            .topics[0];
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        for partition in 0..partitions {
            eventually("the partition is led", || {
                (self.list_offset(name, partition, -1).error_code == 0).then_some(())
            });
        }
        created.topic_id
    }

    pub fn delete_topic(&mut self, name: &str) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name)]).with_timeout_ms(30_000);
        assert_eq!(self.call(&request, 5).responses[0].error_code, 0);
    }

    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> PartitionProduceResponse {
        self.call(&produce_request(topic, [(partition, batch)]), BY_NAME)
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    /// Returns the first offset.
    #[track_caller]
    pub fn append(&mut self, topic: &str, partition: i32, batch: Bytes) -> i64 {
        let answer = self.produce(topic, partition, batch);
        assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
        answer.base_offset
    }

    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        self.call(&fetch_request(topic, [(partition, offset)], 1 << 20), BY_NAME)
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }

    pub fn read_all(&mut self, topic: &str, partition: i32) -> Vec<Record> {
        self.try_read_all(topic, partition).unwrap()
    }

    pub fn try_read_all(&mut self, topic: &str, partition: i32) -> Result<Vec<Record>, i16> {
        let mut records = Vec::new();
        loop {
            let data = self.fetch(topic, partition, records.len() as i64);
            if data.error_code != 0 {
                return Err(data.error_code);
            }
            records.extend(batches::decode(&data.records.unwrap()));
            if records.len() as i64 == data.high_watermark {
                assert!((0..).zip(&records).all(|(offset, record)| record.offset == offset));
                return Ok(records);
            }
        }
    }

    pub fn values(&mut self, topic: &str, partition: i32) -> Vec<Bytes> {
        self.read_all(topic, partition).into_iter().map(|record| record.value.unwrap()).collect()
    }

    pub fn list_offset(&mut self, topic: &str, partition: i32, timestamp: i64) -> ListOffsetsPartitionResponse {
        self.call(&list_offsets_request(topic, partition, timestamp), 11).topics.remove(0).partitions.remove(0)
    }

    pub fn init_producer_id(&mut self, version: i16) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        eventually("there is a producer id", || Some(self.call(&request, version)).filter(|it| it.error_code == 0))
            .producer_id
            .0
    }

    /// Returns once this broker coordinates `group`.
    pub fn find_coordinator(&mut self, group: &str) {
        eventually("the coordinator is ready", || {
            let found = self.call(&FindCoordinatorRequest::default().with_key(text(group)), 3).error_code == 0;
            (found && self.call(&OffsetFetchRequest::default().with_group_id(text(group)), 7).error_code == 0)
                .then_some(())
        });
    }

    pub fn commit(&mut self, group: &str, topic: &str, partition: i32, offset: i64) -> i16 {
        self.call(&commit_request(group, topic, partition, offset), 8).topics[0].partitions[0].error_code
    }

    pub fn committed(&mut self, group: &str, topic: &str, partition: i32) -> i64 {
        let topic = OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![partition]);
        let response =
            self.call(&OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic])), 7);
        assert_eq!(response.error_code, 0);
        response.topics[0].partitions[0].committed_offset
    }
}

/// Decodes a whole frame, which must have nothing left over.
pub fn decode<R: Request>(mut frame: Bytes, version: i16) -> (i32, R::Response) {
    frame.advance(4);
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    let response = R::Response::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty(), "{} bytes are left over", frame.len());
    (header.correlation_id, response)
}
