//! Each subsystem's errors as Kafka's codes.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::config::ConfigError;
use crate::controller::Rejection;
use crate::coordinator::Unavailable;
use crate::group::GroupError;
use crate::record::{BatchError, Objection};
use crate::replication::{PartitionError, WriteError};
use crate::storage::{AppendError, StorageFailed};
use crate::transaction::TransactionError;

/// A code, and a message for the answers that have room for one.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn new(code: Code, message: impl ToString) -> Refusal {
        // Old versions cannot carry a string of 32 KiB, and a message may quote the request.
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(1000));
        Refusal { code, message: Some(message.into()) }
    }
}

/// The code and message of a result.
pub fn outcome<T>(result: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.message.clone()))
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Refusal {
        Refusal { code, message: None }
    }
}

impl From<PartitionError> for Refusal {
    fn from(error: PartitionError) -> Refusal {
        Refusal::from(match error {
            PartitionError::Unknown | PartitionError::Deleted => Code::UnknownTopicOrPartition,
            PartitionError::UnknownTopicId => Code::UnknownTopicId,
            PartitionError::Denied => Code::TopicAuthorizationFailed,
            PartitionError::NotLeader => Code::NotLeaderOrFollower,
            PartitionError::FencedEpoch => Code::FencedLeaderEpoch,
            PartitionError::UnknownEpoch => Code::UnknownLeaderEpoch,
            PartitionError::OutOfRange => Code::OffsetOutOfRange,
            PartitionError::NotAvailable => Code::OffsetNotAvailable,
            PartitionError::NotEnoughReplicas => Code::NotEnoughReplicas,
            PartitionError::NotEnoughReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
            PartitionError::Storage => Code::KafkaStorageError,
        })
    }
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Refusal {
        match error {
            WriteError::Partition(error) => error.into(),
            WriteError::Log(error) => error.into(),
        }
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Refusal {
        let is_timestamp = |(_, objection): &(i32, Objection)| matches!(objection, Objection::Timestamp { .. });
        let code = match &error {
            BatchError::Checksum { .. } | BatchError::Length(_) => Code::CorruptMessage,
            BatchError::Format(magic) if !(0..=1).contains(magic) => Code::CorruptMessage,
            BatchError::TooLarge { .. } => Code::MessageTooLarge,
            BatchError::Refused(records) if records.iter().any(is_timestamp) => Code::InvalidTimestamp,
            BatchError::UnknownCodec(_) => Code::UnsupportedCompressionType,
            BatchError::Truncated
            | BatchError::Format(_)
            | BatchError::DecompressedTooLarge(_)
            | BatchError::Undecodable(_)
            | BatchError::Inconsistent(_)
            | BatchError::Record { .. }
            | BatchError::Refused(_) => Code::InvalidRecord,
        };
        Refusal::new(code, error)
    }
}

impl From<AppendError> for Refusal {
    fn from(error: AppendError) -> Refusal {
        let code = match error {
            AppendError::Deleted => return Code::UnknownTopicOrPartition.into(),
            // Paths are for the broker's log, not for clients.
            AppendError::Offline(_) => {
                return Refusal::new(Code::KafkaStorageError, "The partition is damaged; see the broker's log.");
            }
            AppendError::Failed(failure) => return failure.into(),
            AppendError::DiskFull => Code::KafkaStorageError,
            // The one code that makes every producer try again, and do nothing else.
            AppendError::TooManyProducers => Code::NotEnoughReplicas,
            AppendError::StaleCoordinator => Code::TransactionCoordinatorFenced,
            AppendError::Unverified(_) | AppendError::InTransaction(_) => Code::InvalidTxnState,
            AppendError::Misplaced => Code::NotLeaderOrFollower,
            AppendError::LargerThanSegment { .. } => Code::RecordListTooLarge,
            AppendError::StaleProducerEpoch { .. } => Code::InvalidProducerEpoch,
            AppendError::OutOfOrderSequence { .. } => Code::OutOfOrderSequenceNumber,
        };
        Refusal::new(code, error)
    }
}

impl From<StorageFailed> for Refusal {
    fn from(_: StorageFailed) -> Refusal {
        Refusal::new(Code::KafkaStorageError, "The broker's disk takes no more writes; see its log.")
    }
}

impl From<Rejection> for Refusal {
    fn from(error: Rejection) -> Refusal {
        let code = match error {
            Rejection::NotYet(cause) => {
                return Refusal::new(Code::RequestTimedOut, format!("Gave up waiting: {cause}."));
            }
            Rejection::Failed(_) => {
                tracing::error!("{error}");
                return Refusal::new(Code::KafkaStorageError, "The controller cannot write its metadata; see its log.");
            }
            Rejection::InvalidName(_) | Rejection::Collision(_) => Code::InvalidTopicException,
            Rejection::Exists(_) => Code::TopicAlreadyExists,
            Rejection::Unknown => Code::UnknownTopicOrPartition,
            Rejection::Internal | Rejection::Invalid(_) => Code::InvalidRequest,
            Rejection::InvalidPartitions(_) => Code::InvalidPartitions,
            Rejection::TooManyPartitions(_) | Rejection::TooMany(..) => Code::PolicyViolation,
            Rejection::InvalidReplicationFactor { .. } | Rejection::ReplicationFactorChange => {
                Code::InvalidReplicationFactor
            }
            Rejection::InvalidAssignment(_) => Code::InvalidReplicaAssignment,
            Rejection::InvalidConfig(_) => Code::InvalidConfig,
            Rejection::NoReassignment => Code::NoReassignmentInProgress,
            Rejection::ElectionNotNeeded => Code::ElectionNotNeeded,
            Rejection::PreferredUnavailable => Code::PreferredLeaderNotAvailable,
            Rejection::NoneEligible => Code::EligibleLeadersNotAvailable,
            Rejection::UnknownBroker(_) => Code::BrokerIdNotRegistered,
            Rejection::UnknownVoter(_) => Code::VoterNotFound,
        };
        Refusal::new(code, error)
    }
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Refusal {
        let is_static = matches!(error, ConfigError::NotDynamic(_));
        Refusal::new(if is_static { Code::InvalidRequest } else { Code::InvalidConfig }, error)
    }
}

impl From<Unavailable> for Refusal {
    fn from(error: Unavailable) -> Refusal {
        Refusal::from(match error {
            Unavailable::NotCoordinator => Code::NotCoordinator,
            Unavailable::Failed => Code::CoordinatorNotAvailable,
        })
    }
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Refusal {
        Refusal::from(match error {
            GroupError::InvalidGroupId => Code::InvalidGroupId,
            GroupError::UnknownGroup => return Refusal::new(Code::GroupIdNotFound, "The group does not exist."),
            GroupError::OtherProtocol(reason) => return Refusal::new(Code::GroupIdNotFound, reason),
            GroupError::UnreleasedInstance => {
                return Refusal::new(Code::UnreleasedInstanceId, "Another member has this group.instance.id.");
            }
            GroupError::FencedEpoch => Code::FencedMemberEpoch,
            GroupError::StaleEpoch => Code::StaleMemberEpoch,
            GroupError::UnsupportedAssignor(known) => {
                return Refusal::new(Code::UnsupportedAssignor, format!("The broker's assignors are {known}."));
            }
            GroupError::NotEmpty => Code::NonEmptyGroup,
            GroupError::UnknownMember => Code::UnknownMemberId,
            GroupError::MemberIdRequired(_) => Code::MemberIdRequired,
            GroupError::FencedInstance => Code::FencedInstanceId,
            GroupError::IllegalGeneration => Code::IllegalGeneration,
            GroupError::RebalanceInProgress => Code::RebalanceInProgress,
            GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
            GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            GroupError::GroupFull => Code::GroupMaxSizeReached,
            GroupError::TooManyGroups => {
                return Refusal::new(Code::GroupMaxSizeReached, "The cluster is at max.groups.");
            }
            GroupError::IdTooLong => Code::InvalidRequest,
            GroupError::CommitTooLarge => Code::InvalidCommitOffsetSize,
        })
    }
}

impl From<TransactionError> for Refusal {
    fn from(error: TransactionError) -> Refusal {
        Refusal::from(match error {
            TransactionError::NeedsProducerId | TransactionError::Busy => Code::ConcurrentTransactions,
            TransactionError::InvalidId => Code::InvalidRequest,
            TransactionError::TooManyIds => Code::PolicyViolation,
            TransactionError::InvalidTimeout => Code::InvalidTransactionTimeout,
            TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
            TransactionError::Fenced => Code::ProducerFenced,
            TransactionError::InvalidState => Code::InvalidTxnState,
            TransactionError::NotAdded(_) => Code::TransactionAbortable,
        })
    }
}

pub fn code(error: impl Into<Refusal>) -> i16 {
    error.into().code.code()
}
