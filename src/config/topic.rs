//! A topic's settings: its own overrides, over the broker's.

use super::error::ConfigError;
use super::kind::items;
use super::scope::{Overrides, Scope};
use super::table::Setting;
use super::values::Values;

/// The settings that a topic's partitions act on.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u64,
    pub max_index_bytes: u64,
    pub max_message_bytes: usize,
    pub max_decompressed_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub compression: String,
    pub gzip_level: i32,
    pub zstd_level: i32,
    /// The two parts of `cleanup.policy`.
    pub deletes: bool,
    pub compacted: bool,
    /// `None` for no limit.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub delete_retention_ms: i64,
    pub min_dirty_ratio: f64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
}

impl TopicConfig {
    /// What no setting's own range can say.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.min_compaction_lag_ms <= self.max_compaction_lag_ms {
            return Ok(());
        }
        Err(ConfigError::value(
            "min.compaction.lag.ms",
            &self.min_compaction_lag_ms.to_string(),
            "it is above max.compaction.lag.ms",
        ))
    }
}

impl Values {
    pub fn topic(&self, overrides: &Overrides) -> TopicConfig {
        let text = |name| {
            let setting = Setting::for_topic(name).expect("the name is in the table");
            // Overrides come from the metadata log, so they are checked again.
            let mut layers = self.layers_in(Scope::Topic, setting, overrides).into_iter();
            layers.find_map(|layer| setting.kind.normalize(&layer.converted())).unwrap_or_default()
        };
        let number = |name| text(name).parse::<i64>().expect("the table gives it a number as default");
        let policy = text("cleanup.policy");
        TopicConfig {
            segment_bytes: number("segment.bytes") as u64,
            segment_ms: number("segment.ms"),
            segment_jitter_ms: number("segment.jitter.ms"),
            index_interval_bytes: number("index.interval.bytes") as u64,
            max_index_bytes: number("segment.index.bytes") as u64,
            max_message_bytes: number("max.message.bytes") as usize,
            max_decompressed_message_bytes: number("max.decompressed.message.bytes") as usize,
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            compression: text("compression.type"),
            gzip_level: number("compression.gzip.level") as i32,
            zstd_level: number("compression.zstd.level") as i32,
            deletes: items(&policy).any(|policy| policy == "delete"),
            compacted: items(&policy).any(|policy| policy == "compact"),
            retention_ms: Some(number("retention.ms")).filter(|ms| *ms >= 0),
            retention_bytes: number("retention.bytes").try_into().ok(),
            delete_retention_ms: number("delete.retention.ms"),
            min_dirty_ratio: text("min.cleanable.dirty.ratio").parse().expect("the table gives it a ratio as default"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
        }
    }
}
