//! Compares two answers field by field, but for what two brokers of one kind would not share either.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use super::schema::NO_ID;

pub const KAFKA: usize = 0;
pub const OTTLA: usize = 1;

/// What every name that a run makes up starts with.
pub const OWN_NAMES: &str = "run-";

/// Text for people, and the size of the disk.
const UNCOMPARED: [&str; 5] = ["ErrorMessage", "BatchIndexErrorMessage", "Documentation", "TotalBytes", "UsableBytes"];

/// The fields that tell the items of a list apart. Kafka lists most in the order of a hash table.
const KEYS: &str = "Name Topic TopicName TopicId GroupId Key MemberId PartitionIndex Partition Index PartitionId ApiKey \
    User TransactionalId ResourceType ResourceName PatternType Entity EntityType Principal Host Operation PermissionType \
    ProducerId FirstOffset Mechanism";

/// Where two answers differ.
pub struct Mismatch {
    /// Such as `Topics[orders].ErrorCode`.
    pub path: String,
    /// Null for an item that one lacks.
    pub values: [Value; 2],
}

/// Each broker makes up its own ids. The first time that both answer with a new one in the same place, the pair gets a
/// name, such as `#2`. Requests use those names, and from then on both must give that id wherever either does.
pub struct Masks {
    prefix: String,
    /// Any of these is the broker's own clock.
    now_ms: Range<i64>,
    ids: Vec<(&'static str, [Value; 2])>,
}

/// An ACL's host is the user's choice, not a broker's address.
fn role<'a>(item: &Value, field: &'a str) -> &'a str {
    if field == "Host" && item.get("Principal").is_some() { "" } else { field }
}

fn kind_of_id(field: &str, value: &Value) -> Option<&'static str> {
    let is_real = match value {
        Value::String(text) => !text.is_empty() && text != NO_ID,
        _ => value.as_i64().is_some_and(|it| it >= i64::from(field != "ProducerId")),
    };
    let kinds = ["TopicId", "MemberId", "ProducerId", "SessionId", "ClusterId", "Host", "Port", "LogDir"];
    kinds.into_iter().find(|kind| is_real && *kind == if field == "Leader" { "MemberId" } else { field })
}

impl Masks {
    pub fn new(prefix: &str, now_ms: i64) -> Masks {
        Masks { prefix: prefix.to_owned(), now_ms: now_ms..now_ms + 3_600_000, ids: Vec::new() }
    }

    fn name(&self, side: usize, kind: &str, id: &Value) -> Option<Value> {
        self.ids.iter().position(|it| it.0 == kind && it.1[side] == *id).map(|index| format!("#{index}").into())
    }

    /// With one broker's ids in place of their names.
    pub fn for_broker(&self, side: usize, request: &Value) -> Value {
        let id = |value: &Value| self.ids.get(value.as_str()?.strip_prefix('#')?.parse::<usize>().ok()?);
        replaced("", request, &|_, value| id(value).map(|it| it.1[side].clone()))
    }

    /// With names in place of one broker's ids.
    pub fn named(&self, side: usize, answer: &Value) -> Value {
        replaced("", answer, &|field, value| self.name(side, kind_of_id(field, value)?, value))
    }

    pub fn compare(&mut self, answers: [&Value; 2]) -> Vec<Mismatch> {
        let mut found = Vec::new();
        self.walk("", "", answers, &mut found);
        found
    }

    fn walk(&mut self, path: &str, field: &str, values: [&Value; 2], found: &mut Vec<Mismatch>) {
        match values {
            _ if UNCOMPARED.contains(&field) => {}
            [Value::Object(fields), Value::Object(_)] => {
                for name in fields.keys() {
                    let field = role(values[KAFKA], name);
                    self.walk(&format!("{path}.{name}"), field, values.map(|it| &it[name]), found);
                }
            }
            [Value::Array(_), Value::Array(_)] => {
                let items = [KAFKA, OTTLA].map(|side| self.by_key(side, field, values[side]));
                for key in BTreeSet::from_iter(items.iter().flat_map(BTreeMap::keys)) {
                    let pair = items.each_ref().map(|it| it.get(key).copied().unwrap_or(&Value::Null));
                    self.walk(&format!("{path}[{key}]"), "", pair, found);
                }
            }
            _ if values.iter().all(|it| it.as_i64().is_some_and(|time| self.now_ms.contains(&time))) => {}
            _ => {
                let is_equal = match values.map(|it| kind_of_id(field, it)) {
                    [Some(kind), Some(_)] => match [KAFKA, OTTLA].map(|side| self.name(side, kind, values[side])) {
                        [None, None] => {
                            self.ids.push((kind, values.map(Value::clone)));
                            true
                        }
                        [kafka, ottla] => kafka == ottla,
                    },
                    _ => values[KAFKA] == values[OTTLA],
                };
                let path = path.trim_start_matches('.').to_owned();
                found.extend((!is_equal).then(|| Mismatch { path, values: values.map(Value::clone) }));
            }
        }
    }

