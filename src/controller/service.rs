//! A node's part in the cluster's metadata. It serves other nodes, and takes requests to whichever is the controller.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::command::{Command, Outcome, Restart};
use super::contacts::Contacts;
use super::messages::{Answer, Body, PeerRequest, Request};
use super::peers::{Directory, Networks, Peers};
use super::quorum::{Progress, Quorum, QuorumError, RaftRequest};
use super::rejection::Rejection;
use super::starts::Starts;
use crate::config::Config;
use crate::disk::Disk;
use crate::metadata::Image;
use crate::task::blocking;
use crate::types::{NodeId, ProducerId, Timestamp};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PRODUCER_ID_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);

pub struct Setup {
    pub config: Arc<Config>,
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub networks: Networks,
    /// The cluster that the data directory belongs to, unless it is new.
    pub cluster: Option<String>,
    /// The runtime for the quorum and for pings.
    pub lane: Handle,
}

/// What this node knows of itself.
pub(super) struct Standing {
    pub starts: Starts,
    /// While its disk is behind, it takes the log only from leaders of this term or later.
    pub joined_term: Option<u64>,
    pub is_registered: bool,
}

pub struct Controller {
    pub(super) id: NodeId,
    pub(super) setup: Setup,
    pub(super) quorum: Quorum,
    pub(super) directory: Arc<Directory>,
    peers: Peers,
    contacts: Mutex<Contacts>,
    pub(super) standing: Mutex<Standing>,
    /// Tells of a change in contacts, or in the quorum's leader or members.
    pub(super) news: watch::Sender<()>,
    /// Makes the pings go out at once.
    pub(super) ping_now: watch::Sender<()>,
    /// Why this node must stop.
    pub(super) failure: watch::Sender<Option<String>>,
    pub(super) stopping: AtomicBool,
    /// Decisions run one at a time, each against the latest image.
    pub(super) deciding: tokio::sync::Mutex<()>,
    producer_ids: tokio::sync::Mutex<Range<i64>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Controller {
    /// Opens the metadata log and starts to look for the other nodes. The caller runs on `setup.lane`.
    pub async fn start(setup: Setup) -> Result<Arc<Controller>, QuorumError> {
        let (id, cluster, is_new) = (setup.config.node_id, &setup.config.cluster, setup.cluster.is_none());
        let directory = Arc::new(Directory {
            id,
            cluster: setup.cluster.clone().map(Into::into).unwrap_or_default(),
            networks: setup.networks.clone(),
            listed: cluster.voters.clone(),
            learned: Mutex::new(BTreeMap::new()),
        });
        let transport = Arc::new(Peers::new(directory.clone()));
        let quorum = Quorum::start(setup.disk.clone(), &setup.root, id, is_new, transport).await?;
        let by_default = match is_new {
            true if cluster.voters.keys().all(|voter| *voter == id) => Restart::Founding,
            true => Restart::Behind,
            false => Restart::MayHaveLostRecords,
        };
        let (disk, root) = (setup.disk.clone(), setup.root.clone());
        let starts = blocking(move || {
            let starts = Starts::next(&*disk, &root, by_default, Timestamp::now())?;
            starts.save(&*disk, &root).map(|()| starts).map_err(QuorumError::from)
        });
        let starts = starts.await?;
        if let Some(logged) = quorum.image().cluster_id() {
            directory.cluster.get_or_init(|| logged.to_owned());
        }
        let controller = Arc::new(Controller {
            id,
            quorum,
            peers: Peers::new(directory.clone()),
            directory,
            contacts: Mutex::new(Contacts::new(cluster.session_timeout, Instant::now())),
            standing: Mutex::new(Standing { starts, joined_term: None, is_registered: false }),
            news: watch::Sender::new(()),
            ping_now: watch::Sender::new(()),
            failure: watch::Sender::new(None),
            stopping: AtomicBool::new(false),
            deciding: Default::default(),
            producer_ids: tokio::sync::Mutex::new(0..0),
            tasks: Mutex::default(),
            setup,
        });
        let mut tasks = controller.tasks.lock();
        tasks.spawn(controller.clone().keep_contact());
        tasks.spawn(controller.clone().keep_a_controller());
        tasks.spawn(controller.clone().keep_order());
        drop(tasks);
        Ok(controller)
    }

    /// It may be out of date until the node has joined.
    pub fn image(&self) -> Arc<Image> {
        self.quorum.image()
    }

    /// Each new image. Nothing that waits for the disk may hold it borrowed.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.quorum.images()
    }

