//! What is asked of a group, and what it answers.

use std::time::Duration;

use bytes::Bytes;

use super::error::GroupError;

pub type Step = crate::coordinator::Step<Reply>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Empty,
    /// A classic group collects joins.
    PreparingRebalance,
    /// A classic group waits for its leader's assignment.
    CompletingRebalance,
    /// A KIP-848 group has no target for its epoch yet.
    Assigning,
    /// A KIP-848 group's members are on their way to their targets.
    Reconciling,
    Stable,
}

impl State {
    pub const NAMES: [&str; 6] =
        ["Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Stable"];

    pub fn name(self) -> &'static str {
        State::NAMES[self as usize]
    }
}

/// An assignor that a member offers. The metadata is opaque to the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// Who claims to be making a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty for a new member.
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
    /// Makes a new member's id unique.
    pub nonce: uuid::Uuid,
    /// The client can be told its id before it joins, so that a retry leaves no ghost member.
    pub two_step: bool,
    /// A returning static leader can be told to keep the assignment.
    pub can_skip_assignment: bool,
    pub reason: Option<String>,
}

/// A member by its id, or by its instance id alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leaving<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub reason: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub member_id: String,
    /// Only for the leader.
    pub members: Vec<MemberView>,
    pub skip_assignment: bool,
}

#[derive(Clone, Debug)]
pub struct Sync<'a> {
    pub caller: Caller<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id; only from the leader.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

/// The answer to a parked join or sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Joined(Joined),
    Synced(Synced),
    Refused(GroupError),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: State,
    pub protocol_type: String,
    /// Empty unless the group is stable, as are its members' metadata and assignments.
    pub protocol: String,
    pub members: Vec<MemberView>,
}
