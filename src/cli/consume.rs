//! `ottla consume`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::{Instant, sleep};

use super::output::{Output, Result};
use super::signals::told_to_stop;
use crate::client::{Cluster, EARLIEST, LATEST, Member, PATIENCE, Reader};
use crate::inspect::RecordView;
use crate::record::Record;

pub const EXAMPLES: &str = "\
It starts at the end, or with --to-end at the start, and reads only what is committed.

Examples:
  ottla consume orders --to-end -K :
  ottla consume orders --since 15m -n 10 --json
  ottla consume orders --group billing --assignor range --from-start";

/// Where in a topic.
#[derive(clap::Args, Clone, Copy)]
#[group(multiple = false)]
pub struct Place {
    /// The oldest record
    #[arg(long, alias = "from-beginning")]
    from_start: bool,
    /// The end
    #[arg(long)]
    from_end: bool,
    /// This offset; a negative one counts from the end
    #[arg(short, long, allow_negative_numbers = true)]
    offset: Option<i64>,
    /// A time, such as 2027-01-31T09:00:00Z, or as long ago as 15m or 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
}

fn parse_time(text: &str) -> std::result::Result<i64, &'static str> {
    let ago = humantime::parse_duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    let time = ago
        .or(humantime::parse_rfc3339_weak(text).ok())
        .ok_or("expected a time in UTC, such as 2027-01-31T09:00:00Z, or 15m")?;
    Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}

impl Place {
    pub fn is_given(&self) -> bool {
        self.from_start || self.from_end || self.offset.is_some() || self.since.is_some()
    }

    /// For each partition, or `only` for some, within what it has.
    pub async fn offsets(&self, cluster: &Cluster, topic: &str, only: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let time = self.since.unwrap_or(if self.from_start { EARLIEST } else { LATEST });
        let mut offsets = cluster.topic_offsets(topic, time, true).await?;
        if let Some(wanted) = self.offset {
            for (index, start) in cluster.topic_offsets(topic, EARLIEST, true).await? {
                offsets.entry(index).and_modify(|end| {
                    *end = if wanted < 0 { end.saturating_add(wanted) } else { wanted.min(*end) }.max(start)
                });
            }
        }
        if let Some(index) = only.iter().find(|it| !offsets.contains_key(it)) {
            return Err(format!("topic {topic} has no partition {index}").into());
        }
        offsets.retain(|index, _| only.is_empty() || only.contains(index));
        Ok(offsets)
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    topic: String,
    #[command(flatten)]
    place: Place,
    /// Only this partition; may be repeated
    #[arg(short, long, conflicts_with = "group")]
    partition: Vec<i32>,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop at what is the end now
    #[arg(short = 'e', long)]
    to_end: bool,
    /// Print each key, and this, before its value
    #[arg(short = 'K', long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Share the topic with this group, from where it has committed (needs Kafka 4 or Ottla)
    #[arg(short, long)]
    group: Option<String>,
    /// The broker's assignor for the group: uniform, range or roundrobin
    #[arg(long, requires = "group")]
    assignor: Option<String>,
}

fn print(out: &mut Output, separator: Option<&str>, partition: i32, record: &Record<'_>) -> io::Result<()> {
    if out.is_json {
        return out.json(&RecordView::new(partition, record, usize::MAX));
    }
    if let Some(separator) = separator {
        out.payload(record.key.unwrap_or_default())?;
        out.write_all(separator.as_bytes())?;
    }
    out.payload(record.value.unwrap_or_default())?;
    out.write_all(b"\n")
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let Arguments { topic, group, assignor, .. } = &arguments;
    let mut member = group.as_ref().map(|group| Member::new(cluster, group, topic, assignor.as_deref()));
    let told_to_stop = told_to_stop()?;
    let result = tokio::select! {
        result = consume(&arguments, cluster, member.as_mut(), out) => result,
        () = told_to_stop => Ok(()),
    };
    if let Some(member) = member {
        member.leave().await;
    }
    result
}

/// How far the group has got with each partition, or else where it is to start.
async fn group_positions(
    cluster: &Cluster,
    group: &str,
    topic: &str,
    starts: &BTreeMap<i32, i64>,
) -> Result<BTreeMap<i32, i64>> {
    let committed = cluster.committed_in(group, topic).await?;
    let mut positions = cluster.topic_offsets(topic, EARLIEST, true).await?;
    for (index, oldest) in &mut positions {
        *oldest = *committed.get(index).or(starts.get(index)).unwrap_or(&0).max(oldest);
    }
    Ok(positions)
}

async fn consume(
    arguments: &Arguments,
    cluster: &Cluster,
    mut member: Option<&mut Member<'_>>,
    out: &mut Output,
) -> Result {
    let (topic, group) = (&arguments.topic, arguments.group.as_deref().unwrap_or_default());
    let place = Place {
        from_start: arguments.place.from_start || (arguments.to_end && !arguments.place.is_given()),
        ..arguments.place
    };
    // A seed that is wrong is reported at once.
    let leaders = cluster.leaders(topic, false).await?;
    let starts = place.offsets(cluster, topic, &arguments.partition).await?;
    let ends = cluster.topic_offsets(topic, LATEST, true).await?;
    let mut reader =
        Reader::new(cluster, topic, leaders, if member.is_some() { BTreeMap::new() } else { starts.clone() });
    let is_wanted = |index: i32, offset: i64| !arguments.to_end || ends.get(&index).is_some_and(|end| offset < *end);
    let (mut left, mut has_moved, mut failing_since) = (arguments.count.unwrap_or(u64::MAX), true, None);
    loop {
        if let Some(member) = member.as_mut().filter(|it| it.next_beat <= Instant::now()) {
            let owned = member.beat().await?;
            reader.positions.retain(|index, _| owned.contains(index));
            if owned.len() > reader.positions.len() {
                let positions = group_positions(cluster, group, topic, &starts).await?;
                owned.iter().for_each(|index| {
                    _ = reader.positions.entry(*index).or_insert(*positions.get(index).unwrap_or(&0))
                });
                // A group that has started at the end must not start at a later end next time.
                member.commit(&reader.positions).await?;
            } else if owned.is_empty() && arguments.to_end {
                let positions = group_positions(cluster, group, topic, &starts).await?;
                if !positions.iter().any(|(index, offset)| is_wanted(*index, *offset)) {
                    return Ok(());
                }
            }
        }
        let is_at_end =
            !reader.positions.is_empty() && !reader.positions.iter().any(|(index, offset)| is_wanted(*index, *offset));
        if left == 0 || is_at_end {
            return Ok(());
        }
        let mut printed = Ok(());
        let polled = reader.poll(if has_moved { 0 } else { 100 }, |index, record| {
            let takes = left > 0 && printed.is_ok() && is_wanted(index, record.offset.0);
            if takes {
                (left, printed) = (left - 1, print(out, arguments.key_separator.as_deref(), index, &record));
            }
            takes
        });
        let polled = polled.await;
        printed.and_then(|()| out.flush())?;
        has_moved = !matches!(polled, Ok(false));
        if let Some(member) = member.as_mut().filter(|_| has_moved) {
            member.commit(&reader.positions).await?;
        }
        match polled {
            Err(error) if !error.is_transient() || failing_since.get_or_insert(Instant::now()).elapsed() > PATIENCE => {
                return Err(error.into());
            }
            Ok(_) if !reader.positions.is_empty() => failing_since = None,
            _ => sleep(Duration::from_millis(20)).await,
        }
    }
}
