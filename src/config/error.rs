//! Why settings are refused. Users' text is quoted, so that a message stays on one line.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {path:?}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("--override takes key=value, and the one that starts with {0:?} has no \"=\"")]
    Override(String),
    #[error("invalid value {value:?} for {key}: {reason}")]
    Value { key: String, value: String, reason: String },
    /// The value may be a secret, so it is left out.
    #[error("{0:?} is a security setting that Ottla cannot honour; remove it to run without it")]
    Security(String),
    #[error("invalid value for {key}: {reason}")]
    Secret { key: String, reason: String },
    #[error("{0}")]
    Insecure(String),
    #[error("{0:?} cannot be changed while the broker runs; only the defaults for topics can")]
    NotDynamic(String),
    #[error("unknown {scope} setting {key:?}{hint}")]
    UnknownSetting { scope: &'static str, key: String, hint: String },
}

impl ConfigError {
    pub(super) fn value(key: &str, value: &str, reason: impl Into<String>) -> ConfigError {
        ConfigError::Value { key: key.to_owned(), value: value.to_owned(), reason: reason.into() }
    }

    /// For a value that may not be shown.
    pub(super) fn secret(key: &str, reason: impl Into<String>) -> ConfigError {
        ConfigError::Secret { key: key.to_owned(), reason: reason.into() }
    }
}

/// "; did you mean ...?", or nothing if no name is close.
pub(super) fn hint<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> String {
    let key: String = key.chars().take(100).collect();
    let nearest = names.map(|name| (strsim::damerau_levenshtein(&key, name), name)).min();
    let close = nearest.filter(|(distance, _)| *distance <= (key.len() / 3).max(2));
    close.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}