    /// Leaves out what earlier runs have left behind. Batches, and items without a key, are known by their place.
    fn by_key<'a>(&self, side: usize, field: &str, list: &'a Value) -> BTreeMap<String, &'a Value> {
        let mut items = BTreeMap::new();
        for item in list.as_array().unwrap() {
            let part = |name: &str| match (item.get(name)?, kind_of_id(role(item, name), &item[name])) {
                (Value::Null, _) => None,
                (_, _) if name == "TopicId" && item["Name"].is_string() => None,
                (id, Some(kind)) => Some(self.name(side, kind, id).unwrap_or("new".into()).to_string()),
                (Value::Array(parts), _) => {
                    Some(BTreeSet::from_iter(parts.iter().map(Value::to_string)).into_iter().collect())
                }
                (value, _) => Some(value.to_string()),
            };
            let key = match item {
                _ if field == "Records" => String::new(),
                Value::Object(_) => Vec::from_iter(KEYS.split_whitespace().filter_map(part)).join(","),
                _ => item.to_string(),
            };
            let mut key = key.replace('"', "");
            if key.contains(&self.prefix) || !key.contains(OWN_NAMES) {
                while items.contains_key(&key) {
                    key.push('+');
                }
                items.insert(key, item);
            }
        }
        items
    }
}

fn replaced(field: &str, value: &Value, replace: &impl Fn(&str, &Value) -> Option<Value>) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, it)| (name, replaced(name, it, replace))).collect(),
        Value::Array(items) => items.iter().map(|it| replaced(field, it, replace)).collect(),
        _ => replace(field, value).unwrap_or_else(|| value.clone()),
    }
}

/// Every error code in an answer, but for 0.
pub fn errors(answer: &Value) -> Vec<i64> {
    let of_field = |(name, value): (&String, &Value)| match value.as_i64() {
        Some(code) if name.ends_with("ErrorCode") && code != 0 => vec![code],
        _ => errors(value),
    };
    match answer {
        Value::Object(fields) => fields.iter().flat_map(of_field).collect(),
        Value::Array(items) => items.iter().flat_map(errors).collect(),
        _ => Vec::new(),
    }
}

/// Whether any list in a request has an item twice.
pub fn has_repeats(value: &Value) -> bool {
    match value {
        Value::Array(items) => {
            (1..items.len()).any(|at| items[at..].contains(&items[at - 1])) || items.iter().any(has_repeats)
        }
        Value::Object(fields) => fields.values().any(has_repeats),
        _ => false,
    }
}

#[test]
fn ids_times_and_order_are_masked_and_nothing_else() {
    use serde_json::json;
    let mut masks = Masks::new("run-1-", 5_000);
    let mut paths =
        |kafka: Value, ottla: Value| Vec::from_iter(masks.compare([&kafka, &ottla]).into_iter().map(|it| it.path));
    let topic = |name: &str, id: &str, code: i16| json!({"Name": name, "TopicId": id, "ErrorCode": code});
    let kafka = json!({"Topics": [topic("run-1-a", "k1", 0), topic("run-1-b", "k2", 0), topic("run-0-a", "k3", 0)]});
    assert!(paths(kafka.clone(), json!({"Topics": [topic("run-1-b", "o2", 0), topic("run-1-a", "o1", 0)]})).is_empty());
    assert_eq!(
        paths(kafka, json!({"Topics": [topic("run-1-a", "o2", 3)]})),
        ["Topics[run-1-a].ErrorCode", "Topics[run-1-a].TopicId", "Topics[run-1-b]"]
    );
    assert!(paths(json!({"Timestamp": 5_001}), json!({"Timestamp": 5_002})).is_empty());
    assert_eq!(paths(json!({"Timestamp": 5_001}), json!({"Timestamp": -1})), ["Timestamp"]);
    assert_eq!(paths(json!({"ProducerId": 0}), json!({"ProducerId": -1})), ["ProducerId"]);
    assert_eq!(masks.for_broker(OTTLA, &json!({"TopicId": "#1"})), json!({"TopicId": "o2"}));
}
