//! The records of `__consumer_offsets`, in Kafka's formats so that lag monitors can read them.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::members::{Member, Members};
use super::messages::Protocol;
use super::offsets::{Commit, CommittedOffset};
use crate::coordinator::StateRecord;
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};
use crate::varint;

/// Strings have a signed 16-bit length. Callers refuse longer ones.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

const OFFSET_KEY: i16 = 1;
const OFFSET_VALUE: i16 = 4;
const TOPIC_ID_TAG: [u8; 3] = [1, 0, 16];
const GROUP_KEY: i16 = 2;
const GROUP_VALUE: i16 = 3;

/// What a group's last completed join decided.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub leader: Option<String>,
}

pub enum Decoded<'a> {
    Offset(Commit<'a>),
    OffsetDeleted(&'a str, i32),
    Group(Generation, Members),
    GroupDeleted,
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| i16::try_from(text.len()).expect("callers check against MAX_STRING_BYTES")));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

pub fn offset(group: &str, Commit { topic, partition, offset }: &Commit<'_>) -> StateRecord {
    let (mut key, mut value) = (Vec::with_capacity(10 + group.len() + topic.len()), Vec::with_capacity(64));
    key.put_i16(OFFSET_KEY);
    put_string(&mut key, Some(group));
    put_string(&mut key, Some(topic));
    key.put_i32(*partition);

    value.put_i16(OFFSET_VALUE);
    value.put_i64(offset.offset.0);
    value.put_i32(offset.leader_epoch.0);
    varint::put_unsigned(&mut value, offset.metadata.len() as u64 + 1);
    value.put_slice(offset.metadata.as_bytes());
    value.put_i64(offset.committed_at.0);
    value.put_slice(&TOPIC_ID_TAG);
    value.put_slice(offset.topic_id.0.as_bytes());
    StateRecord { key, value: Some(value) }
}

pub fn group(id: &str, generation: &Generation, members: &Members, now: Timestamp) -> StateRecord {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    key.put_i16(GROUP_KEY);
    put_string(&mut key, Some(id));

    value.put_i16(GROUP_VALUE);
    put_string(&mut value, Some(&generation.protocol_type));
    value.put_i32(generation.number);
    put_string(&mut value, generation.protocol.as_deref());
    put_string(&mut value, generation.leader.as_deref());
    value.put_i64(now.0);
    value.put_u32(members.len() as u32);
    for (id, member) in members.iter() {
        for text in [Some(&**id), member.instance_id.as_deref(), Some(&member.client_id), Some(&member.client_host)] {
            put_string(&mut value, text);
        }
        value.put_i32(member.rebalance_timeout.as_millis() as i32);
        value.put_i32(member.session_timeout.as_millis() as i32);
        let metadata = generation.protocol.as_deref().and_then(|protocol| member.metadata(protocol));
        put_bytes(&mut value, metadata.map_or(&[], |bytes| bytes));
        put_bytes(&mut value, &member.assignment);
    }
    StateRecord { key, value: Some(value) }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn i32(&mut self) -> Option<i32> {
        self.0.try_get_i32().ok()
    }

    fn i64(&mut self) -> Option<i64> {
        self.0.try_get_i64().ok()
    }

    fn expect(&mut self, bytes: &[u8]) -> Option<()> {
        self.0.strip_prefix(bytes).map(|rest| self.0 = rest)
    }

    fn text(&mut self, len: usize) -> Option<&'a str> {
        str::from_utf8(self.0.split_off(..len)?).ok()
    }

    fn nullable(&mut self) -> Option<Option<&'a str>> {
        match usize::try_from(self.0.try_get_i16().ok()?) {
            Ok(len) => self.text(len).map(Some),
            Err(_) => Some(None),
        }
    }

    fn string(&mut self) -> Option<&'a str> {
        self.nullable()?
    }

    fn bytes(&mut self) -> Option<Bytes> {
        let len = usize::try_from(self.i32()?).ok()?;
        self.0.split_off(..len).map(Bytes::copy_from_slice)
    }

    fn millis(&mut self) -> Option<Duration> {
        self.i32()?.try_into().ok().map(Duration::from_millis)
    }
}

/// The group that a record is about, and what it says.
pub fn decode<'a>(key: &'a [u8], value: Option<&'a [u8]>, now: Instant) -> Option<(&'a str, Decoded<'a>)> {
    let mut key = Fields(key);
    let (kind, group) = (key.0.try_get_i16().ok()?, key.string()?);
    let decoded = match (kind, value.map(Fields)) {
        (OFFSET_KEY, None) => Decoded::OffsetDeleted(key.string()?, key.i32()?),
        (OFFSET_KEY, Some(value)) => {
            Decoded::Offset(Commit { topic: key.string()?, partition: key.i32()?, offset: decode_offset(value)? })
        }
        (GROUP_KEY, None) => Decoded::GroupDeleted,
        (GROUP_KEY, Some(value)) => decode_group(value, now)?,
        _ => return None,
    };
    Some((group, decoded))
}

fn decode_offset(mut value: Fields<'_>) -> Option<CommittedOffset> {
    value.expect(&OFFSET_VALUE.to_be_bytes())?;
    let (offset, leader_epoch) = (Offset(value.i64()?), LeaderEpoch(value.i32()?));
    let len = varint::get_unsigned(&mut value.0)?.checked_sub(1)?;
    let (metadata, committed_at) = (value.text(len as usize)?.to_owned(), Timestamp(value.i64()?));
    value.expect(&TOPIC_ID_TAG)?;
    Some(CommittedOffset {
        offset,
        leader_epoch,
        metadata,
        committed_at,
        topic_id: TopicId(Uuid::from_slice(value.0).ok()?),
    })
}

fn decode_group<'a>(mut value: Fields<'_>, now: Instant) -> Option<Decoded<'a>> {
    value.expect(&GROUP_VALUE.to_be_bytes())?;
    let generation = Generation {
        protocol_type: value.string()?.to_owned(),
        number: value.i32()?,
        protocol: value.nullable()?.map(str::to_owned),
        leader: value.nullable()?.map(str::to_owned),
    };
    let (_changed_at, mut members) = (value.i64()?, Members::default());
    for _ in 0..value.i32()? {
        let id = value.string()?.to_owned();
        let member = Member {
            instance_id: value.nullable()?.map(str::to_owned),
            client_id: value.string()?.to_owned(),
            client_host: value.string()?.to_owned(),
            rebalance_timeout: value.millis()?,
            session_timeout: value.millis()?,
            protocols: vec![Protocol { name: generation.protocol.clone()?, metadata: value.bytes()? }],
            assignment: value.bytes()?,
            last_seen: now,
            parked: None,
            synced: true,
        };
        members.insert(id, member);
    }
    Some(Decoded::Group(generation, members))
}
