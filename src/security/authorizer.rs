//! Kafka's rules for what a set of ACLs permits.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::config::AccessConfig;
use crate::metadata::{Acl, Acls, Operation, ResourceType, WILDCARD};

const USER: &str = "User:";
const EVERY_USER: &str = "User:*";
const ANONYMOUS: &str = "ANONYMOUS";

/// `User:` and a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    text: Arc<str>,
    user: Arc<str>,
}

impl Principal {
    pub fn new(user: &str) -> Principal {
        Principal { text: format!("{USER}{user}").into(), user: user.into() }
    }

    pub fn anonymous() -> Principal {
        Principal::new(ANONYMOUS)
    }

    pub fn is_anonymous(&self) -> bool {
        &*self.user == ANONYMOUS
    }

    pub fn user(&self) -> &Arc<str> {
        &self.user
    }
}

/// In quotes, since a client chooses its name.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self.text[..self.text.floor_char_boundary(300)])
    }
}

/// All that ACLs can say of a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub principal: Principal,
    pub address: IpAddr,
}

/// A set of ACLs, with the settings that say how to read it.
#[derive(Clone, Copy)]
pub struct Authorizer<'a> {
    pub config: &'a AccessConfig,
    pub acls: &'a Acls,
}

fn concerns(acl: &Acl, address: IpAddr, wanted: Operation) -> bool {
    use Operation::*;
    let is_implied =
        matches!((acl.operation, wanted), (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs));
    (acl.operation == All || acl.operation == wanted || (acl.allows && is_implied))
        && (acl.host == WILDCARD || acl.host.parse().is_ok_and(|host: IpAddr| host.to_canonical() == address))
}

impl Authorizer<'_> {
    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.config.super_users.iter().any(|user| *user == *principal.text)
    }

    pub fn allows(&self, who: &Identity, operation: Operation, resource: ResourceType, name: &str) -> bool {
        !self.config.has_acls
            || self.is_super_user(&who.principal)
            || self.verdict(who, operation, resource, name).unwrap_or(self.config.allows_if_no_acl)
    }

    /// What the ACLs alone say. `None` if the resource has none, for anyone.
    pub fn verdict(&self, who: &Identity, operation: Operation, resource: ResourceType, name: &str) -> Option<bool> {
        let mut verdict = None;
        for acls in self.acls.covering(resource, name) {
            let verdict = verdict.get_or_insert(false);
            for principal in [&who.principal.text, EVERY_USER] {
                let own = acls[acls.partition_point(|acl| *acl.principal < *principal)..].iter();
                for acl in
                    own.take_while(|acl| acl.principal == principal).filter(|acl| concerns(acl, who.address, operation))
                {
                    if !acl.allows {
                        return Some(false);
                    }
                    *verdict = true;
                }
            }
        }
        verdict
    }

    /// Whether there could be a resource of this type on which it is allowed.
    pub fn allows_on_any(&self, who: &Identity, operation: Operation, resource: ResourceType) -> bool {
        // Only the wildcard covers the empty name. A prefix is allowed unless a shorter one is denied.
        let is_own = |acl: &&Arc<Acl>| acl.allows && [&who.principal.text, EVERY_USER].contains(&&*acl.principal);
        let example = |acl: &Arc<Acl>| format!("{}{}", acl.name, if acl.is_prefix { "\0" } else { "" });
        self.allows(who, operation, resource, "")
            || self
                .acls
                .of_type(resource)
                .filter(is_own)
                .any(|acl| self.allows(who, operation, resource, &example(acl)))
    }
}
