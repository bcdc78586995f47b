//! What classic consumers put into the bytes that the broker relays. The relay never depends on it: history, offset
//! expiry and migration do.

use bytes::Bytes;

use crate::fields::{Reader, Writer};

pub const PROTOCOL_TYPE: &str = "consumer";

/// Topics, each with some partitions.
pub type Named<'a> = Vec<(&'a str, Vec<i32>)>;

#[derive(Debug, Default)]
pub struct Subscription<'a> {
    pub version: i16,
    /// Sorted.
    pub topics: Vec<&'a str>,
    /// What a cooperative member goes on reading while it rejoins.
    pub owned: Named<'a>,
    pub rack: Option<&'a str>,
}

fn named<'a>(fields: &mut Reader<'a>) -> Option<Named<'a>> {
    fields.array(|topic| Some((topic.string()?, topic.array(Reader::i32)?)))
}

/// Later versions only add fields.
pub fn subscription(metadata: &[u8]) -> Option<Subscription<'_>> {
    let (version, mut fields) = Reader::new(metadata, false)?;
    let mut topics: Vec<&str> = fields.array(Reader::string)?;
    topics.sort_unstable();
    topics.dedup();
    let _user_data = fields.slice()?;
    let owned = if version >= 1 { named(&mut fields)? } else { Vec::new() };
    let rack = if version >= 3 { fields.i32().and_then(|_generation| fields.nullable())? } else { None };
    Some(Subscription { version, topics, owned, rack })
}

/// The partitions, and whether the assignor has added data of its own.
pub fn assignment(bytes: &[u8]) -> Option<(Named<'_>, bool)> {
    let Some((_, mut fields)) = Reader::new(bytes, false) else { return bytes.is_empty().then(Default::default) };
    Some((named(&mut fields)?, fields.slice().is_some_and(|data| !data.is_empty())))
}

/// For a member whose subscription has this version.
pub fn encode_assignment(version: i16, partitions: &Named<'_>) -> Bytes {
    let mut fields = Writer::new(version.clamp(0, 3), false);
    fields
        .array(partitions, |fields, (topic, indexes)| fields.string(topic).array(indexes, |it, index| it.i32(*index)));
    // No user data.
    fields.i32(-1);
    fields.bytes.into()
}
