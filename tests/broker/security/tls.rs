//! Certificates: of the node, of clients, and in each form that they are stored in.

use std::fs;

use kafka_protocol::messages::ApiVersionsRequest;
use p12_keystore::{Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};

use super::*;
use crate::server::refusal;
use crate::support::batches::batch;
use crate::support::certificates::{Authority, Issued};

fn with_tls(authority: &Authority, product: Product, settings: &[&str]) -> Broker {
    let mut broker = secured(product, "SSL", &["super.users=User:CN=node,O=Test;User:ANONYMOUS;User:node"]);
    broker.configure(&[&authority.equip(broker.home.path(), "node", &[&broker.address])]);
    broker.configure(settings);
    broker.access.tls = authority.client(Some(&authority.issue("node", &[])));
    broker
}

fn is_served(broker: &Broker, authority: &Authority, own: Option<&Issued>) -> bool {
    let client = broker.connect_as(&Access { tls: authority.client(own), login: None });
    client.and_then(|mut client| client.try_call(&ApiVersionsRequest::default(), 0)).is_ok()
}

#[test]
fn librdkafka_is_known_by_its_certificate_and_each_side_refuses_a_strange_one() {
    let (authority, other) = (Authority::new(), Authority::new());
    let broker = with_tls(&authority, Product::like_kafka(), &["ssl.client.auth=required", AUTHORIZER]).started();
    let config = |trusted: &Authority, own: &Issued| {
        let [trusted, key, certificate] = [trusted.0.pem(), own.key.serialize_pem(), own.certificate.pem()];
        let settings = [
            ("ssl.ca.pem", &*trusted),
            ("ssl.key.pem", &key),
            ("ssl.certificate.pem", &certificate),
            ("security.protocol", "ssl"),
        ];
        librdkafka(&broker.address, &settings)
    };
    // Java's spelling of a subject escapes these.
    let (name, subject) = ("a, b+c=d", r"CN=a\, b\+c\=d,O=Test");
    set_acls(&mut broker.connect(), &[acl(subject, 2, TOPIC, "t"), acl("*", READ, GROUP, "t")]);
    round_trip(&config(&authority, &authority.issue(name, &[])), "t");
    meets_error(&config(&authority, &authority.issue("bob", &[])), "t", "TopicAuthorizationFailed");
    meets_error(&config(&other, &authority.issue(name, &[])), "t", "SSL");
    assert!(!is_served(&broker, &authority, Some(&other.issue(name, &[]))) && !is_served(&broker, &authority, None));
}

#[test]
fn a_certificate_may_be_optional_and_rules_name_its_user() {
    let (authority, other) = (Authority::new(), Authority::new());
    let rules = "ssl.principal.mapping.rules=RULE:^CN=([a-zA-Z]*),O=Test$/$1/L";
    let broker = with_tls(
        &authority,
        Product::Ottla,
        &["ssl.client.auth=requested", AUTHORIZER, rules, "super.users=User:node"],
    )
    .started();
    broker.connect().create_topic("t", 1, &[]);
    set_acls(&mut broker.connect(), &[acl("alice", WRITE, TOPIC, "t")]);
    let write = |own: Option<Issued>| {
        let mut client = broker.connect_as(&Access { tls: authority.client(own.as_ref()), login: None }).unwrap();
        client.produce("t", 0, batch(["x"])).error_code
    };
    assert_eq!([write(Some(authority.issue("Alice", &[]))), write(None)], [0, 29]);
    assert!(!is_served(&broker, &authority, Some(&other.issue("Alice", &[]))));
    assert!(!is_served(&broker, &authority, Some(&authority.issue("4lice", &[]))));
    broker.wait_for_log(r#"makes no name of "CN=4lice,O=Test""#);
}

#[test]
fn renewed_certificates_are_picked_up_and_broken_ones_are_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let broker = with_tls(&old, Product::Ottla, &["ssl.client.auth=required"]).started();
    let (mut earlier, [of_old, of_new]) = (broker.connect(), [&old, &new].map(|it| it.issue("client", &[])));
    let mismatched = of_new.key.serialize_pem() + &of_old.certificate.pem();
    fs::write(broker.home.path().join("node.pem"), mismatched).unwrap();
    eventually("the files are looked at", || {
        assert!(is_served(&broker, &old, Some(&of_old)));
        broker.log().contains("its key is not that of its first certificate").then_some(())
    });
    new.equip(broker.home.path(), "node", &[&broker.address]);
    eventually("the new ones hold", || is_served(&broker, &new, Some(&of_new)).then_some(()));
    assert!(!is_served(&broker, &new, Some(&of_old)));
    earlier.create_topic("t", 1, &[]);
}

