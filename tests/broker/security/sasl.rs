//! Logging in, and the users who may.

use std::io::{Read, Write};

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use super::*;
use crate::error;
use crate::support::certificates::Authority;
use crate::support::process::files_in;
use crate::support::wire::*;

fn delete_password_request(name: &str, mechanism: i8) -> AlterUserScramCredentialsRequest {
    let deletion = ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(mechanism);
    AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion])
}

fn stranger(broker: &Broker) -> Connection {
    broker.connect_as(&Access::default()).unwrap()
}

#[test]
fn librdkafka_logs_in_by_each_mechanism_with_and_without_tls() {
    for protocol in ["SASL_PLAINTEXT", "SASL_SSL"] {
        let (authority, mut broker) =
            (Authority::new(), secured(Product::like_kafka(), protocol, &["offsets.topic.num.partitions=1"]));
        broker.configure(&[&authority.equip(broker.home.path(), "node", &[&broker.address])]);
        broker.access.tls = authority.client(None).filter(|_| protocol == "SASL_SSL");
        let (broker, trusted) = (broker.started(), authority.0.pem());
        for mechanism in [1, 2] {
            broker.connect().call(&set_password_request("alice", mechanism, "alice-secret"), 0);
        }
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
            let settings = [
                ("security.protocol", protocol),
                ("ssl.ca.pem", &trusted),
                ("sasl.mechanism", mechanism),
                ("sasl.username", "alice"),
            ];
            let mut config = librdkafka(&broker.address, &settings);
            round_trip(config.set("sasl.password", "alice-secret"), mechanism);
            meets_error(config.set("sasl.password", "wrong"), mechanism, "Authentication");
        }
    }
}

#[test]
fn a_failed_or_misplaced_login_gets_kafkas_error() {
    let broker = guarded(&[]);
    for (name, password) in [("alice", "bob-secret"), ("nobody", "x")] {
        let mut client = stranger(&broker);
        let answer = client.log_in(name, password).unwrap();
        assert_eq!(error(answer.error_code), "SaslAuthenticationFailed");
        assert_eq!(answer.error_message.as_deref(), Some("Authentication failed: Invalid username or password"));
        assert!(client.is_closed());
    }
    let (mut client, handshake) = (stranger(&broker), SaslHandshakeRequest::default());
    let answer = client.call(&handshake.clone().with_mechanism(text("GSSAPI")), 1);
    assert_eq!(
        (error(answer.error_code).as_str(), answer.mechanisms.len(), client.is_closed()),
        ("UnsupportedSaslMechanism", 3, true)
    );
    assert_eq!(
        error(broker.connect().call(&handshake.with_mechanism(text("PLAIN")), 1).error_code),
        "IllegalSaslState"
    );
}

#[test]
fn after_a_handshake_of_version_0_tokens_are_bare() {
    let broker = guarded(&[]);
    for (token, is_right) in [("\0bob\0bob-secret", true), ("\0bob\0x", false), ("", false)] {
        let mut client = stranger(&broker);
        assert_eq!(client.call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 0).error_code, 0);
        client.stream.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).unwrap();
        let mut answer = [1; 4];
        assert_eq!(client.stream.read_exact(&mut answer).is_ok() && answer == [0; 4], is_right);
        assert_eq!(client.try_call(&metadata_request(&[], false), 12).is_ok(), is_right);
    }
}

#[test]
fn a_bare_token_that_looks_like_a_request_is_still_a_token() {
    let settings = [
        &*format!("sasl.jaas.config={PLAIN_MODULE} user_\u{8}x=pw;"),
        "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT",
    ];
    let broker = Broker::start(&settings);
    let mut client = stranger(&broker);
    client.call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 0);
    client.stream.write_all(b"\0\0\0\x06\0\x08x\0pw\0\0\0\0").unwrap();
    assert!(client.next_frame().is_ok() && client.is_closed());
    broker.wait_for_log("its request of 0 bytes is too short");
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let broker =
        secured(Product::Ottla, "SASL_PLAINTEXT", &["listener.name.plaintext.plain.connections.max.reauth.ms=2000"])
            .started();
    let [mut renewing, mut idle, mut changing] = [(); 3].map(|()| stranger(&broker));
    for client in [&mut renewing, &mut idle, &mut changing] {
        assert_eq!(client.log_in("alice", "alice-secret").unwrap().session_lifetime_ms, 2000);
    }
    assert_eq!(error(changing.log_in("bob", "bob-secret").unwrap().error_code), "SaslAuthenticationFailed");
    eventually("the session ends", || idle.try_call(&metadata_request(&[], false), 12).err());
    assert_eq!(renewing.log_in("alice", "alice-secret").unwrap().error_code, 0);
    renewing.call(&metadata_request(&[], false), 12);
    assert!(changing.is_closed() && broker.log().contains("connections.max.reauth.ms"));
}

