//! Faults under librdkafka clients: nothing acknowledged is lost or duplicated, and the replicas end up the same.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

use super::links::{Cut, Links};
use crate::crashes::LoopDisk;
use crate::load::{Load, PARTITIONS, SETTINGS, TOPIC, value};
use crate::support::cluster::{Cluster, ids};
use crate::support::eventually;
use crate::support::process::Product;

const GROUP: &str = "readers";

/// A client that gives up on a silent broker sooner than it would by default.
fn client(cluster: &Cluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("reconnect.backoff.max.ms", "200")
        .set("socket.timeout.ms", "4000");
    config.set("topic.metadata.refresh.interval.ms", "1000").set("metadata.max.age.ms", "600000");
    config
}

/// Sets a flag when its scope ends, even by a panic.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `faults` under a producer and a consumer group.
fn survive(mut cluster: Cluster, faults: impl FnOnce(&mut Cluster, &Load)) {
    cluster.create_topic(TOPIC, PARTITIONS as i32, &[]);
    let mut config = client(&cluster);
    config
        .set("group.id", GROUP)
        .set("auto.offset.reset", "earliest")
        .set("auto.commit.interval.ms", "100")
        .set("check.crcs", "true");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    let load = Load::start(client(&cluster).set("request.timeout.ms", "3000").clone(), Duration::from_millis(2));
    let (consumed, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _finish = Finish(&is_over);
        scope.spawn(|| {
            let mut next = [0; PARTITIONS as usize];
            while !is_over.load(SeqCst) {
                let Some(Ok(message)) = consumer.poll(Duration::from_millis(20)) else { continue };
                let (offset, next) = (message.offset(), &mut next[message.partition() as usize]);
                assert!(
                    offset <= *next
                        && message.payload() == Some(&value(offset * PARTITIONS + i64::from(message.partition())))
                );
                consumed.fetch_add((offset == *next).into(), SeqCst);
                *next = (*next).max(offset + 1);
            }
        });
        load.advance(200);
        eventually("the group reads", || (consumed.load(SeqCst) > 0).then_some(()));
        faults(&mut cluster, &load);
        cluster.restart_all();
        load.advance(200);
        let sent = load.check(|partition| cluster.values(TOPIC, partition));
        eventually("the group has read it all", || (consumed.load(SeqCst) == sent).then_some(()));
        println!("{sent} records survived");
    });
    drop(consumer);
    cluster.settle();
    cluster.compare_replicas(TOPIC);
    cluster.compare_replicas("__consumer_offsets");
    assert!(cluster[1].files("load-0", "log").len() > 1, "the load crossed a segment roll");
}

/// A leader that is not the controller, the controller, and the group's coordinator.
const VICTIMS: [fn(&Cluster) -> i32; 3] = [
    |cluster| {
        eventually("another node leads", || {
            cluster.partitions(TOPIC).iter().map(|it| it.leader_id.0).find(|id| *id != cluster.quorum().0)
        })
    },
    |cluster| cluster.quorum().0,
    |cluster| cluster.coordinator(GROUP),
];

#[test]
fn killing_the_leader_the_controller_or_the_coordinator() {
    survive(Cluster::start(3, &SETTINGS), |cluster, load| {
        for victim in VICTIMS {
            let id = victim(cluster);
            cluster[id].kill();
            load.advance(300);
            cluster.restart_all();
        }
    });
}

#[test]
fn freezing_the_leader_the_controller_or_the_coordinator() {
    survive(Cluster::start(3, &SETTINGS), |cluster, load| {
        for victim in VICTIMS {
            let id = victim(cluster);
            cluster[id].freeze();
            load.advance(300);
            cluster[id].thaw();
            cluster.settle();
        }
    });
}

/// Cuts the links of a leader, then of the controller. Clients still reach it.
fn cutting_off(cuts: fn(i32, i32) -> Vec<Cut>) {
    let (cluster, links) = Links::cluster(&SETTINGS);
    survive(cluster, |cluster, load| {
        for victim in &VICTIMS[..2] {
            let id = victim(cluster);
            links.set(cluster.ids().filter(|other| *other != id).flat_map(|other| cuts(id, other)));
            let request = crate::support::wire::metadata_request(&[TOPIC], false);
            cluster.ask("it has left the ISRs", &request, 12, |it| {
                it.topics[0].partitions.iter().all(|it| !ids(&it.isr_nodes).contains(&id)).then_some(())
            });
            load.advance(300);
            links.set([]);
            cluster.settle();
        }
    });
}

#[test]
fn cutting_a_node_off_in_both_directions() {
    cutting_off(|node, other| vec![Cut::Packets(node, other), Cut::Packets(other, node)]);
}

#[test]
fn cutting_off_what_a_node_sends() {
    cutting_off(|node, other| vec![Cut::Packets(node, other)]);
}

#[test]
fn cutting_off_the_connections_to_a_node() {
    cutting_off(|node, other| vec![Cut::Connections(other, node)]);
}

#[test]
fn wiping_each_disk_in_turn() {
    survive(Cluster::start(3, &SETTINGS), |cluster, load| {
        for id in cluster.ids() {
            cluster[id].kill();
            std::fs::remove_dir_all(&cluster[id].data).unwrap();
            cluster.restart_all();
            assert_eq!(cluster.quorum().1, [1, 2, 3]);
            load.advance(100);
        }
    });
}

#[test]
fn a_rolling_restart() {
    survive(Cluster::start(3, &SETTINGS), |cluster, load| {
        for id in cluster.ids() {
            cluster[id].stop();
            load.advance(100);
            cluster.restart_all();
        }
    });
}

#[test]
fn killing_all_nodes_at_once() {
    survive(Cluster::start(3, &SETTINGS), |cluster, load| {
        for _ in 0..3 {
            cluster.nodes.iter_mut().for_each(|node| node.kill());
            cluster.restart_all();
            load.advance(200);
        }
    });
}

#[test]
#[ignore = "needs root on Linux: make test-power-cut"]
fn a_power_cut_of_all_nodes_at_once() {
    let (disk, mut cluster) = (LoopDisk::new(), Cluster::prepare(Product::Ottla, 3, &SETTINGS));
    cluster.ids().for_each(|id| disk.hold(&mut cluster[id], &format!("node{id}")));
    survive(cluster.started(), |cluster, load| {
        for round in 0..8 {
            disk.cut_power(&mut cluster.nodes);
            cluster.restart_all();
            load.advance(150 + 40 * round);
        }
    });
}
