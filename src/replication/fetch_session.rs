//! The partitions that one consumer or follower reads. A fetch without a session is a session that lasts one request.
//!
//! A partition is either due, and looked at by the next fetch, or watched, and left alone until it changes.
//! So a fetch costs what changed, not what is subscribed.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::error::PartitionError;
use super::partition::Partition;
use super::reading::{self, Detour, Offsets, Reader, Reading, Wanted};
use super::replicas::{Hosted, Replicas, TopicRef};
use super::watch::Inbox;
use crate::storage::Aborted;

const MAX_PARKED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
}

/// Where a fetch reads, and for whom.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub replicas: &'a Replicas,
    pub reader: &'a Reader,
    /// By a topic's name.
    pub may_read: &'a (dyn Fn(&str) -> bool + Sync),
    /// Ends the wait.
    pub hurry: &'a Notify,
}

impl Source<'_> {
    fn look(&self, hosted: &Hosted, entry: &Entry) -> Result<Reading, PartitionError> {
        let topic = hosted.topic(&entry.topic);
        let name = match &entry.topic {
            TopicRef::Name(name) => name,
            TopicRef::Id(_) => &topic?.name,
        };
        (self.may_read)(name).then_some(()).ok_or(PartitionError::Denied)?;
        self.reader.look(topic?.partition(entry.index)?, entry.wanted)
    }
}

/// One partition's part of an answer.
#[derive(Debug)]
pub struct Fetched {
    pub topic: TopicRef,
    pub index: i32,
    /// With the records, or why there are none.
    pub result: Result<(Offsets, Result<Bytes, Detour>), PartitionError>,
    pub aborted: Option<Vec<Aborted>>,
}

struct Entry {
    topic: TopicRef,
    index: i32,
    wanted: Wanted,
    due: bool,
    watched: Option<Arc<Partition>>,
    /// As the client last heard them.
    reported: Option<Offsets>,
}

impl Entry {
    fn make_due(&mut self, slot: usize, due: &mut Vec<usize>) {
        if !mem::replace(&mut self.due, true) {
            due.push(slot);
        }
    }

    fn unwatch(&mut self, inbox: &Arc<Inbox>) {
        if let Some(partition) = self.watched.take() {
            partition.consumers.remove(inbox);
            partition.followers.remove(inbox);
        }
    }
}

#[derive(Default)]
pub struct FetchSession {
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    slots: HashMap<(TopicRef, i32), usize>,
    /// In the order of serving.
    due: Vec<usize>,
    inbox: Arc<Inbox>,
}

impl FetchSession {
    pub fn partition_count(&self) -> usize {
        self.slots.len()
    }

    /// Adds a partition, or changes what is wanted of it.
    pub fn want(&mut self, topic: &TopicRef, index: i32, wanted: Wanted) {
        let slot = *self.slots.entry((topic.clone(), index)).or_insert_with(|| {
            let slot = self.free.pop().unwrap_or(self.entries.len());
            self.entries.resize_with(self.entries.len().max(slot + 1), || None);
            self.entries[slot] =
                Some(Entry { topic: topic.clone(), index, wanted, due: false, watched: None, reported: None });
            slot
        });
        if let Some(entry) = &mut self.entries[slot] {
            entry.wanted = wanted;
            entry.make_due(slot, &mut self.due);
        }
    }

    pub fn forget(&mut self, partitions: impl Iterator<Item = (TopicRef, i32)>) {
        for slot in partitions.filter_map(|key| self.slots.remove(&key)) {
            if let Some(mut entry) = self.entries[slot].take() {
                entry.unwatch(&self.inbox);
            }
            self.free.push(slot);
        }
        self.due.retain(|&slot| self.entries[slot].is_some());
    }

