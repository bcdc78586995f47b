//! How a starting node becomes part of the cluster.
//!
//! The voter with the lowest id founds a cluster, alone, once every other voter has said that it has none. Every other
//! node joins as a learner and, if it is a voter, is promoted once it has caught up. Growing a cluster and replacing a
//! lost disk take the same path.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::command::{Command, Registration, Restart};
use super::messages::{Answer, Request};
use super::quorum::QuorumError;
use super::rejection::Rejection;
use super::service::{Controller, unexpected};
use crate::metadata::Image;
use crate::security::new_credential;
use crate::task::blocking;
use crate::types::{Endpoint, ScramHash};

/// How often a waiting node says why it waits.
const PATIENCE: Duration = Duration::from_secs(5);

impl Controller {
    /// Repeats a step of the start for as long as it may yet succeed.
    async fn persist<T, F: Future<Output = Result<T, Rejection>>>(
        &self,
        step: impl Fn() -> F,
    ) -> Result<T, QuorumError> {
        let attempts = async {
            loop {
                match step().await {
                    Err(Rejection::NotYet(cause)) => tracing::warn!("node {} is waiting: {cause}", self.id),
                    result => return result.map_err(|rejection| QuorumError::Refused(rejection.to_string())),
                }
            }
        };
        tokio::select! {
            biased;
            cause = self.failed() => Err(QuorumError::Refused(cause)),
            result = attempts => result,
        }
    }

    /// Registers this start, and returns an image that is at least as new, with what the disk was found to hold.
    /// `own` is where nodes can reach this one, and `endpoints` are a broker's listeners.
    pub async fn join(
        self: &Arc<Self>,
        own: &Endpoint,
        endpoints: &[Endpoint],
    ) -> Result<(Arc<Image>, Restart), QuorumError> {
        if self.persist(|| self.look_for_cluster()).await? {
            self.set_restart(Restart::Founding).await?;
            self.quorum.found().await?;
        }
        let config = &self.setup.config;
        let (offset, restart) = self
            .persist(|| async {
                let offset = self.enter(self.directory.listed.get(&self.id).unwrap_or(own)).await?;
                self.caught_up(offset).await?;
                let (start, restart) = self.start_and_restart();
                let peer = endpoints.iter().find(|it| it.listener == config.cluster.peer_listener);
                let broker = peer.map(|peer| (endpoints.to_vec(), self.reachable(peer)));
                let registration = Registration { id: self.id, start, restart, broker, rack: config.rack.clone() };
                self.standing.lock().is_registered = true;
                Ok((self.execute_one(Command::Register(registration), PATIENCE).await?.0, restart))
            })
            .await?;
        Ok((self.persist(|| self.caught_up(offset)).await?, restart))
    }

    /// Notes that the disk is in use from now on, and takes this node's seat among the voters.
    pub async fn settle(self: &Arc<Self>) -> Result<(), QuorumError> {
        let config = &self.setup.config;
        self.set_restart(if config.sync_before_ack { Restart::Crashed } else { Restart::MayHaveLostRecords }).await?;
        // Asked once in each start, so that a voter that is removed stays removed while it runs.
        if self.directory.listed.contains_key(&self.id) && !self.quorum.view().voters.contains(&self.id) {
            self.persist(|| self.ask(Request::Promote, PATIENCE)).await?;
        }
        Ok(())
    }

    /// Creates the user that the settings give, unless the cluster has ever had one.
    pub async fn add_first_user(self: &Arc<Self>) -> Result<(), QuorumError> {
        let wanted = self.setup.config.security.first_user.clone().filter(|_| !self.image().has_had_users());
        let Some((name, password)) = wanted else { return Ok(()) };
        let hash =
            move || Ok::<_, QuorumError>(ScramHash::ALL.map(|it| (it, Some(new_credential(it, password.expose())))));
        let command = Command::SetUser { name, credentials: blocking(hash).await?.into(), is_first: true };
        let (offset, _) = self.persist(|| self.execute_one(command.clone(), PATIENCE)).await?;
        self.persist(|| self.caught_up(offset)).await.map(drop)
    }

    /// Notes that all of the node's data is synced.
    pub async fn note_clean_stop(&self) -> Result<(), QuorumError> {
        self.set_restart(Restart::Clean).await
    }

    async fn set_restart(&self, restart: Restart) -> Result<(), QuorumError> {
        let mut starts = self.standing.lock().starts.clone();
        if starts.restart != restart || restart == Restart::Behind {
            starts.set(restart);
            let (disk, root) = (self.setup.disk.clone(), self.setup.root.clone());
            let saved = blocking(move || starts.save(&*disk, &root).map(|()| starts)).await?;
            self.standing.lock().starts = saved;
            self.news.send_replace(());
        }
        Ok(())
    }

