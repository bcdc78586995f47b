//! A topic's settings: its own overrides, over the broker's.

use std::collections::BTreeMap;

use super::error::{self, ConfigError};
use super::kind::items;
use super::table::{SETTINGS, Setting};
use super::values::{Layer, Source, Values};

/// The settings that were given for a topic.
pub type Overrides = BTreeMap<String, String>;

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

fn start(text: &str) -> String {
    text.chars().take(200).collect()
}

pub fn topic_setting(key: &str) -> Result<&'static Setting, ConfigError> {
    Setting::for_topic(key).ok_or_else(|| ConfigError::UnknownTopicSetting {
        key: start(key),
        hint: error::hint(key, SETTINGS.iter().filter_map(|setting| setting.topic_name)),
    })
}

/// Checks a setting for a topic, and returns its value in the usual spelling.
pub fn check_topic_setting(key: &str, value: &str) -> Result<String, ConfigError> {
    const MAX_VALUE_BYTES: usize = 16 << 10;
    let setting = topic_setting(key)?;
    if value.len() > MAX_VALUE_BYTES {
        return Err(ConfigError::value(key, &start(value), "it is longer than 16 KiB"));
    }
    setting.normalize(key, value)
}

impl Values {
    /// Where `setting` has a value for a topic, the deciding place first.
    pub fn topic_layers(&self, setting: &Setting, overrides: &Overrides) -> Vec<Layer> {
        let own = setting.topic_name.and_then(|name| Some(Layer::new(name, Source::Topic, overrides.get(name)?)));
        own.into_iter().chain(self.layers(setting)).collect()
    }

    pub fn topic(&self, overrides: &Overrides) -> TopicConfig {
        let text = |name| {
            let setting = Setting::for_topic(name).expect("the name is in the table");
            // Overrides come from the metadata log, so they are checked again.
            let mut layers = self.topic_layers(setting, overrides).into_iter();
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
