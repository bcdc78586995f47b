//! Single faults, with default settings, and how long each holds writes up.

use std::time::Duration;

use kafka_protocol::ResponseError;

use super::clients::TOPIC;
use super::load::batch;
use super::network::{Cut, Host};
use super::requests::{BY_NAME, metadata_request, new_topic, produce_request};
use super::world::World;
use crate::seeds::each_seed;

fn leaders(world: &mut World) -> Vec<(i32, i32)> {
    let partitions = world.ask("the leaders are known", |mut client| async move { client.partitions(TOPIC).await });
    partitions.iter().map(|it| (it.leader_id.0, it.leader_epoch)).collect()
}

fn controller(world: &mut World) -> (Host, i32) {
    let (host, term, _) = world.ask("the controller is known", |mut client| async move { client.controller().await });
    (host, term)
}

/// Three idle nodes, and the partition's leader.
fn with_one_partition() -> (World, Host) {
    let mut world = World::new(1, 3, &[]);
    world.settle();
    world.ask("there is a topic", |mut client| async move { client.create_topic(new_topic(TOPIC, 1, &[])).await });
    world.settle();
    let leader = leaders(&mut world)[0].0 as Host;
    (world, leader)
}

/// Does `fault` to the controller and then to another node, each of which leads a partition.
fn pauses_at_most(limit: Duration, fault: impl Fn(&mut World, Host)) {
    let mut world = World::new(1, 3, &[]);
    let load = world.start_load();
    for step in [0, 1] {
        let host = (controller(&mut world).0 + step - 1) % 3 + 1;
        assert!(leaders(&mut world).iter().any(|(leader, _)| *leader == host as i32));
        fault(&mut world, host);
        world.run_for(limit);
        let pause = load.make_progress(&mut world);
        assert!(pause <= limit, "writes paused for {pause:?} after step {step}");

        world.settle();
        world.run_for(Duration::from_secs(7));
        let pause = load.make_progress(&mut world);
        assert!(pause <= Duration::from_millis(500), "writes paused for {pause:?} when the node came back");
    }
    load.check(&mut world);
}

#[test]
fn a_killed_node_is_replaced_within_a_second() {
    pauses_at_most(Duration::from_secs(1), World::kill);
}

#[test]
fn a_frozen_node_is_replaced_within_four_seconds() {
    pauses_at_most(Duration::from_secs(4), World::freeze);
}

#[test]
fn a_stopping_node_hands_over_within_half_a_second() {
    pauses_at_most(Duration::from_millis(500), World::terminate);
}

#[test]
fn a_node_that_is_cut_off_in_any_direction_is_replaced() {
    let cuts: [fn(Host, Host) -> Cut; 4] =
        [Cut::Packets, Cut::Connections, |a, b| Cut::Packets(b, a), |a, b| Cut::Connections(b, a)];
    for cut in cuts {
        pauses_at_most(Duration::from_secs(4), |world, host| world.isolate(host, |a, b| vec![cut(a, b)]));
    }
}

#[test]
fn slow_disks_cause_no_election() {
    let mut world = World::new(2, 3, &[]);
    let load = world.start_load();
    let before = (controller(&mut world), leaders(&mut world));
    world.hosts().for_each(|host| world.machine(host).disk_delay = Duration::from_secs(5));
    for number in 0..10 {
        let (request, mut client) = (metadata_request(&[&format!("new-{number}")], true), world.client());
        world.spawn(async move { client.call(1, &request, 12).await });
        world.run_for(Duration::from_secs(3));
    }
    world.settle();
    assert_eq!((controller(&mut world), leaders(&mut world)), before);
    load.check(&mut world);
}

#[test]
fn a_cluster_that_stood_still_goes_on_without_an_election() {
    let mut world = World::new(3, 3, &[]);
    let load = world.start_load();
    let before = (controller(&mut world), leaders(&mut world));
    world.hosts().for_each(|host| world.freeze(host));
    world.run_for(Duration::from_secs(10));
    world.settle();
    assert_eq!((controller(&mut world), leaders(&mut world)), before);
    load.check(&mut world);
}

#[test]
fn after_a_power_cut_two_of_three_are_enough() {
    for missing in 1..=3 {
        let mut world = World::new(missing as u64, 3, &[]);
        let load = world.start_load();
        world.hosts().for_each(|host| world.cut_power(host));
        world.isolate(missing, |a, b| vec![Cut::Packets(a, b), Cut::Packets(b, a)]);
        world.hosts().filter(|host| *host != missing).for_each(|host| world.start(host));
        load.make_progress(&mut world);
        load.check(&mut world);
    }
}

#[test]
fn a_disk_that_is_empty_or_older_does_not_help_a_stale_node_to_take_over() {
    for is_wiped in [true, false] {
        let mut world = World::new(4, 3, &[]);
        let load = world.start_load();
        let older = world.machine(2).disk.after_kill();
        world.kill(2);
        world.settle();
        world.kill(3);
        load.make_progress(&mut world);

        // Only node 1 has the latest records now, and the other two would be a majority.
        world.kill(1);
        world.kill(2);
        world.machine(2).disk = if is_wiped { Default::default() } else { older };
        world.run_for(Duration::from_secs(1));
        let acknowledged = || load.shared.lock().partitions.iter().map(|it| it.acknowledged.len()).sum::<usize>();
        let before = acknowledged();
        [2, 3].into_iter().for_each(|host| world.start(host));
        world.run_for(Duration::from_secs(20));
        assert_eq!(acknowledged(), before);
        load.check(&mut world);
    }
}

