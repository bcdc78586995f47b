//! A group's static members, which either protocol finds by their instance ids.

use foldhash::HashMap;

use super::error::GroupError;
use super::messages::Leaving;

/// The member id of each instance id. A member without one is not listed.
#[derive(Debug, Default)]
pub struct Instances(HashMap<String, String>);

impl Instances {
    pub fn get(&self, instance_id: &str) -> Option<&String> {
        self.0.get(instance_id)
    }

    pub fn insert(&mut self, instance_id: Option<&str>, id: &str) {
        self.0.extend(instance_id.map(|instance_id| (instance_id.to_owned(), id.to_owned())));
    }

    pub fn remove(&mut self, instance_id: Option<&str>) {
        instance_id.and_then(|instance_id| self.0.remove(instance_id));
    }

    /// A request may not speak for an instance that is gone, or that a newer copy has replaced.
    pub fn check(&self, id: &str, instance_id: Option<&str>) -> Result<(), GroupError> {
        match instance_id.map(|instance_id| self.get(instance_id)) {
            Some(None) => Err(GroupError::UnknownMember),
            Some(Some(current)) if current != id => Err(GroupError::FencedInstance),
            _ => Ok(()),
        }
    }

    pub fn member_id(&self, leaving: &Leaving<'_>) -> String {
        let found = leaving.instance_id.filter(|_| leaving.member_id.is_empty()).and_then(|it| self.get(it));
        found.map_or(leaving.member_id, String::as_str).to_owned()
    }
}
