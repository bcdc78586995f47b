//! TLS, SASL, ACLs, quotas and limits.

mod acls;
mod between_nodes;
mod every_request;
mod limits;
pub mod quotas;
mod sasl;
mod tls;
mod tools;

use std::time::Duration;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};

use crate::support::eventually;
use crate::support::process::{Broker, Product};
use crate::support::security::{AUTHORIZER, PLAIN_MODULE, secured, user};
use crate::support::wire::{Access, Connection, text};

pub const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;

pub const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const ALTER: i8 = 7;
pub const DESCRIBE: i8 = 8;
const CLUSTER_ACTION: i8 = 9;
const DESCRIBE_CONFIGS: i8 = 10;
const ALTER_CONFIGS: i8 = 11;
const IDEMPOTENT_WRITE: i8 = 12;

/// With SASL and ACLs, for a test that Apache Kafka passes too.
pub fn guarded(settings: &[&str]) -> Broker {
    secured(Product::like_kafka(), "SASL_PLAINTEXT", &[&[AUTHORIZER], settings].concat()).started()
}

/// It allows, from any host. A name that ends in a dash is a prefix.
pub fn acl(user: &str, operation: i8, resource: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(resource)
        .with_resource_name(text(if resource == CLUSTER { "kafka-cluster" } else { name }))
        .with_resource_pattern_type(if name.ends_with('-') && resource != CLUSTER { 4 } else { 3 })
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(3)
}

pub fn any_acl() -> DeleteAclsFilter {
    let filter = DeleteAclsFilter::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    filter
        .with_operation(1)
        .with_permission_type(1)
        .with_resource_name_filter(None)
        .with_principal_filter(None)
        .with_host_filter(None)
}

pub fn describe_acls_request(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type)
}

/// Replaces all ACLs, and returns once that holds.
pub fn set_acls(admin: &mut Connection, acls: &[AclCreation]) {
    let wait_for = |admin: &mut Connection, count| {
        eventually("the ACLs have changed", || {
            let resources = admin.call(&describe_acls_request(any_acl()), 3).resources;
            (resources.iter().map(|it| it.acls.len()).sum::<usize>() == count).then_some(())
        })
    };
    admin.call(&DeleteAclsRequest::default().with_filters(vec![any_acl()]), 3);
    wait_for(admin, 0);
    let results = admin.call(&CreateAclsRequest::default().with_creations(acls.into()), 3).results;
    assert!(results.iter().all(|it| it.error_code == 0), "{results:?}");
    wait_for(admin, acls.len());
}

/// Mechanism 1 is SCRAM-SHA-256, and 2 SCRAM-SHA-512.
pub fn set_password_request(name: &str, mechanism: i8, password: &str) -> AlterUserScramCredentialsRequest {
    use aws_lc_rs::pbkdf2::{PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512, derive};
    let (algorithm, mut salted) =
        if mechanism == 1 { (PBKDF2_HMAC_SHA256, vec![0; 32]) } else { (PBKDF2_HMAC_SHA512, vec![0; 64]) };
    derive(algorithm, 4096.try_into().unwrap(), b"salt", password.as_bytes(), &mut salted);
    let credential =
        ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(mechanism).with_iterations(4096);
    let credential = credential.with_salt("salt".into()).with_salted_password(salted.into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential])
}

fn librdkafka(servers: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let all = [("bootstrap.servers", servers), ("reconnect.backoff.max.ms", "200")]
        .into_iter()
        .chain(settings.iter().copied());
    all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Writes a record that takes many TLS records, and reads it back in a group of the topic's name.
fn round_trip(config: &ClientConfig, topic: &str) {
    let producer: FutureProducer = config.clone().set("enable.idempotence", "true").create().unwrap();
    let value = topic.repeat(700_000 / topic.len());
    let delivery = producer.send_result(FutureRecord::<(), _>::to(topic).payload(&value)).unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(delivery).unwrap().unwrap();
    let consumer: BaseConsumer =
        config.clone().set("group.id", topic).set("auto.offset.reset", "earliest").create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    let record = eventually("it is read", || consumer.poll(Duration::from_millis(20))).unwrap();
    assert!(record.payload() == Some(value.as_bytes()));
}

/// Waits until a consumer of `topic` reports this error.
fn meets_error(config: &ClientConfig, topic: &str, expected: &str) {
    let consumer: BaseConsumer = config.clone().set("group.id", topic).create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    eventually(&format!("the client reports {expected}"), || {
        format!("{:?}", consumer.poll(Duration::from_millis(20))?.unwrap_err()).contains(expected).then_some(())
    });
}
