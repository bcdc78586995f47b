//! Checked settings, and the layers that decide each one's value.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::error::{self, ConfigError};
use super::foreign::{self, Foreign};
use super::kind::Kind;
use super::sources::Sources;
use super::table::{SETTINGS, SYNONYMS, Setting};
use crate::types::Mechanism;

const ALONE: &str = "Brokers are one cluster only if each has the same controller.quorum.voters.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Group,
    /// Changed while the cluster runs, for this broker or for all.
    DynamicBroker,
    DynamicDefault,
    Broker,
    Default,
}

/// One place where a setting has a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub name: &'static str,
    pub source: Source,
    /// As it was given, in this name's unit.
    pub value: String,
    factor: i64,
}

impl Layer {
    pub fn new(name: &'static str, source: Source, value: &str) -> Layer {
        Layer { name, source, value: value.to_owned(), factor: 1 }
    }

    /// The value in the unit of the setting that it stands for. A negative time means "forever" in any unit.
    pub fn converted(&self) -> String {
        match self.value.parse::<i64>() {
            Ok(number) if self.factor > 1 && number > 0 => number.saturating_mul(self.factor).to_string(),
            _ => self.value.clone(),
        }
    }
}

/// The broker settings that were given.
#[derive(Clone, Default)]
pub struct Values {
    given: BTreeMap<&'static str, String>,
    /// Those that start with `listener.name.`.
    for_listeners: BTreeMap<String, String>,
    /// Those that were changed since: for this broker, and for all.
    dynamic: [BTreeMap<String, String>; 2],
    /// What the operator should hear about them.
    pub warnings: Vec<String>,
    pub not_enforced: Vec<String>,
    pub meaningless: Vec<String>,
}

/// Some are secrets.
impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}

/// The setting in `listener.name.NAME.SETTING` or `listener.name.NAME.MECHANISM.SETTING`, if it can be set like that.
fn listeners_setting(key: &str) -> Option<&'static Setting> {
    const FOR_MECHANISMS: [&str; 2] = ["sasl.jaas.config", "connections.max.reauth.ms"];
    let (_, name) = key.strip_prefix("listener.name.")?.split_once('.')?;
    let name = match name.split_once('.')? {
        (mechanism, name) if Mechanism::named(&mechanism.to_uppercase()).is_some() => {
            FOR_MECHANISMS.contains(&name).then_some(name)
        }
        (kind, _) => {
            (kind == "ssl" || name == "sasl.enabled.mechanisms" || FOR_MECHANISMS.contains(&name)).then_some(name)
        }
    };
    Setting::for_broker(name?)
}

impl Values {
    pub(super) fn check(sources: &Sources) -> Result<Values, ConfigError> {
        let mut values = Values::default();
        for (key, value) in &sources.0 {
            let shown = || key.escape_debug().to_string();
            if let Some(setting) = listeners_setting(key) {
                values.for_listeners.insert(key.clone(), setting.normalize(key, value)?);
                continue;
            }
            match (Setting::for_broker(key), foreign::classify(key)) {
                (Some(setting @ Setting { broker_name: Some(name), .. }), _) => {
                    let value = setting.normalize(key, value)?;
                    values.not_enforced.extend((!setting.enforced).then(shown));
                    // Kafka's way to leave it unset.
                    if (*name, value.as_str()) != ("broker.id", "-1")
                        && !(value.is_empty() && matches!(setting.kind, Kind::Text | Kind::Password))
                    {
                        values.given.insert(name, value);
                    }
                }
                (_, Some(Foreign::Security)) if !foreign::is_off(key, value) => {
                    return Err(ConfigError::Security(key.clone()));
                }
                _ if key == "zookeeper.connect" && !sources.0.contains_key("controller.quorum.voters") => {
                    values.warnings.push(format!("{key} is ignored, so THIS BROKER RUNS ALONE. {ALONE}"));
                }
                (_, Some(Foreign::NotEnforced)) => values.not_enforced.push(shown()),
                (_, Some(_)) => values.meaningless.push(shown()),
                (_, None) => {
                    let others = [foreign::SECURITY, foreign::NOT_ENFORCED, foreign::MEANINGLESS].concat();
                    let names = SETTINGS.iter().filter_map(|setting| setting.broker_name).chain(others);
                    let hint = match Setting::for_topic(key).and_then(|setting| setting.broker_name) {
                        Some(name) => format!("; did you mean {name}?"),
                        None => error::hint(key, names.filter(|name| !name.ends_with('.'))),
                    };
                    values.warnings.push(format!("ignoring the unknown setting {key:?}{hint}"));
                }
            }
        }
        Ok(values)
    }

    pub fn with_dynamic(&self, dynamic: [BTreeMap<String, String>; 2]) -> Values {
        Values { given: self.given.clone(), dynamic, ..Values::default() }
    }

    /// Where `setting` has a value on this broker, the deciding place first.
    pub fn layers(&self, setting: &Setting) -> Vec<Layer> {
        let name = setting.broker_name.or(setting.topic_name).unwrap_or_default();
        let synonyms = SYNONYMS.iter().filter(|(of, ..)| *of == name).map(|&(_, synonym, factor)| (synonym, factor));
        let given = [(name, 1)].into_iter().chain(synonyms).filter_map(|(name, factor)| {
            self.given.get(name).map(|value| Layer { factor, ..Layer::new(name, Source::Broker, value) })
        });
        let dynamic = self.dynamic.iter().zip([Source::DynamicBroker, Source::DynamicDefault]);
        let dynamic = dynamic.filter_map(|(values, source)| Some(Layer::new(name, source, values.get(name)?)));
        dynamic.chain(given).chain(setting.default.map(|value| Layer::new(name, Source::Default, value))).collect()
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// A broker setting's value, empty if it has none.
    pub(super) fn text(&self, name: &str) -> String {
        let setting = Setting::for_broker(name).expect("the name is in the table");
        self.layers(setting).first().map(Layer::converted).unwrap_or_default()
    }

    /// A setting after the first of `prefixes` that has it, or else for all listeners, with the key that gave it.
    pub(super) fn for_listener(&self, prefixes: &[&str], name: &str) -> (String, String) {
        let own = prefixes.iter().find_map(|prefix| self.for_listeners.get_key_value(&format!("{prefix}{name}")));
        own.map_or_else(|| (name.to_owned(), self.text(name)), |(key, value)| (key.clone(), value.clone()))
    }

    /// The settings for single listeners, each with its listener's name.
    pub(super) fn listener_keys(&self) -> impl Iterator<Item = (&str, String)> {
        self.for_listeners.keys().filter_map(|key| Some((key.as_str(), key.split('.').nth(2)?.to_uppercase())))
    }

    /// A setting whose value has `${`.
    pub(super) fn placeholder_key(&self) -> Option<&str> {
        let all = self
            .given
            .iter()
            .map(|(key, value)| (*key, value))
            .chain(self.for_listeners.iter().map(|(key, value)| (&**key, value)));
        all.into_iter().find(|(_, value)| value.contains("${")).map(|(key, _)| key)
    }

    pub(super) fn millis(&self, name: &str) -> Duration {
        Duration::from_millis(self.get::<u64>(name).min(1 << 40))
    }

    pub(super) fn get<T: FromStr>(&self, name: &str) -> T {
        self.text(name).parse().ok().expect("the table's kind fits the type")
    }
}
