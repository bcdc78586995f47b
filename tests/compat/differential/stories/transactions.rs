use serde_json::{Value, json};

use super::classic_groups::Member;
use super::{Run, Topic, batch, with};

const TRANSACTIONAL: i16 = 16;

#[derive(Clone)]
struct Producer {
    name: String,
    id: Value,
    epoch: Value,
    sequence: i32,
}

impl Producer {
    #[track_caller]
    fn start(run: &mut Run<'_>) -> Producer {
        let mut producer = Producer { name: run.name("producer"), id: (-1).into(), epoch: (-1).into(), sequence: 0 };
        producer.follow(&run.ask("InitProducerId", producer.init()));
        producer
    }

    /// Takes a new epoch, if the answer has one.
    fn follow(&mut self, answer: &Value) {
        if answer["ErrorCode"] == 0 && answer["ProducerId"].is_string() {
            (self.id, self.epoch, self.sequence) = (answer["ProducerId"].clone(), answer["ProducerEpoch"].clone(), 0);
        }
    }

    fn with(&self, fields: Value) -> Value {
        with(&json!({"TransactionalId": self.name, "ProducerId": self.id, "ProducerEpoch": self.epoch}), fields)
    }

    fn init(&self) -> Value {
        self.with(json!({"TransactionTimeoutMs": 600_000}))
    }

    fn add(&self, topic: &Topic, partitions: &[i32]) -> Value {
        let topics = json!([{"Name": topic.name, "Partitions": partitions}]);
        json!({"Transactions": [self.with(json!({"Topics": topics}))], "V3AndBelowTransactionalId": self.name,
            "V3AndBelowProducerId": self.id, "V3AndBelowProducerEpoch": self.epoch, "V3AndBelowTopics": topics})
    }

    #[track_caller]
    fn produce(&mut self, run: &mut Run<'_>, topic: &Topic) {
        let header = json!({"Attributes": TRANSACTIONAL, "ProducerId": self.id, "ProducerEpoch": self.epoch, "BaseSequence": self.sequence});
        let request =
            with(&topic.produce(0, with(&batch(run.time_ms, &["a"]), header)), json!({"TransactionalId": self.name}));
        self.sequence +=
            i32::from(run.ask("Produce", request)["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0);
    }

    #[track_caller]
    fn end(&mut self, run: &mut Run<'_>, commits: bool) {
        self.follow(&run.ask("EndTxn", self.with(json!({"Committed": commits}))));
    }

    #[track_caller]
    fn describe(&self, run: &mut Run<'_>, topic: &Topic) {
        run.ask("DescribeTransactions", json!({"TransactionalIds": [self.name]}));
        run.ask("DescribeProducers", topic.describe_producers());
        run.ask("Fetch", with(&topic.fetch(&[(0, 0)]), json!({"IsolationLevel": 1})));
        run.ask("ListOffsets", with(&topic.list_offsets(0, -1), json!({"IsolationLevel": 1})));
    }
}

pub fn ending(run: &mut Run<'_>) {
    let (topic, mut producer) = (Topic::create(run, "atomic", 2, &[]), Producer::start(run));
    producer.describe(run, &topic);
    producer.end(run, true);
    producer.end(run, false);
    run.ask("AddPartitionsToTxn", producer.add(&topic, &[0, 2]));
    for commits in [true, false] {
        run.ask("AddPartitionsToTxn", producer.add(&topic, &[0, 1]));
        producer.produce(run, &topic);
        producer.produce(run, &topic);
        producer.describe(run, &topic);
        let filters = json!({"StateFilters": ["Ongoing", "Unheard"], "ProducerIdFilters": [producer.id]});
        run.ask("ListTransactions", with(&filters, json!({"TransactionalIdPattern": run.name(".*")})));
        let mut repeating = producer.clone();
        producer.end(run, commits);
        repeating.clone().end(run, commits);
        repeating.end(run, !commits);
        producer.describe(run, &topic);
    }
    producer.produce(run, &topic);
    producer.end(run, true);
    run.ask("Fetch", topic.fetch(&[(0, 0), (1, 0)]));
    run.ask("ListTransactions", json!({}));
    run.ask("ListTransactions", json!({"TransactionalIdPattern": "("}));
    run.ask("DescribeTransactions", json!({"TransactionalIds": [run.name("absent")]}));
}

pub fn offsets(run: &mut Run<'_>) {
    let (topic, group, mut producer) = (Topic::create(run, "input", 2, &[]), run.name("group"), Producer::start(run));
    let stable = with(&topic.fetch_offsets(&group), json!({"RequireStable": true}));
    let commit = |producer: &Producer, topics: Value| producer.with(json!({"GroupId": group, "Topics": topics}));
    run.ask("TxnOffsetCommit", commit(&producer, topic.offsets(1, 1)));
    for (offset, commits) in [(5, true), (6, false)] {
        run.ask("AddOffsetsToTxn", producer.with(json!({"GroupId": group})));
        run.ask("TxnOffsetCommit", commit(&producer, topic.offsets(0, offset)));
        run.ask("TxnOffsetCommit", commit(&producer, Topic::unknown(run).offsets(0, offset)));
        run.ask("OffsetFetch", stable.clone());
        run.ask("OffsetFetch", topic.fetch_offsets(&group));
        producer.end(run, commits);
        run.ask("OffsetFetch", stable.clone());
    }
    let mut member = Member::new(run, &group, &topic, None);
    member.join(run);
    run.ask("SyncGroup", member.sync(&topic, &[(&member, &[0, 1])]));
    run.ask("AddOffsetsToTxn", producer.with(json!({"GroupId": group})));
    for changes in [json!({}), json!({"GenerationIdOrMemberEpoch": 9}), json!({"MemberId": "nobody"})] {
        run.ask("TxnOffsetCommit", producer.with(with(&member.commit(&topic, 7), changes)));
    }
    producer.end(run, true);
    run.ask("OffsetFetch", stable);
}

pub fn fencing(run: &mut Run<'_>) {
    let (topic, mut old) = (Topic::create(run, "fenced", 2, &[]), Producer::start(run));
    run.ask("AddPartitionsToTxn", old.add(&topic, &[0]));
    old.produce(run, &topic);
    let mut new = Producer::start(run);
    new.describe(run, &topic);
    old.produce(run, &topic);
    run.ask("AddPartitionsToTxn", old.add(&topic, &[0]));
    run.ask("AddOffsetsToTxn", old.with(json!({"GroupId": run.name("group")})));
    run.ask("TxnOffsetCommit", old.with(json!({"GroupId": run.name("group"), "Topics": topic.offsets(0, 1)})));
    old.end(run, true);
    run.ask("InitProducerId", old.init());
    run.ask("InitProducerId", with(&new.init(), json!({"TransactionTimeoutMs": 900_001})));
    let bump = new.init();
    for _ in 0..2 {
        new.follow(&run.ask("InitProducerId", bump.clone()));
    }
    run.ask("AddPartitionsToTxn", new.add(&topic, &[0]));
    new.produce(run, &topic);
    // As an operator aborts a transaction that hangs.
    for producer in [&old, &new] {
        let topics = json!([{"Name": topic.name, "PartitionIndexes": [0, 2]}]);
        run.ask(
            "WriteTxnMarkers",
            json!({"Markers": [{"ProducerId": producer.id, "ProducerEpoch": producer.epoch, "Topics": topics}]}),
        );
    }
    new.describe(run, &topic);
}
