use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use steadycat_core::counted;
use steadycat_engine::Engine;
use steadycat_readback::{Error, Pass, PassReport, Progress, ReadBack};
use steadycat_revenuecat::api::ApiError;
use steadycat_server::settings::Settings;

use super::ConfigArg;
use crate::terminal::{self, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat reconcile --dry-run
  steadycat reconcile")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Only report, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let pass = if args.dry_run { Pass::DryRun } else { Pass::Reconcile };
    let report = read_everyone(&args.config.settings()?, || args.config.existing_engine(), pass)?;

    let mut text = format!("Read {} from RevenueCat.\n", counted(report.read, "customer"));
    text += &match (report.drifted_customers, args.dry_run) {
        (0, _) => "No drift: our state agrees with RevenueCat's.\n".into(),
        (count, true) => format!("{count} of them have drifted. Nothing was changed.\n\n"),
        (count, false) => format!("{count} of them had drifted, and are repaired.\n\n"),
    };
    if report.drifted_customers > 0 {
        text += &table(
            ["drift", "count"],
            report.drift_by_kind.iter().map(|(kind, count)| [kind.to_string(), count.to_string()]),
        );
        let examples = report.examples.iter().map(|(user, drift)| {
            [user.to_string(), drift.environment.to_string(), drift.kind.to_string(), drift.subject.clone()]
        });
        text += &format!("\n{}", table(["customer", "environment", "drift", "of"], examples));
    }
    finish(&text, &report)
}

pub fn read_everyone(settings: &Settings, engine: impl FnOnce() -> Result<Engine>, pass: Pass) -> Result<PassReport> {
    let read_back = settings.require_read_back()?.clone();
    let engine = engine()?;
    if pass != Pass::DryRun {
        engine.claim_project()?;
    }
    let mut suspects = Vec::new();
    for table in settings.tables.iter().filter(|_| pass == Pass::Import) {
        suspects
            .extend(table.strangers_with_access(&engine).with_context(|| format!("reading the table {}", table.name))?);
    }
    let read_back = ReadBack::new(Arc::new(engine), read_back)?;
    let bar = terminal::paced_bar("customers");
    let show = |progress| match progress {
        Progress::Listed(count) => bar.set_length(count as u64),
        Progress::Read { done, total, time_left } => {
            terminal::show_progress(&bar, done as u64, total as u64, time_left)
        }
    };
    let report = tokio::runtime::Runtime::new()?.block_on(read_back.pass_with(pass, &suspects, show));
    bar.finish_and_clear();
    match report {
        Err(Error::Api(ApiError::KeyRejected | ApiError::Forbidden | ApiError::Missing)) => {
            report.context("run `steadycat doctor`")
        }
        _ => Ok(report?),
    }
}

/// Prints `text` and what was left unread. Only a failure to read is a failure of the command.
pub fn finish(text: &str, report: &PassReport) -> Result<ExitCode> {
    terminal::print(text)?;
    if report.missing > 0 {
        terminal::print(&format!(
            "RevenueCat does not know {} of our customers. They were left as they are.\n",
            report.missing
        ))?;
    }
    match report.last_error.as_ref().filter(|_| report.failed > 0) {
        Some(error) => {
            anyhow::bail!("{} could not be read, so run this again: {error}", counted(report.failed, "customer"))
        }
        None => Ok(ExitCode::SUCCESS),
    }
}
