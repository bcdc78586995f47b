//! Decisions about ACLs, users and quotas. Every node keeps all of them in memory, so their number is bounded.

use std::sync::Arc;

use super::change::Change;
use super::rejection::Rejection;
use crate::metadata::{Acl, Credential, QuotaEntity, Record, Traffic};
use crate::types::ScramHash;

const MAX_ENTRIES: usize = 100_000;

fn check_room(count: usize, adds: bool, what: &str) -> Result<(), Rejection> {
    if adds && count >= MAX_ENTRIES { Err(Rejection::TooMany(MAX_ENTRIES, what.to_owned())) } else { Ok(()) }
}

impl Change<'_> {
    pub(super) fn set_acl(&mut self, acl: Arc<Acl>, exists: bool) -> Result<(), Rejection> {
        if self.image.acls().contains(&acl) != exists {
            check_room(self.image.acls().len(), exists, "ACLs")?;
            self.push(Record::SetAcl(acl, exists));
        }
        Ok(())
    }

    pub(super) fn set_user(
        &mut self,
        name: &str,
        credentials: Vec<(ScramHash, Option<Credential>)>,
    ) -> Result<(), Rejection> {
        let adds = credentials.iter().any(|(hash, new)| new.is_some() && self.image.credential(name, *hash).is_none());
        check_room(self.image.credentials().len(), adds, "credentials")?;
        credentials.into_iter().for_each(|(hash, new)| self.push(Record::SetCredential(name.to_owned(), hash, new)));
        Ok(())
    }

    pub(super) fn set_quotas(
        &mut self,
        entity: &QuotaEntity,
        rates: Vec<(Traffic, Option<u64>)>,
    ) -> Result<(), Rejection> {
        let quotas = self.image.quotas();
        let adds =
            rates.iter().any(|(traffic, new)| new.is_some() && !quotas.contains_key(&(entity.clone(), *traffic)));
        check_room(quotas.len(), adds, "quotas")?;
        rates.into_iter().for_each(|(traffic, new)| self.push(Record::SetQuota(entity.clone(), traffic, new)));
        Ok(())
    }
}
