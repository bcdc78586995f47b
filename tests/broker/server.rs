//! Starting, settings, listeners and stopping.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use kafka_protocol::messages::{ApiVersionsRequest, DescribeClusterRequest, FetchRequest};
use rustix::process::Signal;

use crate::support::batches::batch;
use crate::support::eventually;
use crate::support::process::{Broker, Product, files_in, free_addresses, ottla};
use crate::support::wire::{BY_NAME, Connection, fetch_request, metadata_request};

/// Runs a command that must fail with one line, and returns the line.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), message.lines().count(), &output.stdout[..]),
        (Some(1), 1, &b""[..]),
        "{message}"
    );
    message
}

fn advertised(address: &str) -> String {
    let metadata = Connection::open(address, &Default::default()).unwrap().call(&metadata_request(&[], false), 12);
    format!("{}:{}", metadata.brokers[0].host, metadata.brokers[0].port)
}

#[test]
fn the_greeting_says_where_to_connect_and_where_the_data_is() {
    let broker = Broker::start(&["num.io.threads=8", "num.partitons=3", "log.flush.interval.ms=1"]);
    broker.wait_for_log(&format!(
        "connect  {} (PLAINTEXT)\n  data     {} (synced",
        broker.address,
        broker.data.display()
    ));
    let log = broker.log();
    assert!(log.contains("unknown setting \"num.partitons\"; did you mean num.partitions?"), "{log}");
    assert!(log.contains("not enforced yet: log.flush.interval.ms"), "{log}");
    assert!(log.contains("without effect in Ottla: num.io.threads\n"), "{log}");
}

#[test]
fn overrides_beat_variables_which_beat_the_file() {
    let mut broker = Broker::prepare(
        Product::Ottla,
        &["num.partitions=2", "node.id=2", "broker.rack=file", "controller.quorum.voters="],
    );
    let mut command = broker.command();
    command.envs([("KAFKA_NUM_PARTITIONS", "3"), ("KAFKA_NODE_ID", "3")]).args(["--override", "num.partitions=5"]);
    broker.launch(command);
    let metadata = broker.connect().call(&metadata_request(&["t"], true), 12);
    let node = &metadata.brokers[0];
    assert_eq!((metadata.topics[0].partitions.len(), node.node_id.0, node.rack.as_deref()), (5, 3, Some("file")));
}

#[test]
fn with_no_file_the_data_goes_to_the_working_directory_and_localhost_is_both_loopbacks() {
    let mut broker = Broker::prepare(Product::Ottla, &[]);
    let mut command = ottla();
    let listeners = format!("PLAINTEXT://localhost:0,SECOND://{}", broker.address);
    command.arg("serve").current_dir(broker.home.path()).env("KAFKA_LISTENERS", listeners);
    command.env("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "SECOND:PLAINTEXT");
    broker.launch(command);
    let port = eventually("the port is reported", || {
        Some(broker.log().split_once("localhost:")?.1.split_once(' ')?.0.to_owned())
    });
    assert_eq!(advertised(&format!("127.0.0.1:{port}")), format!("localhost:{port}"));
    if TcpListener::bind("[::1]:0").is_ok() {
        assert_eq!(advertised(&format!("[::1]:{port}")), format!("localhost:{port}"));
    }
    assert!(broker.home.path().join("ottla-data/ottla.identity").exists());
}

#[test]
fn each_listener_advertises_its_own_address() {
    let mut broker =
        Broker::prepare(Product::Ottla, &["listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT"]);
    let ([outside], mut command) = (free_addresses(), broker.command());
    command.env("KAFKA_LISTENERS", format!("INSIDE://{},OUTSIDE://{outside}", broker.address));
    command.env("KAFKA_ADVERTISED_LISTENERS", "OUTSIDE://broker.example:29092");
    broker.launch(command);
    assert_eq!(
        (advertised(&broker.address), advertised(&outside).as_str()),
        (broker.address.clone(), "broker.example:29092")
    );
}

#[test]
fn both_signals_stop_it_cleanly_even_with_a_waiting_client() {
    let mut broker = Broker::start(&[]);
    let cluster_id = broker.connect().call(&DescribeClusterRequest::default(), 2).cluster_id;
    broker.connect().create_topic("t", 1, &[]);
    for (signal, offset) in [(Signal::TERM, 0), (Signal::INT, 1)] {
        let mut client = broker.connect();
        assert_eq!(client.append("t", 0, batch(["x"])), offset);
        client
            .send::<FetchRequest>(&fetch_request("t", [(0, offset + 1)], 100).with_max_wait_ms(i32::MAX), BY_NAME)
            .unwrap();
        assert!(broker.signal(signal).success() && client.is_closed());
        assert!(broker.log().contains("stopped, with all data synced"));
        assert!(!broker.data.join("ottla.journal.0").exists());
        broker.restart();
    }
    assert_eq!(broker.connect().call(&DescribeClusterRequest::default(), 2).cluster_id, cluster_id);
}

#[test]
fn a_taken_port_and_a_locked_directory_are_refused() {
    let running = Broker::start(&[]);
    let other = Broker::prepare(Product::Ottla, &[]);
    let taken = refusal(other.command().env("KAFKA_LISTENERS", format!("PLAINTEXT://{}", running.address)));
    assert!(taken.contains(&format!("cannot listen on {}", running.address)) && !other.data.exists(), "{taken}");
    let locked = refusal(other.command().env("KAFKA_LOG_DIRS", &running.data));
    assert!(
        locked.contains("locked by another process") && locked.contains(running.data.to_str().unwrap()),
        "{locked}"
    );
}

#[test]
fn an_unwritable_directory_is_refused() {
    // In the system's own place, and with a copy of the binary, so that an ordinary user can reach both.
    let home = tempfile::tempdir().unwrap();
    let (data, binary) = (home.path().join("data"), home.path().join("ottla"));
    fs::create_dir(&data).unwrap();
    fs::set_permissions(&data, fs::Permissions::from_mode(0o555)).unwrap();
    let mut command = ottla();
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(home.path(), fs::Permissions::from_mode(0o755)).unwrap();
        assert!(Command::new("cp").arg(command.get_program()).arg(&binary).status().unwrap().success());
        command = Command::new(&binary);
        command.env_clear().uid(65534);
    }
    command.arg("serve").env("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0").env("KAFKA_LOG_DIRS", &data);
    let message = refusal(&mut command);
    assert!(message.contains("is not usable") && message.contains("Permission denied"), "{message}");
}

