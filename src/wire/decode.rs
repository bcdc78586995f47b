//! Decoding a request without letting its contents decide how much memory that takes.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, JoinGroupRequest, ProduceRequest, RequestHeader, SaslAuthenticateRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Request, StrBytes};

use super::error::{WireError, api_name};

/// The longest array, and the most fields in a request. A Fetch of 100,000 partitions has 700,000.
const MAX_ELEMENTS: usize = 128 << 10;
pub(super) const MAX_FIELDS: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// The requests in which a field of variable length may be other than text.
pub(super) const WITH_BYTES: [i16; 5] = [
    ProduceRequest::KEY,
    JoinGroupRequest::KEY,
    SyncGroupRequest::KEY,
    SaslAuthenticateRequest::KEY,
    AlterUserScramCredentialsRequest::KEY,
];

/// The start of every request header, which no version changes.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl Envelope {
    /// `frame` has passed [`super::frame_size`].
    pub fn of(frame: &[u8]) -> Envelope {
        let mut fields = &frame[4..];
        Envelope { api_key: fields.get_i16(), version: fields.get_i16(), correlation_id: fields.get_i32() }
    }
}

/// Returns the client id and the request. Their strings and records share `frame`'s memory. Trailing bytes
/// are ignored, because librdkafka sends some.
pub fn decode<R: Request>(mut frame: Bytes, version: i16) -> Result<(StrBytes, R), WireError> {
    frame.advance(4);
    let mut input = Bounded { bytes: frame, fields_left: MAX_FIELDS, only_text: true };
    let decoded = RequestHeader::decode(&mut input, R::header_version(version)).and_then(|header| {
        input.only_text = !WITH_BYTES.contains(&R::KEY);
        Ok((header.client_id.unwrap_or_default(), R::decode(&mut input, version)?))
    });
    decoded.map_err(|cause| WireError::Malformed {
        api: api_name(R::KEY),
        version,
        cause: cause.to_string().trim().to_owned(),
    })
}

/// The decoder reserves an array's claimed length if that is within `remaining()`, and an element can take
/// 160 times its encoded size. So this understates what remains, and runs dry after a number of fields.
struct Bounded {
    bytes: Bytes,
    fields_left: usize,
    only_text: bool,
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        if self.fields_left == 0 { 0 } else { self.bytes.len().min(MAX_ELEMENTS) }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    /// Slices cost nothing, so they may have their true length.
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let bytes = self.bytes.try_get_bytes(size)?;
        if !self.only_text || bytes.len() <= MAX_TEXT_BYTES && str::from_utf8(&bytes).is_ok() {
            return Ok(bytes);
        }
        // Like Kafka: librdkafka sends client ids and offset metadata as whatever bytes it is given.
        (size <= MAX_TEXT_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned().into()).ok_or(NotEnoughBytesError)
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use kafka_protocol::messages::MetadataRequest;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

    use super::*;
    use kafka_protocol::protocol::Encodable;

    fn frame<R: Request>(version: i16, body: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let mut bytes = vec![0; 4];
        RequestHeader::default().encode(&mut bytes, R::header_version(version)).unwrap();
        body(&mut bytes);
        bytes.into()
    }

    #[test]
    fn an_array_may_not_be_as_long_as_its_frame_allows() {
        let empty_names = |count: usize| {
            frame::<MetadataRequest>(1, |bytes| {
                bytes.put_i32(count as i32);
                bytes.put_bytes(0, 2 * count);
            })
        };
        assert!(decode::<MetadataRequest>(empty_names(MAX_ELEMENTS), 1).is_ok());
        assert!(decode::<MetadataRequest>(empty_names(MAX_ELEMENTS + 1), 1).is_err());
    }

    #[test]
    fn text_is_read_leniently_up_to_kafkas_length() {
        let name = |name: &[u8]| {
            let frame = frame::<MetadataRequest>(9, |bytes| {
                bytes.put_u8(2);
                crate::varint::put_unsigned(bytes, name.len() as u64 + 1);
                bytes.extend([name, &[0; 5]].concat());
            });
            decode::<MetadataRequest>(frame, 9)
                .ok()
                .and_then(|(_, request)| Some(request.topics?.pop()?.name?.to_string()))
        };
        assert_eq!(name(b"caf\xe9").as_deref(), Some("caf\u{fffd}"));
        assert!(name(&[b'x'; MAX_TEXT_BYTES]).is_some() && name(&[b'x'; MAX_TEXT_BYTES + 1]).is_none());
    }

    #[test]
    fn nested_arrays_share_one_budget_but_records_are_free() {
        for version in [3, 13] {
            let produce = |topics, partitions, records: usize| {
                let partition = PartitionProduceData::default().with_records(Some(vec![0; records].into()));
                let topic = TopicProduceData::default().with_partition_data(vec![partition; partitions]);
                let request = ProduceRequest::default().with_topic_data(vec![topic; topics]);
                decode::<ProduceRequest>(
                    frame::<ProduceRequest>(version, |bytes| request.encode(bytes, version).unwrap()),
                    version,
                )
            };
            assert!(produce(1, 1, 24 << 20).is_ok());
            assert!(produce(600, 1000, 0).is_err());
        }
    }
}