fn pkcs12(entry: KeyStoreEntry, algorithm: EncryptionAlgorithm) -> Vec<u8> {
    let mut store = KeyStore::new();
    store.add_entry("entry", entry);
    store
        .writer("store-secret")
        .encryption_algorithm(algorithm)
        .encryption_iterations(10)
        .mac_iterations(10)
        .write()
        .unwrap()
}

#[test]
fn stores_work_in_each_form_or_say_what_is_wrong() {
    let authority = Authority::new();
    let mut broker = with_tls(&authority, Product::Ottla, &["ssl.client.auth=required"]);
    let (own, home) = (authority.issue("node", &[&broker.address]), broker.home.path().to_owned());
    let [certificate, trusted] =
        [own.certificate.der(), authority.0.der()].map(|der| Certificate::from_der(der).unwrap());
    let chain = PrivateKeyChain::new("id", PrivateKey::from_der(&own.key.serialize_der()).unwrap(), [certificate]);
    let [modern, old] =
        [EncryptionAlgorithm::PbeWithHmacSha256AndAes256, EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc]
            .map(|algorithm| pkcs12(KeyStoreEntry::PrivateKeyChain(chain.clone()), algorithm));
    fs::write(
        home.join("ca.p12"),
        pkcs12(KeyStoreEntry::Certificate(trusted), EncryptionAlgorithm::PbeWithHmacSha256AndAes256),
    )
    .unwrap();
    let parameters =
        pkcs8::pkcs5::pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(10, b"saltsalt", [7; 16]).unwrap();
    let der = own.key.serialize_der();
    let encrypted =
        pkcs8::PrivateKeyInfoRef::try_from(&der[..]).unwrap().encrypt_with_params(parameters, "key-secret").unwrap();
    let encrypted = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, encrypted.as_bytes());
    let encrypted = format!(
        "-----BEGIN ENCRYPTED PRIVATE KEY-----\n{encrypted}\n-----END ENCRYPTED PRIVATE KEY-----\n{}",
        own.certificate.pem()
    );

    let stores = format!(
        "ssl.keystore.type=jks\nssl.keystore.password=store-secret\nssl.truststore.type=PKCS12\nssl.truststore.password=store-secret\nssl.truststore.location={}",
        home.join("ca.p12").display()
    );
    let inline = format!(
        "ssl.keystore.location=\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
        own.key.serialize_pem().trim().replace('\n', " \\\n  "),
        own.certificate.pem().trim().replace('\n', "\\\n")
    );
    let messy = format!("\u{feff}Bag Attributes\r\n\r\n{}", own.pem().replace('\n', " \r\n"));
    let cases: [(&[u8], &str, &str); 13] = [
        (&modern, &stores, ""),
        (&old, &stores, ""),
        (messy.as_bytes(), "", ""),
        (b"", &inline, ""),
        (encrypted.as_bytes(), "ssl.key.password=key-secret", ""),
        (
            messy.as_bytes(),
            "ssl.enabled.protocols=TLSv1.2\nssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
            "",
        ),
        (encrypted.as_bytes(), "ssl.key.password=other-secret", "ssl.key.password is wrong"),
        (&modern, "ssl.keystore.type=PKCS12\nssl.keystore.password=other-secret", "password is wrong"),
        (messy.as_bytes(), "ssl.keystore.type=PKCS12", "set the store's type to PEM"),
        (b"\xfe\xed\xfe\xed", "ssl.keystore.type=JKS", "keytool -importkeystore"),
        (&modern, "", "node.pem\", the file in ssl.keystore.location: it holds no private key"),
        (messy.as_bytes(), "ssl.enabled.protocols=TLSv1.1", "ssl.enabled.protocols"),
        (messy.as_bytes(), "ssl.truststore.location=", "needs the certificates to trust"),
    ];
    let properties = fs::read(broker.properties()).unwrap();
    for (keys, settings, problem) in cases {
        fs::write(home.join("node.pem"), keys).and_then(|()| fs::write(broker.properties(), &properties)).unwrap();
        broker.configure(&[settings]);
        if problem.is_empty() {
            broker.restart();
            broker.kill();
        } else {
            let message = refusal(&mut broker.command());
            assert!(message.contains(problem) && !message.contains("-secret"), "{message}");
        }
    }
}

#[test]
fn a_client_without_tls_or_one_that_stays_silent_is_closed() {
    let broker = with_tls(&Authority::new(), Product::Ottla, &["connections.max.handshake.ms=2000"]).started();
    let [mut plain, mut silent] = [(); 2].map(|()| broker.connect_as(&Access::default()).unwrap());
    assert!(plain.try_call(&ApiVersionsRequest::default(), 0).is_err() && silent.is_closed());
    broker.wait_for_log("has not finished TLS within connections.max.handshake.ms");
}
