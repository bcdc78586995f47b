//! The clients, what each of them lacks, and how its driver starts.

use std::process::Command;

use kafka_protocol::records::Compression::{Lz4, Snappy, Zstd};

use super::feature::Feature::{self, *};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compat/clients");
pub const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/compat");

pub struct Client {
    pub name: &'static str,
    pub program: Program,
    lacks: &'static [&'static [Feature]],
    /// Apache Kafka must refuse these, and Ottla pass them.
    pub refused_by_kafka: &'static [Feature],
    pub sets_timestamps: bool,
    /// What it calls the round-robin assignor in JoinGroup.
    pub round_robin: &'static str,
}

pub enum Program {
    /// A thread of the runner.
    Librdkafka,
    Go(&'static str),
    Java(&'static str),
    Node,
    Python(&'static str),
}

const KIP_848: &[Feature] = &[Kip848("uniform"), Kip848("range")];
const STICKY: &[Feature] = &[Assignor("sticky")];
const COOPERATIVE: &[Feature] = &[Assignor("cooperative-sticky")];
const RACK: &[Feature] = &[Assignor("rack-affinity")];

pub static CLIENTS: [Client; 11] = [
    client("librdkafka", Program::Librdkafka, &[STICKY, RACK]),
    Client {
        // Its librdkafka repeats its own part of the nonce.
        refused_by_kafka: &[Sasl("SCRAM-SHA-256"), Sasl("SCRAM-SHA-512")],
        sets_timestamps: false,
        ..client("kcat", Program::Python("drive_kcat.py"), &[STICKY, RACK, KIP_848, &[ExactlyOnce, Admin]])
    },
    client("Java-4", Program::Java("4.4.0"), &[RACK]),
    client("Java-2", Program::Java("2.8.2"), &[RACK, KIP_848]),
    client("franz-go", Program::Go("franz-go"), &[RACK]),
    client("sarama", Program::Go("sarama"), &[RACK, KIP_848]),
    client(
        "kafka-go",
        Program::Go("kafka-go"),
        &[STICKY, COOPERATIVE, KIP_848, &[Idempotence, Transactions, ExactlyOnce]],
    ),
    Client {
        round_robin: "RoundRobinAssigner",
        ..client(
            "KafkaJS",
            Program::Node,
            &[STICKY, COOPERATIVE, RACK, KIP_848, &[Assignor("range"), Codec(Snappy), Codec(Lz4), Codec(Zstd)]],
        )
    },
    client("confluent-kafka-python", Program::Python("drive_confluent_kafka.py"), &[STICKY, RACK]),
    client("kafka-python", Program::Python("drive_kafka_python.py"), &[RACK, KIP_848]),
    client("aiokafka", Program::Python("drive_aiokafka.py"), &[COOPERATIVE, RACK, KIP_848]),
];

const fn client(name: &'static str, program: Program, lacks: &'static [&'static [Feature]]) -> Client {
    Client { name, program, lacks, refused_by_kafka: &[], sets_timestamps: true, round_robin: "roundrobin" }
}

impl Client {
    pub fn has(&self, feature: Feature) -> bool {
        !self.lacks.concat().contains(&feature)
    }
}

impl Program {
    pub fn install(&self) {
        let language = match self {
            Program::Librdkafka => return,
            Program::Go(_) => "go",
            Program::Java(_) => "java",
            Program::Node => "node",
            Program::Python(_) => "python",
        };
        let status = Command::new(format!("{SOURCES}/install")).arg(language).status().unwrap();
        assert!(status.success(), "the {language} clients were not installed");
    }

    pub fn command(&self) -> Option<Command> {
        let words: &[&str] = match self {
            Program::Librdkafka => return None,
            Program::Go(name) => &[&format!("{INSTALLED}/go/driver"), name],
            Program::Java(version) => &[
                "java",
                "-Xmx256M",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-Xlog:disable",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                "-cp",
                &format!("{INSTALLED}/java/{version}:{INSTALLED}/java/{version}/*"),
                "Driver",
            ],
            Program::Node => &["node", &format!("{INSTALLED}/node/driver.js")],
            Program::Python(script) => {
                &[&format!("{INSTALLED}/python/bin/python"), "-B", &format!("{SOURCES}/python/{script}")]
            }
        };
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        Some(command)
    }
}
