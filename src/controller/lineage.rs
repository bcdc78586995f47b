//! Cluster ids that tell of their descent. A cluster that is restored or rebuilt gets a new id, so that no node from
//! before can speak to it.
//!
//! An id is 16 bytes. The first nine name the family, the next two count its rebuilds from a random start, and the
//! rest are random.

use uuid::Uuid;

use crate::types::{TopicId, random_uuid};

const FAMILY_BYTES: usize = 9;

fn parse(id: &str) -> Option<([u8; FAMILY_BYTES], u16)> {
    let bytes = id.parse::<TopicId>().ok()?.0.into_bytes();
    Some((*bytes.first_chunk()?, u16::from_be_bytes(*bytes[FAMILY_BYTES..].first_chunk()?)))
}

/// A new id of the same family.
pub fn descendant(id: &str, supersedes: bool) -> Option<String> {
    let ((family, rebuilds), mut bytes) = (parse(id)?, random_uuid().into_bytes());
    let known = [&family[..], &rebuilds.wrapping_add(supersedes.into()).to_be_bytes()].concat();
    bytes[..known.len()].copy_from_slice(&known);
    Some(TopicId(Uuid::from_bytes(bytes)).to_string())
}

/// How many more rebuilds `id` has been through than `other`, if they are of one family.
pub fn rebuilds_since(id: &str, other: &str) -> Option<i16> {
    let ((family, rebuilds), (others_family, others)) = (parse(id)?, parse(other)?);
    (family == others_family).then_some(rebuilds.wrapping_sub(others) as i16)
}

/// Whether an operator has given the cluster `old` up for `new`.
pub fn supersedes(new: &str, old: &str) -> bool {
    rebuilds_since(new, old) > Some(0)
}

#[test]
fn a_rebuilt_cluster_supersedes_its_ancestors_and_a_restored_one_nobody() {
    let first = TopicId(Uuid::from_u128(u128::MAX >> 8)).to_string();
    let [restored, rebuilt] = [false, true].map(|supersedes| descendant(&first, supersedes).unwrap());
    let again = descendant(&rebuilt, true).unwrap();
    assert!(restored != first && rebuilds_since(&restored, &first) == Some(0));
    assert!(supersedes(&rebuilt, &first) && supersedes(&again, &first) && supersedes(&rebuilt, &restored));
    assert!(!supersedes(&first, &rebuilt) && !supersedes(&rebuilt, &descendant(&first, true).unwrap()));
    assert_eq!([rebuilds_since(&first, &TopicId::random().to_string()), rebuilds_since(&first, "x")], [None; 2]);
}
