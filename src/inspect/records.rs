//! Records for people to look at.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::topics::TopicView;
use crate::client::{Cluster, Reader, Result};
use crate::record::Record;
use crate::types::Timestamp;

/// However the batches lie, a look at a topic ends after this many rounds of fetches.
const MAX_POLLS: usize = 32;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Payload {
    Text(String),
    Binary { base64: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct RecordView {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<(String, Option<Payload>)>,
    /// The value's whole size, if only its start is here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_from: Option<usize>,
}

impl RecordView {
    /// The key and the value are each cut at `limit`, and the headers end before they would pass it together.
    pub fn new(partition: i32, record: &Record<'_>, limit: usize) -> RecordView {
        let payload = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => Payload::Text(text[..text.floor_char_boundary(limit)].to_owned()),
            Err(_) => Payload::Binary { base64: BASE64_STANDARD.encode(&bytes[..bytes.len().min(limit)]) },
        };
        let headers = record.headers().scan(limit, |left, (name, value)| {
            *left = left.checked_sub(64 + name.len() + value.map_or(0, <[u8]>::len))?;
            Some((String::from_utf8_lossy(name).into_owned(), value.map(payload)))
        });
        RecordView {
            partition,
            offset: record.offset.0,
            timestamp: record.created.0,
            key: record.key.map(payload),
            value: record.value.map(payload),
            headers: headers.collect(),
            cut_from: record.value.map(<[u8]>::len).filter(|size| *size > limit),
        }
    }
}

/// Visits the committed records among the last `count` offsets of each partition, but none before where it is `from`.
/// Returns how far each has been read. The topic has its offsets.
pub async fn latest(
    cluster: &Cluster,
    topic: &TopicView,
    from: BTreeMap<i32, i64>,
    count: i64,
    mut visit: impl FnMut(i32, Record<'_>) + Send,
) -> Result<BTreeMap<i32, i64>> {
    let log = |index: i32| topic.partitions.get(index as usize).and_then(|it| it.start.zip(it.end));
    let first = |(index, from): (i32, i64)| {
        Some((index, log(index).map(|(start, end)| from.max(end - count).max(start).min(end))?))
    };
    let mut reached: BTreeMap<i32, i64> = from.into_iter().filter_map(first).collect();
    let mut reader = Reader::new(cluster, &topic.name, topic.leaders(), reached.clone());
    reader.partition_bytes = 256 << 10;
    let is_before_end = |index: i32, offset: i64| log(index).is_some_and(|(_, end)| offset < end);
    for _ in 0..MAX_POLLS {
        reader.positions.retain(|index, offset| is_before_end(*index, *offset));
        let take =
            |index, record: Record<'_>| is_before_end(index, record.offset.0).then(|| visit(index, record)).is_some();
        if !reader.poll(0, take).await? {
            break;
        }
        reached.extend(&reader.positions);
    }
    Ok(reached)
}

/// The time of the first record from `offset` on.
pub(super) async fn time_at(cluster: &Cluster, topic: &TopicView, partition: i32, offset: i64) -> Option<Timestamp> {
    let (mut reader, mut time) =
        (Reader::new(cluster, &topic.name, topic.leaders(), [(partition, offset)].into()), None);
    (reader.is_dirty, reader.partition_bytes) = (true, 4096);
    for _ in 0..MAX_POLLS {
        if !reader.poll(0, |_, record| time.replace(record.created).is_some()).await.ok()? || time.is_some() {
            break;
        }
    }
    time.filter(|time| time.0 >= 0)
}
