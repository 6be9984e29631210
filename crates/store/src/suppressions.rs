//! Who must not be contacted.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct SuppressionRow {
        pub key: String,
        pub reason: String,
        pub at: i64,
        pub alias: Option<String>,
    }
}

impl Db {
    /// Those of the keys that are suppressed.
    pub fn suppressions<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<SuppressionRow>> {
        self.query_keys("SELECT key, reason, at, alias FROM steadycat.suppressions WHERE key {keys}", keys)
    }

    /// Newest first, from just before this time and key.
    pub fn suppressions_before(&mut self, (at, key): (i64, &str), limit: usize) -> Result<Vec<SuppressionRow>> {
        self.query(
            "SELECT key, reason, at, alias FROM steadycat.suppressions WHERE at <= $1 AND (at < $1 OR key < $2)
             ORDER BY at DESC, key DESC LIMIT $3",
            &values![at, key, limit],
        )
    }

    /// A key that is suppressed already keeps its first reason.
    pub fn suppress(&mut self, rows: &[SuppressionRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.suppressions (key, reason, at, alias) {rows} ON CONFLICT DO NOTHING",
            rows.iter().map(|s| values![&s.key, &s.reason, s.at, &s.alias]),
        )
    }

    pub fn unsuppress<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.suppressions WHERE key {keys}", keys)
    }
}
