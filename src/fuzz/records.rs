//! Batches, and the framing of their codecs.

use super::input::Input;
use crate::checksum::crc32c;
use crate::record::{Batch, BatchBuilder, Codec, Compression, HEADER_BYTES, Marker, Rules, ValidBatch, validate};
use crate::types::Timestamp;

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
/// Less than a request gets, so that a run is quick.
const BUDGET: usize = 1 << 20;

/// With the right length and checksum.
fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    batch.resize(batch.len().max(HEADER_BYTES), 0);
    let (length, crc) = (batch.len() as u32 - 12, crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

fn produce(batch: Vec<u8>, codec: Option<Codec>) -> Option<Vec<u8>> {
    let rules = Rules {
        max_batch_bytes: usize::MAX,
        max_decompressed_record_bytes: usize::MAX,
        require_keys: false,
        log_append_time: false,
        max_ms_before: i64::MAX,
        max_ms_after: i64::MAX,
        compression: codec.map(Compression::of),
    };
    validate(batch.into(), &rules, Timestamp(0), &mut { BUDGET }).ok().as_ref().map(ValidBatch::to_vec)
}

/// The records of a batch that has been accepted, and so must be readable.
fn records(batch: &[u8]) -> Vec<Vec<u8>> {
    let (batch, mut records) = (Batch::parse(batch).unwrap(), Vec::new());
    let read = batch.for_each_record(&mut { BUDGET }, |_, record| {
        record.headers().for_each(drop);
        records.push(record.encoded.to_vec());
        Ok(())
    });
    read.and(batch.verify_checksum()).unwrap();
    batch.retain(&mut Vec::new(), |record| record.offset.0 % 2 == 0).unwrap();
    records
}

/// What is accepted stays the same in another codec.
fn check(batch: Vec<u8>, codec: Codec) {
    Batch::all(&batch).flatten().for_each(|batch| _ = Marker::of(&batch.header, batch.body()));
    if let Some(stored) = produce(sealed(batch), None) {
        assert_eq!(records(&produce(stored.clone(), Some(codec)).unwrap()), records(&stored));
    }
}

fn one_record(value: &[u8], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    builder.push(None, Some(value));
    produce(builder.finish(Timestamp(0), None).to_vec(), Some(codec)).unwrap()
}

pub fn batches(input: &[u8]) {
    let (mut input, mut batch) = (Input(input), one_record(&[], Codec::None)[..HEADER_BYTES].to_vec());
    input.spoil(&mut batch);
    let codec = CODECS[input.below(CODECS.len())];
    check([&batch, input.0].concat(), codec);
}

pub fn codecs(input: &[u8]) {
    let mut input = Input(input);
    let (codec, is_raw) = (CODECS[1 + input.below(CODECS.len() - 1)], input.byte() % 2 == 0);
    let mut batch = one_record(input.0, codec);
    assert_eq!(records(&batch), records(&one_record(input.0, Codec::None)));
    let mut body = batch.split_off(HEADER_BYTES);
    if is_raw {
        // After as much of a sound start as the input asks for.
        body.truncate(input.below(32));
        body.extend(input.0);
    } else {
        input.spoil(&mut body);
    }
    check([batch, body].concat(), Codec::None);
}
