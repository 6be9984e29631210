use std::collections::HashMap;
use std::fs::OpenOptions;
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use rusqlite::types::Assign;
use rusqlite::{Connection, OpenFlags, ToSql, ffi};

use super::{Dialect, Driver, EachRow, Row, Value};
use crate::{Error, Lock, Result};

/// Another process's write is awaited for this many pauses. They are short so that a busy writer's gaps are caught.
const BUSY_PAUSES: i32 = 10_000;
const BUSY_PAUSE: Duration = Duration::from_micros(500);

pub(crate) struct Sqlite {
    connection: Connection,
    translated: HashMap<&'static str, String>,
}

/// While SQLite counts its memory, all connections share one mutex for each allocation.
#[expect(unsafe_code, reason = "rusqlite has no safe way to set this, and `cargo install --git` ignores build flags")]
fn stop_counting_memory() {
    // SAFETY: this option takes one int. No other thread may be starting SQLite meanwhile, and ours wait for the `Once`.
    // If SQLite has started already, the call is refused and changes nothing.
    unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}

/// A file that exists, with commits that are durable.
pub(crate) fn open(path: &Path) -> rusqlite::Result<Connection> {
    static TUNED: Once = Once::new();
    TUNED.call_once(stop_counting_memory);
    let mut connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.busy_handler(Some(|pauses| {
        std::thread::sleep(BUSY_PAUSE);
        pauses < BUSY_PAUSES
    }))?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

impl Sqlite {
    /// Makes the file if it is missing, readable only by its owner: it will hold personal data.
    pub fn create(path: &Path) -> Result<()> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        // An existing file is not opened here: closing it would drop this process's locks on it.
        match options.write(true).create_new(true).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(Error::Unavailable(error.to_string()))
            }
            _ => Ok(()),
        }
    }

    pub fn connect(path: &Path, cache_kib: u32) -> Result<Self> {
        let connection = open(path)?;
        // The automatic checkpoint is only a backstop for the checkpointer thread.
        connection.execute_batch(&format!(
            "PRAGMA cache_size = -{cache_kib};
             PRAGMA wal_autocheckpoint = 200000; PRAGMA journal_size_limit = 268435456"
        ))?;
        Ok(Self { connection, translated: HashMap::new() })
    }

    fn run_each<'a>(
        &mut self,
        sql: &'static str,
        width: usize,
        batch: impl Iterator<Item = &'a [Value<'a>]>,
        each: EachRow<'_>,
    ) -> Result<()> {
        let sql = self.translated.entry(sql).or_insert_with(|| {
            let row: Vec<String> = (1..=width).map(|index| format!("${index}")).collect();
            (sql.replace("{rows}", &format!("VALUES ({})", row.join(", "))).replace("{keys}", "= $1"))
                .replace('$', "?")
                .replace("steadycat.", "")
        });
        let mut statement = self.connection.prepare_cached(sql)?;
        for params in batch {
            let mut rows = statement.query(rusqlite::params_from_iter(params))?;
            while let Some(row) = rows.next()? {
                each(row)?;
            }
        }
        Ok(())
    }
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn begin(&mut self, lock: Option<Lock>) -> Result<()> {
        self.run(if lock.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[], &mut |_| Ok(()))
    }

    fn commit(&mut self) -> Result<()> {
        self.run("COMMIT", &[], &mut |_| Ok(()))
    }

    fn rollback(&mut self) -> Result<()> {
        // Some errors, such as a full disk, roll back by themselves.
        if self.connection.is_autocommit() { Ok(()) } else { self.script("ROLLBACK") }
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(&sql.replace("steadycat.", ""))?)
    }

    fn run(&mut self, sql: &'static str, params: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        self.run_each(sql, params.len(), std::iter::once(params), each)
    }

    fn run_batch(&mut self, sql: &'static str, width: usize, values: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        // One transaction around many reads takes the file's locks once, and shows them all one moment.
        let alone = self.connection.is_autocommit() && values.len() > width;
        if !alone {
            return self.run_each(sql, width, values.chunks(width), each);
        }
        self.begin(None)?;
        self.run_each(sql, width, values.chunks(width), each).and(self.commit())
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Int(value) => value.to_sql(parameter),
            Self::Text(value) => value.to_sql(parameter),
            Self::Bytes(value) => value.to_sql(parameter),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn int(&self, column: usize) -> Result<Option<i64>> {
        Ok(self.get(column)?)
    }

    fn text(&self, column: usize) -> Result<Option<String>> {
        Ok(self.get(column)?)
    }

    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.get(column)?)
    }
}
