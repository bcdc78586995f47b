//! Every request, at every version that is advertised.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};

use crate::error;
use crate::groups::{Member, join_request};
use crate::support::batches::{batch, decode};
use crate::support::process::{Broker, Product};
use crate::support::transactions::{OLD, Transactional, patiently};
use crate::support::wire::*;

/// Hands out each API's versions once, and knows which APIs are still untested.
struct Advertised(BTreeMap<i16, RangeInclusive<i16>>);

impl Advertised {
    fn versions<R: Request>(&mut self) -> RangeInclusive<i16> {
        let (advertised, known) = (self.0.remove(&R::KEY).unwrap(), <R as Message>::VERSIONS);
        assert!(*advertised.start() <= known.min && *advertised.end() >= known.max, "API {} lacks a version", R::KEY);
        known.min..=known.max
    }
}

#[test]
fn every_advertised_version_works() {
    let broker = Broker::like_kafka(&[]);
    let client = &mut broker.connect();
    let keys = client.call(&ApiVersionsRequest::default(), 0).api_keys;
    let mut advertised = Advertised(keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect());
    assert_eq!(*advertised.0[&ProduceRequest::KEY].start(), 0);
    cluster(client, &mut advertised);
    records(client, &mut advertised);
    topics(client, &mut advertised);
    groups(client, &mut advertised);
    offsets(client, &mut advertised);
    consumer_groups(client, &mut advertised);
    transactions(client, &mut advertised);
    settings_and_deletion(client, &mut advertised);
    operating(client, &mut advertised);
    without_security(client, &mut advertised);
    assert!(advertised.0.is_empty() || broker.product == Product::Kafka, "untested: {:?}", advertised.0);
}

fn without_security(client: &mut Connection, advertised: &mut Advertised) {
    use crate::security::{self, READ, TOPIC, any_acl, quotas};
    let mut codes = Vec::new();
    codes.extend(
        advertised
            .versions::<SaslHandshakeRequest>()
            .map(|it| client.call(&SaslHandshakeRequest::default(), it).error_code),
    );
    codes.extend(
        advertised
            .versions::<SaslAuthenticateRequest>()
            .map(|it| client.call(&SaslAuthenticateRequest::default(), it).error_code),
    );
    assert!(codes.drain(..).all(|code| error(code) == "IllegalSaslState"));
    let create = CreateAclsRequest::default().with_creations(vec![security::acl("a", READ, TOPIC, "t")]);
    let (describe, delete) =
        (security::describe_acls_request(any_acl()), DeleteAclsRequest::default().with_filters(vec![any_acl()]));
    codes.extend(advertised.versions::<CreateAclsRequest>().map(|it| client.call(&create, it).results[0].error_code));
    codes.extend(advertised.versions::<DescribeAclsRequest>().map(|it| client.call(&describe, it).error_code));
    codes.extend(
        advertised.versions::<DeleteAclsRequest>().map(|it| client.call(&delete, it).filter_results[0].error_code),
    );
    assert!(codes.drain(..).all(|code| error(code) == "SecurityDisabled"));
    let (user, quota) = (
        security::set_password_request("a", 1, "x"),
        quotas::set_quota_request(&[("user", Some("a"))], "producer_byte_rate", Some(1.0)),
    );
    codes.extend(
        advertised
            .versions::<AlterUserScramCredentialsRequest>()
            .map(|it| client.call(&user, it).results[0].error_code),
    );
    codes.extend(
        advertised
            .versions::<DescribeUserScramCredentialsRequest>()
            .map(|it| client.call(&DescribeUserScramCredentialsRequest::default(), it).error_code),
    );
    codes.extend(
        advertised.versions::<AlterClientQuotasRequest>().map(|it| client.call(&quota, it).entries[0].error_code),
    );
    codes.extend(
        advertised
            .versions::<DescribeClientQuotasRequest>()
            .map(|it| client.call(&DescribeClientQuotasRequest::default(), it).error_code),
    );
    assert_eq!(codes, [0; 6]);
}

