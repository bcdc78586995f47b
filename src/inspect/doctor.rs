//! What is wrong with a cluster, each thing with its evidence and its fix. No I/O.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Serialize;

use super::evidence::{Evidence, HOT_RECORDS, RECENT_MS};
use super::groups::{GroupView, topic_named};
use super::topics::TopicView;
use super::what_if::Case;
use crate::assign::Partitioner;
use crate::assign::partitioner::KeyHash;
use crate::wire::questions::Rebalance;

/// A transaction that is older has outlasted any usual timeout.
pub const STUCK_AFTER: Duration = Duration::from_mins(15);
const EXPIRING_DAYS: i64 = 14;
const LOOP_TURNS: usize = 6;
const HASHES: [(KeyHash, &str); 3] = [
    (KeyHash::Murmur2, "Java's murmur2"),
    (KeyHash::Crc32, "librdkafka's CRC-32"),
    (KeyHash::Fnv1a, "sarama's FNV-1a"),
];

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// Data is at risk, or clients are held up.
    pub urgent: bool,
    pub subject: String,
    pub evidence: String,
    pub fix: String,
}

struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, kind: &'static str, urgent: bool, subject: &str, evidence: String, fix: impl Into<String>) {
        self.0.push(Finding { kind, urgent, subject: subject.to_owned(), evidence, fix: fix.into() });
    }
}

/// The first few.
fn some<T: ToString>(items: &[T]) -> String {
    let shown = Vec::from_iter(items.iter().take(5).map(T::to_string)).join(", ");
    if items.len() > 5 { format!("{shown} and {} more", items.len() - 5) } else { shown }
}

/// The urgent ones come first.
pub fn diagnose(evidence: &Evidence, stuck_after: Duration) -> Vec<Finding> {
    let mut found = Findings(Vec::new());
    brokers(evidence, &mut found);
    evidence.topics.iter().for_each(|it| topic(evidence, it, &mut found));
    evidence.groups.iter().for_each(|it| group(evidence, it, &mut found));
    records(evidence, stuck_after, &mut found);
    found.0.sort_by_key(|it| !it.urgent);
    found.0
}

fn brokers(evidence: &Evidence, found: &mut Findings) {
    let up: Vec<_> = evidence.cluster.brokers.iter().filter(|it| it.address.is_some()).collect();
    for broker in &up {
        let subject = &format!("broker {}", broker.id);
        if let Some((address, problem)) = broker.address.as_ref().zip(broker.problem.as_ref()) {
            let fix = "Set its advertised.listeners to an address that clients can reach from here.";
            found.add("unreachable-address", true, subject, format!("It advertises {address}: {problem}."), fix);
        }
        if let Some((free, total)) = broker.free_bytes.zip(broker.disk_bytes).filter(|(free, total)| *free < total / 10)
        {
            let fix = "Lower retention.ms or retention.bytes on its largest topics, or add a broker and run `ottla cluster balance`.";
            found.add(
                "filling-disk",
                true,
                subject,
                format!("{} of {} MB are free.", free / 1_000_000, total / 1_000_000),
                fix,
            );
        }
        for (listener, expires_ms) in broker.node.iter().flat_map(|it| &it.certificates) {
            let days = expires_ms.saturating_sub(evidence.now.0).div_euclid(86_400_000);
            if days < EXPIRING_DAYS {
                let when = if days < 0 { "has expired".to_owned() } else { format!("expires in {days} day(s)") };
                let fix = "Replace the file in ssl.keystore.location; no restart is needed.";
                found.add(
                    "expiring-certificate",
                    days < 3,
                    subject,
                    format!("The certificate of listener {listener} {when}."),
                    fix,
                );
            }
        }
    }
    let (least, most) = (up.iter().min_by_key(|it| it.leaders), up.iter().max_by_key(|it| it.leaders));
    if let Some((least, most)) =
        least.zip(most).filter(|(least, most)| most.leaders - least.leaders > (most.leaders / 4).max(2))
    {
        let text = format!(
            "Broker {} leads {} partitions, and broker {} leads {}.",
            most.id, most.leaders, least.id, least.leaders
        );
        found.add("uneven-leaders", false, "cluster", text, "Run `ottla cluster balance`.");
    }
}