    /// Waits as `limits` allow, and returns the partitions that have records, an error, or offsets that the
    /// client has not heard. With `lasting`, the session is kept ready for another fetch.
    pub async fn fetch(&mut self, source: Source<'_>, limits: FetchLimits, lasting: bool) -> Vec<Fetched> {
        let (reader, min_bytes) = (source.reader, limits.min_bytes.min(limits.max_bytes));
        let mut readings = self.read_due(source, limits.max_bytes).await;
        let mut deadline = None;
        while !limits.max_wait.is_zero() && !self.slots.is_empty() && !self.is_enough(reader, &readings, min_bytes) {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + limits.max_wait);
            // Copied records are nobody's to account for, so few are kept through a wait.
            let copies = readings.iter_mut().flatten().map(|it| &mut it.records).filter(|records| records.is_unique());
            let mut copies: Vec<&mut Bytes> = copies.filter(|records| !records.is_empty()).collect();
            let mut changed = copies.iter().map(|records| records.len()).sum::<usize>() > MAX_PARKED_BYTES;
            copies.drain(..).filter(|_| changed).for_each(|records| *records = Bytes::new());
            let timed_out = loop {
                for (at, reading) in readings.iter_mut().enumerate() {
                    if let Ok(reading) = reading {
                        self.watch(reader, self.due[at], reading);
                    }
                }
                tokio::select! {
                    biased;
                    news = timeout_at(deadline, poll_fn(|context| self.inbox.poll_news(context))) => if news.is_err() { break true },
                    () = source.hurry.notified() => break true,
                }
                changed = true;
                self.take_news();
                // Records are read again only once there may be enough of them.
                if self.due.len() > readings.len() || may_be_enough(reader, &readings, min_bytes) {
                    break false;
                }
            };
            if changed {
                readings = self.read_due(source, limits.max_bytes).await;
            }
            if timed_out || Instant::now() >= deadline {
                break;
            }
        }
        self.answer(reader, readings, lasting)
    }

    /// Whether to answer now.
    fn is_enough(&self, reader: &Reader, readings: &[Result<Reading, PartitionError>], min_bytes: usize) -> bool {
        let mut total = 0;
        for (&slot, reading) in self.due.iter().zip(readings) {
            let Ok(reading @ Reading { detour: None | Some(Detour::Settling), .. }) = reading else { return true };
            let reported = self.entries[slot].as_ref().and_then(|entry| entry.reported);
            let has_news = match reader {
                Reader::Follower { serves_consumers: true, .. } => reported != Some(reading.offsets),
                Reader::Follower { .. } => reported.is_some_and(|it| it.log_start != reading.offsets.log_start),
                Reader::Consumer { .. } => false,
            };
            if has_news {
                return true;
            }
            total += reading.available(reading.end);
        }
        total >= min_bytes
    }

    fn take_news(&mut self) {
        for slot in self.inbox.take() {
            if let Some(entry) = &mut self.entries[slot] {
                entry.unwatch(&self.inbox);
                entry.make_due(slot, &mut self.due);
            }
        }
    }

    /// One reading for each due partition, in order.
    async fn read_due(&mut self, source: Source<'_>, max_bytes: usize) -> Vec<Result<Reading, PartitionError>> {
        self.take_news();
        let reads = {
            let hosted = source.replicas.hosted();
            let due = self.due.iter().filter_map(|&slot| self.entries[slot].as_ref());
            due.map(|entry| source.look(&hosted, entry)).collect()
        };
        reading::read_all(reads, max_bytes).await
    }

    /// Asks for news of a partition. If it has changed since `reading` last looked, that is news at once.
    fn watch(&mut self, reader: &Reader, slot: usize, reading: &mut Reading) {
        let Some(entry @ Entry { watched: None, .. }) = &mut self.entries[slot] else { return };
        let partition = entry.watched.insert(reading.partition.clone());
        if reader.waits_for_high_watermark() {
            partition.consumers.add(&self.inbox, slot);
        }
        if let Reader::Follower { .. } = reader {
            partition.followers.add(&self.inbox, slot);
        }
        let horizon = reader.horizon(partition);
        if mem::replace(&mut reading.seen, horizon) != horizon || partition.version() != reading.version {
            self.inbox.post(slot);
        }
    }

    fn answer(
        &mut self,
        reader: &Reader,
        readings: Vec<Result<Reading, PartitionError>>,
        lasting: bool,
    ) -> Vec<Fetched> {
        let (mut fetched, mut served) = (Vec::with_capacity(readings.len()), Vec::new());
        for (slot, reading) in mem::take(&mut self.due).into_iter().zip(readings) {
            let Some(entry) = &mut self.entries[slot] else { continue };
            let mut reading = match (reading, &entry.topic) {
                (Ok(Reading { detour: Some(Detour::Settling), .. }), _) => Err(PartitionError::NotAvailable),
                (Err(PartitionError::Deleted), TopicRef::Id(_)) => Err(PartitionError::UnknownTopicId),
                (other, _) => other,
            };
            let offsets = reading.as_ref().map(|it| it.offsets).map_err(|error| *error);
            let records =
                reading.as_mut().map_or(Ok(Bytes::new()), |it| it.detour.map_or(Ok(mem::take(&mut it.records)), Err));
            let has_content = !records.as_ref().is_ok_and(Bytes::is_empty);
            if mem::replace(&mut entry.reported, offsets.ok()) != offsets.ok() || offsets.is_err() || has_content {
                let (result, aborted) =
                    (offsets.map(|it| (it, records)), reading.as_mut().ok().and_then(|it| it.aborted.take()));
                fetched.push(Fetched { topic: entry.topic.clone(), index: entry.index, result, aborted });
            }
            // A follower that is not woken by the high watermark looks again until that has caught up.
            let is_done = |it: &Reading| {
                it.wanted.offset >= it.end.offset
                    && (reader.waits_for_high_watermark() || it.offsets.high_watermark >= it.end.offset)
            };
            match &mut reading {
                _ if !lasting => {}
                // Those that got records go last next time, so that none starves.
                _ if has_content => served.push(slot),
                Ok(reading) if is_done(reading) => {
                    entry.due = false;
                    self.watch(reader, slot, reading);
                }
                _ => self.due.push(slot),
            }
        }
        self.due.append(&mut served);
        fetched
    }
}

/// Whether the partitions have changed so much since their readings that the fetch might be answered.
fn may_be_enough(reader: &Reader, readings: &[Result<Reading, PartitionError>], min_bytes: usize) -> bool {
    let mut total = 0;
    for reading in readings {
        let Some(reading) = reading.as_ref().ok().filter(|it| it.partition.version() == it.version) else {
            return true;
        };
        let (end, high_watermark) = reader.horizon(&reading.partition);
        if high_watermark > reading.offsets.high_watermark {
            return true;
        }
        total += reading.available(end);
    }
    total >= min_bytes
}

impl Drop for FetchSession {
    fn drop(&mut self) {
        self.entries.iter_mut().flatten().for_each(|entry| entry.unwatch(&self.inbox));
    }
}
