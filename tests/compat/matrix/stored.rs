//! What a cluster holds, read without any of the clients.

use std::io::Read;

use bytes::{Buf, Bytes};
use kafka_protocol::records::{BatchDecodeInfo, Compression, RecordBatchDecoder};

use super::driver::Record;
use crate::support::cluster::Cluster;
use crate::support::{batches, eventually};

pub struct Batch {
    pub header: BatchDecodeInfo,
    pub bytes: Bytes,
    pub records: Vec<Record>,
}

/// Snappy comes raw, or in the blocks of Java's library.
fn unsnap(body: &[u8]) -> Vec<u8> {
    let raw = |block: &[u8]| snap::raw::Decoder::new().decompress_vec(block).unwrap();
    let Some(framed) = body.strip_prefix(b"\x82SNAPPY\0") else { return raw(body) };
    let (mut blocks, mut plain) = (&framed[8..], Vec::new());
    while !blocks.is_empty() {
        let size = blocks.get_u32() as usize;
        plain.extend(raw(blocks.split_off(..size).unwrap()));
    }
    plain
}

fn decompress(body: &[u8], codec: Compression) -> Bytes {
    let mut reader: Box<dyn Read> = match codec {
        Compression::None => Box::new(body),
        Compression::Gzip => Box::new(flate2::read::GzDecoder::new(body)),
        Compression::Snappy => return unsnap(body).into(),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        Compression::Zstd => Box::new(zstd::Decoder::new(body).unwrap()),
    };
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).unwrap();
    plain.into()
}

fn decode(partition: i32, bytes: Bytes) -> Batch {
    let header = RecordBatchDecoder::decode_batch_info(&mut bytes.clone()).unwrap().remove(0);
    let decompressor = |body: &mut Bytes, codec| Ok(decompress(body, codec));
    let set = RecordBatchDecoder::decode_with_custom_compression(&mut bytes.clone(), Some(decompressor)).unwrap();
    let text = |bytes: Bytes| String::from_utf8_lossy(&bytes).into_owned();
    let records = set.records.into_iter().map(|it| Record {
        partition,
        offset: it.offset,
        timestamp: it.timestamp,
        key: it.key.map(text),
        value: it.value.map(text),
        headers: it.headers.into_iter().map(|(name, value)| (name.to_string(), text(value.unwrap()))).collect(),
    });
    Batch { header, bytes, records: records.collect() }
}

/// Up to the high watermark, with the markers of transactions.
pub fn batches(cluster: &Cluster, topic: &str, partition: i32) -> Vec<Batch> {
    let mut all: Vec<Batch> = Vec::new();
    let end = |all: &[Batch]| all.last().map_or(0, |last| batches::offsets(&last.bytes).end);
    eventually("the partition is read", || {
        let data = cluster.leader(topic, partition).fetch(topic, partition, end(&all));
        let bytes = data.records.unwrap_or_default();
        all.extend(batches::split(&bytes).map(|batch| decode(partition, bytes.slice_ref(batch))));
        (data.error_code == 0 && end(&all) == data.high_watermark).then_some(())
    });
    all
}

/// The batches of one partition after another.
pub fn topic(cluster: &Cluster, topic: &str) -> Vec<Batch> {
    cluster.partitions(topic).iter().flat_map(|it| batches(cluster, topic, it.partition_index)).collect()
}

/// Without markers.
pub fn records<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<Record> {
    batches.into_iter().filter(|it| !it.header.control).flat_map(|it| it.records.clone()).collect()
}
