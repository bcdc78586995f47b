//! The KIP-848 protocol, and migration to and from it.

use std::collections::BTreeSet;

use super::*;
use crate::types::PartitionId;

const OTHER: TopicId = TopicId(Uuid::from_u128(2));

/// A client that acts on each answer at once.
#[derive(Clone, Debug, Default)]
pub(super) struct Consumer {
    id: String,
    instance_id: Option<&'static str>,
    epoch: i32,
    topics: Vec<&'static str>,
    pattern: Option<&'static str>,
    assignor: Option<&'static str>,
    owned: Partitions,
}

impl Consumer {
    fn new(id: &str) -> Consumer {
        Consumer { id: id.to_owned(), topics: vec!["t"], ..Consumer::default() }
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        Caller { member_id: &self.id, instance_id: None, generation: self.epoch }
    }

    fn indexes(&self) -> Vec<i32> {
        self.owned.iter().map(|partition| partition.index).collect()
    }
}

impl Sim {
    /// Returns the interval in milliseconds.
    pub(super) fn beat(&mut self, member: &mut Consumer) -> Result<u128, GroupError> {
        let beat = Beat {
            member_id: &member.id,
            epoch: member.epoch,
            instance_id: member.instance_id,
            client_id: "c",
            rebalance_timeout: Some(Duration::from_secs(REBALANCE)),
            topics: Some(member.topics.clone()),
            pattern: Some(member.pattern.unwrap_or_default()),
            assignor: member.assignor,
            owned: Some(member.owned.clone()),
            ..Beat::default()
        };
        let beaten = self.step(|groups, step, _| groups.consumer_heartbeat("g", &beat, step))?;
        let topics = beaten.assignment.into_iter().flatten();
        member.owned =
            topics.flat_map(|(topic, it)| it.into_iter().map(move |index| PartitionId { topic, index })).collect();
        member.epoch = beaten.epoch;
        Ok(beaten.interval.as_millis())
    }

    fn enter(&mut self, mut member: Consumer) -> Consumer {
        self.beat(&mut member).unwrap();
        member
    }

    pub(super) fn consumer(&mut self, id: &str) -> Consumer {
        self.enter(Consumer::new(id))
    }

    fn summary(&self) -> (&'static str, State) {
        self.groups.list().map(|(_, (kind, _, state))| (kind, state)).next().unwrap()
    }

    fn settle<const N: usize>(&mut self, mut members: [&mut Consumer; N]) -> [Vec<i32>; N] {
        (0..3).for_each(|_| members.iter_mut().for_each(|member| _ = self.beat(member).unwrap()));
        assert_eq!(self.summary(), ("consumer", State::Stable));
        members.map(|member| member.indexes())
    }

    /// What a classic member is assigned.
    fn synced_share(&mut self, member: &Joined) -> Vec<i32> {
        let assignment = self.sync_now(member);
        embedded::assignment(&assignment).unwrap().0.into_iter().flat_map(|(_, indexes)| indexes).collect()
    }
}

#[test]
fn a_partition_is_granted_only_once_it_is_given_up_and_waiting_members_hurry() {
    let mut sim = Sim::with(&[]);
    let mut a = sim.consumer("a");
    assert_eq!((sim.beat(&mut a), a.epoch, a.indexes()), (Ok(500), 2, vec![0, 1, 2, 3]));
    let mut b = sim.consumer("b");
    sim.pass(1);
    assert_eq!((sim.beat(&mut a), a.epoch, a.indexes()), (Ok(50), 2, vec![0, 1]));
    assert_eq!((sim.beat(&mut b), b.epoch, b.indexes(), sim.summary().1), (Ok(50), 3, vec![], State::Reconciling));
    sim.pass(1);
    assert_eq!((sim.beat(&mut a), a.epoch), (Ok(500), 3));
    assert_eq!((sim.beat(&mut b), b.indexes(), sim.summary().1), (Ok(500), vec![2, 3], State::Stable));
    assert_eq!(
        sim.last_rebalance().to_string(),
        r#"rebalanced to generation 3 with 2 member(s) in 2000 ms: "c-b" joined; waited 2000 ms for "c-a"; moved 2 partition(s): "t" [2 3] from "c-a" to "c-b""#
    );
    let written = sim.log.len();
    sim.settle([&mut a, &mut b]);
    assert_eq!(sim.log.len(), written, "a stable group writes nothing");
}

