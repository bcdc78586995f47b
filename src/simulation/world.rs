//! The machines of a simulation, and what can be done to them.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::clients::Client;
use super::invariants::{Committed, Seen};
use super::network::{Cut, Host, Interface, Repeat, Wires, ip};
use crate::config::{Config, Sources};
use crate::disk::{Disk, MemoryDisk, Open};
use crate::net::Network;
use crate::node::{Node, NodeError};
use crate::replication::Replicas;
use crate::server::Bound;
use crate::task::{SIMULATED, Simulated};

pub const TICK: Duration = Duration::from_millis(5);
pub const VOTERS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(120);

struct Process {
    runtime: Runtime,
    life: JoinHandle<Result<(), NodeError>>,
    stop: Option<oneshot::Sender<()>>,
    /// How long it has been frozen.
    frozen: Option<Duration>,
    /// Once it serves.
    replicas: Arc<OnceLock<Weak<Replicas>>>,
    seen: Seen,
}

#[derive(Default)]
pub struct Machine {
    pub disk: MemoryDisk,
    pub disk_delay: Duration,
    /// How far its wall clock is ahead.
    pub clock_error_ms: i64,
    /// Its disk has been told to fail, so its node may end with an error.
    pub may_fail: bool,
    process: Option<Process>,
}

pub struct World {
    pub now: Duration,
    pub wires: Arc<Mutex<Wires>>,
    pub settings: Vec<String>,
    machines: Vec<Machine>,
    clients: Runtime,
    committed: Committed,
}

fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&fastrand::u64(..).to_be_bytes()));
    builder.enable_time().start_paused(true).build().unwrap()
}

impl World {
    /// No node runs yet. The first three are voters.
    pub fn new(seed: u64, nodes: usize, settings: &[&str]) -> World {
        fastrand::seed(seed);
        let machines = (0..nodes).map(|_| Machine::default()).collect();
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        World {
            now: Duration::ZERO,
            wires: Arc::default(),
            settings,
            machines,
            clients: runtime(),
            committed: Committed::default(),
        }
    }

    pub fn hosts(&self) -> std::ops::RangeInclusive<Host> {
        1..=self.machines.len()
    }

    pub fn machine(&mut self, host: Host) -> &mut Machine {
        &mut self.machines[host - 1]
    }

    pub fn client(&self) -> Client {
        Client::new(Interface { wires: self.wires.clone(), host: 0 }, self.machines.len())
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.machines[host - 1].process.is_some()
    }

    /// Does nothing if it runs already.
    pub fn start(&mut self, host: Host) {
        if self.is_running(host) {
            return;
        }
        let voters: Vec<String> = (1..=VOTERS).map(|id| format!("{id}@{}:9093", ip(id))).collect();
        let controller = if host <= VOTERS { format!(",CONTROLLER://{}:9093", ip(host)) } else { String::new() };
        let mut sources = Sources::default();
        sources
            .set("node.id", &host.to_string())
            .set("controller.quorum.voters", &voters.join(","))
            .set("log.dirs", "/data");
        sources
            .set("listeners", &format!("PLAINTEXT://{}:9092{controller}", ip(host)))
            // Simulated time stands still while a task runs.
            .set("socket.busy.poll.us", "0")
            .set("offsets.topic.num.partitions", "2")
            .set("transaction.state.log.num.partitions", "2");
        self.settings.iter().for_each(|setting| _ = sources.assignment(setting).unwrap());
        let (config, interface) = (Config::new(&sources).unwrap(), Interface { wires: self.wires.clone(), host });
        let listeners = config.listeners.iter().map(|listener| {
            let (endpoint, incoming) = (listener.bind.clone(), interface.listen(listener.bind.to_string()));
            Bound {
                advertised: endpoint.clone(),
                endpoint,
                for_controller: listener.for_controller,
                open: Box::new(|| Ok(incoming)),
            }
        });
        let (listeners, disk) = (listeners.collect(), Arc::new(self.machine(host).disk.clone()));
        let (runtime, (stop, stopped)) = (runtime(), oneshot::channel());
        let replicas = Arc::<OnceLock<_>>::default();
        let slot = replicas.clone();
        let life = runtime.spawn(async move {
            let mut stopped = stopped.fuse();
            let node = tokio::select! {
                node = Node::start_on(Arc::new(config), disk, Arc::new(interface), listeners, None, Vec::new()) => node?,
                _ = &mut stopped => return Ok(()),
            };
            slot.get_or_init(|| node.replicas());
            let failure = tokio::select! {
                _ = stopped => Ok(()),
                failure = node.failed() => Err(failure),
            };
            node.stop().await.and(failure)
        });
        self.machine(host).process =
            Some(Process { runtime, life, stop: Some(stop), frozen: None, replicas, seen: Seen::default() });
    }

    pub fn kill(&mut self, host: Host) {
        let machine = self.machine(host);
        (machine.disk, machine.may_fail, machine.process) = (machine.disk.after_kill(), false, None);
    }

    pub fn cut_power(&mut self, host: Host) {
        let machine = self.machine(host);
        machine.disk = machine.disk.after_power_cut(fastrand::u64(..));
        self.kill(host);
    }

    /// SIGTERM.
    pub fn terminate(&mut self, host: Host) {
        self.machine(host).process.as_mut().and_then(|process| process.stop.take());
    }

    pub fn freeze(&mut self, host: Host) {
        self.machine(host).process.iter_mut().for_each(|process| _ = process.frozen.get_or_insert_default());
    }

