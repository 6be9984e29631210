//! What tells a database from a copy of it.

use std::path::{Path, PathBuf};

use crate::driver::sqlite::Sqlite;
use crate::{Database, Db, Location, Result};

/// The name under which [`Database::origin`] is recorded.
pub const ORIGIN: &str = "origin";

impl Database {
    /// It stays the same through restarts, and differs in a copy: when the file was made, or which transaction made
    /// the first table's first row. A copy of the whole disk, or over the file's own contents, keeps it.
    pub fn origin(&self) -> Result<String> {
        const FIRST_ROW: &str =
            "SELECT concat_ws('/', d.oid, m.tableoid, m.xmin) FROM steadycat.migrations m, pg_database d
                                 WHERE version = 1 AND datname = current_database()";
        let Location::Sqlite(path) = self.location() else {
            return self.read(|db| Ok(db.query::<String>(FIRST_ROW, &[])?.concat()));
        };
        let made_at = path.metadata().and_then(|file| file.created()).ok();
        let age = made_at.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(age.unwrap_or_default().as_nanos().to_string())
    }

    /// A file beside a SQLite database, which a restore of that database alone leaves as it was.
    pub fn witness_file(&self) -> Option<PathBuf> {
        let Location::Sqlite(path) = self.location() else { return None };
        Some(path.with_added_extension("version"))
    }
}

/// Whatever its file system says, its origin is then not the one that it has recorded.
pub(crate) fn mark_as_copy(path: &Path) -> Result<()> {
    Db::new(Sqlite::connect(path, 1024)?).set_value(ORIGIN, "a backup")
}

impl Db {
    /// Of every customer and tombstone.
    pub fn set_all_versions(&mut self, version: i64) -> Result<()> {
        // A script has no time limit.
        self.driver().script(&format!(
            "UPDATE steadycat.customers SET production_version = {version}, sandbox_version = {version};
             UPDATE steadycat.tombstones SET version = {version}"
        ))
    }
}
