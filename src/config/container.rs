//! What a node in a container assumes, where nothing else is said. These follow the images of Apache Kafka.

use super::error::ConfigError;
use super::kind::items;
use super::listeners;
use super::sources::Sources;

/// A value above 1 shows that a file was written for several brokers.
const COPIES: [&str; 4] = [
    "offsets.topic.replication.factor",
    "transaction.state.log.replication.factor",
    "default.replication.factor",
    "min.insync.replicas",
];

impl Sources {
    /// Adds defaults under the settings that are there already.
    pub fn in_container(&mut self, data_dir: &str) -> Result<&mut Sources, ConfigError> {
        let given = |key: &str| self.0.get(key).filter(|value| !value.is_empty());
        let several = COPIES.into_iter().find(|key| given(key).and_then(|it| it.parse::<i32>().ok()) > Some(1));
        if let (Some(address), None, Some(key)) =
            (given("zookeeper.connect"), given("controller.quorum.voters"), several)
        {
            let reason = format!(
                "{key} asks for several brokers, but Ottla finds none through ZooKeeper; give each the same KAFKA_CONTROLLER_QUORUM_VOTERS=ID@host:port,..."
            );
            return Err(ConfigError::value("zookeeper.connect", address, reason));
        }
        let on_every_interface = |item: &str| {
            listeners::endpoint(item).map_or(item.to_owned(), |it| format!("{}://:{}", it.listener, it.port))
        };
        let advertised =
            given("advertised.listeners").map(|list| Vec::from_iter(items(list).map(on_every_interface)).join(","));
        let defaults = [
            ("listeners", Some(advertised.as_deref().unwrap_or("PLAINTEXT://:9092"))),
            ("published.port", advertised.is_none().then_some("0")),
            ("log.dirs", given("log.dir").is_none().then_some(data_dir)),
            ("http.listen", Some(":9644")),
        ];
        for (key, value) in defaults.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            self.0.entry(key.to_owned()).or_insert(value.to_owned());
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn config(variables: &[&str]) -> Result<Config, ConfigError> {
        let pairs = variables.iter().map(|it| it.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap());
        Config::new(Sources::default().environment(pairs).in_container("/data")?)
    }

    fn bound(config: &Config) -> Vec<String> {
        config.listeners.iter().map(|it| format!("{}://{}", it.bind.listener, it.bind)).collect()
    }

    #[test]
    fn without_settings_it_listens_everywhere_and_chooses_an_address_for_each_client() {
        let config = config(&["KAFKA_PORT=tcp://10.0.0.1:9092", "KAFKA_HEAP_OPTS=-Xmx1G"]).unwrap();
        assert_eq!((bound(&config), config.published_port), (vec!["PLAINTEXT://:9092".to_owned()], Some(0)));
        assert_eq!((config.log_dir.to_str(), &config.values.warnings[..]), (Some("/data"), &[][..]));
    }

    #[test]
    fn listeners_follow_the_advertised_ones_in_each_dialect() {
        for prefix in ["KAFKA_", "KAFKA_CFG_"] {
            let config = config(&[
                &format!("{prefix}ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092,TC-0://localhost:9092,"),
                &format!("{prefix}LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,TC-0:PLAINTEXT"),
                &format!("{prefix}LOG_DIR=/elsewhere"),
                "KAFKA_ENABLE_KRAFT=yes",
            ])
            .unwrap();
            assert_eq!(bound(&config), ["PLAINTEXT://:29092", "TC-0://:9092"]);
            assert_eq!((config.published_port, config.log_dir.to_str()), (None, Some("/elsewhere")));
            assert_eq!(config.values.warnings, [""; 0]);
        }
        let both = config(&["KAFKA_CFG_NUM_PARTITIONS=3", "KAFKA_NUM_PARTITIONS=2"]).unwrap();
        assert_eq!(both.num_partitions, 3);
    }

    #[test]
    fn a_file_for_zookeeper_runs_one_broker_and_never_looks_like_a_cluster() {
        let zookeeper = "KAFKA_ZOOKEEPER_CONNECT=zookeeper:2181";
        let one = config(&[zookeeper, "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1"]).unwrap();
        assert!(one.values.warnings[0].contains("RUNS ALONE"));
        let several = config(&[zookeeper, "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=3"]).unwrap_err();
        assert!(several.to_string().contains("KAFKA_CONTROLLER_QUORUM_VOTERS"));
    }
}
