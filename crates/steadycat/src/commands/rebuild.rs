use std::process::ExitCode;

use anyhow::Result;
use steadycat_core::counted;
use steadycat_engine::{Difference, Excess, Rebuilt, Repair};

use super::ConfigArg;
use crate::terminal::{self, plain, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat rebuild --dry-run
  steadycat rebuild")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Only report, and exit with 1 if there is a difference
    #[arg(long)]
    dry_run: bool,
    /// Also take back the credits that release 0.1.0 granted wrongly, which --dry-run lists
    #[arg(long, conflicts_with = "dry_run")]
    take_back: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let engine = args.config.existing_engine()?;
    let bar = terminal::progress_bar("events and reads");
    let repair = match args {
        Args { dry_run: true, .. } => Repair::No,
        Args { take_back: true, .. } => Repair::AndTakeBack,
        _ => Repair::Yes,
    };
    let Rebuilt { facts, customers, purchases, differences, examples, unreadable, excesses } =
        engine.upkeep().rebuild(repair, |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        })?;
    bar.finish_and_clear();

    let mut report = format!(
        "Derived {} and {} from {facts} stored events and reads, and checked their payments, balances and cases.\n",
        counted(customers, "customer"),
        counted(purchases, "purchase")
    );
    for Difference { subject, stored, derived } in &examples {
        let side = |state: &Option<String>| plain(state.as_deref().unwrap_or("nothing"));
        report += &format!("\n{}\n  stored:  {}\n  derived: {}\n", plain(subject), side(stored), side(derived));
    }
    report += &match (differences, repair) {
        (0, _) if unreadable > 0 => String::new(),
        (0, _) => "No differences: the stored state is right.\n".to_owned(),
        (_, Repair::Yes | Repair::AndTakeBack) => {
            format!("\nDifferences repaired: {differences} ({} shown).\n", examples.len())
        }
        (_, Repair::No) => {
            format!("\nDifferences found: {differences} ({} shown). Nothing was changed.\n", examples.len())
        }
    };
    if unreadable > 0 {
        let customers = counted(unreadable, "customer");
        report += &format!("The wallets or cases of {customers} cannot be read, and were not checked.\n");
    }
    report += &describe_excesses(&excesses, repair);
    terminal::print(&report)?;
    Ok(ExitCode::from(u8::from((differences > 0 && args.dry_run) || unreadable > 0)))
}

fn describe_excesses(excesses: &[Excess], repair: Repair) -> String {
    if excesses.is_empty() {
        return String::new();
    }
    let rows = excesses.iter().map(|Excess { customer, environment, currency, amount, balance }| {
        [customer.to_string(), environment.to_string(), currency.clone(), amount.to_string(), balance.to_string()]
    });
    let (fate, balance) = match repair {
        Repair::AndTakeBack => ("They have now been taken back.", "of a former balance of"),
        Repair::Yes | Repair::No => ("They stay, unless you run `steadycat rebuild --take-back`.", "of a balance of"),
    };
    let table = table(["customer", "environment", "currency", "too many", balance], rows);
    format!("\nRelease 0.1.0 granted these credits wrongly. {fate}\n\n{table}")
}
