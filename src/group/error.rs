//! Why a group refuses a request.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupError {
    InvalidGroupId,
    UnknownGroup,
    /// It exists, but cannot take this request, for this reason.
    OtherProtocol(&'static str),
    UnknownMember,
    /// A new member must join again with this id.
    MemberIdRequired(String),
    FencedInstance,
    /// The member that has this instance id has not left.
    UnreleasedInstance,
    IllegalGeneration,
    FencedEpoch,
    StaleEpoch,
    RebalanceInProgress,
    InconsistentProtocol,
    InvalidSessionTimeout,
    /// It was not one of these.
    UnsupportedAssignor(String),
    GroupFull,
    TooManyGroups,
    /// An id is longer than a record can hold.
    IdTooLong,
    CommitTooLarge,
    NotEmpty,
}
