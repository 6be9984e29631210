use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use steadycat_engine::{Engine, Location};

use super::ConfigArg;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat backup monday.db
  steadycat backup postgres://steadycat@db.internal/app")]
pub struct Args {
    /// A new file, or the URL of an empty PostgreSQL database to move to
    target: String,
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(Args { target, config }: Args) -> Result<ExitCode> {
    let settings = config.settings()?;
    let schema = settings.schema.as_deref().unwrap_or("steadycat");
    if let Location::Postgres(_) = settings.database {
        bail!("this copies SQLite; for PostgreSQL, use `pg_dump --schema={schema}`");
    }
    let engine = config.existing_engine()?;
    let text = match if target.contains("://") { target.parse()? } else { Location::Sqlite(target.into()) } {
        Location::Sqlite(path) => {
            to_file(&engine, &path).with_context(|| format!("cannot write {}", path.display()))?;
            format!("Copied the {} to {}.\n", engine.location(), path.display())
        }
        postgres => {
            let postgres = postgres.in_schema(schema)?;
            let mut text = format!("Copied into the {postgres}:\n");
            engine.copy_into(postgres, |table, rows| text += &format!("  {rows} {table}\n"))?;
            text + "Point database_url at it before you start the server again.\n"
        }
    };
    terminal::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// The file gets its name only once it is whole and on disk.
fn to_file(engine: &Engine, path: &Path) -> Result<()> {
    ensure!(!path.exists(), "it exists already");
    let partial =
        tempfile::NamedTempFile::new_in(path.parent().filter(|folder| !folder.is_empty()).unwrap_or(".".as_ref()))?;
    engine.copy_to_file(partial.path())?;
    partial.as_file().sync_all()?;
    partial.persist_noclobber(path)?;
    Ok(())
}
