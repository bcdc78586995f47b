//! Where settings come from. Each source overrides those added before it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use super::error::ConfigError;
use super::foreign;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// `KAFKA_*` variables, as keys, that belong to start scripts, images and Kubernetes.
const NOT_SETTINGS: &[&str] = &[
    "home",
    "version",
    "opts",
    "heap.opts",
    "jmx.",
    "log4j.",
    "log.level",
    "tools.",
    "gc.",
    "jvm.",
    "confluent.",
    "port",
    "port.",
    "service.",
    "enable.kraft",
    "kraft.",
    "volume.dir",
];

/// Settings as text, not yet checked.
#[derive(Clone, Default)]
pub struct Sources(pub(super) BTreeMap<String, String>);

impl Sources {
    pub fn set(&mut self, key: &str, value: &str) -> &mut Sources {
        self.0.insert(key.trim().to_lowercase(), value.trim().to_owned());
        self
    }

    /// Adds a Java properties file.
    pub fn file(&mut self, path: &Path) -> Result<&mut Sources, ConfigError> {
        let failed = |cause: String| ConfigError::File { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| failed(error.to_string()))? as u64 > MAX_FILE_BYTES {
            return Err(failed("it is over 1 MiB, which no properties file is".to_owned()));
        }
        // The parser's own decoding panics if the file ends within a character.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for line in java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| failed(error.to_string()))?;
            if let java_properties::LineContent::KVPair(key, value) = line.content() {
                if [key, value].iter().any(|text| text.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
                    return Err(failed(format!("line {} is not UTF-8 text", line.line_number())));
                }
                self.set(key, value);
            }
        }
        Ok(self)
    }

    /// Adds the `KAFKA_*` variables. In their names `_` stands for a dot, `__` for `_` and `___` for `-`.
    pub fn environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) -> &mut Sources {
        // Bitnami's image has a longer prefix, which wins.
        let mut variables = Vec::from_iter(variables);
        variables.sort_by_key(|(name, _)| name.starts_with("KAFKA_CFG_"));
        for (name, value) in variables {
            let Some(name) = name.strip_prefix("KAFKA_CFG_").or(name.strip_prefix("KAFKA_")) else { continue };
            let key = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
            if !foreign::matches(NOT_SETTINGS, &key) {
                self.set(&key, &value);
            }
        }
        self
    }

    /// Adds one `key=value` from the command line.
    pub fn assignment(&mut self, text: &str) -> Result<&mut Sources, ConfigError> {
        // What follows the key may be a secret.
        let key = || text.split([' ', ':']).next().unwrap_or_default().to_owned();
        let (key, value) = text.split_once('=').ok_or_else(|| ConfigError::Override(key()))?;
        Ok(self.set(key, value))
    }
}
