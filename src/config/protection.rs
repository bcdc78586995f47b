//! How one listener is protected: its TLS and SASL settings. Other nodes' listeners of that name are reached by the same.

use std::path::PathBuf;
use std::time::Duration;

use super::error::ConfigError;
use super::jaas;
use super::kind::items;
use super::listeners::Protocol;
use super::naming::NamingRules;
use super::secret::Secret;
use super::values::Values;
use crate::types::Mechanism;

#[derive(Clone, Debug)]
pub struct Protection {
    pub listener: String,
    pub tls: Option<TlsConfig>,
    pub sasl: Option<SaslConfig>,
    /// Whoever gets in unnamed may be a node, since the listener is private or the whole node is open.
    pub trusts_anonymous: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug)]
pub struct TlsConfig {
    pub keystore: Option<Store>,
    pub truststore: Option<Store>,
    pub client_auth: ClientAuth,
    pub protocols: Vec<String>,
    /// Empty for all.
    pub cipher_suites: Vec<String>,
    /// Another node's certificate must name the host that was dialled.
    pub checks_host: bool,
    pub naming: NamingRules,
}

impl TlsConfig {
    pub fn for_client(keystore: Option<Store>, truststore: Store) -> TlsConfig {
        TlsConfig {
            keystore,
            truststore: Some(truststore),
            client_auth: ClientAuth::None,
            protocols: ["TLSv1.3", "TLSv1.2"].map(str::to_owned).into(),
            cipher_suites: Vec::new(),
            checks_host: true,
            naming: NamingRules::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    /// The setting that gives it.
    pub key: String,
    pub contents: Contents,
    pub password: Secret,
}

#[derive(Clone, Debug)]
pub enum Contents {
    Pkcs12File(PathBuf),
    PemFile(PathBuf),
    Pem(Secret),
}

#[derive(Clone, Debug)]
pub struct SaslConfig {
    pub offers: Vec<Offer>,
    /// Only on a listener that nodes use.
    pub login: Option<Login>,
}

/// A mechanism that a listener takes.
#[derive(Clone, Debug)]
pub struct Offer {
    pub mechanism: Mechanism,
    pub users: Vec<(String, Secret)>,
    pub max_session: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

impl Protection {
    /// `login_key` names the setting that chooses the mechanism between nodes, if they use this listener.
    pub(super) fn new(
        values: &Values,
        listener: &str,
        protocol: Protocol,
        login_key: Option<&str>,
    ) -> Result<Protection, ConfigError> {
        let prefix = format!("listener.name.{}.", listener.to_lowercase());
        Ok(Protection {
            listener: listener.to_owned(),
            trusts_anonymous: false,
            tls: protocol.has_tls.then(|| tls(values, &prefix, protocol.has_sasl)).transpose()?,
            sasl: protocol.has_sasl.then(|| sasl(values, &prefix, login_key)).transpose()?,
        })
    }

    pub fn protocol(&self) -> &'static str {
        Protocol { has_tls: self.tls.is_some(), has_sasl: self.sasl.is_some() }.name()
    }

    /// Whether it keeps out those who do not say who they are.
    pub(super) fn excludes_strangers(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }

    /// Whether it can tell who connects.
    pub fn authenticates(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None)
    }
}

fn tls(values: &Values, prefix: &str, has_sasl: bool) -> Result<TlsConfig, ConfigError> {
    let setting = |name: &str| values.for_listener(&[prefix], name);
    let store = |kind: &str, inline: &[&str]| {
        let is_pem = setting(&format!("ssl.{kind}.type")).1 == "PEM";
        let password = setting(&if is_pem { "ssl.key.password".to_owned() } else { format!("ssl.{kind}.password") }).1;
        let (key, path) = setting(&format!("ssl.{kind}.location"));
        let mut inline = inline.iter().map(|name| setting(name)).filter(|(_, text)| !text.is_empty());
        let (key, contents) = match inline.next() {
            None if path.is_empty() => return Ok(None),
            None => (key, if is_pem { Contents::PemFile(path.into()) } else { Contents::Pkcs12File(path.into()) }),
            Some((other, _)) if !path.is_empty() => {
                return Err(ConfigError::secret(&other, format!("{key} is set too")));
            }
            Some((key, _)) if !is_pem => {
                return Err(ConfigError::secret(&key, format!("it needs ssl.{kind}.type=PEM")));
            }
            Some((key, first)) => (key, Contents::Pem(Secret::new(inline.fold(first, |all, (_, text)| all + &text)))),
        };
        Ok(Some(Store { key, contents, password: Secret::new(password) }))
    };
    // As in Kafka, beside SASL only the listener's own setting asks for certificates.
    let client_auth = match setting("ssl.client.auth") {
        (key, _) if has_sasl && !key.starts_with(prefix) => ClientAuth::None,
        (_, value) if value == "required" => ClientAuth::Required,
        (_, value) if value == "requested" => ClientAuth::Requested,
        _ => ClientAuth::None,
    };
    let (rules_key, rules) = setting("ssl.principal.mapping.rules");
    let list = |name| items(&setting(name).1).map(str::to_owned).collect();
    Ok(TlsConfig {
        keystore: store("keystore", &["ssl.keystore.key", "ssl.keystore.certificate.chain"])?,
        truststore: store("truststore", &["ssl.truststore.certificates"])?,
        client_auth,
        protocols: list("ssl.enabled.protocols"),
        cipher_suites: list("ssl.cipher.suites"),
        checks_host: !setting("ssl.endpoint.identification.algorithm").1.is_empty(),
        naming: NamingRules::parse(&rules).map_err(|reason| ConfigError::value(&rules_key, &rules, reason))?,
    })
}

fn sasl(values: &Values, prefix: &str, login_key: Option<&str>) -> Result<SaslConfig, ConfigError> {
    let (key, enabled) = values.for_listener(&[prefix], "sasl.enabled.mechanisms");
    let chosen = login_key.map(|key| values.text(key));
    let (mut offers, mut login) = (Vec::new(), None);
    for mechanism in items(&enabled).filter_map(Mechanism::named) {
        let prefixes = [&format!("{prefix}{}.", mechanism.name().to_lowercase()), prefix];
        let (key, text) = values.for_listener(&prefixes, "sasl.jaas.config");
        let jaas = jaas::parse(&text).map_err(|reason| ConfigError::secret(&key, reason))?;
        if login.is_none() && chosen.as_ref().is_some_and(|name| name.is_empty() || name == mechanism.name()) {
            login = jaas.login.map(|(user, password)| Login { mechanism, user, password });
        }
        let lifetime = values.for_listener(&prefixes, "connections.max.reauth.ms").1.parse().ok().filter(|ms| *ms > 0);
        let max_session = lifetime.map(|ms: u64| Duration::from_millis(ms.min(1 << 40)));
        offers.push(Offer { mechanism, users: jaas.users, max_session });
    }
    if offers.is_empty() {
        return Err(ConfigError::value(&key, &enabled, "a SASL listener needs a mechanism"));
    }
    Ok(SaslConfig { offers, login })
}
