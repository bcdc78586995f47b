//! Every setting that Ottla understands.

use super::error::ConfigError;
use super::kind::Kind::{self, Between, Bool, Int, List, ListOf, Long, OneOf, Password, Ratio, Text};

#[derive(Debug)]
pub struct Setting {
    /// Its name in a server's properties, and its names on a topic and on a group. At least one is set.
    pub broker_name: Option<&'static str>,
    pub topic_name: Option<&'static str>,
    pub group_name: Option<&'static str>,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// False while the feature that it controls does not exist.
    pub enforced: bool,
    pub doc: &'static str,
}

impl Setting {
    pub fn for_broker(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.broker_name == Some(name))
    }

    pub fn for_topic(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.topic_name == Some(name))
    }

    pub(super) fn normalize(&self, key: &str, value: &str) -> Result<String, ConfigError> {
        self.kind
            .normalize(value)
            .ok_or_else(|| ConfigError::value(key, value, format!("expected {}", self.kind.expectation())))
    }

    const fn topic(self, name: &'static str) -> Setting {
        Setting { topic_name: Some(name), ..self }
    }

    const fn group(self, name: &'static str) -> Setting {
        Setting { group_name: Some(name), ..self }
    }
}

const fn set(name: &'static str, kind: Kind, default: &'static str, doc: &'static str) -> Setting {
    let default = if default.is_empty() && !matches!(kind, List) { None } else { Some(default) };
    Setting { broker_name: Some(name), topic_name: None, group_name: None, kind, default, enforced: true, doc }
}

const fn later(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { enforced: false, ..set(name, kind, default, "Accepted, but not enforced yet.") }
}

const fn later_on_topics(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { broker_name: None, ..later(name, kind, default).topic(name) }
}

const FOREVER: &str = "9223372036854775807";
const UNLIMITED: &str = "2147483647";
const ANY: Kind = Long(i64::MIN);
const CODECS: Kind = OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]);
const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const SELECTORS: Kind = OneOf(&[RACK_AWARE, "org.apache.kafka.common.replica.LeaderSelector"]);
pub(super) const UNIFORM_CLASS: &str = "org.apache.kafka.coordinator.group.assignor.UniformAssignor";
pub(super) const RANGE_CLASS: &str = "org.apache.kafka.coordinator.group.assignor.RangeAssignor";
const ASSIGNORS: Kind = ListOf(&["uniform", "sticky", "range", "roundrobin", UNIFORM_CLASS, RANGE_CLASS]);

