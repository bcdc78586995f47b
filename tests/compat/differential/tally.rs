//! What was compared, and what differed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::panic::Location;

use serde_json::Value;

use super::compare::{KAFKA, Mismatch, OTTLA, errors};
use super::deliberate::DELIBERATE;
use super::run::{Telling, Versions};

/// One request with both answers.
pub struct Exchange<'a> {
    pub api: &'a str,
    pub version: i16,
    pub who: &'a str,
    pub request: &'a Value,
    /// The field that was spoilt, if any.
    pub spoilt: Option<&'a str>,
    pub answers: [&'a Value; 2],
    pub step: &'static Location<'static>,
    pub telling: Telling,
}

#[derive(Default)]
pub struct Tally {
    runs: u64,
    pub requests: u64,
    /// By Kafka, in whole or in part.
    pub refused: u64,
    /// Answers with a deliberate difference.
    pub differing: u64,
    pub error_codes: BTreeSet<i64>,
    compared: BTreeSet<(String, i16)>,
    /// The rows of `DELIBERATE` that were met.
    pub met: BTreeSet<&'static str>,
    /// By kind: how often, and the first one.
    unexplained: BTreeMap<String, (u64, String)>,
}

fn brief(value: &Value, limit: usize) -> String {
    value.to_string().replace(&"x".repeat(20), "").replace('"', "").chars().take(limit).collect()
}

impl Tally {
    pub fn next_run(&mut self) -> u64 {
        self.runs += 1;
        self.runs
    }

    pub fn add(&mut self, exchange: &Exchange<'_>, mismatches: &[Mismatch]) {
        let Exchange { api, version, who, request, spoilt, answers, step, telling } = exchange;
        let codes = errors(answers[KAFKA]);
        self.requests += 1;
        self.refused += u64::from(!codes.is_empty() || !answers[KAFKA].is_object());
        self.differing += u64::from(!mismatches.is_empty());
        self.error_codes.extend(codes);
        self.compared.insert((api.to_string(), *version));
        // The other fields differ because the error does.
        let is_code = |it: &&Mismatch| it.path.ends_with("ErrorCode");
        let has_code = mismatches.iter().any(|it| is_code(&it));
        for mismatch in mismatches.iter().filter(|it| !has_code || is_code(it)) {
            if let Some((row, _)) = DELIBERATE.iter().find(|(_, explains)| explains(exchange, mismatch)) {
                self.met.insert(row);
                continue;
            }
            let field = String::from_iter(mismatch.path.split(['[', ']']).step_by(2));
            let [kafka, ottla] = mismatch.values.each_ref().map(|it| brief(it, 200));
            let values = if has_code { format!("{kafka}/{ottla}") } else { String::new() };
            let example = || {
                let (place, request) =
                    (format!("{}:{}", step.file().rsplit('/').next().unwrap(), step.line()), brief(request, 500));
                let path = mismatch.path.replace(&"x".repeat(20), "");
                format!(
                    "{path}: Kafka {kafka}, Ottla {ottla}\n    {place} {telling:?} v{version} {who} {}: {request}",
                    spoilt.unwrap_or("")
                ) + &std::env::var("OTTLA_ANSWERS")
                    .map_or(String::new(), |_| format!("\n    {}\n    {}", answers[KAFKA], answers[OTTLA]))
            };
            self.unexplained.entry(format!("{api} {field} {values}")).or_insert_with(|| (0, example())).0 += 1;
        }
    }

    pub fn unexplained(&self) -> String {
        let mut text = String::new();
        for (kind, (count, example)) in &self.unexplained {
            writeln!(text, "{} ({count}x) {example}", kind.split(' ').next().unwrap()).unwrap();
        }
        text
    }

    pub fn never_compared(&self, offered: &Versions) -> Vec<(String, i16)> {
        let all = offered.iter().flat_map(|(api, versions)| versions.clone().map(|version| (api.clone(), version)));
        all.filter(|it| !self.compared.contains(it)).collect()
    }
}
