//! Every advertised request, from a client that has not logged in, one without rights, and one with just enough.

use std::collections::BTreeMap;
use std::io;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};

use super::quotas::set_quota_request;
use super::*;
use crate::error;
use crate::groups::{Member, join_request};
use crate::support::batches::batch;
use crate::support::transactions::{OLD, Transactional};
use crate::support::wire::*;

/// It names a topic, a group, a transactional id and a user, all with one name.
struct Target {
    name: String,
    topic_id: uuid::Uuid,
    producer: Transactional,
    member: Member,
}

type Send = Box<dyn Fn(&mut Connection, &Target, i16) -> io::Result<String>>;

struct Case {
    key: i16,
    versions: Vec<i16>,
    /// It takes all of these, and without the first it is refused for that resource.
    rights: &'static [(i8, i8)],
    send: Send,
}

fn case<R: Request + 'static>(rights: &'static [(i8, i8)], request: fn(&Target, i16) -> R) -> Case
where
    R::Response: std::fmt::Debug,
{
    let send = move |client: &mut Connection, target: &Target, version| {
        client.try_call(&request(target, version), version).map(|response| format!("{response:?}"))
    };
    Case {
        key: R::KEY,
        versions: (<R as Message>::VERSIONS.min..=<R as Message>::VERSIONS.max).collect(),
        rights,
        send: Box::new(send),
    }
}

impl Case {
    fn at(mut self, versions: impl std::ops::RangeBounds<i16>) -> Case {
        self.versions.retain(|it| versions.contains(it));
        self
    }
}

