//! The differences that Ottla means to have, each by the words that start its row in `docs/compatibility.md`.

use serde_json::Value;

use super::compare::{KAFKA, Mismatch, OTTLA, errors, has_repeats};
use super::schema::NO_ID;
use super::side::{ADMIN, CLOSED, WAITS};
use super::tally::Exchange;

/// Kafka does not answer some wrong requests of these kinds.
pub const NEVER_ANSWERED: [&str; 3] = ["Produce", "AddPartitionsToTxn", "DescribeUserScramCredentials"];

/// A mismatch, with the request that it is about.
pub struct Case<'a>(pub &'a Exchange, pub &'a Mismatch);

impl Case<'_> {
    /// Whether it is in one of these requests, and its path has one of these parts.
    fn at(&self, apis: &str, parts: &str) -> bool {
        apis.split(' ').any(|api| api == self.0.api) && parts.split(' ').any(|part| self.1.path.contains(part))
    }

    /// Whether Kafka and Ottla refuse one of these requests with these codes, or 0.
    fn codes(&self, apis: &str, kafka: i16, ottla: i16) -> bool {
        self.at(apis, "ErrorCode") && self.1.values == [kafka, ottla]
    }

    fn kafka(&self) -> &Value {
        &self.1.values[KAFKA]
    }

    fn ottla(&self) -> &Value {
        &self.1.values[OTTLA]
    }

    /// Whether only one of the two lists this item.
    fn is_unpaired(&self) -> bool {
        self.1.path.ends_with(']') && self.1.values.iter().any(Value::is_null)
    }

    fn spoils(&self, fields: &str) -> bool {
        fields.split(' ').any(|field| self.0.spoilt.as_deref() == Some(field))
    }

    fn asks(&self, text: &str) -> bool {
        self.0.request.to_string().contains(text)
    }
}

