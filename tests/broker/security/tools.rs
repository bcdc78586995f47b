//! kcat and Apache Kafka's own tools against secured nodes. They need kcat, openssl, java and mvn: `make test-tools`.

use std::fs;
use std::process::Command;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::between_nodes::exercise;
use super::*;
use crate::support::certificates::{Authority, trusting};
use crate::support::cluster::Cluster;
use crate::support::process::{APACHE_KAFKA, free_addresses};
use crate::tools::{attempt, run};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/secure");

fn assert_says((_, out, errors): (bool, String, String), expected: &str) {
    let words = format!("{out} {errors}").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(expected), "no {expected:?} in:\n{out}{errors}");
}

#[test]
#[ignore = "needs kcat, openssl, java and mvn: make test-tools"]
fn kafkas_tools_and_kcat_use_the_secure_example() {
    let (mut cluster, home) = (Cluster::prepare(Product::Ottla, 3, &[]), tempfile::tempdir().unwrap());
    let hosts = cluster.nodes.iter().map(|node| node.address.rsplit_once(':').unwrap().0.to_owned());
    let internal = [(); 3].map(|()| free_addresses::<1>()[0].clone());
    let hosts: Vec<String> = hosts.chain(internal.iter().map(|it| it.rsplit_once(':').unwrap().0.to_owned())).collect();
    let made = Command::new(format!("{EXAMPLE}/make-secrets")).args(hosts).current_dir(home.path()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let secrets = home.path().join("secrets").display().to_string();
    let password = fs::read_to_string(format!("{secrets}/admin.password")).unwrap().trim().to_owned();
    let tls = trusting(CertificateDer::from_pem_file(format!("{secrets}/ca.pem")).unwrap()).with_no_client_auth();
    for id in cluster.ids() {
        let mut text = fs::read_to_string(format!("{EXAMPLE}/node{id}.properties")).unwrap();
        for (other, (voter, internal)) in cluster.ids().zip(cluster.voters.iter().zip(&internal)) {
            for (port, address) in [(9091, &cluster[other].address), (19091, voter), (29091, internal)] {
                text = text.replace(&format!("localhost:{}", port + other), address);
            }
        }
        let text = text
            .replace("./secrets", &secrets)
            .replace(&format!("./ottla-data/node{id}"), cluster[id].data.to_str().unwrap());
        fs::write(cluster[id].properties(), format!("{text}sasl.bootstrap.password={password}\n")).unwrap();
        cluster[id].access =
            Access { tls: Some(tls.clone().into()), login: Some(("admin".to_owned(), password.clone())) };
    }
    cluster.restart_all();
    exercise(&mut cluster);

    // One node, so that each tool sees what the last has done.
    let server = &cluster[1].address;
    let admin = |tool: &str, arguments: &str, expected: &str| {
        let arguments =
            format!("{tool} --bootstrap-server {server} --command-config {secrets}/admin.properties {arguments}");
        assert_says(attempt(APACHE_KAFKA, &arguments, ""), expected);
    };
    admin(
        "configs",
        "--alter --user alice --add-config SCRAM-SHA-256=[password=pw],SCRAM-SHA-512=[password=pw]",
        "Completed",
    );
    admin("configs", "--alter --user alice --add-config producer_byte_rate=1000000", "Completed");
    admin(
        "acls",
        "--add --allow-principal User:alice --producer --consumer --topic a- --group a- --resource-pattern-type prefixed",
        "Adding ACLs",
    );
    admin(
        "acls",
        "--list --topic a-1 --resource-pattern-type match",
        "(principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW)",
    );
    admin(
        "configs",
        "--describe --user alice",
        "producer_byte_rate=1000000.0 SCRAM credential configs for user-principal 'alice' are SCRAM-SHA-256=iterations=4096, SCRAM-SHA-512=iterations=4096",
    );

    let kcat = |mechanism: &str, password: &str, trusted: &str, arguments: &str| {
        let login = format!("-X sasl.mechanism={mechanism} -X sasl.username=alice -X sasl.password={password}");
        let arguments = format!(
            "-b {server} -X security.protocol=sasl_ssl -X ssl.ca.location={secrets}/{trusted} {login} {arguments}"
        );
        attempt("kcat", &arguments, &format!("kcat-{mechanism}\n"))
    };
    let java = |mechanism: &str, password: &str, trusted: &str, tool: &str, arguments: &str| {
        let text = fs::read_to_string(format!("{secrets}/admin.properties")).unwrap().replace("ca.pem", trusted);
        let module = if mechanism == "PLAIN" {
            PLAIN_MODULE
        } else {
            "org.apache.kafka.common.security.scram.ScramLoginModule required"
        };
        let login =
            format!("sasl.mechanism={mechanism}\nsasl.jaas.config={module} username=alice password={password};");
        fs::write(format!("{secrets}/alice.properties"), text + &login).unwrap();
        let arguments =
            format!("{tool} --bootstrap-server {server} --command-config {secrets}/alice.properties {arguments}");
        attempt(APACHE_KAFKA, &arguments, "")
    };
    for (count, mechanism) in (1..).zip(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]) {
        assert!(kcat(mechanism, "pw", "ca.pem", "-P -t a-1").0);
        let arguments = format!("--topic a-1 --group a-{count} --from-beginning --max-messages {count}");
        assert_says(java(mechanism, "pw", "ca.pem", "console-consumer", &arguments), &format!("kcat-{mechanism}"));
    }
    fs::write(format!("{secrets}/other.pem"), Authority::new().0.pem()).unwrap();
    assert_says(kcat("SCRAM-SHA-256", "wrong", "ca.pem", "-L -m 1"), "Authentication failed");
    assert_says(kcat("PLAIN", "pw", "other.pem", "-L -m 1"), "certificate verify failed");
    assert_says(java("SCRAM-SHA-512", "wrong", "ca.pem", "topics", "--list"), "SaslAuthenticationException");
    assert_says(java("PLAIN", "pw", "other.pem", "topics", "--list"), "SslAuthenticationException");
    admin("acls", "--remove --force --topic a- --resource-pattern-type prefixed", "");
    assert_says(kcat("PLAIN", "pw", "ca.pem", "-C -t a-1 -e"), "Topic authorization failed");
    assert_says(
        java("PLAIN", "pw", "ca.pem", "console-consumer", "--topic a-1 --group a-1"),
        "TopicAuthorizationException",
    );
    admin("configs", "--alter --user alice --delete-config SCRAM-SHA-256", "Completed");
    assert_says(kcat("SCRAM-SHA-256", "pw", "ca.pem", "-L -m 1"), "Authentication failed");
}

