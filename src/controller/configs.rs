//! Decisions about the settings that can be changed while the cluster runs.

use std::str::FromStr;

use super::change::Change;
use super::command::{Edit, Resource};
use super::rejection::Rejection;
use crate::config::{ConfigError, Overrides, Scope, Values, items};
use crate::metadata::Record;

/// A group's settings outlive it, so nothing else bounds them.
const MAX_CONFIGURED_GROUPS: usize = 10_000;
const MIN_ISR: &str = "min.insync.replicas";
pub const UNCLEAN: &str = "unclean.leader.election.enable";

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
    /// The controller's own settings, with the changes that were made for all brokers.
    pub(super) fn cluster_values(&self) -> Values {
        self.config
            .values
            .with_dynamic([Overrides::new(), self.image.broker_overrides(None).cloned().unwrap_or_default()])
    }

    /// A setting for topics that have none of their own, if it was changed for all brokers.
    pub(super) fn dynamic_default<T: FromStr>(&self, key: &str) -> Option<T> {
        self.image.broker_overrides(None)?.get(key)?.parse().ok()
    }

    /// The controller's own value may differ from its predecessor's.
    pub(super) fn settle_default_min_isr(&mut self) {
        let count = self.dynamic_default(MIN_ISR).or(self.config.cluster.min_isr);
        if self.image.default_min_isr() != count {
            self.push(Record::DefaultMinIsr(count));
            self.edit_all(|state| state.leader.is_some(), |draft| draft.set_isr(draft.state.isr.clone()));
        }
    }

    pub(super) fn alter_configs(
        &mut self,
        resource: Resource,
        edits: Vec<(String, Edit)>,
        replaces: bool,
    ) -> Result<(), Rejection> {
        let scope = resource.scope();
        let edit = |before: Option<&Overrides>| {
            edited(scope, before.filter(|_| !replaces).cloned().unwrap_or_default(), edits)
        };
        match resource {
            Resource::Topic(name) => {
                let topic = self.image.topic_named(&name).ok_or(Rejection::Unknown)?;
                let (id, overrides) = (topic.id, edit(Some(&topic.overrides))?);
                self.cluster_values().topic(&overrides).check().map_err(invalid)?;
                if overrides != topic.overrides {
                    self.push(Record::SetOverrides(id, overrides));
                    // The ISR may now be large enough to commit, and an unclean election may now be allowed.
                    self.edit_topic(id, |_| true, |draft| draft.set_isr(draft.state.isr.clone()));
                }
            }
            Resource::Group(id) => {
                let before = self.image.group_overrides(&id);
                let overrides = edit(before)?;
                self.config.groups.check(&overrides).map_err(invalid)?;
                if before.is_none() && self.image.configured_groups().len() >= MAX_CONFIGURED_GROUPS {
                    let message = format!("{MAX_CONFIGURED_GROUPS} groups have settings already; delete some.");
                    return Err(Rejection::InvalidConfig(message));
                }
                self.push(Record::SetGroupOverrides(id, overrides));
            }
            Resource::Broker(broker) => {
                let before = self.image.broker_overrides(broker).cloned().unwrap_or_default();
                let overrides = edit(Some(&before))?;
                if overrides == before {
                    return Ok(());
                }
                if let Some(id) = broker {
                    self.image.broker(id).ok_or(Rejection::UnknownBroker(id))?;
                    if let Some(key) = [MIN_ISR, UNCLEAN].into_iter().find(|key| overrides.contains_key(*key)) {
                        return Err(Rejection::InvalidConfig(format!(
                            "{key} can be set only for all brokers at once."
                        )));
                    }
                }
                let values = self.config.values.with_dynamic([overrides.clone(), Overrides::new()]);
                values.topic(&Overrides::new()).check().map_err(invalid)?;
                self.push(Record::SetBrokerOverrides(broker, overrides));
                self.settle_default_min_isr();
                // An unclean election may now be allowed.
                self.edit_all(|state| state.leader.is_none(), |_| {});
            }
        }
        Ok(())
    }
}
