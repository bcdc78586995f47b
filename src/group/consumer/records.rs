//! A KIP-848 group's records: two for the group, and three for each member.

use super::member::{Current, Granted, Member, Partitions, Profile, by_topic};
use crate::coordinator::StateRecord;
use crate::fields::{Reader, Writer};
use crate::group::messages::Protocol;
use crate::group::records::{key, record};
use crate::types::{PartitionId, TopicId};

const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;
const VERSION: i16 = 0;

pub enum Change<'a> {
    Epoch(i32),
    TargetEpoch(i32),
    Profile(&'a str, Box<Profile>),
    Target(&'a str, Partitions),
    Current(&'a str, Current),
    MemberRemoved(&'a str),
    Deleted,
}

fn member_key(kind: i16, group: &str, member: &str) -> Writer {
    let mut key = key(kind, group);
    key.string(member);
    key
}

fn value(put: impl FnOnce(&mut Writer) -> &mut Writer) -> Option<Writer> {
    let mut value = Writer::new(VERSION, true);
    put(&mut value);
    Some(value)
}

pub fn epoch(group: &str, epoch: i32) -> StateRecord {
    record(key(EPOCH, group), value(|value| value.i32(epoch).end()))
}

pub fn target_epoch(group: &str, epoch: i32) -> StateRecord {
    record(key(TARGET_EPOCH, group), value(|value| value.i32(epoch).end()))
}

pub fn deletion(group: &str) -> [StateRecord; 2] {
    [TARGET_EPOCH, EPOCH].map(|kind| record(key(kind, group), None))
}

pub fn removal(group: &str, member: &str) -> [StateRecord; 3] {
    [CURRENT, TARGET, PROFILE].map(|kind| record(member_key(kind, group, member), None))
}

pub fn profile(group: &str, member: &str, profile: &Profile) -> StateRecord {
    let value = value(|value| {
        value.nullable(profile.instance_id.as_deref()).nullable(profile.rack.as_deref());
        value.string(&profile.client_id).string(&profile.client_host);
        value.array(&profile.topics, |value, name| value.string(name)).nullable(profile.pattern.as_deref());
        value.millis(profile.rebalance_timeout).nullable(profile.assignor.as_deref());
        let Some((session_timeout, protocols)) = &profile.classic else { return value.end() };
        value.end_with(|field| {
            // The structure is not null.
            field.raw(&[1]).millis(*session_timeout);
            field.array(protocols, |field, it| field.string(&it.name).blob(&it.metadata).end()).end()
        })
    });
    record(member_key(PROFILE, group, member), value)
}

fn topic<'a>(value: &'a mut Writer, id: TopicId, indexes: &[i32]) -> &'a mut Writer {
    value.raw(id.0.as_bytes()).array(indexes, |value, index| value.i32(*index))
}

pub fn target(group: &str, member: &str, target: &Partitions) -> StateRecord {
    let value = value(|value| value.array(by_topic(target), |value, (id, it)| topic(value, id, &it).end()).end());
    record(member_key(TARGET, group, member), value)
}

pub fn current(group: &str, id: &str, member: &Member) -> StateRecord {
    let Current { epoch, previous_epoch, assigned, revoking } = &member.current;
    // Kafka's member state: stable, unrevoked or unreleased. It follows from the rest, so it is not read back.
    let state = if revoking.is_empty() { 2 * u8::from(assigned.len() < member.target.len()) } else { 1 };
    let value = value(|value| {
        value.i32(*epoch).i32(*previous_epoch).raw(&[state]);
        for granted in [assigned, revoking] {
            value.array(by_topic(granted.keys()), |value, (id, indexes)| {
                let epochs = indexes.iter().map(|&index| granted[&PartitionId { topic: id, index }]);
                topic(value, id, &indexes).end_with(|field| field.array(epochs, Writer::i32))
            });
        }
        value.end()
    });
    record(member_key(CURRENT, group, id), value)
}

/// `key` has been read up to its group.
pub fn decode<'a>(kind: i16, key: &mut Reader<'a>, value: Option<&[u8]>) -> Option<Change<'a>> {
    let Some(value) = value else {
        return match kind {
            EPOCH | TARGET_EPOCH => Some(Change::Deleted),
            PROFILE | TARGET | CURRENT => key.string().map(Change::MemberRemoved),
            _ => None,
        };
    };
    let value = &mut Reader::of_version(VERSION, value, true)?;
    Some(match kind {
        EPOCH => Change::Epoch(value.i32()?),
        TARGET_EPOCH => Change::TargetEpoch(value.i32()?),
        PROFILE => Change::Profile(key.string()?, Box::new(decode_profile(value)?)),
        TARGET => Change::Target(key.string()?, decode_granted(value)?.into_keys().collect()),
        CURRENT => {
            let (epoch, previous_epoch, _state) = (value.i32()?, value.i32()?, value.i8()?);
            let (assigned, revoking) = (decode_granted(value)?, decode_granted(value)?);
            Change::Current(key.string()?, Current { epoch, previous_epoch, assigned, revoking })
        }
        _ => return None,
    })
}

fn decode_granted(value: &mut Reader<'_>) -> Option<Granted> {
    let topics: Vec<_> = value.array(|value| {
        let (topic, indexes): (_, Vec<i32>) = (TopicId(value.uuid()?), value.array(Reader::i32)?);
        let epochs: Vec<i32> = value.end()?.map_or(Some(Vec::new()), |mut field| field.array(Reader::i32))?;
        let partitions = indexes.into_iter().map(move |index| PartitionId { topic, index });
        Some(partitions.zip(epochs.into_iter().chain(std::iter::repeat(0))))
    })?;
    Some(topics.into_iter().flatten().collect())
}

fn decode_profile(value: &mut Reader<'_>) -> Option<Profile> {
    let decode_classic = |mut field: Reader<'_>| {
        let (_is_present, session_timeout) = (field.i8()?, field.millis()?);
        let protocols = field.array(|field| {
            let protocol = Protocol { name: field.string()?.to_owned(), metadata: field.blob()? };
            field.end().map(|_| protocol)
        });
        Some(Some((session_timeout, protocols?)))
    };
    Some(Profile {
        instance_id: value.nullable()?.map(str::to_owned),
        rack: value.nullable()?.map(str::to_owned),
        client_id: value.string()?.to_owned(),
        client_host: value.string()?.to_owned(),
        topics: value.array(|value| value.string().map(str::to_owned))?,
        pattern: value.nullable()?.map(str::to_owned),
        rebalance_timeout: value.millis()?,
        assignor: value.nullable()?.map(str::to_owned),
        classic: value.end()?.map_or(Some(None), decode_classic)?,
    })
}
