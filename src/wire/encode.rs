//! Encoding answers. Fetched records are not copied: the answer only says where they go.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};

use super::decode::Envelope;
use super::error::WireError;
use crate::varint;

/// Fewer bytes of records are cheaper to copy than to write from where they are.
const SPLICE_BYTES: usize = 4096;

/// One frame.
#[derive(Debug)]
pub struct Response {
    /// All of it but the splices.
    pub bytes: Vec<u8>,
    /// Records, each with the index in `bytes` before which it belongs.
    pub splices: Vec<(usize, Bytes)>,
}

pub(super) fn unencodable(error: impl ToString) -> WireError {
    WireError::Unencodable(error.to_string())
}

impl Response {
    fn start<R: HeaderVersion>(envelope: Envelope) -> Result<Response, WireError> {
        let mut bytes = Vec::with_capacity(128);
        bytes.put_i32(0);
        let header = ResponseHeader::default().with_correlation_id(envelope.correlation_id);
        header.encode(&mut bytes, R::header_version(envelope.version)).map_err(unencodable)?;
        Ok(Response { bytes, splices: Vec::new() })
    }

    pub(super) fn finish(mut self) -> Result<Response, WireError> {
        let size = self.bytes.len() - 4 + self.splices.iter().map(|(_, records)| records.len()).sum::<usize>();
        self.bytes[..4].copy_from_slice(&i32::try_from(size).map_err(unencodable)?.to_be_bytes());
        Ok(self)
    }

    /// Encodes `value`, whose last field is empty and which has no tags, then has `fill` supply that field.
    fn with_last_field(
        &mut self,
        value: &impl Encodable,
        version: i16,
        len: usize,
        fill: impl FnOnce(&mut Response) -> Result<(), WireError>,
    ) -> Result<(), WireError> {
        value.encode(&mut self.bytes, version).map_err(unencodable)?;
        if version < 12 {
            self.bytes.truncate(self.bytes.len() - 4);
            self.bytes.put_i32(i32::try_from(len).map_err(unencodable)?);
            return fill(self);
        }
        debug_assert!(self.bytes.ends_with(&[1, 0]), "an empty field, then no tags");
        self.bytes.truncate(self.bytes.len() - 2);
        varint::put_unsigned(&mut self.bytes, len as u64 + 1);
        fill(self).map(|()| self.bytes.put_u8(0))
    }
}

pub fn encode<R: Encodable + HeaderVersion>(envelope: Envelope, body: R) -> Result<Response, WireError> {
    let mut response = Response::start::<R>(envelope)?;
    body.encode(&mut response.bytes, envelope.version).map_err(unencodable)?;
    response.finish()
}

pub fn encode_token(token: &[u8]) -> Result<Response, WireError> {
    Response { bytes: [&[0; 4], token].concat(), splices: Vec::new() }.finish()
}

/// Like [`encode`], but splices large records in. A partition with records may have no tags.
pub fn encode_fetch(envelope: Envelope, mut body: FetchResponse) -> Result<Response, WireError> {
    // Leader hints are tags, and rare.
    if !body.node_endpoints.is_empty() {
        return encode(envelope, body);
    }
    let version = envelope.version;
    let mut response = Response::start::<FetchResponse>(envelope)?;
    let topics = std::mem::take(&mut body.responses);
    response.with_last_field(&body, version, topics.len(), |response| {
        topics.into_iter().try_for_each(|mut topic| {
            let partitions = std::mem::take(&mut topic.partitions);
            response.with_last_field(&topic, version, partitions.len(), |response| {
                partitions.into_iter().try_for_each(|mut partition| {
                    let large = partition.records.as_mut().filter(|records| records.len() >= SPLICE_BYTES);
                    match large.map(std::mem::take) {
                        None => partition.encode(&mut response.bytes, version).map_err(unencodable),
                        Some(records) => response.with_last_field(&partition, version, records.len(), |response| {
                            response.splices.push((response.bytes.len(), records));
                            Ok(())
                        }),
                    }
                })
            })
        })
    })?;
    response.finish()
}

/// A copy for a message. A slice of a request would keep the connection's whole buffer from reuse.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

    use super::*;

    #[test]
    fn a_spliced_fetch_equals_a_copied_one_at_every_version() {
        let partition = |len| PartitionData::default().with_high_watermark(9).with_records(Some(vec![7; len].into()));
        let topic =
            FetchableTopicResponse::default().with_partitions([0, 100, SPLICE_BYTES, 70_000].map(partition).into());
        let body = FetchResponse::default().with_responses(vec![topic; 2]);
        for version in 4..=18 {
            let envelope = Envelope { api_key: 1, version, correlation_id: 5 };
            let Response { mut bytes, splices } = encode_fetch(envelope, body.clone()).unwrap();
            assert_eq!(splices.len(), 4);
            for (at, records) in splices.into_iter().rev() {
                bytes.splice(at..at, records);
            }
            assert!(bytes == encode(envelope, body.clone()).unwrap().bytes, "version {version}");
        }
    }
}
