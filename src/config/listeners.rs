//! `listeners`, with the settings that name and advertise them.

use std::collections::HashMap;
use std::net::IpAddr;

use super::error::ConfigError;
use super::kind::items;
use super::values::Values;
use crate::types::{Endpoint, split_address};

const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
pub(super) const PROTOCOL_MAP: &str = "listener.security.protocol.map";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        PROTOCOLS[2 * usize::from(self.has_sasl) + usize::from(self.has_tls)]
    }
}

/// The security protocol of each listener name.
pub(super) struct Protocols {
    mapped: HashMap<String, String>,
    pub controllers: Vec<String>,
}

impl Protocols {
    pub fn new(values: &Values) -> Result<Protocols, ConfigError> {
        let (map, mut mapped) = (values.text(PROTOCOL_MAP).to_uppercase(), HashMap::new());
        for item in items(&map) {
            let pair = item.split_once(':').map(|(name, protocol)| (name.trim(), protocol.trim()));
            let expected = || ConfigError::value(PROTOCOL_MAP, item, format!("expected NAME:{}", PROTOCOLS.join("|")));
            let (name, protocol) = pair.filter(|(_, protocol)| PROTOCOLS.contains(protocol)).ok_or_else(expected)?;
            if mapped.insert(name.to_owned(), protocol.to_owned()).is_some_and(|other| other != protocol) {
                return Err(ConfigError::value(PROTOCOL_MAP, item, "this name has another protocol already"));
            }
        }
        let controllers = items(&values.text("controller.listener.names")).map(str::to_uppercase).collect();
        Ok(Protocols { mapped, controllers })
    }

    pub fn of(&self, name: &str) -> Option<Protocol> {
        let own = PROTOCOLS.contains(&name).then_some(name);
        let by_default = self.controllers.iter().any(|it| it == name).then_some("PLAINTEXT");
        let protocol = self.mapped.get(name).map(String::as_str).or(own).or(by_default)?;
        Some(Protocol { has_tls: protocol.ends_with("SSL"), has_sasl: protocol.starts_with("SASL") })
    }

    pub fn is_mapped_to_plaintext(&self, name: &str) -> bool {
        self.mapped.get(name).is_some_and(|protocol| protocol == "PLAINTEXT")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub bind: Endpoint,
    advertised: Option<Endpoint>,
    /// It serves only other nodes.
    pub for_controller: bool,
    /// No setting names it, and the node can start without it.
    pub is_optional: bool,
}

impl Listener {
    pub(super) fn for_controller(bind: Endpoint, is_optional: bool) -> Listener {
        Listener { bind, advertised: None, for_controller: true, is_optional }
    }

    pub(super) fn for_http(bind: Endpoint, is_optional: bool) -> Listener {
        Listener { bind, advertised: None, for_controller: false, is_optional }
    }

    /// As it is bound, and as it is advertised.
    pub(super) fn addresses(&self) -> impl Iterator<Item = &Endpoint> {
        [&self.bind].into_iter().chain(&self.advertised)
    }

    /// What clients are told, once the port is known. An empty host stands for the address that they reached.
    pub fn advertised(&self, bound_port: u16) -> Endpoint {
        let Endpoint { listener, host, port } = self.advertised.as_ref().unwrap_or(&self.bind).clone();
        let host = if is_wildcard(&host) { String::new() } else { host };
        Endpoint { listener, host, port: if port == 0 { bound_port } else { port } }
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

pub(super) fn endpoint(text: &str) -> Option<Endpoint> {
    let (listener, address) = text.split_once("://")?;
    let (host, port) = split_address(address)?;
    let plain = |text: &str, more: &str| {
        text.len() <= 255 && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    let valid = !listener.is_empty() && plain(listener, "_-") && plain(host, "._-:%");
    valid.then_some(Endpoint { listener: listener.to_uppercase(), host: host.to_owned(), port })
}

fn endpoints(values: &Values, key: &str) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in items(&values.text(key)) {
        let endpoint = endpoint(item).ok_or_else(|| ConfigError::value(key, item, "expected NAME://host:port"))?;
        if endpoints.iter().any(|other| other.listener == endpoint.listener) {
            return Err(ConfigError::value(key, item, "each listener needs a name of its own"));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

pub(super) fn parse(values: &Values) -> Result<Vec<Listener>, ConfigError> {
    let protocols = Protocols::new(values)?;
    let is_controller = |name: &str| protocols.controllers.iter().any(|controller| controller == name);
    let (bound, advertised) = (endpoints(values, "listeners")?, endpoints(values, "advertised.listeners")?);
    let refuse = |key, endpoint: &Endpoint, reason: String| {
        Err(ConfigError::value(key, &format!("{}://{endpoint}", endpoint.listener), reason))
    };
    if let Some(endpoint) = bound.iter().find(|endpoint| protocols.of(&endpoint.listener).is_none()) {
        return refuse("listeners", endpoint, format!("{PROTOCOL_MAP} has no entry for this name"));
    }
    for endpoint in advertised.iter().filter(|endpoint| !is_controller(&endpoint.listener)) {
        if is_wildcard(&endpoint.host) {
            return refuse("advertised.listeners", endpoint, "clients cannot connect to a wildcard address".to_owned());
        }
        if !bound.iter().any(|bound| bound.listener == endpoint.listener) {
            return refuse("advertised.listeners", endpoint, "listeners has no entry of this name".to_owned());
        }
    }
    let listener = |bind: Endpoint| Listener {
        advertised: advertised.iter().find(|it| it.listener == bind.listener).cloned(),
        for_controller: is_controller(&bind.listener),
        is_optional: false,
        bind,
    };
    Ok(bound.into_iter().map(listener).collect())
}
