//! Managing ACLs, and how they act on clients that are running.

use kafka_protocol::messages::*;

use super::*;
use crate::error;
use crate::support::batches::batch;
use crate::support::wire::*;

#[test]
fn filters_find_and_delete_what_they_match() {
    let mut broker = guarded(&[]);
    let denied = acl("bob", WRITE, TOPIC, "a-1").with_permission_type(2).with_host(text("10.0.0.1"));
    let acls =
        [acl("alice", READ, TOPIC, "a-"), acl("alice", READ, TOPIC, "*"), denied, acl("alice", READ, GROUP, "a-1")];
    set_acls(&mut broker.connect(), &acls);
    broker.stop();
    broker.restart();
    let admin = &mut broker.connect();
    let named = |pattern| {
        any_acl()
            .with_resource_type_filter(TOPIC)
            .with_resource_name_filter(Some(text("a-1")))
            .with_pattern_type_filter(pattern)
    };
    let cases = [
        (named(2), "* a- a-1"),
        (named(1), "a-1"),
        (named(4), ""),
        (any_acl().with_pattern_type_filter(4), "a-"),
        (any_acl().with_operation(READ).with_pattern_type_filter(3), "* a-1"),
        (any_acl().with_permission_type(2).with_host_filter(Some(text("10.0.0.1"))), "a-1"),
        (any_acl().with_principal_filter(Some(text("User:*"))), ""),
    ];
    for (version, (filter, expected)) in (1..=3).cycle().zip(cases) {
        let found = admin.call(&describe_acls_request(filter), version).resources;
        let mut names: Vec<&str> = found.iter().map(|it| &*it.resource_name).collect();
        names.sort_unstable();
        assert_eq!(names.join(" "), expected);
    }
    let results = admin.call(&DeleteAclsRequest::default().with_filters(vec![named(2)]), 1).filter_results;
    assert_eq!(results[0].matching_acls.len(), 3);
    eventually("one is left", || (admin.call(&describe_acls_request(any_acl()), 3).resources.len() == 1).then_some(()));

    let good = acl("alice", READ, TOPIC, "t");
    let bad = [
        good.clone().with_resource_name(text("")),
        good.clone().with_principal(text("alice")),
        good.clone().with_resource_type(CLUSTER),
    ];
    let results = admin.call(&CreateAclsRequest::default().with_creations([&bad[..], &[good]].concat()), 1).results;
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| error(it.error_code))),
        ["InvalidRequest", "InvalidRequest", "InvalidRequest", "None"]
    );
}

#[test]
fn deny_wins_hosts_count_and_a_resource_without_acls_may_be_open() {
    let broker = guarded(&["allow.everyone.if.no.acl.found=true"]);
    let (admin, alice) = (&mut broker.connect(), &mut broker.connect_as(&user("alice")).unwrap());
    let here = alice.stream.local_addr().unwrap().ip().to_string();
    let topics = ["open", "a-all", "a-denied", "bobs", "here", "elsewhere"];
    topics.iter().for_each(|name| _ = admin.create_topic(name, 1, &[]));
    let acls = [
        acl("*", 2, TOPIC, "a-"),
        acl("alice", WRITE, TOPIC, "a-denied").with_permission_type(2),
        acl("admin", WRITE, TOPIC, "a-denied").with_permission_type(2),
        acl("bob", WRITE, TOPIC, "bobs"),
        acl("alice", WRITE, TOPIC, "here").with_host(text(&here)),
        acl("alice", WRITE, TOPIC, "elsewhere").with_host(text("192.0.2.1")),
    ];
    set_acls(admin, &acls);
    assert_eq!(topics.map(|name| alice.produce(name, 0, batch(["x"])).error_code), [0, 0, 29, 29, 0, 29]);
    assert_eq!(admin.produce("a-denied", 0, batch(["x"])).error_code, 0);
    let described =
        alice.call(&metadata_request(&[], false).with_topics(None).with_include_topic_authorized_operations(true), 12);
    let mut rights: Vec<_> = described
        .topics
        .iter()
        .map(|it| (it.name.as_ref().unwrap().as_str(), it.topic_authorized_operations))
        .collect();
    rights.sort_unstable();
    assert_eq!(
        rights,
        [("a-all", 3576), ("a-denied", 3576 - (1 << WRITE)), ("here", 1 << WRITE | 1 << DESCRIBE), ("open", 3576)]
    );
}

