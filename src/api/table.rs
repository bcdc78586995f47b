//! The requests that this broker offers. Dispatch and ApiVersions both come from this one list.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::context::{Call, Client, Reply};
use super::{api_versions, peer};
use crate::wire::{self, Envelope, WireError};

macro_rules! requests {
    (
        overlapping { $($overlapping:ty => $starter:ident,)* }
        in_turn { $($request:ty => $handler:ident, $encode:ident,)* }
    ) => {
        const OFFERED: &[(i16, RangeInclusive<i16>)] = &[
            $((<$overlapping>::KEY, super::$starter::VERSIONS),)*
            $((<$request>::KEY, super::$handler::VERSIONS),)*
            (ApiVersionsRequest::KEY, api_versions::VERSIONS),
        ];

        /// Whether this request may start while earlier ones of its kind wait for the disk. Any other starts
        /// only when all earlier answers are ready, and holds up all later requests.
        pub fn overlaps(frame: &[u8]) -> bool {
            [$(<$overlapping>::KEY),*].contains(&wire::api_key_of(frame))
        }

        /// Starts the request in a whole frame. An overlapping one has taken effect when this returns.
        pub async fn start(client: &Client, frame: Bytes) -> Result<Option<Reply<'_>>, WireError> {
            let envelope = Envelope::of(&frame);
            let Envelope { api_key, version, .. } = envelope;
            if (api_key, version) == (wire::PEER_KEY, wire::PEER_VERSION) {
                return peer::start(client, envelope, frame).map(Some);
            }
            let broker = client.broker(api_key).await?;
            match api_key {
                $(<$overlapping>::KEY if super::$starter::VERSIONS.contains(&version) => {
                    let (client_id, request) = wire::decode::<$overlapping>(frame, version)?;
                    super::$starter::start(Call { client, broker, envelope, client_id }, request).await
                })*
                $(<$request>::KEY if super::$handler::VERSIONS.contains(&version) => {
                    let (client_id, request) = wire::decode::<$request>(frame, version)?;
                    let call = Call { client, broker, envelope, client_id };
                    Ok(Some(Box::pin(async move { wire::$encode(envelope, super::$handler::handle(&call, request).await) })))
                })*
                ApiVersionsRequest::KEY => {
                    let response = api_versions::answer(broker, envelope, frame, OFFERED);
                    Ok(Some(Box::pin(std::future::ready(response))))
                }
                _ => Err(WireError::unsupported(api_key, version)),
            }
        }
    };
}

requests! {
    overlapping {
        ProduceRequest => produce,
        OffsetCommitRequest => offset_commit,
    }
    in_turn {
        FetchRequest => fetch, encode_fetch,
        ListOffsetsRequest => list_offsets, encode,
        MetadataRequest => metadata, encode,
        OffsetFetchRequest => offset_fetch, encode,
        FindCoordinatorRequest => find_coordinator, encode,
        JoinGroupRequest => join_group, encode,
        HeartbeatRequest => heartbeat, encode,
        LeaveGroupRequest => leave_group, encode,
        SyncGroupRequest => sync_group, encode,
        DescribeGroupsRequest => describe_groups, encode,
        ListGroupsRequest => list_groups, encode,
        ConsumerGroupHeartbeatRequest => consumer_group_heartbeat, encode,
        ConsumerGroupDescribeRequest => consumer_group_describe, encode,
        DeleteGroupsRequest => delete_groups, encode,
        OffsetDeleteRequest => offset_delete, encode,
        CreateTopicsRequest => create_topics, encode,
        DeleteTopicsRequest => delete_topics, encode,
        InitProducerIdRequest => init_producer_id, encode,
        OffsetForLeaderEpochRequest => offset_for_leader_epoch, encode,
        DescribeConfigsRequest => describe_configs, encode,
        CreatePartitionsRequest => create_partitions, encode,
        DescribeClusterRequest => describe_cluster, encode,
        AlterPartitionReassignmentsRequest => alter_partition_reassignments, encode,
        DescribeLogDirsRequest => describe_log_dirs, encode,
        DescribeQuorumRequest => describe_quorum, encode,
        DescribeTopicPartitionsRequest => describe_topic_partitions, encode,
        ElectLeadersRequest => elect_leaders, encode,
        IncrementalAlterConfigsRequest => incremental_alter_configs, encode,
        ListPartitionReassignmentsRequest => list_partition_reassignments, encode,
        RemoveRaftVoterRequest => remove_raft_voter, encode,
        AlterConfigsRequest => alter_configs, encode,
        ListConfigResourcesRequest => list_config_resources, encode,
        DeleteRecordsRequest => delete_records, encode,
        AddPartitionsToTxnRequest => add_partitions_to_txn, encode,
        AddOffsetsToTxnRequest => add_offsets_to_txn, encode,
        TxnOffsetCommitRequest => txn_offset_commit, encode,
        EndTxnRequest => end_txn, encode,
        WriteTxnMarkersRequest => write_txn_markers, encode,
        DescribeTransactionsRequest => describe_transactions, encode,
        ListTransactionsRequest => list_transactions, encode,
        DescribeProducersRequest => describe_producers, encode,
        UnregisterBrokerRequest => unregister_broker, encode,
    }
}