type Explains = fn(&Case<'_>) -> bool;

pub const DELIBERATE: &[(&str, Explains)] = &[
    ("ApiVersions lists only", |it| {
        let is_absent = it.at("ApiVersions", "ApiKeys Features") && it.ottla().is_null();
        is_absent || it.at("ApiVersions", "FeaturesEpoch SupportedFeatures[")
    }),
    ("Where Kafka gives `UNKNOWN_SERVER_ERROR`", |it| {
        let has_failed = it.0.answers[KAFKA] == CLOSED || errors(&it.0.answers[KAFKA]).contains(&-1);
        let is_ignored = NEVER_ANSWERED.contains(&it.0.api) && it.0.answers[KAFKA] == WAITS;
        let loses_its_place = it.0.api == "DescribeTopicPartitions" && it.asks(&i32::MAX.to_string());
        (has_failed && (!errors(&it.0.answers[OTTLA]).is_empty() || it.spoils("MaxBytes PartitionMaxBytes SessionId")))
            || loses_its_place
            || is_ignored
    }),
    ("A request with several faults", |it| {
        // Ottla checks rights first.
        let is_in_order = it.0.who == ADMIN || [29, 30, 31, 53].iter().any(|code| it.ottla() == code);
        let is_stranger = it.spoils("ProducerId ProducerEpoch") && *it.ottla() == 45;
        (it.0.has_two_faults || is_stranger)
            && is_in_order
            && it.at(it.0.api, "ErrorCode")
            && !it.1.values.contains(&0.into())
    }),
    ("What a request repeats", |it| {
        let counts_twice = it
            .at("AlterClientQuotas JoinGroup", "ErrorCode ProtocolName GenerationId SkipAssignment Leader")
            || it.0.answers[KAFKA] == WAITS;
        has_repeats(&it.0.request) && (it.is_unpaired() || counts_twice)
    }),
    ("A request that is refused as a whole", |it| {
        let is_refused = |answer: &Value| answer["ErrorCode"].as_i64().is_some_and(|code| code != 0);
        (it.is_unpaired() || (it.at("JoinGroup", "MemberId") && it.kafka() == ""))
            && it.0.answers.iter().all(is_refused)
    }),
    ("Values that make no sense", |it| {
        let is_invalid = it.at(it.0.api, "ErrorCode") && [42, 49, 87, 93].iter().any(|code| it.ottla() == code);
        let is_negative = it.spoils("ProducerId ProducerEpoch")
            && ["Id\":-", "Epoch\":-"].iter().any(|end| it.asks(&format!("Producer{end}")));
        let is_unknown = it.spoils("IsolationLevel") || it.at("DescribeAcls DeleteAcls", "ErrorCode");
        let is_none = it.at("OffsetForLeaderEpoch", "") && it.asks("\"LeaderEpoch\":-2");
        let is_skipped = it.codes("IncrementalAlterConfigs", 40, 0) && it.asks("\"Value\":\"\"");
        let is_twice =
            it.at("AlterClientQuotas", "") && it.spoils("EntityType") && errors(&it.0.answers[OTTLA]) == [42];
        is_none
            || is_skipped
            || is_twice
            || is_invalid && (is_negative || is_unknown || it.spoils("Salt SaltedPassword"))
    }),
    ("A broker's settings", |it| {
        (it.at("DescribeConfigs", "Results[4,1].Configs[") && it.spoils("ConfigurationKeys"))
            || it.at("ListConfigResources", "[8,1]")
    }),
    ("A fetch session ends with its connection", |it| {
        it.at("Fetch", "ErrorCode") && *it.ottla() == 70 && it.0.who != ADMIN
    }),
    ("A KIP-848 member is told its partitions", |it| {
        let confirms = it.0.request["TopicPartitions"] == it.ottla()["TopicPartitions"]
            && it.0.request["MemberEpoch"] == it.0.answers[OTTLA]["MemberEpoch"];
        it.at("ConsumerGroupHeartbeat", "Assignment") && it.kafka().is_null() && it.ottla().is_object() && !confirms
    }),
    ("A static KIP-848 member may repeat its join", |it| {
        let join = format!("MemberEpoch:0,MemberId:{},", it.0.request["MemberId"].as_str().unwrap_or(""));
        it.codes("ConsumerGroupHeartbeat", 111, 0) && (it.0.history.contains(&join) || it.spoils("MemberId"))
    }),
    ("A pattern is matched at once", |it| {
        it.spoils("SubscribedTopicRegex") && it.at("ConsumerGroupHeartbeat", "MemberEpoch Assignment")
    }),
    ("A KIP-848 group makes its target", |it| {
        let state =
            |side: usize, name: &str| it.0.answers[side].to_string().contains(&format!("\"GroupState\":\"{name}\""));
        let is_away = it.at("ListGroups", "") || it.0.answers[OTTLA].to_string().contains("\"MemberEpoch\":-2");
        (it.at("ConsumerGroupDescribe ListGroups", "GroupState Assignment") && state(KAFKA, "Assigning"))
            || (it.1.values == ["Reconciling", "Stable"] && is_away)
            || (it.codes("Heartbeat", 0, 27) && it.0.step.file().ends_with("consumer_groups.rs"))
    }),
    ("A KIP-848 heartbeat of the previous epoch", |it| {
        it.spoils("MemberEpoch") && it.at("ConsumerGroupHeartbeat", "Assignment.TopicPartitions")
    }),
    ("A group that returns to the classic protocol", |it| {
        (it.at("DescribeGroups JoinGroup", "MemberAssignment GenerationId") || it.codes("Heartbeat", 22, 27))
            && it.0.history.contains(" SubscribedTopicNames: ")
    }),
    ("A KIP-848 member may commit", |it| it.codes("OffsetCommit", 35, 0)),
    ("A topic that a request names without partitions", |it| {
        let lists =
            ["Topics", "TopicResults", "Partitions", "PartitionResponses", "PartitionResult", "ResultsByPartition"];
        let is_bare = |item: &Value| lists.iter().any(|name| item.to_string().contains(&format!("\"{name}\":[]")));
        it.is_unpaired() && it.asks("[]") && it.0.spoilt.is_some() && it.1.values.iter().any(is_bare)
    }),
    ("Some defaults differ", |it| {
        it.at("CreateTopics DescribeConfigs", "[max.decompressed.message.bytes]")
            || (it.at("CreateTopics DescribeConfigs", "[min.insync.replicas]")
                && (*it.kafka() == 3 || it.kafka()["ConfigSource"] == 3))
    }),
    ("A setting's synonyms", |it| {
        it.at("DescribeConfigs", ".Synonyms[") && it.is_unpaired() && it.1.values.iter().any(|it| it["Source"] == 5)
    }),
    ("Metadata answers with a topic that it has just created", |it| it.codes("Metadata", 3, 0)),
    ("Metadata takes ids", |it| {
        let is_by_id = |topic: &Value| topic["Name"].is_null() || topic.get("TopicId").is_some_and(|id| id != NO_ID);
        let topics = it.0.request["Topics"].as_array().map_or(&[][..], |topics| topics);
        it.0.api == "Metadata"
            && topics.iter().any(is_by_id)
            && (it.0.version < 12 || !topics.iter().all(is_by_id) || it.asks(NO_ID))
    }),
    ("A fetch returns only whole batches", |it| {
        it.at("Fetch", "AbortedTransactions[")
            && it.ottla().is_null()
            && it.is_unpaired()
            && it.spoils("MaxBytes PartitionMaxBytes")
    }),
    ("A static classic member that returns", |it| {
        let has_other_topics = it.spoils("Metadata") || it.0.history.contains(" Metadata: ");
        it.at("JoinGroup", "GenerationId SkipAssignment Leader Members[")
            && has_other_topics
            && it.0.request["GroupInstanceId"].is_string()
    }),
    ("One request may set a user's credentials", |it| {
        it.codes("AlterUserScramCredentials", 92, 0) && it.spoils("Mechanism")
    }),
    ("When a fetch session's answer is full", |it| {
        it.at("Fetch", "Partitions[") && it.spoils("MaxBytes") && it.0.request["SessionEpoch"].as_i64() > Some(0)
    }),
    ("A KIP-848 member raises the epoch", |it| {
        it.at("ConsumerGroupHeartbeat", "MemberEpoch") && it.asks("\"SubscribedTopicNames\":[]")
    }),
    ("A fetch's answer cuts", |it| it.at("Fetch", "Responses[") && it.is_unpaired() && it.asks(&"x".repeat(250))),
    ("A fetch session's deleted topic", |it| {
        it.codes("Fetch", 3, 100) && it.0.request["SessionEpoch"].as_i64() > Some(0)
    }),
    ("A fetch as a replica", |it| {
        it.at("Fetch ListOffsets", "")
            && (it.spoils("ReplicaId") || (it.spoils("LastFetchedEpoch") && it.codes("Fetch", 1, 0)))
    }),
    ("A KIP-848 heartbeat to a group that is gone", |it| it.codes("ConsumerGroupHeartbeat", 69, 25)),
    ("A KIP-848 member that is changing", |it| {
        it.at("ConsumerGroupHeartbeat", "HeartbeatIntervalMs") && *it.ottla() == 50
    }),
    ("A producer's last timestamp", |it| it.at("DescribeProducers", "LastTimestamp")),
    ("On a partition that was never written", |it| {
        it.codes("Produce", 0, 45) && it.0.answers[KAFKA]["Responses"][0]["PartitionResponses"][0]["BaseOffset"] == 0
    }),
    ("A batch with a negative sequence", |it| it.codes("Produce", 45, 0) && it.0.history.contains("BaseSequence:-")),
    ("A refused batch gets no log start offset", |it| {
        it.at("Produce", "LogStartOffset") && *it.ottla() == -1 && !errors(&it.0.answers[KAFKA]).is_empty()
    }),
    ("A repeated batch gets the answer", |it| {
        let is_outside = it.codes("Produce", 48, 0) && it.0.history.contains(" Attributes: ");
        is_outside || (it.at("Produce", "LogAppendTimeMs") && *it.ottla() == -1 && it.asks("\"ProducerId\":\"#"))
    }),
    ("The quorum's log", |it| {
        it.at("DescribeQuorum", "LogEndOffset HighWatermark LeaderEpoch")
            || it.codes("RemoveRaftVoter", 35, 127)
            || (it.at("DescribeLogDirs", "Topics[__") && it.at("DescribeLogDirs", "PartitionSize"))
    }),
];

#[test]
fn each_has_its_row_in_the_manual() {
    let page = include_str!("../../../docs/compatibility.md");
    DELIBERATE.iter().for_each(|(row, _)| assert!(page.contains(&format!("\n| {row}")), "{row}"));
}
