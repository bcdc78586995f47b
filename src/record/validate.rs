//! The checks that a producer's batch must pass before it may enter a log.

use bytes::{Buf, Bytes};

use super::batch::{Batch, HEADER_BYTES, Header, ValidBatch};
use super::compression::{Codec, Compression};
use super::error::{BatchError, Objection};
use super::rewrite::rebuild;
use crate::types::{Offset, Timestamp};

/// Clients tell the refused records from the rest of their batch, so up to this many are listed.
pub const MAX_REFUSED_RECORDS: usize = 10_000;

/// What a topic demands of its batches.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub max_decompressed_record_bytes: usize,
    pub require_keys: bool,
    pub log_append_time: bool,
    pub max_ms_before: i64,
    pub max_ms_after: i64,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
}

/// Checks that `bytes` is exactly one well-formed batch, and corrects its maximum timestamp.
pub fn validate(mut bytes: Bytes, rules: &Rules, now: Timestamp, budget: &mut usize) -> Result<ValidBatch, BatchError> {
    let batch = Batch::parse(&bytes)?;
    let mut header = batch.header;
    if header.size() != bytes.len() {
        return Err(BatchError::Inconsistent("a request may carry only one batch for each partition"));
    }
    if header.size() > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size: header.size(), limit: rules.max_batch_bytes });
    }
    batch.verify_checksum()?;
    check_header(&header).map_err(BatchError::Inconsistent)?;

    let (earliest, latest) = (now.0.saturating_sub(rules.max_ms_before), now.0.saturating_add(rules.max_ms_after));
    let compressed = header.codec()? != Codec::None;
    let recompression = rules.compression.filter(|wanted| Ok(wanted.codec) != header.codec());
    let (mut max_timestamp, mut refused, mut plain) = (Timestamp::NONE, Vec::new(), Vec::new());
    batch.for_each_record(budget, |index, record| {
        if record.offset != Offset(index.into()) {
            return Err(BatchError::Record { index, problem: "has an offset out of sequence" });
        }
        if compressed && record.encoded.len() > rules.max_decompressed_record_bytes {
            return Err(BatchError::Record { index, problem: "is larger than max.decompressed.message.bytes" });
        }
        let timestamp = record.created;
        let out_of_range = timestamp != Timestamp::NONE && !(earliest..=latest).contains(&timestamp.0);
        let objection = match record.key {
            None if rules.require_keys => Some(Objection::NoKey),
            _ if out_of_range && !rules.log_append_time => {
                Some(Objection::Timestamp { timestamp: timestamp.0, earliest, latest })
            }
            _ => None,
        };
        if let Some(objection) = objection.filter(|_| refused.len() < MAX_REFUSED_RECORDS) {
            refused.push((index, objection));
        }
        max_timestamp = max_timestamp.max(timestamp);
        if recompression.is_some() {
            plain.extend_from_slice(record.encoded);
        }
        Ok(())
    })?;
    if !refused.is_empty() {
        return Err(BatchError::Refused(refused));
    }

    if rules.log_append_time {
        header.seal(now, true, batch.body());
    } else if header.max_timestamp() != max_timestamp || header.log_append_time().is_some() {
        // Time lookups trust these fields, and some clients fill them in wrongly.
        header.seal(max_timestamp, false, batch.body());
    }
    if let Some(compression) = recompression {
        let batch = rebuild(header, header.record_count(), max_timestamp, compression, &plain)?;
        let (size, limit) = (batch.header.size(), rules.max_batch_bytes);
        return if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(batch) };
    }
    bytes.advance(HEADER_BYTES);
    Ok(ValidBatch { header, body: bytes })
}

fn check_header(header: &Header) -> Result<(), &'static str> {
    if header.base_offset() != Offset(0) {
        Err("the batch's base offset must be 0")
    } else if header.record_count() <= 0 {
        Err("the batch has no records")
    } else if header.last_offset_delta() != header.record_count() - 1 {
        Err("the batch's offset range does not match its record count")
    } else if header.is_control() || header.has_delete_horizon() {
        Err("only a broker may write control batches and delete horizons")
    } else if header.sequenced().is_some_and(|claim| claim.first_sequence < 0 || claim.producer.epoch < 0) {
        Err("the batch has a producer id but a negative sequence or epoch")
    } else if header.is_transactional() && header.producer().is_none() {
        Err("the batch is transactional but has no producer id")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchBuilder;

    const NOW: Timestamp = Timestamp(1_000_000);
    const RULES: Rules = Rules {
        compression: None,
        max_batch_bytes: 1 << 20,
        max_decompressed_record_bytes: 1 << 20,
        require_keys: false,
        log_append_time: false,
        max_ms_before: i64::MAX,
        max_ms_after: 0,
    };

    /// A batch of two records, changed by `edit` and given a matching checksum.
    fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let mut builder = BatchBuilder::default();
        builder.push(Some(b"key"), Some(b"value"));
        builder.push(None, None);
        let mut bytes = builder.finish(NOW, None).to_vec();
        edit(&mut bytes);
        let crc = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        bytes.into()
    }

    #[test]
    fn a_wrong_maximum_timestamp_is_corrected_and_resealed() {
        let batch = validate(edited(|bytes| bytes[35..43].fill(0xff)), &RULES, NOW, &mut 0).unwrap();
        assert_eq!(batch.to_vec(), edited(|_| ()));
    }

    #[test]
    fn whatever_mutation_is_accepted_can_be_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let bytes = edited(|bytes| {
                for _ in 0..rng.usize(1..4) {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = [0, 1, 2, 3, 4, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..9)];
                }
            });
            if let Ok(valid) = validate(bytes, &RULES, NOW, &mut 4096) {
                let stored = valid.to_vec();
                let batch = Batch::parse(&stored).unwrap();
                batch.verify_checksum().unwrap();
                let mut offsets = Vec::new();
                let visited = batch.for_each_record(&mut 4096, |_, record| {
                    offsets.push(record.offset.0);
                    Ok(())
                });
                assert_eq!((visited, offsets), (Ok(()), vec![0, 1]));
                accepted += 1;
            }
        }
        assert!((1000..40_000).contains(&accepted), "{accepted} accepted");
    }
}
