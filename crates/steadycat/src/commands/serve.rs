use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use steadycat_engine::Clock;
use steadycat_server::Server;
use steadycat_server::settings::Settings;

use super::ConfigArg;
use crate::terminal;

const WITHOUT_FILE: &str = "There is no settings file, so access and credits follow the settings that the database has \
    stored. Messages wait for a server that has the file. Pass --config to name it.";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat serve
  steadycat serve --config /etc/steadycat.toml")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Make the project id in the settings the database's own, if it was first started with a wrong one
    #[arg(long)]
    change_project: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(serve(args));
    // A plain drop would wait for every call to a database that has stopped answering.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

async fn serve(args: Args) -> Result<ExitCode> {
    let settings = args.config.settings()?;
    terminal::start_logging("info");
    return_freed_memory_soon();
    if args.change_project {
        let settings = settings.clone();
        tokio::task::spawn_blocking(move || change_project(settings)).await??;
    }
    let mut stop = pin!(stop_signal()?);
    let (messenger, without_file) = (settings.messenger.clone(), settings.engine.local.without_file);
    let webhooks_only = settings.read_back.is_none().then(|| steadycat_server::WEBHOOKS_ONLY.into());
    let server = tokio::select! {
        server = Server::start(settings, Clock::system()) => server?,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    let config = server.engine().config();
    let mut warnings = if without_file { Vec::new() } else { messenger.idle_steps(&config.recovery.campaigns) };
    warnings.extend(webhooks_only);
    if without_file && !(config.currencies.is_empty() && config.recovery.campaigns.is_empty()) {
        warnings.push(WITHOUT_FILE.into());
    }
    tracing::info!(address = %server.address(), database = %server.engine().location(), "listening");
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    stop.await;
    tracing::info!("finishing the requests under way");
    server.shutdown().await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

fn change_project(mut settings: Settings) -> Result<()> {
    let project = settings.require_read_back()?.project.id.clone();
    settings.engine.local.project = None;
    Ok(steadycat_server::open_engine(&settings, Clock::system())?.change_project(&project)?)
}

/// Resolves on Ctrl-C or SIGTERM. It listens from the moment it is called, not from when it is awaited.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Many threads each free a large batch now and then. By default the allocator keeps it all for a second.
fn return_freed_memory_soon() {
    const PURGE_DELAY_MS: std::ffi::c_long = 10;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    mimalloc::option_set(mimalloc::sys::mi_option_page_full_retain, 0);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_mult, 1);
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, 1000);
}
