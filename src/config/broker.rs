//! A node's settings, checked and typed.

use std::path::PathBuf;
use std::time::Duration;

use super::cluster::{self, ClusterConfig};
use super::error::ConfigError;
use super::first_topics::{self, FirstTopic};
use super::group::GroupConfig;
use super::http::HttpConfig;
use super::kind::items;
use super::limits::Limits;
use super::listeners::{self, Listener};
use super::scope::Overrides;
use super::security::{self, SecurityConfig};
use super::sources::Sources;
use super::values::Values;
use crate::types::{CONSUMER_OFFSETS_TOPIC, NodeId, TRANSACTION_STATE_TOPIC};

#[derive(Clone, Copy, Debug)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    pub max_ids: usize,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub node_id: NodeId,
    pub rack: Option<String>,
    pub listeners: Vec<Listener>,
    pub cluster: ClusterConfig,
    pub log_dir: PathBuf,
    /// `log.durability` is `disk`.
    pub sync_before_ack: bool,
    pub journal_bytes: u64,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub num_partitions: i32,
    pub security: SecurityConfig,
    pub http: HttpConfig,
    /// Where the host reaches this node's container. 0 for the listener's own port.
    pub published_port: Option<u16>,
    pub first_topics: Vec<FirstTopic>,
    pub limits: Limits,
    pub producer_expiration_ms: i64,
    pub retention_interval: Duration,
    /// `None` if nothing is to be compacted.
    pub compaction_interval: Option<Duration>,
    pub key_map_bytes: usize,
    pub reserve_bytes: u64,
    pub transactions: TransactionConfig,
    pub commit_timeout: Duration,
    pub groups: GroupConfig,
    pub values: Values,
}

