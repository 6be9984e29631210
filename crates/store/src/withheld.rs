//! The payments whose credits are withheld.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct WithheldRow {
        pub key: String,
        pub alias: String,
        pub environment: String,
        pub product: String,
        pub reason: String,
        pub source: String,
        pub charged_at: i64,
    }
}

row! {
    /// The withheld payments of one product, for one reason.
    pub struct WithheldCount {
        pub environment: String,
        pub product: String,
        pub reason: String,
        pub count: i64,
    }
}

macro_rules! select_withheld {
    ($rest:literal) => {
        concat!("SELECT key, alias, environment, product, reason, source, charged_at FROM steadycat.withheld ", $rest)
    };
}

impl Db {
    pub fn withheld<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<WithheldRow>> {
        self.query_keys(select_withheld!("WHERE key {keys}"), keys)
    }

    pub fn withheld_after(&mut self, key: &str, limit: usize) -> Result<Vec<WithheldRow>> {
        self.query(select_withheld!("WHERE key > $1 ORDER BY key LIMIT $2"), &values![key, limit])
    }

    pub fn has_withheld(&mut self) -> Result<bool> {
        Ok(!self.withheld_after("", 1)?.is_empty())
    }

    pub fn count_withheld(&mut self) -> Result<Vec<WithheldCount>> {
        self.query(
            "SELECT environment, product, reason, count(*) FROM steadycat.withheld
             GROUP BY environment, product, reason ORDER BY environment, product, reason",
            &[],
        )
    }

    pub fn add_withheld(&mut self, rows: &[WithheldRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.withheld (key, alias, environment, product, reason, source, charged_at) {rows}",
            rows.iter()
                .map(|w| values![&w.key, &w.alias, &w.environment, &w.product, &w.reason, &w.source, w.charged_at]),
        )
    }

    pub fn delete_withheld<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.withheld WHERE key {keys}", keys)
    }
}
