//! A classic group's one record.

use std::time::Instant;

use super::members::{Member, Members};
use crate::coordinator::StateRecord;
use crate::fields::{Reader, Writer};
use crate::group::messages::Protocol;
use crate::group::records::{key, record};
use crate::types::Timestamp;

pub const GROUP_KEY: i16 = 2;
const GROUP_VALUE: i16 = 3;

/// What a group's last completed join decided.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub leader: Option<String>,
}

pub fn group(id: &str, generation: &Generation, members: &Members, now: Timestamp) -> StateRecord {
    let Generation { number, protocol_type, protocol, leader } = generation;
    let mut value = Writer::new(GROUP_VALUE, false);
    value.string(protocol_type).i32(*number).nullable(protocol.as_deref()).nullable(leader.as_deref()).i64(now.0);
    value.array(members.iter(), |value, (id, member)| {
        let metadata = protocol.as_deref().and_then(|protocol| member.metadata(protocol));
        value.string(id).nullable(member.instance_id.as_deref()).string(&member.client_id).string(&member.client_host);
        value.millis(member.rebalance_timeout).millis(member.session_timeout);
        value.blob(metadata.map_or(&[], |bytes| bytes)).blob(&member.assignment)
    });
    record(key(GROUP_KEY, id), Some(value))
}

pub fn deletion(id: &str) -> StateRecord {
    record(key(GROUP_KEY, id), None)
}

pub fn decode(value: &[u8], now: Instant) -> Option<(Generation, Members)> {
    let mut value = Reader::of_version(GROUP_VALUE, value, false)?;
    let generation = Generation {
        protocol_type: value.string()?.to_owned(),
        number: value.i32()?,
        protocol: value.nullable()?.map(str::to_owned),
        leader: value.nullable()?.map(str::to_owned),
    };
    let _changed_at = value.i64()?;
    let members = value.array(|value| {
        let id = value.string()?.to_owned();
        let member = Member {
            instance_id: value.nullable()?.map(str::to_owned),
            client_id: value.string()?.to_owned(),
            client_host: value.string()?.to_owned(),
            rebalance_timeout: value.millis()?,
            session_timeout: value.millis()?,
            protocols: vec![Protocol { name: generation.protocol.clone()?, metadata: value.blob()? }],
            assignment: value.blob()?,
            last_seen: now,
            parked: None,
            synced: true,
        };
        Some((id, member))
    })?;
    Some((generation, members))
}
