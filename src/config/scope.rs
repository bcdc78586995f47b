//! The settings that can be changed while the cluster runs, over those that a broker was started with.

use std::collections::BTreeMap;

use super::error::{self, ConfigError};
use super::foreign::{self, Foreign};
use super::table::{SETTINGS, Setting};
use super::values::{Layer, Source, Values};

const MAX_VALUE_BYTES: usize = 16 << 10;

/// The settings that were given for one topic, group or broker.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Group,
    /// The defaults for topics.
    Broker,
}

fn start(text: &str) -> String {
    text.chars().take(200).collect()
}

impl Scope {
    pub fn name_of(self, setting: &Setting) -> Option<&'static str> {
        match self {
            Scope::Topic => setting.topic_name,
            Scope::Group => setting.group_name,
            Scope::Broker => setting.topic_name.and(setting.broker_name),
        }
    }

    /// Whether `key` tunes a part of Kafka that Ottla does not have, so that any value is as good as none.
    pub fn ignores(self, key: &str) -> bool {
        self == Scope::Broker
            && Setting::for_broker(key).is_none()
            && foreign::classify(key) == Some(Foreign::Meaningless)
    }

    pub fn setting(self, key: &str) -> Result<&'static Setting, ConfigError> {
        let is_static = Setting::for_broker(key).map_or(foreign::classify(key).is_some(), |it| it.topic_name.is_none());
        if self == Scope::Broker && is_static {
            return Err(ConfigError::NotDynamic(start(key)));
        }
        SETTINGS.iter().find(|setting| self.name_of(setting) == Some(key)).ok_or_else(|| ConfigError::UnknownSetting {
            scope: ["topic", "group", "broker"][self as usize],
            key: start(key),
            hint: error::hint(key, SETTINGS.iter().filter_map(|setting| self.name_of(setting))),
        })
    }

    /// Returns the value in the usual spelling.
    pub fn check(self, key: &str, value: &str) -> Result<String, ConfigError> {
        let setting = self.setting(key)?;
        if value.len() > MAX_VALUE_BYTES {
            return Err(ConfigError::value(key, &start(value), "it is longer than 16 KiB"));
        }
        setting.normalize(key, value)
    }
}

impl Values {
    /// Where `setting` has a value for a topic or group, the deciding place first.
    pub fn layers_in(&self, scope: Scope, setting: &Setting, overrides: &Overrides) -> Vec<Layer> {
        let source = if scope == Scope::Topic { Source::Topic } else { Source::Group };
        let own = scope.name_of(setting).and_then(|name| Some(Layer::new(name, source, overrides.get(name)?)));
        own.into_iter().chain(self.layers(setting)).collect()
    }
}