    fn start_and_restart(&self) -> (crate::types::StartId, Restart) {
        let starts = &self.standing.lock().starts;
        (starts.current, starts.restart)
    }

    /// An address on every interface gets the host by which others know this node.
    fn reachable(&self, endpoint: &Endpoint) -> Endpoint {
        let listed = self.directory.listed.get(&self.id).map(|voter| voter.host.clone());
        let seen = || self.contacts().statuses().next().map(|(_, status)| status.your_host.clone());
        let host = Some(endpoint.host.clone()).filter(|host| !host.is_empty()).or(listed).or_else(seen);
        Endpoint { host: host.unwrap_or_default(), ..endpoint.clone() }
    }

    /// Returns true if this node is to found the cluster, and false if there is one.
    async fn look_for_cluster(&self) -> Result<bool, Rejection> {
        let (mut news, mut obstacle) = (self.news.subscribe(), String::new());
        let looking = async {
            loop {
                match self.survey() {
                    Ok(founds) => return founds,
                    Err(cause) => obstacle = cause,
                }
                let _ = news.changed().await;
            }
        };
        timeout(PATIENCE, looking).await.map_err(|_| Rejection::NotYet(obstacle))
    }

    fn survey(&self) -> Result<bool, String> {
        if self.quorum.last_log_id().is_some() || self.setup.cluster.is_some() {
            return Ok(false);
        }
        let (listed, contacts) = (&self.directory.listed, self.contacts());
        let clusters: BTreeSet<&String> =
            contacts.statuses().filter_map(|(_, status)| status.cluster.as_ref()).collect();
        if clusters.len() > 1 {
            return Err(format!("the voters belong to different clusters, {clusters:?}"));
        }
        if !clusters.is_empty() || contacts.statuses().any(|(_, status)| status.has_log) {
            return Ok(false);
        }
        for &id in listed.keys().filter(|id| **id != self.id) {
            let Some(status) = contacts.status(id) else {
                let problem = contacts.peers.get(&id).and_then(|contact| contact.problem.clone());
                return Err(format!(
                    "a new cluster needs all of its voters ({})",
                    problem.unwrap_or(format!("node {id}"))
                ));
            };
            if !status.listed_voters.iter().eq(listed.keys()) {
                return Err(format!("node {id} has other ids in controller.quorum.voters"));
            }
        }
        match listed.keys().next() {
            Some(&first) if first != self.id => Err(format!("node {first} has not founded the cluster yet")),
            _ => Ok(true),
        }
    }

    /// Becomes a member of the quorum, if only a learner, and returns how far its log must then get.
    async fn enter(self: &Arc<Self>, own: &Endpoint) -> Result<u64, Rejection> {
        loop {
            // The controller's answer to a ping tells whether this disk is behind, and by which host it is known.
            self.describe(PATIENCE).await?;
            let (start, restart) = self.start_and_restart();
            let behind = restart == Restart::Behind;
            if behind {
                if self.setup.cluster.is_some() {
                    tracing::warn!(
                        "the disk of node {} is older than the cluster knows it; it will catch up first",
                        self.id
                    );
                }
                self.set_restart(restart).await.map_err(|error| Rejection::Failed(error.to_string()))?;
            }
            // It loses its vote once, not with each attempt.
            let is_first = self.standing.lock().joined_term.is_none();
            let is_on_quorum_listener = self.directory.listed.contains_key(&self.id)
                || own.listener == self.setup.config.security.quorum_listener;
            let address = match self.reachable(own) {
                endpoint if is_on_quorum_listener => endpoint.to_string(),
                endpoint => format!("{}://{endpoint}", self.setup.config.security.broker_protocol()),
            };
            let request = Request::Join { start, address, behind: behind && is_first };
            let Answer::Joined { cluster, term, offset, your_start } = self.ask(request, PATIENCE).await? else {
                return Err(unexpected());
            };
            self.directory.cluster.get_or_init(|| cluster);
            let mut standing = self.standing.lock();
            if behind {
                standing.joined_term.get_or_insert(term);
            } else if standing.starts.lacks(your_start) || standing.starts.restart == Restart::Behind {
                standing.starts.restart = Restart::Behind;
                continue;
            }
            self.ping_now.send_replace(());
            return Ok(offset);
        }
    }

    async fn caught_up(&self, offset: u64) -> Result<Arc<Image>, Rejection> {
        let mut images = self.images();
        let image = timeout(PATIENCE, images.wait_for(|image| image.offset >= offset)).await;
        let image = image.ok().and_then(|image| Some(image.ok()?.clone()));
        self.quorum.check_running()?;
        image.ok_or_else(|| {
            Rejection::not_yet("the metadata log has not arrived; the controller must be able to connect to this node")
        })
    }
}
