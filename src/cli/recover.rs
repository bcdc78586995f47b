//! `ottla recover`: the ways back from a backup, a lost quorum and a damaged log.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::output::{Output, Problems, Result, cell, list, time};
use crate::disk::OsDisk;
use crate::node::recovery::{Gap, Occasion, Outcome, Refounding, Rejoining, Remains, Salvaged, Stopped};
use crate::types::{CONSUMER_OFFSETS_TOPIC, NodeId, TRANSACTION_STATE_TOPIC, Timestamp};

pub const EXAMPLES: &str = "\
Each prints what would be lost, and changes nothing without --execute. If one is interrupted, run it again.

Examples:
  ottla recover restore /var/lib/ottla
  ottla recover quorum /var/lib/ottla --lost 2,3 --execute
  ottla recover rejoin /var/lib/ottla --cluster-id q1Sh-9_ISia_zwGINzRvyQ --execute
  ottla recover salvage /var/lib/ottla --partition orders-3";

const UNCHANGED: &str = "Nothing has been changed. To go ahead, add --execute.";

#[derive(clap::Args)]
pub struct Target {
    /// The data directory of a stopped node
    dir: PathBuf,
    /// Do it, rather than only show what would be lost
    #[arg(long)]
    execute: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a backup the first node of a new cluster, at any address
    Restore {
        #[command(flatten)]
        target: Target,
        /// Nodes of which there is no backup
        #[arg(long, value_name = "ID,...", value_delimiter = ',')]
        lost: Vec<i32>,
    },
    /// Make a survivor the only voter, when most voters' disks are gone for good
    Quorum {
        #[command(flatten)]
        target: Target,
        /// The nodes whose disks are gone
        #[arg(long, value_name = "ID,...", value_delimiter = ',', required = true)]
        lost: Vec<i32>,
    },
    /// Let another node bring its partitions into a restored or rebuilt cluster
    Rejoin {
        #[command(flatten)]
        target: Target,
        /// The id that restore or quorum has printed
        #[arg(long, value_name = "ID")]
        cluster_id: String,
    },
    /// Keep every intact batch of the damaged logs that have no other copy
    Salvage {
        #[command(flatten)]
        target: Target,
        /// Look only at this one; may be repeated
        #[arg(long, value_name = "TOPIC-N")]
        partition: Vec<String>,
        /// Also those that another node has in sync
        #[arg(long)]
        force: bool,
    },
}

impl Target {
    fn lock(&self) -> Result<Stopped> {
        Ok(Stopped::lock(Arc::new(OsDisk), &self.dir)?)
    }
}

pub fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Restore { target, lost } => refound(&target, Occasion::Restore, lost, out),
        Command::Quorum { target, lost } => refound(&target, Occasion::LostQuorum, lost, out),
        Command::Rejoin { target, cluster_id } => {
            let report = target.lock()?.rejoin(&cluster_id, target.execute)?;
            out.report(&report, |out| show_rejoining(&report, out))
        }
        Command::Salvage { target, partition, force } => {
            let logs = target.lock()?.salvage(&partition, force, target.execute, Timestamp::now())?;
            out.report(&logs, |out| {
                logs.iter().try_for_each(|log| show_salvaged(log, out))?;
                match &logs[..] {
                    [] => out.line("No log is damaged."),
                    _ if target.execute => Ok(()),
                    _ => out.line(UNCHANGED),
                }
            })?;
            if logs.iter().all(|log| log.is_done) { Ok(()) } else { Err(Problems.into()) }
        }
    }
}

fn refound(target: &Target, occasion: Occasion, lost: Vec<i32>, out: &mut Output) -> Result {
    let lost = lost.into_iter().map(NodeId).collect();
    let report = target.lock()?.refound(occasion, lost, target.execute, Timestamp::now())?;
    out.report(&report, |out| show_refounding(&report, occasion, out))
}

fn ids(nodes: &BTreeSet<NodeId>) -> String {
    list(&Vec::from_iter(nodes))
}

