//! `ottla serve`: runs one node, or a local cluster, until it is told to stop.

use std::error::Error;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join_all, select_all, try_join_all};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::{Config, ConfigError, Protection, SecurityConfig, Sources, Values, local_cluster};
use crate::disk::OsDisk;
use crate::node::Node;
use crate::types::Endpoint;

pub const EXAMPLES: &str = "\
--override wins over KAFKA_* variables, and those win over FILE.

Examples:
  ottla serve
  ottla serve --brokers 3
  ottla serve config/server.properties
  ottla serve --override listeners=PLAINTEXT://:19092 --override log.dirs=/var/lib/ottla
  KAFKA_NUM_PARTITIONS=6 ottla serve";

#[derive(clap::Args)]
pub struct Arguments {
    /// A Kafka server.properties file
    file: Option<PathBuf>,
    /// Set one setting; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Run a whole cluster of this many nodes, on 9092 and the ports after it
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=16))]
    brokers: Option<u16>,
}

pub fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let sources = read_sources(&arguments)?;
    let configs = match arguments.brokers {
        Some(count) => local_cluster(&sources, count)?,
        None => vec![Config::new(&sources)?],
    };
    let format = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false);
    // Raft's errors reach the log through the controller.
    let filter = Targets::new().with_target("openraft", LevelFilter::OFF).with_default(Level::INFO);
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(filter).init();

    tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(32).build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut told_to_stop = pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
        // A node may wait for the others for ever, and one that has not served yet can be cut short at any point.
        let nodes = tokio::select! {
            biased;
            nodes = try_join_all(configs.iter().map(|config| Node::start(config.clone(), Arc::new(OsDisk)))) => nodes?,
            () = &mut told_to_stop => return Ok(()),
        };
        log_settings(&configs[0].values);
        // A broker keeps serving when no one reads its output.
        let greetings: String = nodes.iter().zip(&configs).map(|(node, config)| greeting(node, config)).collect();
        let _ = io::stdout().write_all(greetings.as_bytes());
        let failure = tokio::select! {
            () = told_to_stop => None,
            (failure, ..) = select_all(nodes.iter().map(|node| Box::pin(node.failed()))) => Some(failure),
        };
        join_all(nodes.into_iter().map(Node::stop))
            .await
            .into_iter()
            .chain(failure.map(Err))
            .collect::<Result<(), _>>()?;
        tracing::info!("stopped, with all data synced");
        Ok(())
    })
}

fn read_sources(arguments: &Arguments) -> Result<Sources, ConfigError> {
    let mut sources = Sources::default();
    if let Some(file) = &arguments.file {
        sources.file(file)?;
    }
    sources.environment(
        std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())),
    );
    for assignment in &arguments.overrides {
        sources.assignment(assignment)?;
    }
    Ok(sources)
}

fn log_settings(values: &Values) {
    values.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if !values.not_enforced.is_empty() {
        tracing::warn!("accepted, but not enforced yet: {}", values.not_enforced.join(", "));
    }
    if !values.meaningless.is_empty() {
        tracing::info!("accepted, but without effect in Ottla: {}", values.meaningless.join(", "));
    }
}

fn greeting(node: &Node, config: &Config) -> String {
    let mut text = format!("Ottla {} is ready as node {}\n", env!("CARGO_PKG_VERSION"), config.node_id);
    for (bound, advertised) in &node.endpoints {
        let shown = |endpoint: &Endpoint, wildcard: &str| match endpoint.host.as_str() {
            "" => format!("{wildcard}:{}", endpoint.port),
            _ => endpoint.to_string(),
        };
        let detail = if bound == advertised && !bound.host.is_empty() {
            String::new()
        } else {
            format!(", listening on {}", shown(bound, "*"))
        };
        let _ = writeln!(text, "  connect  {} ({}{detail})", shown(advertised, "localhost"), bound.listener);
    }
    let SecurityConfig { protections, access, .. } = &config.security;
    if access.has_acls || protections.iter().any(Protection::authenticates) {
        let rights = if access.has_acls { "ACLs are enforced" } else { "no ACLs: whoever gets in may do everything" };
        let _ = writeln!(text, "  rights   {rights}");
    }
    let promise = if config.sync_before_ack {
        "synced before each acknowledgement"
    } else {
        "NOT synced: a power cut can lose acknowledged records"
    };
    let promise = if config.cluster.is_broker { promise } else { "metadata only: this node is not a broker" };
    let _ = writeln!(text, "  data     {} ({promise})", node.data_dir().display());
    text
}
