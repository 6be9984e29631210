//! The change feed.

use crate::driver::{row, values};
use crate::{CustomerId, Db, Result};

row! {
    pub struct ChangeRow {
        pub position: i64,
        pub customer: CustomerId,
        pub environment: String,
        pub minor: bool,
        pub at: i64,
        pub version: Option<i64>,
    }
}

row! {
    pub struct TombstoneRow {
        pub id: CustomerId,
        pub version: i64,
        pub at: i64,
        pub aliases: String,
    }
}

impl Db {
    pub fn last_change(&mut self) -> Result<i64> {
        self.number("SELECT max(position) FROM steadycat.changes", &[])
    }

    pub fn append_changes(&mut self, rows: &[ChangeRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.changes (position, customer, environment, minor, at, version) {rows}",
            rows.iter().map(|c| values![c.position, c.customer, &c.environment, c.minor, c.at, c.version]),
        )
    }

    pub fn changes_after(&mut self, after: i64, limit: usize) -> Result<Vec<ChangeRow>> {
        self.query(
            "SELECT position, customer, environment, minor, at, version FROM steadycat.changes WHERE position > $1 ORDER BY position LIMIT $2",
            &values![after, limit],
        )
    }

    pub fn delete_changes_through(&mut self, position: i64) -> Result<()> {
        self.execute("DELETE FROM steadycat.changes WHERE position <= $1", &values![position])
    }

    /// Of customers and of tombstones.
    pub fn feed_subjects_after(&mut self, after: CustomerId, limit: usize) -> Result<Vec<CustomerId>> {
        self.query(
            "SELECT id FROM steadycat.customers WHERE id > $1
             UNION ALL SELECT id FROM steadycat.tombstones WHERE id > $1 ORDER BY id LIMIT $2",
            &values![after, limit],
        )
    }

    pub fn add_tombstones(&mut self, rows: &[TombstoneRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.tombstones (id, version, at, aliases) {rows}",
            rows.iter().map(|row| values![row.id, row.version, row.at, &row.aliases]),
        )
    }

    pub fn tombstones(&mut self, ids: impl IntoIterator<Item = CustomerId>) -> Result<Vec<TombstoneRow>> {
        self.query_keys("SELECT id, version, at, aliases FROM steadycat.tombstones WHERE id {keys}", ids)
    }

    pub fn oldest_tombstone_at(&mut self) -> Result<Option<i64>> {
        Ok(self.query("SELECT at FROM steadycat.tombstones ORDER BY id LIMIT 1", &[])?.pop())
    }

    pub fn delete_tombstones_before(&mut self, at: i64) -> Result<()> {
        self.erasing(|db| db.execute("DELETE FROM steadycat.tombstones WHERE at < $1", &values![at]))
    }
}
