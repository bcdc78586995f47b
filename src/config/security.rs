//! The settings that decide who may connect and what they may do, checked as a whole so that they leave no side door.

use std::time::Duration;

use super::cluster::ClusterConfig;
use super::error::ConfigError;
use super::kind::items;
use super::listeners::{Listener, PROTOCOL_MAP, Protocols, is_loopback};
use super::protection::{ClientAuth, Protection};
use super::secret::Secret;
use super::values::Values;

const ANONYMOUS: &str = "User:ANONYMOUS";
const QUORUM_LOGIN: &str = "sasl.mechanism.controller.protocol";
const BROKER_LOGIN: &str = "sasl.mechanism.inter.broker.protocol";

#[derive(Clone, Debug, Default)]
pub struct AccessConfig {
    /// Without them, everyone who may connect may do everything.
    pub has_acls: bool,
    pub super_users: Vec<String>,
    pub allows_if_no_acl: bool,
}

#[derive(Clone, Debug)]
pub struct SecurityConfig {
    /// Of this node's listeners, and of the two that it reaches on other nodes.
    pub protections: Vec<Protection>,
    /// The listener at which voters are reached.
    pub quorum_listener: String,
    /// The listener at which brokers are reached.
    pub broker_listener: String,
    pub access: AccessConfig,
    pub first_user: Option<(String, Secret)>,
    pub max_handshake: Duration,
    pub failed_login_delay: Duration,
    pub max_anonymous_request_bytes: usize,
}

impl SecurityConfig {
    /// The protocol by which this node reaches brokers.
    pub fn broker_protocol(&self) -> &'static str {
        self.protections.iter().find(|it| it.listener == self.broker_listener).map_or("", Protection::protocol)
    }
}

pub(super) fn parse(
    values: &Values,
    listeners: &[Listener],
    cluster: &ClusterConfig,
) -> Result<SecurityConfig, ConfigError> {
    let protocols = Protocols::new(values)?;
    // A misspelt name would leave its listener without the protection that was meant.
    if let Some((key, name)) = values.listener_keys().find(|(_, name)| protocols.of(name).is_none()) {
        return Err(ConfigError::Insecure(format!("{key:?} is for the listener {name:?}, which {PROTOCOL_MAP} lacks")));
    }
    // Taken as it stands, the placeholder itself would be the password.
    if let Some(key) =
        values.placeholder_key().filter(|_| values.not_enforced.iter().any(|it| it == "config.providers"))
    {
        return Err(ConfigError::secret(
            key,
            "config.providers fill in no ${...}; give the secret in a KAFKA_* variable",
        ));
    }
    let known = Some(&cluster.peer_listener).filter(|name| protocols.of(name).is_some());
    let (quorum, brokers) = (&cluster.quorum_listener, known.unwrap_or(&cluster.quorum_listener));
    let mut protections: Vec<Protection> = Vec::new();
    for name in listeners.iter().map(|it| &it.bind.listener).chain([quorum, brokers]) {
        if protections.iter().all(|it| it.listener != *name) {
            let login_key = (name == brokers && known.is_some()).then_some(BROKER_LOGIN);
            let login_key = login_key.or((name == quorum).then_some(QUORUM_LOGIN));
            protections.push(Protection::new(values, name, protocols.of(name).unwrap_or_default(), login_key)?);
        }
    }
    let (access, has_peers) = (access(values)?, cluster.voters.len() > usize::from(cluster.is_voter));
    let bound = |name: &str| listeners.iter().find(|it| it.bind.listener == name);
    let is_secured =
        access.has_acls || protections.iter().any(|it| bound(&it.listener).is_some() && it.authenticates());
    for protection in &mut protections {
        let name = &protection.listener.clone();
        let is_dialled = has_peers && (name == quorum || name == brokers);
        check_complete(protection, bound(name).is_some(), is_dialled)?;
        let Some(Listener { bind, for_controller, .. }) = bound(name) else { continue };
        let is_private = is_loopback(&bind.host) || protocols.is_mapped_to_plaintext(name);
        // Where ACLs hold back anonymous clients, being anonymous proves nothing.
        protection.trusts_anonymous = !is_secured || (is_private && (*for_controller || !access.has_acls));
        let ways = format!("in {PROTOCOL_MAP}, give it SASL_SSL, or SSL with ssl.client.auth=required");
        if *for_controller && !protection.excludes_strangers() && !protection.trusts_anonymous {
            return Err(ConfigError::Insecure(format!(
                "anyone who reaches the controller listener {name}://{bind} could take over this cluster; {ways}, or \
                 {name}:PLAINTEXT if its network is private"
            )));
        }
        let is_super = access.super_users.iter().any(|it| it == ANONYMOUS);
        if is_dialled && !protection.authenticates() && !protection.trusts_anonymous && !is_super {
            return Err(ConfigError::Insecure(format!(
                "other nodes could not be told from clients on {name}://{bind}; {ways}; if its network is private, add \
                 {ANONYMOUS} to super.users"
            )));
        }
    }
    let first_user = match ["sasl.bootstrap.username", "sasl.bootstrap.password"].map(|key| values.text(key)) {
        [user, password] if user.is_empty() != password.is_empty() => {
            return Err(ConfigError::secret(
                "sasl.bootstrap.password",
                "it goes together with sasl.bootstrap.username",
            ));
        }
        [user, password] => (!user.is_empty()).then(|| (user, Secret::new(password))),
    };
    Ok(SecurityConfig {
        protections,
        quorum_listener: quorum.clone(),
        broker_listener: brokers.clone(),
        access,
        first_user,
        max_handshake: values.millis("connections.max.handshake.ms"),
        failed_login_delay: values.millis("connection.failed.authentication.delay.ms"),
        max_anonymous_request_bytes: values.get("sasl.server.max.receive.size"),
    })
}

/// Whether there is all that it takes to serve the listener, and to reach it on other nodes.
fn check_complete(protection: &Protection, is_bound: bool, is_dialled: bool) -> Result<(), ConfigError> {
    let missing = |what: &str| Err(ConfigError::Insecure(format!("the listener {} needs {what}", protection.listener)));
    if let Some(tls) = &protection.tls {
        let checks_clients = tls.client_auth != ClientAuth::None;
        if tls.keystore.is_none() && (is_bound || (is_dialled && checks_clients)) {
            return missing("a certificate and its key in ssl.keystore.location");
        }
        if tls.truststore.is_none() && (is_dialled || (is_bound && checks_clients)) {
            return missing("the certificates to trust in ssl.truststore.location");
        }
    }
    if is_dialled && protection.sasl.as_ref().is_some_and(|sasl| sasl.login.is_none()) {
        return missing("a username and password in sasl.jaas.config, for the enabled mechanism by which nodes log in");
    }
    Ok(())
}

fn access(values: &Values) -> Result<AccessConfig, ConfigError> {
    let text = values.text("super.users");
    let super_users: Vec<String> = text.split(';').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect();
    let is_one_user = |it: &String| it.starts_with("User:") && items(it).skip(1).all(|part| !part.starts_with("User:"));
    if !super_users.iter().all(is_one_user) {
        return Err(ConfigError::value("super.users", &text, "expected User:NAME, with semicolons between several"));
    }
    Ok(AccessConfig {
        has_acls: !values.text("authorizer.class.name").is_empty(),
        super_users,
        allows_if_no_acl: values.get("allow.everyone.if.no.acl.found"),
    })
}
