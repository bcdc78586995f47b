//! Rare requests, for which the differential test has shown what Kafka answers.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

use crate::error;
use crate::groups::{Member, join_request};
use crate::security::{DESCRIBE, READ, TOPIC, acl, guarded, set_acls};
use crate::support::batches::{batch, edited};
use crate::support::process::Broker;
use crate::support::security::user;
use crate::support::transactions::{NEW, Transactional};
use crate::support::wire::*;

const DELETE: i8 = 1;

#[test]
fn odd_topics_and_settings_get_kafkas_codes() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let topics = vec![new_topic("t", 1, &[("retention.ms", "soon")]), new_topic("__cluster_metadata", 1, &[])];
    let mut created = client.call(&CreateTopicsRequest::default().with_topics(topics), 7).topics;
    created.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!([0, 1].map(|at| error(created[at].error_code)), ["InvalidRequest", "TopicAlreadyExists"]);

    let topic = CreatePartitionsTopic::default().with_name(text("t")).with_count(2).with_assignments(Some(Vec::new()));
    let grown = client.call(&CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000), 3);
    assert_eq!(error(grown.results[0].error_code), "InvalidReplicaAssignment");

    let of_broker = |key, value| {
        let mut request = alter_topic_request("1", key, 0, value);
        request.resources[0].resource_type = 4;
        request
    };
    let changes = [
        (alter_topic_request("t", "no.such.setting", DELETE, ""), "None"),
        (alter_topic_request("", "retention.ms", 0, "1"), "InvalidRequest"),
        (of_broker("node.id", "2"), "InvalidRequest"),
        (of_broker("background.threads", "9"), "None"),
        (of_broker("sasl.kerberos.min.time.before.relogin", "58000"), "None"),
    ];
    for (request, expected) in changes {
        assert_eq!(error(client.call(&request, 1).responses[0].error_code), expected, "{request:?}");
    }

    let names = ["t", "u"].map(|name| describe_topic_partitions_request::TopicRequest::default().with_name(text(name)));
    let page = client
        .call(&DescribeTopicPartitionsRequest::default().with_topics(names.into()).with_response_partition_limit(1), 0);
    assert_eq!((page.topics.len(), page.next_cursor.map(|it| it.topic_name)), (1, Some(text("u"))));

    let elected = client.call(&elect_request("t", 0, false).with_election_type(5), 2);
    assert_eq!(error(elected.replica_election_results[0].partition_result[0].error_code), "InvalidRequest");
    let mut quorum = describe_quorum_request();
    quorum.topics[0].partitions[0].partition_index = 1;
    let quorum = client.call(&quorum, 2);
    assert_eq!(
        [quorum.error_code, quorum.topics[0].partitions[0].error_code].map(error),
        ["None", "UnknownTopicOrPartition"]
    );
    let topic =
        describe_producers_request::TopicRequest::default().with_name(text("a b")).with_partition_indexes(vec![0]);
    let producers = client.call(&DescribeProducersRequest::default().with_topics(vec![topic]), 0);
    assert_eq!(error(producers.topics[0].partitions[0].error_code), "InvalidTopicException");
}

#[test]
fn odd_writes_and_reads_get_kafkas_answers() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    let mut produce =
        |request: ProduceRequest| error(client.call(&request, BY_NAME).responses[0].partition_responses[0].error_code);
    assert_eq!(produce(produce_request("t", [(0, edited(&batch(["a"]), |it| it[16] = 3))])), "CorruptMessage");
    assert_eq!(produce(produce_request("t", [(1, batch(["a"]))]).with_acks(2)), "UnknownTopicOrPartition");

    let mut request = fetch_request("t", [(0, 1), (1, 0)], 1000);
    request.topics[0].partitions[0].current_leader_epoch = -2;
    let fetched = client.call(&request, BY_NAME).responses.remove(0).partitions;
    let fetched = Vec::from_iter(fetched.into_iter().map(|it| (error(it.error_code), it.aborted_transactions)));
    assert_eq!(
        fetched,
        [("OffsetOutOfRange".to_owned(), None), ("UnknownTopicOrPartition".to_owned(), Some(Vec::new()))]
    );

    // Kafka's code for these is UNKNOWN_SERVER_ERROR.
    let fetched = client.call(&fetch_request("t", [(0, 0)], 1000).with_isolation_level(2), 5);
    let listed = client.call(&list_offsets_request("t", 0, -1).with_isolation_level(2), 5);
    assert!(fetched.responses[0].partitions[0].error_code != 0 && listed.topics[0].partitions[0].error_code != 0);
}

