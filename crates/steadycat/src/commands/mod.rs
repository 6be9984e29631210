mod backup;
mod compare;
mod completions;
mod demo;
mod doctor;
mod explain;
mod fix;
mod import;
mod init;
mod key;
mod mcp;
mod prove;
mod rebuild;
mod reconcile;
mod sandbox;
mod serve;
mod template;
mod verify;
mod write;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use steadycat_engine::{Clock, Engine, Location};
use steadycat_server::StartError;
use steadycat_server::settings::{Settings, SettingsError};
use steadycat_tables::Table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// See it work, on a temporary database and with no settings
    Demo(demo::Args),
    /// Write a commented settings file with fresh secrets
    Init(init::Args),
    /// Check the settings, the database, the RevenueCat key and the channels
    Doctor(doctor::Args),
    /// Receive webhooks and answer who has access
    Serve(serve::Args),
    /// Show why a customer has or lacks access
    Explain(explain::Args),
    /// Find the wrong rows in your app's own table of who has access
    Compare(compare::Args),
    /// Write every customer into your app's own table now, or show what that would change
    Write(write::Args),
    /// Load an existing project, from RevenueCat's API, its data export or saved webhook bodies
    Import(import::Args),
    /// Compare every customer with RevenueCat now, and repair what differs
    Reconcile(reconcile::Args),
    /// Add, list and revoke named keys, each with a role
    Key(key::Args),
    /// Preview a message template, or send it as a test
    Template(template::Args),
    /// Copy a live SQLite database to a file, or into PostgreSQL
    Backup(backup::Args),
    /// Derive all state again from the stored events, and repair any difference
    Rebuild(rebuild::Args),
    /// Run a local RevenueCat, drive it, or test an app against it
    Sandbox(Box<sandbox::Args>),
    /// Test your own webhook handler in every delivery order, with duplicates and faults
    Verify(verify::Args),
    /// Show that a patch fixes a handler: the same probe fails before it and passes after
    Prove(prove::Args),
    /// Have a coding agent repair a failure in a temporary copy, and prove its patch
    Fix(fix::Args),
    /// Offer verify, fix and prove to a coding agent, as an MCP server on standard input and output
    Mcp,
    /// Print completions for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Init(args) => init::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Compare(args) => Ok(compare::run(args)),
            Self::Write(args) => write::run(args),
            Self::Import(args) => import::run(args),
            Self::Reconcile(args) => reconcile::run(args),
            Self::Key(args) => key::run(args),
            Self::Template(args) => template::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Rebuild(args) => rebuild::run(args),
            Self::Sandbox(args) => sandbox::run(*args),
            Self::Verify(args) => verify::run(args),
            Self::Prove(args) => prove::run(args),
            Self::Fix(args) => fix::run(args),
            Self::Mcp => mcp::run(),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// 2 for wrong settings, as for a wrong call, and 1 for anything else.
pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    let wrong_settings = match error.downcast_ref() {
        Some(StartError::Settings(_)) => true,
        Some(StartError::Database { cause, .. }) => cause.is_wrong_settings(),
        _ => {
            error.is::<SettingsError>() || error.downcast_ref().is_some_and(steadycat_engine::Error::is_wrong_settings)
        }
    };
    ExitCode::from(if wrong_settings || error.is::<steadycat_verify::Error>() { 2 } else { 1 })
}

/// The one that is named, or else all.
fn chosen_tables(settings: &Settings, name: Option<&str>) -> Result<Vec<Table>> {
    let mut tables = settings.tables.clone();
    tables.retain(|table| name.is_none_or(|name| table.name == name));
    match name.filter(|_| tables.is_empty()) {
        Some(name) => bail!("the settings have no [feed.tables.{name}]"),
        None => Ok(tables),
    }
}

#[derive(clap::Args)]
struct ConfigArg {
    /// The settings file [default: steadycat.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArg {
    fn settings(&self) -> Result<Settings> {
        Ok(Settings::load(self.config.as_deref())?)
    }

    fn engine(&self) -> Result<Engine> {
        Ok(open_engine(&self.settings()?)?)
    }

    /// For commands that look at what is stored. An empty database, made by mistake, would give misleading answers.
    fn existing_engine(&self) -> Result<Engine> {
        let settings = self.settings()?;
        if matches!(&settings.database, Location::Sqlite(path) if !path.exists()) {
            bail!("there is no {}; pass --config or set STEADYCAT_DATABASE_URL", settings.database);
        }
        Ok(open_engine(&settings)?)
    }
}

fn open_engine(settings: &Settings) -> Result<Engine, StartError> {
    // Whichever command first opens an earlier format upgrades it, which can take minutes.
    crate::terminal::start_logging("steadycat_engine::upkeep::upgrade=info");
    steadycat_server::open_engine(settings, Clock::system())
}