fn cluster(client: &mut Connection, advertised: &mut Advertised) {
    let id = client.create_topic("meta", 2, &[]);
    for version in advertised.versions::<ApiVersionsRequest>() {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("test".into())
            .with_client_software_version("1.0".into());
        assert_eq!(client.call(&request, version).error_code, 0);
    }
    for version in advertised.versions::<MetadataRequest>() {
        let request = metadata_request(&["meta"], true).with_include_topic_authorized_operations(version >= 8);
        let response =
            client.call(&request.with_include_cluster_authorized_operations((8..=10).contains(&version)), version);
        let topic = &response.topics[0];
        assert_eq!(
            (topic.error_code, topic.partitions.len(), topic.partitions[0].leader_id),
            (0, 2, response.brokers[0].node_id)
        );
        assert_eq!((topic.topic_id == id, topic.topic_authorized_operations == 3576), (version >= 10, version >= 8));
    }
    for version in advertised.versions::<DescribeClusterRequest>() {
        let response =
            client.call(&DescribeClusterRequest::default().with_include_cluster_authorized_operations(true), version);
        assert_eq!(
            (response.cluster_id.len(), response.controller_id, response.cluster_authorized_operations),
            (22, response.brokers[0].broker_id, 8096)
        );
    }
    let ids = advertised.versions::<InitProducerIdRequest>().map(|version| client.init_producer_id(version));
    assert!(ids.collect::<Vec<_>>().is_sorted_by(|a, b| a < b));
}

fn records(client: &mut Connection, advertised: &mut Advertised) {
    let id = client.create_topic("records", 1, &[]);
    let mut end = 0;
    for version in advertised.versions::<ProduceRequest>() {
        let mut request = produce_request("records", [(0, batch(["x"])), (7, batch(["x"]))]);
        request.topic_data[0].topic_id = id;
        let mut answers = client.call(&request, version).responses.remove(0).partition_responses;
        answers.sort_by_key(|answer| answer.index);
        assert_eq!(answers.iter().map(|it| (it.error_code, it.base_offset)).collect::<Vec<_>>(), [(0, end), (3, -1)]);
        end += 1;
    }
    for version in advertised.versions::<FetchRequest>() {
        let mut request = fetch_request("records", [(0, 1), (7, 0)], 1 << 20);
        request.topics[0].topic_id = id;
        let [known, unknown] = &client.call(&request, version).responses[0].partitions[..] else { panic!() };
        assert_eq!(
            (known.high_watermark, known.last_stable_offset, decode(known.records.as_ref().unwrap()).len() as i64),
            (end, end, end - 1)
        );
        assert_eq!((unknown.error_code, unknown.high_watermark, unknown.records.as_deref()), (3, -1, Some(&[][..])));
    }
    for version in advertised.versions::<ListOffsetsRequest>() {
        assert_eq!(client.call(&list_offsets_request("records", 0, -1), version).topics[0].partitions[0].offset, end);
    }
    for version in advertised.versions::<OffsetForLeaderEpochRequest>() {
        let topic = OffsetForLeaderTopic::default()
            .with_topic(text("records"))
            .with_partitions(vec![OffsetForLeaderPartition::default()]);
        let request = OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        assert_eq!(client.call(&request, version).topics[0].partitions[0].end_offset, end);
    }
}

