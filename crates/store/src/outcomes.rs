//! What became of each fact, and which need an operator's eye.

use crate::driver::{row, values};
use crate::log::select_facts;
use crate::{Compressed, Db, EventKey, FactRow, Result, Seq};

row! {
    pub struct OutcomeRow {
        pub seq: Seq,
        pub outcome: String,
        pub reason: Option<String>,
        pub detail: Option<String>,
        pub attempts: i64,
        pub applied_at: i64,
        /// The state that the fact resulted in.
        pub result: Option<Compressed>,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventFilter {
    All,
    Failed,
    Flagged,
    /// The reads that found drift.
    Drifted,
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
            EventFilter::Flagged => select_facts!(
                "WHERE seq IN (SELECT (SELECT seq FROM steadycat.event_keys e WHERE e.key = f.key) FROM steadycat.flags f)
                 AND seq + 0 < $1 ORDER BY seq + 0 DESC LIMIT $2"
            ),
            EventFilter::Drifted => select_facts!(
                "WHERE seq IN (SELECT seq FROM steadycat.drifted WHERE seq < $1 ORDER BY seq DESC LIMIT $2) ORDER BY seq DESC"
            ),
        };
        self.query(sql, &values![before, limit])
    }

    /// Facts of our own making are not events.
    pub fn count_events_after(&mut self, seq: Seq) -> Result<i64> {
        self.number("SELECT count(*) FROM steadycat.log WHERE seq > $1 AND source <> 'internal'", &values![seq])
    }

    /// Of the facts in a queue of jobs, the events whose last attempt failed.
    pub fn count_retried_events(&mut self, queue: &str) -> Result<i64> {
        // The order keeps PostgreSQL to the queue's own index. Left to itself, it may go through the jobs of every queue.
        self.number(
            "WITH queued AS MATERIALIZED (SELECT subject FROM steadycat.jobs WHERE queue = $1 ORDER BY priority, due_at)
             SELECT count(*) FROM queued j
             WHERE (SELECT outcome FROM steadycat.outcomes o WHERE o.seq = j.subject) = 'retried'
             AND (SELECT source FROM steadycat.log f WHERE f.seq = j.subject) <> 'internal'",
            &values![queue],
        )
    }

    pub fn add_drifted(&mut self, seqs: &[Seq]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.drifted (seq) {rows} ON CONFLICT DO NOTHING",
            seqs.iter().map(|&seq| values![seq]),
        )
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
