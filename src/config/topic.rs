//! A topic's settings: its own overrides, over the broker's.

use super::kind::items;
use super::scope::{Overrides, Scope};
use super::table::Setting;
use super::values::Values;

/// The settings that a topic's partitions act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub index_interval_bytes: u64,
    pub max_index_bytes: u64,
    pub max_message_bytes: usize,
    pub max_decompressed_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub compacted: bool,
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
        TopicConfig {
            segment_bytes: number("segment.bytes") as u64,
            index_interval_bytes: number("index.interval.bytes") as u64,
            max_index_bytes: number("segment.index.bytes") as u64,
            max_message_bytes: number("max.message.bytes") as usize,
            max_decompressed_message_bytes: number("max.decompressed.message.bytes") as usize,
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            compacted: items(&text("cleanup.policy")).any(|policy| policy == "compact"),
        }
    }
}
