//! Decisions about the settings that can be changed while the cluster runs.

use super::change::Change;
use super::command::{Edit, Resource};
use super::rejection::Rejection;
use crate::config::{ConfigError, Overrides, Scope, items};
use crate::metadata::Record;

/// A group's settings outlive it, so nothing else bounds them.
const MAX_CONFIGURED_GROUPS: usize = 10_000;

fn invalid(error: ConfigError) -> Rejection {
    Rejection::InvalidConfig(error.to_string())
}

fn edited(scope: Scope, mut overrides: Overrides, edits: Vec<(String, Edit)>) -> Result<Overrides, Rejection> {
    for (key, edit) in edits {
        let before = overrides.remove(&key);
        let value = match edit {
            Edit::Delete => continue,
            Edit::Set(value) => value,
            Edit::Append { items: added, by_default } => {
                let list = before.unwrap_or(by_default);
                let new = items(&added).filter(|item| !items(&list).any(|had| had == *item));
                items(&list).chain(new).collect::<Vec<_>>().join(",")
            }
            Edit::Subtract { items: removed, by_default } => {
                let list = before.unwrap_or(by_default);
                items(&list).filter(|item| !items(&removed).any(|gone| gone == *item)).collect::<Vec<_>>().join(",")
            }
        };
        let value = scope.check(&key, &value).map_err(invalid)?;
        overrides.insert(key, value);
    }
    Ok(overrides)
}

impl Change<'_> {
    pub(super) fn alter_configs(&mut self, resource: Resource, edits: Vec<(String, Edit)>) -> Result<(), Rejection> {
        match resource {
            Resource::Topic(name) => {
                let topic = self.image.topic_named(&name).ok_or(Rejection::Unknown)?;
                let (id, overrides) = (topic.id, edited(Scope::Topic, topic.overrides.clone(), edits)?);
                if overrides != topic.overrides {
                    self.push(Record::SetOverrides(id, overrides));
                    // The ISR may now be large enough to commit, and an unclean election may now be allowed.
                    self.edit_topic(id, |_| true, |draft| draft.set_isr(draft.state.isr.clone()));
                }
            }
            Resource::Group(id) => {
                let before = self.image.group_overrides(&id);
                let overrides = edited(Scope::Group, before.cloned().unwrap_or_default(), edits)?;
                self.config.groups.check(&overrides).map_err(invalid)?;
                if before.is_none() && self.image.configured_groups().len() >= MAX_CONFIGURED_GROUPS {
                    let message = format!("{MAX_CONFIGURED_GROUPS} groups have settings already; delete some.");
                    return Err(Rejection::InvalidConfig(message));
                }
                self.push(Record::SetGroupOverrides(id, overrides));
            }
        }
        Ok(())
    }
}
