//! Prints a comparison.

use std::io::{self, BufWriter, Stdout, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::ProgressBar;
use serde_json::json;
use steadycat_core::counted;
use steadycat_engine::sheet::inert;
use steadycat_engine::{Comparison, Finding};
use steadycat_tables::{Compared, Observer};

use crate::terminal::{self, table};

const UNREADABLE_SHOWN: usize = 20;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// Where each wrong row goes as soon as it is found.
enum Listing {
    None,
    Csv(Box<csv::Writer<Stdout>>),
    Json(BufWriter<Stdout>),
}

pub struct Report {
    listing: Listing,
    table: String,
    bar: Option<ProgressBar>,
    wrong: u64,
    unreadable: usize,
    is_incomplete: bool,
}

impl Report {
    pub fn start(format: Format) -> io::Result<Self> {
        let listing = match format {
            Format::Table => Listing::None,
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(io::stdout());
                writer.write_record(["table", "user", "fault", "found", "expected", "reason", "usd_at_stake"])?;
                Listing::Csv(Box::new(writer))
            }
            Format::Json => Listing::Json(BufWriter::new(io::stdout())),
        };
        Ok(Self { listing, table: String::new(), bar: None, wrong: 0, unreadable: 0, is_incomplete: false })
    }

    pub fn begin_table(&mut self, name: &str) {
        self.table = name.into();
    }

    pub fn end_table(&mut self, compared: &Compared, has_asked: bool) -> io::Result<()> {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
        self.is_incomplete |=
            compared.comparison.unchecked > 0 || compared.comparison.rows == 0 || compared.api_error.is_some();
        let Compared { comparison, columns, .. } = compared;
        let opening = format!("Compared {} of `{}`, taking {columns}.", counted(comparison.rows, "row"), self.table);
        let mut text = terminal::plain(&opening) + "\n\n";
        if comparison.faults.is_empty() {
            text += "No wrong row was found.\n";
        } else if matches!(self.listing, Listing::None) {
            text += &format!("{}\n{}", examples(comparison), totals(comparison));
        } else {
            text += &totals(comparison);
        }
        let is_cut = comparison.faults.values().any(|total| total.count > total.examples.len() as u64);
        let notes = notes(compared, has_asked, is_cut && matches!(self.listing, Listing::None));
        text.extend(notes.iter().map(|note| format!("\n{}\n", terminal::plain(note))));
        if matches!(self.listing, Listing::None) {
            terminal::print(&text)
        } else {
            io::stderr().write_all(text.as_bytes())
        }
    }

    pub fn finish(self) -> io::Result<ExitCode> {
        match self.listing {
            Listing::None => {}
            Listing::Csv(mut writer) => writer.flush()?,
            Listing::Json(mut out) => {
                out.write_all(if self.wrong == 0 { b"[]\n" } else { b"\n]\n" })?;
                out.flush()?;
            }
        }
        Ok(ExitCode::from(if self.wrong > 0 { 1 } else { 2 * u8::from(self.is_incomplete) }))
    }
}

impl Observer for Report {
    fn found(&mut self, finding: &Finding) -> io::Result<()> {
        self.wrong += 1;
        let (Finding { user, found, expected, reason, .. }, fault) = (finding, <&str>::from(finding.fault));
        match &mut self.listing {
            Listing::None => Ok(()),
            Listing::Csv(writer) => {
                let usd = finding.usd().map(|usd| format!("{usd:.2}")).unwrap_or_default();
                let (table, user) = (inert(&self.table), inert(user.as_str()));
                Ok(writer.write_record([&table, &user, fault, found, expected, reason, &usd])?)
            }
            Listing::Json(out) => {
                let row = json!({
                    "table": self.table, "user": user, "fault": fault, "found": found, "expected": expected,
                    "reason": reason, "usd_at_stake": finding.usd(),
                });
                write!(out, "{}\n  {row}", if self.wrong == 1 { "[" } else { "," })
            }
        }
    }

    fn unreadable(&mut self, row: u64, cause: &str) {
        self.unreadable += 1;
        if self.unreadable <= UNREADABLE_SHOWN {
            eprintln!("row {row}: {}", terminal::plain(cause));
        }
    }

    fn asked(&mut self, done: u64, total: u64, time_left: Duration) {
        let bar = self.bar.get_or_insert_with(|| terminal::paced_bar("rows asked of RevenueCat"));
        terminal::show_progress(bar, done, total, time_left);
    }
}

fn examples(comparison: &Comparison) -> String {
    let row = |finding: &Finding| {
        let Finding { user, fault, found, expected, reason, .. } = finding.clone();
        [user.to_string(), <&str>::from(fault).into(), found, expected, reason, dollars(finding.usd().unwrap_or(0.0))]
    };
    let examples = comparison.faults.values().flat_map(|total| &total.examples);
    table(["user", "fault", "the table has", "it should have", "reason", "at stake"], examples.map(row))
}

fn totals(comparison: &Comparison) -> String {
    let rows =
        comparison.faults.iter().map(|(fault, it)| [fault.title().into(), it.count.to_string(), dollars(it.usd())]);
    table(["in all", "users", "at stake"], rows)
}

fn dollars(usd: f64) -> String {
    if usd > 0.0 { format!("${usd:.2}") } else { String::new() }
}

fn notes(compared: &Compared, has_asked: bool, is_cut: bool) -> Vec<String> {
    let Compared { comparison: Comparison { rows, asked, unchecked, entitlement, .. }, unreadable, .. } = compared;
    let mut notes = Vec::new();
    if is_cut {
        notes.push("Only the dearest rows are shown. `--format csv` lists them all.".into());
    }
    if compared.entitled == 0 && unchecked < rows {
        notes.push(format!("None of these users pays for `{entitlement}`. Check its spelling, and the column of ids."));
    }
    if !compared.knows_customers {
        notes.push("Payers who have no row at all are found only after `steadycat import`.".into());
    }
    if *unreadable > 0 {
        notes.push(format!("{} could not be read.", counted(unreadable, "row")));
    }
    notes.extend(compared.api_error.iter().map(|error| format!("Some calls failed: {error}.")));
    if !has_asked {
        notes.push("RevenueCat was not asked, so this is as right as what steadycat has stored.".into());
    } else if asked + unreadable < *rows {
        let (asked, unknown) = (counted(asked, "row"), counted(unchecked - unreadable, "user"));
        notes.push(format!(
            "RevenueCat answered for {asked}. The others were judged by what steadycat has stored, but for {unknown} \
             whom it does not know. Give more --minutes or, after an import, --minutes 0."
        ));
    }
    notes
}
