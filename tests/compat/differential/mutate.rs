//! Spoils one field of a request.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::schema::{Kind, NO_ID};

pub const UNKNOWN_ID: &str = "01234567-89ab-cdef-0123-456789abcdef";
/// Far from any that a broker hands out.
pub const UNKNOWN_PRODUCER: i64 = 1 << 40;

pub struct Mutator {
    pub rng: Rng,
    prefix: String,
    /// By field, the values of this run's earlier requests. Another topic or member is a likelier mistake than noise.
    seen: BTreeMap<String, Vec<Value>>,
}

struct Site<'a> {
    pointer: String,
    field: &'a str,
    kind: &'a Kind,
    is_nullable: bool,
}

fn sites<'a>(site: Site<'a>, value: &Value, version: i16, all: &mut Vec<Site<'a>>) {
    if let (Kind::List(item) | Kind::Records(item), Value::Array(items)) = (site.kind, value) {
        for (index, value) in items.iter().enumerate() {
            let pointer = format!("{}/{index}", site.pointer);
            sites(Site { pointer, field: site.field, kind: item, is_nullable: false }, value, version, all);
        }
    }
    for field in site.kind.fields(version).filter(|_| value.is_object()) {
        let (pointer, is_nullable) = (format!("{}/{}", site.pointer, field.name), field.is_nullable(version));
        sites(Site { pointer, field: &field.name, kind: &field.kind, is_nullable }, &value[&field.name], version, all);
    }
    all.push(site);
}

impl Mutator {
    pub fn new(seed: u64, prefix: &str) -> Mutator {
        Mutator { rng: Rng::with_seed(seed), prefix: prefix.to_owned(), seen: BTreeMap::new() }
    }

    /// Returns the field that it has changed, if any can be.
    pub fn spoil(&mut self, kind: &Kind, version: i16, request: &mut Value) -> Option<String> {
        let mut all = Vec::new();
        sites(Site { pointer: String::new(), field: "", kind, is_nullable: false }, request, version, &mut all);
        let mut choices = Vec::new();
        for site in &all {
            let value = request.pointer(&site.pointer).unwrap();
            if value.is_string() && !matches!(site.kind, Kind::Bytes) {
                let seen = self.seen.entry(site.field.to_owned()).or_default();
                seen.extend((!seen.contains(value)).then(|| value.clone()));
            }
            let mut others = self.alternatives(site, value);
            others.retain(|other| other != value);
            choices.extend(self.rng.choice(others).map(|other| (site, other)));
        }
        let (site, value) = self.rng.choice(choices)?;
        *request.pointer_mut(&site.pointer).unwrap() = value;
        Some(site.field.to_owned())
    }

    fn alternatives(&self, site: &Site<'_>, value: &Value) -> Vec<Value> {
        let (own, number) = (|name: &str| format!("{}{name}", self.prefix), value.as_i64().unwrap_or(0));
        let made_up = match (site.kind, site.field) {
            (Kind::Integer(_), "SessionTimeoutMs" | "TransactionTimeoutMs") => json!([-1, 0, i32::MAX]),
            // The answer would depend on who is faster.
            (Kind::Integer(_), field) if field.ends_with("Ms") || field == "DurationFilter" => json!([]),
            (Kind::Integer(_), "ProducerId" | "V3AndBelowProducerId" | "ProducerIdFilters") => {
                json!([-1, UNKNOWN_PRODUCER])
            }
            // Kafka would try to make that many.
            (Kind::Integer(_), "Count" | "NumPartitions") => json!([-2, -1, 0, 1, 7]),
            (Kind::Integer(1), _) => json!([-1, 0, 1, 2, 3, 4, 100]),
            (Kind::Integer(width), _) => {
                let largest = i64::MAX >> (64 - 8 * width);
                json!([-2, -1, 0, 1, 9, number - 1, number.saturating_add(1).min(largest), largest])
            }
            (Kind::Bool, _) => json!([false, true]),
            // No quota that slows the test down.
            (Kind::Float, _) => json!([-1.0, 0.0, 2e12, 1e12 + 0.5]),
            (Kind::Uuid, _) => json!([NO_ID, UNKNOWN_ID]),
            (Kind::Text, _) => json!(["", own("unknown"), own("n\u{f6} name!"), own(&"x".repeat(260))]),
            (Kind::Bytes, _) => json!(["", "\0", "not what was meant"]),
            (Kind::List(_) | Kind::Records(_), _) => match value.as_array() {
                Some(items) => json!([[], Vec::from_iter(items.iter().chain(items.first()))]),
                None => json!([[]]),
            },
            (Kind::Port | Kind::Struct(_), _) => json!([]),
        };
        let null = site.is_nullable.then_some(Value::Null);
        let seen = self.seen.get(site.field).into_iter().flatten().filter(|_| value.is_string());
        made_up.as_array().unwrap().iter().chain(seen).cloned().chain(null).collect()
    }
}
