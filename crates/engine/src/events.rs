//! Stored events, as an operator sees and reprocesses them.

use std::collections::HashMap;

use itertools::Itertools;
use steadycat_core::{EventId, Fact, News, Time};
use steadycat_store::{Db, EventFilter, FactRow, Known, Lock, Seq};

use crate::apply::applied_through;
use crate::hashes::event_key;
use crate::{Delivery, Engine, Flag, Outcome, Result, Resulting, Source, decode, json};

const REDELIVERIES_SHOWN: usize = 50;
const REPROCESS_PAGE: usize = 500;

#[derive(Debug, Clone, PartialEq)]
pub struct EventRecord {
    pub seq: Seq,
    pub id: EventId,
    pub type_name: String,
    pub received_at: Time,
    pub fact: Fact,
    pub outcome: Outcome,
    pub attempts: i64,
    pub resulting: Option<Resulting>,
    pub duplicates: i64,
    pub flags: Vec<Flag>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EventDetail {
    pub record: EventRecord,
    /// As it was first received. `None` once pruned.
    pub body: Option<Vec<u8>>,
    pub redeliveries: Vec<Redelivery>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Redelivery {
    pub received_at: Time,
    pub differing_body: Option<Vec<u8>>,
}

impl Engine {
    /// Newest first.
    pub fn events(&self, filter: EventFilter, before: Option<Seq>, limit: usize) -> Result<Vec<EventRecord>> {
        self.store.snapshot(|db| {
            let rows = db.facts_before(before.unwrap_or(Seq(i64::MAX)), filter, limit)?;
            records(db, rows)
        })
    }

    pub fn event(&self, id: &str) -> Result<Option<EventDetail>> {
        self.store.snapshot(|db| {
            let Some(Known { seq, body, .. }) = find(db, id)? else { return Ok(None) };
            let redeliveries = db.redeliveries(seq, REDELIVERIES_SHOWN)?.into_iter().map(|row| Redelivery {
                received_at: Time::from_millis(row.received_at),
                differing_body: row.differing_body,
            });
            let rows = db.facts([seq])?;
            Ok(records(db, rows)?.pop().map(|record| EventDetail {
                record,
                body,
                redeliveries: redeliveries.collect(),
            }))
        })
    }

    /// Queues an event to be decoded and applied again, which credits its payment if its product has been mapped since.
    /// It is always safe. Returns whether the id is known.
    pub fn reprocess(&self, id: &str) -> Result<bool> {
        self.store.write(Lock::State, |db| {
            let Some(known) = find(db, id)? else { return Ok(false) };
            let rows = db.facts([known.seq])?;
            self.requeue(db, &rows).map(|()| true)
        })
    }

    /// Queues every parked event again, and returns how many.
    pub fn reprocess_failed(&self) -> Result<usize> {
        self.reprocess_failed_by(None)
    }

    /// The same, or only those that failed with `cause`.
    pub fn reprocess_failed_by(&self, cause: Option<&str>) -> Result<usize> {
        let (mut before, mut count) = (Seq(i64::MAX), 0);
        loop {
            let (last, queued) = self.store.write(Lock::State, |db| {
                let mut rows = db.facts_before(before, EventFilter::Failed, REPROCESS_PAGE)?;
                let last = rows.last().map(|row| row.seq);
                if let Some(cause) = cause {
                    let outcomes = db.outcomes(rows.iter().map(|row| row.seq))?;
                    rows.retain(|row| {
                        outcomes.iter().any(|it| it.seq == row.seq && it.detail.as_deref() == Some(cause))
                    });
                }
                self.requeue(db, &rows).map(|()| (last, rows.len()))
            })?;
            let Some(last) = last else { return Ok(count) };
            (before, count) = (last, count + queued);
        }
    }

    fn requeue(&self, db: &mut Db, rows: &[FactRow]) -> Result<()> {
        let applied = applied_through(db)?;
        let rows = rows.iter().filter(|row| row.seq <= applied).collect_vec();
        // A fact that is in the state never changes. One that had no effect may be understood better by now.
        let in_state = |row: &&&FactRow| {
            json::fact(row).is_ok_and(|fact| !matches!(fact.news, News::Inert(_) | News::Malformed { .. }))
        };
        for row in rows.iter().filter(|row| !in_state(row)) {
            let body = db.known_events([&row.key])?.pop().and_then(|known| known.body);
            let received_at = Time::from_millis(row.received_at);
            if let Some(Ok(again)) = body.map(|body| Delivery::parse(body.into(), Source::Webhook, received_at)) {
                db.rewrite_fact(row.seq, again.environment.map(Into::into), &again.fact)?;
            }
        }
        Ok(db.schedule_retries(rows.iter().map(|row| (row.seq, self.now().millis())))?)
    }
}

fn find(db: &mut Db, id: &str) -> Result<Option<Known>> {
    Ok(db.known_events([&event_key(&EventId(decode::storable(id)))])?.pop())
}

pub(crate) fn records(db: &mut Db, rows: Vec<FactRow>) -> Result<Vec<EventRecord>> {
    let seqs = || rows.iter().map(|row| row.seq);
    let outcomes: HashMap<_, _> = db.outcomes(seqs())?.into_iter().map(|row| (row.seq, row)).collect();
    let duplicates: HashMap<_, _> = db.redelivery_counts(seqs())?.into_iter().collect();
    let flags = db.flags(rows.iter().map(|row| &row.key))?.into_iter().into_group_map();
    let record = |row: FactRow| {
        let outcome = outcomes.get(&row.seq);
        let unreadable = |error: crate::Error| Fact {
            at: None,
            users: Vec::new(),
            news: News::Malformed { cause: error.to_string() },
        };
        EventRecord {
            seq: row.seq,
            received_at: Time::from_millis(row.received_at),
            fact: json::fact(&row).unwrap_or_else(unreadable),
            outcome: outcome.map_or(Outcome::Pending, Outcome::of),
            attempts: outcome.map_or(0, |outcome| outcome.attempts),
            resulting: outcome.and_then(|outcome| json::state(outcome.result.as_deref()?).ok()),
            duplicates: duplicates.get(&row.seq).copied().unwrap_or(0),
            flags: flags.get(&row.key).into_iter().flatten().filter_map(|flag| flag.parse().ok()).sorted().collect(),
            id: EventId(row.event_id),
            type_name: row.type_name,
        }
    };
    Ok(rows.into_iter().map(record).collect())
}
