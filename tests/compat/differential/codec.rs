//! Requests from JSON and answers to JSON, by Kafka's own definitions. It shares no code with the broker.

use bytes::{Buf, BufMut};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::schema::{Api, Kind, batch};
use crate::support::batches;

const API_VERSIONS: i16 = 18;
const UNSUPPORTED_VERSION: [u8; 2] = 35_i16.to_be_bytes();

#[derive(Clone, Copy)]
struct Format {
    version: i16,
    is_flexible: bool,
}

const PLAIN: Format = Format { version: 0, is_flexible: false };

pub fn as_text(bytes: &[u8]) -> Value {
    String::from_iter(bytes.iter().map(|&byte| char::from(byte))).into()
}

fn as_bytes(text: &Value) -> Vec<u8> {
    text.as_str().unwrap().chars().map(|it| it as u8).collect()
}

/// The whole frame of a request that has all of its fields.
pub fn encode(api: &Api, version: i16, request: &Value) -> Vec<u8> {
    let (format, mut body) = (Format { version, is_flexible: api.flexible.contains(&version) }, Vec::new());
    body.put_i16(api.key);
    body.put_i16(version);
    body.put_i32(0);
    PLAIN.write(&mut body, &Kind::Text, &json!("test"), false);
    body.extend(format.is_flexible.then_some(0));
    format.write(&mut body, &api.request, request, false);
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// None if the frame is not what Kafka defines, to the last byte.
pub fn decode(api: &Api, version: i16, frame: &[u8]) -> Option<Value> {
    let mut body = frame.get(8..)?;
    let version = if api.key == API_VERSIONS && body.starts_with(&UNSUPPORTED_VERSION) { 0 } else { version };
    let format = Format { version, is_flexible: api.flexible.contains(&version) };
    if format.is_flexible && api.key != API_VERSIONS {
        read_varint(&mut body).filter(|tags| *tags == 0)?;
    }
    format.read(&mut body, &api.response, false).filter(|_| body.is_empty())
}

fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().position(|byte| *byte < 0x80)? + 1;
    Some(input.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

impl Format {
    fn write_length(self, out: &mut Vec<u8>, kind: &Kind, length: i64) {
        match kind {
            _ if self.is_flexible => write_varint(out, (length + 1) as u64),
            Kind::Text => out.put_i16(length as i16),
            _ => out.put_i32(length as i32),
        }
    }

    fn read_length(self, input: &mut &[u8], kind: &Kind) -> Option<i64> {
        match kind {
            _ if self.is_flexible => Some(read_varint(input)? as i64 - 1),
            Kind::Text => input.try_get_i16().ok().map(i64::from),
            _ => input.try_get_i32().ok().map(i64::from),
        }
    }

    fn write(self, out: &mut Vec<u8>, kind: &Kind, value: &Value, is_nullable: bool) {
        let mut sized = |bytes: &[u8]| {
            self.write_length(out, kind, bytes.len() as i64);
            out.extend(bytes);
        };
        match (kind, value) {
            (Kind::Struct(_), Value::Null) => out.put_i8(-1),
            (_, Value::Null) => self.write_length(out, kind, -1),
            (Kind::Integer(width), _) => out.put_int(value.as_i64().unwrap(), *width),
            (Kind::Port, _) => out.put_int(value.as_i64().unwrap(), 2),
            (Kind::Bool, _) => out.push(value.as_bool().unwrap().into()),
            (Kind::Float, _) => out.put_f64(value.as_f64().unwrap()),
            (Kind::Uuid, _) => out.extend(Uuid::parse_str(value.as_str().unwrap()).unwrap().as_bytes()),
            (Kind::Text, _) => sized(value.as_str().unwrap().as_bytes()),
            (Kind::Bytes, _) => sized(&as_bytes(value)),
            (Kind::Records(_), _) => sized(&Vec::from_iter(value.as_array().unwrap().iter().flat_map(encode_batch))),
            (Kind::List(item), _) => {
                self.write_length(out, kind, value.as_array().unwrap().len() as i64);
                value.as_array().unwrap().iter().for_each(|it| self.write(out, item, it, false));
            }
            (Kind::Struct(_), _) => {
                out.extend(is_nullable.then_some(1));
                let mut tagged = Vec::new();
                for field in kind.fields(self.version) {
                    let (value, mut bytes) = (&value[&field.name], Vec::new());
                    self.write(&mut bytes, &field.kind, value, field.is_nullable(self.version));
                    match field.tag {
                        None => out.extend(bytes),
                        Some(tag) => tagged.extend((*value != field.default(self.version)).then_some((tag, bytes))),
                    }
                }
                if self.is_flexible {
                    write_varint(out, tagged.len() as u64);
                    for (tag, bytes) in tagged {
                        write_varint(out, tag);
                        write_varint(out, bytes.len() as u64);
                        out.extend(bytes);
                    }
                }
            }
        }
    }

    fn read(self, input: &mut &[u8], kind: &Kind, is_nullable: bool) -> Option<Value> {
        let length = match kind {
            Kind::Integer(width) => {
                let unused = 64 - 8 * width;
                return Some((input.try_get_int(*width).ok()? << unused >> unused).into());
            }
            Kind::Port => return input.try_get_u16().ok().map(Value::from),
            Kind::Bool => return input.try_get_u8().ok().map(|byte| (byte != 0).into()),
            Kind::Float => return input.try_get_f64().ok().map(Value::from),
            Kind::Uuid => return input.try_get_u128().ok().map(|id| Uuid::from_u128(id).to_string().into()),
            Kind::Struct(_) if is_nullable && input.try_get_i8().ok()? < 0 => return Some(Value::Null),
            Kind::Struct(_) => return self.read_struct(input, kind),
            _ => self.read_length(input, kind)?,
        };
        let Ok(length) = usize::try_from(length) else { return is_nullable.then_some(Value::Null) };
        match kind {
            Kind::List(item) => (0..length).map(|_| self.read(input, item, false)).collect(),
            Kind::Text => str::from_utf8(input.split_off(..length)?).ok().map(Value::from),
            Kind::Bytes => input.split_off(..length).map(as_text),
            _ => batches::split(input.split_off(..length)?).map(decode_batch).collect(),
        }
    }

    fn read_struct(self, input: &mut &[u8], kind: &Kind) -> Option<Value> {
        let mut values = Map::new();
        for field in kind.fields(self.version) {
            let value = match field.tag {
                None => self.read(input, &field.kind, field.is_nullable(self.version))?,
                Some(_) => field.default(self.version),
            };
            values.insert(field.name.clone(), value);
        }
        for _ in 0..if self.is_flexible { read_varint(input)? } else { 0 } {
            let (tag, size) = (read_varint(input)?, read_varint(input)?);
            let field = kind.fields(self.version).find(|field| field.tag == Some(tag))?;
            let value = self.read(&mut input.split_off(..size as usize)?, &field.kind, field.is_nullable(self.version));
            values.insert(field.name.clone(), value?);
        }
        Some(values.into())
    }
}

fn encode_batch(fields: &Value) -> Vec<u8> {
    let mut header = Vec::new();
    for field in batch().fields(0).filter(|it| matches!(it.kind, Kind::Integer(_))) {
        PLAIN.write(&mut header, &field.kind, &fields[&field.name], false);
    }
    let unsealed = [&header[..8], &[0; 4], &header[8..13], &[0; 4], &header[13..], &as_bytes(&fields["Body"])].concat();
    let mut bytes = batches::edited(&unsealed, |_| {}).to_vec();
    bytes[17] ^= u8::from(fields["IsIntact"] == false);
    bytes
}

pub fn decode_batch(bytes: &[u8]) -> Option<Value> {
    let (header, body) = bytes.split_at_checked(batches::HEADER_BYTES)?;
    let mut header = &[&header[..8], &header[12..17], &header[21..]].concat()[..];
    let mut fields = json!({"Body": as_text(body), "IsIntact": batches::edited(bytes, |_| {}) == bytes});
    for field in batch().fields(0).filter(|it| matches!(it.kind, Kind::Integer(_))) {
        fields[&field.name] = PLAIN.read(&mut header, &field.kind, false)?;
    }
    Some(fields)
}
