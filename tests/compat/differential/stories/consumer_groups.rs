use serde_json::{Value, json};

use super::classic_groups::{self, describe};
use super::{Run, TIMEOUT_MS, Topic, with};

const BEAT: &str = "ConsumerGroupHeartbeat";

/// It sends what it was last given. With `range`, and members that are named in order, both brokers assign alike.
struct Member {
    state: Value,
}

impl Member {
    fn joining(group: &str, name: &str, topic: &Topic) -> Value {
        json!({"GroupId": group, "MemberId": name, "RebalanceTimeoutMs": 300_000, "SubscribedTopicNames": [topic.name],
            "ServerAssignor": "range", "TopicPartitions": []})
    }

    #[track_caller]
    fn join(run: &mut Run<'_>, request: Value) -> Member {
        let mut member = Member { state: request };
        member.beat(run);
        let state = &member.state;
        member.state = json!({"GroupId": state["GroupId"], "MemberId": state["MemberId"], "MemberEpoch": state["MemberEpoch"],
            "InstanceId": state["InstanceId"], "TopicPartitions": state["TopicPartitions"]});
        member
    }

    #[track_caller]
    fn beat(&mut self, run: &mut Run<'_>) {
        let answer = run.ask(BEAT, self.state.clone());
        if answer["ErrorCode"] == 0 {
            self.state["MemberId"] = answer["MemberId"].clone();
            self.state["MemberEpoch"] = answer["MemberEpoch"].clone();
        }
        if answer["Assignment"].is_object() {
            self.state["TopicPartitions"] = answer["Assignment"]["TopicPartitions"].clone();
        }
    }

    fn at_epoch(&self, epoch: i32) -> Value {
        with(&self.state, json!({"MemberEpoch": epoch}))
    }

    fn commit(&self, topic: &Topic, partition: i32) -> Value {
        json!({"GroupId": self.state["GroupId"], "MemberId": self.state["MemberId"],
            "GenerationIdOrMemberEpoch": self.state["MemberEpoch"], "Topics": topic.offsets(partition, 5)})
    }
}

pub fn rebalancing(run: &mut Run<'_>) {
    let (topic, group) = (Topic::create(run, "shared", 2, &[]), run.name("group"));
    let joining = Member::joining(&group, "a", &topic);
    let wrong = [
        json!({"ServerAssignor": "unheard"}),
        json!({"SubscribedTopicNames": null}),
        json!({"RebalanceTimeoutMs": -1}),
        json!({"MemberEpoch": -2}),
    ];
    for changes in wrong {
        run.ask(BEAT, with(&joining, changes));
    }
    // In version 0 the broker makes the id.
    let id = if run.version(BEAT) == 0 && run.is_plain() { "" } else { "a" };
    let mut first = Member::join(run, with(&joining, json!({"MemberId": id})));
    first.beat(run);
    let outdated = [0, 1].map(|partition| first.commit(&topic, partition));
    describe(run, &group);
    run.ask(BEAT, with(&first.state, json!({"SubscribedTopicRegex": "("})));
    let resident = with(&Member::joining(&group, "b", &topic), json!({"InstanceId": "b", "RackId": "east"}));
    let mut second = Member::join(run, resident.clone());
    describe(run, &group);
    for _ in 0..2 {
        first.beat(run);
        describe(run, &group);
        second.beat(run);
    }
    for request in outdated.into_iter().chain([second.commit(&topic, 1)]) {
        // Kafka refuses older versions, which would end the story.
        match run.is_plain() {
            true => run.ask_exactly("OffsetCommit", run.version("OffsetCommit").max(9), request),
            false => run.ask("OffsetCommit", request),
        };
    }
    for epoch in [first.state["MemberEpoch"].clone(), json!(1)] {
        let mut request = topic.fetch_offsets(&group);
        request["Groups"][0] =
            with(&request["Groups"][0], json!({"MemberId": first.state["MemberId"], "MemberEpoch": epoch}));
        run.ask("OffsetFetch", request);
    }
    run.ask("OffsetDelete", topic.delete_offset(&group, 0));
    run.ask("DeleteGroups", json!({"GroupsNames": [group]}));
    run.ask("ListGroups", json!({"StatesFilter": ["stable"], "TypesFilter": ["consumer"]}));
    run.ask(BEAT, first.at_epoch(99));
    run.ask(BEAT, with(&first.state, json!({"GroupId": run.name("absent")})));
    run.ask(BEAT, with(&resident, json!({"MemberId": "c"})));
    run.ask(BEAT, second.at_epoch(-2));
    describe(run, &group);
    let mut successor = Member::join(run, with(&resident, json!({"MemberId": "c"})));
    second.beat(run);
    let grown = json!([{"Name": topic.name, "Count": 4, "Assignments": null}]);
    run.ask("CreatePartitions", json!({"Topics": grown, "TimeoutMs": TIMEOUT_MS}));
    run.ask(BEAT, first.at_epoch(-1));
    successor.beat(run);
    run.ask(BEAT, with(&successor.state, json!({"SubscribedTopicNames": [run.name("absent")]})));
    run.ask(BEAT, successor.at_epoch(-1));
    first.beat(run);
    describe(run, &group);
    run.ask("DeleteGroups", json!({"GroupsNames": [group]}));
}

pub fn migration(run: &mut Run<'_>) {
    let (topic, group) = (Topic::create(run, "moved", 2, &[]), run.name("group"));
    let instance = (run.version("JoinGroup") >= 5).then_some("a");
    let mut old = classic_groups::Member::new(run, &group, &topic, instance);
    old.join(run);
    run.ask("SyncGroup", old.sync(&topic, &[(&old, &[0, 1])]));
    let mut new = Member::join(run, Member::joining(&group, "z", &topic));
    describe(run, &group);
    run.ask("Heartbeat", old.heartbeat());
    run.ask("OffsetCommit", old.commit(&topic, 1));
    old.join(run);
    run.ask("SyncGroup", old.sync(&topic, &[]));
    new.beat(run);
    run.ask("Heartbeat", old.heartbeat());
    describe(run, &group);
    run.ask(BEAT, new.at_epoch(-1));
    describe(run, &group);
    run.ask("Heartbeat", old.heartbeat());
    old.join(run);
    run.ask("LeaveGroup", old.leave());
    describe(run, &group);
}
