use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;
use steadycat_core::{Campaign, CaseKind, counted};
use steadycat_engine::{Clock, Location, expiry_warning};
use steadycat_readback::Check;
use steadycat_server::StartError;
use steadycat_server::settings::Settings;
use steadycat_tables::Table;
use strum::VariantArray;

use super::{ConfigArg, open_engine};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (checks, notes) = match args.config.settings() {
        Ok(settings) => examine(&settings)?,
        Err(error) => (vec![check("Settings", Err(error))], Vec::new()),
    };
    let mut text = String::new();
    for Check { subject, problem } in &checks {
        text += &match problem {
            None => format!("ok    {subject}\n"),
            Some(problem) => format!("FAIL  {subject}\n      {}\n", problem.replace('\n', "\n      ")),
        };
    }
    text.extend(notes.iter().map(|note| format!("note  {note}\n")));
    terminal::print(&text)?;
    Ok(ExitCode::from(u8::from(checks.iter().any(|check| check.problem.is_some()))))
}

fn examine(settings: &Settings) -> Result<(Vec<Check>, Vec<String>)> {
    let (mut notes, runtime) = (Vec::new(), tokio::runtime::Runtime::new()?);
    let mut campaigns = settings.engine.recovery.campaigns.clone();
    let mut checks = vec![
        check("Settings", settings.require_credentials()),
        check(&settings.database.to_string(), database(settings, &mut campaigns, &mut notes)),
    ];
    notes.extend([settings.messenger.idle_steps(&campaigns), settings.messenger.gaps(&campaigns)].concat());
    settings.tables.iter().for_each(|table| examine_table(table, &mut checks, &mut notes));
    match &settings.read_back {
        Some(read_back) => {
            checks.extend(runtime.block_on(read_back.diagnose()));
            notes.extend(runtime.block_on(read_back.notes()));
            let expiring = settings.engine.expiring_products();
            if !expiring.is_empty() {
                let sold_once = runtime.block_on(read_back.one_time_products());
                notes.extend(sold_once.iter().filter(|it| expiring.contains(it.as_str())).map(|it| expiry_warning(it)));
            }
        }
        None => notes.push(steadycat_server::WEBHOOKS_ONLY.into()),
    }
    if let Some(mailer) = &settings.messenger.mailer {
        checks.push(check(
            "Mail server",
            runtime.block_on(mailer.check()).map_err(|cause| format!("{cause}. Check STEADYCAT_SMTP_URL.")),
        ));
    }
    if let Some(fcm) = &settings.messenger.fcm {
        let token = runtime.block_on(fcm.check(Clock::system().now().seconds()));
        checks
            .push(check("FCM credentials", token.map_err(|cause| format!("{cause}. Check fcm.service_account_file."))));
    }
    Ok((checks, notes.into_iter().unique().collect()))
}

fn examine_table(table: &Table, checks: &mut Vec<Check>, notes: &mut Vec<String>) {
    let Table { name, database, .. } = table;
    let with_place = |error| format!("{error}. This is in the {database}.");
    if table.read.is_some() {
        let columns = table.check_read().map_err(with_place);
        notes.extend(columns.iter().flatten().map(|columns| format!("feed.tables.{name}.read gives {columns}.")));
        checks.push(check(&format!("feed.tables.{name}.read"), columns.map(drop)));
    }
    if table.write.is_some() {
        checks.push(check(&format!("feed.tables.{name}.write"), table.check_write().map_err(with_place)));
    }
}

/// Checks the database and what it holds, and adds to `campaigns` those that were made in the dashboard.
fn database(
    settings: &Settings,
    campaigns: &mut BTreeMap<CaseKind, Campaign>,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    if let Location::Sqlite(path) = &settings.database
        && !path.exists()
    {
        let folder = path.parent().filter(|folder| !folder.is_empty()).unwrap_or(".".as_ref());
        notes.push("The SQLite file does not exist yet; `steadycat serve` makes it.".into());
        return tempfile::tempfile_in(folder)
            .map(drop)
            .map_err(|error| format!("{error}. Make {} writable, or change database_url.", folder.display()));
    }
    let remedy = |error: &dyn std::error::Error| {
        format!("{error}. Check database_url (STEADYCAT_DATABASE_URL) and that the database is up.")
    };
    let engine = open_engine(settings).map_err(|error| match error {
        StartError::Database { cause, .. } if cause.is_wrong_settings() => cause.to_string(),
        other => remedy(&other),
    })?;
    for &kind in CaseKind::VARIANTS {
        let latest = engine.upkeep().campaign_versions(kind).map_err(|error| remedy(&error))?.swap_remove(0);
        if let Some(campaign) = latest.campaign.filter(|_| !latest.is_from_file) {
            campaigns.entry(kind).or_insert(campaign);
        }
    }
    let uncredited: i64 =
        engine.wallets().withheld_counts().map_err(|error| remedy(&error))?.iter().map(|it| it.count).sum();
    if uncredited > 0 {
        notes.push(format!("Payments that have granted no credits: {uncredited}. See GET /v1/uncredited."));
    }
    notes.extend(engine.queries().sold_once().map_err(|error| remedy(&error))?.into_iter().map(expiry_warning));
    for Table { name, entitlement, .. } in &settings.tables {
        let is_unknown = || Ok(engine.queries().has_customers()? && !engine.queries().knows_entitlement(entitlement)?);
        if is_unknown().map_err(|error: steadycat_engine::Error| remedy(&error))? {
            notes.push(format!("No customer has had `{entitlement}`. Check its spelling in feed.tables.{name}."));
        }
    }
    let status = engine.queries().status().map_err(|error| remedy(&error))?;
    if status.failed > 0 {
        notes
            .push(format!("{} could not be applied: see GET /v1/events?only=failed.", counted(status.failed, "event")));
    }
    Ok(())
}

fn check(subject: &str, result: Result<(), impl ToString>) -> Check {
    Check { subject: subject.into(), problem: result.err().map(|problem| problem.to_string()) }
}
