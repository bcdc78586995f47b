//! What was compared, and what differed.

use std::collections::BTreeSet;

use std::fmt;
use std::panic::Location;

use serde_json::Value;

use super::compare::{KAFKA, Mismatch, OTTLA, errors, has_repeats};
use super::deliberate::{Case, DELIBERATE};
use super::run::Versions;

/// One request with both answers.
pub struct Exchange {
    pub api: &'static str,
    pub version: i16,
    pub who: &'static str,
    pub request: Value,
    /// The field that was spoilt, if any.
    pub spoilt: Option<String>,
    /// Kafka refuses it even without that.
    pub has_two_faults: bool,
    pub answers: [Value; 2],
    pub mismatches: Vec<Mismatch>,
    pub step: &'static Location<'static>,
    /// How the story is told, and its spoilt requests so far.
    pub history: String,
}

impl Exchange {
    pub fn is_read_only(&self) -> bool {
        ["Describe", "List", "Find", "ApiVersions", "OffsetFetch", "OffsetFor"].iter().any(|it| self.api.contains(it))
    }

    /// Whether one broker may have done what the other has not.
    pub fn parts_ways(&self) -> bool {
        let may_have_worked =
            |it: &Mismatch| it.path.ends_with("ErrorCode") && it.values.iter().any(|code| *code == 0 || *code == -1);
        let differs = |it: &Mismatch| {
            ["", "GenerationId", "MemberEpoch"].contains(&it.path.as_str())
                || may_have_worked(it)
                || (it.path != "Assignment" && it.values.iter().any(Value::is_object))
        };
        // Both create a topic that Metadata asks for, whatever they answer.
        let is_alike = self.is_read_only() || (self.api == "Metadata" && self.spoilt.is_none());
        let stores_twice =
            self.api == "Produce" && has_repeats(&self.request) && errors(&self.answers[OTTLA]).is_empty();
        // Kafka matches a pattern in the background, assigns in the order of ids that it makes up, and forgets the
        // target of a member whose instance id changes.
        let is_random = |field: &str| {
            ["SubscribedTopicRegex", "InstanceId"].contains(&field)
                || (field == "MemberId" && self.request[field] == "")
        };
        let is_random = self.spoilt.as_deref().is_some_and(is_random) && errors(&self.answers[KAFKA]).is_empty();
        is_random || stores_twice || (!is_alike && self.mismatches.iter().any(differs))
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Exchange { api, version, who, step, .. } = self;
        let (file, spoilt) = (step.file().rsplit('/').next().unwrap(), self.spoilt.as_deref().unwrap_or(""));
        write!(f, "{file}:{} {api} v{version} {who} {spoilt}: {}", step.line(), brief(&self.request, 700))
    }
}

#[derive(Default)]
pub struct Tally {
    pub requests: u64,
    /// By Kafka, in whole or in part.
    pub refused: u64,
    /// Answers with a deliberate difference.
    pub differing: u64,
    pub error_codes: BTreeSet<i64>,
    compared: BTreeSet<(String, i16)>,
    /// The rows of `DELIBERATE` that were met.
    pub met: BTreeSet<&'static str>,
    /// Their kinds. The first of each is printed.
    pub unexplained: BTreeSet<String>,
}

fn brief(value: &Value, limit: usize) -> String {
    value.to_string().replace(&"x".repeat(130), "x..").replace('"', "").chars().take(limit).collect()
}

impl Tally {
    /// Returns false for a difference that is not deliberate. The first of each kind is printed.
    pub fn add(&mut self, exchange: &Exchange) -> bool {
        let (Exchange { api, version, answers, mismatches, history, .. }, mut is_explained) = (exchange, true);
        let codes = errors(&answers[KAFKA]);
        self.requests += 1;
        self.refused += u64::from(!codes.is_empty() || !answers[KAFKA].is_object());
        self.differing += u64::from(!mismatches.is_empty());
        self.error_codes.extend(codes);
        self.compared.insert((api.to_string(), *version));
        // The other fields differ because the error does.
        let is_code = |it: &Mismatch| it.path.ends_with("ErrorCode");
        let has_code = mismatches.iter().any(is_code);
        for mismatch in mismatches.iter().filter(|it| !has_code || is_code(it)) {
            if let Some((row, _)) = DELIBERATE.iter().find(|(_, explains)| explains(&Case(exchange, mismatch))) {
                self.met.insert(row);
                continue;
            }
            let field = String::from_iter(mismatch.path.split(['[', ']']).step_by(2));
            let [kafka, ottla] = mismatch.values.each_ref().map(|it| brief(it, 200));
            let values = if has_code { format!("{kafka}/{ottla}") } else { String::new() };
            if is_explained && self.unexplained.insert(format!("{api} {field} {values} {:?}", exchange.spoilt)) {
                println!(
                    "{api} {}: Kafka {kafka}, Ottla {ottla}\n    {exchange}\n    {history}",
                    brief(&mismatch.path.as_str().into(), 200)
                );
            }
            is_explained = false;
        }
        is_explained
    }

    pub fn never_compared(&self, offered: &Versions) -> Vec<(String, i16)> {
        let all = offered.iter().flat_map(|(api, versions)| versions.clone().map(|version| (api.clone(), version)));
        all.filter(|it| !self.compared.contains(it)).collect()
    }
}