impl Config {
    /// The partitions and the settings of a topic that the broker creates by itself.
    pub fn new_topic(&self, name: &str) -> (i32, Overrides) {
        let prefix = match name {
            CONSUMER_OFFSETS_TOPIC => "offsets.topic",
            TRANSACTION_STATE_TOPIC => "transaction.state.log",
            _ => return (self.num_partitions, Overrides::new()),
        };
        let min_isr = Some(self.values.text("transaction.state.log.min.isr"))
            .filter(|it| !it.is_empty() && name == TRANSACTION_STATE_TOPIC);
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("segment.bytes", self.values.text(&format!("{prefix}.segment.bytes"))),
        ];
        let overrides = overrides.into_iter().chain(min_isr.map(|count| ("min.insync.replicas", count)));
        (
            self.values.get(&format!("{prefix}.num.partitions")),
            overrides.map(|(key, value)| (key.to_owned(), value)).collect(),
        )
    }

    pub fn new(sources: &Sources) -> Result<Config, ConfigError> {
        let values = Values::check(sources)?;
        let refuse = |key: &str, reason: &str| Err(ConfigError::value(key, &values.text(key), reason));

        let (log_dirs, broker_id) = (values.text("log.dirs"), values.text("broker.id"));
        if items(&log_dirs).count() != 1 {
            return refuse("log.dirs", "Ottla uses exactly one data directory; join several disks with RAID or LVM");
        }
        // Taken literally, these would put the data where no one looks for it.
        if log_dirs.starts_with(['"', '\'', '~']) || log_dirs.contains(" #") {
            return refuse("log.dirs", "write the bare path, without quotes, ~ or a comment after it");
        }
        if !broker_id.is_empty() && broker_id != values.text("node.id") {
            return refuse("broker.id", "it differs from node.id");
        }
        values.topic(&Overrides::new()).check()?;
        let published = values.text("published.port");
        let published_port = published.parse().ok();
        if published_port.is_none() && !published.is_empty() {
            return refuse("published.port", "a port is at most 65535");
        }
        let groups = GroupConfig::new(&values)?;
        let mut listeners = listeners::parse(&values)?;
        let cluster = cluster::parse(&values, &mut listeners)?;
        let security = security::parse(&values, &listeners, &cluster)?;
        Ok(Config {
            node_id: NodeId(values.get("node.id")),
            rack: Some(values.text("broker.rack")).filter(|rack| !rack.is_empty()),
            listeners,
            cluster,
            log_dir: log_dirs.into(),
            sync_before_ack: values.text("log.durability") == "disk",
            journal_bytes: values.get::<u64>("log.journal.bytes").min(1 << 40),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topics: values.get("delete.topic.enable"),
            num_partitions: values.get("num.partitions"),
            security,
            http: HttpConfig::new(&values)?,
            published_port,
            first_topics: first_topics::parse(&values)?,
            limits: Limits::new(&values)?,
            producer_expiration_ms: values.get("producer.id.expiration.ms"),
            retention_interval: values.millis("log.retention.check.interval.ms"),
            compaction_interval: values
                .get::<bool>("log.cleaner.enable")
                .then(|| values.millis("log.cleaner.backoff.ms").max(Duration::from_millis(10))),
            key_map_bytes: values.get("log.cleaner.dedupe.buffer.size"),
            reserve_bytes: values.get("log.reserve.bytes"),
            transactions: TransactionConfig {
                max_timeout_ms: values.get("transaction.max.timeout.ms"),
                id_expiration_ms: values.get("transactional.id.expiration.ms"),
                max_ids: values.get("max.transactional.ids"),
            },
            commit_timeout: values.millis("offsets.commit.timeout.ms"),
            groups,
            values,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{SETTINGS, Setting};

    fn config(settings: &[&str]) -> Result<Config, ConfigError> {
        let mut sources = Sources::default();
        settings.iter().try_for_each(|setting| sources.assignment(setting).map(drop))?;
        Config::new(&sources)
    }

    fn from_file(bytes: &[u8]) -> Result<Config, ConfigError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        Config::new(Sources::default().file(file.path())?)
    }

    #[test]
    fn every_default_is_valid_and_the_defaults_are_safe() {
        for setting in SETTINGS {
            assert_eq!(setting.default.and_then(|value| setting.kind.normalize(value)).as_deref(), setting.default);
        }
        let config = config(&[]).unwrap();
        assert!(config.sync_before_ack);
        assert_eq!(config.listeners[0].bind.to_string(), "localhost:9092");
        assert_eq!(
            config.values.topic(&Overrides::new()).max_decompressed_message_bytes,
            crate::record::MAX_DECOMPRESSED_BYTES
        );
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let messy = "\u{feff}# caf\u{e9}\r\n\r\n  Num.Partitions : 7  \r\nlog.durability = Page-Cache\r\nlog.dirs=/donn\u{e9}es\r\nlisteners=plaintext://:1, \\\r\n  b://h:2,\r\nlistener.security.protocol.map=B : plaintext";
        let config = from_file(messy.as_bytes()).unwrap();
        assert_eq!((config.num_partitions, config.sync_before_ack), (7, false));
        assert_eq!(config.log_dir, PathBuf::from("/donn\u{e9}es"));
        assert_eq!(config.listeners.iter().map(|it| it.bind.to_string()).collect::<Vec<_>>(), [":1", "h:2"]);
        assert!(config.values.warnings.is_empty());
        for latin_1 in [&b"# caf\xe9\nlog.dirs=/donn\xe9es"[..], b"\nlog.dirs=/caf\xe9"] {
            assert!(from_file(latin_1).unwrap_err().to_string().ends_with("line 2 is not UTF-8 text"));
        }
    }

    #[test]
    fn variables_become_keys() {
        let variables = [
            ("KAFKA_NUM_PARTITIONS", "3"),
            ("KAFKA_A__B___C", ""),
            ("KAFKA_PORT", "tcp://x"),
            ("KAFKA_HEAP_OPTS", "x"),
            ("HOME", ""),
        ];
        let mut sources = Sources::default();
        sources.environment(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(sources.0.keys().collect::<Vec<_>>(), ["a_b-c", "num.partitions"]);
    }

    #[test]
    fn a_synonym_is_converted_and_yields_to_the_main_name() {
        let retention = |settings| {
            config(settings).unwrap().values.layers(Setting::for_topic("retention.ms").unwrap())[0].converted()
        };
        assert_eq!(retention(&["log.retention.hours=2"]), "7200000");
        assert_eq!(retention(&["log.retention.hours=-1"]), "-1");
        assert_eq!(retention(&["log.retention.hours=2", "log.retention.ms=5"]), "5");
        assert_eq!(config(&["broker.id=4"]).unwrap().node_id, NodeId(4));
    }

    #[test]
    fn a_voter_listens_on_its_listed_address() {
        let listening = |settings: &[&str]| {
            let config = config(&[&["controller.quorum.voters= 1 @ a:9093 , 2@b:9093,"], settings].concat())?;
            let shown =
                config.listeners.iter().map(|it| format!("{}{}", it.bind, if it.for_controller { "!" } else { "" }));
            Ok::<_, ConfigError>(shown.collect::<Vec<_>>().join(" "))
        };
        assert_eq!(listening(&["listeners=PLAINTEXT://:9092,CONTROLLER://:1"]).unwrap(), ":9092 :1!");
        assert_eq!(listening(&["listeners=PLAINTEXT://:9092"]).unwrap(), ":9092 a:9093!");
        assert_eq!(listening(&["listeners=PLAINTEXT://:9093"]).unwrap(), ":9093");
        assert_eq!(listening(&["listeners=PLAINTEXT://:9092", "node.id=3"]).unwrap(), ":9092");
        assert_eq!(listening(&["process.roles=controller"]).unwrap(), "a:9093!");
        assert!(listening(&[]).unwrap_err().to_string().contains("other machines cannot reach"));
        assert!(
            listening(&["node.id=3", "process.roles=broker,controller"]).unwrap_err().to_string().contains("node 3")
        );
    }

    #[test]
    fn bootstrap_servers_may_name_only_this_node() {
        let accepts = |servers: &str| {
            let listeners =
                ["listeners=PLAINTEXT://:9092,CONTROLLER://:9093", "advertised.listeners=PLAINTEXT://me:9092"];
            config(&[listeners[0], listeners[1], &format!("controller.quorum.bootstrap.servers={servers}")]).is_ok()
        };
        assert!(accepts("localhost:9093") && accepts("ME:9093"));
        assert!(!accepts("192.0.2.1:9093") && !accepts("me:9093,192.0.2.1:9093") && !accepts("localhost:9094"));
    }

    #[test]
    fn a_node_that_authenticates_has_no_side_door_and_all_that_it_needs() {
        let problem = |settings: &[&str]| config(settings).err().map(|error| error.to_string()).unwrap_or_default();
        let (open, voters) = ("listeners=SASL_PLAINTEXT://:1,CONTROLLER://:2", "controller.quorum.voters=1@a:2,2@b:2");
        let (keys, map) =
            ("ssl.keystore.location=k", |to: &str| format!("listener.security.protocol.map=CONTROLLER:{to}"));
        let both = "listeners=PLAINTEXT://:3,SASL_PLAINTEXT://:1,CONTROLLER://:2";
        let login =
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=a password=b;";
        let cases: [(&[&str], &str); 18] = [
            (&[open, &map("SSL"), keys, "ssl.client.auth=requested", "ssl.truststore.location=t"], "take over"),
            (&[both, &map("SASL_PLAINTEXT"), voters, login], "could not be told from clients"),
            (&[both, &map("SASL_PLAINTEXT,PLAINTEXT:PLAINTEXT"), voters, login], ""),
            (&[both, &map("SASL_PLAINTEXT"), voters, login, "security.inter.broker.protocol=SASL_PLAINTEXT"], ""),
            (
                &[both, "inter.broker.listener.name=PLAINTEXT", "security.inter.broker.protocol=SASL_PLAINTEXT"],
                "has another",
            ),
            (
                &[
                    "listeners=A://:1",
                    "listener.security.protocol.map=A:PLAINTEXT",
                    "security.inter.broker.protocol=PLAINTEXT",
                ],
                "",
            ),
            (&["config.providers=env", "sasl.bootstrap.username=a", "sasl.bootstrap.password=${env:PW}"], "fill in no"),
            (&[open], "take over"),
            (&["listeners=SASL_PLAINTEXT://:1", voters, login], "take over"),
            (&[open, &map("SSL"), keys], "take over"),
            (
                &[
                    "listeners=PLAINTEXT://:1,CONTROLLER://:2",
                    "authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
                ],
                "take over",
            ),
            (&[open, &map("SASL_PLAINTEXT"), voters], "needs a username and password"),
            (&[open, &map("SSL"), keys, voters, login], "needs the certificates to trust"),
            (&[open, "sasl.jaas.config=secret"], "invalid value for sasl.jaas.config"),
            (&[open, &map("PLAINTEXT")], ""),
            (&[open, &map("SASL_PLAINTEXT"), voters, login], ""),
            (&[open, &map("SSL"), keys, "ssl.client.auth=required", "ssl.truststore.location=t"], ""),
            (&["listeners=SASL_PLAINTEXT://:1,CONTROLLER://localhost:2"], ""),
        ];
        for (settings, expected) in cases {
            let problem = problem(settings);
            assert!(
                problem.contains(expected)
                    && problem.is_empty() == expected.is_empty()
                    && !problem.contains("\"secret"),
                "{settings:?}: {problem}"
            );
        }
    }

    #[test]
    fn each_refusal_names_its_key() {
        let cases = [
            "num.partitions=0",
            "num.partitions=",
            "log.durability=fast",
            "log.dirs=a,b",
            "log.dirs=",
            "log.dirs=\"/data\"",
            "log.dirs=~/data",
            "log.dirs=/data # big disk",
            "listeners=localhost:9092",
            "listeners=PLAINTEXT://:70000",
            "listeners=PLAINTEXT://:1,plaintext://:2",
            "listeners=OTHER://:1",
            "advertised.listeners=PLAINTEXT://0.0.0.0:1",
            "advertised.listeners=OTHER://h:1",
            "listener.security.protocol.map=A:TLS",
            "group.min.session.timeout.ms=9999999",
            "controller.quorum.voters=localhost:9093",
            "controller.quorum.voters=1@a:1,1@b:1",
            "controller.quorum.voters=1@a:1,2@a:1",
            "controller.quorum.voters=1@0.0.0.0:1,2@b:1",
            "controller.quorum.bootstrap.servers=192.0.2.1:9093",
            "process.roles=broker",
            "inter.broker.listener.name=OTHER",
            "replica.selector.class=com.example.Mine",
            "authorizer.class.name=x",
            "security.inter.broker.protocol=SSL",
            "listener.name.a.plain.sasl.jaas.config=hunter2",
            "listener.name.plaintext.oauthbearer.sasl.jaas.config=hunter2",
            "listener.name.plaintext.ssl.client.auth=always",
            "sasl.enabled.mechanisms=GSSAPI",
            "sasl.bootstrap.password=hunter2",
            "delegation.token.secret.key=hunter2",
            "principal.builder.class=com.example.Mine",
            "super.users=admin",
            "super.users=User:a, User:b",
            "max.connections.per.ip.overrides=127.0.0.1",
        ];
        for setting in cases {
            let message = config(&[setting]).unwrap_err().to_string();
            assert!(message.contains(setting.split('=').next().unwrap()) && !message.contains("hunter2"), "{message}");
        }
        config(&[
            "authorizer.class.name=",
            "security.inter.broker.protocol=PLAINTEXT",
            "listener.security.protocol.map=SSL:SSL",
        ])
        .unwrap();
    }
}