    pub fn thaw(&mut self, host: Host) {
        self.enter_host(host);
        let Some(process) = &mut self.machine(host).process else { return };
        process.frozen.take().inspect(|missed| process.runtime.block_on(tokio::time::advance(*missed)));
    }

    /// Cuts the links between one node and the others. Clients still reach it.
    pub fn isolate(&mut self, host: Host, cuts: impl Fn(Host, Host) -> Vec<Cut>) {
        self.wires.lock().cuts.extend(self.hosts().filter(|other| *other != host).flat_map(|other| cuts(host, other)));
    }

    /// Undoes every fault, and starts every node.
    pub fn heal(&mut self) {
        let mut wires = self.wires.lock();
        (wires.cuts, wires.repeat_rate, wires.repeats) = Default::default();
        drop(wires);
        for host in self.hosts() {
            if self.machine(host).may_fail {
                self.cut_power(host);
            }
            self.machine(host).disk_delay = Duration::ZERO;
            self.thaw(host);
        }
        let is_stopping = |machine: &Machine| machine.process.as_ref().is_some_and(|process| process.stop.is_none());
        self.run_until("the nodes have stopped", |world| !world.machines.iter().any(is_stopping));
        self.hosts().for_each(|host| self.start(host));
    }

    fn enter(&self, clock_error_ms: i64, disk_delay: Duration) {
        let now_ms = 1_800_000_000_000 + self.now.as_millis() as i64 + clock_error_ms;
        SIMULATED.set(Some(Simulated { now_ms, disk_delay }));
    }

    fn enter_host(&self, host: Host) {
        self.enter(self.machines[host - 1].clock_error_ms, self.machines[host - 1].disk_delay);
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        self.wires.lock().tick();
        let repeats = self.wires.lock().due_repeats();
        repeats.into_iter().for_each(|repeat| self.send_again(repeat));
        for host in self.hosts() {
            self.enter_host(host);
            let _named = tracing::info_span!("", at = ?self.now, host).entered();
            let Machine { process: Some(process), may_fail, .. } = &mut self.machines[host - 1] else { continue };
            match &mut process.frozen {
                Some(missed) => *missed += TICK,
                None => process.runtime.block_on(async { tokio::time::sleep(TICK).await }),
            }
            // Reading a failing disk would use up its faults.
            if let Some(replicas) = process.replicas.get().and_then(Weak::upgrade).filter(|_| !*may_fail) {
                let _inside = process.runtime.enter();
                self.committed.check(host, &replicas, &mut process.seen);
            }
            if let Some(ended) = (&mut process.life).now_or_never() {
                ended.unwrap().or_else(|error| if *may_fail { Ok(()) } else { Err(error) }).unwrap();
                self.kill(host);
            }
        }
        self.enter(0, Duration::ZERO);
        self.clients.block_on(async { tokio::time::sleep(TICK).await });
    }

    fn send_again(&self, Repeat { from, address, frame }: Repeat) {
        let interface = Interface { wires: self.wires.clone(), host: from };
        self.spawn(async move {
            let mut socket = tokio::time::timeout(TICK, interface.connect(&address)).await.ok()?.ok()?;
            socket.write_all(&frame).await.ok()?;
            tokio::time::sleep(Duration::from_millis(300)).await;
            Some(())
        });
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until("the time is up", |world| world.now >= end);
    }

    /// Returns how long that took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut is_so: impl FnMut(&mut World) -> bool) -> Duration {
        let start = self.now;
        while !is_so(self) {
            assert!(self.now - start < PATIENCE, "gave up waiting until {what}");
            self.tick();
        }
        self.now - start
    }

    pub fn spawn<T: Send + 'static>(&self, client: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.clients.spawn(client)
    }

    #[track_caller]
    pub fn finish<T>(&mut self, what: &str, client: JoinHandle<T>) -> T {
        self.run_until(what, |_| client.is_finished());
        client.now_or_never().unwrap().unwrap()
    }

    /// Runs a client to its end.
    #[track_caller]
    pub fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        what: &str,
        ask: impl FnOnce(Client) -> F,
    ) -> T {
        self.finish(what, self.spawn(ask(self.client())))
    }

    /// Flips a bit in one of a partition's segments, where a checksum covers it.
    pub fn damage(&mut self, host: Host, partition: &str) {
        const POSITION: usize = 30;
        let segments = self.segments(host, partition).into_iter().filter(|(_, bytes)| bytes.len() > POSITION);
        let Some((name, bytes)) = fastrand::choice(Vec::from_iter(segments)) else { return };
        let (disk, path) = (&self.machine(host).disk, Path::new("/data").join(partition).join(name));
        disk.open(&path, Open::Existing).unwrap().write_at(POSITION as u64, &[&[bytes[POSITION] ^ 1]]).unwrap();
    }

    /// The name and contents of each of a partition's segments on one node.
    pub fn segments(&mut self, host: Host, partition: &str) -> Vec<(String, Bytes)> {
        let (disk, dir) = (&self.machine(host).disk, Path::new("/data").join(partition));
        let names = disk
            .list(&dir)
            .unwrap_or_default()
            .into_iter()
            .map(|entry| entry.name)
            .filter(|name| name.ends_with(".log"));
        names.map(|name| (name.clone(), disk.read(&dir.join(name)).unwrap().unwrap())).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        SIMULATED.set(None);
    }
}