macro_rules! with {
    ($($type:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut it = $($type)::+::default();
        $(it.$field = $value;)*
        it
    }};
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    fn settings(it: &Target, kind: i8) -> DescribeConfigsRequest {
        let resource = with!(describe_configs_request::DescribeConfigsResource { resource_type: kind, resource_name: text(if kind == 4 { "1" } else { &it.name }), configuration_keys: None });
        with!(DescribeConfigsRequest { resources: vec![resource] })
    }
    fn alter(it: &Target, kind: i8, key: &str) -> IncrementalAlterConfigsRequest {
        let mut request = alter_topic_request(if kind == 4 { "" } else { &it.name }, key, 0, "50000");
        request.resources[0].resource_type = kind;
        request
    }
    vec![
        case(&[(WRITE, TOPIC)], |it, _| {
            let mut request = produce_request(&it.name, [(0, batch(["x"]))]);
            request.topic_data[0].topic_id = it.topic_id;
            request
        }),
        case(&[(WRITE, TRANSACTIONAL_ID), (WRITE, TOPIC)], |it, _| it.producer.produce_request(&it.name, 0, &batch(["x"]))).at(..=BY_NAME),
        case(&[(READ, TOPIC)], |it, _| {
            let mut request = fetch_request(&it.name, [(0, 0)], 1000);
            request.topics[0].topic_id = it.topic_id;
            request
        }),
        case(&[(DESCRIBE, TOPIC)], |it, _| list_offsets_request(&it.name, 0, -1)),
        case(&[(DESCRIBE, TOPIC)], |it, _| metadata_request(&[&it.name], false)).at(4..),
        case(&[(CREATE, TOPIC), (DESCRIBE, TOPIC)], |it, version| metadata_request(&[&format!("{}-{version}", it.name)], true)).at(..4),
        case(&[(DESCRIBE, TOPIC)], |it, _| with!(DescribeTopicPartitionsRequest { topics: vec![with!(describe_topic_partitions_request::TopicRequest { name: text(&it.name) })] })),
        case(&[(DESCRIBE, TOPIC)], |it, _| with!(OffsetForLeaderEpochRequest { topics: vec![with!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: text(&it.name), partitions: vec![Default::default()] })] })),
        case(&[(READ, GROUP), (READ, TOPIC)], |it, _| {
            let mut request = commit_request(&it.name, &it.name, 0, 99);
            request.topics[0].topic_id = it.topic_id;
            request
        }),
        case(&[(DESCRIBE, GROUP), (DESCRIBE, TOPIC)], |it, version| match version {
            ..8 => with!(OffsetFetchRequest { group_id: text(&it.name), topics: Some(vec![with!(offset_fetch_request::OffsetFetchRequestTopic { name: text(&it.name), partition_indexes: vec![0] })]) }),
            _ => with!(OffsetFetchRequest { groups: vec![with!(offset_fetch_request::OffsetFetchRequestGroup { group_id: text(&it.name), topics: Some(vec![with!(offset_fetch_request::OffsetFetchRequestTopics { name: text(&it.name), topic_id: it.topic_id, partition_indexes: vec![0] })]) })] }),
        }),
        case(&[(DESCRIBE, GROUP)], |it, _| with!(FindCoordinatorRequest { key: text(&it.name) })).at(..4),
        case(&[(DESCRIBE, TRANSACTIONAL_ID)], |it, _| with!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![text(&it.name)] })).at(4..),
        case(&[(READ, GROUP)], |it, _| join_request(&it.name).with_member_id(text("unknown"))),
        case(&[(READ, GROUP)], |it, _| it.member.heartbeat_request()),
        case(&[(READ, GROUP)], |it, _| it.member.sync_request(&[])),
        case(&[(READ, GROUP)], |it, version| match version {
            ..3 => with!(LeaveGroupRequest { group_id: text(&it.name), member_id: it.member.id.clone() }),
            _ => with!(LeaveGroupRequest { group_id: text(&it.name), members: vec![with!(leave_group_request::MemberIdentity { member_id: it.member.id.clone() })] }),
        }),
        case(&[(DESCRIBE, GROUP)], |it, _| with!(DescribeGroupsRequest { groups: vec![text(&it.name)] })),
        case(&[(DESCRIBE, GROUP)], |it, _| with!(ConsumerGroupDescribeRequest { group_ids: vec![text(&it.name)] })),
        case(&[(READ, GROUP), (DESCRIBE, TOPIC)], |it, _| consumer_heartbeat_request(&format!("{}-new", it.name), "m", 0, &[&it.name])),
        case(&[(DELETE, GROUP), (READ, TOPIC)], |it, _| offset_delete_request(&it.name, &it.name, &[0])),
        case(&[(DELETE, GROUP)], |it, _| with!(DeleteGroupsRequest { groups_names: vec![text(&it.name)] })),
        case(&[(CREATE, TOPIC)], |it, _| with!(CreateTopicsRequest { topics: vec![new_topic(&it.name, 1, &[])] })),
        case(&[(ALTER, TOPIC)], |it, _| with!(CreatePartitionsRequest { topics: vec![with!(create_partitions_request::CreatePartitionsTopic { name: text(&it.name), count: 2, assignments: None })] })),
        case(&[(DELETE, TOPIC)], |it, _| delete_records_request(&it.name, 1)),
        case(&[(READ, TOPIC)], |it, _| with!(DescribeProducersRequest { topics: vec![with!(describe_producers_request::TopicRequest { name: text(&it.name), partition_indexes: vec![0] })] })),
        case(&[(DESCRIBE_CONFIGS, TOPIC)], |it, _| settings(it, 2)),
        case(&[(DESCRIBE_CONFIGS, GROUP)], |it, _| settings(it, 32)),
        case(&[(DESCRIBE_CONFIGS, CLUSTER)], |it, _| settings(it, 4)),
        case(&[(ALTER_CONFIGS, TOPIC)], |it, _| alter(it, 2, "retention.ms")),
        case(&[(ALTER_CONFIGS, GROUP)], |it, _| alter(it, 32, "consumer.session.timeout.ms")),
        case(&[(ALTER_CONFIGS, CLUSTER)], |it, _| alter(it, 4, "message.max.bytes")),
        case(&[(ALTER_CONFIGS, TOPIC)], |it, _| with!(AlterConfigsRequest { resources: vec![with!(alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: text(&it.name) })] })),
        case(&[(DESCRIBE_CONFIGS, CLUSTER)], |_, _| ListConfigResourcesRequest::default()),
        case(&[(WRITE, TRANSACTIONAL_ID), (WRITE, TOPIC)], |it, _| it.producer.add_request(&it.name, &[0])).at(..4),
        case(&[(CLUSTER_ACTION, CLUSTER)], |it, _| with!(AddPartitionsToTxnRequest { transactions: vec![with!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction { transactional_id: text(&it.name), producer_id: it.producer.id, topics: it.producer.add_request(&it.name, &[0]).v3_and_below_topics })] })).at(4..),
        case(&[(WRITE, TRANSACTIONAL_ID), (READ, GROUP)], |it, _| it.producer.add_offsets_request(&it.name)),
        case(&[(WRITE, TRANSACTIONAL_ID), (READ, GROUP), (READ, TOPIC)], |it, _| {
            let mut request = it.producer.commit_request(&it.name, &it.name, 99);
            request.topics[0].topic_id = it.topic_id;
            request
        }),
        case(&[(WRITE, TRANSACTIONAL_ID)], |it, _| it.producer.end_request(true)),
        case(&[(ALTER, CLUSTER)], |it, _| crate::transactions::marker_request(&it.producer, &it.name, 0)),
        case(&[(DESCRIBE, TRANSACTIONAL_ID)], |it, _| with!(DescribeTransactionsRequest { transactional_ids: vec![text(&it.name)] })),
        case(&[(IDEMPOTENT_WRITE, CLUSTER)], |_, _| with!(InitProducerIdRequest { transactional_id: None })).at(..=5),
        case(&[(WRITE, TRANSACTIONAL_ID)], |it, _| with!(InitProducerIdRequest { transactional_id: Some(text(&it.name)), transaction_timeout_ms: 1000 })).at(..=5),
        case(&[(ALTER, CLUSTER)], |it, _| reassign_request(&it.name, 0, Some(&[1]))),
        case(&[(ALTER, CLUSTER)], |it, _| elect_request(&it.name, 0, false)),
        case(&[(DESCRIBE, CLUSTER)], |_, _| ListPartitionReassignmentsRequest::default()),
        case(&[(DESCRIBE, CLUSTER)], |_, _| with!(DescribeLogDirsRequest { topics: None })).at(3..),
        case(&[(DESCRIBE, CLUSTER)], |_, _| describe_quorum_request()),
        case(&[(ALTER, CLUSTER)], |_, _| with!(RemoveRaftVoterRequest { cluster_id: None, voter_id: 7 })),
        case(&[(ALTER, CLUSTER)], |_, _| with!(UnregisterBrokerRequest { broker_id: 7.into() })),
        case(&[(DESCRIBE, CLUSTER)], |_, _| describe_acls_request(any_acl())),
        case(&[(ALTER, CLUSTER)], |it, _| with!(CreateAclsRequest { creations: vec![acl("bob", READ, TOPIC, &it.name)] })),
        case(&[(ALTER, CLUSTER)], |_, _| with!(DeleteAclsRequest { filters: vec![any_acl().with_principal_filter(Some(text("User:bob")))] })),
        case(&[(DESCRIBE, CLUSTER)], |_, _| DescribeUserScramCredentialsRequest::default()),
        case(&[(ALTER, CLUSTER)], |it, _| set_password_request(&it.name, 2, "other")),
        case(&[(DESCRIBE_CONFIGS, CLUSTER)], |_, _| DescribeClientQuotasRequest::default()),
        case(&[(ALTER_CONFIGS, CLUSTER)], |it, _| set_quota_request(&[("user", Some(&it.name))], "producer_byte_rate", Some(7.0))),
        case(&[(DELETE, TOPIC)], |it, version| match version {
            ..6 => with!(DeleteTopicsRequest { timeout_ms: 30_000, topic_names: vec![text(&it.name)] }),
            _ => with!(DeleteTopicsRequest { timeout_ms: 30_000, topics: vec![with!(delete_topics_request::DeleteTopicState { name: Some(text(&it.name)) })] }),
        }),
        // These leave out what the caller may not see.
        case(&[], |_, version| with!(MetadataRequest { topics: (version == 0).then(Vec::new) })),
        case(&[], |_, _| DescribeTopicPartitionsRequest::default()),
        case(&[], |_, _| with!(DescribeLogDirsRequest { topics: None })).at(..3),
        case(&[], |_, _| ListGroupsRequest::default()),
        case(&[], |_, _| ListTransactionsRequest::default()),
        case(&[], |_, _| DescribeClusterRequest::default()),
    ]
}

