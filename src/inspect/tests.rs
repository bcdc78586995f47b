use super::brokers::BrokerView;
use super::evidence::Evidence;
use super::groups::{MemberView, Progress};
use super::topics::PartitionView;
use super::*;
use crate::types::Timestamp;
use crate::wire::questions::{Node, Rebalance};

const NOW: i64 = 10_000_000_000;
const DAY: i64 = 86_400_000;

fn member(id: &str, partitions: &[i32]) -> MemberView {
    let topics = vec!["a".to_owned(), "b".to_owned()];
    let partitions = topics.iter().map(|topic| (topic.clone(), partitions.to_vec())).collect();
    MemberView { id: id.to_owned(), topics, partitions, ..MemberView::default() }
}

fn rebalances(members: impl Iterator<Item = usize>) -> Option<Vec<Rebalance>> {
    Some(members.map(|members| Rebalance { members, started_ms: NOW - 1000, ..Rebalance::default() }).collect())
}

/// Each figure is just on the good side of its finding.
fn healthy() -> Evidence {
    let node = Node { certificates: vec![("SSL".to_owned(), NOW + 14 * DAY)], ..Node::default() };
    let broker = |id| BrokerView {
        id,
        address: Some("host:1".to_owned()),
        leaders: id as usize,
        disk_bytes: Some(1000),
        free_bytes: Some(100),
        node: Some(node.clone()),
        ..BrokerView::default()
    };
    let partition = |(partition, end)| PartitionView {
        partition,
        leader: Some(1),
        replicas: vec![1, 2],
        isr: vec![1, 2],
        start: Some(5),
        end: Some(end),
        bytes: None,
    };
    let topic = |name: &str| TopicView {
        name: name.to_owned(),
        internal: false,
        partitions: (0..).zip([40_000, 10_000, 10_000]).map(partition).collect(),
    };
    let progress = Progress {
        topic: "a".to_owned(),
        committed: Some(4),
        start: Some(5),
        lag_seconds: Some(80.0),
        ..Progress::default()
    };
    let group = GroupView {
        reads_topics: true,
        state: "Stable".to_owned(),
        assignor: "range".to_owned(),
        members: vec![member("x", &[0]), member("y", &[1]), member("z", &[2])],
        partitions: vec![progress],
        history: rebalances((1..20).chain([18, 19, 18, 19])),
        ..GroupView::default()
    };
    Evidence {
        now: Timestamp(NOW),
        cluster: ClusterView { brokers: (1..=3).map(broker).collect(), ..ClusterView::default() },
        topics: vec![topic("a"), topic("b")],
        groups: vec![group],
        recent: [("a".to_owned(), [(0, 0), (1, 0), (2, 0)].into())].into(),
        retention_ms: [("a".to_owned(), 100_000)].into(),
        keyed: ["a".to_owned()].into(),
        split_keys: Vec::new(),
        open_transactions: vec![("a".to_owned(), 0, 7, Timestamp(NOW - 899_999))],
    }
}

