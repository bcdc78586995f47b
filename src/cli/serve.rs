//! `ottla serve`: runs one node, or a local cluster, until it is told to stop.

use std::error::Error;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join_all, select_all, try_join_all};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::signals::told_to_stop;
use crate::config::{Config, ConfigError, Protection, SecurityConfig, Sources, Values, items, local_cluster};
use crate::disk::OsDisk;
use crate::node::Node;
use crate::types::Endpoint;

pub const EXAMPLES: &str = "\
--override wins over KAFKA_* variables, and those win over FILE.

Examples:
  ottla serve
  ottla serve --brokers 3
  ottla serve --ephemeral --override listeners=PLAINTEXT://localhost:0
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
    /// Run a whole cluster of this many nodes, on 9092 and the ports after it; from port 0, on free ones
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=16))]
    brokers: Option<u16>,
    /// Keep the data in a temporary directory, and remove it on exit
    #[arg(long)]
    ephemeral: bool,
    /// Listen on every interface and keep the data in DIR, unless settings say otherwise, as the image does
    #[arg(long, value_name = "DIR")]
    container: Option<String>,
}

pub fn run(arguments: Arguments, logs_json: bool) -> Result<(), Box<dyn Error>> {
    let mut sources = read_sources(&arguments)?;
    let temporary = arguments.ephemeral.then(|| tempfile::Builder::new().prefix("ottla-").tempdir()).transpose()?;
    temporary.iter().for_each(|dir| _ = sources.set("log.dirs", &dir.path().to_string_lossy()));
    let (configs, _ports) = match arguments.brokers {
        Some(count) => local_cluster(&sources, count)?,
        None => (vec![Config::new(&sources)?], Vec::new()),
    };
    start_logging(logs_json)?;

    tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(32).build()?.block_on(async {
        let mut told_to_stop = pin!(told_to_stop()?);
// A node may wait for the others for ever, and one that has not served yet can be cut short at any point.
        let nodes = tokio::select! {
            biased;
            nodes = try_join_all(configs.iter().map(|config| Node::start(config.clone(), Arc::new(OsDisk), Vec::new()))) => nodes?,
            () = &mut told_to_stop => return Ok(()),
        };
        log_settings(&configs[0].values);
        let greetings: String = nodes.iter().zip(&configs).map(|(node, config)| greeting(node, config, arguments.ephemeral)).collect();
        if logs_json {
            // A collector gets both streams as one.
            greetings.lines().for_each(|line| tracing::info!("{}", line.trim_start()));
        } else {
            // A broker keeps serving when no one reads its output.
            let _ = io::stdout().write_all(greetings.as_bytes());
        }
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

fn start_logging(as_json: bool) -> Result<(), String> {
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    // Raft's errors reach the log through the controller. Later directives win.
    let directives = Vec::from_iter(["info", "openraft=off"].into_iter().chain(items(&wanted))).join(",");
    let filter: Targets = directives.parse().map_err(|cause| format!("RUST_LOG={wanted:?} is not valid: {cause}"))?;
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let format = if as_json {
        format.json().flatten_event(true).boxed()
    } else {
        format.with_ansi(io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(format).with(filter).init();
    Ok(())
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
    if let Some(data_dir) = &arguments.container {
        sources.in_container(data_dir)?;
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

fn greeting(node: &Node, config: &Config, is_ephemeral: bool) -> String {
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
    if let Some(Endpoint { host, port, .. }) = &node.http_endpoint {
        let host = if host.is_empty() { "localhost" } else { host }.to_owned();
        let _ = writeln!(text, "  console  http://{}", Endpoint { listener: String::new(), host, port: *port });
    }
    let SecurityConfig { protections, access, .. } = &config.security;
    if access.has_acls || protections.iter().any(Protection::authenticates) {
        let rights = if access.has_acls { "ACLs are enforced" } else { "no ACLs: whoever gets in may do everything" };
        let _ = writeln!(text, "  rights   {rights}");
    }
    let promise = if is_ephemeral {
        "removed on exit"
    } else if config.sync_before_ack {
        "synced before each acknowledgement"
    } else {
        "NOT synced: a power cut can lose acknowledged records"
    };
    let promise = if config.cluster.is_broker { promise } else { "metadata only: this node is not a broker" };
    let _ = writeln!(text, "  data     {} ({promise})", node.data_dir().display());
    text
}
