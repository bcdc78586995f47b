//! Several decisions that commit as one entry.

use std::collections::BTreeMap;

use super::command::{Command, Outcome};
use super::rejection::Rejection;
use crate::config::Config;
use crate::metadata::{Image, Record};
use crate::types::{NodeId, StartId};

/// How many partitions a broker prefers to lead, and holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub preferred: usize,
    pub replicas: usize,
}

/// Each decision sees the image as the ones before it leave it.
pub struct Change<'a> {
    pub image: Image,
    pub records: Vec<Record>,
    pub config: &'a Config,
    /// The nodes that the controller is in contact with.
    pub alive: BTreeMap<NodeId, StartId>,
    /// Counted at the first placement.
    pub load: Option<BTreeMap<NodeId, Load>>,
}

impl<'a> Change<'a> {
    pub fn new(image: &Image, config: &'a Config, alive: BTreeMap<NodeId, StartId>) -> Change<'a> {
        Change { image: image.clone(), records: Vec::new(), config, alive, load: None }
    }

    pub fn push(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    /// A command that is rejected changes nothing.
    pub fn execute(&mut self, command: Command) -> Result<Outcome, Rejection> {
        match command {
            Command::CreateTopic(topic) => return self.create_topic(topic),
            Command::CreatePartitions { topic, count, manual } => self.create_partitions(&topic, count, manual)?,
            Command::DeleteTopic(id) => self.delete_topic(id)?,
            Command::AlterConfigs { resource, edits, replaces } => self.alter_configs(resource, edits, replaces)?,
            Command::AllocateProducerIds => return Ok(Outcome::ProducerIds(self.allocate_producer_ids())),
            Command::Register(registration) => self.register(registration)?,
            Command::SetFenced { broker, epoch, fenced } => self.request_fencing(broker, epoch, fenced)?,
            Command::Unregister(broker) => self.unregister(broker)?,
            Command::AlterPartition(proposal) => self.alter_partition(proposal)?,
            Command::ReportLogEnd { partition, leader_epoch, broker, epoch, end } => {
                self.report_log_end(partition, leader_epoch, (broker, epoch), end)?
            }
            Command::ReportDamage { partition, leader_epoch, broker } => {
                self.report_damage(partition, leader_epoch, broker)?
            }
            Command::Elect { partition, unclean } => self.elect(partition, unclean)?,
            Command::Reassign { partition, target, may_change_factor } => {
                self.reassign(partition, target, may_change_factor)?
            }
            Command::SetAcl(acl, exists) => self.set_acl(acl, exists)?,
            Command::SetUser { is_first: true, .. } if self.image.has_had_users() => {}
            Command::SetUser { name, credentials, .. } => self.set_user(&name, credentials)?,
            Command::SetQuotas(entity, rates) => self.set_quotas(&entity, rates)?,
        }
        Ok(Outcome::Done)
    }
}
