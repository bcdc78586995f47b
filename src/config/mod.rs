//! Settings, under Kafka's names. One table drives parsing, DescribeConfigs and `docs/configuration.md`.

mod broker;
mod cluster;
mod container;
mod error;
mod first_topics;
mod foreign;
mod group;
mod http;
mod jaas;
mod kind;
mod limits;
mod listeners;
mod local;
mod naming;
mod protection;
#[cfg(test)]
mod reference;
mod scope;
mod secret;
mod security;
mod sources;
mod table;
mod topic;
mod values;

pub use broker::{Config, TransactionConfig};
pub use cluster::ClusterConfig;
pub use error::ConfigError;
pub use first_topics::FirstTopic;
pub use group::{ConsumerTiming, GroupConfig};
pub use kind::{Kind, items};
pub use listeners::Listener;
pub use local::local_cluster;
pub use protection::{ClientAuth, Contents, Login, Offer, Protection, SaslConfig, Store, TlsConfig};
pub use scope::{Overrides, Scope};
pub use secret::Secret;
pub use security::{AccessConfig, SecurityConfig};
pub use sources::Sources;
pub use table::{SETTINGS, Setting};
pub use topic::TopicConfig;
pub use values::{Layer, Source, Values};
