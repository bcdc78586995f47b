//! A group's static members, which either protocol finds by their instance ids.

use foldhash::HashMap;

use super::error::GroupError;
use super::messages::Leaving;

/// The member id of each instance id.
pub type Instances = HashMap<String, String>;

/// A request may not speak for an instance that is gone, or that a newer copy has replaced.
pub fn check(instances: &Instances, id: &str, instance_id: Option<&str>) -> Result<(), GroupError> {
    match instance_id.map(|instance_id| instances.get(instance_id)) {
        Some(None) => Err(GroupError::UnknownMember),
        Some(Some(current)) if current != id => Err(GroupError::FencedInstance),
        _ => Ok(()),
    }
}

pub fn member_id(instances: &Instances, leaving: &Leaving<'_>) -> String {
    let found = leaving.instance_id.filter(|_| leaving.member_id.is_empty()).and_then(|it| instances.get(it));
    found.map_or(leaving.member_id, String::as_str).to_owned()
}