fn topics(client: &mut Connection, advertised: &mut Advertised) {
    for version in advertised.versions::<CreateTopicsRequest>() {
        let topic = new_topic(&format!("v{}", version - 1), 1, &[("retention.ms", "5")]).with_replication_factor(1);
        let created = client.call(&CreateTopicsRequest::default().with_topics(vec![topic]), version).topics.remove(0);
        let retention = created.configs.unwrap().into_iter().find(|config| &*config.name == "retention.ms");
        assert_eq!((created.error_code, retention.map(|it| it.config_source)), (0, (version >= 5).then_some(1)));
    }
    for version in advertised.versions::<CreatePartitionsRequest>() {
        let topic = CreatePartitionsTopic::default()
            .with_name(text("v1"))
            .with_count(2 + i32::from(version))
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        assert_eq!(client.call(&request, version).results[0].error_code, 0);
    }
    for version in advertised.versions::<DescribeConfigsRequest>() {
        let resource = DescribeConfigsResource::default().with_resource_type(2).with_resource_name("v1".into());
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_configuration_keys(Some(vec!["retention.ms".into()]))]);
        let configs = client.call(&request.with_include_documentation(version >= 3), version).results.remove(0).configs;
        assert_eq!(configs.iter().map(|it| it.value.as_deref()).collect::<Vec<_>>(), [Some("5")]);
    }
    for version in advertised.versions::<DeleteTopicsRequest>() {
        let (name, request) = (text(&format!("v{version}")), DeleteTopicsRequest::default().with_timeout_ms(30_000));
        let request = match version {
            ..6 => request.with_topic_names(vec![name]),
            _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(name))]),
        };
        assert_eq!([0, 1].map(|_| client.call(&request, version).responses[0].error_code), [0, 3]);
    }
}

fn groups(client: &mut Connection, advertised: &mut Advertised) {
    client.find_coordinator("g");
    for version in advertised.versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        let node = match version {
            ..4 => client.call(&request.with_key("g".into()), version).node_id,
            _ => client.call(&request.with_coordinator_keys(vec!["g".into()]), version).coordinators[0].node_id,
        };
        assert_eq!(node.0, 1);
    }
    for version in advertised.versions::<JoinGroupRequest>() {
        let group = format!("join{version}");
        client.find_coordinator(&group);
        let mut joined = client.call(&join_request(&group), version);
        assert_eq!(error(joined.error_code), if version >= 4 { "MemberIdRequired" } else { "None" });
        if version >= 4 {
            joined = client.call(&join_request(&group).with_member_id(joined.member_id), version);
        }
        assert_eq!((joined.generation_id, &joined.leader, joined.members.len()), (1, &joined.member_id, 1));
        assert!(joined.member_id.starts_with("test-"));
    }
    let member = Member::alone(client, "g");
    for version in advertised.versions::<SyncGroupRequest>() {
        assert_eq!(client.call(&member.sync_request(&[]), version).assignment, "everything");
    }
    for version in advertised.versions::<HeartbeatRequest>() {
        assert_eq!(client.call(&member.heartbeat_request(), version).error_code, 0);
    }
    for version in advertised.versions::<DescribeGroupsRequest>() {
        let request = DescribeGroupsRequest::default().with_groups(vec![text("g"), text("none")]);
        let mut groups = client.call(&request.with_include_authorized_operations(version >= 3), version).groups;
        groups.sort_by_key(|group| group.group_id.clone());
        let [known, unknown] = &groups[..] else { panic!() };
        assert_eq!(
            (&*known.group_state, &*known.protocol_data, &known.members[0].member_assignment[..]),
            ("Stable", "range", &b"everything"[..])
        );
        assert_eq!((&*unknown.group_state, unknown.error_code), ("Dead", if version >= 6 { 69 } else { 0 }));
        assert_eq!(known.authorized_operations, if version >= 3 { 3400 } else { i32::MIN });
    }
    for version in advertised.versions::<ListGroupsRequest>() {
        let groups = client.call(&ListGroupsRequest::default(), version).groups;
        assert!(groups.iter().any(|group| (&**group.group_id, &*group.protocol_type) == ("g", "test")));
    }
    for version in advertised.versions::<LeaveGroupRequest>() {
        let group = format!("leave{version}");
        let (id, request) =
            (Member::alone(client, &group).id, LeaveGroupRequest::default().with_group_id(text(&group)));
        let request = if version < 3 {
            request.with_member_id(id)
        } else {
            request.with_members(vec![MemberIdentity::default().with_member_id(id)])
        };
        let codes = [0, 1]
            .map(|_| client.call(&request, version))
            .map(|left| left.members.first().map_or(left.error_code, |it| it.error_code));
        assert_eq!(codes.map(error), ["None", "UnknownMemberId"]);
    }
}