#[test]
fn the_first_user_is_made_once_and_stored_users_can_be_changed() {
    let first = ["sasl.bootstrap.username=first", "sasl.bootstrap.password=first-secret", "super.users=User:first"];
    let mut broker = Broker::prepare(
        Product::Ottla,
        &[&first[..], &["listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT"]].concat(),
    );
    broker.access = user("first");
    broker.restart();
    let mut admin = broker.connect();
    let mut alter = |request| error(admin.call::<AlterUserScramCredentialsRequest>(&request, 0).results[0].error_code);
    let edited = |edit: fn(&mut AlterUserScramCredentialsRequest)| {
        let mut request = set_password_request("second", 2, "second-secret");
        edit(&mut request);
        request
    };
    assert_eq!(alter(edited(|it| it.upsertions[0].iterations = 100)), "UnacceptableCredential");
    assert_eq!(alter(edited(|it| it.upsertions[0].name = text(""))), "UnacceptableCredential");
    assert_eq!(alter(edited(|it| it.upsertions[0].mechanism = 3)), "UnsupportedSaslMechanism");
    assert_eq!(alter(edited(|it| it.upsertions.push(it.upsertions[0].clone()))), "DuplicateResource");
    assert_eq!(alter(edited(|it| it.deletions = delete_password_request("second", 1).deletions)), "ResourceNotFound");
    assert!(broker.connect_as(&user("second")).is_err());
    assert_eq!(alter(edited(|_| {})), "None");
    let takeover = broker.connect_as(&user("second")).unwrap().call(&set_password_request("first", 1, "x"), 0);
    assert_eq!(error(takeover.results[0].error_code), "ClusterAuthorizationFailed");
    assert_eq!([1, 2].map(|mechanism| alter(delete_password_request("first", mechanism))), ["None", "None"]);

    broker.kill();
    broker.access = user("second");
    broker.restart();
    assert!(broker.connect_as(&user("first")).is_err());
    let users = broker.connect().call(&DescribeUserScramCredentialsRequest::default().with_users(None), 0).results;
    let infos =
        users.iter().flat_map(|it| it.credential_infos.iter().map(|info| (&*it.user, info.mechanism, info.iterations)));
    assert_eq!(Vec::from_iter(infos), [("second", 2, 4096)]);
    let log = std::fs::read(broker.data.join("ottla.metadata.log")).unwrap();
    let salted = &edited(|_| {}).upsertions[0].salted_password;
    assert!(!String::from_utf8_lossy(&log).contains("-secret") && !log.windows(64).any(|it| it == salted));
}

#[test]
fn no_secret_is_described_logged_or_stored() {
    let settings =
        ["sasl.bootstrap.username=first", "sasl.bootstrap.password=first-secret", "ssl.keystore.password=store-secret"];
    let broker = secured(Product::Ottla, "SASL_PLAINTEXT", &settings);
    broker.configure(&[&format!("sasl.jaas.config={PLAIN_MODULE} user_x=\"x-secret\";")]);
    let broker = broker.started();
    for (name, password) in [("alice", "bob-secret"), ("alice-secret", "alice")] {
        assert_ne!(stranger(&broker).log_in(name, password).unwrap().error_code, 0);
    }
    let resource = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true);
    let configs = broker.connect().call(&request, 4).results.remove(0).configs;
    let jaas = configs.iter().find(|it| &*it.name == "sasl.jaas.config").unwrap();
    assert_eq!((jaas.is_sensitive, &jaas.value, jaas.config_source), (true, &None, 4));
    let mut change = alter_topic_request("1", "ssl.key.password", 0, "new-secret");
    change.resources[0].resource_type = 4;
    let refusal = broker.connect().call(&change, 1);
    let files = files_in(&broker.data).into_iter().filter(|it| it.to_string_lossy().contains("metadata"));
    let stored = String::from_iter(files.map(|it| String::from_utf8_lossy(&std::fs::read(it).unwrap()).into_owned()));
    assert!(broker.log().contains(r#"wrong password for "alice""#) && refusal.responses[0].error_code != 0);
    assert!(!format!("{configs:?}{refusal:?}{}{stored}", broker.log()).contains("-secret"));
}

#[test]
fn a_stranger_gets_little_room_and_little_time() {
    let broker = secured(Product::Ottla, "SASL_PLAINTEXT", &["connections.max.handshake.ms=2000"]).started();
    let (mut large, mut busy, mut member) = (stranger(&broker), stranger(&broker), broker.connect());
    large.stream.write_all(&20_000u32.to_be_bytes()).unwrap();
    assert!(large.is_closed() && broker.log().contains("sasl.server.max.receive.size is 16384"));
    eventually("the stranger is sent away", || busy.try_call(&ApiVersionsRequest::default(), 0).err());
    assert_eq!(member.call(&metadata_request(&[&"x".repeat(20_000)], false), 12).topics.len(), 1);
}