/// Makes a topic with a record, a group with a member and an offset, an open transaction, a user and a quota.
fn populate(admin: &mut Connection, name: &str) -> Target {
    let topic_id = admin.create_topic(name, 1, &[("retention.ms", "123456789")]);
    admin.append(name, 0, batch(["private"]));
    admin.find_coordinator(name);
    assert_eq!(admin.commit(name, name, 0, 1), 0);
    let (member, mut producer) = (Member::alone(admin, name), Transactional::init(admin, name, OLD, 600_000));
    assert_eq!([producer.add(admin, name), producer.send(admin, name, 0, &batch(["private"]))], [0, 0]);
    assert_eq!(admin.call(&set_password_request(name, 1, "x"), 0).results[0].error_code, 0);
    admin.call(&set_quota_request(&[("user", Some(name))], "producer_byte_rate", Some(5.0)), 1);
    Target { name: name.to_owned(), topic_id, producer, member }
}

/// The authorization errors in an answer.
fn denials(answer: &str) -> Vec<String> {
    let codes = answer.split(" error_code: ").skip(1).chain(answer.split(" partition_error_code: ").skip(1));
    let codes = codes.map(|rest| error(rest.split([',', ' ']).next().unwrap().parse().unwrap()));
    let mut denials: Vec<String> = codes.filter(|name| name.ends_with("AuthorizationFailed")).collect();
    denials.dedup();
    denials
}

