//! Checked settings, and the layers that decide each one's value.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::error::{self, ConfigError};
use super::foreign::{self, Foreign};
use super::kind::Kind;
use super::sources::Sources;
use super::table::{SETTINGS, SYNONYMS, Setting};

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
#[derive(Clone, Debug, Default)]
pub struct Values {
    given: BTreeMap<&'static str, String>,
    /// Those that were changed since: for this broker, and for all.
    dynamic: [BTreeMap<String, String>; 2],
    /// What the operator should hear about them.
    pub warnings: Vec<String>,
    pub not_enforced: Vec<String>,
    pub meaningless: Vec<String>,
}

impl Values {
    pub(super) fn check(sources: &Sources) -> Result<Values, ConfigError> {
        let mut values = Values::default();
        for (key, value) in &sources.0 {
            let shown = || key.escape_debug().to_string();
            match (Setting::for_broker(key), foreign::classify(key)) {
                (Some(setting @ Setting { broker_name: Some(name), .. }), _) => {
                    let value = setting.normalize(key, value)?;
                    values.not_enforced.extend((!setting.enforced).then(shown));
                    // Kafka's way to leave it unset.
                    if (*name, value.as_str()) != ("broker.id", "-1")
                        && !(value.is_empty() && setting.kind == Kind::Text)
                    {
                        values.given.insert(name, value);
                    }
                }
                (_, Some(Foreign::Security)) if !foreign::is_off(key, value) => {
                    return Err(ConfigError::Security(key.clone()));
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

    pub(super) fn get<T: FromStr>(&self, name: &str) -> T {
        self.text(name).parse().ok().expect("the table's kind fits the type")
    }
}