fn topic(evidence: &Evidence, topic: &TopicView, found: &mut Findings) {
    let (name, subject) = (&topic.name, &format!("topic {}", topic.name));
    let lacking: Vec<_> =
        topic.partitions.iter().filter(|it| it.is_under_replicated() || it.leader.is_none()).collect();
    if !lacking.is_empty() {
        let absent = lacking.iter().flat_map(|it| it.replicas.iter().filter(|id| !it.isr.contains(id)));
        let absent = some(&Vec::from_iter(std::collections::BTreeSet::from_iter(absent)));
        let (indexes, unled) =
            (Vec::from_iter(lacking.iter().map(|it| it.partition)), lacking.iter().filter(|it| it.leader.is_none()));
        let text =
            format!("Partition(s) {} lack broker(s) {absent}, and {} have no leader.", some(&indexes), unled.count());
        found.add(
            "under-replicated",
            true,
            subject,
            text,
            "Start those brokers, or move off a lost one with `ottla cluster drain ID`.",
        );
    }
    let (brokers, single) =
        (evidence.cluster.brokers.len(), topic.partitions.iter().filter(|it| it.replicas.len() == 1).count());
    if brokers > 1 && single > 0 {
        let fix = format!("Run `ottla topics alter {name} --replication-factor {}`.", brokers.min(3));
        found.add(
            "single-replica",
            false,
            subject,
            format!("{single} partition(s) are on one broker of {brokers}, and go with it."),
            fix,
        );
    }
    let since = evidence.recent.get(name).filter(|_| !topic.internal);
    let written = topic
        .partitions
        .iter()
        .filter_map(|it| Some((it.end? - since?.get(&it.partition).filter(|first| **first >= 0)?, it.partition)));
    // Without keys, one batch goes to one partition, and may hold very many.
    let threshold = if evidence.keyed.contains(name) { HOT_RECORDS } else { 100 * HOT_RECORDS };
    let (total, others) = (written.clone().map(|it| it.0).sum::<i64>(), topic.partitions.len() as i64 - 1);
    if let Some((most, index)) =
        written.max().filter(|(most, _)| *most >= threshold && most * others > 4 * (total - most))
    {
        let text = format!(
            "Partition {index} of {} took {most} of the last {} minutes' {total} records.",
            others + 1,
            RECENT_MS / 60_000
        );
        let fix = format!(
            "See which key it is with `ottla consume {name} -p {index} --offset -20 --json`, and choose a finer one."
        );
        found.add("hot-partition", false, subject, text, fix);
    }
}