fn show_refounding(report: &Refounding, occasion: Occasion, out: &mut Output) -> io::Result<()> {
    let Refounding { node, metadata_offset, lost, to_rejoin, partitions, cluster_id } = report;
    out.line(format_args!(
        "Node {node} has the metadata up to offset {metadata_offset}. Later changes to topics, users and ACLs are lost."
    ))?;
    let loss = |it: &Remains| match (it.survivors.is_empty(), it.in_sync, occasion) {
        (true, ..) => Some("everything: no replica survives"),
        (_, false, _) => Some("what the survivors had not copied: none was in sync"),
        (.., Occasion::Restore) => it.reach.filter(|it| it.end_offset.0 > 0).map(|_| "what came after the backup"),
        (.., Occasion::LostQuorum) => None,
    };
    let rows = Vec::from_iter(partitions.iter().filter_map(|it| {
        let end = cell(it.reach.map(|reach| reach.end_offset));
        let newest = cell(it.reach.and_then(|reach| reach.newest).map(|newest| time(newest.0)));
        Some([it.topic.clone(), it.partition.to_string(), list(&it.survivors), end, newest, loss(it)?.to_owned()])
    }));
    if !rows.is_empty() {
        out.table("TOPIC PARTITION SURVIVORS END-HERE NEWEST-HERE LOST", rows)?;
    }
    let in_sync = partitions.iter().filter(|it| it.in_sync).count();
    out.line(format_args!("{in_sync} of {} partition(s) keep a replica that was in sync.", partitions.len()))?;
    let newest = partitions.iter().filter_map(|it| it.reach?.newest).max();
    let newest = newest.map(|it| format!(", with records up to {}", time(it.0))).unwrap_or_default();
    out.line(format_args!("That is as node {node} last knew it{newest}. The cluster may have run on without it."))?;
    let Some(cluster_id) = cluster_id else {
        if occasion == Occasion::LostQuorum {
            out.line("Any node that still runs with its old directory will stop when it meets this one.")?;
        }
        return out.line(UNCHANGED);
    };
    out.line(format_args!("Node {node} is now the only voter of cluster {cluster_id}."))?;
    if !to_rejoin.is_empty() {
        out.line(format_args!("On node(s) {}, run:", ids(to_rejoin)))?;
        out.line(format_args!("  ottla recover rejoin DIR --cluster-id {cluster_id} --execute"))?;
    }
    if !lost.is_empty() {
        out.line(format_args!(
            "Replace node(s) {} with empty directories, and they copy their partitions.",
            ids(lost)
        ))?;
        out.line("Until then, acks=all waits only for the surviving replicas.")?;
    }
    out.line("It serves once most of the nodes in its controller.quorum.voters run. To run alone, list only itself.")
}

fn show_rejoining(report: &Rejoining, out: &mut Output) -> io::Result<()> {
    let Rejoining { node, metadata_offset, cluster_id, is_done } = report;
    if *is_done {
        return out.line(format_args!("Node {node} now belongs to cluster {cluster_id}. Start it."));
    }
    let extent = metadata_offset.map(|offset| format!(", which reaches offset {offset}")).unwrap_or_default();
    out.line(format_args!("Node {node} keeps its partitions, and loses its own metadata{extent}."))?;
    out.line(format_args!("It sets aside, as *.stray, the topics that cluster {cluster_id} does not know."))?;
    out.line(UNCHANGED)
}

fn describe(Gap { offsets, is_exact, file, position, after, before, .. }: &Gap) -> String {
    let extent = match (offsets.start, offsets.end + -1) {
        (first, _) if !is_exact => format!("all from offset {first} on; the log goes on at {}", offsets.end),
        (first, last) if first > last => "no offset".to_owned(),
        (first, last) => format!("offsets {first}-{last}"),
    };
    let times = [("after", after), ("before", before)];
    let times: String = times.iter().filter_map(|(word, it)| it.map(|it| format!(", {word} {}", time(it.0)))).collect();
    format!("lost: {extent}{times} (byte {position} of {})", file.display())
}

fn show_salvaged(log: &Salvaged, out: &mut Output) -> io::Result<()> {
    let Salvaged { topic, partition, whole_elsewhere, losses, is_done } = log;
    out.line(format_args!("{topic}-{partition} is {}", if *is_done { "salvaged" } else { "damaged" }))?;
    if losses.gaps.is_empty() {
        out.line("  lost: nothing")?;
    }
    losses.gaps.iter().try_for_each(|gap| out.line(format_args!("  {}", describe(gap))))?;
    if !whole_elsewhere.is_empty() {
        return out.line(format_args!(
            "  It is left alone, since node(s) {} had it in sync. Take the file from there, or add --force.",
            list(whole_elsewhere)
        ));
    }
    for ending in &losses.transactions {
        let outcome = match ending.outcome {
            _ if ending.marker_offset.is_none() => {
                "may have lost its marker, and ends as that producer's next one does"
            }
            Outcome::Committed => "had committed, and gets a new marker",
            Outcome::Aborted => "was aborted, and gets a new marker",
            Outcome::PresumedAborted => "may have lost its marker, and is aborted though it may have committed",
        };
        out.line(format_args!(
            "  producer {}'s transaction at offset {} {outcome}",
            ending.producer.id, ending.last_offset
        ))?;
    }
    match topic.as_str() {
        CONSUMER_OFFSETS_TOPIC => out.line("  Groups may fall back to earlier offsets, or to none."),
        TRANSACTION_STATE_TOPIC => out.line("  Restart the transactional producers, then run `ottla doctor`."),
        _ => Ok(()),
    }?;
    let kept = if *is_done { "is kept" } else { "would be kept" };
    losses
        .originals
        .iter()
        .try_for_each(|path| out.line(format_args!("  The damaged file {kept} as {}", path.display())))
}
