//! Whether events are arriving and being applied.

use std::time::Duration;

use steadycat_core::{Environment, Time};
use steadycat_store::Db;

use crate::storage::log::{applied_through, indexed_through};
use crate::storage::queue;
use crate::{Queries, Result, Series};

#[derive(Debug, Clone, PartialEq)]
pub struct Backlog {
    /// Facts that have not been tried yet, and how long the first of them has waited.
    pub queued: i64,
    pub oldest_queued: Option<Duration>,
    /// How far the counts are behind the log.
    pub counts_behind: Duration,
    /// To the minute.
    pub last_arrival: Option<Time>,
}

impl Backlog {
    pub(crate) fn read(db: &mut Db, environment: Environment, now: Time) -> Result<Self> {
        let (applied, indexed) = (applied_through(db)?, indexed_through(db)?);
        let mut waiting_after = |seq| {
            db.facts_after(seq, 1)
                .map(|page| page.rows.first().map(|row| now.since(Time::from_millis(row.received_at))))
        };
        Ok(Self {
            oldest_queued: waiting_after(applied)?,
            counts_behind: waiting_after(indexed)?.unwrap_or_default(),
            queued: db.last_seq()?.0 - applied.0,
            last_arrival: Series::Arrivals(environment).span(db)?.map(|(_, last)| last),
        })
    }
}

impl Queries<'_> {
    pub fn backlog(&self, environment: Environment) -> Result<Backlog> {
        self.database.snapshot(|db| Backlog::read(db, environment, self.now()))
    }

    /// The customers who await the clock or a review, up to `limit` of each.
    pub fn count_due_jobs(&self, limit: usize) -> Result<i64> {
        let count = |db: &mut Db, queue| db.count_due_jobs(queue, 0, self.now().millis(), limit);
        Ok(self.database.read(|db| Ok(count(db, queue::CLOCK)? + count(db, queue::REVIEW)?))?)
    }

    /// The customers that the sweep goes over.
    pub fn count_scheduled_reads(&self) -> Result<i64> {
        Ok(self.database.read(|db| db.count_jobs(queue::READ))?.0)
    }
}
