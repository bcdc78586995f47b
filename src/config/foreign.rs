//! Kafka's other settings, which have no row in the table. A name that ends in a dot is a prefix.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    /// Running without it would expose what it is meant to protect.
    Security,
    /// It belongs to a feature that does not exist yet.
    NotEnforced,
    /// It tunes something that Ottla does not have.
    Meaningless,
}

pub const SECURITY: &[&str] = &[
    "ssl.",
    "sasl.",
    "security.",
    "delegation.",
    "authorizer.",
    "principal.builder.class",
    "create.topic.policy.class.name",
    "alter.config.policy.class.name",
];

pub const NOT_ENFORCED: &[&str] = &[
    "controller.",
    "replica.",
    "replication.",
    "transaction.",
    "group.consumer.",
    "group.share.",
    "group.streams.",
    "group.coordinator.rebalance.protocols",
    "share.",
    "remote.",
    "client.quota.",
    "errors.",
    "listener.name.",
    "max.connection.creation.rate",
    "metadata.log.dir",
    "initial.broker.registration.timeout.ms",
    "cordoned.log.dirs",
    "config.providers",
    "config.providers.",
    "cluster.id",
];

pub const MEANINGLESS: &[&str] = &[
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.keymanager.algorithm",
    "ssl.trustmanager.algorithm",
    "sasl.kerberos.kinit.cmd",
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.ticket.renew.jitter",
    "sasl.kerberos.ticket.renew.window.factor",
    "num.network.threads",
    "num.io.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.",
    "background.threads",
    "queued.max.requests",
    "socket.send.buffer.bytes",
    "socket.receive.buffer.bytes",
    "socket.listen.backlog.size",
    "socket.connection.",
    "request.timeout.ms",
    "early.start.listeners",
    "add.partitions.to.txn.",
    "log.cleaner.threads",
    "log.cleaner.io.",
    "log.flush.scheduler.interval.ms",
    "log.flush.offset.",
    "log.flush.start.",
    "log.dir.failure.timeout.ms",
    "log.message.format.version",
    "inter.broker.protocol.version",
    "metadata.",
    "metric.reporters",
    "metrics.",
    "kafka.metrics.",
    "telemetry.",
    "group.coordinator.",
    "offsets.load.buffer.size",
    "offsets.topic.compression.codec",
    "fetch.purgatory.",
    "producer.purgatory.",
    "delete.records.purgatory.",
    "alter.log.dirs.",
    "follower.fetch.",
    "broker.id.generation.enable",
    "reserved.broker.max.id",
    "confluent.",
    "zookeeper.",
];

pub fn matches(patterns: &[&str], key: &str) -> bool {
    patterns.iter().any(|pattern| if pattern.ends_with('.') { key.starts_with(pattern) } else { key == *pattern })
}

pub fn classify(key: &str) -> Option<Foreign> {
    let for_one_listener =
        key.starts_with("listener.name.") && key.match_indices('.').any(|(at, _)| matches(SECURITY, &key[at + 1..]));
    if (for_one_listener || matches(SECURITY, key)) && !MEANINGLESS.contains(&key) {
        Some(Foreign::Security)
    } else if matches(NOT_ENFORCED, key) {
        Some(Foreign::NotEnforced)
    } else {
        matches(MEANINGLESS, key).then_some(Foreign::Meaningless)
    }
}

/// Whether a security setting with this value asks for nothing that Ottla does not do anyway.
pub fn is_off(key: &str, value: &str) -> bool {
    const DEFAULT_BUILDER: &str = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
    value.is_empty() || (key, value) == ("principal.builder.class", DEFAULT_BUILDER)
}