#[test]
fn each_finding_is_made_past_its_threshold_and_not_before() {
    type Provoke = fn(&mut Evidence);
    let cases: [(&str, &str, Provoke); 14] = [
        ("unreachable-address", "host:1: refused", |it| it.cluster.brokers[0].problem = Some("refused".to_owned())),
        ("filling-disk", "are free", |it| it.cluster.brokers[0].free_bytes = Some(99)),
        ("expiring-certificate", "in 13 day", |it| it.cluster.brokers[0].node.as_mut().unwrap().certificates[0].1 -= 1),
        ("uneven-leaders", "Broker 3 leads 4", |it| it.cluster.brokers[2].leaders += 1),
        ("under-replicated", "(s) 1 lack broker(s) 2", |it| it.topics[0].partitions[1].isr = vec![1]),
        ("single-replica", "1 partition(s)", |it| it.topics[0].partitions[1].replicas = vec![1]),
        ("hot-partition", "Partition 0 of 3 took 40001", |it| it.topics[0].partitions[0].end = Some(40_001)),
        ("range-skew", "4 partitions and another 2", |it| {
            it.groups[0].members = vec![member("x", &[0, 1]), member("y", &[2])]
        }),
        ("idle-members", "4 of 7", |it| {
            it.groups[0].assignor = "other".to_owned();
            it.groups[0].members.extend(["i", "j", "k", "l"].map(|id| member(id, &[])));
        }),
        ("rebalance-loop", "12 rebalances", |it| {
            it.groups[0].history = rebalances([2, 3].into_iter().cycle().take(12))
        }),
        ("retention-risk", "81 s old", |it| it.groups[0].partitions[0].lag_seconds = Some(81.0)),
        ("retention-risk", "lost 2 unread", |it| it.groups[0].partitions[0].committed = Some(3)),
        ("stuck-transaction", "at offset 7", |it| it.open_transactions[0].3.0 -= 1),
        ("split-key", "murmur2", |it| it.split_keys.push(("a".to_owned(), b"key".into(), [0, 1, 2].into()))),
    ];
    let diagnose = |evidence: &Evidence| diagnose(evidence, STUCK_AFTER);
    assert!(diagnose(&healthy()).is_empty(), "{:?}", diagnose(&healthy()));
    for (kind, text, provoke) in cases {
        let mut evidence = healthy();
        provoke(&mut evidence);
        let found = diagnose(&evidence);
        assert!(matches!(&found[..], [only] if only.kind == kind && only.evidence.contains(text)), "{kind}: {found:?}");
    }
}

#[test]
fn a_plan_reaches_its_goal_and_then_has_nothing_to_do() {
    crate::seeds::each_seed(0..300, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (count, has_racks) = (rng.i32(4..8), rng.bool());
        let partition = |partition| {
            let mut replicas = Vec::from_iter(1..count);
            rng.shuffle(&mut replicas);
            PartitionView { partition, replicas: replicas[..2].into(), ..PartitionView::default() }
        };
        let mut topics =
            [TopicView { name: "t".to_owned(), internal: false, partitions: (0..40).map(partition).collect() }];
        let rack = |id: &i32| if has_racks { id % 3 } else { *id };
        let spread = |replicas: &[i32]| std::collections::BTreeSet::from_iter(replicas.iter().map(rack)).len();
        for (goal, factor) in
            [(Goal::Balance, 2), (Goal::Factor("t", 3), 3), (Goal::Drain(1), 3), (Goal::Factor("t", 1), 1)]
        {
            let brokers = |topics: &[TopicView]| -> Vec<_> {
                let replicas = |id| topics[0].partitions.iter().filter(|it| it.replicas.contains(&id)).count();
                let address = Some(String::new());
                (1..=count)
                    .map(|id| BrokerView {
                        id,
                        address: address.clone(),
                        rack: Some(rack(&id).to_string()),
                        replicas: replicas(id),
                        ..Default::default()
                    })
                    .collect()
            };
            for Move { partition, from, to, .. } in plan(&brokers(&topics), &topics, goal).unwrap() {
                assert!(!matches!(goal, Goal::Balance) || spread(&to) >= spread(&from));
                assert!(!matches!(goal, Goal::Factor(..)) || to[0] == from[0]);
                topics[0].partitions[partition as usize].replicas = to;
            }
            let loads = Vec::from_iter(brokers(&topics).iter().map(|it| it.replicas));
            assert_eq!(loads.iter().sum::<usize>(), 40 * factor);
            match goal {
                Goal::Balance if !has_racks => assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1),
                Goal::Drain(_) => assert_eq!(loads[0], 0),
                _ => {}
            }
            assert_eq!(plan(&brokers(&topics), &topics, goal).unwrap(), []);
            assert!(plan(&brokers(&topics), &topics, Goal::Factor("t", 9)).is_err());
        }
    });
}