#[test]
fn a_member_that_is_silent_or_never_revokes_is_dropped() {
    let mut sim = Sim::with(&[]);
    let (a, mut b) = (sim.consumer("a"), sim.consumer("b"));
    for _ in 0..REBALANCE {
        assert!(sim.beat(&mut a.clone()).is_ok() && sim.beat(&mut b).is_ok() && b.owned.is_empty());
        sim.pass(1);
    }
    assert_eq!((sim.settle([&mut b]), sim.beat(&mut a.clone())), ([vec![0, 1, 2, 3]], Err(GroupError::UnknownMember)));
    assert_eq!(sim.last_rebalance().causes, [cause("c-b", Event::Joined), cause("c-a", Event::Stalled)]);
    sim.pass(SESSION);
    assert_eq!(
        (sim.summary().1, &sim.last_rebalance().causes[..]),
        (State::Empty, &[cause("c-b", Event::TimedOut)][..])
    );
}

#[test]
fn a_lost_answer_is_made_good_but_any_other_epoch_is_fenced() {
    let mut sim = Sim::with(&[]);
    let mut a = sim.consumer("a");
    for size in [5, 6] {
        sim.set_topic(TOPIC, "t", size);
        sim.beat(&mut a.clone()).unwrap();
    }
    let foreign = [PartitionId { topic: OTHER, index: 0 }].into();
    for mut wrong in [
        Consumer { epoch: 9, ..a.clone() },
        Consumer { epoch: 1, ..a.clone() },
        Consumer { owned: foreign, ..a.clone() },
    ] {
        assert_eq!(sim.beat(&mut wrong), Err(GroupError::FencedEpoch));
    }
    assert_eq!((sim.settle([&mut a])[0].len(), a.epoch), (6, 4));
    assert_eq!(sim.last_rebalance().causes, [Cause::Topic("t".into(), 5, 6)]);
    assert_eq!(sim.consumer("a").owned, a.owned, "after being fenced it joins again");
}

#[test]
fn a_member_that_has_missed_the_grant_of_a_topic_that_is_gone_joins_again() {
    let mut sim = Sim::with(&[]);
    let mut a = sim.enter(Consumer { topics: vec!["t", "u"], ..Consumer::new("a") });
    sim.set_topic(OTHER, "u", 1);
    sim.beat(&mut a.clone()).unwrap();
    sim.apply(Record::DeleteTopic(OTHER));
    assert_eq!(sim.beat(&mut a), Err(GroupError::FencedEpoch));
    assert_eq!((sim.consumer("a").owned, sim.summary().1), (a.owned, State::Stable));
}

#[test]
fn an_assignment_is_repeated_until_it_is_confirmed() {
    let mut sim = Sim::with(&[]);
    let (mut a, b) = (sim.consumer("a"), sim.consumer("b"));
    // As real clients send it: with nothing but the epoch, or with what they own too.
    let told = |sim: &mut Sim, member: &Consumer, owned: Option<&Partitions>| {
        let beat = Beat { member_id: &member.id, epoch: member.epoch, owned: owned.cloned(), ..Beat::default() };
        let beaten = sim.step(|groups, step, _| groups.consumer_heartbeat("g", &beat, step)).unwrap();
        beaten.assignment.map(|topics| Vec::from_iter(topics.into_iter().flat_map(|(_, indexes)| indexes)))
    };
    assert_eq!([(); 2].map(|()| told(&mut sim, &a, None)), [Some(vec![0, 1]), Some(vec![0, 1])]);
    sim.restart();
    assert_eq!(told(&mut sim, &a, None), Some(vec![0, 1]));
    (0..2).for_each(|_| _ = sim.beat(&mut a).unwrap());
    assert_eq!([(); 2].map(|()| told(&mut sim, &b, None)), [Some(vec![2, 3]), Some(vec![2, 3])]);
    let owned = [2, 3].map(|index| PartitionId { topic: TOPIC, index }).into();
    assert_eq!(
        [told(&mut sim, &b, Some(&owned)), told(&mut sim, &b, None), told(&mut sim, &a, None)],
        [None, None, None]
    );
}

