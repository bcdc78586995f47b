//! The requests that this broker offers, each with the rights that it takes. Dispatch, ApiVersions and the tables in
//! `docs/security.md` and `docs/compatibility.md` all come from this one list.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::future::ready;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::client::Client;
use super::context::{Call, Rule, Started};
use super::sasl::{self, Admission};
use super::{api_versions, peer};
use crate::metadata::{Operation, ResourceType};
use crate::wire::{self, Envelope, WireError};

macro_rules! rule {
    ($($operation:ident $resource:ident),*) => {
        const { &[$((Operation::$operation, ResourceType::$resource)),*] as Rule }
    };
}

macro_rules! requests {
    (
        overlapping { $($overlapping:ty => $starter:ident, [$($overlapping_rule:tt)*];)* }
        in_turn { $($request:ty => $handler:ident, $encode:ident, [$($rule:tt)*];)* }
    ) => {
        const OFFERED: &[(i16, RangeInclusive<i16>)] = &[
            $((<$overlapping>::KEY, super::$starter::VERSIONS),)*
            $((<$request>::KEY, super::$handler::VERSIONS),)*
            (ApiVersionsRequest::KEY, api_versions::VERSIONS),
            (SaslHandshakeRequest::KEY, sasl::HANDSHAKE_VERSIONS),
            (SaslAuthenticateRequest::KEY, sasl::AUTHENTICATE_VERSIONS),
        ];

        #[cfg(test)]
        const RULES: &[(i16, Rule)] = &[
            $((<$overlapping>::KEY, rule!($($overlapping_rule)*)),)*
            $((<$request>::KEY, rule!($($rule)*)),)*
        ];

        #[cfg(any(fuzzing, test))]
        pub fn only_decode(frame: Bytes) {
            let Envelope { api_key, version, .. } = Envelope::of(&frame);
            match api_key {
                _ if !OFFERED.iter().any(|(key, versions)| *key == api_key && versions.contains(&version)) => {}
                $(<$overlapping>::KEY => drop(wire::decode::<$overlapping>(frame, version)),)*
                $(<$request>::KEY => drop(wire::decode::<$request>(frame, version)),)*
                ApiVersionsRequest::KEY => drop(wire::decode::<ApiVersionsRequest>(frame, version)),
                SaslHandshakeRequest::KEY => drop(wire::decode::<SaslHandshakeRequest>(frame, version)),
                _ => drop(wire::decode::<SaslAuthenticateRequest>(frame, version)),
            }
        }

        /// Whether this request may start while earlier ones of its kind wait for the disk. Any other starts
        /// only when all earlier answers are ready, and holds up all later requests.
        pub fn overlaps(frame: &[u8]) -> bool {
            wire::api_key_of(frame).is_some_and(|key| [$(<$overlapping>::KEY),*].contains(&key))
        }

        /// Starts the request in a whole frame. An overlapping one has taken effect when this returns.
        pub async fn start(client: &Client, frame: Bytes) -> Result<Option<Started<'_>>, WireError> {
            if client.entrance.gate.sasl.is_some() && let Admission::Token = sasl::admit(client, &frame)? {
                return Ok(Some(Started::new(sasl::bare_token(client, frame))));
            }
            let (envelope, size) = (Envelope::of(&frame), frame.len());
            let Envelope { api_key, version, .. } = envelope;
            match api_key {
                wire::PEER_KEY if version == wire::PEER_VERSION => return peer::start(client, envelope, frame).map(Some),
                SaslHandshakeRequest::KEY if sasl::HANDSHAKE_VERSIONS.contains(&version) => {
                    return Ok(Some(Started::new(ready(sasl::handshake(client, envelope, frame)))));
                }
                SaslAuthenticateRequest::KEY if sasl::AUTHENTICATE_VERSIONS.contains(&version) => {
                    return Ok(Some(Started::new(sasl::authenticate(client, envelope, frame))));
                }
                _ => {}
            }
            let broker = client.broker(api_key).await?;
            match api_key {
                $(<$overlapping>::KEY if super::$starter::VERSIONS.contains(&version) => {
                    let (client_id, request) = wire::decode::<$overlapping>(frame, version)?;
                    let call = Call { client, broker, envelope, client_id, size, rule: rule!($($overlapping_rule)*) };
                    super::$starter::start(call, request).await
                })*
                $(<$request>::KEY if super::$handler::VERSIONS.contains(&version) => {
                    let (client_id, request) = wire::decode::<$request>(frame, version)?;
                    let call = Call { client, broker, envelope, client_id, size, rule: rule!($($rule)*) };
                    Ok(Some(Started::new(async move { wire::$encode(envelope, super::$handler::handle(&call, request).await) })))
                })*
                wire::questions::KEY if version == wire::questions::VERSION => {
                    let rule = rule!(Describe Group, Describe Topic, Describe Cluster);
                    let call = Call { client, broker, envelope, client_id: Default::default(), size, rule };
                    Ok(Some(Started::new(super::questions::answer(call, frame))))
                }
                ApiVersionsRequest::KEY => Ok(Some(Started::new(ready(api_versions::answer(broker, envelope, frame, OFFERED))))),
                _ => Err(WireError::unsupported(api_key, version)),
            }
        }
    };
}

