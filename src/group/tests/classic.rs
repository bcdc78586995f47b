//! The classic protocol.

use super::*;

#[test]
fn a_silent_member_expires_and_the_rest_rebalance() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    sim.pass(SESSION - 1);
    assert_eq!(sim.heartbeat(&b), Ok(()));
    sim.pass(1);
    assert_eq!(sim.heartbeat(&a), Err(GroupError::UnknownMember));
    assert_eq!(sim.heartbeat(&b), Err(GroupError::RebalanceInProgress));
    let waiter = sim.rejoin(&b);
    assert_eq!((sim.joined(waiter).generation, sim.joined(waiter).leader), (2, b.member_id));
    sim.pass(SESSION);
    assert_eq!(sim.state(), (State::Empty, 0));
}

#[test]
fn a_member_of_a_large_group_expires_on_time() {
    let (mut sim, members) = Sim::stable(["c"; 40]);
    sim.pass(SESSION - 1);
    members[1..].iter().for_each(|member| assert_eq!(sim.heartbeat(member), Ok(())));
    assert_eq!(sim.state(), (State::Stable, 40));
    sim.pass(1);
    assert_eq!(sim.state(), (State::PreparingRebalance, 39));
}

#[test]
fn a_protocol_is_open_again_once_the_member_that_lacked_it_has_left() {
    let mut sim = Sim::new(1, 100);
    let waiters = [&["range", "sticky", "sticky"][..], &["range"]].map(|offers| sim.join(request("c", "", offers)));
    sim.pass(1);
    let early = sim.join(request("d", "", &["sticky"]));
    assert_eq!(sim.refusal(early), GroupError::InconsistentProtocol);
    sim.leave(&sim.joined(waiters[1]).member_id, None);
    let late = sim.join(request("d", "", &["sticky"]));
    sim.join(request("c", &sim.joined(waiters[0]).member_id, &["range", "sticky"]));
    assert_eq!(sim.joined(late).protocol, "sticky");
}

#[test]
fn a_parked_member_outlives_its_session_and_one_that_never_rejoins_is_dropped() {
    let (mut sim, [a]) = Sim::stable(["a"]);
    let b = sim.join(request("b", "", &["range"]));
    for _ in 0..REBALANCE {
        assert_eq!((sim.heartbeat(&a), sim.replies.get(&b)), (Err(GroupError::RebalanceInProgress), None));
        sim.pass(1);
    }
    assert_eq!(sim.joined(b).members.len(), 1);
    assert_eq!(sim.heartbeat(&a), Err(GroupError::UnknownMember));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    let waiters = [sim.rejoin(&a), sim.rejoin(&b)];
    let [a, b] = waiters.map(|waiter| sim.joined(waiter));
    let waiting = sim.sync(&b);
    for _ in 0..REBALANCE {
        assert_eq!(sim.heartbeat(&a), Ok(()));
        sim.pass(1);
    }
    assert_eq!((sim.refusal(waiting), sim.state()), (GroupError::RebalanceInProgress, (State::PreparingRebalance, 1)));
}

#[test]
fn a_follower_that_rejoins_unchanged_causes_no_rebalance() {
    let (mut sim, [a, b]) = Sim::stable(["a", "b"]);
    let waiter = sim.rejoin(&b);
    assert_eq!((sim.joined(waiter), sim.heartbeat(&a)), (b, Ok(())));
}

#[test]
fn an_id_that_is_never_used_lapses_with_its_group() {
    let mut sim = Sim::new(0, 1);
    let first = sim.join(Join { two_step: true, ..request("a", "", &["range"]) });
    let GroupError::MemberIdRequired(id) = sim.refusal(first) else { panic!() };
    let second = sim.join(request("b", "", &["range"]));
    assert_eq!(sim.refusal(second), GroupError::GroupFull);
    sim.pass(SESSION);
    assert_eq!(sim.groups.list().count(), 0);
    let late = sim.join(request("a", &id, &["range"]));
    assert_eq!(sim.refusal(late), GroupError::UnknownMember);
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let mut sim = Sim::new(3, 100);
    let offers: [&[&str]; 4] = [&["own", "range", "sticky"], &["sticky", "range"], &["sticky", "range"], &["other"]];
    let [a, _, _, stranger] = offers.map(|protocols| {
        sim.pass(2);
        sim.join(request("c", "", protocols))
    });
    assert_eq!((sim.refusal(stranger), sim.replies.get(&a)), (GroupError::InconsistentProtocol, None));
    sim.pass(1);
    assert_eq!((sim.joined(a).protocol.as_str(), sim.joined(a).members.len()), ("sticky", 3));
}