#[test]
fn a_late_heartbeat_neither_fences_a_member_nor_gives_its_partitions_away() {
    let mut sim = Sim::with(&[]);
    let mut a = sim.consumer("a");
    let late = a.clone();
    sim.set_topic(TOPIC, "t", 12);
    assert_eq!(sim.settle([&mut a])[0].len(), 12);
    let mut b = sim.consumer("b");
    for _ in 0..3 {
        sim.beat(&mut late.clone()).unwrap();
        sim.beat(&mut b).unwrap();
        assert_eq!((a.owned.len(), b.owned.len()), (12, 0));
    }
    assert_eq!(sim.settle([&mut a, &mut b]).map(|share| share.len()), [6, 6]);

    sim.set_topic(TOPIC, "t", 14);
    sim.beat(&mut Consumer::new("a")).unwrap();
    assert_eq!(sim.settle([&mut a, &mut b]).map(|share| share.len()), [7, 7], "after a late copy of its join");
}

#[test]
fn a_commit_needs_an_epoch_in_which_the_member_had_the_partition() {
    let mut sim = Sim::with(&[]);
    let (mut a, mut b) = (sim.consumer("a"), sim.consumer("b"));
    let (early_a, early_b) = (a.clone(), b.clone());
    assert_eq!(sim.settle([&mut a, &mut b]), [[0, 1], [2, 3]]);
    assert_eq!(sim.commit(early_a.caller(), 1), Ok(()));
    sim.beat(&mut Consumer { epoch: -1, ..a.clone() }).unwrap();
    sim.settle([&mut b]);
    sim.restart();
    let callers = [a.caller(), OUTSIDER, early_b.caller(), Caller { generation: 9, ..b.caller() }];
    let refusals =
        [GroupError::UnknownMember, GroupError::UnknownMember, GroupError::StaleEpoch, GroupError::StaleEpoch];
    assert_eq!(callers.map(|caller| sim.commit(caller, 2).unwrap_err()), refusals);
    assert_eq!(sim.groups.offsets("g", Some(early_b.caller())).err(), Some(GroupError::StaleEpoch));
    assert_eq!((sim.offset(), sim.commit(b.caller(), 3), sim.offset()), (Some(1), Ok(()), Some(3)));
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_restarts() {
    let mut sim = Sim::with(&[]);
    let instance = |id| Consumer { instance_id: Some("i"), ..Consumer::new(id) };
    let (mut old, mut b) = (sim.enter(instance("old")), sim.consumer("b"));
    let [share, others] = sim.settle([&mut old, &mut b]);
    assert_eq!(sim.beat(&mut instance("new")), Err(GroupError::UnreleasedInstance));
    sim.beat(&mut Consumer { epoch: -2, ..old.clone() }).unwrap();
    sim.step(|groups, step, _| groups.disconnect("g", "old", step)).unwrap();
    sim.restart();
    assert_eq!(sim.settle([&mut b]), [others]);
    let new = sim.enter(instance("new"));
    assert_eq!((new.indexes(), new.epoch, sim.beat(&mut old)), (share, b.epoch, Err(GroupError::FencedInstance)));

    sim.beat(&mut Consumer { epoch: -2, ..new }).unwrap();
    sim.pass(SESSION - 1);
    sim.beat(&mut b).unwrap();
    sim.pass(1);
    assert_eq!(sim.settle([&mut b]), [[0, 1, 2, 3]]);
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go() {
    let mut sim = Sim::with(&[]);
    let mut a = sim.enter(Consumer { topics: vec![], pattern: Some("log-.*"), ..Consumer::new("a") });
    sim.set_topic(OTHER, "log-1", 2);
    sim.restart();
    assert_eq!(
        (sim.settle([&mut a]), &sim.last_rebalance().causes[..]),
        ([vec![0, 1]], &[Cause::Topic("log-1".into(), 0, 2)][..])
    );
    let epoch = a.epoch;
    sim.set_topic(TOPIC, "t", 9);
    sim.restart();
    assert_eq!((sim.settle([&mut a]), a.epoch), ([vec![0, 1]], epoch));
    sim.apply(Record::DeleteTopic(OTHER));
    assert_eq!(
        (sim.settle([&mut a]), &sim.last_rebalance().causes[..]),
        ([vec![]], &[Cause::Topic("log-1".into(), 2, 0)][..])
    );
    a.pattern = Some("t|u");
    assert_eq!(
        (sim.settle([&mut a])[0].len(), &sim.last_rebalance().causes[..]),
        (9, &[cause("c-a", Event::ChangedSubscription)][..])
    );
}

#[test]
fn a_member_that_also_names_topics_gets_those_first() {
    let mut sim = Sim::with(&[]);
    sim.set_topic(OTHER, "log-1", 2);
    let mut a = sim.enter(Consumer { pattern: Some("log-.*"), ..Consumer::new("a") });
    let named = a.owned.len();
    assert_eq!((named > 0, sim.settle([&mut a])[0].len()), (true, named + 2));
}

#[test]
fn members_vote_for_the_assignor() {
    let mut sim = Sim::with(&[]);
    let wishing = |id, assignor| Consumer { assignor: Some(assignor), ..Consumer::new(id) };
    let (mut a, mut b) = (sim.enter(wishing("a", "range")), sim.consumer("b"));
    assert_eq!(sim.settle([&mut a, &mut b]), [[0, 1], [2, 3]]);
    a.assignor = Some("roundrobin");
    assert_eq!(sim.settle([&mut a, &mut b]), [[0, 2], [1, 3]]);
    b.assignor = Some("sticky");
    sim.settle([&mut a, &mut b]);
    assert_eq!(sim.groups.describe_consumers("g").unwrap().assignor, "uniform");
    let refusal = GroupError::UnsupportedAssignor("uniform, range, roundrobin".to_owned());
    assert_eq!(sim.beat(&mut wishing("c", "other")), Err(refusal));
}

#[test]
fn a_group_has_its_own_timing_and_limits() {
    let mut sim = Sim::with(&["group.consumer.max.size=1"]);
    let mut a = sim.consumer("a");
    assert_eq!(sim.beat(&mut Consumer::new("b")), Err(GroupError::GroupFull));
    let overrides = [("consumer.session.timeout.ms", "2000"), ("consumer.heartbeat.interval.ms", "700")];
    sim.apply(Record::SetGroupOverrides(
        "g".to_owned(),
        overrides.map(|(key, it)| (key.to_owned(), it.to_owned())).into(),
    ));
    assert_eq!(sim.beat(&mut a), Ok(700));
    sim.pass(2);
    assert_eq!(sim.summary().1, State::Empty);
}

#[test]
fn members_that_arrive_together_at_a_large_group_share_one_assignment() {
    let mut sim = Sim::with(&[]);
    sim.set_topic(TOPIC, "t", 3000);
    let [mut a, mut b, mut c, mut d] = ["a", "b", "c", "d"].map(|id| sim.consumer(id));
    assert_eq!(sim.summary().1, State::Assigning);
    sim.pass(1);
    assert_eq!(sim.settle([&mut a, &mut b, &mut c, &mut d]).map(|share| share.len()), [750; 4]);
}

#[test]
fn a_classic_group_migrates_member_by_member_and_back() {
    let mut sim = Sim::new(1, 100);
    let waiters = ["a", "static1"].map(|client| sim.join(subscribing(client, "", &["t"], &[])));
    sim.pass(1);
    let [a, old] = waiters.map(|waiter| sim.joined(waiter));
    sim.share(&a, &[&[0, 1, 2], &[3]]);

    let mut new = sim.consumer("new");
    assert_eq!((new.indexes(), sim.commit(caller(&a), 1)), (vec![], Ok(())));
    sim.restart();
    assert_eq!(sim.heartbeat(&a), Err(GroupError::RebalanceInProgress));
    let a = sim.join_now(subscribing("a", &a.member_id, &["t"], &[0, 1, 2]));
    assert_eq!((sim.synced_share(&a), sim.beat(&mut new), new.indexes()), (vec![0, 1], Ok(50), vec![]));
    let a = sim.join_now(subscribing("a", &a.member_id, &["t"], &[0, 1]));
    assert_eq!(
        (sim.synced_share(&a), sim.heartbeat(&a), sim.beat(&mut new), new.indexes()),
        (vec![0, 1], Ok(()), Ok(500), vec![2])
    );

    let mut upgraded = sim.enter(Consumer { instance_id: Some("static1"), ..Consumer::new("upgraded") });
    assert_eq!((sim.settle([&mut upgraded]), sim.heartbeat(&old)), ([vec![3]], Err(GroupError::FencedInstance)));

    [new, upgraded].into_iter().for_each(|member| _ = sim.beat(&mut Consumer { epoch: -1, ..member }).unwrap());
    sim.restart();
    assert_eq!(sim.summary(), ("classic", State::PreparingRebalance));
    assert_eq!((sim.heartbeat(&a), sim.commit(caller(&a), 2)), (Err(GroupError::RebalanceInProgress), Ok(())));
    let a = sim.join_now(subscribing("a", &a.member_id, &["t"], &[0, 1]));
    sim.share(&a, &[&[0, 1, 2, 3]]);
    sim.compact();
    sim.restart();
    assert_eq!(
        (sim.summary(), sim.synced_share(&a), sim.offset()),
        (("classic", State::Stable), vec![0, 1, 2, 3], Some(2))
    );
}

#[test]
fn a_downgrade_hands_over_what_is_held_and_rebalances_for_the_rest() {
    let mut sim = Sim::new(0, 100);
    let a = sim.join_now(subscribing("a", "", &["t"], &[]));
    sim.share(&a, &[&[0, 1, 2, 3]]);
    let mut new = sim.consumer("new");
    let a = sim.join_now(subscribing("a", &a.member_id, &["t"], &[]));
    assert_eq!(sim.synced_share(&a), [0, 1]);
    new.topics.clear();
    sim.beat(&mut new).unwrap();
    sim.beat(&mut Consumer { epoch: -1, ..new }).unwrap();
    let held = &sim.groups.describe("g").unwrap().members[0].assignment;
    assert_eq!(embedded::assignment(held).unwrap().0, [("t", vec![0, 1])]);
    assert_eq!((sim.summary().0, sim.heartbeat(&a)), ("classic", Err(GroupError::RebalanceInProgress)));
}

#[test]
fn an_upgrade_trusts_assignments_over_old_claims_and_finishes_the_rebalance_in_progress() {
    let mut sim = Sim::new(1, 100);
    let waiters =
        [("static1", &[0, 1][..]), ("z", &[])].map(|(client, owned)| sim.join(subscribing(client, "", &["t"], owned)));
    sim.pass(1);
    sim.share(&sim.joined(waiters[0]), &[&[0, 3], &[1, 2]]);
    let parked = sim.join(subscribing("new", "", &["t"], &[]));
    let upgraded = sim.enter(Consumer { instance_id: Some("static1"), ..Consumer::new("upgraded") });
    let members = sim.groups.describe_consumers("g").unwrap().members;
    assert_eq!((upgraded.indexes(), &members[2].assigned[0].1), (vec![0, 3], &vec![1, 2]));
    assert_eq!((sim.refusal(parked), members[0].target.len()), (GroupError::RebalanceInProgress, 1));
}

#[test]
fn a_static_classic_member_stays_static_if_it_rejoins_without_saying_so() {
    let mut sim = Sim::with(&[]);
    sim.consumer("a");
    let resident = |id: &str| Join { instance_id: Some("i".to_owned()), ..subscribing("b", id, &["t"], &[]) };
    let id = sim.join_now(resident("")).member_id;
    sim.join_now(subscribing("b", &id, &["t"], &[]));
    assert_eq!(sim.join_now(resident(&id)).member_id, id);
}

#[test]
fn a_classic_member_of_a_kip_848_group_has_the_same_limits() {
    let mut sim = Sim::with(&[]);
    sim.consumer("a");
    let (mut wordy, many) = (subscribing("b", "", &["t"], &[]), subscribing("c", "", &vec![""; 200_000], &[]));
    wordy.protocols = vec![wordy.protocols[0].clone(); 65];
    let waiters = [wordy, many].map(|join| sim.join(join));
    assert_eq!(waiters.map(|it| sim.refusal(it)), [GroupError::InconsistentProtocol, GroupError::InconsistentProtocol]);
}

#[test]
fn a_group_that_the_broker_cannot_or_may_not_assign_for_stays_classic() {
    let refusal = |settings: &[&str], join: Join, assignment: &[u8]| {
        let mut sim = Sim::with(settings);
        let leader = sim.join_now(join);
        sim.assign(&leader, vec![(&leader.member_id, assignment)]);
        let Err(GroupError::OtherProtocol(reason)) = sim.beat(&mut Consumer::new("new")) else { panic!() };
        assert_eq!(sim.heartbeat(&leader), Ok(()));
        reason
    };
    let join = || subscribing("a", "", &["t"], &[]);
    assert!(refusal(&["group.consumer.migration.policy=downgrade"], join(), b"").contains("policy"));
    assert!(refusal(&[], Join { protocol_type: "connect".to_owned(), ..join() }, b"").contains("not consumers"));
    let mut streams = join();
    streams.protocols[0].name = "stream".to_owned();
    assert!(refusal(&[], streams, b"\0\0\0\0\0\0\0\0\0\x05tasks").contains("of their own"));
}

#[test]
fn under_churn_lost_answers_and_compaction_no_partition_has_two_owners() {
    crate::seeds::each_seed(0..200, |seed| {
        let (mut rng, mut sim, mut size) = (fastrand::Rng::with_seed(seed), Sim::with(&[]), 4);
        sim.set_topic(OTHER, "u", 3);
        let mut members = Vec::<Consumer>::new();
        for turn in 0..300 {
            let place = rng.usize(..members.len().max(1));
            match (rng.u8(..20), members.get_mut(place)) {
                (0, _) | (_, None) => {
                    let instance_id = [None, None, Some("i"), Some("j")][rng.usize(..4)];
                    let mut new = Consumer { instance_id, ..Consumer::new(&turn.to_string()) };
                    members.extend(sim.beat(&mut new).is_ok().then_some(new));
                }
                (1, Some(member)) => {
                    member.epoch = if member.instance_id.is_some() { -2 } else { -1 };
                    sim.beat(&mut members.remove(place)).unwrap();
                }
                (2, _) if rng.bool() => drop(members.remove(place)),
                (3, Some(member)) => member.topics = [&["t"][..], &["u"], &["t", "u"]][rng.usize(..3)].to_vec(),
                (4, Some(member)) => member.assignor = Some(["uniform", "range", "roundrobin"][rng.usize(..3)]),
                (5, _) => {
                    size += 1;
                    sim.set_topic(TOPIC, "t", size);
                }
                (6, _) => {
                    let before = sim.groups.describe_consumers("g");
                    sim.compact();
                    sim.restart();
                    assert_eq!(sim.groups.describe_consumers("g"), before);
                }
                (7, _) => {
                    members.iter_mut().for_each(|member| _ = sim.beat(member).unwrap());
                    sim.pass(SESSION / 3);
                }
                (8..12, Some(member)) => drop(sim.beat(&mut member.clone()).unwrap()),
                (_, Some(member)) => drop(sim.beat(member).unwrap()),
            }
            let owned: Vec<_> = members.iter().flat_map(|member| &member.owned).collect();
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len());
        }
        members.push(sim.enter(Consumer { topics: vec!["t", "u"], ..Consumer::new("last") }));
        for _ in 0..SESSION + 3 {
            members.iter_mut().for_each(|member| _ = sim.beat(member).unwrap());
            sim.pass(1);
        }
        let owned: usize = members.iter().map(|member| member.owned.len()).sum();
        assert_eq!(
            (owned, sim.summary().1, sim.groups.history("g").unwrap().is_rebalancing()),
            (size + 3, State::Stable, false)
        );
    });
}
