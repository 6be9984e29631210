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
}
