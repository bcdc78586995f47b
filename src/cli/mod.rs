//! The command line. All but `serve`, `health`, `log` and `recover` are ordinary Kafka clients.

mod acls;
mod assign;
mod cluster;
mod connect;
mod consume;
mod doctor;
mod groups;
mod health;
mod log;
mod output;
mod perf;
mod produce;
mod recover;
mod serve;
mod signals;
mod topics;
mod users;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::client::ClientError;
use connect::Connect;
use output::{Output, Problems, Result};

const AFTER_HELP: &str = "\
Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 a broker cannot be reached, 4 problems were found.

Examples:
  ottla serve
  echo hello | ottla produce greetings
  ottla consume greetings --from-start --to-end
  ottla doctor -b broker.example:9092 --tls --user alice";

#[derive(Parser)]
#[command(name = "ottla", version, about, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Report as JSON; with serve, log as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// A command's own arguments, with those that say how to reach the cluster.
#[derive(clap::Args)]
struct Remote<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Arguments),
    /// List, create, describe, alter and delete topics
    #[command(after_help = topics::EXAMPLES)]
    Topics(Remote<topics::Arguments>),
    /// Write each line of standard input as a record
    #[command(after_help = produce::EXAMPLES)]
    Produce(Remote<produce::Arguments>),
    /// Print records, one to a line
    #[command(after_help = consume::EXAMPLES)]
    Consume(Remote<consume::Arguments>),
    /// Show who reads what, how far behind, and why a group rebalanced
    #[command(after_help = groups::EXAMPLES)]
    Groups(Remote<groups::Arguments>),
    /// Compare what each assignor would do
    #[command(after_help = assign::EXAMPLES)]
    Assign(Remote<assign::Arguments>),
    /// Measure throughput and latency, on a topic that is made for it
    #[command(after_help = "Examples:\n  ottla perf\n  ottla perf --partitions 12 --record-size 100 --size 1GB")]
    Perf(Remote<perf::Arguments>),
    /// Measure one partition, and recommend a count for a target
    #[command(after_help = "Examples:\n  ottla plan --target 200MB/s --members 4")]
    Plan(Remote<perf::PlanArguments>),
    /// Show the brokers, and spread partitions over them
    #[command(after_help = cluster::EXAMPLES)]
    Cluster(Remote<cluster::Arguments>),
    /// Manage SCRAM users
    #[command(after_help = users::EXAMPLES)]
    Users(Remote<users::Arguments>),
    /// Manage ACLs
    #[command(after_help = acls::EXAMPLES)]
    Acls(Remote<acls::Arguments>),
    /// Look for what is wrong, and say how to fix it
    #[command(after_help = "Examples:\n  ottla doctor\n  ottla doctor --json")]
    Doctor(Remote<doctor::Arguments>),
    /// Read segment files, without a broker
    #[command(subcommand, after_help = log::EXAMPLES)]
    Log(log::Command),
    /// Restore a backup, rebuild a quorum or salvage a log, on a stopped node
    #[command(subcommand, after_help = recover::EXAMPLES)]
    Recover(recover::Command),
    /// Ask a node whether it is ready, as a container's health check does
    #[command(after_help = "Examples:\n  ottla health\n  ottla health --live --http 127.0.0.1:9645")]
    Health(health::Arguments),
    /// Print a script that completes commands
    #[command(after_help = "Examples:\n  source <(ottla completions bash)")]
    Completions { shell: clap_complete::Shell },
}

async fn run_client(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Topics(it) => topics::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Produce(it) => produce::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Consume(it) => consume::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Groups(it) => groups::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Assign(it) => assign::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Perf(it) => perf::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Plan(it) => perf::plan(it.arguments, &it.connect.cluster()?, out).await,
        Command::Cluster(it) => cluster::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Users(it) => users::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Acls(it) => acls::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Doctor(it) => doctor::run(it.arguments, &it.connect.cluster()?, out).await,
        Command::Log(command) => log::run(command, out),
        Command::Recover(command) => recover::run(command, out),
        Command::Health(arguments) => health::run(arguments, out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ottla", &mut script);
            Ok(out.write_all(&script)?)
        }
        Command::Serve(_) => unreachable!("a node has a runtime of its own"),
    }
}

/// Runs the command that the process was given.
pub fn run() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let result = match command {
        Command::Serve(arguments) => serve::run(arguments, json),
        command => {
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
                let mut out = Output::new(json);
                let result = runtime.block_on(run_client(command, &mut out));
                result.and(out.flush().map_err(Into::into))
            })
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever reads the output has seen enough.
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if error.is::<Problems>() {
        return ExitCode::from(4);
    }
    // It is to be the last line, and threads of a node that has failed may still log. So the lock is never released.
    let mut stderr = std::mem::ManuallyDrop::new(io::stderr().lock());
    // A path or a broker's message may hold anything, and the message is to be one line.
    let _ = writeln!(stderr, "error: {}", error.to_string().replace(char::is_control, " "));
    ExitCode::from(if let Some(ClientError::Unreachable { .. }) = error.downcast_ref() { 3 } else { 1 })
}

#[test]
fn the_arguments_fit_together_and_each_command_has_an_example() {
    Arguments::command().debug_assert();
    for command in Arguments::command().get_subcommands() {
        assert!(command.get_after_help().unwrap().to_string().contains(&format!("ottla {}", command.get_name())));
    }
}