const AUTHORIZERS: Kind =
    OneOf(&["", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"]);
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const STORES: Kind = OneOf(&["PKCS12", "PEM", "JKS"]);

/// Other names for a setting, in order of precedence, with the factor that converts their unit.
pub(super) const SYNONYMS: &[(&str, &str, i64)] = &[
    ("node.id", "broker.id", 1),
    ("log.dirs", "log.dir", 1),
    ("log.retention.ms", "log.retention.minutes", 60_000),
    ("log.retention.ms", "log.retention.hours", 3_600_000),
    ("log.roll.ms", "log.roll.hours", 3_600_000),
    ("log.roll.jitter.ms", "log.roll.jitter.hours", 3_600_000),
];

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    set("node.id", Int(0), "1", "This node's id. A data directory keeps the id that it was created with."),
    set("broker.id", Int(-1), "", "An older name for `node.id`."),
    set("broker.rack", Text, "", "Replicas are spread over racks, and consumers can read from their own."),
    set("listeners", List, "PLAINTEXT://localhost:9092", "Where to listen, as `NAME://host:port`. `localhost` is 127.0.0.1 and ::1, an empty host is every interface, and port 0 is any free port."),
    set("advertised.listeners", List, "", "The address that each listener's clients are told. Without one: the listener's own, or on a wildcard the address that the client reached."),
    set("listener.security.protocol.map", List, "", "`NAME:PROTOCOL` for each listener with a name of your own. The protocols are PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL."),
    set("controller.listener.names", List, "CONTROLLER", "The listeners that are for the quorum, not for clients."),
    set("published.port", Int(0), "", "For one node in a container. On a listener with no host to advertise, a client from the gateway or beyond is told `localhost` and this port; 0 is the listener's own."),
    set("create.topics", List, "", "Topics to create at start if they are missing, as `orders:6:1,users:3:1:compact`: name, partitions, replicas and policy."),
    set("log.dirs", List, "./ottla-data", "The data directory. Only one is allowed."),
    set("log.dir", List, "", "An older name for `log.dirs`."),
    set("log.durability", OneOf(&["disk", "page-cache"]), "disk", "With `disk`, what is acknowledged survives a power cut. With `page-cache`, as in Kafka, it survives only the death of the process."),
    set("log.journal.bytes", Long(65_536), "67108864", "A checkpoint starts when the journal reaches this size. Less means faster recovery and more syncs."),
    set("log.reserve.bytes", Long(0), "67108864", "Space that is kept back, at most an eighth of the file system, so that the node can finish its writes and recover when the disk fills."),
    set("auto.create.topics.enable", Bool, "true", "Create a topic when a client asks for its metadata."),
    set("delete.topic.enable", Bool, "true", "Allow topics to be deleted."),
    set("num.partitions", Int(1), "1", "The partitions of a topic that is created without a count."),
    set("http.listen", List, "127.0.0.1:9644", "The address of the console, `/metrics` and the health checks. Empty for none."),
    set("http.allowed.hosts", List, "", "Host names by which the console may be reached, besides `localhost` and any IP address."),
    set("socket.request.max.bytes", Int(1), "104857600", "A larger request closes its connection."),
    set("fetch.max.bytes", Int(1024), "57671680", "The most records in one Fetch answer. A larger first batch is still returned."),
    set("max.connections", Int(0), UNLIMITED, "Further clients wait to be accepted. The limit on open files lowers this."),
    set("max.connections.per.ip", Int(0), UNLIMITED, "Further connections from one address are closed."),
    set("max.connections.per.ip.overrides", List, "", "Other limits for some addresses, as `HOST:COUNT`."),
    set("queued.max.request.bytes", ANY, "268435456", "The memory for large requests and unsent answers, on all connections together; unbounded if 0 or less."),
    set("max.request.partition.size.limit", Int(1), "2000", "The most partitions in one DescribeTopicPartitions answer."),
    set("max.groups", Int(1), "200000", "The most groups in the cluster. Each partition of `__consumer_offsets` takes an equal share."),
    set("max.transactional.ids", Int(1), "200000", "The same for transactional ids and `__transaction_state`."),
    set("quota.window.num", Between(1, 3600), "11", "A client may use its quota ahead of time for this many windows, less one."),
    set("quota.window.size.seconds", Between(1, 3600), "1", "The length of those."),
    set("connections.max.handshake.ms", Long(1), "10000", "Close a connection that has not finished TLS and SASL in this time."),
    set("connections.max.idle.ms", ANY, "600000", "Close a connection that has been silent for this long; never if 0 or less."),
    set("socket.busy.poll.us", Between(0, 10_000), "100", "While a client's requests follow its answers within this time, poll for the next instead of sleeping. It shortens round trips, for CPU time that no other thread wants."),
    set("max.incremental.fetch.session.cache.slots", Int(0), "1000", "Fetch sessions on this node. Further consumers fetch without one."),
    set("producer.id.expiration.ms", Int(1), "86400000", "A partition may forget an idempotent producer that has been silent for this long."),
    set("group.initial.rebalance.delay.ms", Int(0), "0", "How long an empty group waits for more members after each that joins."),
    set("group.min.session.timeout.ms", Int(0), "6000", "The shortest session timeout that a member may ask for."),
    set("group.max.session.timeout.ms", Int(0), "1800000", "The longest session timeout that a member may ask for."),
    set("group.max.size", Int(1), UNLIMITED, "The most members in a classic group."),
    set("group.evict.on.disconnect", Bool, "false", "For development: drop a member that is not static as soon as its connections have closed."),
    set("group.consumer.assignors", ASSIGNORS, "uniform,range,roundrobin", "The assignors that KIP-848 members may ask for. The first is the default."),
    set("group.consumer.session.timeout.ms", Int(1), "45000", "A KIP-848 member that is silent for this long is dropped.").group("consumer.session.timeout.ms"),
    set("group.consumer.min.session.timeout.ms", Int(1), "45000", "The shortest that a group may set."),
    set("group.consumer.max.session.timeout.ms", Int(1), "60000", "The longest that a group may set."),
    set("group.consumer.heartbeat.interval.ms", Int(1), "500", "How often KIP-848 members send heartbeats. One that waits for a partition sends them every 50 ms.").group("consumer.heartbeat.interval.ms"),
    set("group.consumer.min.heartbeat.interval.ms", Int(1), "100", "The shortest that a group may set."),
    set("group.consumer.max.heartbeat.interval.ms", Int(1), "15000", "The longest that a group may set."),
    set("group.consumer.max.size", Int(1), UNLIMITED, "The most members in a KIP-848 group."),
    set("group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional", "In which direction a group with members may change between the classic protocol and KIP-848."),
    set("offsets.retention.minutes", Int(1), "10080", "How long offsets are kept once their group is empty, or from their commit if it does not subscribe to their topic."),
    set("offsets.retention.check.interval.ms", Long(1), "600000", "How often a group's offsets are checked for that, and those of deleted topics dropped."),
    set("offset.metadata.max.bytes", Int(0), "4096", "The longest text beside a committed offset, up to 32,767."),
    set("offsets.topic.num.partitions", Between(1, 10_000), "50", "The partitions of `__consumer_offsets`, when it is created."),
    set("offsets.topic.segment.bytes", Int(1 << 20), "104857600", "The segment size of `__consumer_offsets`, when it is created."),

    set("ssl.keystore.location", Text, "", "The file with this node's key and certificate chain. It is read again when it changes."),
    set("ssl.keystore.type", STORES, "PKCS12", "As in Java, a `JKS` store is read as PKCS#12. The old JKS format is refused."),
    set("ssl.keystore.password", Password, "", "For a PKCS#12 store and the key in it."),
    set("ssl.key.password", Password, "", "For an encrypted PEM key."),
    set("ssl.keystore.key", Password, "", "The key as PEM text, instead of a file."),
    set("ssl.keystore.certificate.chain", Password, "", "The chain that goes with that."),
    set("ssl.truststore.location", Text, "", "The file with the authorities that vouch for clients and other nodes. It is read again when it changes."),
    set("ssl.truststore.type", STORES, "PKCS12", "As for the key."),
    set("ssl.truststore.password", Password, "", "For a PKCS#12 store."),
    set("ssl.truststore.certificates", Password, "", "The authorities as PEM text, instead of a file."),
    set("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none", "Whether clients show certificates. On SASL_SSL it counts only after `listener.name.NAME.`."),
    set("ssl.principal.mapping.rules", Text, "DEFAULT", "Make a user's name of a certificate's subject, as in `RULE:^CN=([^,]*).*$/$1/,DEFAULT`."),
    set("ssl.enabled.protocols", ListOf(&["TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"]), "TLSv1.2,TLSv1.3", "Versions before 1.2 are never spoken."),
    set("ssl.cipher.suites", List, "", "Without it: AES-GCM and ChaCha20, with forward secrecy. No others are ever used."),
    set("ssl.endpoint.identification.algorithm", OneOf(&["https", ""]), "https", "If empty, another node's certificate need not name its host."),
    set("sasl.enabled.mechanisms", ListOf(MECHANISMS), "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN", "What SASL listeners offer."),
    set("sasl.jaas.config", Password, "", "Users as `user_NAME=\"password\"`, and the `username` and `password` by which nodes log in to each other."),
    set("sasl.mechanism.inter.broker.protocol", OneOf(MECHANISMS), "", "How nodes log in to brokers. Without it: the first mechanism that has a `username`."),
    set("sasl.mechanism.controller.protocol", OneOf(MECHANISMS), "", "The same for the controller listener."),
    set("sasl.bootstrap.username", Text, "", "A SCRAM user that is created at start, if the cluster has never had one."),
    set("sasl.bootstrap.password", Password, "", "That user's password."),
    set("sasl.server.max.receive.size", Int(1024), "16384", "The largest request before a client has logged in."),
    set("connections.max.reauth.ms", Long(0), "0", "A SASL client must log in again within this time; never if 0."),
    set("connection.failed.authentication.delay.ms", Int(0), "100", "How long a failed login waits for its answer."),
    set("authorizer.class.name", AUTHORIZERS, "", "Set it to `org.apache.kafka.metadata.authorizer.StandardAuthorizer` to enforce ACLs."),
    set("super.users", Text, "", "Those who may do everything, and act as nodes, as `User:a;User:b`."),
    set("allow.everyone.if.no.acl.found", Bool, "false", "Open a resource that no ACL applies to."),

    set("process.roles", ListOf(&["broker", "controller"]), "", "Without it, a node is a broker, and a controller too if it is a voter."),
    set("controller.quorum.voters", List, "", "The nodes that keep the metadata, as `ID@host:port`. Without it, the node is a cluster of one."),
    set("controller.quorum.bootstrap.servers", List, "", "May name only this node's own controller listener, unless the voters are listed too."),
    set("inter.broker.listener.name", Text, "", "The listener from which followers fetch. Without it: `PLAINTEXT`, or else the first."),
    set("security.inter.broker.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "", "The same, by its protocol."),
    set("broker.heartbeat.interval.ms", Int(1), "250", "How often nodes ping each other. At most a quarter of the session timeout is used."),
    set("broker.session.timeout.ms", Int(100), "2000", "A node that is silent for this long is fenced, or replaced as controller."),
    set("replica.lag.time.max.ms", Long(100), "30000", "A follower that has not caught up for this long leaves the ISR."),
    set("replica.selector.class", SELECTORS, RACK_AWARE, "Whether a consumer that names its rack is sent to an in-sync follower there."),
    set("default.replication.factor", Between(1, 32_767), "", "For a topic that is created without one. Without it: 3, or the number of brokers if that is less."),
    set("offsets.topic.replication.factor", Int(1), "3", "`__consumer_offsets` gains replicas as brokers join, up to this many."),
    set("offsets.commit.timeout.ms", Int(1), "5000", "How long a group's or a transaction's request waits for the replicas of its internal topic."),
    set("auto.leader.rebalance.enable", Bool, "true", "Hand leadership back to preferred replicas."),
    set("leader.imbalance.check.interval.seconds", Long(1), "5", "How long a preferred replica is in sync before it leads again."),
    set("controlled.shutdown.enable", Bool, "true", "Hand leadership over before stopping."),

    set("min.insync.replicas", Int(1), "", "With fewer replicas in sync, nothing is committed and `acks=all` is refused. Without it: half of the replicas, rounded up. The controller's value holds for the whole cluster.").topic("min.insync.replicas"),
    set("unclean.leader.election.enable", Bool, "false", "Elect a replica that may lack committed records, rather than leave a partition without a leader.").topic("unclean.leader.election.enable"),
    set("log.segment.bytes", Int(1 << 20), "1073741824", "The size at which a segment is rolled.").topic("segment.bytes"),
    set("log.index.interval.bytes", Int(0), "4096", "Bytes of log between index entries.").topic("index.interval.bytes"),
    set("log.index.size.max.bytes", Int(4), "10485760", "The index size at which a segment is rolled.").topic("segment.index.bytes"),
    set("message.max.bytes", Int(0), "1048588", "The largest batch, as sent.").topic("max.message.bytes"),
    set("max.decompressed.message.bytes", Int(1), "134217728", "The largest record in a compressed batch. No batch may decompress to more than the default.").topic("max.decompressed.message.bytes"),
    set("log.message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", "Whether records keep the producer's time or get the broker's.").topic("message.timestamp.type"),
    set("log.message.timestamp.before.max.ms", Long(0), FOREVER, "How far a producer's time may be behind the broker's.").topic("message.timestamp.before.max.ms"),
    set("log.message.timestamp.after.max.ms", Long(0), "3600000", "How far a producer's time may be ahead of the broker's.").topic("message.timestamp.after.max.ms"),

    set("log.cleanup.policy", ListOf(&["compact", "delete"]), "delete", "With `delete`, retention applies. With `compact`, only the last record of each key is kept.").topic("cleanup.policy"),
    set("log.retention.ms", Long(-1), "604800000", "A segment is deleted when its newest record is this old; never if -1.").topic("retention.ms"),
    set("log.retention.minutes", Int(-1), "", "The same in minutes."),
    set("log.retention.hours", Int(-1), "", "The same in hours."),
    set("log.retention.bytes", ANY, "-1", "The oldest segment is deleted while a partition would still have this much; never if negative.").topic("retention.bytes"),
    set("log.retention.check.interval.ms", Long(1), "300000", "How often retention is applied. A full disk or a changed setting does so at once."),
    set("log.roll.ms", Long(1), "604800000", "The longest span of time in one segment.").topic("segment.ms"),
    set("log.roll.hours", Int(1), "", "The same in hours."),
    set("log.roll.jitter.ms", Long(0), "0", "Each partition takes up to this much off that, so that they do not all roll at once.").topic("segment.jitter.ms"),
    set("log.roll.jitter.hours", Int(0), "", "The same in hours."),
    set("log.cleaner.enable", Bool, "true", "Without it, nothing is compacted, and the internal topics grow for ever."),
    set("log.cleaner.backoff.ms", Long(0), "15000", "How often logs are checked for compaction."),
    set("log.cleaner.dedupe.buffer.size", Long(1024), "67108864", "The most memory for compaction's keys, at about 23 bytes each. More keys take more passes."),
    set("log.cleaner.delete.retention.ms", Long(0), "86400000", "How long tombstones and transaction markers stay after their first compaction.").topic("delete.retention.ms"),
    set("log.cleaner.min.cleanable.ratio", Ratio, "0.5", "A log is compacted when this share of it is new.").topic("min.cleanable.dirty.ratio"),
    set("log.cleaner.min.compaction.lag.ms", Long(0), "0", "Records younger than this are not compacted.").topic("min.compaction.lag.ms"),
    set("log.cleaner.max.compaction.lag.ms", Long(1), FOREVER, "Records older than this are compacted whatever the share.").topic("max.compaction.lag.ms"),
    set("compression.type", CODECS, "producer", "The codec in which batches are stored. Any but `producer` costs the broker CPU when a producer uses another.").topic("compression.type"),
    set("compression.gzip.level", Between(-1, 9), "-1", "The level for that; -1 is the codec's default.").topic("compression.gzip.level"),
    set("compression.zstd.level", Between(-131_072, 22), "3", "Likewise.").topic("compression.zstd.level"),

    set("transaction.max.timeout.ms", Int(1), "900000", "The longest timeout that a transactional producer may ask for."),
    set("transactional.id.expiration.ms", Int(1), "604800000", "A transactional id that is unused for this long is forgotten."),
    set("transaction.state.log.replication.factor", Int(1), "3", "`__transaction_state` gains replicas as brokers join, up to this many."),
    set("transaction.state.log.min.isr", Int(1), "", "Its `min.insync.replicas`, when it is created."),
    set("transaction.state.log.num.partitions", Between(1, 5000), "50", "Its partitions, when it is created."),
    set("transaction.state.log.segment.bytes", Int(1 << 20), "104857600", "Its segment size, when it is created."),

    later("log.segment.delete.delay.ms", Long(0), "60000").topic("file.delete.delay.ms"),
    later("log.flush.interval.messages", Long(1), FOREVER).topic("flush.messages"),
    later("log.flush.interval.ms", Long(0), FOREVER).topic("flush.ms"),
    later("log.preallocate", Bool, "false").topic("preallocate"),
    later("compression.lz4.level", Between(1, 17), "9").topic("compression.lz4.level"),
    later("log.local.retention.ms", Long(-2), "-2").topic("local.retention.ms"),
    later("log.local.retention.bytes", Long(-2), "-2").topic("local.retention.bytes"),
    later("log.remote.copy.lag.ms", Long(-1), "0").topic("remote.copy.lag.ms"),
    later("log.remote.copy.lag.bytes", Long(-1), "-1").topic("remote.copy.lag.bytes"),
    later_on_topics("remote.storage.enable", Bool, "false"),
    later_on_topics("remote.log.copy.disable", Bool, "false"),
    later_on_topics("remote.log.delete.on.disable", Bool, "false"),
    later_on_topics("errors.deadletterqueue.group.enable", Bool, "false"),
    later_on_topics("leader.replication.throttled.replicas", List, ""),
    later_on_topics("follower.replication.throttled.replicas", List, ""),

];