#[test]
fn a_group_outlasts_its_last_offset() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("g");
    assert_eq!(client.commit("g", "t", 0, 1), 0);
    assert_eq!([(); 2].map(|()| client.call(&offset_delete_request("g", "t", &[0]), 0).error_code), [0, 0]);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
    assert_eq!([(); 2].map(|()| error(client.call(&request, 2).results[0].error_code)), ["None", "GroupIdNotFound"]);
}

#[test]
fn only_a_transaction_needs_a_name_for_its_group() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.create_topic("t", 1, &[]);
    client.find_coordinator("");
    let request = Transactional::init(client, "id", NEW, 60_000).commit_request("", "t", 1);
    let in_transaction = client.call(&request, 5).topics[0].partitions[0].error_code;
    assert_eq!([in_transaction, client.commit("", "t", 0, 1)].map(error), ["InvalidGroupId", "None"]);
}

#[test]
fn a_new_group_does_not_wait_for_one_that_has_only_an_id() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    client.find_coordinator("g");
    assert_eq!(error(client.call(&join_request("g"), 5).error_code), "MemberIdRequired");
    let member = Member::alone(client, "g");
    assert_eq!(member.generation, 1);
    let unnamed = member.sync_request(&[]).with_protocol_name(None);
    assert_eq!(error(client.call(&unnamed, 5).error_code), "InconsistentGroupProtocol");

    // Members keep showing what they had while the group rebalances.
    broker.connect().send(&join_request("g").with_group_instance_id(Some(text("stays"))), 5).unwrap();
    let request = DescribeGroupsRequest::default().with_groups(vec![text("g")]);
    let group = crate::support::eventually("the second has joined", || {
        Some(client.call(&request, 5).groups.remove(0)).filter(|it| it.members.len() == 2)
    });
    assert!(group.members.iter().any(|it| it.member_assignment == "everything"));
}

#[test]
fn a_consumer_has_a_partition_until_it_has_given_it_up() {
    let broker = Broker::like_kafka(&[
        "group.consumer.assignment.interval.ms=0",
        "group.consumer.assignor.offload.enable=false",
    ]);
    let client = &mut broker.connect();
    let id = client.create_topic("t", 1, &[]);
    assert_eq!(crate::consumer_groups::join(client, "g", "m"), 2);
    let owned = consumer_group_heartbeat_request::TopicPartitions::default().with_topic_id(id).with_partitions(vec![0]);
    let answer = client.call(&consumer_heartbeat_request("g", "m", 2, &[]).with_topic_partitions(Some(vec![owned])), 1);
    assert_eq!(answer.assignment.unwrap().topic_partitions, []);
    let described = client.call(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]), 1);
    let member = &described.groups[0].members[0];
    assert_eq!([&member.assignment, &member.target_assignment].map(|it| it.topic_partitions.len()), [1, 0]);
}

#[test]
fn what_a_user_may_describe_is_named_in_its_refusals() {
    let broker = guarded(&[]);
    let admin = &mut broker.connect();
    let id = admin.create_topic("own-t", 1, &[]);
    set_acls(admin, &[acl("alice", DESCRIBE, TOPIC, "own-")]);
    let alice = &mut broker.connect_as(&user("alice")).unwrap();
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(id);
    let deleted = alice
        .call(&DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000), 6)
        .responses
        .remove(0);
    assert_eq!((error(deleted.error_code).as_str(), deleted.name), ("TopicAuthorizationFailed", Some(text("own-t"))));

    let missing = metadata_request(&["own-missing"], false).with_include_topic_authorized_operations(true);
    assert_eq!(alice.call(&missing, 12).topics[0].topic_authorized_operations, 1 << DESCRIBE);
    let topic = describe_topic_partitions_request::TopicRequest::default().with_name(text("own-missing"));
    let described = alice.call(&DescribeTopicPartitionsRequest::default().with_topics(vec![topic]), 0);
    assert_eq!(described.topics[0].topic_authorized_operations, 1 << DESCRIBE);
    assert_eq!(
        error(alice.call(&metadata_request(&["own-a b"], true), 12).topics[0].error_code),
        "TopicAuthorizationFailed"
    );
    assert_eq!(alice.call(&join_request("g").with_member_id(text("m")), 5).member_id.as_str(), "");

    let hostless = CreateAclsRequest::default().with_creations(vec![acl("bob", READ, TOPIC, "t").with_host(text(""))]);
    assert_eq!(error(admin.call(&hostless, 3).results[0].error_code), "InvalidRequest");
    let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text("bob")));
    let removal = OpData::default().with_key(text("request_percentage")).with_remove(true);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![removal]);
    assert_eq!(admin.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]), 1).entries[0].error_code, 0);
    let untyped = DescribeClientQuotasRequest::default().with_components(vec![ComponentData::default()]);
    assert_eq!(error(admin.call(&untyped, 1).error_code), "InvalidRequest");
}
