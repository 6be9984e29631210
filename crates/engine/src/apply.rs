//! Works through the log in batches, and sets aside what cannot be applied.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use itertools::Itertools;
use steadycat_core::{EventId, Fact, Time};
use steadycat_store::{Db, FactRow, Lock, OutcomeRow, Seq};

use crate::derive::{Effect, derive};
use crate::hashes::event_key;
use crate::hashes::user_hash;
use crate::status::Tallies;
use crate::working_set::WorkingSet;
use crate::{Engine, Error, Outcome, Result, Resulting, Source, json, schedule, wallet};

/// Large enough to share the cost of a commit, and small enough not to keep webhooks waiting.
const USUAL_BATCH: usize = 1000;
/// The waits before each further try. After the last, the event is parked.
const BACKOFF: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30), Duration::from_secs(120)];
const APPLIED: &str = "applied";

/// Every fact up to this one has an outcome.
pub(crate) fn applied_through(db: &mut Db) -> steadycat_store::Result<Seq> {
    db.cursor(APPLIED).map(Seq)
}

/// A fact that has just been brought into the state.
pub(crate) struct Applied<'a> {
    pub id: &'a EventId,
    pub row: &'a FactRow,
    pub source: Source,
    /// Whether it has been applied or tried before.
    pub again: bool,
    pub fact: &'a Fact,
    pub effect: Effect,
}

impl Applied<'_> {
    fn into_effect(mut self) -> Effect {
        // That an import tells us something new is no disagreement.
        if let (true, Some(Resulting::Read { drift, .. })) =
            (self.source.is_history(self.fact), &mut self.effect.resulting)
        {
            drift.clear();
        }
        self.effect
    }
}

impl Engine {
    /// Applies facts until none is due.
    pub fn apply_pending(&self) -> Result<()> {
        while self.apply_batch()? {}
        Ok(())
    }

    /// Whether a fact awaits applying, whoever stored it. It takes no lock.
    pub fn has_work(&self) -> Result<bool> {
        let now = self.now().millis();
        self.store.snapshot(|db| {
            // This is asked several times a second, which is how checks of access learn of new settings.
            self.settings(db)?;
            Ok(applied_through(db)? < db.last_seq()? || !db.due_retries(now, 1)?.is_empty())
        })
    }

    /// Whether events are arriving so fast that other work should give way.
    pub fn is_flooded(&self) -> Result<bool> {
        const FLOOD: i64 = 50;
        Ok(self.store.read(|db| Ok(db.last_seq()?.0 - applied_through(db)?.0 >= FLOOD))?)
    }

    /// Applies the next facts in one transaction. Returns whether more may be waiting.
    pub fn apply_batch(&self) -> Result<bool> {
        self.apply_up_to(USUAL_BATCH)
    }

    /// The same, for a bulk load that gains from larger transactions.
    pub fn apply_up_to(&self, most: usize) -> Result<bool> {
        let limit = most.min(self.batch_limit.load(Relaxed));
        let mut taken = Vec::new();
        let mut apply = |db: &mut Db| {
            let batch = Batch::take(db, limit, self.now())?;
            taken = batch.rows.iter().map(|row| row.seq).collect();
            let effects = self.apply_rows(db, &batch.rows, &batch.retried)?;
            batch.finish(db, effects)
        };
        let attempt = catch_unwind(AssertUnwindSafe(|| match self.store.write_patiently(&mut apply) {
            // Another process's write may have caused it, so only a failure with the database to itself counts.
            Err(error) if !error.is_outage() => self.store.write(Lock::State, &mut apply),
            result => result,
        }));
        match (attempt.unwrap_or(Err(Error::Panicked)), taken.as_slice()) {
            (Ok(()), _) => {
                self.batch_limit.store(limit * 2, Relaxed);
                return Ok(taken.len() == limit);
            }
            (Err(error), _)
                if error.is_outage() || matches!(error, Error::DamagedSettings { .. }) || taken.is_empty() =>
            {
                return Err(error);
            }
            (Err(error), &[culprit]) => self.set_aside(culprit, &error)?,
            (Err(_), _) => self.batch_limit.store(taken.len() / 2, Relaxed),
        }
        Ok(true)
    }

