//! The classic group protocol and offsets, request by request.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::error;
use crate::support::eventually;
use crate::support::process::Broker;
use crate::support::wire::{Connection, commit_request, text};

/// The last version that joins in one step.
const JOIN: i16 = 3;

pub fn join_request(group: &str) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata("opaque".into());
    let request = JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_protocol_type("test".into())
        .with_protocols(vec![protocol]);
    request.with_session_timeout_ms(600_000).with_rebalance_timeout_ms(600_000)
}

#[derive(Clone)]
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub generation: i32,
}

impl Member {
    fn of(group: &str, joined: &JoinGroupResponse) -> Member {
        assert_eq!(error(joined.error_code), "None");
        Member { group: text(group), id: joined.member_id.clone(), generation: joined.generation_id }
    }

    /// Makes a stable group of one, which is assigned "everything".
    pub fn alone(client: &mut Connection, group: &str) -> Member {
        client.find_coordinator(group);
        let member = Member::of(group, &client.call(&join_request(group), JOIN));
        assert_eq!(client.call(&member.sync_request(&[(&member, "everything")]), 5).error_code, 0);
        member
    }

    pub fn sync_request(&self, assignments: &[(&Member, &'static str)]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(member, part)| {
            SyncGroupRequestAssignment::default().with_member_id(member.id.clone()).with_assignment(Bytes::from(*part))
        });
        let request = SyncGroupRequest::default()
            .with_protocol_type(Some("test".into()))
            .with_protocol_name(Some("range".into()));
        request
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect())
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
    }

    fn heartbeat(&self, client: &mut Connection) -> String {
        error(client.call(&self.heartbeat_request(), 4).error_code)
    }

    fn commit(&self, client: &mut Connection) -> String {
        let request = commit_request(&self.group, "t", 0, 1)
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        error(client.call(&request, 8).topics[0].partitions[0].error_code)
    }
}

#[test]
fn a_second_member_starts_a_rebalance_that_fences_the_old_generation() {
    let broker = Broker::like_kafka(&[]);
    let (first, second) = (&mut broker.connect(), &mut broker.connect());
    first.create_topic("t", 1, &[]);
    let old = Member::alone(first, "g");
    second.send(&join_request("g"), JOIN).unwrap();
    eventually("the rebalance is announced", || (old.heartbeat(first) == "RebalanceInProgress").then_some(()));
    assert_eq!(old.commit(first), "None");

    let led = first.call(&join_request("g").with_member_id(old.id.clone()), JOIN);
    let followed = second.receive::<JoinGroupRequest>(JOIN).unwrap().1;
    assert_eq!((led.members.len(), followed.members.len(), &followed.leader), (2, 0, &old.id));
    let (leader, follower) = (Member::of("g", &led), Member::of("g", &followed));
    assert_eq!(
        [old.commit(first), leader.commit(first), leader.heartbeat(first)],
        ["IllegalGeneration", "RebalanceInProgress", "None"]
    );

    second.send(&follower.sync_request(&[]), 5).unwrap();
    assert_eq!(first.call(&leader.sync_request(&[(&leader, "left"), (&follower, "right")]), 5).assignment, "left");
    assert_eq!(second.receive::<SyncGroupRequest>(5).unwrap().1.assignment, "right");
    assert_eq!([follower.commit(second), error(second.commit("g", "t", 0, 1))], ["None", "UnknownMemberId"]);

    let mut listed =
        |state| first.call(&ListGroupsRequest::default().with_states_filter(vec![text(state)]), 5).groups.len();
    assert_eq!([listed("stable"), listed("Empty")], [1, 0]);
}

#[test]
fn bad_joins_and_commits_get_kafkas_codes() {
    let broker = Broker::like_kafka(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    Member::alone(&mut client, "g");
    let joins = [
        join_request(""),
        join_request("g").with_session_timeout_ms(1),
        join_request("g").with_member_id("stranger".into()),
        join_request("g").with_protocol_type("connect".into()),
        join_request("g").with_protocols(vec![]),
    ];
    let expected = [
        "InvalidGroupId",
        "InvalidSessionTimeout",
        "UnknownMemberId",
        "InconsistentGroupProtocol",
        "InconsistentGroupProtocol",
    ];
    assert_eq!(joins.map(|request| error(client.call(&request, JOIN).error_code)), expected);

    client.find_coordinator("h");
    let mut wordy = commit_request("h", "t", 0, 1);
    wordy.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    let in_a_generation = commit_request("h", "t", 0, 1).with_generation_id_or_member_epoch(3);
    let commits = [
        (in_a_generation.clone(), 8),
        (in_a_generation, 9),
        (commit_request("h", "u", 0, 1), 8),
        (commit_request("h", "t", 1, 1), 8),
        (wordy, 8),
    ];
    let expected = [
        "IllegalGeneration",
        "GroupIdNotFound",
        "UnknownTopicOrPartition",
        "UnknownTopicOrPartition",
        "OffsetMetadataTooLarge",
    ];
    assert_eq!(
        commits.map(|(request, version)| error(client.call(&request, version).topics[0].partitions[0].error_code)),
        expected
    );
    assert_eq!(client.committed("h", "t", 0), -1);
}

#[test]
fn a_dead_members_session_runs_out() {
    let broker = Broker::start(&["group.min.session.timeout.ms=1"]);
    let mut client = broker.connect();
    client.find_coordinator("g\nforged");
    let dead = Member::of("g\nforged", &client.call(&join_request("g\nforged").with_session_timeout_ms(50), JOIN));
    let joined = client.call(&join_request("g\nforged"), JOIN);
    assert_eq!((joined.members.len(), dead.heartbeat(&mut client).as_str()), (1, "UnknownMemberId"));
    assert_eq!(client.call(&Member::of("g\nforged", &joined).sync_request(&[]), 5).error_code, 0);
    assert!(broker.log().contains(r#"group "g\nforged" rebalanced"#) && broker.log().contains("timed out"));
}

#[test]
fn members_and_offsets_survive_a_kill() {
    let mut broker = Broker::start(&[]);
    broker.connect().create_topic("t", 2, &[]);
    let member = Member::alone(&mut broker.connect(), "g");
    assert_eq!(member.commit(&mut broker.connect()), "None");
    broker.kill();
    broker.restart();
    let mut client = broker.connect();
    assert_eq!(client.call(&member.sync_request(&[]), 5).assignment, "everything");
    let all = client.call(&OffsetFetchRequest::default().with_group_id(text("g")).with_topics(None), 7).topics;
    assert_eq!(
        all.iter()
            .flat_map(|topic| &topic.partitions)
            .map(|it| (it.partition_index, it.committed_offset))
            .collect::<Vec<_>>(),
        [(0, 1)]
    );
    // Kafka's hash puts this group there.
    assert_eq!(client.read_all("__consumer_offsets", 3).len(), 2);
}

#[test]
fn ids_too_long_for_a_record_are_refused() {
    let broker = Broker::start(&[]);
    let (mut client, long) = (broker.connect(), "x".repeat(40_000));
    client.find_coordinator("g");
    let joins = [join_request(&long), join_request("g").with_group_instance_id(Some(text(&long)))];
    assert_eq!(joins.map(|request| error(client.call(&request, 9).error_code)), ["InvalidGroupId", "InvalidRequest"]);
}
