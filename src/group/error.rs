//! Why a group refuses a request.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupError {
    InvalidGroupId,
    UnknownGroup,
    UnknownMember,
    /// A new member must join again with this id.
    MemberIdRequired(String),
    FencedInstance,
    IllegalGeneration,
    RebalanceInProgress,
    InconsistentProtocol,
    InvalidSessionTimeout,
    GroupFull,
    /// An id is longer than a record can hold.
    IdTooLong,
    CommitTooLarge,
}
