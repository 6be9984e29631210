//! Brings a database up to this release's schema.

use crate::driver::sqlite::Sqlite;
use crate::driver::{Dialect, values};
use crate::{Database, Db, Error, Lock, Result};

struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

/// A migration's version is its place in this list, from 1. A released one never changes.
const MIGRATIONS: &[Migration] = &[
    Migration {
        sqlite: include_str!("../migrations/sqlite/0001_initial.sql"),
        postgres: include_str!("../migrations/postgres/0001_initial.sql"),
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0002_records.sql"),
        postgres: include_str!("../migrations/postgres/0002_records.sql"),
    },
];

const LATEST: i64 = MIGRATIONS.len() as i64;

pub(crate) fn run(database: &Database) -> Result<()> {
    // Nothing is written, not even the journal mode, before the version is known to be ours.
    let found = database.read(version)?;
    database.read(|db| match db.driver().dialect() {
        Dialect::Sqlite => db.driver().script("PRAGMA journal_mode = WAL"),
        // Any other encoding would refuse some events for ever.
        Dialect::Postgres => match db.query::<String>("SHOW server_encoding", &[])?.concat().as_str() {
            "UTF8" | "SQL_ASCII" => Ok(()),
            other => Err(Error::Statement(format!("its encoding is {other}; create it with ENCODING 'UTF8'"))),
        },
    })?;
    if found == LATEST {
        return Ok(());
    }
    database.write(Lock::Schema, |db| {
        let dialect = db.driver().dialect();
        // Another replica may have migrated while this one waited for the lock.
        let found = version(db)?;
        // A server of format 1 finishes the writes that it has begun.
        [Lock::State, Lock::Log, Lock::Outbox].into_iter().try_for_each(|lock| db.driver().also_lock(lock))?;
        if found == 0 {
            // CREATE SCHEMA IF NOT EXISTS needs a privilege that the owner of a schema made for them may lack.
            let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname = '{schema}'";
            if dialect == Dialect::Postgres && db.number(schemas, &[])? == 0 {
                db.driver().script(r#"CREATE SCHEMA "{schema}""#)?;
            }
            db.execute("CREATE TABLE steadycat.migrations (version BIGINT PRIMARY KEY)", &[])?;
        }
        for (version, migration) in (1_i64..).zip(MIGRATIONS).filter(|&(version, _)| version > found) {
            db.run_script(migration.sqlite, migration.postgres)?;
            db.execute("INSERT INTO steadycat.migrations VALUES ($1)", &values![version])?;
        }
        if found == 0 { db.drop_format_1_tables() } else { db.hide_from_public_api() }
    })
}

impl Db {
    /// For the end of each transaction that makes tables or views.
    pub(crate) fn hide_from_public_api(&mut self) -> Result<()> {
        self.run_script("", include_str!("../migrations/postgres/hide_from_public_api.sql"))
    }

    /// An empty SQLite database in a temporary file, which is gone once this is dropped. Nothing in it is durable.
    pub fn scratch() -> Result<Self> {
        const CACHE_KIB: u32 = 48 * 1024;
        let mut db = Self::new(Sqlite::connect("".as_ref(), CACHE_KIB)?);
        db.driver().script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
        MIGRATIONS.iter().try_for_each(|migration| db.driver().script(migration.sqlite))?;
        // Only searches use it, and it would double the cost of storing an id.
        db.driver().script("DROP INDEX aliases_by_start")?;
        db.drop_format_1_tables().map(|()| db)
    }
}

fn version(db: &mut Db) -> Result<i64> {
    if !db.has_table("migrations")? {
        return Ok(0);
    }
    match db.number("SELECT max(version) FROM steadycat.migrations", &[])? {
        found if found > LATEST => Err(Error::TooNew { found, known: LATEST }),
        found => Ok(found),
    }
}
