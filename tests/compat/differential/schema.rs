//! The layout of each request and answer, read from the definitions that ship in Kafka's client library.

use std::ops::RangeInclusive;
use std::process::Command;

use serde_json::{Map, Value, json};

use crate::support::process::APACHE_KAFKA;

pub const NO_ID: &str = "00000000-0000-0000-0000-000000000000";

pub enum Kind {
    /// With its width in bytes.
    Integer(usize),
    Port,
    Bool,
    Float,
    Uuid,
    Text,
    /// Shown as text, with one character for each byte.
    Bytes,
    /// A list of batches, each with these fields.
    Records(Box<Kind>),
    List(Box<Kind>),
    Struct(Vec<Field>),
}

pub struct Field {
    pub name: String,
    pub kind: Kind,
    versions: RangeInclusive<i16>,
    nullable: RangeInclusive<i16>,
    pub tag: Option<u64>,
    default: Value,
}

pub struct Api {
    pub name: String,
    pub key: i16,
    pub flexible: RangeInclusive<i16>,
    pub request: Kind,
    pub response: Kind,
}

/// Every request that Kafka defines.
pub fn load() -> Vec<Api> {
    let classpath = Command::new(APACHE_KAFKA).arg("classpath").output().unwrap().stdout;
    let jar = String::from_utf8(classpath).unwrap().trim().replace('*', "kafka-clients-*.jar");
    let files = Command::new("unzip").args(["-p", &jar, "common/message/*.json"]).output().expect("unzip is installed");
    // Some lack a last line break, and each starts with a comment.
    let files = String::from_utf8(files.stdout).unwrap().replace("}//", "}\n//");
    let json = String::from_iter(files.lines().filter(|line| !line.trim_start().starts_with("//")));
    let messages: Vec<Value> = serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect();
    let of_type = |wanted: &'static str| messages.iter().filter(move |it| it["type"] == wanted);
    let api = |request: &Value| {
        let response = of_type("response").find(|it| it["apiKey"] == request["apiKey"]).unwrap();
        Api {
            name: request["name"].as_str().unwrap().trim_end_matches("Request").to_owned(),
            key: request["apiKey"].as_i64().unwrap() as i16,
            flexible: versions(&request["flexibleVersions"]),
            request: structure(request, request),
            response: structure(response, response),
        }
    };
    of_type("request").map(api).collect()
}

/// From `3`, `3-5`, `3+` or nothing.
fn versions(text: &Value) -> RangeInclusive<i16> {
    let text = text.as_str().unwrap_or("none").replace('+', "-32767");
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    first.parse().unwrap_or(1)..=last.parse().unwrap_or(0)
}

fn structure(definition: &Value, message: &Value) -> Kind {
    let field = |it: &Value| Field {
        name: it["name"].as_str().unwrap().to_owned(),
        kind: kind(it["type"].as_str().unwrap(), it, message),
        versions: versions(&it["versions"]),
        nullable: versions(&it["nullableVersions"]),
        tag: it["tag"].as_u64(),
        default: it["default"].clone(),
    };
    Kind::Struct(definition["fields"].as_array().into_iter().flatten().map(field).collect())
}

fn kind(name: &str, field: &Value, message: &Value) -> Kind {
    match name {
        "int8" => Kind::Integer(1),
        "int16" => Kind::Integer(2),
        "int32" => Kind::Integer(4),
        "int64" => Kind::Integer(8),
        "uint16" => Kind::Port,
        "bool" => Kind::Bool,
        "float64" => Kind::Float,
        "uuid" => Kind::Uuid,
        "string" => Kind::Text,
        "bytes" => Kind::Bytes,
        "records" => Kind::Records(Box::new(batch())),
        _ if name.starts_with("[]") => Kind::List(Box::new(kind(&name[2..], field, message))),
        _ => {
            let common = message["commonStructs"].as_array().into_iter().flatten().find(|it| it["name"] == name);
            structure(common.unwrap_or(field), message)
        }
    }
}

/// A batch's header in order, but for its length and checksum. The last two are not stored like that.
pub fn batch() -> Kind {
    let fields = [
        ("BaseOffset", "int64"),
        ("PartitionLeaderEpoch", "int32"),
        ("Magic", "int8"),
        ("Attributes", "int16"),
        ("LastOffsetDelta", "int32"),
        ("BaseTimestamp", "int64"),
        ("MaxTimestamp", "int64"),
        ("ProducerId", "int64"),
        ("ProducerEpoch", "int16"),
        ("BaseSequence", "int32"),
        ("RecordCount", "int32"),
        ("Body", "bytes"),
        ("IsIntact", "bool"),
    ];
    let definition =
        json!({"fields": fields.map(|(name, kind)| json!({"name": name, "type": kind, "versions": "0+"}))});
    structure(&definition, &definition)
}

impl Field {
    pub fn is_nullable(&self, version: i16) -> bool {
        self.nullable.contains(&version)
    }

    pub fn default(&self, version: i16) -> Value {
        let given = self.default.as_str().map_or_else(|| self.default.to_string(), str::to_owned);
        match self.kind {
            _ if self.default == "null" && self.is_nullable(version) => Value::Null,
            Kind::Integer(_) | Kind::Port => {
                let hexadecimal = given.strip_prefix("0x").map(|digits| i64::from_str_radix(digits, 16));
                hexadecimal.unwrap_or_else(|| given.parse()).unwrap_or(0).into()
            }
            Kind::Bool => (given == "true").into(),
            Kind::Float => 0.0.into(),
            Kind::Uuid => NO_ID.into(),
            Kind::Text | Kind::Bytes => "".into(),
            Kind::Records(_) | Kind::List(_) => json!([]),
            Kind::Struct(_) => self.kind.complete(&json!({}), version),
        }
    }
}

impl Kind {
    pub fn fields(&self, version: i16) -> impl Iterator<Item = &Field> {
        let all = if let Kind::Struct(fields) = self { &fields[..] } else { &[] };
        all.iter().filter(move |field| field.versions.contains(&version))
    }

    /// `template` may name the fields of all versions. This has exactly those of one, with defaults for the rest.
    pub fn complete(&self, template: &Value, version: i16) -> Value {
        match (self, template) {
            (Kind::List(item) | Kind::Records(item), Value::Array(items)) => {
                items.iter().map(|it| item.complete(it, version)).collect()
            }
            (Kind::Struct(all), Value::Object(given)) => {
                given.keys().for_each(|key| assert!(all.iter().any(|it| it.name == *key), "no field is named {key}"));
                let value = |field: &Field| match given.get(&field.name) {
                    Some(Value::Null) if field.is_nullable(version) => Value::Null,
                    Some(Value::Null) | None => field.default(version),
                    Some(value) => field.kind.complete(value, version),
                };
                Map::from_iter(self.fields(version).map(|field| (field.name.clone(), value(field)))).into()
            }
            _ => template.clone(),
        }
    }
}
