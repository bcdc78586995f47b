use serde_json::{Value, json};

use super::super::codec::as_text;
use super::{Run, Topic, with};

const MEMBER_ID_REQUIRED: i64 = 79;

/// Version 0 of a consumer's subscription, or with partitions of its assignment.
fn embedded(topic: &Topic, partitions: Option<&[i32]>) -> Value {
    let mut bytes = [&[0, 0, 0, 0, 0, 1], &(topic.name.len() as i16).to_be_bytes()[..], topic.name.as_bytes()].concat();
    let numbers = partitions.into_iter().flat_map(|it| [it.len() as i32].into_iter().chain(it.iter().copied()));
    bytes.extend(numbers.chain([-1]).flat_map(i32::to_be_bytes));
    as_text(&bytes)
}

pub struct Member {
    join: Value,
    generation: Value,
}

impl Member {
    /// With its id already, if this version hands that out first.
    #[track_caller]
    pub fn new(run: &mut Run<'_>, group: &str, topic: &Topic, instance: Option<&str>) -> Member {
        let protocols = ["range", "roundrobin"].map(|name| json!({"Name": name, "Metadata": embedded(topic, None)}));
        let mut join = json!({"GroupId": group, "SessionTimeoutMs": 300_000, "RebalanceTimeoutMs": 300_000, "MemberId": "",
            "GroupInstanceId": instance, "ProtocolType": "consumer", "Protocols": protocols});
        if run.version("JoinGroup") == 4 || (run.version("JoinGroup") > 4 && instance.is_none()) {
            let answer = run.ask("JoinGroup", join.clone());
            join["MemberId"] =
                if answer["ErrorCode"] == MEMBER_ID_REQUIRED { answer["MemberId"].clone() } else { "".into() };
        }
        Member { join, generation: Value::Null }
    }

    fn joined(&mut self, answer: Value) {
        (self.join["MemberId"], self.generation) = (answer["MemberId"].clone(), answer["GenerationId"].clone());
    }

    #[track_caller]
    pub fn join(&mut self, run: &mut Run<'_>) {
        self.joined(run.ask("JoinGroup", self.join.clone()));
    }

    fn identity(&self) -> Value {
        json!({"GroupId": self.join["GroupId"], "MemberId": self.join["MemberId"], "GroupInstanceId": self.join["GroupInstanceId"]})
    }

    pub fn heartbeat(&self) -> Value {
        with(&self.identity(), json!({"GenerationId": self.generation}))
    }

    pub fn sync(&self, topic: &Topic, shares: &[(&Member, &[i32])]) -> Value {
        let shares = shares
            .iter()
            .map(|(it, share)| json!({"MemberId": it.join["MemberId"], "Assignment": embedded(topic, Some(share))}));
        with(
            &self.heartbeat(),
            json!({"ProtocolType": "consumer", "ProtocolName": "range", "Assignments": Value::from_iter(shares)}),
        )
    }

    pub fn commit(&self, topic: &Topic, offset: i64) -> Value {
        with(
            &self.identity(),
            json!({"GenerationIdOrMemberEpoch": self.generation, "Topics": topic.offsets(0, offset)}),
        )
    }

    pub fn leave(&self) -> Value {
        let member = json!({"MemberId": self.join["MemberId"], "GroupInstanceId": self.join["GroupInstanceId"]});
        json!({"GroupId": self.join["GroupId"], "MemberId": self.join["MemberId"], "Members": [member]})
    }
}

#[track_caller]
pub fn describe(run: &mut Run<'_>, group: &str) {
    run.ask("DescribeGroups", json!({"Groups": [group], "IncludeAuthorizedOperations": true}));
    run.ask("ConsumerGroupDescribe", json!({"GroupIds": [group], "IncludeAuthorizedOperations": true}));
    run.ask("ListGroups", json!({}));
}

