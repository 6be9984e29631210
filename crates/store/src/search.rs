//! The queries that only operators make, and the indexes that are kept for them.

use std::ops::Range;

use crate::driver::{Dialect, row, values};
use crate::log::select_facts;
use crate::{CustomerId, Db, FactRow, MessageRow, Result, Seq};

row! {
    pub struct FailureRow {
        pub reason: String,
        pub cause: String,
        pub events: i64,
        pub last_failed_at: i64,
    }
}

row! {
    pub struct AddressedMessageRow {
        pub alias: String,
        pub kind: String,
        pub message: MessageRow,
    }
}

macro_rules! events_among {
    () => {
        "WHERE seq >= $1 AND seq < $2 AND source <> 'internal'
         AND ($3 = '' OR coalesce(environment, $3) = $3) AND ($4 = '' OR type = $4)
         AND ($5 = '' OR coalesce((SELECT outcome FROM steadycat.outcomes o WHERE o.seq = f.seq), 'pending') = $5)"
    };
}

macro_rules! failures_among {
    () => {
        "FROM steadycat.outcomes o WHERE outcome = 'failed' AND seq >= $1 AND seq < $2 AND ($5 = '' OR detail = $5)
         AND EXISTS (SELECT 1 FROM steadycat.log f WHERE f.seq = o.seq
                     AND ($3 = '' OR coalesce(environment, $3) = $3) AND ($4 = '' OR type = $4))"
    };
}

impl Db {
    /// Newest first. The filters are the environment, the type and the outcome. An empty one is none, and an event of
    /// no environment passes either.
    pub fn events_among(&mut self, seqs: Range<i64>, filters: [&str; 3], limit: usize) -> Result<Vec<FactRow>> {
        let [environment, type_name, outcome] = filters;
        let sql = concat!(select_facts!("f "), events_among!(), " ORDER BY seq DESC LIMIT $6");
        self.query(sql, &values![seqs.start, seqs.end, environment, type_name, outcome, limit])
    }

    pub fn count_events_among(&mut self, seqs: Range<i64>, filters: [&str; 3]) -> Result<i64> {
        let [environment, type_name, outcome] = filters;
        let sql = concat!("SELECT count(*) FROM steadycat.log f ", events_among!());
        self.number(sql, &values![seqs.start, seqs.end, environment, type_name, outcome])
    }

    /// The same for failed events, where the last filter is their cause.
    pub fn failures_among(&mut self, seqs: Range<i64>, filters: [&str; 3], limit: usize) -> Result<Vec<Seq>> {
        let [environment, type_name, cause] = filters;
        let sql = concat!("SELECT seq ", failures_among!(), " ORDER BY seq DESC LIMIT $6");
        self.query(sql, &values![seqs.start, seqs.end, environment, type_name, cause, limit])
    }

    pub fn count_failures_among(&mut self, seqs: Range<i64>, filters: [&str; 3]) -> Result<i64> {
        let [environment, type_name, cause] = filters;
        let sql = concat!("SELECT count(*) ", failures_among!());
        self.number(sql, &values![seqs.start, seqs.end, environment, type_name, cause])
    }

    /// Of the newest `limit` failed events, the commonest cause first.
    pub fn failures_by_cause(&mut self, limit: usize) -> Result<Vec<FailureRow>> {
        self.query(
            "SELECT coalesce(reason, ''), coalesce(detail, ''), count(*), max(applied_at)
             FROM (SELECT reason, detail, applied_at FROM steadycat.outcomes WHERE outcome = 'failed' ORDER BY seq DESC LIMIT $1) failed
             GROUP BY 1, 2 ORDER BY 3 DESC, 2 LIMIT 50",
            &values![limit],
        )
    }