fn group(evidence: &Evidence, group: &GroupView, found: &mut Findings) {
    let subject = &format!("group {}", group.id);
    if group.state == "Stable" && group.reads_topics {
        let idle: Vec<_> =
            group.members.iter().filter(|it| it.partition_count() == 0).map(|it| &it.client_id).collect();
        let outcomes = Case::of(group, &evidence.topics).outcomes();
        let best = outcomes.iter().find(|it| it.assignor == "sticky").map_or(0, |it| it.skew);
        let counts = || group.members.iter().map(|it| it.partition_count());
        let (least, most) = (counts().min().unwrap_or(0), counts().max().unwrap_or(0));
        if group.assignor == "range" && most - least > best.max(1) {
            let text =
                format!("Range gives one member {most} partitions and another {least}; sticky would differ by {best}.");
            found.add(
                "range-skew",
                false,
                subject,
                text,
                "Use cooperative-sticky, or group.protocol=consumer with uniform.",
            );
        } else if !idle.is_empty() {
            let text = format!("{} of {} members have no partition: {}.", idle.len(), group.members.len(), some(&idle));
            found.add(
                "idle-members",
                false,
                subject,
                text,
                "Run fewer consumers, or add partitions with `ottla topics alter --partitions`.",
            );
        }
    }
    // A group that only grows or only shrinks is being deployed.
    let recent: Vec<_> =
        group.history.iter().flatten().filter(|it| it.started_ms > evidence.now.0 - RECENT_MS).collect();
    // One whose members all leave by themselves is a job that runs again and again.
    let has_ended = |it: &Rebalance| it.members == 0 && it.causes.iter().all(|cause| cause.ends_with("\" left"));
    let turns = recent.array_windows().filter(|three| !three.iter().any(|it| has_ended(it))).filter(|[a, b, c]| {
        !((a.members < b.members && b.members < c.members) || (a.members > b.members && b.members > c.members))
    });
    if let Some(last) = recent.last().filter(|_| turns.count() >= LOOP_TURNS.max(3 * group.members.len())) {
        let text =
            format!("{} rebalances in {} minutes; the last: {}.", recent.len(), RECENT_MS / 60_000, some(&last.causes));
        let fix = "See `ottla groups history`. Raise max.poll.interval.ms if members stall, and set group.instance.id if they restart.";
        found.add("rebalance-loop", true, subject, text, fix);
    }
    let at_risk = group.partitions.iter().filter_map(|it| {
        let (name, lost) = (format!("{}-{}", it.topic, it.partition), it.start? - it.committed?);
        // One offset may be a transaction's marker.
        if lost > 1 {
            return Some(format!("{name} has lost {lost} unread records"));
        }
        let (age, retention) = (it.lag_seconds?, *evidence.retention_ms.get(&it.topic)? as f64 / 1000.0);
        (age > 0.8 * retention)
            .then(|| format!("{name} has unread records that are {age:.0} s old, and keeps them for {retention:.0} s"))
    });
    if let at_risk @ [_, ..] = &at_risk.collect::<Vec<_>>()[..] {
        let fix =
            "Speed its consumers up or raise the topic's retention.ms. If it is unused, run `ottla groups delete`.";
        found.add("retention-risk", true, subject, format!("{}.", some(at_risk)), fix);
    }
}

fn records(evidence: &Evidence, stuck_after: Duration, found: &mut Findings) {
    for (topic, key, partitions) in &evidence.split_keys {
        let count = topic_named(&evidence.topics, topic).map_or(0, |it| it.partitions.len() as u32);
        let sends = |count: u32, index: i32| {
            let count = NonZeroU32::new(count)?;
            HASHES
                .into_iter()
                .find_map(|(mut hash, name)| (hash.partition(Some(key), count) == Some(index as u32)).then_some(name))
        };
        let explain = |&index: &i32| match (
            sends(count, index),
            (1..count).rev().take(64).find_map(|was| Some((was, sends(was, index)?))),
        ) {
            (Some(hash), _) => format!("{index} (by {hash})"),
            (_, Some((was, hash))) => format!("{index} (by no hash now; by {hash} if there were {was} partitions)"),
            _ => format!("{index} (by no known hash)"),
        };
        let places = some(&Vec::from_iter(partitions.iter().map(explain)));
        let text = format!("Key {:?} is in partitions {places}, so its order is lost.", String::from_utf8_lossy(key));
        let fix = "Give all producers one hash, such as librdkafka's partitioner=murmur2_random, and add no partitions to a keyed topic.";
        found.add("split-key", false, &format!("topic {topic}"), text, fix);
    }
    for (topic, index, offset, time) in evidence
        .open_transactions
        .iter()
        .filter(|it| i128::from(evidence.now.0 - it.3.0) >= stuck_after.as_millis() as i128)
    {
        let text = format!(
            "A transaction from {} minutes ago holds readers of partition {index} at offset {offset}.",
            (evidence.now.0 - time.0) / 60_000
        );
        let fix = format!(
            "Restart its producer, or run `kafka-transactions.sh abort --topic {topic} --partition {index} --start-offset {offset}`."
        );
        found.add("stuck-transaction", true, &format!("topic {topic}"), text, fix);
    }
}
