//! Access control lists, kept so that those of one resource are found without looking at the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// As a literal name it is every resource, and as a host every address.
pub const WILDCARD: &str = "*";

/// Each with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ResourceType {
    Topic = 2,
    Group,
    Cluster,
    TransactionalId,
    DelegationToken,
    User,
}

impl ResourceType {
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as i8 == code)
    }

    pub const ALL: [ResourceType; 6] =
        [Self::Topic, Self::Group, Self::Cluster, Self::TransactionalId, Self::DelegationToken, Self::User];
}

/// Each with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    CreateTokens,
    DescribeTokens,
    TwoPhaseCommit,
}

impl Operation {
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as i8 == code)
    }


    #[rustfmt::skip]
    pub const ALL: [Operation; 14] = [
        Self::All, Self::Read, Self::Write, Self::Create, Self::Delete, Self::Alter, Self::Describe,
        Self::ClusterAction, Self::DescribeConfigs, Self::AlterConfigs, Self::IdempotentWrite, Self::CreateTokens,
        Self::DescribeTokens, Self::TwoPhaseCommit,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource: ResourceType,
    pub is_prefix: bool,
    pub name: String,
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub allows: bool,
}

/// Each name's ACLs are in order, so a principal's are together.
type ByName = imbl::OrdMap<String, Arc<Vec<Arc<Acl>>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    /// For each type of resource, the literal names and the prefixes.
    patterns: [[ByName; 2]; ResourceType::ALL.len()],
    len: usize,
}

fn place(resource: ResourceType) -> usize {
    resource as usize - ResourceType::Topic as usize
}

impl Acls {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let acls = self.patterns[place(acl.resource)][usize::from(acl.is_prefix)].get(&acl.name);
        acls.is_some_and(|acls| acls.binary_search_by(|it| (**it).cmp(acl)).is_ok())
    }

    pub(super) fn set(&mut self, acl: &Arc<Acl>, exists: bool) {
        let by_name = &mut self.patterns[place(acl.resource)][usize::from(acl.is_prefix)];
        let acls = Arc::make_mut(by_name.entry(acl.name.clone()).or_default());
        self.len -= acls.len();
        match acls.binary_search(acl) {
            Err(at) if exists => acls.insert(at, acl.clone()),
            Ok(at) if !exists => drop(acls.remove(at)),
            _ => {}
        }
        self.len += acls.len();
        if acls.is_empty() {
            by_name.remove(&acl.name);
        }
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Acl>> {
        ResourceType::ALL.into_iter().flat_map(|resource| self.of_type(resource))
    }

    pub fn of_type(&self, resource: ResourceType) -> impl Iterator<Item = &Arc<Acl>> {
        self.patterns[place(resource)].iter().flat_map(ByName::values).flat_map(|acls| acls.iter())
    }

    /// The ACLs of each pattern that covers a resource.
    pub fn covering<'a>(&'a self, resource: ResourceType, name: &'a str) -> impl Iterator<Item = &'a [Arc<Acl>]> {
        let [literals, prefixes] = &self.patterns[place(resource)];
        // No prefix of `rest` lies after the last key that is not beyond it, so each step skips all that cannot match.
        let mut rest = name;
        let prefixed = std::iter::from_fn(move || {
            loop {
                let (prefix, acls) = prefixes.get_prev(rest).filter(|_| !rest.is_empty())?;
                let shared = prefix.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
                if shared == prefix.len() {
                    rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(1))];
                    return Some(acls);
                }
                rest = &rest[..rest.floor_char_boundary(shared)];
            }
        });
        literals.get(name).into_iter().chain(literals.get(WILDCARD)).chain(prefixed).map(|acls| &acls[..])
    }
}
