//! Payments whose credits are withheld: their product is not mapped, or it is in doubt whether they were made.

use std::collections::BTreeMap;

use itertools::Itertools;
use steadycat_core::{Award, EventId, Fact, Heard, News, Payment, Report, Withheld, payments, subscriptions_in_doubt};
use steadycat_store::{Db, Lock, WithheldCount, WithheldRow};

use super::books::Books;
use super::credit::Crediting;
use super::reports::{Reports, rows_for};
use crate::hashes::event_key;
use crate::settings::Settings;
use crate::working_set::WorkingSet;
use crate::{Engine, Flag, Result};

const PAGE: usize = 500;

/// The rows that one round of crediting concerns, as stored and as they should be.
pub(super) struct WithheldChanges {
    stored: BTreeMap<String, WithheldRow>,
    right: BTreeMap<String, WithheldRow>,
}

impl WithheldChanges {
    pub fn load<'a>(db: &mut Db, keys: impl Iterator<Item = &'a String>) -> Result<Self> {
        let rows = if db.has_withheld()? { db.withheld(keys.map(String::as_str).unique())? } else { Vec::new() };
        Ok(Self { stored: rows.into_iter().map(|row| (row.key.clone(), row)).collect(), right: BTreeMap::new() })
    }

    pub fn note<'a>(&mut self, awards: impl Iterator<Item = (&'a Payment<'a>, &'a Award)>) {
        for (payment, award, reason) in awards.filter_map(|(payment, award)| Some((payment, award, award.withheld?))) {
            let row = WithheldRow {
                key: award.key.clone(),
                alias: payment.payer.to_string(),
                environment: payment.lead.purchase.environment.to_string(),
                product: payment.terms().product.clone().unwrap_or_default(),
                reason: reason.to_string(),
                source: payment.proof.source.0.clone(),
                charged_at: payment.charged_at.millis(),
            };
            self.right.insert(award.key.clone(), row);
        }
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let (flag, source) = (Flag::Uncredited.into(), |row: &WithheldRow| event_key(&EventId(row.source.clone())));
        let outdated = self.stored.values().filter(|row| self.right.get(&row.key) != Some(row)).collect_vec();
        outdated.iter().try_for_each(|row| db.delete_flag(&source(row), flag))?;
        db.delete_withheld(outdated.iter().map(|row| row.key.as_str()))?;

        let new = self.right.into_values().filter(|row| self.stored.get(&row.key) != Some(row)).collect_vec();
        let flagged = new.iter().filter(|row| is_unmapped(&row.reason)).map(source).unique().collect_vec();
        db.add_flags(flagged.iter().map(|key| (key, flag)))?;
        Ok(db.add_withheld(&new)?)
    }
}

fn is_unmapped(reason: &str) -> bool {
    reason == <&str>::from(Withheld::Unmapped)
}

/// By environment, product and reason, less the products that have since been declared to grant nothing.
pub(crate) fn count_withheld(db: &mut Db, settings: &Settings) -> Result<Vec<WithheldCount>> {
    Ok(db.count_withheld()?.into_iter().filter(|count| !settings.config.no_credits.contains(&count.product)).collect())
}

impl Engine {
    pub fn withheld_counts(&self) -> Result<Vec<WithheldCount>> {
        self.store.snapshot(|db| {
            let settings = self.settings(db)?;
            count_withheld(db, &settings)
        })
    }

    /// In the order of their keys.
    pub fn withheld(&self, after: &str, limit: usize) -> Result<Vec<WithheldRow>> {
        Ok(self.store.read(|db| db.withheld_after(after, limit))?)
    }

    /// Credits, by the current settings, every payment that was withheld for want of a mapping and now has one.
    /// Returns how many are no longer withheld.
    pub fn credit_withheld(&self) -> Result<usize> {
        let (mut after, mut credited) = (String::new(), 0);
        while let Some((last, count)) = self.store.write(Lock::State, |db| self.credit_withheld_after(db, &after))? {
            (after, credited) = (last, credited + count);
        }
        Ok(credited)
    }

    fn credit_withheld_after(&self, db: &mut Db, after: &str) -> Result<Option<(String, usize)>> {
        let (settings, now, mut rows) = (self.settings(db)?, self.now(), db.withheld_after(after, PAGE)?);
        let Some(last) = rows.last().map(|row| row.key.clone()) else { return Ok(None) };
        rows.retain(|row| is_unmapped(&row.reason));
        let customers = db.customer_ids(rows.iter().map(|row| row.alias.as_str()).unique())?;
        let late = rows.iter().map(|row| EventId(row.source.clone())).collect();

        let mut state = WorkingSet::new(db, now);
        let mut books = Books::new(&mut state, now);
        let customers = customers.into_iter().map(|(_, id)| id).collect_vec();
        books.credit_customers(&customers, &settings, &Crediting { late, ..Crediting::default() })?;
        books.save()?;
        state.save()?;
        let left = db.withheld(rows.iter().map(|row| row.key.as_str()))?.len();
        Ok(Some((last, rows.len() - left)))
    }

    /// RevenueCat's ids of the subscriptions in a read whose transactions may show a payment that we have not credited.
    pub fn subscriptions_in_doubt(&self, read: &Fact) -> Result<Vec<String>> {
        let (News::Read(reading), known) = (&read.news, self.settings.read().clone()) else { return Ok(Vec::new()) };
        let (Some(current), Some(since)) = (known.currencies.0.last(), known.currencies.first_set_up_at()) else {
            return Ok(Vec::new());
        };
        let granting = reading.observed.iter().filter(|observed| {
            let is_mapped = |product: &str| current.maps(product, &observed.store);
            !observed.one_time
                && observed.store.lists_transactions()
                && observed.terms.product.as_deref().is_some_and(is_mapped)
        });
        let granting = granting.collect_vec();
        if granting.is_empty() {
            return Ok(Vec::new());
        }
        let (id, now) = (EventId(String::new()), self.now());
        let mut told = Report::all_in(&Heard { id: &id, fact: read, received_at: now, imported: false });
        told.retain(|report| !report.one_time);
        self.store.snapshot(|db| {
            let (mut state, mut reports) = (WorkingSet::new(db, now), Reports::default());
            reports.file(state.db(), told.iter())?;
            let circles = reports.circles(&mut state, told.iter().flat_map(rows_for).collect())?;
            let all = circles.iter().flat_map(|circle| reports.in_circle(circle));
            let mut in_doubt = Vec::new();
            for &environment in &current.environments {
                in_doubt.extend(subscriptions_in_doubt(&payments(all.clone(), environment), since));
            }
            Ok(granting.iter().filter(|it| in_doubt.contains(&&it.key())).map(|it| it.id.clone()).collect())
        })
    }
}