    /// Derives state, then queues all the work that follows from it, in the caller's transaction.
    pub(crate) fn apply_rows(&self, db: &mut Db, rows: &[FactRow], again: &[Seq]) -> Result<Vec<Effect>> {
        let (facts, settings, now) = (json::facts(rows)?, self.settings(db)?, self.now());
        let mut state = WorkingSet::new(db, now);
        let effects = derive(&mut state, &facts, &settings.config.policy, now)?;
        let batch = itertools::izip!(rows, &facts, effects).map(|(row, (id, fact), effect)| Applied {
            id,
            row,
            source: Source::of(row),
            again: again.contains(&row.seq),
            fact,
            effect,
        });
        let mut batch = batch.collect_vec();
        wallet::follow(&mut state, &mut batch, &settings, now)?;
        schedule::follow(&mut state, &batch, &settings.config, now)?;
        state.save()?;
        Ok(batch.into_iter().map(Applied::into_effect).collect())
    }

    fn set_aside(&self, culprit: Seq, error: &Error) -> Result<()> {
        self.store.write(Lock::State, |db| {
            let batch = Batch::take(db, 1, self.now())?;
            // Another replica may have dealt with it in the meantime.
            if batch.rows.first().is_none_or(|row| row.seq != culprit) {
                return Ok(());
            }
            let cause = error.to_string();
            let outcome = match batch.failed_attempts(culprit) < BACKOFF.len() {
                true => Outcome::Retried { cause },
                false => Outcome::Failed { malformed: false, cause },
            };
            batch.finish(db, vec![Effect::only(outcome)])
        })
    }
}

/// Retries that are due, then new facts.
struct Batch {
    rows: Vec<FactRow>,
    retried: Vec<Seq>,
    earlier: HashMap<Seq, OutcomeRow>,
    applied: Seq,
    now: Time,
}

impl Batch {
    fn take(db: &mut Db, limit: usize, now: Time) -> Result<Self> {
        let applied = applied_through(db)?;
        let retried = db.due_retries(now.millis(), limit)?;
        let earlier = db.outcomes(retried.iter().copied())?.into_iter().map(|row| (row.seq, row)).collect();
        let mut rows = db.facts(retried.iter().copied())?;
        rows.extend(db.facts_after(applied, limit - retried.len())?);
        Ok(Self { rows, retried, earlier, applied, now })
    }

    /// Failures in a row. Reprocessing a parked event starts the count again.
    fn failed_attempts(&self, seq: Seq) -> usize {
        let waiting = self.earlier.get(&seq).filter(|row| matches!(Outcome::of(row), Outcome::Retried { .. }));
        waiting.map_or(0, |row| row.attempts as usize)
    }

    /// Records each fact's effect, and moves past them.
    fn finish(self, db: &mut Db, effects: Vec<Effect>) -> Result<()> {
        let (mut outcomes, mut mentions, mut flags, mut retries) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut tallies, mut drifted) = (Tallies::default(), Vec::new());
        for (row, mut effect) in self.rows.iter().zip(effects) {
            let failures = self.failed_attempts(row.seq);
            match self.earlier.get(&row.seq).map(Outcome::of) {
                None | Some(Outcome::Retried { .. }) => {}
                Some(earlier) => {
                    tallies.count_fact(row, &earlier, -1);
                    // Seen again, any event would look stale beside what it has itself caused.
                    if earlier == Outcome::Processed && matches!(effect.outcome, Outcome::Skipped(_)) {
                        effect.outcome = earlier;
                    }
                }
            }
            let Effect { outcome, resulting, parties, flags: raised, .. } = effect;
            log(row, &outcome);
            tallies.count_fact(row, &outcome, 1);
            if let Some(Resulting::Read { drift, .. }) = &resulting {
                tallies.count_read(drift);
                drifted.extend((!drift.is_empty()).then_some(row.seq));
            }
            mentions.extend(parties.iter().map(|user| (user_hash(user), row.seq)));
            flags.extend(raised.iter().map(|(event, flag)| (event_key(event), *flag)));
            if let Outcome::Retried { .. } = outcome {
                retries.push((row.seq, (self.now + BACKOFF[failures]).millis()));
            }
            outcomes.push(OutcomeRow {
                seq: row.seq,
                outcome: outcome.name().into(),
                reason: outcome.reason().map(Into::into),
                detail: outcome.detail().map(Into::into),
                attempts: failures as i64 + 1,
                applied_at: self.now.millis(),
                result: resulting.as_ref().map(json::encode),
            });
        }
        mentions.sort_unstable();
        db.delete_retries(self.retried.iter().copied())?;
        db.delete_outcomes(self.retried)?;
        db.schedule_retries(retries)?;
        db.save_outcomes(&outcomes)?;
        db.add_mentions(&mentions)?;
        db.add_drifted(&drifted)?;
        db.add_flags(flags.iter().unique().map(|(key, flag)| (key, flag.into())))?;
        tallies.save(db)?;
        match self.rows.last() {
            Some(last) if last.seq > self.applied => Ok(db.set_cursor(APPLIED, last.seq.0)?),
            _ => Ok(()),
        }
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
