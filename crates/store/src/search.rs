//! The queries that only operators make, and the indexes that are kept for them.

use std::ops::Range;

use crate::driver::{row, values};
use crate::log::select_facts;
use crate::{Db, FactRow, MessageRow, Result, Seq};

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

impl Db {
    /// Newest first. An empty filter is none, and an event of no environment passes either.
    pub fn events_among(&mut self, seqs: Range<i64>, filters: [&str; 3], limit: usize) -> Result<Vec<FactRow>> {
        let [environment, type_name, outcome] = filters;
        let sql = select_facts!(
            "f WHERE seq >= $1 AND seq < $2 AND source <> 'internal'
             AND ($3 = '' OR coalesce(environment, $3) = $3) AND ($4 = '' OR type = $4)
             AND ($5 = '' OR coalesce((SELECT outcome FROM steadycat.outcomes o WHERE o.seq = f.seq), 'pending') = $5)
             ORDER BY seq DESC LIMIT $6"
        );
        self.query(sql, &values![seqs.start, seqs.end, environment, type_name, outcome, limit])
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

    pub fn aliases_with_email(&mut self, email: &str, limit: usize) -> Result<Vec<String>> {
        self.query("SELECT alias FROM steadycat.contacts WHERE email = $1 LIMIT $2", &values![email, limit])
    }

    /// Newest first, among the latest 2,000 of both environments.
    pub fn latest_messages(&mut self, environment: &str, now: i64, limit: usize) -> Result<Vec<AddressedMessageRow>> {
        self.query(
            "SELECT c.alias, c.kind, m.case_key, m.step, m.channel, m.status, m.reason, m.attempts, m.at
             FROM (SELECT * FROM steadycat.messages WHERE at <= $2 ORDER BY at DESC LIMIT 2000) m
             JOIN steadycat.cases c ON c.key = m.case_key
             WHERE c.environment || '' = $1 ORDER BY m.at DESC LIMIT $3",
            &values![environment, now, limit],
        )
    }
}
