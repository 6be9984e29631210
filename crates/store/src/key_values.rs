//! Single values that all processes share.

use crate::driver::{Dialect, values};
use crate::{Db, Result};

impl Db {
    /// In milliseconds. SQLite has no clock of its own.
    pub fn server_time(&mut self) -> Result<Option<i64>> {
        const NOW: &str = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::BIGINT";
        (self.driver().dialect() == Dialect::Postgres).then(|| self.number(NOW, &[])).transpose()
    }

    /// Zero for a cursor that has never moved.
    pub fn cursor(&mut self, name: &str) -> Result<i64> {
        self.number("SELECT position FROM steadycat.positions WHERE name = $1", &values![name])
    }

    pub fn set_cursor(&mut self, name: &str, position: i64) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.positions (name, position) {rows} ON CONFLICT (name) DO UPDATE SET position = excluded.position",
            [values![name, position]],
        )
    }

    pub fn value(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.query("SELECT value FROM steadycat.notes WHERE name = $1", &values![name])?.pop())
    }

    pub fn delete_value(&mut self, name: &str) -> Result<()> {
        self.execute("DELETE FROM steadycat.notes WHERE name = $1", &values![name])
    }

    pub fn set_value(&mut self, name: &str, value: &str) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.notes (name, value) {rows} ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            [values![name, value]],
        )
    }

    /// Of all whose name starts with `prefix`.
    pub fn set_values(&mut self, prefix: &str, value: &str) -> Result<()> {
        self.execute(
            "UPDATE steadycat.notes SET value = $2 WHERE substr(name, 1, length($1)) = $1",
            &values![prefix, value],
        )
    }
}