pub fn offsets(run: &mut Run<'_>) {
    let (topic, unknown, group) = (Topic::create(run, "read", 2, &[]), Topic::unknown(run), run.name("group"));
    let all = json!({"GroupId": group, "Topics": null, "Groups": [{"GroupId": group, "Topics": null}]});
    run.ask("OffsetFetch", topic.fetch_offsets(&group));
    run.ask("OffsetDelete", topic.delete_offset(&group, 0));
    describe(run, &group);
    run.ask("OffsetCommit", json!({"GroupId": group, "GenerationIdOrMemberEpoch": 1, "Topics": topic.offsets(0, 5)}));
    let mut wordy = topic.offsets(1, 1);
    wordy[0]["Partitions"][0]["CommittedMetadata"] = "x".repeat(4097).into();
    for topics in [topic.offsets(0, 5), topic.offsets(2, 5), unknown.offsets(0, 5), wordy] {
        run.ask("OffsetCommit", json!({"GroupId": group, "Topics": topics}));
    }
    for request in [topic.fetch_offsets(&group), unknown.fetch_offsets(&group), all.clone()] {
        run.ask("OffsetFetch", request);
    }
    describe(run, &group);
    for request in [topic.delete_offset(&group, 0), topic.delete_offset(&group, 2), unknown.delete_offset(&group, 0)] {
        run.ask("OffsetDelete", request);
    }
    run.ask("OffsetCommit", json!({"GroupId": group, "Topics": topic.offsets(1, 7)}));
    run.ask("OffsetFetch", all.clone());
    run.ask("DeleteGroups", json!({"GroupsNames": [group, run.name("absent")]}));
    run.ask("OffsetFetch", all);
}

pub fn rebalancing(run: &mut Run<'_>) {
    let (topic, group) = (Topic::create(run, "shared", 2, &[]), run.name("group"));
    let mut first = Member::new(run, &group, &topic, None);
    first.join(run);
    run.ask("Heartbeat", first.heartbeat());
    run.ask("OffsetCommit", first.commit(&topic, 1));
    describe(run, &group);
    run.ask("SyncGroup", first.sync(&topic, &[(&first, &[0, 1])]));
    run.ask("Heartbeat", first.heartbeat());
    run.ask("OffsetCommit", first.commit(&topic, 2));
    run.ask("OffsetCommit", json!({"GroupId": group, "Topics": topic.offsets(0, 3)}));
    run.ask("OffsetDelete", topic.delete_offset(&group, 0));
    run.ask("DeleteGroups", json!({"GroupsNames": [group]}));
    run.ask("ListGroups", json!({"StatesFilter": ["Stable"], "TypesFilter": ["Classic"]}));
    for changes in [json!({"ProtocolType": "connect"}), json!({"SessionTimeoutMs": 10}), json!({"MemberId": "nobody"})]
    {
        run.ask("JoinGroup", with(&first.join, changes));
    }
    describe(run, &group);

    let mut second = Member::new(run, &group, &topic, None);
    let joining = run.begin("JoinGroup", second.join.clone());
    run.until("DescribeGroups", json!({"Groups": [group]}), |it| it["Groups"][0]["Members"][1].is_object());
    run.ask("Heartbeat", first.heartbeat());
    run.ask("SyncGroup", first.sync(&topic, &[]));
    run.ask("OffsetCommit", first.commit(&topic, 4));
    let outdated = first.heartbeat();
    first.join(run);
    second.joined(run.finish(joining));
    let syncing = run.begin("SyncGroup", second.sync(&topic, &[]));
    let shares = first.sync(&topic, &[(&first, &[0]), (&second, &[1])]);
    run.ask_exactly("SyncGroup", run.version("SyncGroup"), shares);
    run.finish(syncing);
    run.ask("Heartbeat", outdated);
    second.join(run);
    describe(run, &group);

    run.ask("LeaveGroup", first.leave());
    run.ask("Heartbeat", first.heartbeat());
    run.ask("Heartbeat", second.heartbeat());
    second.join(run);
    run.ask("LeaveGroup", second.leave());
    run.ask("LeaveGroup", second.leave());
    describe(run, &group);
    run.ask("OffsetFetch", topic.fetch_offsets(&group));
    run.ask("DeleteGroups", json!({"GroupsNames": [group]}));
    run.ask("Heartbeat", second.heartbeat());
    run.ask("SyncGroup", second.sync(&topic, &[]));
    run.ask("LeaveGroup", second.leave());
}

pub fn static_members(run: &mut Run<'_>) {
    if run.version("JoinGroup") < 5 {
        return;
    }
    let (topic, group) = (Topic::create(run, "kept", 2, &[]), run.name("group"));
    let [mut old, mut new] = [(); 2].map(|()| Member::new(run, &group, &topic, Some("instance")));
    old.join(run);
    run.ask("SyncGroup", old.sync(&topic, &[(&old, &[0, 1])]));
    new.join(run);
    for member in [&old, &new] {
        run.ask("SyncGroup", member.sync(&topic, &[]));
        run.ask("Heartbeat", member.heartbeat());
        run.ask("OffsetCommit", member.commit(&topic, 1));
    }
    run.ask("JoinGroup", old.join.clone());
    describe(run, &group);
    run.ask("LeaveGroup", old.leave());
    run.ask(
        "LeaveGroup",
        json!({"GroupId": group, "Members": [{"GroupInstanceId": "instance"}, {"GroupInstanceId": "other"}]}),
    );
    describe(run, &group);
}