#[test]
fn a_withdrawn_right_ends_a_fetch_session_and_is_logged() {
    let broker = secured(Product::Ottla, "SASL_PLAINTEXT", &[AUTHORIZER]).started();
    let (admin, alice) = (&mut broker.connect(), &mut broker.connect_as(&user("alice")).unwrap());
    admin.create_topic("t", 1, &[]);
    set_acls(admin, &[acl("alice", READ, TOPIC, "t")]);
    let session = alice.call(&fetch_request("t", [(0, 0)], 1000).with_session_epoch(0), BY_NAME).session_id;
    let next = FetchRequest::default()
        .with_session_id(session)
        .with_session_epoch(1)
        .with_min_bytes(1)
        .with_max_wait_ms(600_000);
    alice.send(&next, BY_NAME).unwrap();
    set_acls(admin, &[]);
    admin.append("t", 0, batch(["private"]));
    let data = &alice.receive::<FetchRequest>(BY_NAME).unwrap().1.responses[0].partitions[0];
    assert_eq!((error(data.error_code).as_str(), data.records.as_deref()), ("TopicAuthorizationFailed", Some(&[][..])));
    (0..20).for_each(|_| _ = alice.fetch("t\nforged", 0, 0));
    assert!(broker.log().contains(r#"denied Read on Topic "t\nforged" to "User:alice""#));
    assert_eq!(broker.log().matches("denied").count(), 8);
}

#[test]
fn a_pattern_finds_only_the_topics_that_its_member_may_describe() {
    let mut broker = secured(Product::Ottla, "SASL_PLAINTEXT", &[AUTHORIZER]).started();
    let [a, b] = ["a", "b"].map(|name| broker.connect().create_topic(name, 1, &[]));
    let (mut epoch, mut owned) = (0, Vec::new());
    for (round, visible) in [("a", a), ("b", b), ("b", b)].into_iter().enumerate() {
        if round == 2 {
            broker.kill();
            broker.restart();
        }
        let (admin, alice) = (&mut broker.connect(), &mut broker.connect_as(&user("alice")).unwrap());
        admin.find_coordinator("g");
        set_acls(admin, &[acl("alice", READ, GROUP, "g"), acl("alice", READ, TOPIC, visible.0)]);
        for _ in 0..3 {
            let request =
                consumer_heartbeat_request("g", "m", epoch, &[]).with_subscribed_topic_regex(Some(text(".*")));
            let answer = alice.call(&request.with_topic_partitions(Some(owned)), 1);
            let topics = answer.assignment.unwrap().topic_partitions.into_iter();
            let own = consumer_group_heartbeat_request::TopicPartitions::default().with_partitions(vec![0]);
            (epoch, owned) = (answer.member_epoch, topics.map(|it| own.clone().with_topic_id(it.topic_id)).collect());
            assert!(owned.iter().all(|it| it.topic_id == visible.1));
        }
        assert_eq!(owned.len(), 1);
        set_acls(admin, &[acl("alice", DESCRIBE, GROUP, "g")]);
        let described = alice.call(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]), 1);
        assert_eq!(error(described.groups[0].error_code), "TopicAuthorizationFailed");
    }
}

#[test]
fn librdkafka_works_with_the_usual_rights_and_names_a_missing_one() {
    let broker = guarded(&[]);
    let login = [
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "alice"),
        ("sasl.password", "alice-secret"),
    ];
    let (config, admin) = (librdkafka(&broker.address, &login), &mut broker.connect());
    let topic_rights = [CREATE, WRITE, READ].map(|operation| acl("alice", operation, TOPIC, "a-"));
    set_acls(admin, &[&topic_rights[..], &[acl("alice", READ, GROUP, "a-1"), acl("alice", READ, GROUP, "b")]].concat());
    round_trip(&config, "a-1");
    meets_error(&config, "a-2", "GroupAuthorizationFailed");
    meets_error(&config, "b", "TopicAuthorizationFailed");
}

#[test]
fn a_client_that_comes_before_the_acls_are_loaded_is_held_to_them() {
    let mut broker =
        secured(Product::Ottla, "SASL_PLAINTEXT", &[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]).started();
    broker.connect().create_topic("t", 1, &[]);
    set_acls(&mut broker.connect(), &[acl("bob", READ, TOPIC, "t")]);
    for _ in 0..3 {
        broker.kill();
        broker.spawn(broker.command());
        let mut alice = eventually("it listens", || broker.connect_as(&user("alice")).ok());
        assert_eq!(error(alice.fetch("t", 0, 0).error_code), "TopicAuthorizationFailed");
    }
}
