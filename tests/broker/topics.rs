//! Metadata, creating, growing and deleting topics, and their settings.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::error;
use crate::support::batches::batch;
use crate::support::eventually;
use crate::support::process::{Broker, files_in};
use crate::support::wire::*;

fn grow(client: &mut Connection, name: &str, count: i32, validate_only: bool) -> String {
    let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(30_000)
        .with_validate_only(validate_only);
    error(client.call(&request, 3).results[0].error_code)
}

fn names(client: &mut Connection) -> Vec<String> {
    let topics = client.call(&MetadataRequest::default().with_topics(None), 12).topics;
    topics.iter().map(|topic| topic.name.as_ref().unwrap().to_string()).collect()
}

#[test]
fn metadata_creates_a_topic_only_when_both_sides_allow_it() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    assert_eq!(
        error(client.call(&metadata_request(&["no"], false), 12).topics[0].error_code),
        "UnknownTopicOrPartition"
    );
    let created = eventually("it exists", || {
        client.call(&metadata_request(&["yes"], true), 12).topics.pop().filter(|it| it.error_code == 0)
    });
    assert_eq!((created.partitions.len(), names(&mut client)), (4, vec!["yes".to_owned()]));
    assert_eq!([0, 1].map(|version| client.call(&metadata_request(&[], true), version).topics.len()), [1, 0]);
    let by_id = [created.topic_id, Uuid::from_u128(77)].map(|id| {
        let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
        let found = client.call(&MetadataRequest::default().with_topics(Some(vec![topic])), 12).topics.remove(0);
        (found.error_code, found.name)
    });
    assert_eq!(by_id, [(0, Some(text("yes"))), (100, None)]);

    let strict = Broker::like_kafka(&["auto.create.topics.enable=false"]);
    assert_eq!(
        error(strict.connect().call(&metadata_request(&["no"], true), 12).topics[0].error_code),
        "UnknownTopicOrPartition"
    );
    assert!(names(&mut strict.connect()).is_empty());
}

#[test]
fn each_topic_in_a_request_is_judged_by_itself() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("taken.name", 1, &[]);
    let manual = |name, index, node: i32| {
        let assignment =
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(vec![node.into()]);
        new_topic(name, -1, &[]).with_assignments(vec![assignment])
    };
    let cases = [
        (new_topic("default", -1, &[]), "None"),
        (manual("manual", 0, 1), "None"),
        (new_topic("taken.name", 1, &[]), "TopicAlreadyExists"),
        (new_topic("taken_name", 1, &[]), "InvalidTopicException"),
        (new_topic("none", 0, &[]), "InvalidPartitions"),
        (new_topic("three", 1, &[]).with_replication_factor(3), "InvalidReplicationFactor"),
        (manual("elsewhere", 0, 9), "InvalidReplicaAssignment"),
        (manual("gap", 1, 1), "InvalidReplicaAssignment"),
        (manual("both", 0, 1).with_num_partitions(1), "InvalidRequest"),
        (new_topic("unknown", 1, &[("retention", "1")]), "InvalidConfig"),
        (new_topic("invalid", 1, &[("segment.bytes", "10")]), "InvalidConfig"),
        (new_topic("twice", 1, &[]), "InvalidRequest"),
        (new_topic("twice", 1, &[]), "InvalidRequest"),
    ];
    let request = CreateTopicsRequest::default().with_topics(cases.iter().map(|(topic, _)| topic.clone()).collect());
    for validate_only in [true, false] {
        assert_eq!(names(&mut client), ["taken.name"]);
        let results = client.call(&request.clone().with_validate_only(validate_only), 7).topics;
        let code = |name| error(results.iter().find(|it| it.name == name).unwrap().error_code);
        assert_eq!(
            cases.each_ref().map(|(topic, _)| code(topic.name.clone())),
            cases.each_ref().map(|(_, expected)| *expected)
        );
    }
    eventually("two were created", || (names(&mut client).len() == 3).then_some(()));
    let huge = CreateTopicsRequest::default().with_topics(vec![new_topic("huge", i32::MAX, &[])]);
    assert_eq!(error(client.call(&huge, 7).topics[0].error_code), "PolicyViolation");
}

