//! One of the two brokers, which is asked in JSON and then left to finish what the request began.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use serde_json::{Value, json};

use super::codec;
use super::compare::{OWN_NAMES, errors};
use super::schema::Api;
use crate::support::PATIENCE;
use crate::support::process::{Broker, Product};
use crate::support::security::{AUTHORIZER, secured, user};
use crate::support::wire::{Access, Connection};

/// Answers that are not JSON objects.
pub const CLOSED: &str = "closes the connection";
pub const WAITS: &str = "does not answer yet";
pub const SILENT: &str = "does not answer";
const MALFORMED: &str = "answers with what Kafka does not define";

const COORDINATOR_LOAD_IN_PROGRESS: i64 = 14;
const CONCURRENT_TRANSACTIONS: i64 = 51;

/// A super user, one who may describe all of the runs' resources, one without rights, and one who has not logged in.
pub const ADMIN: &str = "admin";
pub const OBSERVER: &str = "alice";
pub const STRANGER: &str = "bob";
pub const NOBODY: &str = "";

/// For both: where Ottla's default differs from Kafka's, and few partitions for the internal topics.
const SETTINGS: &str = "offsets.topic.num.partitions=2\ntransaction.state.log.num.partitions=2\n\
    group.consumer.heartbeat.interval.ms=5000";
/// Kafka then has nothing on a timer or in the background that an answer depends on.
const PROMPT_KAFKA: &str = "controller.quorum.append.linger.ms=0\ngroup.coordinator.append.linger.ms=0\n\
    connection.failed.authentication.delay.ms=0\ngroup.consumer.assignment.interval.ms=0\ngroup.consumer.assignor.offload.enable=false";

pub struct Side {
    broker: Broker,
    apis: &'static [Api],
    connections: BTreeMap<&'static str, Connection>,
    barriers: u32,
}

impl Side {
    pub fn launch(product: Product, apis: &'static [Api]) -> Side {
        let own = if product == Product::Kafka { PROMPT_KAFKA } else { "" };
        let mut broker = secured(product, "SASL_PLAINTEXT", &[AUTHORIZER, SETTINGS, own]);
        broker.spawn(broker.command());
        Side { broker, apis, connections: BTreeMap::new(), barriers: 0 }
    }

    /// Waits for its coordinators, and gives the observer its rights.
    pub fn prepare(&mut self) {
        self.broker.wait_until_ready();
        let describing = [2, 3, 5].map(|resource| {
            json!({"ResourceType": resource, "ResourceName": OWN_NAMES, "ResourcePatternType": 4, "Host": "*",
                "Principal": format!("User:{OBSERVER}"), "Operation": 8, "PermissionType": 3})
        });
        // Kafka loses a new user if the same request deletes the mechanism's last.
        let lasting = [1, 2].map(|mechanism| {
            json!({"Name": format!("{OWN_NAMES}lasting{mechanism}"), "Mechanism": mechanism, "Iterations": 4096,
                "Salt": "salt", "SaltedPassword": "password"})
        });
        let requests = [
            ("AlterUserScramCredentials", 0, json!({"Upsertions": lasting})),
            ("CreateAcls", 3, json!({"Creations": describing})),
            ("FindCoordinator", 3, json!({"Key": "any"})),
            ("FindCoordinator", 3, json!({"Key": "any", "KeyType": 1})),
            ("DescribeGroups", 5, json!({"Groups": ["0", "1"]})),
            ("InitProducerId", 4, json!({"TransactionalId": "run-first", "TransactionTimeoutMs": 1000})),
            ("InitProducerId", 4, json!({"TransactionalId": "run-first1", "TransactionTimeoutMs": 1000})),
        ];
        for (api, version, request) in requests {
            assert!(self.until(api, version, &request, PATIENCE, |it| errors(it).is_empty()), "{api} keeps failing");
        }
        self.await_metadata();
    }