requests! {
    overlapping {
        ProduceRequest => produce, [Write Topic, Write TransactionalId];
        OffsetCommitRequest => offset_commit, [Read Group, Read Topic];
    }
    in_turn {
        FetchRequest => fetch, encode_fetch, [Read Topic];
        ListOffsetsRequest => list_offsets, encode, [Describe Topic];
        MetadataRequest => metadata, encode, [Describe Topic, Create Topic, Create Cluster];
        OffsetFetchRequest => offset_fetch, encode, [Describe Group, Describe Topic];
        FindCoordinatorRequest => find_coordinator, encode, [Describe Group, Describe TransactionalId];
        JoinGroupRequest => join_group, encode, [Read Group];
        HeartbeatRequest => heartbeat, encode, [Read Group];
        LeaveGroupRequest => leave_group, encode, [Read Group];
        SyncGroupRequest => sync_group, encode, [Read Group];
        DescribeGroupsRequest => describe_groups, encode, [Describe Group];
        ListGroupsRequest => list_groups, encode, [Describe Group, Describe Cluster];
        ConsumerGroupHeartbeatRequest => consumer_group_heartbeat, encode, [Read Group, Describe Topic];
        ConsumerGroupDescribeRequest => consumer_group_describe, encode, [Describe Group, Describe Topic];
        DeleteGroupsRequest => delete_groups, encode, [Delete Group];
        OffsetDeleteRequest => offset_delete, encode, [Delete Group, Read Topic];
        CreateTopicsRequest => create_topics, encode, [Create Topic, Create Cluster, DescribeConfigs Topic];
        DeleteTopicsRequest => delete_topics, encode, [Delete Topic, Delete Cluster, Describe Topic];
        InitProducerIdRequest => init_producer_id, encode, [Write TransactionalId, Write Topic, IdempotentWrite Cluster];
        OffsetForLeaderEpochRequest => offset_for_leader_epoch, encode, [Describe Topic, ClusterAction Cluster];
        DescribeConfigsRequest => describe_configs, encode, [DescribeConfigs Topic, DescribeConfigs Group, DescribeConfigs Cluster];
        CreatePartitionsRequest => create_partitions, encode, [Alter Topic];
        DescribeClusterRequest => describe_cluster, encode, [];
        AlterPartitionReassignmentsRequest => alter_partition_reassignments, encode, [Alter Cluster];
        DescribeLogDirsRequest => describe_log_dirs, encode, [Describe Cluster];
        DescribeQuorumRequest => describe_quorum, encode, [Describe Cluster];
        DescribeTopicPartitionsRequest => describe_topic_partitions, encode, [Describe Topic];
        ElectLeadersRequest => elect_leaders, encode, [Alter Cluster];
        IncrementalAlterConfigsRequest => incremental_alter_configs, encode, [AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster];
        ListPartitionReassignmentsRequest => list_partition_reassignments, encode, [Describe Cluster];
        RemoveRaftVoterRequest => remove_raft_voter, encode, [Alter Cluster];
        AlterConfigsRequest => alter_configs, encode, [AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster];
        ListConfigResourcesRequest => list_config_resources, encode, [DescribeConfigs Cluster];
        DeleteRecordsRequest => delete_records, encode, [Delete Topic];
        AddPartitionsToTxnRequest => add_partitions_to_txn, encode, [Write TransactionalId, Write Topic, ClusterAction Cluster];
        AddOffsetsToTxnRequest => add_offsets_to_txn, encode, [Write TransactionalId, Read Group];
        TxnOffsetCommitRequest => txn_offset_commit, encode, [Write TransactionalId, Read Group, Read Topic];
        EndTxnRequest => end_txn, encode, [Write TransactionalId];
        WriteTxnMarkersRequest => write_txn_markers, encode, [Alter Cluster, ClusterAction Cluster];
        DescribeTransactionsRequest => describe_transactions, encode, [Describe TransactionalId, Describe Topic];
        ListTransactionsRequest => list_transactions, encode, [Describe TransactionalId];
        DescribeProducersRequest => describe_producers, encode, [Read Topic];
        UnregisterBrokerRequest => unregister_broker, encode, [Alter Cluster];
        DescribeAclsRequest => describe_acls, encode, [Describe Cluster];
        CreateAclsRequest => create_acls, encode, [Alter Cluster];
        DeleteAclsRequest => delete_acls, encode, [Alter Cluster];
        DescribeUserScramCredentialsRequest => describe_user_scram_credentials, encode, [Describe Cluster];
        AlterUserScramCredentialsRequest => alter_user_scram_credentials, encode, [Alter Cluster];
        DescribeClientQuotasRequest => describe_client_quotas, encode, [DescribeConfigs Cluster];
        AlterClientQuotasRequest => alter_client_quotas, encode, [AlterConfigs Cluster];
    }
}