fn denial_for(resource: i8) -> String {
    format!("{}AuthorizationFailed", ["Topic", "Group", "Cluster", "TransactionalId"][resource as usize - 2])
}

#[test]
fn a_client_without_a_login_or_without_rights_reads_and_changes_nothing() {
    let (broker, cases) = (guarded(&[]), cases());
    let (admin, alice) = (&mut broker.connect(), &mut broker.connect_as(&user("alice")).unwrap());
    let there = populate(admin, "there");
    set_acls(admin, &[acl("bob", READ, TOPIC, "*")]);
    let member = Member { group: text("never"), ..there.member.clone() };
    let producer = Transactional { name: "never".to_owned(), ..there.producer.clone() };
    let never = Target { name: "never".to_owned(), member, producer, ..there };
    let reads_only = |case: &&Case| {
        let is_read = |(operation, resource): &(i8, i8)| {
            [DESCRIBE, DESCRIBE_CONFIGS].contains(operation) || (*operation, *resource) == (READ, TOPIC)
        };
        case.rights.iter().all(is_read)
            && ![DescribeQuorumRequest::KEY, DescribeLogDirsRequest::KEY].contains(&case.key)
    };
    let state = |admin: &mut Connection| -> Vec<String> {
        cases
            .iter()
            .filter(reads_only)
            .map(|it| (it.send)(admin, &there, *it.versions.last().unwrap()).unwrap())
            .collect()
    };
    let before = state(admin);

    let advertised = admin.call(&ApiVersionsRequest::default(), 0).api_keys;
    let mut untested: BTreeMap<i16, Vec<i16>> =
        advertised.iter().map(|it| (it.api_key, (it.min_version..=it.max_version).collect())).collect();
    for case in &cases {
        for &version in &case.versions {
            let what = format!("{:?} {version}", ApiKey::try_from(case.key).unwrap());
            untested.get_mut(&case.key).unwrap().retain(|it| *it != version);
            assert!(
                (case.send)(&mut broker.connect_as(&Access::default()).unwrap(), &there, version).is_err(),
                "{what}"
            );
            let [of_there, of_never] = [&there, &never].map(|target| (case.send)(alice, target, version).unwrap());
            assert_eq!(
                denials(&of_there),
                Vec::from_iter(case.rights.first().map(|it| denial_for(it.1))),
                "{what}: {of_there}"
            );
            // The answer is the same whether or not the thing exists, but for the addresses of Kafka's Java objects.
            assert!(
                of_there.replace("there", "never") == of_never || of_there.contains("Session@"),
                "{what}: {of_there}"
            );
            assert!(!of_never.contains("there") && !of_never.contains("private"), "{what}: {of_never}");
        }
    }
    assert_eq!(state(admin), before);
    untested.retain(|_, versions| !versions.is_empty());
    // Produce before version 3 is only advertised, and the others are how a client logs in.
    let expected =
        [ProduceRequest::KEY, SaslHandshakeRequest::KEY, ApiVersionsRequest::KEY, SaslAuthenticateRequest::KEY];
    assert!(
        broker.product == Product::Kafka || (untested.keys().eq(&expected) && untested[&0] == [0, 1, 2]),
        "{untested:?}"
    );
}

#[test]
fn each_request_takes_exactly_its_rights() {
    let broker = guarded(&[]);
    let (admin, alice) = (&mut broker.connect(), &mut broker.connect_as(&user("alice")).unwrap());
    let target = populate(admin, "t-1");
    let leave = LeaveGroupRequest::default().with_group_id(text("t-1")).with_member_id(target.member.id.clone());
    assert_eq!(admin.call(&leave, 0).error_code, 0);
    for case in cases() {
        let (what, version) = (ApiKey::try_from(case.key).unwrap(), *case.versions.last().unwrap());
        for lacking in 0..=case.rights.len() {
            let granted = case.rights.iter().filter(|right| case.rights.get(lacking) != Some(right));
            set_acls(
                admin,
                &Vec::from_iter(granted.map(|(operation, resource)| acl("alice", *operation, *resource, "t-"))),
            );
            let answer = (case.send)(alice, &target, version).unwrap();
            assert_eq!(
                denials(&answer),
                Vec::from_iter(case.rights.get(lacking).map(|it| denial_for(it.1))),
                "{what:?}: {answer}"
            );
        }
    }
}
