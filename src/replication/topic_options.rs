//! A topic's settings, in the terms of the modules that act on them.

use crate::config::TopicConfig;
use crate::metadata::Topic;
use crate::record::{Codec, Compression, Rules};
use crate::storage::{Compaction, LogOptions, Policy};
use crate::types::is_internal_topic;

pub fn rules(config: &TopicConfig) -> Rules {
    let compression = match config.compression.as_str() {
        "uncompressed" => Some(Compression::of(Codec::None)),
        "gzip" => Some(Compression { codec: Codec::Gzip, level: Some(config.gzip_level) }),
        "snappy" => Some(Compression::of(Codec::Snappy)),
        "lz4" => Some(Compression::of(Codec::Lz4)),
        "zstd" => Some(Compression { codec: Codec::Zstd, level: Some(config.zstd_level) }),
        _ => None,
    };
    Rules {
        max_batch_bytes: config.max_message_bytes,
        max_decompressed_record_bytes: config.max_decompressed_message_bytes,
        require_keys: config.compacted,
        log_append_time: config.log_append_time,
        max_ms_before: config.timestamp_before_max_ms,
        max_ms_after: config.timestamp_after_max_ms,
        compression,
    }
}

pub fn log_options(config: &TopicConfig, topic: &Topic, index: i32) -> LogOptions {
    // The same on every replica.
    let jitter = fastrand::Rng::with_seed(index as u64).i64(0..config.segment_jitter_ms.clamp(1, config.segment_ms));
    LogOptions {
        segment_bytes: config.segment_bytes,
        segment_ms: config.segment_ms - jitter,
        index_interval_bytes: config.index_interval_bytes,
        max_index_bytes: config.max_index_bytes,
        recreated: topic.recreated,
        is_internal: is_internal_topic(&topic.name),
    }
}

pub fn policy(config: &TopicConfig, topic: &Topic) -> Policy {
    // No setting may make a coordinator forget its state.
    let deletes = config.deletes && !is_internal_topic(&topic.name);
    Policy {
        retention_ms: config.retention_ms.filter(|_| deletes),
        retention_bytes: config.retention_bytes.filter(|_| deletes),
        compaction: config.compacted.then_some(Compaction {
            min_dirty_ratio: config.min_dirty_ratio,
            min_lag_ms: config.min_compaction_lag_ms,
            max_lag_ms: config.max_compaction_lag_ms,
            delete_retention_ms: config.delete_retention_ms,
            segment_bytes: config.segment_bytes,
            segment_ms: config.segment_ms,
            max_index_bytes: config.max_index_bytes,
        }),
    }
}
