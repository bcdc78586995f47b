//! When offsets and groups go.

use std::collections::BTreeSet;

use super::*;
use crate::types::ProducerId;

const SETTINGS: [&str; 2] = ["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"];

/// A member that subscribes to `topic`, and has committed an offset for "t".
fn member_of(sim: &mut Sim, topic: &str) -> Joined {
    let member = sim.join_now(subscribing("a", "", &[topic], &[]));
    sim.share(&member, &[&[]]);
    sim.commit(caller(&member), 5).unwrap();
    member
}

fn stay(sim: &mut Sim, member: &Joined, seconds: u64) {
    for _ in 0..seconds {
        sim.pass(1);
        sim.heartbeat(member).unwrap();
    }
}

#[test]
fn a_subscribed_topics_offsets_expire_only_after_the_group_has_emptied() {
    let mut sim = Sim::with(&SETTINGS);
    let member = member_of(&mut sim, "t");
    stay(&mut sim, &member, 200);
    sim.leave(&member.member_id, None);
    sim.pass(30);
    sim.restart();
    sim.pass(29);
    assert_eq!(sim.offset(), Some(5));
    sim.pass(1);
    assert_eq!((sim.offset(), sim.groups.list().count(), sim.groups.next_deadline()), (None, 0, None));
    sim.compact();
    assert_eq!(sim.log, []);
}

#[test]
fn so_do_those_of_a_kip_848_group() {
    let mut sim = Sim::with(&SETTINGS);
    let mut member = sim.consumer("a");
    sim.commit(member.caller(), 5).unwrap();
    for _ in 0..200 {
        sim.pass(1);
        sim.beat(&mut member).unwrap();
    }
    sim.pass(SESSION + 30);
    sim.restart();
    sim.pass(29);
    assert_eq!(sim.offset(), Some(5));
    sim.pass(1);
    sim.compact();
    assert_eq!((sim.offset(), sim.log), (None, vec![]));
}

#[test]
fn other_offsets_expire_from_their_commit() {
    let mut sim = Sim::with(&SETTINGS);
    sim.commit(OUTSIDER, 1).unwrap();
    sim.pass(59);
    assert_eq!(sim.offset(), Some(1));
    sim.pass(1);
    assert_eq!(sim.offset(), None);

    let member = member_of(&mut sim, "another");
    stay(&mut sim, &member, 59);
    assert_eq!(sim.offset(), Some(5));
    stay(&mut sim, &member, 1);
    assert_eq!(sim.offset(), None);
}

#[test]
fn a_deleted_topics_offsets_go_at_the_next_check_and_its_successors_stay() {
    let mut sim = Sim::with(&["offsets.retention.check.interval.ms=1000"]);
    sim.commit(OUTSIDER, 1).unwrap();
    sim.apply(Record::DeleteTopic(TOPIC));
    sim.pass(1);
    sim.compact();
    assert_eq!((sim.groups.list().count(), &sim.log[..]), (0, &[][..]));

    // The successor is known here only by the offset, as to a coordinator whose image is behind.
    let topic_id = TopicId(Uuid::from_u128(9));
    let (offset, leader_epoch, committed_at) = (crate::types::Offset(3), crate::types::LeaderEpoch(0), sim.now.wall);
    let offset = CommittedOffset { offset, leader_epoch, metadata: String::new(), committed_at, topic_id };
    let commits = vec![Commit { topic: "t", partition: 0, offset }];
    sim.step(|groups, step, _| groups.commit("g", OUTSIDER, commits, None, step)).unwrap();
    sim.pass(5);
    assert!(sim.groups.offsets("g", None).unwrap().unwrap().get("t", topic_id, 0).is_some());
}

#[test]
fn a_group_that_is_not_of_consumers_keeps_its_offsets_while_it_has_members() {
    let mut sim = Sim::with(&SETTINGS);
    let member = sim.join_now(Join { protocol_type: "connect".to_owned(), ..subscribing("a", "", &["another"], &[]) });
    sim.sync(&member);
    sim.commit(caller(&member), 5).unwrap();
    stay(&mut sim, &member, 100);
    let deleted = sim.step(|groups, step, _| groups.delete_offsets("g", &[("t", 0)].into(), step));
    assert_eq!((deleted, sim.offset()), (Err(GroupError::NotEmpty), Some(5)));
}

#[test]
fn only_what_no_member_uses_can_be_deleted() {
    let mut sim = Sim::with(&[]);
    let member = member_of(&mut sim, "t");
    let delete = |sim: &mut Sim| sim.step(|groups, step, _| groups.delete("g", step));
    let delete_offset =
        |sim: &mut Sim| sim.step(|groups, step, _| groups.delete_offsets("g", &[("t", 0)].into(), step));
    assert_eq!((delete(&mut sim), delete_offset(&mut sim)), (Err(GroupError::NotEmpty), Ok(["t"].into())));
    sim.leave(&member.member_id, None);
    assert_eq!((sim.offset(), delete_offset(&mut sim), sim.offset()), (Some(5), Ok(BTreeSet::new()), None));
    sim.commit(OUTSIDER, 6).unwrap();
    assert_eq!([delete(&mut sim), delete(&mut sim)], [Ok(true), Err(GroupError::UnknownGroup)]);
    sim.restart();
    assert_eq!(sim.groups.list().count(), 0);
}

#[test]
fn a_large_group_is_deleted_in_bounded_steps() {
    let (mut sim, id) = (Sim::with(&[]), "g".repeat(30_000));
    let (offset, leader_epoch, committed_at) = (Offset(1), LeaderEpoch(0), Timestamp(0));
    let offset = CommittedOffset { offset, leader_epoch, metadata: String::new(), committed_at, topic_id: TOPIC };
    for partition in 0..600 {
        let commits = vec![Commit { topic: "t", partition, offset: offset.clone() }];
        sim.step(|groups, step, _| groups.commit(&id, OUTSIDER, commits, None, step)).unwrap();
    }
    assert_eq!([(); 2].map(|()| sim.step(|groups, step, _| groups.delete(&id, step))), [Ok(false), Ok(true)]);
    assert_eq!((sim.log.len(), sim.groups.list().count()), (1200, 0));
}

#[test]
fn a_transactions_offset_waits_for_its_marker_and_the_one_written_last_wins() {
    let mut sim = Sim::with(&SETTINGS);
    let commit = |sim: &mut Sim, producer, offset| {
        let (offset, leader_epoch, committed_at) = (Offset(offset), LeaderEpoch(0), sim.now.wall);
        let offset = CommittedOffset { offset, leader_epoch, metadata: String::new(), committed_at, topic_id: TOPIC };
        let commits = vec![Commit { topic: "t", partition: 0, offset }];
        sim.step(|groups, step, _| groups.commit("g", OUTSIDER, commits, Some(ProducerId(producer)), step)).unwrap();
    };
    let end = |sim: &mut Sim, producer, commits| {
        sim.groups.end_transaction(ProducerId(producer), commits);
        (sim.offset(), sim.groups.offsets("g", None).unwrap().unwrap().is_pending("t", 0))
    };
    sim.commit(OUTSIDER, 1).unwrap();
    (2..6).for_each(|producer| commit(&mut sim, producer, producer));
    sim.pass(100);
    let ends = [(5, false), (3, true), (2, true)].map(|(producer, commits)| end(&mut sim, producer, commits));
    assert_eq!(ends, [(Some(1), true), (Some(3), true), (Some(3), true)]);
    sim.commit(OUTSIDER, 9).unwrap();
    assert_eq!(end(&mut sim, 4, true), (Some(9), false));
}
