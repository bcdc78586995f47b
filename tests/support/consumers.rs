//! Real consumers, of librdkafka or Java, that only take part in their groups.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::process::{APACHE_KAFKA, Application};

pub type Share = Vec<(String, u32)>;

pub trait Consumers {
    /// Its name is its `client.id`.
    fn join(&mut self, name: &str, topics: &[&str], settings: &[(&str, &str)]);
    fn leave(&mut self, name: &str);
    /// Each member's partitions, in order.
    fn shares(&mut self) -> BTreeMap<String, Share>;
}

#[derive(Default)]
pub struct Librdkafka(BTreeMap<String, BaseConsumer>);

impl Consumers for Librdkafka {
    fn join(&mut self, name: &str, topics: &[&str], settings: &[(&str, &str)]) {
        let mut config: ClientConfig =
            settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let consumer: BaseConsumer = config.set("client.id", name).create().unwrap();
        consumer.subscribe(topics).unwrap();
        self.0.insert(name.to_owned(), consumer);
    }

    fn leave(&mut self, name: &str) {
        self.0.remove(name);
    }

    fn shares(&mut self) -> BTreeMap<String, Share> {
        let share = |consumer: &BaseConsumer| {
            while consumer.poll(Duration::ZERO).is_some() {}
            let assignment = consumer.assignment().unwrap();
            let mut share: Share =
                assignment.elements().iter().map(|it| (it.topic().to_owned(), it.partition() as u32)).collect();
            share.sort();
            share
        };
        self.0.iter().map(|(name, consumer)| (name.clone(), share(consumer))).collect()
    }
}

pub struct Java {
    process: Application,
    answers: BufReader<ChildStdout>,
    names: Vec<String>,
}

impl Java {
    pub fn start() -> Java {
        let mut command = Command::new(APACHE_KAFKA);
        command.args(["java", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/Consumers.java")]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Java {
            answers: BufReader::new(process.stdout.take().unwrap()),
            process: Application(process),
            names: Vec::new(),
        }
    }

    fn ask(&mut self, command: String) -> String {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        (&mut self.answers).lines().next().expect("it has ended").unwrap()
    }
}

impl Consumers for Java {
    fn join(&mut self, name: &str, topics: &[&str], settings: &[(&str, &str)]) {
        let settings: String = settings.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        self.ask(format!("join {name} {} client.id={name}{settings}", topics.join(",")));
        self.names.push(name.to_owned());
    }

    fn leave(&mut self, name: &str) {
        self.ask(format!("leave {name}"));
        self.names.retain(|other| other != name);
    }

    fn shares(&mut self) -> BTreeMap<String, Share> {
        let names = self.names.clone().into_iter();
        let shares = names.map(|name| {
            let owned = self.ask(format!("owned {name}"));
            let partitions = owned.split_whitespace().map(|it| it.rsplit_once('-').unwrap());
            let mut share: Share =
                partitions.map(|(topic, index)| (topic.to_owned(), index.parse().unwrap())).collect();
            share.sort();
            (name, share)
        });
        shares.collect()
    }
}