fn consumer_groups(client: &mut Connection, advertised: &mut Advertised) {
    let id = client.create_topic("t", 2, &[]);
    client.find_coordinator("joined");
    for version in advertised.versions::<ConsumerGroupHeartbeatRequest>() {
        let answer =
            client.call(&consumer_heartbeat_request("joined", ["", "m"][version as usize], 0, &["t"]), version);
        assert!(answer.error_code == 0 && answer.member_epoch > 0 && !answer.member_id.unwrap().is_empty());
    }
    let epoch = crate::consumer_groups::join(client, "described", "m");
    for version in advertised.versions::<ConsumerGroupDescribeRequest>() {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("described")]);
        let group = client.call(&request.with_include_authorized_operations(true), version).groups.remove(0);
        let (member, topic) = (&group.members[0], &group.members[0].assignment.topic_partitions[0]);
        assert_eq!(
            (&*group.group_state, &*group.assignor_name, group.authorized_operations),
            ("Stable", "uniform", 3400)
        );
        assert_eq!([group.group_epoch, group.assignment_epoch, member.member_epoch], [epoch; 3]);
        assert_eq!((topic.topic_id, &**topic.topic_name, topic.partitions.len()), (id, "t", 2));
        assert_eq!(
            (member.member_type, member.subscribed_topic_regex.as_deref()),
            (if version >= 1 { 1 } else { -1 }, Some(""))
        );
    }
    client.find_coordinator("deleted");
    for version in advertised.versions::<OffsetDeleteRequest>() {
        assert_eq!(client.commit("deleted", "t", 0, 1), 0);
        assert_eq!(
            client.call(&offset_delete_request("deleted", "t", &[0]), version).topics[0].partitions[0].error_code,
            0
        );
        assert_eq!(client.committed("deleted", "t", 0), -1);
    }
    for version in advertised.versions::<DeleteGroupsRequest>() {
        assert_eq!(client.commit("deleted", "t", 0, 1), 0);
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text("deleted")]);
        assert_eq!(
            [(); 2].map(|()| error(client.call(&request, version).results[0].error_code)),
            ["None", "GroupIdNotFound"]
        );
    }
}

