//! Raft's types, and the forms in which they are stored and sent. The forms are our own, so that upgrading openraft
//! cannot change our files.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use openraft::alias::{EntryOf, LogIdOf, MembershipOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::impls::{BasicNode, EntryPayload};
use serde::{Deserialize, Serialize};

use crate::metadata::{Image, Record};

/// The version of the log and of snapshots, with the records in them.
pub const VERSION: u16 = 3;

/// Records that commit together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Records(pub Vec<Record>);

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} metadata records", self.0.len())
    }
}

openraft::declare_raft_types!(pub Types: D = Records, R = ());

/// Term, leader and index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId(u64, u64, pub u64);

impl LogId {
    /// The entry after `last`, as the first of a new term.
    pub(super) fn opening_term(last: Option<LogId>, leader: u64) -> LogId {
        last.map_or(LogId(1, leader, 0), |LogId(term, _, index)| {
            LogId(term.saturating_add(1), leader, index.saturating_add(1))
        })
    }

    pub fn of(id: &LogIdOf<Types>) -> LogId {
        LogId(id.leader_id.term, id.leader_id.node_id, id.index)
    }

    pub fn raft(self) -> LogIdOf<Types> {
        openraft::LogId::new(LeaderId { term: self.0, node_id: self.1 }, self.2)
    }
}

/// Term, candidate, and whether a quorum granted it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vote(u64, u64, bool);

impl Vote {
    /// That of the leader that wrote `last`, or else less than any leader's.
    pub fn behind(last: Option<LogId>) -> Vote {
        last.map_or(Vote(0, 0, false), |LogId(term, leader, _)| Vote(term, leader, true))
    }

    pub fn of(vote: &VoteOf<Types>) -> Vote {
        Vote(vote.leader_id.term, vote.leader_id.node_id, vote.committed)
    }

    pub fn raft(self) -> VoteOf<Types> {
        openraft::Vote { leader_id: LeaderId { term: self.0, node_id: self.1 }, committed: self.2 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    /// Two sets during a change.
    voters: Vec<BTreeSet<u64>>,
    addresses: BTreeMap<u64, String>,
}

impl Membership {
    pub fn of(membership: &MembershipOf<Types>) -> Membership {
        let addresses = membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
        Membership { voters: membership.get_joint_config().clone(), addresses }
    }

    pub fn raft(&self) -> io::Result<MembershipOf<Types>> {
        if self.voters.is_empty() {
            return Ok(Default::default());
        }
        let nodes: BTreeMap<u64, BasicNode> =
            self.addresses.iter().map(|(id, address)| (*id, BasicNode::new(address))).collect();
        openraft::Membership::new(self.voters.clone(), nodes).map_err(io::Error::other)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Payload {
    Blank,
    Records(Records),
    Membership(Membership),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: LogId,
    payload: Payload,
}

impl Entry {
    pub fn of(entry: EntryOf<Types>) -> Entry {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(records) => Payload::Records(records),
            EntryPayload::Membership(membership) => Payload::Membership(Membership::of(&membership)),
        };
        Entry { id: LogId::of(&entry.log_id), payload }
    }

    pub fn raft(&self) -> io::Result<EntryOf<Types>> {
        let payload = match &self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Records(records) => EntryPayload::Normal(records.clone()),
            Payload::Membership(membership) => EntryPayload::Membership(membership.raft()?),
        };
        Ok(openraft::Entry { log_id: self.id.raft(), payload })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    last_applied: Option<LogId>,
    membership_id: Option<LogId>,
    membership: Membership,
    records: Vec<Record>,
}

impl Snapshot {
    /// Its only member is the leader that wrote `id`, which gives its address when it starts.
    pub fn founding(id: LogId, image: &Image) -> Snapshot {
        let membership = Membership { voters: vec![[id.1].into()], addresses: [(id.1, String::new())].into() };
        Snapshot { last_applied: Some(id), membership_id: Some(id), membership, records: image.to_records() }
    }

    pub fn of(snapshot: &SnapshotOf<Types, Image>) -> Snapshot {
        let SnapshotMetaOf::<Types> { last_log_id, last_membership } = &snapshot.meta;
        Snapshot {
            last_applied: last_log_id.as_ref().map(LogId::of),
            membership_id: last_membership.log_id().as_ref().map(LogId::of),
            membership: Membership::of(last_membership.membership()),
            records: snapshot.snapshot.to_records(),
        }
    }

    pub fn raft(&self) -> io::Result<SnapshotOf<Types, Image>> {
        let mut image = Image::default();
        self.records.iter().for_each(|record| image.apply(record));
        image.offset = self.last_applied.map_or(0, |id| id.2.saturating_add(1));
        let last_membership =
            StoredMembershipOf::<Types>::new(self.membership_id.map(LogId::raft), self.membership.raft()?);
        let meta = SnapshotMetaOf::<Types> { last_log_id: self.last_applied.map(LogId::raft), last_membership };
        Ok(SnapshotOf::<Types, Image> { meta, snapshot: image })
    }
}
