//! What the cluster keeps about its clients, besides ACLs: credentials and quotas.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Enough to check a password, and not to log in with (RFC 5802).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// What a quota says of the user, or of the client id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Who {
    /// Nothing, so all of them share the quota.
    #[default]
    All,
    /// Each that has no quota of its own gets this much.
    Default,
    Named(Arc<str>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Who,
    pub client_id: Who,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Traffic {
    Produce,
    Fetch,
}