#[test]
fn bad_settings_are_refused_by_name_before_anything_is_written() {
    let cases = [
        ("log.dirs=/a,/b", "exactly one data directory"),
        ("num.partitions=four\\nlines", "invalid value \"four\\nlines\" for num.partitions: expected a whole number"),
        ("listeners=SSL://127.0.0.1:0", "the listener SSL needs a certificate and its key in ssl.keystore.location"),
        ("sasl.kerberos.service.name=kafka", "\"sasl.kerberos.service.name\" is a security setting"),
    ];
    for (setting, expected) in cases {
        let broker = Broker::prepare(Product::Ottla, &[setting]);
        let message = refusal(&mut broker.command());
        assert!(message.contains(expected) && !broker.data.exists(), "{message}");
    }
    assert!(refusal(ottla().args(["serve", "missing.properties"])).contains("cannot read \"missing.properties\""));
    assert!(refusal(ottla().args(["serve", "--override", "node.id"])).contains("takes key=value"));
}

#[test]
fn the_example_settings_start_a_node_without_warnings() {
    let mut broker = Broker::prepare(Product::Ottla, &[]);
    let mut command = ottla();
    command
        .args(["serve", concat!(env!("CARGO_MANIFEST_DIR"), "/config/server.properties")])
        .current_dir(broker.home.path());
    command.env("KAFKA_LISTENERS", format!("PLAINTEXT://{}", broker.address));
    broker.launch(command);
    broker.wait_for_log("is ready");
    assert!(broker.log().starts_with("Ottla"), "{}", broker.log());
}

#[test]
fn kafkas_own_data_is_refused_and_left_as_it_is() {
    for file in ["meta.properties", "orders-0/00000000000000000000.log"] {
        let broker = Broker::prepare(Product::Ottla, &[]);
        let path = broker.data.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "theirs").unwrap();
        assert!(refusal(&mut broker.command()).contains("holds Apache Kafka's data"));
        assert_eq!((files_in(&broker.data).len(), fs::read(&path).unwrap()), (1, b"theirs".to_vec()));
    }
}

#[test]
fn an_idle_connection_is_closed_and_frees_its_slot() {
    let broker = Broker::start(&["connections.max.idle.ms=1500", "max.connections=1"]);
    let (mut first, mut second) = (broker.connect(), broker.connect());
    assert_eq!(second.call(&ApiVersionsRequest::default(), 0).error_code, 0);
    // The second was served only after the first had gone.
    first.stream.set_nonblocking(true).unwrap();
    assert!(first.is_closed());
}