fn transactions(client: &mut Connection, advertised: &mut Advertised) {
    let id = client.create_topic("txn", 1, &[]);
    client.find_coordinator("txn");
    let mut producer = Transactional::init(client, "id", OLD, 600_000);
    for version in advertised.versions::<AddPartitionsToTxnRequest>() {
        let request = producer.add_request("txn", &[0]);
        let transaction = add_partitions_to_txn_request::AddPartitionsToTxnTransaction::default()
            .with_transactional_id(text("id"))
            .with_producer_id(producer.id)
            .with_topics(request.v3_and_below_topics.clone());
        let topics = match version {
            ..4 => client.call(&request, version).results_by_topic_v3_and_below,
            _ => {
                client
                    .call(&AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]), version)
                    .results_by_transaction
                    .remove(0)
                    .topic_results
            }
        };
        assert_eq!(topics[0].results_by_partition[0].partition_error_code, 0);
    }
    for version in advertised.versions::<AddOffsetsToTxnRequest>() {
        assert_eq!(client.call(&producer.add_offsets_request("txn"), version).error_code, 0);
    }
    for version in advertised.versions::<TxnOffsetCommitRequest>() {
        let mut request = producer.commit_request("txn", "txn", version.into());
        request.topics[0].topic_id = id;
        assert_eq!(client.call(&request, version).topics[0].partitions[0].error_code, 0);
    }
    assert_eq!(producer.send(client, "txn", 0, &batch(["x"])), 0);
    for version in advertised.versions::<DescribeProducersRequest>() {
        let topic =
            describe_producers_request::TopicRequest::default().with_name(text("txn")).with_partition_indexes(vec![0]);
        let found = client
            .call(&DescribeProducersRequest::default().with_topics(vec![topic]), version)
            .topics
            .remove(0)
            .partitions
            .remove(0);
        let state = &found.active_producers[0];
        assert_eq!(
            (state.producer_id, state.last_sequence, state.current_txn_start_offset, state.coordinator_epoch),
            (producer.id, 0, 0, -1)
        );
    }
    for version in advertised.versions::<DescribeTransactionsRequest>() {
        let states = client
            .call(
                &DescribeTransactionsRequest::default().with_transactional_ids(vec![text("id"), text("none")]),
                version,
            )
            .transaction_states;
        assert_eq!(
            (&*states[0].transaction_state, states[0].topics.len(), error(states[1].error_code).as_str()),
            ("Ongoing", 2, "TransactionalIdNotFound")
        );
    }
    for version in advertised.versions::<ListTransactionsRequest>() {
        let request = ListTransactionsRequest::default().with_state_filters(vec![text("Ongoing"), text("Odd")]);
        let listed =
            client.call(&request.clone().with_transactional_id_pattern((version >= 2).then(|| text("i."))), version);
        assert_eq!((listed.transaction_states[0].producer_id, &*listed.unknown_state_filters[0]), (producer.id, "Odd"));
        assert_eq!(client.call(&request.with_producer_id_filters(vec![(-7).into()]), version).transaction_states, []);
    }
    for version in advertised.versions::<EndTxnRequest>() {
        assert_eq!(
            (
                producer.add(client, "txn"),
                patiently(|| (client.call(&producer.end_request(true), version).error_code, ())).0
            ),
            (0, 0)
        );
    }
    crate::support::eventually("the last offset counts", || (client.committed("txn", "txn", 0) == 6).then_some(()));
    for version in advertised.versions::<WriteTxnMarkersRequest>() {
        let request =
            crate::transactions::marker_request(&Transactional { id: 999.into(), ..producer.clone() }, "txn", 0);
        assert_eq!(client.call(&request, version).markers[0].topics[0].partitions[0].error_code, 0);
    }
}

fn settings_and_deletion(client: &mut Connection, advertised: &mut Advertised) {
    client.create_topic("trimmed", 1, &[("max.message.bytes", "100")]);
    for version in advertised.versions::<AlterConfigsRequest>() {
        let config = alter_configs_request::AlterableConfig::default().with_name(text("retention.ms"));
        let mut alter = |value| {
            let resource = alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(text("trimmed"));
            let request = AlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(vec![config.clone().with_value(Some(text(value)))])]);
            error(client.call(&request, version).responses[0].error_code)
        };
        assert_eq!([alter("long"), alter("-1")], ["InvalidConfig", "None"]);
    }
    crate::support::eventually("the other setting is gone", || {
        (client.produce("trimmed", 0, batch(["x"; 100])).error_code == 0).then_some(())
    });
    for version in advertised.versions::<DeleteRecordsRequest>() {
        assert_eq!(
            client.call(&delete_records_request("trimmed", version.into()), version).topics[0].partitions[0]
                .low_watermark,
            i64::from(version)
        );
    }
    for version in advertised.versions::<ListConfigResourcesRequest>() {
        let listed = client.call(&ListConfigResourcesRequest::default(), version).config_resources;
        let has = |kind, name| listed.iter().any(|it| (it.resource_type, &*it.resource_name) == (kind, name));
        assert_eq!([has(2, "trimmed"), has(4, "1")], [version >= 1; 2]);
    }
}

