//! Record batches made and read by kafka-protocol, which shares no code with the broker's own.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

pub const HEADER_BYTES: usize = 61;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// One batch of records with these times and values, and no keys.
pub fn timed<V: AsRef<[u8]>>(records: impl IntoIterator<Item = (i64, V)>) -> Bytes {
    encode(records.into_iter().map(|(time, value)| (time, None, Some(Bytes::copy_from_slice(value.as_ref())))))
}

/// One batch of records with these times, keys and values.
pub fn keyed_at<K: AsRef<[u8]>, V: AsRef<[u8]>>(records: impl IntoIterator<Item = (i64, K, Option<V>)>) -> Bytes {
    let copy = Bytes::copy_from_slice;
    encode(
        records
            .into_iter()
            .map(|(time, key, value)| (time, Some(copy(key.as_ref())), value.map(|it| copy(it.as_ref())))),
    )
}

pub fn keyed<K: AsRef<[u8]>, V: AsRef<[u8]>>(records: impl IntoIterator<Item = (K, Option<V>)>) -> Bytes {
    let now = now_ms();
    keyed_at(records.into_iter().map(|(key, value)| (now, key, value)))
}

fn encode(records: impl Iterator<Item = (i64, Option<Bytes>, Option<Bytes>)>) -> Bytes {
    let record = |(offset, (timestamp, key, value)): (i32, _)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: offset - 1,
        timestamp,
        key,
        value,
        headers: Default::default(),
    };
    let (records, mut bytes): (Vec<Record>, _) = ((0..).zip(records).map(record).collect(), BytesMut::new());
    RecordBatchEncoder::encode(
        &mut bytes,
        &records,
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .unwrap();
    bytes.freeze()
}

pub fn batch<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Bytes {
    let now = now_ms();
    timed(values.into_iter().map(|value| (now, value)))
}

/// Changes a batch, then makes its length and checksum fit again.
pub fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_vec();
    edit(&mut bytes);
    let (length, crc) = (bytes.len() as u32 - 12, crc32c::crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

pub fn sequenced(batch: &[u8], producer: i64, epoch: i16, sequence: i32) -> Bytes {
    edited(batch, |bytes| {
        bytes[43..57]
            .copy_from_slice(&[&producer.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat());
    })
}

/// Replaces a batch's records with `body`, and says that `codec` made it.
pub fn with_body(batch: &[u8], codec: u8, body: &[u8]) -> Bytes {
    edited(batch, |bytes| {
        bytes.splice(HEADER_BYTES.., body.iter().copied());
        bytes[22] |= codec;
    })
}

/// The whole batches in `bytes`. Kafka may end a fetch with part of one.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = 12 + u32::from_be_bytes(*bytes.get(8..)?.first_chunk()?) as usize;
        bytes.split_off(..size)
    })
}

/// The first offset of a batch, and the one after its last.
pub fn offsets(batch: &[u8]) -> std::ops::Range<i64> {
    let base = i64::from_be_bytes(*batch.first_chunk().unwrap());
    base..base + i64::from(i32::from_be_bytes(*batch[23..].first_chunk().unwrap())) + 1
}

/// The records of uncompressed batches, whose checksums must be right.
pub fn decode(bytes: &Bytes) -> Vec<Record> {
    split(bytes).flat_map(|batch| RecordBatchDecoder::decode(&mut bytes.slice_ref(batch)).unwrap().records).collect()
}