    pub fn add_transaction_ids(&mut self, ids: impl IntoIterator<Item = (i64, Seq)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.transaction_ids (hash, seq) {rows} ON CONFLICT DO NOTHING",
            ids.into_iter().map(|(hash, seq)| values![hash, seq]),
        )
    }

    pub fn fact_of_transaction(&mut self, hash: i64) -> Result<Option<FactRow>> {
        let sql = select_facts!("WHERE seq = (SELECT seq FROM steadycat.transaction_ids WHERE hash = $1)");
        Ok(self.query(sql, &values![hash])?.pop())
    }

    /// `start` is in lower case.
    pub fn aliases_by_email(&mut self, start: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT alias FROM steadycat.emails WHERE email >= $1 AND email < $2 ORDER BY email LIMIT $3";
        self.query(sql, &values![start, &format!("{start}{}", char::MAX), limit])
    }

    pub fn alias_with_email(&mut self, email: &str) -> Result<Option<String>> {
        Ok(self.query("SELECT alias FROM steadycat.emails WHERE email = $1 LIMIT 1", &values![email])?.pop())
    }

    /// Every address that these aliases have had.
    pub fn emails_of<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
        self.query_keys("SELECT email FROM steadycat.emails WHERE alias {keys}", aliases)
    }

    pub fn add_emails<'a>(&mut self, emails: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.emails (alias, email) {rows} ON CONFLICT DO NOTHING",
            emails.into_iter().map(|(alias, email)| values![alias, email]),
        )
    }

    /// In any case. Only the first 64 characters are compared.
    pub fn aliases_by_start(&mut self, start: &str, limit: usize) -> Result<Vec<String>> {
        let sql = match self.driver().dialect() {
            Dialect::Sqlite => {
                "SELECT alias FROM steadycat.aliases WHERE substr(lower(alias), 1, 64) >= substr(lower($1), 1, 64)
                 AND substr(lower(alias), 1, 64) < substr(lower($1), 1, 64) || $2
                 ORDER BY substr(lower(alias), 1, 64) LIMIT $3"
            }
            Dialect::Postgres => {
                r#"SELECT alias FROM steadycat.aliases WHERE substr(lower(alias), 1, 64) COLLATE "C" >= substr(lower($1), 1, 64)
                   AND substr(lower(alias), 1, 64) COLLATE "C" < substr(lower($1), 1, 64) || $2
                   ORDER BY substr(lower(alias), 1, 64) COLLATE "C" LIMIT $3"#
            }
        };
        self.query(sql, &values![start, &char::MAX.to_string(), limit])
    }

    /// Among `ids`, those whose stored answer has this text in it.
    pub fn customers_with_answer(&mut self, text: &str, ids: Range<i64>, limit: usize) -> Result<Vec<CustomerId>> {
        self.query(
            "SELECT id FROM steadycat.customers WHERE id >= $2 AND id < $3 AND replace(answer, $1, '') <> answer
             ORDER BY id LIMIT $4",
            &values![text, ids.start, ids.end, limit],
        )
    }

    /// Newest first, among the latest 2,000 of both environments.
    pub fn latest_messages(&mut self, environment: &str, now: i64, limit: usize) -> Result<Vec<AddressedMessageRow>> {
        self.query(
            "SELECT c.alias, c.kind, m.case_key, m.step, m.channel, m.status, m.reason, m.attempts, m.at, m.template, m.subject
             FROM (SELECT * FROM steadycat.messages WHERE at <= $2 ORDER BY at DESC LIMIT 2000) m
             JOIN steadycat.cases c ON c.key = m.case_key
             WHERE c.environment || '' = $1 ORDER BY m.at DESC LIMIT $3",
            &values![environment, now, limit],
        )
    }

    /// Those that wait or are being retried, soonest first, among the next `limit` of both environments.
    pub fn held_messages(&mut self, environment: &str, limit: usize) -> Result<Vec<AddressedMessageRow>> {
        self.query(
            "SELECT c.alias, c.kind, m.case_key, m.step, m.channel, m.status, m.reason, m.attempts, m.at, m.template, m.subject
             FROM (SELECT * FROM steadycat.messages WHERE status IN ('waiting', 'retrying') ORDER BY at LIMIT $2) m
             JOIN steadycat.cases c ON c.key = m.case_key
             WHERE c.environment || '' = $1 AND c.standing <> 'closed' ORDER BY m.at",
            &values![environment, limit],
        )
    }
}
