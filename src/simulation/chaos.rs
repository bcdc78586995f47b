//! Random faults, one on top of the other, under load.

use std::time::Duration;

use super::churn::{Churn, SESSION_SETTING};
use super::clients::{PARTITIONS, TOPIC};
use super::network::Cut;
use super::requests::reassign_request;
use super::topics::TopicChurn;
use super::transactions::{self, Transactions};
use super::world::World;
use crate::disk::MemoryDisk;
use crate::seeds::each_seed;
use crate::types::COORDINATOR_TOPICS;

/// Returns a digest of every message that was delivered.
fn run(seed: u64) -> u64 {
    let settings = [
        "replica.lag.time.max.ms=3000",
        "leader.imbalance.check.interval.seconds=1",
        "log.journal.bytes=65536",
        SESSION_SETTING,
    ];
    let mut world = World::new(seed, 4, &settings);
    world.wires.lock().worst_delay = [0, 10, 100][fastrand::usize(..3)];
    let (load, mut backups) = (world.start_load(), vec![MemoryDisk::default(); 5]);
    // Each run leaves some loads out, so that none hides what another would show.
    let transactions = (fastrand::u8(..3) > 0).then(|| Transactions::start(&mut world));
    let mut churn = fastrand::bool().then(|| Churn::start(&mut world, [0, 3, 10][fastrand::usize(..3)]));
    let topics = (fastrand::u8(..4) == 0).then(|| TopicChurn::start(&mut world));
    for _ in 0..20 {
        churn.iter_mut().for_each(|churn| churn.change(&world));
        let (host, other, fault) = (fastrand::usize(world.hosts()), fastrand::usize(world.hosts()), fastrand::u8(..30));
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
                let topic =
                    [TOPIC, transactions::TOPIC, COORDINATOR_TOPICS[0], COORDINATOR_TOPICS[1]][fastrand::usize(..4)];
                let (request, mut client) = (
                    reassign_request(topic, fastrand::i32(0..PARTITIONS), (fastrand::u8(..4) > 0).then_some(&replicas)),
                    world.client(),
                );
                world.spawn(async move { client.call(host, &request, 1).await });
            }
            // No promise covers the loss of a disk while another copy is missing.
            13 | 14 => {
                world.settle();
                world.kill(host);
                world.machine(host).disk = if fault == 13 { MemoryDisk::default() } else { backups[host].after_kill() };
                world.run_for(Duration::from_millis(fastrand::u64(..100)));
                world.start(host);
            }
            15 | 16 => {
                world.kill(host);
                backups[host] = world.machine(host).disk.after_power_cut(seed);
                world.start(host);
                world.settle();
            }
            17 => world.wires.lock().reset(fastrand::usize(0..=host)),
            18 | 19 => world.wires.lock().repeat_rate = [10, 100][fastrand::usize(..2)],
            20 => world.machine(host).clock_error_ms = fastrand::i64(-600_000..600_000),
            21..24 => world.hosts().for_each(|host| world.start(host)),
            // Nor does one cover damage then.
            24 | 25 => {
                world.settle();
                world.kill(host);
                world.damage(host, &format!("{TOPIC}-{}", fastrand::i32(0..PARTITIONS)));
                world.start(host);
            }
            _ => world.heal(),
        }
        let longest = [30, 600, 4000][fastrand::usize(..3)];
        world.run_for(Duration::from_millis(fastrand::u64(..longest)));
    }
    world.settle();
    topics.into_iter().for_each(|it| it.check(&mut world));
    transactions.into_iter().for_each(|it| it.check(&mut world));
    churn.into_iter().for_each(|it| it.check(&mut world));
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
    each_seed(0..4, |seed| _ = run(seed));
}

#[test]
#[cfg(tokio_unstable)]
fn a_seed_replays_exactly() {
    each_seed(1000..1001, |seed| assert_eq!(run(seed), run(seed)));
}
