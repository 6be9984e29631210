//! What became of each fact, which ones await another try, and which need an operator's eye.

use crate::driver::{row, values};
use crate::facts::select_facts;
use crate::{Db, EventKey, FactRow, Result, Seq};

row! {
    pub struct OutcomeRow {
        pub seq: Seq,
        pub outcome: String,
        pub reason: Option<String>,
        pub detail: Option<String>,
        pub attempts: i64,
        pub applied_at: i64,
        /// The state that the fact resulted in.
        pub result: Option<String>,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventFilter {
    All,
    Failed,
    Flagged,
}

pub struct Unapplied {
    /// Never tried.
    pub new: i64,
    /// Failed, and due to be tried again.
    pub retrying: i64,
    /// Settled once, and queued again by an operator.
    pub reprocessing: i64,
}

impl Db {
    pub fn save_outcomes(&mut self, outcomes: &[OutcomeRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.outcomes (seq, outcome, reason, detail, attempts, applied_at, result) {rows}",
            outcomes
                .iter()
                .map(|o| values![o.seq, &o.outcome, &o.reason, &o.detail, o.attempts, o.applied_at, &o.result]),
        )
    }

    pub fn outcomes(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<OutcomeRow>> {
        self.query_keys(
            "SELECT seq, outcome, reason, detail, attempts, applied_at, result FROM steadycat.outcomes WHERE seq {keys}",
            seqs,
        )
    }

    pub fn delete_outcomes(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.outcomes WHERE seq {keys}", seqs)
    }

    /// Newest first.
    pub fn facts_before(&mut self, before: Seq, filter: EventFilter, limit: usize) -> Result<Vec<FactRow>> {
        let sql = match filter {
            EventFilter::All => select_facts!("WHERE seq < $1 AND source <> 'internal' ORDER BY seq DESC LIMIT $2"),
            EventFilter::Failed => select_facts!(
                "WHERE seq IN (SELECT seq FROM steadycat.outcomes WHERE outcome = 'failed' AND seq < $1 ORDER BY seq DESC LIMIT $2)
                 ORDER BY seq DESC"
            ),
            EventFilter::Flagged => {
                select_facts!("WHERE key IN (SELECT key FROM steadycat.flags) AND seq + 0 < $1 ORDER BY seq + 0 DESC LIMIT $2")
            }
        };
        self.query(sql, &values![before, limit])
    }

    pub fn schedule_retries(&mut self, retries: impl IntoIterator<Item = (Seq, i64)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.retries (seq, due_at) {rows} ON CONFLICT (seq) DO UPDATE SET due_at = excluded.due_at",
            retries.into_iter().map(|(seq, due_at)| values![seq, due_at]),
        )
    }

    pub fn due_retries(&mut self, now: i64, limit: usize) -> Result<Vec<Seq>> {
        self.query("SELECT seq FROM steadycat.retries WHERE due_at <= $1 ORDER BY seq LIMIT $2", &values![now, limit])
    }

    pub fn delete_retries(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.retries WHERE seq {keys}", seqs)
    }

    pub fn count_unapplied(&mut self, applied: Seq) -> Result<Unapplied> {
        let new = self.number(
            "SELECT count(*) FROM steadycat.facts WHERE seq > $1 AND source <> 'internal'",
            &values![applied],
        )?;
        let queued = self.number("SELECT count(*) FROM steadycat.retries", &[])?;
        let retrying = self.number(
            "SELECT count(*) FROM steadycat.retries r
             WHERE (SELECT outcome FROM steadycat.outcomes o WHERE o.seq = r.seq) = 'retried'
             AND (SELECT source FROM steadycat.facts f WHERE f.seq = r.seq) <> 'internal'",
            &[],
        )?;
        Ok(Unapplied { new, retrying, reprocessing: queued - retrying })
    }

    pub fn add_flags<'a>(&mut self, flags: impl IntoIterator<Item = (&'a EventKey, &'a str)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.flags (key, flag) {rows} ON CONFLICT DO NOTHING",
            flags.into_iter().map(|(key, flag)| values![key, flag]),
        )
    }

    pub fn delete_flag(&mut self, key: &EventKey, flag: &str) -> Result<()> {
        self.execute("DELETE FROM steadycat.flags WHERE key = $1 AND flag = $2", &values![key, flag])
    }

    pub fn flags<'a>(&mut self, keys: impl IntoIterator<Item = &'a EventKey>) -> Result<Vec<(EventKey, String)>> {
        self.query_keys("SELECT key, flag FROM steadycat.flags WHERE key {keys}", keys)
    }

    pub fn count_flags(&mut self) -> Result<Vec<(String, i64)>> {
        self.query("SELECT flag, count(*) FROM steadycat.flags GROUP BY flag", &[])
    }
}
