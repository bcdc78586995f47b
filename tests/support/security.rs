//! A broker with users.

use super::process::{Broker, Product};
use super::wire::Access;

pub const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// Its password is `NAME-secret`.
pub fn user(name: &str) -> Access {
    Access { tls: None, login: Some((name.to_owned(), format!("{name}-secret"))) }
}

/// Gives the client listener this protocol. With SASL it knows `admin`, `alice` and `bob`, and `connect` logs in as
/// the first, who is a super user.
pub fn add_users(broker: &mut Broker, protocol: &str) {
    let users = ["admin", "alice", "bob"].map(|name| format!("user_{name}=\"{name}-secret\"")).join(" ");
    broker.configure(&[
        &format!("listener.security.protocol.map=PLAINTEXT:{protocol},CONTROLLER:PLAINTEXT"),
        "inter.broker.listener.name=PLAINTEXT\nsuper.users=User:admin;User:ANONYMOUS",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\nsasl.mechanism.inter.broker.protocol=PLAIN",
        &format!("listener.name.plaintext.plain.sasl.jaas.config={PLAIN_MODULE} username=admin password=\"admin-secret\" {users};"),
        "listener.name.plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
        "listener.name.plaintext.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
    ]);
    broker.access.login = user("admin").login.filter(|_| protocol.starts_with("SASL"));
}

/// With those users, and not yet started.
pub fn secured(product: Product, protocol: &str, settings: &[&str]) -> Broker {
    let mut broker = Broker::prepare(product, &[]);
    add_users(&mut broker, protocol);
    broker.configure(settings);
    broker
}
