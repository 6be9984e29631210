//! The command line. It only wires the other crates together and prints.

mod commands;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// RevenueCat webhooks in, the right entitlements out, in any delivery order.
#[derive(Parser)]
#[command(version, after_help = "New here? `steadycat demo` needs no settings.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

pub fn run() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        commands::exit_code(&error)
    })
}
