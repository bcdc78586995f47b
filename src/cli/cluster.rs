//! `ottla cluster`.

use std::time::Duration;

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};

use super::output::{Output, Result, cell, list, progress, size};
use crate::client::{self, Cluster, PATIENCE, TIMEOUT_MS, check, retrying, text};
use crate::inspect::{self, Goal, Move};

pub const EXAMPLES: &str = "\
Moves go on in the cluster if the command is interrupted.

Examples:
  ottla cluster status
  ottla cluster balance --dry-run
  ottla cluster drain 3";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each broker's leaders, replicas and disk
    Status,
    /// Even out replicas and leaders, keeping racks apart, and wait for it
    Balance {
        /// Show the moves, but do not make them
        #[arg(long)]
        dry_run: bool,
    },
    /// Move every replica off a broker, and wait for it
    Drain {
        broker: i32,
        /// Show the moves, but do not make them
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let moves = match arguments.command {
        Command::Status => return status(cluster, out).await,
        Command::Balance { dry_run } => reach_goal(cluster, Goal::Balance, dry_run).await?,
        Command::Drain { broker, dry_run } => reach_goal(cluster, Goal::Drain(broker), dry_run).await?,
    };
    out.report(&moves, |out| match &moves[..] {
        [] => out.line("No replica needs to move."),
        moves => out.table(
            "TOPIC PARTITION FROM TO",
            moves.iter().map(|it| [it.topic.clone(), it.partition.to_string(), list(&it.from), list(&it.to)]),
        ),
    })
}

async fn status(cluster: &Cluster, out: &mut Output) -> Result {
    let (view, _) = inspect::cluster(cluster).await?;
    out.report(&view, |out| {
        let inspect::ClusterView { id, topics, partitions, under_replicated, leaderless, .. } = &view;
        out.line(format_args!("cluster {id}: {topics} topic(s), {partitions} partition(s), {under_replicated} under-replicated, {leaderless} without a leader"))?;
        let rows = view.brokers.iter().map(|it| {
            let state = match (&it.address, &it.problem) {
                (None, _) => "down",
                (_, Some(_)) => "unreachable",
                _ => "up",
            };
            let [address, rack] = [&it.address, &it.rack].map(|text| cell(text.as_ref()));
            [it.id.to_string(), state.into(), address, rack, it.leaders.to_string(), it.replicas.to_string(), size(it.bytes), size(it.free_bytes)]
        });
        out.table("BROKER STATE ADDRESS RACK LEADERS REPLICAS SIZE FREE", rows)
    })
}

async fn moving(cluster: &Cluster) -> client::Result<usize> {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(TIMEOUT_MS);
    let answer = cluster.call(None, &request, 0..=0).await?;
    check(|| "the cluster".to_owned(), answer.error_code, answer.error_message.as_deref())?;
    Ok(answer.topics.iter().map(|it| it.partitions.len()).sum())
}

/// Returns the moves, once they are made and the preferred replicas lead.
pub async fn reach_goal(cluster: &Cluster, goal: Goal<'_>, dry_run: bool) -> Result<Vec<Move>> {
    if let count @ 1.. = moving(cluster).await? {
        return Err(format!("{count} partition(s) are being moved already; try again when that is done").into());
    }
    let (view, topics) = inspect::cluster(cluster).await?;
    if let Goal::Drain(id) = goal
        && view.brokers.iter().all(|it| it.id != id)
    {
        return Err(format!("there is no broker {id}; see `ottla cluster status`").into());
    }
    if let Goal::Drain(id) = goal {
        let held = inspect::log_dirs(cluster, id).await.into_iter().flatten().flat_map(|it| it.topics);
        if let hidden @ 1.. =
            held.filter(|it| !it.partitions.is_empty() && inspect::topic_named(&topics, &it.name).is_none()).count()
        {
            return Err(format!(
                "broker {id} holds {hidden} topic(s) that you may not describe, so they cannot be moved"
            )
            .into());
        }
    }
    let moves = inspect::plan(&view.brokers, &topics, goal)?;
    if dry_run {
        return Ok(moves);
    }
    let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|run| {
        let partitions = run.iter().map(|it| {
            ReassignablePartition::default()
                .with_partition_index(it.partition)
                .with_replicas(Some(it.to.iter().map(|id| (*id).into()).collect()))
        });
        ReassignableTopic::default().with_name(text(&run[0].topic)).with_partitions(partitions.collect())
    });
    let request =
        AlterPartitionReassignmentsRequest::default().with_topics(topics.collect()).with_timeout_ms(TIMEOUT_MS);
    let answer = cluster.call(None, &request, 0..=0).await?;
    check(|| "the cluster".to_owned(), answer.error_code, answer.error_message.as_deref())?;
    for (topic, it) in
        answer.responses.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (&**topic.name, it)))
    {
        check(|| format!("{topic}-{}", it.partition_index), it.error_code, it.error_message.as_deref())?;
    }
    let bar = progress("moving", moves.len() as u64);
    while let left @ 1.. = retrying(|| moving(cluster)).await? {
        bar.set_position(moves.len().saturating_sub(left) as u64);
        tokio::time::sleep(Duration::from_millis(100).max(bar.elapsed() / 100).min(PATIENCE / 15)).await;
    }
    if let Goal::Balance = goal {
        // A preferred replica that is down cannot lead, which is no failure of the moves.
        let request = ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(TIMEOUT_MS);
        check(|| "the cluster".to_owned(), cluster.call(None, &request, 1..=2).await?.error_code, None)?;
    }
    Ok(moves)
}
