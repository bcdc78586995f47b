//! The records of `__consumer_offsets`, in Kafka's formats so that lag monitors can read them. Those of members are
//! with their protocols.

use super::offsets::{Commit, CommittedOffset};
use crate::coordinator::StateRecord;
use crate::fields::{Reader, Writer};
use crate::types::{LeaderEpoch, Offset, Timestamp, TopicId};

pub const OFFSET_KEY: i16 = 1;
const OFFSET_VALUE: i16 = 4;

/// Every key starts with its kind and its group.
pub fn key(kind: i16, group: &str) -> Writer {
    let mut key = Writer::new(kind, false);
    key.string(group);
    key
}

pub fn record(key: Writer, value: Option<Writer>) -> StateRecord {
    StateRecord { key: key.bytes, value: value.map(|value| value.bytes) }
}

/// Without an offset, it deletes the one that there is.
pub fn offset(group: &str, topic: &str, partition: i32, offset: Option<&CommittedOffset>) -> StateRecord {
    let mut key = key(OFFSET_KEY, group);
    key.string(topic).i32(partition);
    let value = offset.map(|offset| {
        let mut value = Writer::new(OFFSET_VALUE, true);
        value.i64(offset.offset.0).i32(offset.leader_epoch.0).string(&offset.metadata).i64(offset.committed_at.0);
        value.end_with(|field| field.raw(offset.topic_id.0.as_bytes()));
        value
    });
    record(key, value)
}

pub fn decode_commit<'a>(topic: &'a str, partition: i32, value: &[u8]) -> Option<Commit<'a>> {
    let mut value = Reader::of_version(OFFSET_VALUE, value, true)?;
    let offset = CommittedOffset {
        offset: Offset(value.i64()?),
        leader_epoch: LeaderEpoch(value.i32()?),
        metadata: value.string()?.to_owned(),
        committed_at: Timestamp(value.i64()?),
        topic_id: TopicId(value.end()??.uuid()?),
    };
    Some(Commit { topic, partition, offset })
}
