//! A running group's change of protocol. No member loses a partition by it.

use super::group::{ConsumerGroup, MAX_GROUP_BYTES};
use super::member::{Current, Member, Partitions, Profile, identified, named};
use super::records;
use crate::embedded::{self, PROTOCOL_TYPE};
use crate::group::classic::{self, ClassicGroup};
use crate::group::environment::Environment;
use crate::group::error::GroupError;
use crate::group::messages::{State, Step};

/// The broker can stand in for these. What another assignor adds to an assignment, its members would miss.
const STANDARD_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// Why a classic member may have a partition, the surest reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Assigned,
    /// It has said so in the rebalance that is in progress.
    Kept,
    /// It said so before its assignment, and may not have given it up yet.
    Earlier,
}

impl ConsumerGroup {
    /// Takes over from a classic group, empty or not, and erases it.
    pub fn upgrade(
        id: &str,
        old: &mut ClassicGroup,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<ConsumerGroup, GroupError> {
        let refuse = |reason| Err(GroupError::OtherProtocol(reason));
        if !old.members().is_empty() && !environment.config.may_upgrade {
            return refuse("It has classic members, and group.consumer.migration.policy forbids an upgrade.");
        }
        let (mut group, epoch, image) = (ConsumerGroup::new(id), old.generation().max(1), &*environment.image);
        let (mut claims, mut size) = (Vec::new(), 0);
        for (id, member) in old.members().iter() {
            let parsed = member.subscription().zip(embedded::assignment(&member.assignment));
            let Some((subscription, (assignment, has_extra))) = parsed.filter(|_| old.protocol_type() == PROTOCOL_TYPE)
            else {
                return refuse("Its members are not consumers.");
            };
            if has_extra && !STANDARD_ASSIGNORS.contains(&old.protocol()) {
                return refuse("Its members use an assignor of their own.");
            }
            // One that has rejoined has no assignment, and reads only what it said that it owns.
            let trust = if member.assignment.is_empty() { Claim::Kept } else { Claim::Earlier };
            claims.extend([
                (Claim::Assigned, id, identified(image, &assignment)),
                (trust, id, identified(image, &subscription.owned)),
            ]);
            let profile = Profile {
                instance_id: member.instance_id.clone(),
                rack: subscription.rack.map(str::to_owned),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                topics: subscription.topics.iter().map(|name| name.to_string()).collect(),
                rebalance_timeout: member.rebalance_timeout,
                classic: Some((member.session_timeout, member.protocols.clone())),
                ..Profile::default()
            };
            size += group.size_of(id, &profile);
            let current = Current { epoch, previous_epoch: epoch, ..Current::default() };
            group.members.insert(id.clone(), Member { profile, current, ..Member::new(step.now.instant) });
        }
        if size > MAX_GROUP_BYTES {
            return Err(GroupError::GroupFull);
        }
        claims.sort_by_key(|(claim, ..)| *claim);
        let mut claimed = Partitions::new();
        for (claim, id, partitions) in claims {
            let Some(Member { current, target, .. }) = group.members.get_mut(id) else { continue };
            let granted = partitions.into_iter().filter(|partition| claimed.insert(*partition)).map(|it| (it, epoch));
            if claim == Claim::Earlier {
                current.revoking.extend(granted)
            } else {
                current.assigned.extend(granted)
            }
            *target = current.assigned.keys().copied().collect();
        }
        group.is_stale = !matches!(old.state(), State::Stable | State::Empty);
        (group.epoch, group.target_epoch, group.history) = (epoch, epoch, std::mem::take(&mut old.history));
        old.erase(step);
        step.records.extend([records::epoch(id, epoch), records::target_epoch(id, epoch)]);
        for (member_id, member) in &group.members {
            let profile = records::profile(id, member_id, &member.profile);
            let current = records::current(id, member_id, member);
            step.records.extend([profile, records::target(id, member_id, &member.target), current]);
        }
        group.index(environment, step.now.instant);
        Ok(group)
    }

    /// Whether only classic members are left, and all have one generation in which to go on.
    pub fn can_downgrade(&self, environment: &Environment) -> bool {
        let Some(first) = self.members.values().next().filter(|_| environment.config.may_downgrade) else {
            return false;
        };
        self.members.values().all(|it| it.is_classic() && !it.awaits_sync && it.current.epoch == first.current.epoch)
            && self.members.values().map(|member| member.size + 512).sum::<usize>() <= classic::MAX_GROUP_BYTES
    }

    /// Hands over to a classic group, and erases this one, which is empty or `can_downgrade`.
    pub fn downgrade(&mut self, environment: &Environment, step: &mut Step) -> ClassicGroup {
        self.erase(step);
        let generation = self.members.values().next().map_or(0, |member| member.current.epoch);
        let members = std::mem::take(&mut self.members).into_iter().map(|(id, Member { profile, current, .. })| {
            let (session_timeout, protocols) = profile.classic.unwrap_or_default();
            let held: Partitions = current.held().copied().collect();
            let member = classic::Member {
                instance_id: profile.instance_id,
                client_id: profile.client_id,
                client_host: profile.client_host,
                session_timeout,
                rebalance_timeout: profile.rebalance_timeout,
                protocols,
                assignment: embedded::encode_assignment(0, &named(&environment.image, &held)),
                last_seen: step.now.instant,
                parked: None,
                synced: true,
            };
            (id, member)
        });
        ClassicGroup::adopt(&self.id, generation, members.collect(), std::mem::take(&mut self.history), step)
    }
}
