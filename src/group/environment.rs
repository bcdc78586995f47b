//! What groups depend on besides their own state.

use std::sync::Arc;

use crate::assign::{Assignor, Range, RoundRobin, Sticky};
use crate::config::{AccessConfig, Config, ConsumerTiming, GroupConfig};
use crate::metadata::Image;
use crate::metrics::Counter;
use crate::security::Authorizer;

#[derive(Clone)]
pub struct Environment {
    pub config: GroupConfig,
    access: AccessConfig,
    /// The newest that a request has brought.
    pub image: Arc<Image>,
    pub(super) rebalances: Arc<Counter>,
    /// Under the names that clients use. The first is the default.
    assignors: Vec<(String, Arc<dyn Assignor>)>,
}

impl Environment {
    /// Each takes the place of any that has its name.
    pub fn offering(mut self, assignors: &[Arc<dyn Assignor>]) -> Environment {
        for assignor in assignors {
            match self.assignor_named(assignor.name()) {
                Some(place) => self.assignors[place].1 = assignor.clone(),
                None => self.assignors.push((assignor.name().to_owned(), assignor.clone())),
            }
        }
        self
    }

    pub fn counting(self, rebalances: Arc<Counter>) -> Environment {
        Environment { rebalances, ..self }
    }

    pub fn new(config: &Config, image: Arc<Image>) -> Environment {
        let (config, access) = (config.groups.clone(), config.security.access.clone());
        let named = |name: &String| -> Arc<dyn Assignor> {
            match name.as_str() {
                "range" => Arc::new(Range),
                "roundrobin" => Arc::new(RoundRobin),
                _ => Arc::new(Sticky),
            }
        };
        let assignors = config.assignors.iter().map(|name| (name.clone(), named(name))).collect();
        Environment { config, access, image, assignors, rebalances: Arc::default() }
    }

    /// `None` if there are no ACLs to obey.
    pub(super) fn authorizer(&self) -> Option<Authorizer<'_>> {
        self.access.has_acls.then(|| Authorizer { config: &self.access, acls: self.image.acls() })
    }

    pub(super) fn timing(&self, group: &str) -> ConsumerTiming {
        self.config.timing(self.image.group_overrides(group))
    }

    /// Its place among the assignors.
    pub(super) fn assignor_named(&self, name: &str) -> Option<usize> {
        let name = if name == "sticky" { "uniform" } else { name };
        self.assignors.iter().position(|(known, _)| known == name)
    }

    /// The one that is asked for most, and the earlier one among equals.
    pub(super) fn elect_assignor<'a>(&self, wishes: impl Iterator<Item = &'a str>) -> (&str, &dyn Assignor) {
        let mut votes = vec![0; self.assignors.len()];
        wishes.filter_map(|name| self.assignor_named(name)).for_each(|place| votes[place] += 1);
        let elected = self.assignors.iter().zip(votes).rev().max_by_key(|(_, votes)| *votes);
        elected.map(|((name, assignor), _)| (name.as_str(), &**assignor)).expect("the settings name at least one")
    }
}
