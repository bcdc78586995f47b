//! Health, metrics, logs and the console.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{GroupId, JoinGroupRequest, SyncGroupRequest};

use super::*;
use crate::support::web::Web;

const MARKUP: &str = "<img src=x onerror=document.title=1><b>bold</b>";

fn start(settings: &[&str]) -> (Broker, Web) {
    let mut broker = Broker::prepare(Product::Ottla, settings);
    let web = Web::spawn(&mut broker);
    web.wait_until_ready();
    (broker, web)
}

#[test]
fn a_node_is_live_at_once_ready_with_its_cluster_and_then_shows_all_of_it() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &STEADY);
    let (first, cli) = (Web::spawn(&mut cluster[1]), Cli::of(&cluster[1]));
    let health = format!("health --http {}", first.0);
    assert_eq!(["/health/live", "/health/ready", "/api/cluster"].map(|path| first.get(path).0), [200, 503, 503]);
    assert_eq!((first.metric("ready"), &*cli.text(&format!("{health} --live"))), (Some(0.0), "live\n"));
    cli.fails(&health, 1, "the node is not ready");
    let webs = [first, Web::spawn(&mut cluster[2]), Web::spawn(&mut cluster[3])];
    webs.iter().for_each(Web::wait_until_ready);
    assert_eq!(cli.json(&health), json!({ "state": "ready" }));

    cluster.settle();
    cluster.create_topic("t", 3, &[]);
    cli.feed("produce t --partitioner round-robin", "a\nb\nc\n");
    cli.text("consume t -g g --from-start -n 1");
    cluster.settle();
    for web in &webs {
        let brokers = &web.json("/api/cluster")["brokers"];
        assert_eq!([each(brokers, "id"), each(brokers, "problem")], [json!([1, 2, 3]), json!([null, null, null])]);
        assert!(brokers.as_array().unwrap().iter().all(|it| it["node"]["produced_bytes"].as_u64() > Some(0)));
        assert_eq!(pick(&web.json("/api/topic?name=t")["summary"], "partitions replicas records"), json!([3, 3, 3]));
        assert_eq!(web.json("/api/records?name=t")["records"].as_array().unwrap().len(), 3);
        assert_eq!(pick(&web.json("/api/groups")[0], "id lag"), json!(["g", 2]));
        has(&web.json("/api/group?name=g")["history"].to_string(), &["joined"]);
    }
    let lags = webs.iter().filter_map(|web| web.metric(r#"group_lag_records{group="g",topic="t"}"#));
    assert_eq!(Vec::from_iter(lags), [2.0]);

    cluster[3].stop();
    cluster.settle();
    cli.fails(&format!("health --http {}", webs[2].0), 1, "check that the node runs");
    let view = webs[0].json("/api/cluster");
    let lacking = webs[..2].iter().map(|web| web.metric("under_replicated_partitions").unwrap()).sum::<f64>();
    assert!(lacking >= 3.0 && view["under_replicated"] == lacking && view["brokers"][2]["address"].is_null(), "{view}");
    cluster[3].restart();
    for series in ["isr_shrinks_total", "isr_expands_total"] {
        eventually(series, || {
            (webs[..2].iter().map(|web| web.metric(series).unwrap()).sum::<f64>() >= 3.0).then_some(())
        });
    }
}

#[test]
fn metrics_count_what_clients_did_and_escape_their_names() {
    let (broker, web) = start(&[]);
    let (client, records) = (&mut broker.connect(), batch(["x".repeat(1000)]));
    client.create_topic("t", 2, &[]);
    assert_eq!(
        ["ready", "leader_partitions", "produced_bytes_total"].map(|it| web.metric(it).unwrap()),
        [1.0, 2.0, 0.0]
    );
    (0..3).for_each(|_| _ = client.append("t", 0, records.clone()));
    client.fetch("t", 0, 1);
    let size = records.len() as f64;
    assert!((3.0 * size..3.0 * size + 300.0).contains(&web.metric("produced_bytes_total").unwrap()));
    assert_eq!(web.metric("fetched_bytes_total"), Some(2.0 * size));
    assert_eq!(web.metric(r#"request_duration_seconds_count{api="Produce"}"#), Some(3.0));
    assert_eq!(web.metric(r#"request_duration_seconds_bucket{api="Produce",le="+Inf"}"#), Some(3.0));
    assert!(web.metric("commit_duration_seconds_count") >= Some(3.0) && web.metric("connections") >= Some(1.0));

    commit(&broker, "a\"b\\c\nd", "t", 1);
    assert_eq!(web.metric(r#"group_lag_records{group="a\"b\\c\nd",topic="t"}"#), Some(2.0));
    has(&Cli::of(&broker).text("groups list"), &["a\"b\\c\\nd"]);
    assert_eq!(web.metric("rebalances_total"), Some(0.0));
    crate::groups::Member::alone(client, "g");
    assert_eq!(web.metric("rebalances_total"), Some(1.0));
    for line in web.get("/metrics").1.lines().filter(|line| !line.starts_with("# ")) {
        assert!(line.starts_with("ottla_") && line.rsplit(' ').next().unwrap().parse::<f64>().is_ok(), "{line}");
    }
}

#[test]
fn the_console_is_read_only_and_answers_only_to_its_own_names() {
    let (broker, web) = start(&["http.allowed.hosts=console.example"]);
    broker.connect().create_topic("t", 1, &[]);
    commit(&broker, "billing", "t", 0);
    let paths = ["/", "/console.js", "/api/topics", "/health/live", "/health/ready", "/metrics"];
    for host in [&web.0, "localhost:9644", "[::1]:80", "Console.Example:443"] {
        assert_eq!(paths.map(|path| web.named(host).get(path).0), [200; 6], "{host}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", ""] {
        assert_eq!(paths.map(|path| web.named(host).get(path).0), [421, 421, 421, 200, 200, 200], "{host}");
    }
    let foreign = web.named("other.example");
    has(&foreign.get("/").1, &["http.allowed.hosts"]);
    has(&foreign.get("/metrics").1, &["billing"]);
    for header in ["Sec-Fetch-Site: same-origin", "User-Agent: Mozilla/5.0"] {
        assert!(!foreign.with(header).get("/metrics").1.contains("billing"));
    }
    for method in ["POST", "PUT", "DELETE"] {
        assert_eq!(paths.map(|path| web.request(method, path).0), [405; 6], "{method}");
    }
    has(&web.request("HEAD", "/").1, &["200 OK", "text/html", "default-src 'self'", "nosniff"]);
    for path in ["/no", "/api/topic", "/api/topic?name=no", "/api/records?name=no", "/api/group?name=no"] {
        assert_eq!(web.get(path).0, 404, "{path}");
    }
    assert_eq!(each(&Cli::of(&broker).json("topics list"), "name"), json!(["t"]));
}

#[test]
fn the_record_browser_shows_the_newest_a_page_or_what_has_come_since() {
    let (broker, web) = start(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    client.append("t", 0, batch((0..250).map(|number| number.to_string())));
    let offsets = |query| each(&web.json(&format!("/api/records?name=t{query}"))["records"], "offset");
    assert_eq!(offsets(""), Value::from_iter((150..250).rev()));
    assert_eq!(offsets("&partition=0&offset=20"), Value::from_iter((20..120).rev()));
    assert_eq!(web.json("/api/records?name=t")["cursor"], json!({ "0": 250 }));
    client.append("t", 0, batch([&b"\xff\x00"[..], &[b'x'; 20_000]]));
    let news = &web.json("/api/records?name=t&cursor=%7B%220%22:250%7D")["records"];
    assert_eq!(
        [each(news, "cut_from"), news[1]["value"].clone()],
        [json!([20_000, null]), json!({ "base64": "/wA=" })]
    );
}

#[test]
fn a_secured_console_needs_a_login_and_obeys_its_acls_on_every_node() {
    let mut cluster = Cluster::prepare(Product::Ottla, 3, &STEADY);
    cluster.nodes.iter_mut().for_each(|node| with_users(node, "SASL_PLAINTEXT"));
    let webs = Vec::from_iter(cluster.nodes.iter_mut().map(Web::spawn));
    webs.iter().for_each(Web::wait_until_ready);
    cluster.settle();
    let admin = Cli::of(&cluster[1]).user("admin");
    admin.feed("users set carol", "s3cret");
    admin.text("acls add alice -o read -t open");
    admin.text("acls add carol -o describe -t open");
    for topic in ["open", "secret"] {
        cluster.create_topic(topic, 1, &[]);
        admin.feed(&format!("produce {topic}"), topic);
    }
    admin.text("consume secret -g hidden -e");

    for web in &webs {
        let [alice, carol] = [web.login("alice", "alice-secret"), web.login("carol", "s3cret")];
        has(&web.request("GET", "/").1, &["401 Unauthorized", "www-authenticate: Basic"]);
        assert_eq!(["/api/topics", "/health/ready", "/metrics"].map(|path| web.get(path).0), [401, 200, 200]);
        for stranger in [web.login("alice", "wrong"), web.login("carol", "wrong"), web.login("ANONYMOUS", "")] {
            assert_eq!(stranger.get("/api/topics").0, 401);
        }
        assert_eq!(each(&alice.json("/api/topics"), "name"), json!(["open"]));
        assert_eq!(each(&alice.json("/api/records?name=open")["records"], "value"), json!(["open"]));
        assert_eq!(["/api/topic?name=open", "/api/records?name=open"].map(|path| carol.get(path).0), [200, 403]);
        for path in ["/api/topic?name=secret", "/api/records?name=secret", "/api/group?name=hidden"] {
            assert_eq!([alice.get(path).0, web.login("admin", "admin-secret").get(path).0], [403, 200], "{path}");
        }
        for (visitor, path) in
            [(&alice, "/api/groups"), (&alice, "/api/doctor"), (&alice, "/metrics"), (web, "/metrics")]
        {
            let (status, body) = visitor.get(path);
            assert!(status == 200 && !body.contains("hidden") && !body.contains("secret"), "{path}: {body}");
        }
    }
    assert!(webs.iter().any(|web| web.login("admin", "admin-secret").get("/metrics").1.contains("hidden")));
}

#[test]
fn logs_may_be_json_and_rust_log_chooses_their_level() {
    let mut broker = Broker::prepare(Product::Ottla, &["no.such.setting=1"]);
    let mut levels = |filter: &str| {
        let mut command = broker.command();
        command.arg("--json").env("RUST_LOG", filter);
        broker.launch(command);
        broker.wait_for_log("no.such.setting");
        broker.stop();
        let log = broker.log();
        String::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)["level"].to_string()))
    };
    has(&levels("info"), &["INFO", "WARN"]);
    assert!(!levels("warn").contains("INFO"));
}

#[test]
#[ignore = "needs chromium: make test-tools"]
fn a_browser_among_the_tools_renders_each_page_and_shows_markup_as_text() {
    let (broker, web) = start(&[]);
    broker.connect().create_topic("orders", 1, &[("retention.ms", "86400001")]);
    broker.connect().append("orders", 0, batch([MARKUP.as_bytes(), br#"{"customer":"alice"}"#, b"\xff\x00"]));
    commit(&broker, MARKUP, "orders", 1);
    let _consumers = range_group(&broker, "billing", &["busy-one", "spare-one"], &["orders"]);
    let as_text = &MARKUP.replace('<', "&lt;").replace('>', "&gt;");
    let pages: [(&str, &[&str]); 7] = [
        ("", &[&broker.address]),
        ("topics", &["orders"]),
        ("topic?name=orders", &["retention.ms", "86400001"]),
        ("records?name=orders", &["customer", "alice", as_text]),
        ("groups", &["billing", as_text]),
        ("group?name=billing", &["busy-one", "spare-one", "orders"]),
        ("doctor", &["billing", "1 of 2 members have no partition"]),
    ];
    for (route, expected) in pages {
        let mut command = Command::new("chromium");
        command.args(["--headless", "--no-sandbox", "--dump-dom", "--virtual-time-budget=3000", "--no-proxy-server"]);
        // It can reach nothing but the node.
        command.arg(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", web.0.rsplit_once(':').unwrap().0));
        command.arg(format!("--user-data-dir={}", broker.home.path().join("browser").display()));
        command.arg(format!("http://{}/#/{route}", web.0));
        let (status, page, errors) = finish(command, b"");
        assert_eq!(status, 0, "{errors}");
        has(&page, expected);
        assert!(!page.contains("<img src=\"x\""), "{page}");
    }
}

#[test]
fn a_page_is_not_blown_up_by_headers_or_by_an_assignment_of_partitions_that_do_not_exist() {
    let (broker, web) = start(&[]);
    let (cli, client) = (Cli::of(&broker), &mut broker.connect());
    cli.feed(&format!("produce t{}", format!(" -H h={}", "x".repeat(5000)).repeat(10)), "v");
    assert_eq!(web.json("/api/records?name=t")["records"][0]["headers"].as_array().unwrap().len(), 3);

    client.find_coordinator("g");
    let subscription = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(vec![0; 10].into());
    let join = JoinGroupRequest::default().with_group_id(GroupId("g".into())).with_protocol_type("consumer".into());
    let joined = client.call(&join.with_session_timeout_ms(60_000).with_protocols(vec![subscription]), 2);
    let indexes = (0..1000).flat_map(i32::to_be_bytes);
    let assignment =
        [0, 0, 0, 0, 0, 1, 0, 1, b't'].into_iter().chain(1000i32.to_be_bytes()).chain(indexes).chain([0; 4]);
    let own = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(assignment.collect());
    let sync = SyncGroupRequest::default().with_group_id(GroupId("g".into())).with_member_id(joined.member_id);
    assert_eq!(
        client.call(&sync.with_generation_id(joined.generation_id).with_assignments(vec![own]), 2).error_code,
        0
    );
    assert_eq!(each(&web.json("/api/group?name=g")["partitions"], "partition"), json!([0, 1, 2, 3]));
}
