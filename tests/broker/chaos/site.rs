//! Three nodes, each with a network namespace and a file system of its own, and what can be done to them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Pid, Signal, kill_process};

use crate::crashes::LoopDisk;
use crate::support::cluster::{Cluster, voters_setting};
use crate::support::eventually;
use crate::support::process::{Broker, Product};
use crate::tools::run;

/// The host of the clients. The others are named by their nodes' ids.
pub const CLIENTS: i32 = 100;
pub const NODES: [i32; 3] = [1, 2, 3];

pub struct Site {
    pub cluster: Cluster,
    disks: [LoopDisk; 3],
    /// Nothing that the first host sends reaches the second.
    cuts: BTreeSet<(i32, i32)>,
    /// The nodes whose disks have been filled since the last healing.
    filled: BTreeSet<i32>,
    /// The faults, and each process's output once it has ended.
    diary: File,
}

fn address(host: i32) -> String {
    format!("10.0.0.{host}")
}

fn ip(host: i32, arguments: &str) {
    run("ip", &if host == CLIENTS { arguments.to_owned() } else { format!("-n {host} {arguments}") }, "");
}

impl Site {
    pub fn new(settings: &[&str], diary: &Path) -> Site {
        let links = run("ip", "-oneline link", "").0;
        let is_own = !links.contains("UP");
        assert!(is_own, "this changes the network, so it runs only in new namespaces: use `make chaos`");
        fs::create_dir_all("/run/netns").unwrap();
        run("mount", "-t tmpfs none /run/netns", "");
        ip(CLIENTS, "link add net type bridge");
        for host in NODES {
            ip(CLIENTS, &format!("netns add {host}"));
            ip(CLIENTS, &format!("link add to{host} up master net type veth peer name net netns {host}"));
        }
        for host in NODES.into_iter().chain([CLIENTS]) {
            ip(host, &format!("address add {}/24 dev net", address(host)));
            ip(host, "link set net up");
            ip(host, "link set lo up");
        }

        let (disks, voters) = (NODES.map(|_| LoopDisk::of_size("1G")), NODES.map(|id| address(id) + ":9093"));
        let nodes = NODES.into_iter().zip(&disks).map(|(id, disk)| {
            let own = address(id);
            let listeners = format!("listeners=PLAINTEXT://{own}:9092,CONTROLLER://{own}:9093");
            let base = [format!("node.id={id}"), listeners, voters_setting(&voters)].join("\n");
            let mut node = Broker::with_properties(Product::Ottla, format!("{own}:9092"), &base, settings);
            node.namespace = Some(format!("/run/netns/{id}"));
            disk.hold(&mut node, "data");
            node
        });
        let cluster = Cluster { nodes: nodes.collect(), voters: voters.into() }.started();
        Site { cluster, disks, cuts: BTreeSet::new(), filled: BTreeSet::new(), diary: File::create(diary).unwrap() }
    }

    pub fn note(&mut self, text: &str) {
        writeln!(self.diary, "{} {text}", humantime::format_rfc3339_millis(std::time::SystemTime::now())).unwrap();
    }

    /// No fault here damages what is synced.
    fn note_output(&mut self, id: i32) {
        let output = self.cluster[id].log();
        self.note(&format!("node {id} has written:\n{output}"));
        assert!(!output.contains("panicked") && !output.contains("is damaged"), "node {id} has failed");
    }

    /// Notes the nodes that have exited by themselves. Only a full disk is a reason for that.
    pub fn reap(&mut self) {
        for id in NODES {
            if let Some(status) = self.cluster[id].exit_status() {
                self.note_output(id);
                assert!(self.filled.contains(&id), "node {id} has ended with {status}");
            }
        }
    }

    pub fn start(&mut self, id: i32) {
        let node = &mut self.cluster[id];
        if !node.has_process() {
            node.spawn(node.command());
        }
    }

    pub fn kill(&mut self, id: i32) {
        if self.cluster[id].has_process() {
            self.cluster[id].kill();
            self.note_output(id);
        }
    }

    pub fn terminate(&mut self, id: i32) {
        if self.cluster[id].is_running() {
            kill_process(Pid::from_raw(self.cluster[id].pid() as i32).unwrap(), Signal::TERM).unwrap();
            eventually("it has stopped", || self.cluster[id].exit_status());
            self.note_output(id);
        }
    }

    pub fn freeze(&mut self, id: i32) {
        if self.cluster[id].is_running() {
            self.cluster[id].freeze();
        }
    }

    pub fn cut_power(&mut self, ids: &[i32]) {
        ids.iter().for_each(|id| self.freeze(*id));
        for &id in ids {
            self.disks[id as usize - 1].stop();
            self.kill(id);
            self.disks[id as usize - 1].remount();
        }
    }

    /// The packets go to a hardware address that nobody has.
    pub fn cut(&mut self, from: i32, to: i32) {
        if from != to && self.cuts.insert((from, to)) {
            ip(from, &format!("neighbour replace {} dev net lladdr 02:00:00:00:00:00 nud permanent", address(to)));
        }
    }

    pub fn fill(&mut self, id: i32) {
        self.filled.insert(id);
        let Ok(file) = File::create(self.cluster[id].data.with_file_name("filler")) else { return };
        let mut size = 0;
        for step in [64 << 20, 1 << 20, 4096] {
            while fallocate(&file, FallocateFlags::empty(), size, step).is_ok() {
                size += step;
            }
        }
    }

    /// No promise covers the loss of a disk while another copy is missing.
    pub fn wipe(&mut self, id: i32) {
        self.settle();
        self.kill(id);
        fs::remove_dir_all(&self.cluster[id].data).unwrap();
        rustix::fs::syncfs(File::open(self.cluster[id].data.parent().unwrap()).unwrap()).unwrap();
        self.start(id);
    }

    /// Undoes every fault, and starts every node.
    pub fn heal(&mut self) {
        for (from, to) in std::mem::take(&mut self.cuts) {
            ip(from, &format!("neighbour delete {} dev net", address(to)));
        }
        for id in NODES {
            let _ = fs::remove_file(self.cluster[id].data.with_file_name("filler"));
            if self.cluster[id].has_process() {
                self.cluster[id].thaw();
            }
            // One that began on a full disk has no reserve. It may be about to give up.
            let output = self.cluster[id].log();
            if self.filled.contains(&id) && (output.contains("takes no more writes") || !output.contains("is ready")) {
                self.kill(id);
            }
        }
        self.reap();
        self.filled.clear();
        NODES.into_iter().for_each(|id| self.start(id));
    }

    /// Heals, and waits until every node votes and every replica is in sync.
    pub fn settle(&mut self) {
        self.heal();
        self.cluster.restart_all();
        eventually("every node votes", || (self.cluster.quorum().1 == NODES).then_some(()));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for id in NODES {
            self.note(&format!("node {id} has written:\n{}", self.cluster[id].log()));
        }
    }
}
