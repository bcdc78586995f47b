//! `ottla doctor`.

use super::output::{Output, Problems, Result};
use crate::client::Cluster;
use crate::inspect;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long a transaction may be open
    #[arg(long, value_name = "TIME", default_value_t = inspect::STUCK_AFTER.into())]
    stuck_after: humantime::Duration,
}

pub async fn run(arguments: Arguments, cluster: &Cluster, out: &mut Output) -> Result {
    let findings = inspect::diagnose(&inspect::gather(cluster).await?, *arguments.stuck_after);
    out.report(&findings, |out| {
        findings.iter().try_for_each(|it| {
            out.line(format_args!("{} {}: {}", if it.urgent { "URGENT" } else { "advice" }, it.subject, it.kind))?;
            out.line(format_args!("  {}", it.evidence))?;
            out.line(format_args!("  Fix: {}", it.fix))
        })
    })?;
    if findings.is_empty() { Ok(()) } else { Err(Problems.into()) }
}