#[test]
fn a_static_member_returns_to_its_assignment_and_fences_its_predecessor() {
    let (mut sim, [old, b]) = Sim::stable(["static1", "b"]);
    let waiter = sim.join(request("static1", "", &["range"]));
    let new = sim.joined(waiter);
    assert!(new.skip_assignment && new.leader == new.member_id && new.generation == old.generation);
    sim.restart();
    assert_eq!(sim.sync_now(&new), old.member_id);
    assert_eq!((sim.heartbeat(&old), sim.heartbeat(&b)), (Err(GroupError::FencedInstance), Ok(())));
}

#[test]
fn commits_are_fenced_by_member_generation_and_state() {
    let (mut sim, [a]) = Sim::stable(["a"]);
    assert_eq!(sim.commit(OUTSIDER, 1), Err(GroupError::UnknownMember));
    sim.join(request("b", "", &["range"]));
    assert_eq!(sim.commit(caller(&a), 2), Ok(()));
    let waiter = sim.rejoin(&a);
    assert_eq!(sim.commit(caller(&a), 3), Err(GroupError::IllegalGeneration));
    assert_eq!(sim.commit(caller(&sim.joined(waiter)), 4), Err(GroupError::RebalanceInProgress));
    assert_eq!(sim.offset(), Some(2));
    sim.pass(SESSION);
    assert_eq!(sim.commit(OUTSIDER, 5), Ok(()));
}

#[test]
fn replay_restores_members_and_offsets_with_fresh_sessions() {
    let (mut sim, [a, _]) = Sim::stable(["a", "static1"]);
    sim.commit(caller(&a), 7).unwrap();
    let view = |sim: &Sim| {
        (sim.groups.describe("g"), sim.groups.offsets("g", None).unwrap().unwrap().get("t", TOPIC, 0).cloned())
    };
    let before = view(&sim);
    sim.pass(SESSION - 1);
    sim.restart();
    sim.pass(SESSION - 1);
    assert_eq!(view(&sim), before);
    sim.pass(1);
    assert_eq!(sim.state(), (State::Empty, 0));
}

#[test]
fn a_groups_record_stays_bounded() {
    let (mut sim, [a]) = Sim::stable(["a"]);
    let huge = vec![0; 17 << 20];
    let protocols = vec![Protocol { name: "range".to_owned(), metadata: huge.clone().into() }];
    let join = sim.join(Join { protocols, ..request("b", "", &[]) });
    let sync =
        Sync { caller: caller(&a), protocol_type: None, protocol: None, assignments: vec![(&a.member_id, &huge)] };
    sim.step(|groups, step, waiter| groups.sync("g", sync, waiter, step));
    assert_eq!([sim.refusal(join), sim.refusal(Waiter(sim.requests))], [GroupError::GroupFull, GroupError::GroupFull]);
}

