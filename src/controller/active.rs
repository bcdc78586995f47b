//! What a node does while it is the controller: it decides requests one at a time, and fences the dead.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::{sleep, timeout};

use super::change::Change;
use super::command::{Command, Outcome, Restart};
use super::contacts::Liveness;
use super::messages::{Answer, Request};
use super::peers::split_protocol;
use super::quorum::{MemberChange, Term};
use super::reassignments::under_replicated;
use super::rejection::Rejection;
use super::service::Controller;
use crate::metadata::{Image, Record};
use crate::types::{COORDINATOR_TOPICS, NodeId, StartId, TopicId};

impl Controller {
    pub(super) async fn answer(self: &Arc<Self>, from: NodeId, request: Request) -> Result<Answer, Rejection> {
        if let Request::Describe = request {
            return self.quorum.progress().map(Answer::Described);
        }
        // In a task of its own: if the caller gives up, the next decision must still wait for this one.
        let (controller, (sender, answer)) = (self.clone(), tokio::sync::oneshot::channel());
        self.setup.lane.spawn(async move {
            let _turn = controller.deciding.lock().await;
            if !sender.is_closed() {
                let _ = sender.send(controller.answer_in_turn(from, request).await);
            }
        });
        answer.await.map_err(Rejection::not_yet)?
    }

    async fn answer_in_turn(&self, from: NodeId, request: Request) -> Result<Answer, Rejection> {
        let term = self.begin().await?;
        let mut results = Vec::new();
        match request {
            Request::Execute { commands, validate_only } => {
                results = self.decide(term, commands, validate_only).await?
            }
            Request::Join { start, address, behind } => {
                return self.admit_member(term, from, start, address, behind).await;
            }
            Request::Promote if self.quorum.view().voters.contains(&from) => {}
            Request::Promote if self.contacts().liveness(from) != Liveness::Alive => {
                return Err(Rejection::not_yet(format!("the controller cannot reach node {from}")));
            }
            Request::Promote => {
                self.quorum.change_members(MemberChange::Promote(from)).await?;
                tracing::info!("node {from} is a voter");
            }
            Request::RemoveVoter(id) => self.demote(id).await?,
            Request::Describe => {}
        }
        Ok(Answer::Executed { offset: self.quorum.image().offset, results })
    }

    /// Makes sure that this node still leads, and that its image has all that was committed.
    async fn begin(&self) -> Result<Term, Rejection> {
        let term = self.quorum.confirm_leadership().await?;
        if !self.is_controller(&self.quorum.view()) {
            return Err(Rejection::not_yet(format!("node {} is not the controller", self.id)));
        }
        if self.quorum.image().cluster_id().is_none() {
            self.quorum.write(term, vec![Record::ClusterId(TopicId::random().to_string())]).await?;
        }
        self.directory.cluster.get_or_init(|| self.quorum.image().cluster_id().unwrap_or_default().to_owned());
        Ok(term)
    }