#[test]
fn a_topic_grows_but_never_shrinks() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    client.append("t", 1, batch(["kept"]));
    let answers = [("t", 9, true), ("t", 3, false), ("t", 3, false), ("t", 1, false), ("u", 3, false)]
        .map(|(name, count, dry)| grow(&mut client, name, count, dry));
    assert_eq!(answers, ["None", "None", "InvalidPartitions", "InvalidPartitions", "UnknownTopicOrPartition"]);
    eventually("the new partition takes writes", || {
        (client.produce("t", 2, batch(["new"])).error_code == 0).then_some(())
    });
    assert_eq!(client.values("t", 1), ["kept"]);
}

#[test]
fn a_recreated_topic_has_a_new_id_and_nothing_of_the_old() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.connect();
    let old = client.create_topic("t", 2, &[]);
    (0..2).for_each(|partition| _ = client.append("t", partition, batch([[0; 50_000]])));
    client.find_coordinator("g");
    assert_eq!(client.commit("g", "t", 0, 1), 0);
    eventually("the files exist", || (!broker.files("t-1", "log").is_empty()).then_some(()));

    let by_id = DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(old)]);
    assert_eq!([0, 1].map(|_| error(client.call(&by_id, 6).responses[0].error_code)), ["None", "UnknownTopicId"]);
    assert_ne!(client.create_topic("t", 1, &[]), old);
    assert_eq!((client.append("t", 0, batch(["new"])), client.committed("g", "t", 0)), (0, -1));
    let mut stale = fetch_request("t", [(0, 0)], 100);
    stale.topics[0].topic_id = old;
    assert_eq!(error(client.call(&stale, 16).responses[0].partitions[0].error_code), "UnknownTopicId");
    eventually("the old files are gone", || {
        files_in(&broker.data)
            .iter()
            .all(|path| !path.ends_with("t-1") && path.extension().is_none_or(|it| it != "deleted"))
            .then_some(())
    });

    broker.kill();
    broker.restart();
    assert_eq!((broker.connect().values("t", 0), broker.connect().committed("g", "t", 0)), (vec!["new".into()], -1));
}

#[test]
fn protected_topics_cannot_be_deleted_or_grown() {
    let delete = |broker: &Broker, name| {
        error(
            broker.connect().call(&DeleteTopicsRequest::default().with_topic_names(vec![text(name)]), 5).responses[0]
                .error_code,
        )
    };
    let broker = Broker::start(&[]);
    broker.connect().find_coordinator("g");
    assert_eq!(
        [delete(&broker, "__consumer_offsets"), grow(&mut broker.connect(), "__consumer_offsets", 99, false)],
        ["InvalidRequest"; 2]
    );
    let broker = Broker::start(&["delete.topic.enable=false"]);
    broker.connect().create_topic("t", 1, &[]);
    assert_eq!(delete(&broker, "t"), "TopicDeletionDisabled");
}

#[test]
fn settings_are_described_with_their_sources() {
    let broker = Broker::like_kafka(&["message.max.bytes=2000000"]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("segment.bytes", "2097152")]);
    let mut describe = |kind, name, key: &str| {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let result = client
            .call(&DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true), 4)
            .results
            .remove(0);
        let Some(config) = result.configs.iter().find(|config| &*config.name == key) else {
            return error(result.error_code);
        };
        let synonyms: Vec<_> = config.synonyms.iter().map(|it| format!("{}:{}", it.name, it.source)).collect();
        format!(
            "{} from {} of type {} {}",
            config.value.as_deref().unwrap(),
            config.config_source,
            config.config_type,
            synonyms.join(" ")
        )
    };
    assert_eq!(describe(2, "t", "segment.bytes"), "2097152 from 1 of type 3 segment.bytes:1 log.segment.bytes:5");
    assert_eq!(
        describe(2, "t", "max.message.bytes"),
        "2000000 from 4 of type 3 message.max.bytes:4 message.max.bytes:5"
    );
    assert_eq!(describe(2, "t", "cleanup.policy"), "delete from 5 of type 7 log.cleanup.policy:5");
    assert_eq!(describe(4, "1", "default.replication.factor"), "1 from 5 of type 3 default.replication.factor:5");
    assert_eq!([describe(2, "u", ""), describe(4, "2", "")], ["UnknownTopicOrPartition", "InvalidRequest"]);
}
