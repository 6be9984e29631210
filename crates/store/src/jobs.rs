//! All work that falls due, in one table. A queue has at most one job for each subject.

use crate::driver::{Dialect, row, values};
use crate::{Db, Result};

row! {
    pub struct JobRow {
        pub subject: i64,
        /// The lower, the sooner.
        pub priority: i64,
        /// `None` for a job that has been given up.
        pub due_at: Option<i64>,
        pub detail: Option<String>,
    }
}

impl Db {
    pub fn jobs(&mut self, queue: &str, subjects: impl IntoIterator<Item = i64>) -> Result<Vec<JobRow>> {
        let sql = match self.driver().dialect() {
            Dialect::Sqlite => {
                "SELECT subject, priority, due_at, detail FROM steadycat.jobs WHERE subject = $1 AND queue = $2"
            }
            // Left to itself, the planner may go through the whole queue by its due times.
            Dialect::Postgres => {
                "SELECT subject, priority, due_at, detail FROM steadycat.jobs
                 WHERE subject = ANY($1) AND queue || '' = $2[1]"
            }
        };
        self.query_rows(sql, subjects.into_iter().map(|subject| values![subject, queue]))
    }

    /// Earliest first.
    pub fn due_jobs(&mut self, queue: &str, priority: i64, now: i64, limit: usize) -> Result<Vec<JobRow>> {
        self.query(
            "SELECT subject, priority, due_at, detail FROM steadycat.jobs
             WHERE queue = $1 AND priority = $2 AND due_at <= $3 ORDER BY due_at LIMIT $4",
            &values![queue, priority, now, limit],
        )
    }

    /// It stops counting at `limit`. Without the order, PostgreSQL may gather them all first.
    pub fn count_due_jobs(&mut self, queue: &str, priority: i64, now: i64, limit: usize) -> Result<i64> {
        self.number(
            "SELECT count(*) FROM (SELECT 1 FROM steadycat.jobs
             WHERE queue = $1 AND priority = $2 AND due_at <= $3 ORDER BY due_at LIMIT $4) due",
            &values![queue, priority, now, limit],
        )
    }

    /// Those that are waiting, and those that have been given up.
    pub fn count_jobs(&mut self, queue: &str) -> Result<(i64, i64)> {
        let sql = "SELECT count(due_at), count(*) - count(due_at) FROM steadycat.jobs WHERE queue = $1";
        Ok(self.query(sql, &values![queue])?.pop().unwrap_or_default())
    }

    pub fn dead_jobs(&mut self, queue: &str, after: i64, limit: usize) -> Result<Vec<JobRow>> {
        self.query(
            "SELECT subject, priority, due_at, detail FROM steadycat.jobs
             WHERE queue = $1 AND priority = 0 AND due_at IS NULL AND subject > $2 ORDER BY subject + 0 LIMIT $3",
            &values![queue, after, limit],
        )
    }

    pub fn save_jobs(&mut self, queue: &str, jobs: &[JobRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.jobs (subject, queue, priority, due_at, detail) {rows} ON CONFLICT (subject, queue)
             DO UPDATE SET priority = excluded.priority, due_at = excluded.due_at, detail = excluded.detail",
            jobs.iter().map(|job| values![job.subject, queue, job.priority, job.due_at, &job.detail]),
        )
    }

    /// Each is a subject and a time. A job that is due earlier already stays so.
    pub fn request_jobs(&mut self, queue: &str, jobs: impl IntoIterator<Item = (i64, i64)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.jobs AS j (subject, queue, priority, due_at) {rows}
             ON CONFLICT (subject, queue) DO UPDATE SET due_at = excluded.due_at WHERE excluded.due_at < j.due_at",
            jobs.into_iter().map(|(subject, due_at)| values![subject, queue, 0_i64, due_at]),
        )
    }

    /// Makes those that are due by `due_by` due now.
    pub fn hasten_jobs(&mut self, queue: &str, due_by: i64, now: i64) -> Result<()> {
        self.execute(
            "UPDATE steadycat.jobs SET due_at = $3 WHERE queue = $1 AND priority = 0 AND due_at > $3 AND due_at <= $2",
            &values![queue, due_by, now],
        )
    }

    pub fn revive_dead_jobs(&mut self, queue: &str, due_at: i64) -> Result<()> {
        self.execute(
            "UPDATE steadycat.jobs SET due_at = $2, detail = NULL WHERE queue = $1 AND priority = 0 AND due_at IS NULL",
            &values![queue, due_at],
        )
    }

    pub fn delete_jobs(&mut self, queue: &str, subjects: impl IntoIterator<Item = i64>) -> Result<()> {
        let sql = match self.driver().dialect() {
            Dialect::Sqlite => "DELETE FROM steadycat.jobs WHERE subject = $1 AND queue = $2",
            Dialect::Postgres => "DELETE FROM steadycat.jobs WHERE subject = ANY($1) AND queue || '' = $2[1]",
        };
        self.insert(sql, subjects.into_iter().map(|subject| values![subject, queue]))
    }
}