    fn change(&self) -> Change<'_> {
        let own = (self.id, self.standing.lock().starts.current);
        let contacts = self.contacts();
        let alive = contacts.statuses().filter(|(id, _)| contacts.liveness(*id) == Liveness::Alive);
        let alive: BTreeMap<NodeId, StartId> = alive.map(|(id, status)| (id, status.start)).chain([own]).collect();
        let mut change = Change::new(&self.quorum.image(), &self.setup.config, alive);
        change.settle_default_min_isr();
        change
    }

    async fn decide(
        &self,
        term: Term,
        commands: Vec<Command>,
        validate_only: bool,
    ) -> Result<Vec<Result<Outcome, Rejection>>, Rejection> {
        let mut change = self.change();
        let results: Vec<_> = commands.into_iter().map(|command| change.execute(command)).collect();
        if let Some(Err(wait)) = results.iter().find(|result| matches!(result, Err(Rejection::NotYet(_)))) {
            self.ping_now.send_replace(());
            return Err(wait.clone());
        }
        if validate_only {
            return Ok(results);
        }
        let removed = |record: &Record| if let Record::RemoveBroker(id) = record { Some(*id) } else { None };
        let unregistered: Vec<NodeId> = change.records.iter().filter_map(removed).collect();
        self.quorum.write(term, change.records).await?;
        let view = self.quorum.view();
        for id in unregistered.into_iter().filter(|id| view.members.contains_key(id) && !view.voters.contains(id)) {
            self.quorum.change_members(MemberChange::Remove(id)).await?;
        }
        Ok(results)
    }

    async fn admit_member(
        &self,
        term: Term,
        id: NodeId,
        start: StartId,
        address: String,
        behind: bool,
    ) -> Result<Answer, Rejection> {
        let known_address = self.quorum.view().members.remove(&id);
        let (own_start, is_founding) = {
            let starts = &self.standing.lock().starts;
            (starts.current, starts.restart == Restart::Founding)
        };
        let running =
            if id == self.id { Some(own_start) } else { self.contacts().status(id).map(|status| status.start) };
        if running.is_some_and(|running| running != start) {
            self.ping_now.send_replace(());
            return Err(Rejection::not_yet(format!(
                "another running node, at {}, has node.id {id}",
                self.directory.address(id)
            )));
        }
        let ours = self.setup.config.security.broker_protocol();
        if let Some((theirs, _)) = split_protocol(&address).filter(|(theirs, _)| *theirs != ours) {
            return Err(Rejection::Invalid(format!(
                "the controller reaches brokers by {ours}, and node {id} listens with {theirs}; give this node a \
                 controller listener, or give the voters its inter.broker.listener.name with that listener's settings"
            )));
        }
        if is_founding && id != self.id {
            return Err(Rejection::not_yet("the cluster is being founded"));
        }
        // A late copy must not cost a vote, which a node asks for only once in each start.
        let behind = behind && self.quorum.image().start_of(id) != Some(start);
        if behind && running.is_none() && known_address.as_ref() == Some(&address) {
            self.ping_now.send_replace(());
            return Err(Rejection::not_yet(format!("the controller cannot reach node {id}")));
        }
        // Raft must never see a member's log go back, so that member goes and a new one comes.
        if behind && known_address.is_some() {
            self.quorum.change_members(MemberChange::Remove(id)).await?;
        }
        // A node that is alone may get another port with each start, and has no one to tell.
        let is_alone = id == self.id && self.directory.listed.is_empty();
        if !is_alone && (behind || known_address.as_ref() != Some(&address)) {
            self.quorum.change_members(MemberChange::Add(id, address)).await?;
        }
        let image = self.quorum.image();
        let cluster = image.cluster_id().unwrap_or_default().to_owned();
        Ok(Answer::Joined { cluster, term: term.number(), offset: image.offset, your_start: image.start_of(id) })
    }

    async fn demote(&self, id: NodeId) -> Result<(), Rejection> {
        let mut view = self.quorum.view();
        if !view.voters.remove(&id) {
            return Err(Rejection::UnknownVoter(id));
        }
        if !self.is_majority(&view, |liveness| liveness == Liveness::Alive) {
            return Err(Rejection::Invalid(format!("Without node {id}, too few voters would be running.")));
        }
        // A broker still needs the metadata.
        let is_broker = self.quorum.image().broker(id).is_some();
        self.quorum.change_members(if is_broker { MemberChange::Demote(id) } else { MemberChange::Remove(id) }).await?;
        tracing::info!("node {id} is no longer a voter");
        Ok(())
    }

    /// The unfenced brokers whose registered process is gone.
    fn dead_brokers(&self, image: &Image) -> Vec<NodeId> {
        // A controller that is itself cut off would find everyone dead.
        if !self.is_majority(&self.quorum.view(), |liveness| liveness == Liveness::Alive) {
            return Vec::new();
        }
        let contacts = self.contacts();
        let has_restarted = |id| contacts.status(id).is_some_and(|status| Some(status.start) > image.start_of(id));
        let active = image.brokers().filter(|broker| !broker.fenced).map(|broker| broker.id);
        active.filter(|&id| contacts.liveness(id) == Liveness::Dead || has_restarted(id)).collect()
    }

    fn has_work(&self) -> bool {
        let (view, image, config) = (self.quorum.view(), self.quorum.image(), &self.setup.config.cluster);
        self.is_controller(&view)
            && (view.is_joint
                || !self.dead_brokers(&image).is_empty()
                || COORDINATOR_TOPICS.iter().any(|topic| !under_replicated(&image, topic, config).1.is_empty()))
    }

    async fn restore_order(&self) -> Result<(), Rejection> {
        let _turn = self.deciding.lock().await;
        let term = self.begin().await?;
        let mut change = self.change();
        let dead = self.dead_brokers(&change.image);
        dead.iter().for_each(|id| change.set_fenced(*id, true));
        COORDINATOR_TOPICS.iter().try_for_each(|topic| change.grow_internal_topic(topic))?;
        self.quorum.write(term, change.records).await?;
        dead.iter().for_each(|id| tracing::warn!("fenced broker {id}, which has stopped or is out of reach"));
        // An earlier controller was interrupted between the two steps of a change of voters.
        if self.quorum.view().is_joint {
            self.quorum.change_members(MemberChange::Finish).await?;
        }
        Ok(())
    }

    pub(super) async fn keep_order(self: Arc<Self>) {
        let (mut news, mut images) = (self.news.subscribe(), self.images());
        let interval = self.setup.config.cluster.heartbeat_interval;
        loop {
            if self.has_work() && self.restore_order().await.is_err() {
                sleep(interval / 25).await;
                continue;
            }
            let changed = async {
                tokio::select! {
                    biased;
                    Ok(()) = news.changed() => {}
                    Ok(()) = images.changed() => {}
                }
            };
            if self.contacts().peers.is_empty() { changed.await } else { drop(timeout(interval, changed).await) }
        }
    }
}