fn offsets(client: &mut Connection, advertised: &mut Advertised) {
    let id = client.create_topic("offsets", 2, &[]);
    client.find_coordinator("o");
    for version in advertised.versions::<OffsetCommitRequest>() {
        let mut request = commit_request("o", "offsets", 0, version.into());
        request.topics[0].topic_id = id;
        request.topics[0].partitions[0].committed_metadata = Some("note".into());
        assert_eq!(client.call(&request, version).topics[0].partitions[0].error_code, 0);
        assert_eq!(client.committed("o", "offsets", 0), i64::from(version));
    }
    for version in advertised.versions::<OffsetFetchRequest>() {
        let found: Vec<_> = if version < 8 {
            let topic =
                OffsetFetchRequestTopic::default().with_name(text("offsets")).with_partition_indexes(vec![0, 1]);
            let mut response = client
                .call(&OffsetFetchRequest::default().with_group_id(text("o")).with_topics(Some(vec![topic])), version);
            response
                .topics
                .remove(0)
                .partitions
                .into_iter()
                .map(|it| (it.error_code, it.committed_offset, it.metadata))
                .collect()
        } else {
            let topic = OffsetFetchRequestTopics::default()
                .with_name(text("offsets"))
                .with_topic_id(id)
                .with_partition_indexes(vec![0, 1]);
            let group = OffsetFetchRequestGroup::default().with_group_id(text("o")).with_topics(Some(vec![topic]));
            let mut response = client.call(&OffsetFetchRequest::default().with_groups(vec![group]), version);
            response.groups[0]
                .topics
                .remove(0)
                .partitions
                .into_iter()
                .map(|it| (it.error_code, it.committed_offset, it.metadata))
                .collect()
        };
        assert_eq!(found, [(0, 10, Some("note".into())), (0, -1, Some("".into()))]);
    }
}

#[test]
fn a_too_new_api_versions_is_answered_in_version_0() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    let mut frame = encode(&ApiVersionsRequest::default(), 3, 9);
    frame[7] = 99;
    client.stream.write_all(&frame).unwrap();
    let (id, response) = client.receive::<ApiVersionsRequest>(0).unwrap();
    assert_eq!(
        (id, response.error_code, response.api_keys[0].api_key, response.api_keys[0].max_version),
        (9, 35, 18, 5)
    );
    assert_eq!(client.call(&ApiVersionsRequest::default(), 0).error_code, 0);
}

#[test]
fn a_client_that_meant_another_broker_is_told_to_bootstrap_again() {
    let broker = Broker::like_kafka(&[]);
    let cluster = broker.connect().call(&DescribeClusterRequest::default(), 0).cluster_id;
    let request =
        ApiVersionsRequest::default().with_client_software_name("test".into()).with_client_software_version("1".into());
    let codes = [(Some(cluster.clone()), 1), (Some(cluster), 2), (Some("other".into()), 1), (None, 1)].map(
        |(cluster, node)| {
            error(broker.connect().call(&request.clone().with_cluster_id(cluster).with_node_id(node), 5).error_code)
        },
    );
    assert_eq!(codes, ["None", "RebootstrapRequired", "RebootstrapRequired", "InvalidRequest"]);
}

