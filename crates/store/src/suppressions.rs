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

    /// A key that is suppressed already keeps its first reason, unless the new one is the person's own wish.
    pub fn suppress(&mut self, rows: &[SuppressionRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.suppressions (key, reason, at, alias) {rows} ON CONFLICT (key)
             DO UPDATE SET reason = excluded.reason, at = excluded.at, alias = excluded.alias
             WHERE excluded.reason IN ('complaint', 'unsubscribed') AND suppressions.reason NOT IN ('complaint', 'unsubscribed')",
            rows.iter().map(|s| values![&s.key, &s.reason, s.at, &s.alias]),
        )
    }

    /// The keys that were suppressed for the same customer at the same moment, as by one unsubscribe.
    pub fn suppressed_with(&mut self, key: &str) -> Result<Vec<String>> {
        self.query(
            "SELECT other.key FROM steadycat.suppressions one JOIN steadycat.suppressions other USING (alias, at, reason)
             WHERE one.key = $1",
            &values![key],
        )
    }

    pub fn unsuppress<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.suppressions WHERE key {keys}", keys)
    }
}
