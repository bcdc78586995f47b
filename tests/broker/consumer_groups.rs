//! The KIP-848 protocol, request by request.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use crate::error;
use crate::groups::{Member, join_request};
use crate::support::eventually;
use crate::support::process::Broker;
use crate::support::wire::*;

/// Joins with a subscription to "t", and returns the epoch once the member has a partition.
pub fn join(client: &mut Connection, group: &str, member: &str) -> i32 {
    client.find_coordinator(group);
    let mut epoch = 0;
    eventually("it has a partition", || {
        let answer = client.call(&consumer_heartbeat_request(group, member, epoch, &["t"]), 1);
        assert_eq!(error(answer.error_code), "None");
        epoch = answer.member_epoch;
        answer.assignment?.topic_partitions.first().map(|_| epoch)
    })
}

#[test]
fn bad_heartbeats_commits_and_fetches_get_kafkas_codes() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let epoch = join(client, "g", "m");
    Member::alone(client, "classic");
    let joining = || consumer_heartbeat_request("g", "new", 0, &["t"]);
    let beats = [
        (joining().with_member_id(text("")), "InvalidRequest"),
        (joining().with_group_id(text("")), "InvalidRequest"),
        (joining().with_instance_id(Some(text(""))), "InvalidRequest"),
        (joining().with_rebalance_timeout_ms(-1), "InvalidRequest"),
        (joining().with_topic_partitions(None), "InvalidRequest"),
        (joining().with_subscribed_topic_names(None), "InvalidRequest"),
        (joining().with_member_epoch(-2), "InvalidRequest"),
        (joining().with_member_epoch(-3), "InvalidRequest"),
        (joining().with_server_assignor(Some(text("other"))), "UnsupportedAssignor"),
        (joining().with_subscribed_topic_regex(Some(text("["))), "InvalidRegularExpression"),
        (joining().with_member_epoch(epoch), "UnknownMemberId"),
        (joining().with_member_epoch(-1), "UnknownMemberId"),
        (joining().with_group_id(text("classic")), "GroupIdNotFound"),
        (consumer_heartbeat_request("g", "m", epoch + 1, &["t"]), "FencedMemberEpoch"),
        (joining().with_instance_id(Some(text("i"))).with_subscribed_topic_names(Some(vec![])), "None"),
        (joining().with_instance_id(Some(text("i"))).with_member_id(text("twin")), "UnreleasedInstanceId"),
    ];
    for (request, expected) in beats {
        assert_eq!(error(client.call(&request, 1).error_code), expected, "{request:?}");
    }

    let mut commit = |member, epoch, version| {
        let request =
            commit_request("g", "t", 0, 1).with_member_id(text(member)).with_generation_id_or_member_epoch(epoch);
        error(client.call(&request, version).topics[0].partitions[0].error_code)
    };
    assert_eq!(
        [commit("m", epoch, 9), commit("m", epoch + 5, 9), commit("other", epoch, 9), commit("", -1, 9)],
        ["None", "StaleMemberEpoch", "UnknownMemberId", "UnknownMemberId"]
    );
    let mut fetch = |member: Option<&str>, epoch| {
        let group = offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(text("g"));
        let groups = vec![group.with_member_id(member.map(text)).with_member_epoch(epoch)];
        error(client.call(&OffsetFetchRequest::default().with_groups(groups), 9).groups[0].error_code)
    };
    assert_eq!(
        [fetch(Some("m"), epoch), fetch(None, -1), fetch(Some("m"), epoch + 5), fetch(Some("other"), epoch)],
        ["None", "None", "StaleMemberEpoch", "UnknownMemberId"]
    );
    assert_eq!(error(client.call(&join_request("g"), 3).error_code), "InconsistentGroupProtocol");
}

