//! Random faults, one on top of the other, under load.

use std::time::Duration;

use super::clients::{PARTITIONS, TOPIC, TOPICS};
use super::network::Cut;
use super::requests::reassign_request;
use super::world::World;
use crate::disk::MemoryDisk;
use crate::seeds::each_seed;

/// Returns a digest of every message that was delivered.
fn run(seed: u64) -> u64 {
    let settings =
        ["replica.lag.time.max.ms=3000", "leader.imbalance.check.interval.seconds=1", "log.journal.bytes=65536"];
    let mut world = World::new(seed, 4, &settings);
    world.wires.lock().worst_delay = [0, 10, 100][fastrand::usize(..3)];
    let (load, mut backups) = (world.start_load(), vec![MemoryDisk::default(); 5]);
    for _ in 0..20 {
        let (host, other, fault) = (fastrand::usize(world.hosts()), fastrand::usize(world.hosts()), fastrand::u8(..24));
        tracing::info!("at {:?}: fault {fault} on {host} and {other}", world.now);
        match fault {
            0 => world.kill(host),
            1 => world.cut_power(host),
            2 => world.hosts().for_each(|host| world.cut_power(host)),
            3 => world.terminate(host),
            4 => world.freeze(host),
            5 => world.isolate(host, |a, b| vec![Cut::Packets(a, b), Cut::Packets(b, a)]),
            6 => world.isolate(host, |a, b| vec![Cut::Connections(a, b)]),
            7 => world.isolate(host, |a, b| vec![Cut::Connections(b, a)]),
            8 => _ = world.wires.lock().cuts.insert(Cut::Packets(host, other)),
            9 => world.machine(host).disk_delay = Duration::from_millis(fastrand::u64(..400)),
            10 => {
                world.machine(host).disk.fail_after(fastrand::u64(..200));
                world.machine(host).may_fail = true;
            }
            11 | 12 => {
                let replicas: Vec<i32> =
                    (0..4).map(|step| (other + step) % 4 + 1).filter(|id| *id != host).map(|id| id as i32).collect();
                let (request, mut client) = (
                    reassign_request(TOPIC, fastrand::i32(0..PARTITIONS), (fastrand::u8(..4) > 0).then_some(&replicas)),
                    world.client(),
                );
                world.spawn(async move { client.call(host, &request, 1).await });
            }
            // No promise covers the loss of a disk while another copy is missing.
            13 | 14 => {
                world.settle(TOPICS);
                world.kill(host);
                world.machine(host).disk = if fault == 13 { MemoryDisk::default() } else { backups[host].after_kill() };
                world.run_for(Duration::from_millis(fastrand::u64(..100)));
                world.start(host);
            }
            15 | 16 => {
                world.kill(host);
                backups[host] = world.machine(host).disk.after_power_cut(seed);
                world.start(host);
                world.settle(TOPICS);
            }
            17..20 => world.hosts().for_each(|host| world.start(host)),
            _ => world.heal(),
        }
        let longest = [30, 600, 4000][fastrand::usize(..3)];
        world.run_for(Duration::from_millis(fastrand::u64(..longest)));
    }
    load.check(&mut world);
    world.wires.lock().trace()
}

#[test]
fn no_faults_lose_or_repeat_what_was_acknowledged() {
    if std::env::var_os("OTTLA_LOG").is_some() {
        use tracing_subscriber::prelude::*;
        let filter: tracing_subscriber::filter::Targets = std::env::var("OTTLA_LOG").unwrap().parse().unwrap();
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().without_time().with_ansi(false))
            .with(filter)
            .init();
    }
    each_seed(0..40, |seed| _ = run(seed));
}

#[test]
#[cfg(tokio_unstable)]
fn a_seed_replays_exactly() {
    each_seed(1000..1001, |seed| assert_eq!(run(seed), run(seed)));
}
