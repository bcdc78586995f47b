//! A group that grows to two members and shrinks again.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest};
use kafka_protocol::protocol::{Decodable, Message};
use serde_json::{Value, json};

use super::trial::Trial;
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::wire::text;

const PARTITIONS: i32 = 4;
const RECORDS_A_ROUND: i64 = 5;

/// A stable group, as its coordinator describes it.
struct Group {
    assignor: String,
    /// By client id.
    shares: BTreeMap<String, Vec<i32>>,
}

type Describe = fn(&Cluster, &str) -> Option<Group>;

fn assigned(mut bytes: Bytes) -> Vec<i32> {
    let Ok(version) = bytes.try_get_i16() else { return Vec::new() };
    let version = version.min(ConsumerProtocolAssignment::VERSIONS.max);
    let topics = ConsumerProtocolAssignment::decode(&mut bytes, version).unwrap().assigned_partitions;
    topics.into_iter().flat_map(|it| it.partitions).collect()
}

fn describe_classic(cluster: &Cluster, name: &str) -> Option<Group> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(name)]);
    let group = cluster[cluster.coordinator(name)].connect().call(&request, 5).groups.remove(0);
    (&*group.group_state == "Stable").then(|| Group {
        assignor: group.protocol_data.to_string(),
        shares: group
            .members
            .into_iter()
            .map(|it| (it.client_id.to_string(), assigned(it.member_assignment)))
            .collect(),
    })
}

fn describe_kip_848(cluster: &Cluster, name: &str) -> Option<Group> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]);
    let group = cluster[cluster.coordinator(name)].connect().call(&request, 1).groups.remove(0);
    let shares = group.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.into_iter();
        (member.client_id.to_string(), topics.flat_map(|it| it.partitions).collect())
    });
    (&*group.group_state == "Stable")
        .then(|| Group { assignor: group.assignor_name.to_string(), shares: shares.collect() })
}

pub fn classic(trial: Trial, assignor: &str) {
    let on_the_wire = if assignor == "roundrobin" { trial.driver.client.round_robin } else { assignor };
    grow_and_shrink(trial, json!({"partition.assignment.strategy": assignor}), describe_classic, on_the_wire);
}

pub fn kip_848(trial: Trial, assignor: &str) {
    let settings = json!({"group.protocol": "consumer", "group.remote.assignor": assignor});
    grow_and_shrink(trial, settings, describe_kip_848, assignor);
}

fn grow_and_shrink(mut trial: Trial, settings: Value, describe: Describe, assignor: &str) {
    trial.create_topic(&trial.name, PARTITIONS);
    let first = trial.join("first", settings.clone());
    round(&mut trial, describe, assignor, &[&first]);
    let second = trial.join("second", settings);
    let shares = round(&mut trial, describe, assignor, &[&first, &second]);
    assert_eq!(shares[0].len(), shares[1].len(), "{shares:?}");
    trial.leave(&first);
    round(&mut trial, describe, assignor, &[&second]);
    trial.leave(&second);
}

/// Once `members` have all partitions, each must read the new records of its own, and commit them.
fn round(trial: &mut Trial, describe: Describe, assignor: &str, members: &[&String]) -> Vec<Vec<i32>> {
    let group = eventually(&format!("{members:?} have all partitions"), || {
        describe(trial.cluster, &trial.name).filter(|Group { shares, .. }| {
            shares.keys().eq(members.iter().copied())
                && shares.values().all(|share| !share.is_empty())
                && shares.values().flatten().count() >= PARTITIONS as usize
        })
    });
    assert_eq!(group.assignor, assignor);
    let shares = Vec::from_iter(group.shares.values().cloned());
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(0..PARTITIONS), "{:?}", group.shares);

    let records = trial.append(RECORDS_A_ROUND);
    for (member, share) in &group.shares {
        trial.expect(member, &Vec::from_iter(records.iter().filter(|it| share.contains(&it.partition)).cloned()));
    }
    let ends = [records.last().unwrap().offset + 1; PARTITIONS as usize];
    eventually(&format!("{members:?} have committed {ends:?}"), || (trial.committed() == ends).then_some(()));
    shares
}