#[test]
fn under_random_churn_every_request_is_answered_once_and_the_group_empties() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut sim, mut waiters) = (Sim::new(seed % 2, 4), Vec::new());
        for _ in 0..100 {
            let known = waiters.iter().rev().filter(|waiter| matches!(sim.replies.get(waiter), Some(Reply::Joined(_))));
            let member = known.take(4).nth(rng.usize(..3)).map(|waiter| sim.joined(*waiter));
            match (rng.u32(..8), member) {
                (0 | 1, Some(member)) => waiters.push(sim.rejoin(&member)),
                (2 | 3, Some(member)) => waiters.push(sim.sync(&member)),
                (4, Some(member)) => sim.leave(&member.member_id, None),
                (5, Some(member)) => drop(sim.heartbeat(&member)),
                (6, _) => sim.pass(rng.u64(..12)),
                _ => waiters.push(sim.join(request(["a", "static1", "static2"][rng.usize(..3)], "", &["range"]))),
            }
        }
        sim.pass(5 * REBALANCE);
        assert!(waiters.iter().all(|waiter| sim.replies.contains_key(waiter)), "seed {seed}");
        assert_eq!(sim.state(), (State::Empty, 0), "seed {seed}");
        sim.restart();
        assert_eq!(sim.state(), (State::Empty, 0), "seed {seed}");
    }
}

#[test]
fn a_static_member_that_returns_with_other_topics_causes_a_rebalance() {
    let mut sim = Sim::with(&[]);
    let first = sim.join_now(subscribing("static1", "", &["t"], &[]));
    sim.share(&first, &[&[0, 1, 2, 3]]);
    assert_eq!(sim.join_now(subscribing("static1", "", &["t"], &[])).generation, 1);
    let changed = sim.join_now(subscribing("static1", "", &["t", "u"], &[]));
    sim.share(&changed, &[&[0, 1, 2, 3]]);
    let Rebalance { generation, causes, moved_partitions, .. } = sim.last_rebalance();
    assert_eq!(
        (*generation, &causes[..], *moved_partitions),
        (2, &[cause("static1", Event::ChangedSubscription)][..], 0)
    );
}

#[test]
fn the_history_tells_why_how_long_who_was_late_and_what_moved() {
    let mut sim = Sim::with(&[]);
    let a = sim.join_now(subscribing("static1", "", &["t"], &[]));
    sim.share(&a, &[&[0, 1, 2, 3]]);
    sim.restart();
    sim.pass(3);
    let b = sim.join(Join { reason: Some("new\nline".to_owned()), ..subscribing("static2", "", &["t"], &[]) });
    sim.pass(2);
    let a = sim.join_now(subscribing("static1", &a.member_id, &["t"], &[0, 1, 2, 3]));
    sim.pass(1);
    sim.share(&a, &[&[0, 1], &[]]);
    assert_eq!(
        (sim.last_rebalance().started, sim.last_rebalance().to_string().as_str()),
        (
            Timestamp(3000),
            r#"rebalanced to generation 2 with 2 member(s) in 3000 ms: "static2" joined ("new\nline"); waited 2000 ms for "static1"; moved 2 partition(s): "t" [2 3] from "static1""#
        )
    );

    let (a, b) = (sim.join(subscribing("static1", &a.member_id, &["t"], &[0, 1])), sim.joined(b));
    let b = sim.join_now(subscribing("static2", &b.member_id, &["t"], &[]));
    sim.share(&sim.joined(a), &[&[0, 1, 4], &[2, 3]]);
    let line = sim.last_rebalance().to_string();
    assert!(line.contains(r#""static1" rejoined, topic "t" grew from 4 to 5 partitions;"#), "{line}");
    assert!(line.ends_with(r#"3 partition(s): "t" [4] to "static1", "t" [2 3] from "static1" to "static2""#), "{line}");

    sim.leave(&b.member_id, Some("closing"));
    sim.pass(SESSION);
    let expected = [Cause::member("static2".into(), Event::Left, Some("closing")), cause("static1", Event::TimedOut)];
    assert_eq!((&sim.last_rebalance().causes[..], sim.last_rebalance().moved_partitions), (&expected[..], 5));
}

#[test]
fn the_history_keeps_the_last_hundred() {
    let (mut sim, [mut a]) = Sim::stable(["a"]);
    for _ in 0..120 {
        let waiter = sim.rejoin(&a);
        a = sim.joined(waiter);
        sim.sync(&a);
    }
    assert!(sim.groups.history("g").unwrap().finished().iter().map(|it| it.generation).eq(22..=121));
}
