//! Members on the classic protocol, in a group that is migrating. A join is their heartbeat, answered at once, and
//! their generation is their epoch. None of them leads.

use super::group::ConsumerGroup;
use super::member::{Member, Profile, identified, named};
use crate::embedded::{self, PROTOCOL_TYPE};
use crate::group::classic::new_member_id;
use crate::group::environment::Environment;
use crate::group::error::GroupError;
use crate::group::history::Event;
use crate::group::messages::{Caller, Join, Joined, Leaving, Protocol, Step, Sync, Synced};

impl ConsumerGroup {
    pub fn join(&mut self, join: Join, environment: &Environment, step: &mut Step) -> Result<Joined, GroupError> {
        // Classic members need a protocol in common, for when they are alone again.
        let offers = || self.members.values().filter_map(|member| member.profile.classic.as_ref());
        let is_common = |it: &Protocol| offers().all(|(_, offered)| offered.iter().any(|other| other.name == it.name));
        let first = join.protocols.first().filter(|_| join.protocol_type == PROTOCOL_TYPE);
        let first =
            first.filter(|_| join.protocols.iter().any(is_common)).ok_or(GroupError::InconsistentProtocol)?.clone();
        let subscription = embedded::subscription(&first.metadata).ok_or(GroupError::InconsistentProtocol)?;

        let (mut id, mut predecessor) = (join.member_id.clone(), None);
        match &join.instance_id {
            Some(instance_id) if id.is_empty() => {
                (id, predecessor) = (new_member_id(&join), self.by_instance.get(instance_id).cloned());
            }
            Some(instance_id) => drop(self.identify(&id, Some(instance_id))?),
            None if id.is_empty() && join.two_step => return Err(GroupError::MemberIdRequired(new_member_id(&join))),
            None if id.is_empty() => id = new_member_id(&join),
            None => {}
        }
        let profile = Profile {
            instance_id: join.instance_id.or_else(|| self.members.get(&id)?.profile.instance_id.clone()),
            rack: subscription.rack.map(str::to_owned),
            client_id: join.client_id,
            client_host: join.client_host,
            topics: subscription.topics.iter().map(|name| name.to_string()).collect(),
            rebalance_timeout: join.rebalance_timeout,
            classic: Some((join.session_timeout, join.protocols)),
            ..Profile::default()
        };
        self.seat(&id, predecessor.as_deref(), profile, join.reason.as_deref(), environment, step)?;
        self.advance(environment, step);
        self.reconcile(&id, Some(&identified(&environment.image, &subscription.owned)), environment, step);

        let (member, now) = (self.members.get_mut(&id).ok_or(GroupError::UnknownMember)?, step.now.instant);
        (member.expires, member.must_act_by) = (now + join.session_timeout, Some(now + join.rebalance_timeout));
        member.awaits_sync = true;
        Ok(Joined {
            generation: member.current.epoch,
            protocol_type: join.protocol_type,
            protocol: first.name,
            leader: String::new(),
            member_id: id,
            members: Vec::new(),
            skip_assignment: false,
        })
    }

    /// Returns the member, and the protocol that it was told to use.
    fn check_in(&mut self, caller: Caller<'_>, step: &Step) -> Result<(&mut Member, Protocol), GroupError> {
        let member = self.identify(caller.member_id, caller.instance_id)?;
        let (timeout, protocols) = member.profile.classic.as_ref().ok_or(GroupError::UnknownMember)?;
        let (expires, protocol) = (step.now.instant + *timeout, protocols.first().cloned());
        let member = self.members.get_mut(caller.member_id).filter(|member| member.current.epoch == caller.generation);
        let member = member.ok_or(GroupError::IllegalGeneration)?;
        member.expires = expires;
        Ok((member, protocol.ok_or(GroupError::InconsistentProtocol)?))
    }

    pub fn sync(&mut self, sync: Sync<'_>, environment: &Environment, step: &Step) -> Result<Synced, GroupError> {
        let target_epoch = self.target_epoch;
        let (member, protocol) = self.check_in(sync.caller, step)?;
        // A member that joined before the migration was told the protocol that its group had elected.
        let offers = |name| member.profile.classic.iter().any(|(_, offered)| offered.iter().any(|it| it.name == name));
        if sync.protocol_type.is_some_and(|it| it != PROTOCOL_TYPE) || sync.protocol.is_some_and(|it| !offers(it)) {
            return Err(GroupError::InconsistentProtocol);
        }
        let is_revoking = !member.current.revoking.is_empty();
        (member.awaits_sync, member.must_act_by) = (false, member.must_act_by.filter(|_| is_revoking));
        if member.current.epoch < target_epoch && !is_revoking {
            return Err(GroupError::RebalanceInProgress);
        }
        let version = embedded::subscription(&protocol.metadata).map_or(0, |subscription| subscription.version);
        Ok(Synced {
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocol: sync.protocol.map_or(protocol.name, str::to_owned),
            assignment: embedded::encode_assignment(
                version,
                &named(&environment.image, member.current.assigned.keys()),
            ),
        })
    }

    /// Has the member rejoin when there is a step for it to take.
    pub fn classic_heartbeat(
        &mut self,
        caller: Caller<'_>,
        environment: &Environment,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        self.check_in(caller, step)?;
        self.advance(environment, step);
        let member = self.members.get_mut(caller.member_id).ok_or(GroupError::UnknownMember)?;
        let can_gain = || member.target.iter().any(|partition| !self.held.contains(partition));
        if member.current.epoch == self.target_epoch && member.current.revoking.is_empty() && !can_gain() {
            return Ok(());
        }
        member.must_act_by.get_or_insert(step.now.instant + member.profile.rebalance_timeout);
        Err(GroupError::RebalanceInProgress)
    }

    /// Also how an operator removes a member of either kind.
    pub fn leave(
        &mut self,
        leaving: &[Leaving<'_>],
        environment: &Environment,
        step: &mut Step,
    ) -> Vec<Result<(), GroupError>> {
        let results = leaving.iter().map(|it| {
            let id = self.by_instance.member_id(it);
            self.identify(&id, it.instance_id)?;
            self.evict(&id, Event::Left, it.reason, step);
            Ok(())
        });
        let results = results.collect();
        self.advance(environment, step);
        results
    }
}
