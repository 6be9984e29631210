//! Recovery cases, their messages, and where customers can be reached.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct CaseRow {
        pub key: String,
        pub alias: String,
        pub environment: String,
        pub kind: String,
        pub standing: String,
        pub arm: String,
        pub holdout_ppm: i64,
        pub opened_at: i64,
        pub recovered_after: Option<i64>,
        pub cents: i64,
        pub state: String,
    }
}

row! {
    pub struct MessageRow {
        pub case_key: String,
        pub step: String,
        pub channel: String,
        pub status: String,
        pub reason: Option<String>,
        pub attempts: i64,
        pub at: i64,
        pub template: Option<String>,
        pub subject: Option<String>,
    }
}

row! {
    pub struct ContactRow {
        pub alias: String,
        pub state: String,
    }
}

row! {
    /// The production cases of one kind, arm, holdout share and week.
    pub struct CohortRow {
        pub kind: String,
        pub arm: String,
        pub holdout_ppm: i64,
        pub week: i64,
        pub cases: i64,
        pub recovered: i64,
        pub cents: i64,
        pub cents_squared: i64,
    }
}

macro_rules! select_cases {
    ($rest:literal) => {
        concat!(
            "SELECT key, alias, environment, kind, standing, arm, holdout_ppm, opened_at, recovered_after, cents, state
             FROM steadycat.cases ",
            $rest
        )
    };
}

impl Db {
    pub fn cases_of<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<CaseRow>> {
        self.query_keys(select_cases!("WHERE alias {keys}"), aliases)
    }

    pub fn cases<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<CaseRow>> {
        self.query_keys(select_cases!("WHERE key {keys}"), keys)
    }

    pub fn save_cases(&mut self, rows: &[CaseRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.cases
             (key, alias, environment, kind, standing, arm, holdout_ppm, opened_at, recovered_after, cents, state) {rows}
             ON CONFLICT (key) DO UPDATE SET alias = excluded.alias, standing = excluded.standing, opened_at = excluded.opened_at,
                 recovered_after = excluded.recovered_after, cents = excluded.cents, state = excluded.state",
            rows.iter().map(|c| {
                values![
                    &c.key, &c.alias, &c.environment, &c.kind, &c.standing, &c.arm, c.holdout_ppm, c.opened_at, c.recovered_after,
                    c.cents, &c.state
                ]
            }),
        )
    }

    pub fn delete_cases<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.cases WHERE key {keys}", keys)
    }

    /// Weeks are counted from `first_week_start`. A recovery counts if it came within `horizon` of the opening.
    pub fn cohorts(&mut self, first_week_start: i64, horizon: i64) -> Result<Vec<CohortRow>> {
        // Nearly every case is production's, so the index of environments would only have them read out of order.
        self.query(
            "SELECT kind, arm, holdout_ppm, week, count(*), count(won), CAST(coalesce(sum(won), 0) AS BIGINT),
                    CAST(coalesce(sum(won * won), 0) AS BIGINT)
             FROM (SELECT kind, arm, holdout_ppm, (opened_at - $1) / 604800000 AS week,
                          CASE WHEN recovered_after <= $2 THEN cents END AS won
                   FROM steadycat.cases WHERE environment || '' = 'production' AND arm IN ('treated', 'holdout')) assigned
             GROUP BY kind, arm, holdout_ppm, week",
            &values![first_week_start, horizon],
        )
    }

    pub fn messages<'a>(&mut self, case_keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<MessageRow>> {
        self.query_keys("SELECT case_key, step, channel, status, reason, attempts, at, template, subject FROM steadycat.messages WHERE case_key {keys}", case_keys)
    }

    pub fn save_messages(&mut self, rows: &[MessageRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.messages (case_key, step, channel, status, reason, attempts, at, template, subject) {rows}
             ON CONFLICT (case_key, step) DO UPDATE
             SET channel = excluded.channel, status = excluded.status, reason = excluded.reason, attempts = excluded.attempts,
                 at = excluded.at, template = excluded.template, subject = excluded.subject",
            rows.iter().map(|m| values![&m.case_key, &m.step, &m.channel, &m.status, &m.reason, m.attempts, m.at, &m.template, &m.subject]),
        )
    }

    pub fn clear_subjects<'a>(&mut self, case_keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("UPDATE steadycat.messages SET subject = NULL WHERE case_key {keys}", case_keys)
    }

    pub fn contacts<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<ContactRow>> {
        self.query_keys("SELECT alias, state FROM steadycat.contacts WHERE alias {keys}", aliases)
    }

    pub fn save_contacts(&mut self, rows: &[ContactRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.contacts (alias, state) {rows} ON CONFLICT (alias) DO UPDATE SET state = excluded.state",
            rows.iter().map(|c| values![&c.alias, &c.state]),
        )
    }

    /// Newest first, from just before the case `before`. An empty kind or standing is any, and `contacted` and `open`
    /// count as standings.
    pub fn cases_opened(
        &mut self,
        [environment, kind, standing]: [&str; 3],
        since: i64,
        before: (i64, &str),
        limit: usize,
    ) -> Result<Vec<CaseRow>> {
        let sql = select_cases!(
            "c WHERE environment = $1 AND opened_at >= $4 AND opened_at <= $5 AND (opened_at < $5 OR key < $6)
             AND ($2 = '' OR kind = $2)
             AND ($3 = '' OR standing = $3 OR ($3 = 'open' AND standing IN ('at_risk', 'lapsed')) OR ($3 = 'contacted' AND EXISTS
                 (SELECT 1 FROM steadycat.messages m WHERE m.case_key = c.key AND m.status IN ('sent', 'dismissed'))))
             ORDER BY opened_at DESC, key DESC LIMIT $7"
        );
        self.query(sql, &values![environment, kind, standing, since, before.0, before.1, limit])
    }
}