#[test]
fn the_reference_page_is_current() {
    let mut requests = std::collections::BTreeMap::<_, Vec<String>>::new();
    for (key, rule) in RULES {
        rule.iter().for_each(|(operation, resource)| {
            requests.entry((resource, operation)).or_default().push(wire::api_name(*key))
        });
    }
    let rows = requests
        .iter()
        .map(|((resource, operation), names)| format!("| {resource:?} | {operation:?} | {} |\n", names.join(", ")));
    let table =
        format!("\n| Resource | Operation | Requests that ask for it |\n|---|---|---|\n{}", String::from_iter(rows));
    crate::pages::keep_current("security.md", "src/api/table.rs", &table);

    let cell = |(key, versions): &(i16, RangeInclusive<i16>)| match versions.len() {
        1 => format!("| {} | {} ", wire::api_name(*key), versions.end()),
        _ => format!("| {} | {}–{} ", wire::api_name(*key), versions.start(), versions.end()),
    };
    let cells = Vec::from_iter(std::collections::BTreeSet::from_iter(OFFERED.iter().map(cell)));
    let (left, right) = cells.split_at(cells.len().div_ceil(2));
    let rows = left.iter().enumerate().map(|(at, cell)| format!("{cell}{}|\n", right.get(at).map_or("| | ", |it| it)));
    let table =
        format!("\n| Request | Versions | Request | Versions |\n|---|---|---|---|\n{}", String::from_iter(rows));
    crate::pages::keep_current("compatibility.md", "src/api/table.rs", &table);
}