    pub(super) fn contacts(&self) -> MutexGuard<'_, Contacts> {
        let mut contacts = self.contacts.lock();
        contacts.advance(Instant::now());
        contacts
    }

    pub(super) fn is_behind(&self) -> bool {
        self.standing.lock().starts.restart == Restart::Behind
    }

    /// Returns when this node finds that it must not go on.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }

    /// Answers another node, which has connected from `host`.
    pub async fn serve(self: &Arc<Self>, request: PeerRequest, host: IpAddr) -> Result<Answer, Rejection> {
        let PeerRequest { cluster, from, to, body } = request;
        let is_foreign =
            cluster.as_ref().zip(self.directory.cluster.get()).is_some_and(|(theirs, ours)| theirs != ours);
        match body {
            _ if to != self.id => Err(Rejection::Invalid(format!("that is the address of node {}", self.id))),
            Body::Ping => self.pong(from, is_foreign, host).map(Answer::Pong),
            _ if is_foreign => Err(Rejection::not_yet(format!("node {} belongs to another cluster", self.id))),
            Body::Raft(request) => {
                self.admit(from, &request)?;
                self.quorum.serve(request).await.map(Answer::Raft).map_err(Rejection::not_yet)
            }
            Body::Ask(request) => self.answer(from, request).await,
        }
    }

    /// Keeps Raft away from a disk that may have gone back, and from needless elections.
    fn admit(&self, from: NodeId, request: &RaftRequest) -> Result<(), Rejection> {
        // Its answer to our ping would have told us that we are behind, so that is looked at second.
        let has_vouched = self.contacts().peers.get_mut(&from).is_some_and(|contact| {
            contact.has_led |= matches!(request, RaftRequest::Append { .. });
            contact.status.is_some()
        });
        let (is_behind, joined_term) = (self.is_behind(), self.standing.lock().joined_term);
        let is_admitted = match request {
            RaftRequest::Vote { .. } | RaftRequest::Transfer { .. } if is_behind => false,
            _ if is_behind => joined_term.is_some_and(|term| request.term() >= term),
            RaftRequest::Vote { pre_vote: true, .. } => has_vouched && self.controller().is_none_or(|id| id == from),
            _ => has_vouched,
        };
        is_admitted.then_some(()).ok_or_else(|| Rejection::not_yet(format!("node {} is not ready for this", self.id)))
    }

    /// Takes a request to the controller, again and again, until it is answered or `patience` has run out.
    pub(super) async fn ask(self: &Arc<Self>, request: Request, patience: Duration) -> Result<Answer, Rejection> {
        let (mut news, mut obstacle) = (self.news.subscribe(), Rejection::not_yet("the controller does not answer"));
        let body = Body::Ask(request.clone());
        let attempts = async {
            let mut pause = FIRST_PAUSE;
            loop {
                let controller = self.controller();
                let replaced = async { while news.changed().await.is_ok() && self.controller() == controller {} };
                let attempt = async {
                    let answer = match controller {
                        Some(id) if id == self.id => self.answer(id, request.clone()).await,
                        Some(id) => self.peers.call(id, &body, CALL_TIMEOUT).await,
                        None => self.quorum.check_running().and(Err(Rejection::not_yet(self.why_no_controller()))),
                    };
                    let Err(rejection @ Rejection::NotYet(_)) = answer else { return Some(answer) };
                    obstacle = rejection;
                    sleep(pause).await;
                    None
                };
                tokio::select! {
                    biased;
                    answer = attempt => match answer {
                        Some(answer) => return answer,
                        None => pause = MAX_PAUSE.min(2 * pause),
                    },
                    () = replaced => pause = FIRST_PAUSE,
                }
            }
        };
        timeout(patience, attempts).await.unwrap_or(Err(obstacle))
    }

    /// Has the controller decide each command in turn, and commit those that succeed together unless
    /// `validate_only`. Returns the offset of an image that shows the results.
    pub async fn execute(
        self: &Arc<Self>,
        commands: Vec<Command>,
        validate_only: bool,
        patience: Duration,
    ) -> Result<(u64, Vec<Result<Outcome, Rejection>>), Rejection> {
        let count = commands.len();
        match self.ask(Request::Execute { commands, validate_only }, patience).await? {
            Answer::Executed { offset, results } if results.len() == count => Ok((offset, results)),
            _ => Err(unexpected()),
        }
    }

    pub async fn execute_one(
        self: &Arc<Self>,
        command: Command,
        patience: Duration,
    ) -> Result<(u64, Outcome), Rejection> {
        let (offset, mut results) = self.execute(vec![command], false, patience).await?;
        Ok((offset, results.remove(0)?))
    }

    pub async fn remove_voter(self: &Arc<Self>, id: NodeId, patience: Duration) -> Result<(), Rejection> {
        self.ask(Request::RemoveVoter(id), patience).await.map(drop)
    }

    pub async fn describe(self: &Arc<Self>, patience: Duration) -> Result<Progress, Rejection> {
        match self.ask(Request::Describe, patience).await? {
            Answer::Described(progress) => Ok(progress),
            _ => Err(unexpected()),
        }
    }

    pub async fn next_producer_id(self: &Arc<Self>) -> Result<ProducerId, Rejection> {
        let waited = timeout(PRODUCER_ID_TIMEOUT, self.producer_ids.lock()).await;
        let mut block = waited.map_err(|_| Rejection::not_yet(self.why_no_controller()))?;
        if block.is_empty()
            && let (_, Outcome::ProducerIds(ids)) =
                self.execute_one(Command::AllocateProducerIds, PRODUCER_ID_TIMEOUT).await?
        {
            *block = ids;
        }
        block.next().map(ProducerId).ok_or_else(unexpected)
    }

    /// Returns once nothing more is written.
    pub async fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.quorum.stop().await;
    }
}

pub(super) fn unexpected() -> Rejection {
    Rejection::Invalid("The controller's answer does not fit the request.".to_owned())
}
