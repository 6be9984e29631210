//! What facts say about payments, and the payments whose credits are withheld.

use crate::driver::{Dialect, integer_key, row, values};
use crate::{Db, Result};

integer_key! {
    ReportsId
}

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
    pub fn reports(&mut self, ids: impl IntoIterator<Item = ReportsId>) -> Result<Vec<(ReportsId, String)>> {
        self.query_keys("SELECT id, state FROM steadycat.reports WHERE id {keys}", ids)
    }

    pub fn reports_after(&mut self, after: ReportsId, limit: usize) -> Result<Vec<(ReportsId, String)>> {
        self.query("SELECT id, state FROM steadycat.reports WHERE id > $1 ORDER BY id LIMIT $2", &values![after, limit])
    }

    /// The rows whose ids differ from one of these only in their last 16 bits, which are zero in each of `firsts`.
    pub fn report_ids_from(&mut self, firsts: impl IntoIterator<Item = ReportsId>) -> Result<Vec<ReportsId>> {
        let sql = match self.driver().dialect() {
            Dialect::Sqlite => "SELECT id FROM steadycat.reports WHERE id BETWEEN $1 AND $1 + 65535",
            Dialect::Postgres => {
                "SELECT id FROM unnest($1) AS first JOIN steadycat.reports ON id BETWEEN first AND first + 65535"
            }
        };
        self.query_keys(sql, firsts)
    }

    pub fn save_reports(&mut self, rows: &[(ReportsId, String)]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.reports (id, state) {rows} ON CONFLICT (id) DO UPDATE SET state = excluded.state",
            rows.iter().map(|(id, state)| values![*id, state]),
        )
    }

    pub fn delete_reports(&mut self, ids: impl IntoIterator<Item = ReportsId>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.reports WHERE id {keys}", ids)
    }

    pub fn report_links(&mut self, hashes: impl IntoIterator<Item = i64>) -> Result<Vec<(i64, ReportsId)>> {
        self.query_keys("SELECT hash, reports FROM steadycat.report_links WHERE hash {keys}", hashes)
    }

    pub fn add_report_links(&mut self, links: impl IntoIterator<Item = (i64, ReportsId)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.report_links (hash, reports) {rows} ON CONFLICT DO NOTHING",
            links.into_iter().map(|(hash, id)| values![hash, id]),
        )
    }

    pub fn delete_report_link(&mut self, hash: i64, id: ReportsId) -> Result<()> {
        self.execute("DELETE FROM steadycat.report_links WHERE hash = $1 AND reports = $2", &values![hash, id])
    }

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
