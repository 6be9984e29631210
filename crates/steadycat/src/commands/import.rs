use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use steadycat_core::counted;
use steadycat_engine::{Imported, Opened, parse_opening_balances};
use steadycat_readback::Pass;

use super::{ConfigArg, reconcile};
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat import
  steadycat import transactions.csv.gz
  steadycat import webhooks.jsonl
  steadycat import --balances balances.csv")]
pub struct Args {
    /// RevenueCat's export of transactions, or saved webhook bodies, one to a line; `-` is standard input. Without it,
    /// customers come from RevenueCat's API
    file: Option<PathBuf>,
    /// Load opening balances from this CSV file instead
    #[arg(long, value_name = "CSV", conflicts_with = "file")]
    balances: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(Args { file, balances, config }: Args) -> Result<ExitCode> {
    if let Some(path) = balances {
        return opening_balances(&path, &config);
    }
    if let Some(path) = file {
        return from_file(&path, &config);
    }
    let report = reconcile::read_everyone(&config.settings()?, || config.engine(), Pass::Import)?;
    let text = format!(
        "Imported {}, and passed over {} with no access now.\n",
        counted(report.read - report.empty, "customer"),
        report.empty
    );
    reconcile::finish(&text, &report)
}

fn from_file(path: &Path, config: &ConfigArg) -> Result<ExitCode> {
    let bar = terminal::progress_bar("bytes");
    let input: Box<dyn Read + Send> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        bar.set_length(file.metadata()?.len());
        Box::new(bar.wrap_read(file))
    };
    let engine = config.engine()?;
    let report_line =
        |line, cause: &str| bar.suspend(|| eprintln!("{}, line {line}: {}", path.display(), terminal::plain(cause)));
    let imported = engine.import(input, report_line).with_context(|| format!("importing {}", path.display()))?;
    bar.finish_and_clear();

    let Imported { accepted, duplicates, bad_lines, superseded, failed } = imported;
    let (events, bad) = (counted(accepted, "event"), counted(bad_lines, "bad line"));
    let mut text = format!("Imported {events}, and passed over {duplicates} already known and {bad}.\n");
    if superseded > 0 {
        text += &format!("Left out {} that had ended long ago and been renewed.\n", counted(superseded, "period"));
    }
    if failed > 0 {
        let events = counted(failed, "stored event");
        text += &format!("{events} could not be applied: see GET /v1/events?only=failed.\n");
    }
    terminal::print(&text)?;
    Ok(ExitCode::from(u8::from(bad_lines > 0 || failed > 0)))
}

fn opening_balances(path: &Path, config: &ConfigArg) -> Result<ExitCode> {
    let own = config.settings()?.engine;
    let currencies =
        if own.local.without_file { config.existing_engine()?.config().currencies.clone() } else { own.currencies };
    ensure!(!currencies.is_empty(), "the settings have no [currencies] to load balances of");
    let text = steadycat_sandbox::file::read_text(path).context("the balances must be a file saved as CSV UTF-8")?;

    let faults = match parse_opening_balances(&text, &currencies.keys().map(String::as_str).collect()) {
        Err(faults) => faults,
        Ok((rows, ignored)) => {
            if !ignored.is_empty() {
                eprintln!("Columns that are not used: {}", terminal::plain(&ignored.join(", ")));
            }
            let (lines, balances): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            let engine = config.engine()?;
            // These balances hold all that was bought until their currencies were set up, and nothing after.
            if !engine.has_set_up(currencies.keys()) {
                engine.upkeep().adopt_settings()?;
            }
            match engine.wallets().open_balances(&balances)? {
                Opened::Loaded { new } => {
                    let total: i128 = balances.iter().map(|balance| i128::from(balance.amount)).sum();
                    let rest = balances.len() - new;
                    terminal::print(&format!(
                        "Loaded {}, and passed over {rest} that were zero or loaded before. The file adds up to {total}.\n",
                        counted(new, "opening balance")
                    ))?;
                    return Ok(ExitCode::SUCCESS);
                }
                Opened::Conflicts(conflicts) => (conflicts.into_iter())
                    .map(|(index, amount, expires_at)| {
                        let expiry = expires_at.map(|at| format!(", expiring at {at}")).unwrap_or_default();
                        format!(
                            "line {}: it was loaded before as {amount}{expiry}; correct it with a transaction",
                            lines[index]
                        )
                    })
                    .collect(),
            }
        }
    };
    faults.iter().for_each(|fault| eprintln!("{}, {}", path.display(), terminal::plain(fault)));
    bail!("nothing was loaded")
}
