//! Pings. Every node pings the voters, and the voters ping every node, so a new controller knows who is alive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::command::Restart;
use super::contacts::Liveness;
use super::lineage::supersedes;
use super::messages::{Answer, Body, Status};
use super::rejection::Rejection;
use super::service::{Controller, unexpected};
use crate::client::Connection;
use crate::types::NodeId;

impl Controller {
    /// Runs one task for each node that this one pings.
    pub(super) async fn keep_contact(self: Arc<Self>) {
        // Each set ends its task when it is dropped.
        let (mut pinging, mut changes) = (BTreeMap::<(NodeId, String), JoinSet<()>>::new(), self.quorum.changes());
        loop {
            let view = self.quorum.view();
            self.directory.learned.lock().extend(view.members.clone());
            let pings_all = view.voters.contains(&self.id) || view.is_leader;
            let members = view.members.keys().filter(|id| pings_all || view.voters.contains(id));
            let ids: BTreeSet<NodeId> =
                members.chain(self.directory.listed.keys()).copied().filter(|id| *id != self.id).collect();
            self.contacts().peers.retain(|id, _| ids.contains(id));
            pinging.retain(|(id, address), _| ids.contains(id) && *address == self.directory.address(*id));
            for id in ids {
                pinging.entry((id, self.directory.address(id))).or_insert_with_key(|(_, address)| {
                    self.contacts().peers.entry(id).or_default().since = Some(Instant::now());
                    JoinSet::from_iter([self.clone().keep_pinging(id, address.clone())])
                });
            }
            self.quorum.keep_time(!pinging.is_empty());
            self.ping_now.send_replace(());
            self.news.send_replace(());
            if !changes.next().await {
                break;
            }
        }
        // A node that is alone can still serve what it has. In a cluster, its metadata would go stale.
        let cause = self
            .quorum
            .check_running()
            .err()
            .map_or("the metadata log has stopped".to_owned(), |error| error.to_string());
        if pinging.is_empty() {
            tracing::error!("{cause}");
        } else {
            self.failure.send_replace(Some(cause));
        }
    }

