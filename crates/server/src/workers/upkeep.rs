//! The work that only operators see: alerts, the watch for restores, indexes, reports and retention.

use std::time::{Duration, Instant};

use super::alerts::Alerting;
use super::{POLL, REST_UNDER_LOAD, Workers};
use crate::app::off_thread;

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// A key that is revoked works for this long at most.
const KEYS_EVERY: Duration = Duration::from_millis(250);
const PRUNE_EVERY: Duration = Duration::from_mins(10);
const PRUNE_PAUSE: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// The longer the report takes, the less often it is made.
const REPORT_REST_FACTOR: u32 = 500;
const RECOUNT_EVERY: Duration = Duration::from_secs(2);
const RECOUNT_REST_FACTOR: u32 = 100;

pub(super) fn spawn(workers: &Workers<'_>, feed_retention: Duration) {
    let (app, alerting) = (workers.app.clone(), Alerting::new(workers.app.clone()));
    let own = alerting.clone();
    workers.repeat("alerts", move || alerting.clone().round());
    workers.repeat("own alerts", move || own.clone().own_round());
    let keyholder = app.clone();
    workers.repeat("keys", move || {
        let app = keyholder.clone();
        off_thread(move || app.keyring.read_named(&app.engine).map(|()| KEYS_EVERY))
    });
    workers.repeat_blocking("database watch", |engine| {
        engine.follow_database_clock()?;
        engine.upkeep().recover_from_restore().map(|_| WATCH_EVERY)
    });
    workers
        .repeat_blocking("review window", |engine| engine.upkeep().clear_ended_review_window().map(|()| WATCH_EVERY));
    workers.repeat_blocking("indexer", |engine| {
        Ok(if engine.is_flooded()? {
            REST_UNDER_LOAD
        } else if engine.upkeep().index_events()? {
            Duration::ZERO
        } else {
            POLL
        })
    });
    workers.repeat_blocking("feed retention", move |engine| {
        Ok(if engine.jobs().prune_changes(feed_retention)? {
            PRUNE_PAUSE
        } else {
            feed_retention.clamp(POLL, PRUNE_EVERY)
        })
    });
    let retention = app.operations.body_retention;
    workers.repeat_blocking("retention", move |engine| match retention {
        Some(_) if engine.is_flooded()? => Ok(REST_UNDER_LOAD),
        Some(retention) if engine.jobs().prune_bodies(retention)? => Ok(PRUNE_PAUSE),
        _ => engine.prune_series().map(|()| PRUNE_EVERY),
    });
    if app.read_back.is_some() {
        let app = app.clone();
        workers.repeat("due reads", move || {
            let (app, started) = (app.clone(), Instant::now());
            let rest = move |()| RECOUNT_EVERY.max(started.elapsed() * RECOUNT_REST_FACTOR);
            off_thread(move || app.recount_due_reads().map(rest))
        });
    }
    workers.repeat("report", move || {
        let (app, started) = (app.clone(), Instant::now());
        off_thread(move || app.refresh_report().map(|()| REPORT_EVERY.max(started.elapsed() * REPORT_REST_FACTOR)))
    });
}
