//! Properties files, and the value of each setting.

use std::io::Write;

use super::input::Input;
use crate::config::{Config, SETTINGS, Sources};

/// Parts end at 0xff. The first is a file, and each other one chooses a setting and gives its value.
pub fn settings(input: &[u8]) {
    let (mut parts, mut sources) = (input.split(|byte| *byte == 0xff), Sources::default());
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(parts.next().unwrap_or_default()).unwrap();
    let _ = sources.file(file.path()).map_err(|error| error.to_string());
    for mut part in parts.map(Input) {
        let (prefix, setting) = (part.byte(), &SETTINGS[part.below(SETTINGS.len())]);
        let prefix = if prefix % 8 == 7 { "listener.name.sasl_plaintext.plain." } else { "" };
        let key = format!("{prefix}{}", setting.broker_name.unwrap_or_default());
        sources.set(&key, &String::from_utf8_lossy(part.0));
    }
    // Its names would be looked up on the network.
    sources.set("max.connections.per.ip.overrides", "");
    let _ = Config::new(&sources).map_err(|error| error.to_string());
}
