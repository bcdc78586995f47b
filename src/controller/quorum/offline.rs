//! The quorum's files on a stopped node: what they hold, and the contents with which they start anew.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use openraft::alias::SnapshotMetaOf;

use super::log_store::{self, Contents};
use super::state_machine;
use super::stored::{LogId, Snapshot, Types};
use crate::disk::Disk;
use crate::disk::frame::FileError;
use crate::metadata::Image;
use crate::types::NodeId;

/// Each file's name and contents. One without contents is to be removed.
pub type Files = Vec<(&'static str, Vec<u8>)>;

/// A node's metadata as of its last entry. It may not know that this was committed, but another node may have.
pub struct StoredQuorum {
    pub image: Image,
    pub voters: BTreeSet<NodeId>,
    /// Voters and learners.
    pub members: BTreeSet<NodeId>,
    /// It was founded anew, and has had no leader since.
    pub is_untouched: bool,
    last: Option<LogId>,
}

impl StoredQuorum {
    pub fn read(disk: &dyn Disk, root: &Path) -> Result<StoredQuorum, FileError> {
        let log = Contents::read(disk, &root.join(log_store::FILE), false)?;
        let snapshot = state_machine::load_snapshot(disk, root)?;
        let (mut applied, mut image): (SnapshotMetaOf<Types>, Image) =
            snapshot.map(|it| (it.meta, it.snapshot)).unwrap_or_default();
        let has_gap = || FileError::Inconsistent("the metadata log does not continue its snapshot".to_owned());
        if log.purged.is_some_and(|purged| purged.2 >= image.offset) {
            return Err(has_gap());
        }
        for (&index, entry) in log.entries.range(image.offset..) {
            if index != image.offset {
                return Err(has_gap());
            }
            state_machine::apply(entry.raft()?, &mut applied, &mut image);
        }
        let (membership, node) = (applied.last_membership.membership(), |id: u64| NodeId(id as i32));
        let last = applied.last_log_id.as_ref().map(LogId::of);
        Ok(StoredQuorum {
            voters: membership.voter_ids().map(node).collect(),
            members: membership.nodes().map(|(id, _)| node(*id)).collect(),
            is_untouched: log.entries.is_empty()
                && last.is_some()
                && log.purged == last
                && membership.nodes().count() == 1,
            last,
            image,
        })
    }

    /// The files of a quorum that has `image` as its next entry, and `voter` as its only member.
    pub fn founding(&self, image: &Image, voter: NodeId) -> io::Result<Files> {
        let id = LogId::opening_term(self.last, voter.0 as u64);
        Ok(vec![
            (log_store::FILE, Contents::purged_to(Some(id)).to_file()?),
            (state_machine::FILE, state_machine::encode_snapshot(&Snapshot::founding(id, image))?),
        ])
    }

    /// The files of a node that is to copy all metadata from its leader.
    pub fn emptied() -> io::Result<Files> {
        Ok(vec![(log_store::FILE, Contents::purged_to(None).to_file()?), (state_machine::FILE, Vec::new())])
    }
}
