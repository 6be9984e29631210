mod check;
mod drive;
mod serve;

use std::process::ExitCode;

use anyhow::{Context, Result};
use steadycat_sandbox::{ReadingChoice, Sandbox, Server};

const DEFAULT_PORT: u16 = 8787;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::ServeArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Play scenario files and check their expectations, against an app if one is named
    Run(check::RunArgs),
    /// Run a built-in workflow, or list them
    Workflow(check::WorkflowArgs),
    #[command(flatten)]
    Drive(drive::Command),
}

/// Exit status 1 is kept for a check that failed, so that CI can tell it from one that could not run.
pub fn run(args: Args) -> Result<ExitCode> {
    let passed = tokio::runtime::Runtime::new()?.block_on(async {
        match args.command {
            None => serve::run(args.serve).await.map(|()| true),
            Some(Command::Run(args)) => check::run_scenarios(args).await,
            Some(Command::Workflow(args)) => check::run_workflow(args).await,
            Some(Command::Drive(command)) => drive::run(command).await.map(|()| true),
        }
    });
    Ok(ExitCode::from(match passed {
        Ok(passed) => u8::from(!passed),
        Err(error) => {
            eprintln!("error: {error:#}");
            2
        }
    }))
}

#[derive(clap::Args)]
struct SeedArg {
    /// Decides ids and chance; default: a new one, so that no id repeats an earlier run's
    #[arg(long)]
    seed: Option<u64>,
}

impl SeedArg {
    fn or_fresh(&self) -> u64 {
        self.seed.unwrap_or_else(|| rand::random::<u32>().into())
    }
}

#[derive(clap::Args)]
struct ReadingsArg {
    /// How to read RevenueCat's documents where they leave a choice: `seeded`, NAME or NAME=false; later words win
    #[arg(long = "readings", value_name = "WORDS", value_delimiter = ',')]
    choices: Vec<ReadingChoice>,
}

// Never from the environment: on a production host, that holds the secrets of a server on loopback.
#[derive(clap::Args)]
struct WebhookCredentials {
    /// Sign webhooks with this secret. Never a real server's, which would keep the made-up purchases
    #[arg(long, value_name = "SECRET")]
    webhook_secret: Option<String>,
    /// Send this as the whole Authorization header of webhooks
    #[arg(long, value_name = "VALUE")]
    webhook_authorization: Option<String>,
    /// Allow an app that is not on this machine
    #[arg(long)]
    allow_remote: bool,
}

async fn listen(sandbox: &Sandbox, port: u16) -> Result<Server> {
    let server = Server::start(sandbox.router(), port).await;
    server.with_context(|| format!("cannot listen on port {port}; stop what is using it, or pass --port"))
}
