//! The command line.

mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "ottla", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Arguments),
}

/// Runs the command that the process was given.
pub fn run() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
    };
    result.map_or_else(
        |error| {
            // A path from the settings may hold anything, and the message is to be one line.
            let _ = writeln!(std::io::stderr(), "error: {}", error.to_string().replace(char::is_control, " "));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