    async fn keep_pinging(self: Arc<Self>, peer: NodeId, address: String) {
        let (config, mut prompts) = (&self.setup.config.cluster, self.ping_now.subscribe());
        let mut kept: Option<Connection> = None;
        loop {
            let was_open = kept.is_some();
            let exchange = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => self.directory.connect(&address).await?,
                };
                let answer = self.directory.call(&mut connection, peer, &Body::Ping).await?;
                kept = Some(connection);
                Ok(answer)
            };
            let result = timeout(config.session_timeout, exchange).await.map_err(io::Error::from).flatten();
            // A closed connection is tried again at once: if that is refused, the process is gone.
            if result.is_err() && was_open {
                continue;
            }
            // A dying process may still have accepted the new connection.
            let is_dying = result
                .as_ref()
                .is_err_and(|error| matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof));
            self.note_answer(peer, &address, result);
            let closed = async {
                match &mut kept {
                    Some(connection) => connection.closed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = closed => {}
                _ = prompts.changed() => {}
                () = sleep(config.heartbeat_interval / if is_dying { 5 } else { 1 }) => {}
            }
        }
    }

    fn note_answer(&self, peer: NodeId, address: &str, result: io::Result<Result<Answer, Rejection>>) {
        let is_gone = result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::ConnectionRefused);
        let status = result.map_err(|error| error.to_string()).and_then(|answer| match answer {
            Ok(Answer::Pong(status)) => Ok(status),
            other => Err(other.err().unwrap_or_else(unexpected).to_string()),
        });
        let theirs = status.as_ref().ok().and_then(|status| status.cluster.clone());
        let foreign = theirs.filter(|theirs| self.directory.cluster.get().is_some_and(|ours| ours != theirs));
        let status =
            foreign.as_ref().map_or(status, |cluster| Err(format!("it belongs to another cluster, {cluster:?}")));
        if let Ok(status) = &status {
            // Before the status is noted, since that admits the peer's Raft messages.
            let (last, is_sole_voter) = (self.quorum.last_log_id(), self.quorum.view().voters.iter().eq([&self.id]));
            let has_less = status.your_log > last || (is_sole_voter && status.offset > last.map_or(0, |id| id.2 + 1));
            let mut standing = self.standing.lock();
            if !standing.is_registered && (has_less || standing.starts.lacks(status.your_start)) {
                standing.starts.restart = Restart::Behind;
            }
        }

        let mut contacts = self.contacts();
        let before = contacts.liveness(peer);
        let Some(contact) = contacts.peers.get_mut(&peer) else { return };
        let problem = status.as_ref().err().map(|cause| format!("node {peer} at {address}: {cause}"));
        let is_news = contact.problem != problem || status.as_ref().is_ok_and(|it| contact.status.as_ref() != Some(it));
        if let Some(problem) = problem.as_ref().filter(|_| is_news && (contact.reached.is_some() || foreign.is_some()))
        {
            tracing::warn!("node {} has no contact with {problem}", self.id);
        }
        if !contact.gone {
            contact.went_at_once = before != Liveness::Dead;
        }
        (contact.gone, contact.problem, contact.foreign) = (is_gone && status.is_err(), problem, foreign);
        if let Ok(status) = status {
            (contact.reached, contact.status, contact.has_led) = (Some(Instant::now()), Some(status), false);
        }
        let is_news = is_news || contacts.liveness(peer) != before;
        drop(contacts);
        if is_news {
            self.check_cluster();
            self.news.send_replace(());
        }
    }

    /// Stops a node whose data directory is not of the cluster that its settings name.
    fn check_cluster(&self) {
        let listed = &self.directory.listed;
        let is_starting_alone = !self.standing.lock().is_registered && self.quorum.view().voters.iter().eq([&self.id]);
        let contacts = self.contacts();
        let (dir, ours) = (&self.setup.root, self.directory.cluster.get().map_or("", String::as_str));
        let others = contacts.peers.iter().filter_map(|(id, contact)| Some((id, contact.foreign.as_ref()?)));
        // A node that has been given up stops, however many of its kind there are, and stops no other.
        let foreign =
            Vec::from_iter(others.clone().filter(|(id, it)| listed.contains_key(id) && !supersedes(ours, it)));
        if let Some((id, theirs)) = { others }.find(|(_, theirs)| supersedes(theirs, ours)) {
            self.failure.send_replace(Some(format!(
                "the data directory {dir:?} is from before the quorum was rebuilt, as node {id} tells; give this node \
                 an empty directory, or keep its data with `ottla recover rejoin --cluster-id {theirs}`"
            )));
        } else if let Some((id, theirs)) =
            foreign.first().filter(|_| is_starting_alone || foreign.len() > listed.len() / 2)
        {
            self.failure.send_replace(Some(format!(
                "the data directory {dir:?} belongs to cluster {ours:?}, but voter {id} belongs to {theirs:?}; \
                 correct controller.quorum.voters, or give this node an empty directory"
            )));
        }
    }

    pub(super) fn pong(&self, from: NodeId, is_foreign: bool, host: IpAddr) -> Result<Status, Rejection> {
        self.quorum.check_running()?;
        let mut contacts = self.contacts();
        let was_alive = contacts.liveness(from) == Liveness::Alive;
        if let Some(contact) = contacts.peers.get_mut(&from).filter(|_| !is_foreign) {
            contact.heard = Some(Instant::now());
            // It has come back, so there is no need to wait for the next round of pings.
            if std::mem::take(&mut contact.gone) {
                contact.reached = None;
                self.ping_now.send_replace(());
            }
        }
        let is_news = !was_alive && contacts.liveness(from) == Liveness::Alive;
        drop(contacts);
        if is_news {
            self.news.send_replace(());
        }
        let (view, start) = (self.quorum.view(), self.standing.lock().starts.current);
        Ok(Status {
            start,
            cluster: self.directory.cluster.get().cloned(),
            has_log: self.quorum.last_log_id().is_some(),
            listed_voters: self.directory.listed.keys().copied().collect(),
            term: view.term,
            offset: self.quorum.image().offset,
            is_controller: self.is_controller(&view),
            is_stopping: self.stopping.load(Ordering::Relaxed),
            your_start: self.quorum.image().start_of(from),
            your_log: self.quorum.matched(from),
            your_host: host.to_string(),
        })
    }
}