#[test]
fn groups_are_listed_and_described_by_type_and_deleted_only_when_empty() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    ["t", "u"].into_iter().for_each(|topic| _ = client.create_topic(topic, 1, &[]));
    client.find_coordinator("g");
    ["t", "u"].into_iter().for_each(|topic| assert_eq!(client.commit("g", topic, 0, 5), 0));
    join(client, "g", "m");
    Member::alone(client, "classic");
    let mut listed = |types: &[&str], states: &[&str]| {
        let [types, states] = [types, states].map(|names| names.iter().map(|name| text(name)).collect());
        let groups =
            client.call(&ListGroupsRequest::default().with_types_filter(types).with_states_filter(states), 5).groups;
        groups.iter().map(|it| format!("{} {} {}", *it.group_id, it.group_type, it.protocol_type)).collect::<String>()
    };
    assert_eq!(
        [
            listed(&["Consumer"], &["stable"]),
            listed(&["classic"], &[]),
            listed(&["share"], &[]),
            listed(&[], &["Reconciling"])
        ],
        ["g consumer consumer", "classic classic test", "", ""]
    );
    let request = DescribeGroupsRequest::default().with_groups(vec![text("g")]);
    assert_eq!(error(client.call(&request, 6).groups[0].error_code), "GroupIdNotFound");
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("classic")]);
    assert_eq!(error(client.call(&request, 1).groups[0].error_code), "GroupIdNotFound");

    let mut delete_offset = |group, topic| {
        let answer = client.call(&offset_delete_request(group, topic, &[0]), 0);
        error(answer.topics.first().map_or(answer.error_code, |it| it.partitions[0].error_code))
    };
    assert_eq!(
        [("g", "t"), ("g", "u"), ("g", "none"), ("classic", "t"), ("none", "t")]
            .map(|(group, topic)| delete_offset(group, topic)),
        ["GroupSubscribedToTopic", "None", "UnknownTopicOrPartition", "NonEmptyGroup", "GroupIdNotFound"]
    );
    assert_eq!(["t", "u"].map(|topic| client.committed("g", topic, 0)), [5, -1]);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
    assert_eq!(error(client.call(&delete, 2).results[0].error_code), "NonEmptyGroup");
    assert_eq!(client.call(&consumer_heartbeat_request("g", "m", -1, &[]), 1).member_epoch, -1);
    assert_eq!([(); 2].map(|()| error(client.call(&delete, 2).results[0].error_code)), ["None", "GroupIdNotFound"]);
    assert_eq!(client.committed("g", "t", 0), -1);
}

#[test]
fn a_groups_settings_are_checked_take_effect_and_survive_a_kill_with_its_members() {
    let mut broker = Broker::start(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let epoch = join(client, "g", "m");
    let mut set = |key, value| {
        let mut request = alter_topic_request("g", key, 0, value);
        request.resources[0].resource_type = 32;
        let answer = client.call(&request, 1).responses.remove(0);
        format!("{} {}", error(answer.error_code), answer.error_message.unwrap_or_default())
    };
    assert_eq!(set("consumer.heartbeat.interval.ms", "900"), "None ");
    assert!(set("consumer.session.timeout.ms", "5").ends_with("the broker allows 45000 to 60000"));
    assert!(set("consumer.session.timeout", "50000").starts_with("InvalidConfig unknown group setting"));
    broker.kill();
    broker.restart();

    let client = &mut broker.connect();
    let answer = client.call(&consumer_heartbeat_request("g", "m", epoch, &["t"]), 1);
    assert_eq!((answer.member_epoch, answer.heartbeat_interval_ms), (epoch, 900));
    let resource = DescribeConfigsResource::default().with_resource_type(32).with_resource_name(text("g"));
    let configs =
        client.call(&DescribeConfigsRequest::default().with_resources(vec![resource]), 4).results.remove(0).configs;
    let values: Vec<_> = configs.iter().map(|it| (it.value.as_deref().unwrap(), it.config_source)).collect();
    assert_eq!(values, [("45000", 5), ("900", 8)]);
}

#[test]
fn for_development_a_member_goes_with_its_last_connection() {
    let development = include_str!("../../config/dev.properties").lines().filter(|line| line.starts_with("group."));
    let mut broker = Broker::start(&development.collect::<Vec<_>>());
    let (mut first, mut second) = (broker.connect(), broker.connect());
    first.create_topic("t", 1, &[]);
    let epoch = join(&mut first, "g", "m");
    second.call(&consumer_heartbeat_request("g", "m", epoch, &["t"]), 1);
    first.call(&join_request("static").with_group_instance_id(Some(text("i"))), 9);
    Member::alone(&mut first, "classic");
    drop(first);
    broker.wait_for_log("disconnected");
    let state = |broker: &Broker, group: &str| {
        let groups = broker.connect().call(&ListGroupsRequest::default(), 5).groups;
        groups.iter().find(|it| **it.group_id == *group).unwrap().group_state.to_string()
    };
    eventually("the classic member is gone", || (state(&broker, "classic") == "Empty").then_some(()));
    assert_eq!([state(&broker, "g"), state(&broker, "static")], ["Stable", "CompletingRebalance"]);

    broker.stop();
    broker.restart();
    assert_eq!(state(&broker, "g"), "Stable", "a node that stops drops nobody");
    broker.connect().call(&consumer_heartbeat_request("g", "m", epoch, &["t"]), 1);
    broker.wait_for_log(r#""test-m" disconnected; moved 1 partition(s): "t" [0] from "test-m""#);
}

#[test]
fn by_default_a_member_outlives_its_connection() {
    let broker = Broker::start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    let mut client = broker.connect();
    let epoch = join(&mut client, "g", "m");
    client.stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(client.is_closed());
    assert_eq!(broker.connect().call(&consumer_heartbeat_request("g", "m", epoch, &["t"]), 1).error_code, 0);
}
