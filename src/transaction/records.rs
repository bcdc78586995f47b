//! The records of `__transaction_state`, in Kafka's format with one tagged field of our own.

use super::messages::{State, Transaction};
use crate::coordinator::StateRecord;
use crate::fields::{Reader, Writer};
use crate::types::{Producer, ProducerId, Timestamp};

const KEY: i16 = 0;
const VALUE: i16 = 1;
const SUCCESSOR_TAG: usize = 1;
const TRANSACTION_VERSION_TAG: usize = 2;
/// Far above Kafka's own.
const PREVIOUS_TAG: usize = 100;

/// Without a transaction, it deletes the id.
pub fn encode(id: &str, transaction: Option<&Transaction>) -> StateRecord {
    let mut key = Writer::new(KEY, false);
    key.string(id);
    let value = transaction.map(|it| {
        let (mut value, partitions) = (Writer::new(VALUE, true), Vec::from_iter(&it.partitions));
        value.i64(it.producer.id.0).i16(it.producer.epoch).i32(it.timeout_ms).raw(&[it.state as u8]);
        value.array(Vec::from_iter(partitions.chunk_by(|a, b| a.0 == b.0)), |value, run| {
            value.string(&run[0].0).array(run, |value, (_, index)| value.i32(*index)).end()
        });
        let successor = it.successor.map(|id| (SUCCESSOR_TAG, id.0.to_be_bytes().to_vec()));
        let version = it.is_bumped.then(|| (TRANSACTION_VERSION_TAG, 2i16.to_be_bytes().to_vec()));
        let previous =
            it.previous.map(|it| (PREVIOUS_TAG, [&it.id.0.to_be_bytes()[..], &it.epoch.to_be_bytes()].concat()));
        value.i64(it.updated_at.0).i64(it.started_at.0);
        value.end_with_tags(&Vec::from_iter([successor, version, previous].into_iter().flatten()));
        value.bytes
    });
    StateRecord { key: key.bytes, value }
}

pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Option<(&'a str, Option<Transaction>)> {
    let id = Reader::of_version(KEY, key, false)?.string()?;
    let Some(value) = value else { return Some((id, None)) };
    let producer = |fields: &mut Reader<'_>| Some(Producer { id: ProducerId(fields.i64()?), epoch: fields.i16()? });
    let mut value = Reader::of_version(VALUE, value, true)?;
    let (current, timeout_ms, state) = (producer(&mut value)?, value.i32()?, *State::ALL.get(value.i8()? as usize)?);
    let topics: Vec<(&str, Vec<i32>)> = value.array(|value| {
        let topic = (value.string()?, value.array(Reader::i32)?);
        value.end().map(|_| topic)
    })?;
    let partitions =
        topics.into_iter().flat_map(|(topic, indexes)| indexes.into_iter().map(|it| (topic.to_owned(), it)));
    let (updated_at, started_at) = (Timestamp(value.i64()?), Timestamp(value.i64()?));
    let empty = Transaction::new(current.id, timeout_ms, updated_at);
    let mut transaction =
        Transaction { producer: current, state, partitions: partitions.collect(), started_at, ..empty };
    for (tag, mut field) in value.tags()? {
        match tag {
            SUCCESSOR_TAG => transaction.successor = Some(ProducerId(field.i64()?)),
            TRANSACTION_VERSION_TAG => transaction.is_bumped = field.i16()? >= 2,
            PREVIOUS_TAG => transaction.previous = Some(producer(&mut field)?),
            _ => {}
        }
    }
    Some((id, Some(transaction)))
}
