//! Compares the two products' results, and puts them into words.

use super::run::{Results, Verdict};
use super::suite::{Outcome, Suite};

/// The ids of tests that pass only against Kafka, each with the API that it needs and Ottla does not advertise.
const EXCEPTIONS: &[(&str, &str)] = &[];
const METHOD: &str = "\
Each test has a process of its own, and one that fails is tried once more, alone. librdkafka's run in full on three nodes,
with classic groups and with KIP-848 (`consumer`). They need Kafka's `group.initial.rebalance.delay.ms` of 3000, where
Ottla's default is 0. franz-go's run on one node, and cover both kinds of group.";
/// A longer list of tests is given as its length.
const MOST_NAMES: usize = 6;

fn has_passed(verdict: &Verdict) -> bool {
    verdict.outcome == Outcome::Passed
}

pub fn problems(kafka: &Results, ottla: &Results) -> Vec<String> {
    let problem = |(id, verdict): (&String, &Verdict)| {
        let is_listed = EXCEPTIONS.iter().any(|(listed, _)| listed == id);
        // In a run without Kafka, every failure counts.
        let is_due = kafka.get(id).map_or(verdict.outcome == Outcome::Failed, has_passed);
        match (has_passed(verdict), is_listed) {
            (true, true) => Some(format!("{id} passes, so it is no exception")),
            (false, false) if is_due => Some(format!("{id}: {:?} against Ottla", verdict.outcome)),
            _ => None,
        }
    };
    ottla.iter().filter_map(problem).collect()
}

pub fn text(suites: &[Suite], kafka: &Results, ottla: &Results) -> String {
    let mut lines = vec![
        "| Suite | Version | Tests | Pass against Kafka | Pass against Ottla | Pass at a second try: Kafka, Ottla |"
            .to_owned(),
        "|---|---|---|---|---|---|".to_owned(),
    ];
    for suite in suites {
        let count = |is_counted: fn(&Verdict) -> bool| {
            [kafka, ottla].map(|all| suite.tests().filter(|test| all.get(&test.id).is_some_and(is_counted)).count())
        };
        let (name, version, tests) = (&suite.name, &suite.version, suite.tests().count());
        let ([kafka, ottla], again) = (count(has_passed), count(|it| has_passed(it) && it.is_second_try));
        lines.push(format!("| {name} | {version} | {tests} | {kafka} | {ottla} | {}, {} |", again[0], again[1]));
    }

    lines.push(format!("\n{METHOD}"));
    lines.extend(EXCEPTIONS.is_empty().then(|| "None is excepted for an API that Ottla lacks.".to_owned()));
    lines.push("\n| Suite | Tests that | Which |\n|---|---|---|".to_owned());
    let mut rows: Vec<(Vec<&str>, String)> = Vec::new();
    for suite in suites {
        for note in notes(suite, kafka, ottla) {
            match rows.iter_mut().find(|(_, same)| *same == note) {
                Some((names, _)) => names.push(&suite.name),
                None => rows.push((vec![&suite.name], note)),
            }
        }
    }
    lines.extend(rows.iter().map(|(names, note)| format!("| {} | {note} |", names.join(", "))));
    lines.join("\n")
}

/// The last two cells of a row for each kind of test that was left out, or did not pass against both.
fn notes(suite: &Suite, kafka: &Results, ottla: &Results) -> Vec<String> {
    let mut kinds: Vec<(String, Vec<&str>)> = Vec::new();
    for test in suite.tests() {
        let outcomes = [kafka, ottla].map(|all| all.get(&test.id).map(|verdict| verdict.outcome));
        let kind = match (EXCEPTIONS.iter().find(|(id, _)| *id == test.id), outcomes) {
            (Some((_, api)), _) => format!("need {api}, which Ottla does not advertise"),
            (_, [None | Some(Outcome::Passed), None | Some(Outcome::Passed)]) => continue,
            (_, [kafka, ottla]) if kafka == ottla => format!("{} against both", verb(kafka)),
            (_, [kafka, ottla]) => format!("{} against Kafka, and {} against Ottla", verb(kafka), verb(ottla)),
        };
        let name = test.id.split_once('/').unwrap().1;
        match kinds.iter_mut().find(|(same, _)| *same == kind) {
            Some((_, names)) => names.push(name),
            None => kinds.push((kind, vec![name])),
        }
    }
    let left_out = suite.left_out.iter().map(|(reason, names)| {
        let which = if names.len() > MOST_NAMES { format!("{} tests", names.len()) } else { names.join(", ") };
        format!("are left out, as they {reason} | {which}")
    });
    kinds.iter().map(|(kind, names)| format!("{kind} | {}", names.join(", "))).chain(left_out).collect()
}

fn verb(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        Some(Outcome::Passed) => "pass",
        Some(Outcome::Skipped) => "skip themselves",
        Some(Outcome::Failed) => "fail",
        None => "were not run",
    }
}