    pub fn api(&self, name: &str) -> &'static Api {
        self.apis.iter().find(|api| api.name == name).unwrap()
    }

    pub fn connect(&self, who: &str) -> Connection {
        self.broker.connect_as(&if who == NOBODY { Access::default() } else { user(who) }).unwrap()
    }

    pub fn disconnect(&mut self, who: &str) {
        self.connections.remove(who);
    }

    pub fn send(&mut self, who: &'static str, api: &Api, version: i16, request: &Value) -> Connection {
        let mut connection = self.connections.remove(who).unwrap_or_else(|| self.connect(who));
        // If it is closed already, the read tells.
        let _ = connection.stream.write_all(&codec::encode(api, version, request));
        connection
    }

    /// Keeps the connection for this user, if it is still good.
    pub fn receive(&mut self, who: &'static str, mut connection: Connection, asked: Asked<'_>) -> Value {
        connection.stream.set_read_timeout(Some(asked.patience)).unwrap();
        let answer = match asked.request["Acks"] == 0 {
            true => connection.try_call(&ApiVersionsRequest::default(), 0).map(|_| SILENT.into()),
            false => (connection.next_frame())
                .map(|frame| codec::decode(asked.api, asked.version, &frame).unwrap_or(MALFORMED.into())),
        };
        if answer.is_ok() {
            self.connections.insert(who, connection);
        }
        answer.unwrap_or_else(|error| if error.kind() == ErrorKind::WouldBlock { WAITS } else { CLOSED }.into())
    }

    /// As the super user, and not compared.
    pub fn call(&mut self, api: &str, version: i16, template: &Value) -> Value {
        let api = self.api(api);
        let request = &api.request.complete(template, version);
        let connection = self.send(ADMIN, api, version, request);
        self.receive(ADMIN, connection, Asked { api, version, request, patience: PATIENCE })
    }

    pub fn until(
        &mut self,
        api: &str,
        version: i16,
        request: &Value,
        limit: Duration,
        is_so: impl Fn(&Value) -> bool,
    ) -> bool {
        let started = Instant::now();
        while !is_so(&self.call(api, version, request)) {
            if started.elapsed() > limit {
                return false;
            }
            std::thread::sleep(started.elapsed().min(Duration::from_millis(20)) / 4);
        }
        true
    }

    /// Returns once the request has had all of its effects, or with false if a transaction does not end. Like a
    /// client, it asks again where the broker says so.
    pub fn finish(
        &mut self,
        who: &'static str,
        mut connection: Connection,
        asked: Asked<'_>,
        prefix: &str,
    ) -> (Value, bool) {
        for tries_left in (0..3).rev() {
            let answer = self.receive(who, connection, asked);
            let is_settled = self.settle(asked, &answer, prefix);
            let is_early = |code: &i64| [COORDINATOR_LOAD_IN_PROGRESS, CONCURRENT_TRANSACTIONS].contains(code);
            if tries_left == 0 || !errors(&answer).iter().any(is_early) {
                return (answer, is_settled);
            }
            connection = self.send(who, asked.api, asked.version, asked.request);
        }
        unreachable!()
    }

    fn settle(&mut self, asked: Asked<'_>, answer: &Value, prefix: &str) -> bool {
        let name = asked.api.name.as_str();
        let alters = ["Create", "Alter", "IncrementalAlter", "DeleteTopics", "DeleteAcls"];
        let has_altered = alters.iter().any(|it| name.starts_with(it)) && answer.to_string().contains("ErrorCode\":0");
        let may_create = name == "Metadata" && asked.request["AllowAutoTopicCreation"] != false;
        if has_altered || (may_create && !errors(answer).is_empty()) {
            self.await_metadata();
        }
        let ending = json!({
            "StateFilters": ["PrepareCommit", "PrepareAbort", "PrepareEpochFence"],
            "TransactionalIdPattern": format!("{prefix}.*"),
        });
        !["EndTxn", "InitProducerId"].contains(&name)
            || self.until("ListTransactions", 2, &ending, asked.patience, |it| it["TransactionStates"] == json!([]))
    }

    /// Kafka answers before its broker has applied a change. It applies them in order, though maybe two together, so
    /// that is over when the second of two further ones shows.
    fn await_metadata(&mut self) {
        for _ in (0..2).filter(|_| self.broker.product == Product::Kafka).collect::<Vec<_>>() {
            self.barriers += 1;
            let (name, rate) = (format!("{OWN_NAMES}barrier"), f64::from(self.barriers));
            let entry = json!({"Entity": [{"EntityType": "user", "EntityName": name}],
                "Ops": [{"Key": "producer_byte_rate", "Value": rate}]});
            self.call("AlterClientQuotas", 1, &json!({"Entries": [entry]}));
            let filter = json!({"Components": [{"EntityType": "user", "Match": name}]});
            assert!(self.until(
                "DescribeClientQuotas",
                1,
                &filter,
                PATIENCE,
                |it| it["Entries"][0]["Values"][0]["Value"] == rate
            ));
        }
    }

    /// Deletes a run's topics, so that thousands do not slow it down, and what it has allowed the stranger.
    pub fn clean_up(&mut self, prefix: &str) {
        let filter = json!({"ResourceTypeFilter": 1, "ResourceNameFilter": null, "PatternTypeFilter": 1, "HostFilter": null,
            "PrincipalFilter": format!("User:{STRANGER}"), "Operation": 1, "PermissionType": 1});
        if self.call("DeleteAcls", 3, &json!({"Filters": [filter]}))["FilterResults"][0]["MatchingAcls"] != json!([]) {
            self.await_metadata();
        }
        let all = self.call("Metadata", 12, &json!({"Topics": null}));
        let names = all["Topics"].as_array().unwrap().iter().map(|topic| &topic["Name"]);
        let names = Vec::from_iter(names.filter(|name| name.as_str().unwrap().starts_with(prefix)));
        self.call("DeleteTopics", 5, &json!({"TopicNames": names, "TimeoutMs": 60_000}));
    }
}

#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub api: &'static Api,
    pub version: i16,
    pub request: &'a Value,
    pub patience: Duration,
}