#[test]
#[ignore = "needs java and mvn: make test-tools"]
fn javas_tools_use_stores_from_keytool_and_log_in_again_and_again() {
    let mut broker = secured(
        Product::like_kafka(),
        "SASL_SSL",
        &["connections.max.reauth.ms=1500", "listener.name.plaintext.ssl.client.auth=required"],
    );
    let (home, host) = (broker.home.path().display().to_string(), broker.address.rsplit_once(':').unwrap().0);
    let keytool = |arguments: &str| run("keytool", &format!("-storepass secret -alias own -noprompt {arguments}"), "");
    keytool(&format!("-genkeypair -keyalg RSA -dname CN=own -ext SAN=IP:{host} -keystore {home}/keys.jks"));
    keytool(&format!("-exportcert -keystore {home}/keys.jks -file {home}/own.der"));
    keytool(&format!("-importcert -keystore {home}/trusted.jks -file {home}/own.der"));
    let stores = format!(
        "ssl.keystore.location={home}/keys.jks\nssl.keystore.password=secret\nssl.truststore.location={home}/trusted.jks\nssl.truststore.password=secret"
    );
    broker.configure(&[&stores]);
    broker.spawn(broker.command());
    eventually("it listens", || std::net::TcpStream::connect(&broker.address).ok());
    let login = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config={PLAIN_MODULE} username=alice password=\"alice-secret\";"
    );
    fs::write(format!("{home}/client.properties"), format!("{stores}\n{login}\nbootstrap.servers={}", broker.address))
        .unwrap();
    // The tool counts its own start as part of the run, so on a busy machine a short one ends within the first login.
    let has_logged_in_again = [400, 1600, 6400].into_iter().any(|records| {
        let arguments = format!(
            "--topic t --num-records {records} --throughput 100 --record-size 10 --print-metrics --command-config {home}/client.properties"
        );
        let (out, _) = run(APACHE_KAFKA, &format!("producer-perf-test {arguments}"), "");
        let total = |name: &str| -> f64 {
            out.lines().find(|line| line.contains(name)).unwrap().rsplit(' ').next().unwrap().parse().unwrap()
        };
        assert!(total("producer-metrics:record-error-total") == 0.0, "{out}");
        total("producer-metrics:successful-reauthentication-total") >= 1.0
    });
    assert!(has_logged_in_again);
}
