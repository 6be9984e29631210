//! The facts that one transaction takes on, and the record of what became of them.

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::Time;
use steadycat_store::{Db, EventKey, FactRow, OutcomeRow, Seq};

use super::derive::Effect;
use crate::storage::event_counts::EventCounts;
use crate::storage::hashes::event_key;
use crate::storage::log::{APPLIED, applied_through};
use crate::storage::{json, queue};
use crate::{Flag, Outcome, Result, Resulting};

/// The waits before each further try. After the last, the event is parked.
const BACKOFF: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30), Duration::from_secs(120)];

/// Retries that are due, then new facts.
pub(super) struct Batch {
    pub rows: Vec<FactRow>,
    pub is_full: bool,
    pub retried: Vec<Seq>,
    earlier: HashMap<Seq, OutcomeRow>,
    applied: Seq,
    now: Time,
}

#[derive(Default)]
pub(super) struct Outcomes {
    retried: Vec<Seq>,
    rows: Vec<OutcomeRow>,
    new_ids: Vec<(EventKey, Seq)>,
    /// Each a fact and a time.
    retries: Vec<(i64, i64)>,
    drifted: Vec<Seq>,
    flags: Vec<(EventKey, Flag)>,
    counts: EventCounts,
}

impl Batch {
    pub fn take(db: &mut Db, limit: usize, now: Time) -> Result<Self> {
        let applied = applied_through(db)?;
        let retried =
            db.due_jobs(queue::RETRY, 0, now.millis(), limit)?.iter().map(|job| Seq(job.subject)).collect_vec();
        let earlier = db.outcomes(retried.iter().copied())?.into_iter().map(|row| (row.seq, row)).collect();
        let mut rows = db.facts(retried.iter().copied())?;
        let new = db.facts_after(applied, limit - retried.len())?;
        rows.extend(new.rows);
        Ok(Self { rows, is_full: new.is_full, retried, earlier, applied, now })
    }

    pub fn outcome_of_failure(&self, seq: Seq, cause: String) -> Outcome {
        match self.failed_attempts(seq) < BACKOFF.len() {
            true => Outcome::Retried { cause },
            false => Outcome::Failed { malformed: false, cause },
        }
    }

    /// `effects` has one for each row.
    pub fn conclude(self, effects: Vec<Effect>) -> Outcomes {
        let mut outcomes = Outcomes::default();
        self.rows.iter().zip(effects).for_each(|(row, effect)| self.note(row, effect, &mut outcomes));
        outcomes.new_ids.sort_unstable();
        Outcomes { retried: self.retried, ..outcomes }
    }

    fn note(&self, row: &FactRow, effect: Effect, outcomes: &mut Outcomes) {
        let (Effect { mut outcome, resulting, flags, .. }, failures) = (effect, self.failed_attempts(row.seq));
        let earlier = self.earlier.get(&row.seq).map(Outcome::of).filter(|it| !matches!(it, Outcome::Retried { .. }));
        // Seen again, any event would look stale beside what it has itself caused.
        if earlier == Some(Outcome::Processed) && matches!(outcome, Outcome::Skipped(_)) {
            outcome = Outcome::Processed;
        }
        log(row, &outcome);
        outcomes.counts.count_fact(row, earlier.as_ref(), &outcome);
        if let Some(Resulting::Read { drift, .. }) = &resulting {
            outcomes.counts.count_read(drift);
            outcomes.drifted.extend((!drift.is_empty()).then_some(row.seq));
        }
        if let Outcome::Retried { .. } = outcome {
            outcomes.retries.push((row.seq.0, (self.now + BACKOFF[failures]).millis()));
        }
        if row.seq > self.applied {
            outcomes.new_ids.push((event_key(&row.event_id), row.seq));
        }
        outcomes.flags.extend(flags.into_iter().map(|(event, flag)| (event_key(&event.0), flag)));
        outcomes.rows.push(OutcomeRow {
            seq: row.seq,
            outcome: outcome.name().into(),
            reason: outcome.reason().map(Into::into),
            detail: outcome.detail().map(Into::into),
            attempts: failures as i64 + 1,
            applied_at: self.now.millis(),
            result: resulting.as_ref().map(json::compress),
        });
    }

    /// Failures in a row. Reprocessing a parked event starts the count again.
    fn failed_attempts(&self, seq: Seq) -> usize {
        let waiting = self.earlier.get(&seq).filter(|row| matches!(Outcome::of(row), Outcome::Retried { .. }));
        waiting.map_or(0, |row| row.attempts as usize)
    }
}

impl Outcomes {
    /// Also moves past the new facts.
    pub fn save(self, db: &mut Db) -> Result<()> {
        db.delete_jobs(queue::RETRY, self.retried.iter().map(|seq| seq.0))?;
        db.delete_outcomes(self.retried)?;
        db.request_jobs(queue::RETRY, self.retries)?;
        db.save_outcomes(&self.rows)?;
        db.index_events(&self.new_ids)?;
        db.add_drifted(&self.drifted)?;
        db.add_flags(self.flags.iter().unique().map(|(key, flag)| (key, flag.into())))?;
        self.counts.save(db)?;
        let last = self.new_ids.iter().map(|&(_, seq)| seq).max();
        Ok(last.map_or(Ok(()), |last| db.set_cursor(APPLIED, last.0))?)
    }
}

fn log(row: &FactRow, outcome: &Outcome) {
    let (event_id, event_type, reason) = (&row.event_id, &row.type_name, outcome.reason());
    match outcome.detail() {
        Some(cause) => {
            tracing::warn!(event_id, event_type, outcome = outcome.name(), reason, cause, "event not applied")
        }
        None => tracing::debug!(event_id, event_type, outcome = outcome.name(), reason, "event applied"),
    }
}
