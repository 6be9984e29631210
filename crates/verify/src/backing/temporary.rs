//! A SQLite file or a PostgreSQL server that lasts for one run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Signal, geteuid};
use steadycat_core::counted;
use steadycat_sandbox::file;
use tempfile::TempDir;

use super::{Provided, START_LIMIT};
use crate::Error;
use crate::app::{Halt, POLL_EVERY, Port, Process, Shell, await_ready, tail};
use crate::config::Engine;
use crate::error::with_causes;
use crate::sql::{Database, Postgres};

/// Debian keeps these programs off the path.
const START_POSTGRES: &str = r#"PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin 2>/dev/null | tail -n 1)
command -v initdb >/dev/null || { echo "Install PostgreSQL, or give the URL of a database."; exit 1; }
initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C data >/dev/null &&
exec postgres -D data -h 127.0.0.1 -p "$PORT" -k '' -F"#;
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const STOP_LIMIT: Duration = Duration::from_secs(5);

pub struct TemporaryDatabase {
    pub database: Arc<Database>,
    port: Port,
    server: Option<(Process, TempDir)>,
}

impl TemporaryDatabase {
    pub fn new(engine: Engine, scratch: &Path) -> Result<Self, Error> {
        let port = Port::reserve()?;
        let database = match engine {
            Engine::Sqlite => Database::Sqlite(scratch.join("app.db")),
            Engine::Postgres => {
                Database::Postgres(Postgres::new(postgres_url(&port).parse().expect("the URL is valid")).into())
            }
        };
        Ok(Self { database: database.into(), port, server: None })
    }

    pub fn url(&self) -> String {
        match &*self.database {
            Database::Sqlite(path) => format!("sqlite://{}", path.display()),
            _ => postgres_url(&self.port),
        }
    }

    pub async fn start(&mut self, migrations: &[PathBuf]) -> Result<Provided, Halt> {
        let engine = match &*self.database.clone() {
            Database::Postgres(postgres) => self.start_server(postgres).await.map(|()| "PostgreSQL")?,
            _ => "SQLite",
        };
        for path in migrations {
            let what = format!("the migration {}", path.file_name().unwrap_or_default().display());
            self.migrate(path).await.map_err(|error| Halt::SetUp { what, cause: with_causes(&*error) })?;
        }
        let used = format!("A temporary {engine} database, with {}.", counted(migrations.len(), "migration"));
        Ok(Provided { used: vec![used], gaps: Vec::new() })
    }

    async fn start_server(&mut self, postgres: &Postgres) -> Result<(), Halt> {
        let (folder, log, user) = (tempfile::tempdir()?, tempfile::tempfile()?, geteuid().is_root().then_some(NOBODY));
        std::os::unix::fs::chown(folder.path(), user, user)?;
        let shell =
            Shell { folder: folder.path().into(), env: vec![("PORT".into(), self.port.number.to_string())], user };
        let (process, _) = self.server.insert((shell.spawn(START_POSTGRES, &log)?, folder));
        let outcome = await_ready(Some(process), START_LIMIT, || async { postgres.client().await.is_ok() }).await;
        outcome.map_err(|cause| Halt::Service { name: "PostgreSQL".into(), cause, log: tail(&log) })
    }

    async fn migrate(&self, path: &Path) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let script = file::read_text(path)?;
        match &*self.database {
            // A dump empties the search path, and observers use this connection too.
            Database::Postgres(postgres) => {
                Ok(postgres.client().await?.batch_execute(&format!("{script}\n; RESET ALL")).await?)
            }
            Database::Sqlite(file) => Ok(rusqlite::Connection::open(file)?.execute_batch(&script)?),
            Database::Mysql(_) | Database::Lite(_) => unreachable!("neither is made here"),
        }
    }
}

/// A server that is killed outright leaves its shared memory behind.
impl Drop for TemporaryDatabase {
    fn drop(&mut self) {
        let (Some((process, _)), asked) = (&mut self.server, Instant::now()) else { return };
        process.signal(Signal::QUIT);
        while process.exit_status().is_none() && asked.elapsed() < STOP_LIMIT {
            std::thread::sleep(POLL_EVERY);
        }
    }
}

fn postgres_url(port: &Port) -> String {
    format!("postgresql://postgres@127.0.0.1:{}/postgres", port.number)
}
