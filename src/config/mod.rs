//! Settings, under Kafka's names. One table drives parsing, DescribeConfigs and `docs/configuration.md`.

mod broker;
mod error;
mod foreign;
mod kind;
mod listeners;
#[cfg(test)]
mod reference;
mod sources;
mod table;
mod topic;
mod values;

pub use broker::{Config, GroupConfig};
pub use error::ConfigError;
pub use kind::Kind;
pub use listeners::Listener;
pub use sources::Sources;
pub use table::{SETTINGS, Setting};
pub use topic::{Overrides, TopicConfig, check_topic_setting};
pub use values::{Layer, Source, Values};
