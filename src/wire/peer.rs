//! The request that only Ottla's nodes send each other: Kafka's headers around a postcard body.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Decodable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::Envelope;
use super::encode::{Response, unencodable};
use super::error::{WireError, api_name};

/// Far above Kafka's own keys. It is never advertised.
pub const PEER_KEY: i16 = 0x4f54;
/// Postcard stores fields by position, so changing any type in a body needs a new version.
pub const PEER_VERSION: i16 = 1;
pub const PEER_HEADER_VERSION: i16 = 1;

pub fn decode_peer<T: DeserializeOwned>(mut frame: Bytes) -> Result<T, WireError> {
    frame.advance(4);
    let malformed = |cause| WireError::Malformed { api: api_name(PEER_KEY), version: PEER_VERSION, cause };
    RequestHeader::decode(&mut frame, PEER_HEADER_VERSION).map_err(|error| malformed(error.to_string()))?;
    postcard::from_bytes(&frame).map_err(|error| malformed(error.to_string()))
}

pub fn encode_peer(envelope: Envelope, body: &impl Serialize) -> Result<Response, WireError> {
    let mut bytes = vec![0; 4];
    bytes.put_i32(envelope.correlation_id);
    Response { bytes: postcard::to_extend(body, bytes).map_err(unencodable)?, splices: Vec::new() }.finish()
}
