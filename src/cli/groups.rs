//! `ottla groups`.

use std::io;

use kafka_protocol::messages::DeleteGroupsRequest;
use serde_json::json;

use super::consume::Place;
use super::output::{Output, Result, cell, share, time};
use crate::client::{Cluster, check, retrying, text};
use crate::inspect::{self, GroupView};

pub const EXAMPLES: &str = "\
Examples:
  ottla groups describe billing
  ottla groups history billing
  ottla groups reset-offsets billing orders --since 2h --dry-run";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each group's state, members and lag
    List,
    /// Show its members, each partition's owner, and the lag in records and seconds
    Describe { group: String },
    /// Show its last rebalances: why, how long, who held them up, and what moved (Ottla only)
    History { group: String },
    /// Set where a stopped group goes on reading a topic
    #[command(mut_group("Place", |group| group.required(true)))]
    ResetOffsets {
        group: String,
        topic: String,
        #[command(flatten)]
        place: Place,
        /// Only this partition; may be repeated
        #[arg(short, long)]
        partition: Vec<i32>,
        /// Show the change, but do not make it
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a stopped group with its offsets
    Delete { group: String },
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    match arguments.command {
        Command::List => {
            let groups = inspect::groups(cluster, inspect::group_ids(cluster, None).await?).await?;
            let rows = groups.iter().map(|it| {
                [it.id.clone(), it.protocol.into(), it.state.clone(), it.members.len().to_string(), it.lag.to_string()]
            });
            out.report(&Vec::from_iter(groups.iter().map(GroupView::summary)), |out| {
                out.table("GROUP PROTOCOL STATE MEMBERS LAG", rows)
            })
        }
        Command::Describe { group } => {
            let (mut group, topics) = inspect::group(cluster, &group).await?;
            inspect::add_lag_times(cluster, &mut group, &topics).await;
            out.report(&group, |out| describe(&group, out))
        }
        Command::History { group } => {
            let mut group = inspect::group(cluster, &group).await?.0;
            inspect::add_history(cluster, &mut group).await?;
            let history = group.history.ok_or("only Ottla keeps a history of rebalances")?;
            out.report(&history, |out| {
                history.iter().try_for_each(|it| {
                    let (when, generation, members, took) =
                        (time(it.started_ms), it.generation, it.members, it.took_ms);
                    out.line(format_args!(
                        "{when}  generation {generation}, {members} member(s), {took} ms, {} moved",
                        it.moved_partitions
                    ))?;
                    it.causes.iter().try_for_each(|cause| out.line(format_args!("  because  {cause}")))?;
                    it.waited_for
                        .iter()
                        .try_for_each(|(member, ms)| out.line(format_args!("  waited   {ms} ms for {member}")))?;
                    it.moves.iter().try_for_each(|it| {
                        let [from, to] = [&it.from, &it.to].map(|member| member.as_deref().unwrap_or("nobody"));
                        out.line(format_args!(
                            "  moved    {} from {from} to {to}",
                            share([(&it.topic, &it.partitions)])
                        ))
                    })
                })
            })
        }
        Command::ResetOffsets { group, topic, place, partition, dry_run } => {
            cluster.leaders(&topic, false).await?;
            let offsets = place.offsets(cluster, &topic, &partition).await?;
            let before = cluster.committed_in(&group, &topic).await?;
            if !dry_run {
                cluster.commit(&group, None, &topic, &offsets).await?;
            }
            let changes = offsets
                .iter()
                .map(|(index, offset)| json!({ "partition": index, "before": before.get(index), "after": offset }));
            let rows =
                offsets.iter().map(|(index, offset)| [index.to_string(), cell(before.get(index)), offset.to_string()]);
            out.report(&Vec::from_iter(changes), |out| out.table("PARTITION BEFORE AFTER", rows))
        }
        Command::Delete { group } => {
            cluster.metadata(Some(&[]), false).await?;
            let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&group)]);
            retrying(|| async {
                let answer = cluster.call(Some(cluster.coordinator(&group).await?), &request, 0..=2).await?;
                answer.results.iter().try_for_each(|it| check(|| format!("group {group}"), it.error_code, None))
            })
            .await?;
            out.report(&json!({ "group": group, "result": "deleted" }), |out| {
                out.line(format_args!("{group}: deleted"))
            })
        }
    }
}

fn describe(group: &GroupView, out: &mut Output) -> io::Result<()> {
    let GroupView { id, state, protocol, assignor, coordinator, lag, .. } = group;
    let row =
        [id.clone(), state.clone(), protocol.to_string(), assignor.clone(), coordinator.to_string(), lag.to_string()];
    out.table("GROUP STATE PROTOCOL ASSIGNOR COORDINATOR LAG", [row])?;
    let members = group.members.iter().map(|it| {
        let is_idle = group.reads_topics && it.partition_count() == 0;
        [
            it.id.clone(),
            it.client_id.clone(),
            it.host.clone(),
            if is_idle { "idle".to_owned() } else { share(&it.partitions) },
        ]
    });
    out.line("")?;
    out.table("MEMBER CLIENT HOST PARTITIONS", members)?;
    let partitions = group.partitions.iter().map(|it| {
        let seconds = cell(it.lag_seconds.map(|it| format!("{it:.1}")));
        [
            it.topic.clone(),
            it.partition.to_string(),
            cell(it.committed),
            cell(it.end),
            cell(it.lag),
            seconds,
            cell(it.owner.as_ref()),
        ]
    });
    out.line("")?;
    out.table("TOPIC PARTITION COMMITTED END LAG SECONDS OWNER", partitions)
}