#[test]
fn a_node_that_was_away_for_long_catches_up_from_a_snapshot() {
    let mut world = World::new(5, 3, &[]);
    let load = world.start_load();
    world.kill(3);
    let has_all = |names: Vec<String>, host: Host, create: bool| {
        move |mut client: super::clients::Client| async move {
            for name in names {
                let request = metadata_request(&[&name], create);
                while client.call(host, &request, 12).await.is_none_or(|it| it.topics[0].error_code != 0) {}
            }
        }
    };
    let names: Vec<String> = (0..300).map(|number| format!("t{number}")).collect();
    world.ask("the topics exist", has_all(names.clone(), 1, true));
    let log = crate::disk::Disk::read(&world.machine(1).disk, "/data/ottla.metadata.log".as_ref()).unwrap().unwrap();
    assert!(memchr::memmem::find(&log, TOPIC.as_bytes()).is_none(), "the log was purged");
    world.settle();
    world.ask("node 3 has the topics", has_all(names, 3, false));
    load.check(&mut world);
}

#[test]
fn a_voter_with_a_new_disk_keeps_its_vote_when_its_requests_arrive_twice() {
    each_seed(0..6, |seed| {
        let mut world = World::new(seed, 3, &[]);
        world.settle();
        world.wires.lock().repeat_rate = 500;
        world.kill(3);
        world.machine(3).disk = Default::default();
        world.start(3);
        world.run_for(Duration::from_secs(4));
        let voters = world.ask("the voters are known", |mut client| async move { client.controller().await.2 });
        assert_eq!(voters, [1, 2, 3]);
    });
}

#[test]
fn the_followers_of_an_idle_partition_stay_in_sync_when_their_fetches_arrive_twice() {
    let mut world = World::new(1, 3, &["replica.lag.time.max.ms=2000"]);
    world.settle();
    world.wires.lock().repeat_rate = 1000;
    let topic = new_topic(TOPIC, 1, &[("min.insync.replicas", "1")]);
    world.ask("there is a topic", |mut client| async move { client.create_topic(topic).await });
    world.run_for(Duration::from_millis(50));
    world.wires.lock().repeat_rate = 0;
    world
        .ask("a record is written", |mut client| async move { client.produce(&mut 1, 0, batch("x".into()), -1).await });
    world.run_for(Duration::from_secs(7));
    let partitions = world.ask("the ISR is known", |mut client| async move { client.partitions(TOPIC).await });
    assert_eq!(partitions[0].isr_nodes.len(), 3);
}

#[test]
fn a_lone_leader_hangs_up_on_its_clients_at_once_only_if_others_may_have_replaced_it() {
    // The others fall silent, refuse connections after a silence as behind a firewall, or end.
    for (fall_silent, refuse, patience) in [(true, false, 0), (true, true, 0), (false, true, 30)] {
        let (mut world, leader) = with_one_partition();
        for (happens, fault) in [(fall_silent, World::freeze as fn(&mut World, Host)), (refuse, World::kill)] {
            world.hosts().filter(|host| happens && *host != leader).for_each(|host| fault(&mut world, host));
            world.run_for(Duration::from_secs(4));
        }
        let answers = world.ask("the leader is asked", |mut client| async move {
            let request = produce_request(TOPIC, [(0, batch("x".into()))]);
            let produced = client.call(leader, &request, BY_NAME).await.unwrap();
            let mut seconds = 0;
            while client.call(leader, &metadata_request(&[TOPIC], false), 12).await.is_some() {
                tokio::time::sleep(Duration::from_secs(5)).await;
                seconds += 5;
            }
            (produced.responses[0].partition_responses[0].error_code, seconds)
        });
        assert_eq!(answers, (ResponseError::NotLeaderOrFollower.code(), patience));
    }
}

#[test]
fn a_lone_leader_is_as_patient_with_a_client_in_a_second_outage() {
    let (mut world, leader) = with_one_partition();
    let mut client = world.client();
    for _ in 0..2 {
        world.hosts().filter(|host| *host != leader).for_each(|host| world.kill(host));
        world.run_for(Duration::from_secs(4));
        let asking = world.spawn(async move {
            let produced = client.call(leader, &produce_request(TOPIC, [(0, batch("x".into()))]), BY_NAME).await;
            let code = produced.unwrap().responses[0].partition_responses[0].error_code;
            assert_eq!(code, ResponseError::NotLeaderOrFollower.code());
            client.call(leader, &metadata_request(&[TOPIC], false), 12).await.map(|_| client)
        });
        client = world.finish("the leader is asked", asking).expect("it has hung up");
        world.settle();
        world.run_for(Duration::from_secs(30));
    }
}

#[test]
fn clients_are_told_of_some_broker_even_while_all_are_fenced() {
    let mut world = World::new(1, 3, &[]);
    world.settle();
    world.isolate(1, |a, b| vec![Cut::Packets(a, b), Cut::Packets(b, a)]);
    world.run_for(Duration::from_secs(4));
    world.terminate(3);
    world.run_for(Duration::from_secs(1));
    // The last broker is fenced when it registers again.
    world.kill(2);
    world.heal();
    let answer = world.ask("no broker is active", |mut client| async move {
        loop {
            match client.call(1, &metadata_request(&[], false), 12).await {
                Some(answer) if answer.controller_id == -1 => return answer,
                _ => {}
            }
        }
    });
    assert_eq!(answer.brokers.len(), 3);
}
