//! The two cases in which a batch is rebuilt: a topic that wants another codec, and compaction.

use bytes::Bytes;

use super::batch::{Batch, Header, ValidBatch};
use super::compression::{Codec, Compression};
use super::error::BatchError;
use super::records::{MAX_DECOMPRESSED_BYTES, Record};
use crate::types::{LeaderEpoch, Offset, Timestamp};

/// What is left of a batch.
pub enum Retained {
    All,
    Some(ValidBatch),
    None,
}

impl Batch<'_> {
    /// The batch keeps its range of offsets and sequences, and each record its offset. `scratch` is for reuse.
    pub fn retain(
        &self,
        scratch: &mut Vec<u8>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<Retained, BatchError> {
        let (mut count, mut max_timestamp) = (0, Timestamp::NONE);
        scratch.clear();
        self.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, |_, record| {
            if keep(&record) {
                scratch.extend_from_slice(record.encoded);
                (count, max_timestamp) = (count + 1, max_timestamp.max(record.created));
            }
            Ok(())
        })?;
        Ok(match count {
            0 => Retained::None,
            _ if count == self.header.record_count() => Retained::All,
            _ => Retained::Some(rebuild(
                self.header,
                count,
                max_timestamp,
                Compression::of(self.header.codec()?),
                scratch,
            )?),
        })
    }

    /// Without its records, but still telling of its producer.
    pub fn emptied(&self) -> ValidBatch {
        without_records(self.header)
    }
}

fn without_records(mut header: Header) -> ValidBatch {
    header.refit(0, Codec::None, &[]);
    header.seal(Timestamp::NONE, false, &[]);
    ValidBatch { header, body: Bytes::new() }
}

pub(super) fn rebuild(
    mut header: Header,
    count: i32,
    max_timestamp: Timestamp,
    compression: Compression,
    records: &[u8],
) -> Result<ValidBatch, BatchError> {
    let body = compression.compress(records).map_err(|_| BatchError::Inconsistent("the batch cannot be compressed"))?;
    header.refit(count, compression.codec, &body);
    header.seal(header.log_append_time().unwrap_or(max_timestamp), header.log_append_time().is_some(), &body);
    Ok(ValidBatch { header, body: body.into() })
}

impl ValidBatch {
    /// For a batch that is not compressed yet.
    pub fn compressed(self, codec: Codec) -> Result<ValidBatch, BatchError> {
        let header = self.header;
        match codec {
            Codec::None => Ok(self),
            _ => rebuild(header, header.record_count(), header.max_timestamp(), Compression::of(codec), &self.body),
        }
    }

    /// A batch of no records that stands for offsets whose records are gone, so that a log never has a gap. There may
    /// be up to `i32::MAX` of them.
    pub fn filler(offsets: std::ops::Range<Offset>, epoch: LeaderEpoch) -> ValidBatch {
        let mut header = Header::new(&[], (offsets.end - offsets.start) as i32, Timestamp::NONE, None, 0);
        header.stamp(offsets.start, epoch);
        without_records(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchBuilder;

    #[test]
    fn in_each_codec_the_records_that_are_kept_keep_their_offsets() {
        let mut builder = BatchBuilder::default();
        (0..200u8).for_each(|key| builder.push(Some(&[key]), Some(&[key; 500])));
        let plain = builder.finish(Timestamp(7), None);
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let bytes = rebuild(plain.header, 200, Timestamp(7), Compression::of(codec), &plain.body).unwrap().to_vec();
            let retained = Batch::parse(&bytes).unwrap().retain(&mut Vec::new(), |record| record.offset.0 % 2 == 1);
            let Ok(Retained::Some(retained)) = retained else { panic!() };
            let (bytes, mut found) = (retained.to_vec(), Vec::new());
            let batch = Batch::parse(&bytes).unwrap();
            let visit = |_, record: Record<'_>| {
                found.push((record.offset.0 as u8, record.value.unwrap()[499]));
                Ok(())
            };
            batch
                .verify_checksum()
                .and_then(|()| batch.for_each_record(&mut { MAX_DECOMPRESSED_BYTES }, visit))
                .unwrap();
            assert!(found.into_iter().eq((1..200).step_by(2).map(|key| (key, key))));
            assert_eq!((batch.header.codec(), batch.header.next_offset()), (Ok(codec), Offset(200)));
        }
    }
}