fn operating(client: &mut Connection, advertised: &mut Advertised) {
    client.create_topic("moved", 1, &[]);
    for version in advertised.versions::<ElectLeadersRequest>() {
        let mut elect = |topic, index| {
            error(
                client.call(&elect_request(topic, index, false), version).replica_election_results[0].partition_result
                    [0]
                .error_code,
            )
        };
        assert_eq!(
            [elect("moved", 0), elect("moved", 1), elect("none", 0)],
            ["ElectionNotNeeded", "UnknownTopicOrPartition", "UnknownTopicOrPartition"]
        );
    }
    for version in advertised.versions::<AlterPartitionReassignmentsRequest>() {
        let mut reassign =
            |to| error(client.call(&reassign_request("moved", 0, to), version).responses[0].partitions[0].error_code);
        assert_eq!(
            [Some(&[1][..]), Some(&[2]), None].map(&mut reassign),
            ["None", "InvalidReplicaAssignment", "NoReassignmentInProgress"]
        );
    }
    for version in advertised.versions::<ListPartitionReassignmentsRequest>() {
        let listed = client.call(&ListPartitionReassignmentsRequest::default(), version);
        assert_eq!((listed.error_code, listed.topics.len()), (0, 0));
    }
    for version in advertised.versions::<DescribeQuorumRequest>() {
        let quorum = client.call(&describe_quorum_request(), version).topics.remove(0).partitions.remove(0);
        assert!(
            quorum.leader_id == 1
                && quorum.high_watermark > 0
                && quorum.current_voters[0].log_end_offset >= quorum.high_watermark
        );
    }
    for version in advertised.versions::<UnregisterBrokerRequest>() {
        assert_eq!(
            error(client.call(&UnregisterBrokerRequest::default().with_broker_id(9.into()), version).error_code),
            "BrokerIdNotRegistered"
        );
    }
    for version in advertised.versions::<RemoveRaftVoterRequest>() {
        let request = RemoveRaftVoterRequest::default().with_cluster_id(Some("other".into())).with_voter_id(1);
        assert_eq!(error(client.call(&request, version).error_code), "InconsistentClusterId");
        assert_ne!(client.call(&request.with_cluster_id(None), version).error_code, 0, "it is the only one");
    }
    for version in advertised.versions::<DescribeLogDirsRequest>() {
        let wanted = describe_log_dirs_request::DescribableLogDirTopic::default()
            .with_topic(text("records"))
            .with_partitions(vec![0, 7]);
        let dir =
            client.call(&DescribeLogDirsRequest::default().with_topics(Some(vec![wanted])), version).results.remove(0);
        assert_eq!(
            (dir.topics.len(), dir.topics[0].partitions[0].partition_size, dir.total_bytes > 0),
            (1, 11 * 69, version >= 4)
        );
    }
    for version in advertised.versions::<DescribeTopicPartitionsRequest>() {
        let wanted = ["none", "meta"]
            .map(|name| describe_topic_partitions_request::TopicRequest::default().with_name(text(name)));
        let topics = client.call(&DescribeTopicPartitionsRequest::default().with_topics(wanted.into()), version).topics;
        assert_eq!(topics.iter().map(|it| (it.error_code, it.partitions.len())).collect::<Vec<_>>(), [(0, 2), (3, 0)]);
    }
    for version in advertised.versions::<IncrementalAlterConfigsRequest>() {
        let steps = [
            (("cleanup.policy", 2, "compact"), "None", "delete,compact"),
            (("cleanup.policy", 3, "delete"), "None", "compact"),
            (("cleanup.policy", 0, "sometimes"), "InvalidConfig", "compact"),
            (("no.such.key", 0, "1"), "InvalidConfig", "compact"),
            (("segment.bytes", 2, "1"), "InvalidConfig", "compact"),
            (("cleanup.policy", 1, ""), "None", "delete"),
        ];
        let resource = DescribeConfigsResource::default().with_resource_type(2).with_resource_name(text("moved"));
        let describe = DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_configuration_keys(Some(vec![text("cleanup.policy")]))]);
        for ((key, operation, value), expected, policy) in steps {
            assert_eq!(
                error(
                    client.call(&alter_topic_request("moved", key, operation, value), version).responses[0].error_code
                ),
                expected
            );
            crate::support::eventually("it has changed", || {
                (client.call(&describe, 4).results[0].configs[0].value.as_deref() == Some(policy)).then_some(())
            });
        }
        let only_checked = alter_topic_request("moved", "max.message.bytes", 0, "1").with_validate_only(true);
        assert_eq!(
            (
                client.call(&only_checked, version).responses[0].error_code,
                client.produce("moved", 0, batch(["x"])).error_code
            ),
            (0, 0)
        );
    }
}
