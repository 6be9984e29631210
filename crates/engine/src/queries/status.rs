//! Counts of events by what became of them.

use std::collections::BTreeMap;

use steadycat_store::{Db, EventCount};

use crate::storage::event_counts::{DRIFT, READ};
use crate::storage::log::applied_through;
use crate::storage::queue;
use crate::{Queries, Result, Skip};

/// `accepted + duplicates = processed + skipped + failed + pending`, but for events that are being reprocessed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    /// Distinct events stored.
    pub accepted: i64,
    /// Deliveries of an id that was known. They are among the skipped too.
    pub duplicates: i64,
    pub processed: i64,
    pub skipped: i64,
    /// Attempts that failed and were scheduled again.
    pub retried: i64,
    pub failed: i64,
    pub pending: i64,
    pub skipped_by_reason: BTreeMap<String, i64>,
    pub failed_by_reason: BTreeMap<String, i64>,
    pub flagged: BTreeMap<String, i64>,
    /// Readings of RevenueCat that were stored, and the disagreements that they repaired.
    pub reads: i64,
    pub drift_by_kind: BTreeMap<String, i64>,
}

impl Queries<'_> {
    /// By type, outcome and reason.
    pub fn event_counts(&self) -> Result<Vec<EventCount>> {
        Ok(self.database.read(Db::event_counts)?.into_iter().filter(|count| !count.type_name.is_empty()).collect())
    }

    pub fn status(&self) -> Result<Status> {
        self.database.snapshot(|db| {
            let mut status = Status { flagged: db.count_flags()?.into_iter().collect(), ..Status::default() };
            for EventCount { outcome, reason, count, .. } in db.event_counts()?.into_iter().filter(|it| it.count != 0) {
                match outcome.as_str() {
                    "processed" => status.processed += count,
                    "retried" => status.retried += count,
                    "skipped" => *status.skipped_by_reason.entry(reason).or_default() += count,
                    "failed" => *status.failed_by_reason.entry(reason).or_default() += count,
                    READ => status.reads += count,
                    DRIFT => *status.drift_by_kind.entry(reason).or_default() += count,
                    _ => {}
                }
            }
            status.skipped = status.skipped_by_reason.values().sum();
            status.failed = status.failed_by_reason.values().sum();
            status.duplicates =
                status.skipped_by_reason.get::<str>(Skip::DuplicateDelivery.into()).copied().unwrap_or(0);

            let applied = applied_through(db)?;
            let (new, (queued_again, _)) = (db.count_events_after(applied)?, db.count_jobs(queue::RETRY)?);
            status.pending = new + queued_again;
            let settled = status.processed + status.skipped - status.duplicates + status.failed;
            status.accepted = settled + new + db.count_retried_events(queue::RETRY)?;
            Ok(status)
        })
    }
}
