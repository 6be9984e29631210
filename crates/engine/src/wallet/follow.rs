//! What a batch of facts does to wallets.

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Drift, DriftKind, News, Report, Time};
use steadycat_store::{CustomerId, ReportsId};

use super::books::Books;
use super::credit::{Changed, Crediting};
use super::mirror;
use super::reports::{Circle, Reports, reports_in, rows_for};
use crate::apply::Applied;
use crate::settings::Settings;
use crate::working_set::WorkingSet;
use crate::{Result, Resulting};

pub(crate) fn follow(
    state: &mut WorkingSet<'_>,
    batch: &mut [Applied<'_>],
    settings: &Settings,
    now: Time,
) -> Result<()> {
    let told = |applied: &Applied<'_>| match settings.keeps_reports() {
        true => reports_in(applied.row, applied.id, applied.fact, settings),
        false => Vec::new(),
    };
    let told = batch.iter().map(told).collect_vec();
    let mut customers = Vec::new();
    for applied in batch.iter().filter(|applied| applied.effect.merged || mirror::concerns(applied)) {
        customers.extend(applied.fact.users.first().map(|user| state.customer_of(user)).transpose()?);
    }
    if customers.is_empty() && told.iter().all(Vec::is_empty) {
        return Ok(());
    }
    let mut books = Books::new(state, now);
    books.load(customers, batch.iter().filter_map(mirror::event_key).collect())?;
    let mut merged = Vec::new();
    for applied in batch.iter_mut() {
        let corrected = mirror::follow(&settings.config, &mut books, applied)?;
        note_drift(applied, corrected);
        if applied.effect.merged {
            let id = books.state.customer_of(&applied.fact.users[0])?;
            // Each alias's spends now draw on the allowances of all.
            books.redraw_all(id, &applied.id.0)?;
            merged.push(id);
        }
    }
    if settings.keeps_reports() {
        credit_payments(&mut books, batch, &told, &merged, settings)?;
    }
    books.save()
}

/// `told` holds the reports of each fact of the batch.
fn credit_payments(
    books: &mut Books<'_, '_>,
    batch: &mut [Applied<'_>],
    told: &[Vec<Report>],
    merged: &[CustomerId],
    settings: &Settings,
) -> Result<()> {
    let mut reports = Reports::default();
    reports.file(books.state.db(), told.iter().flatten())?;
    let touched =
        told.iter().enumerate().flat_map(|(fact, told)| told.iter().flat_map(rows_for).map(move |id| (id, fact)));
    let touched: HashMap<ReportsId, Vec<usize>> = touched.into_group_map().into_iter().collect();
    let mut seeds = touched.keys().copied().sorted().collect_vec();
    seeds.extend(reports.rows_of(books.state, merged)?);
    let circles = reports.circles(books.state, seeds)?;

    let facts_of = |circle: &Circle| circle.iter().filter_map(|id| touched.get(id)).flatten().copied().collect_vec();
    let facts = circles.iter().map(facts_of).collect_vec();
    let causes = facts.iter().map(|facts| facts.iter().max().map(|&last| batch[last].id));
    let late = batch.iter().filter(|applied| applied.again).map(|applied| applied.id.clone()).collect();
    let how = Crediting { late, ..Crediting::default() };
    let changed = books.credit(&reports, circles.iter().zip(causes), settings, &how)?;

    for (facts, changed) in facts.iter().zip(changed) {
        // If an event came with the read, the change may be the event's.
        let only_reads = facts.iter().all(|&fact| matches!(batch[fact].fact.news, News::Read(_)));
        if let Some(&last) = facts.iter().max().filter(|_| only_reads) {
            note_drift(&mut batch[last], changed);
        }
    }
    reports.save(books.state.db())
}

fn note_drift(applied: &mut Applied<'_>, repaired: Changed) {
    let Some(Resulting::Read { drift, .. }) = &mut applied.effect.resulting else { return };
    for (environment, subject) in repaired {
        let repair = Drift { kind: DriftKind::WrongBalance, environment, subject };
        if !drift.contains(&repair) {
            drift.push(repair);
        }
    }
}
