//! Payments whose credits are withheld: their product is not mapped, or it is in doubt whether they were made.

use itertools::Itertools;
use steadycat_core::{EventId, Fact, FactKind, payments, subscriptions_in_doubt};
use steadycat_store::{Db, Lock, WithheldCount, WithheldRow};

use crate::apply::derive;
use crate::ledger::Crediting;
use crate::records::{count_withheld, is_unmapped};
use crate::storage::log::LoggedFact;
use crate::{Delivery, Result, Wallets};

const PAGE: usize = 500;

impl Wallets<'_> {
    pub fn withheld_counts(&self) -> Result<Vec<WithheldCount>> {
        self.database.snapshot(|db| {
            let settings = self.settings(db)?;
            count_withheld(db, &settings)
        })
    }

    /// In the order of their keys.
    pub fn withheld(&self, after: &str, limit: usize) -> Result<Vec<WithheldRow>> {
        Ok(self.database.read(|db| db.withheld_after(after, limit))?)
    }

    /// Credits, by the current settings, every payment that was withheld for want of a mapping and now has one.
    /// Returns how many are no longer withheld.
    pub fn credit_withheld(&self) -> Result<usize> {
        let (mut after, mut credited) = (String::new(), 0);
        while let Some((last, count)) = self.database.write(Lock::State, |db| self.credit_withheld_after(db, &after))? {
            (after, credited) = (last, credited + count);
        }
        Ok(credited)
    }

    fn credit_withheld_after(&self, db: &mut Db, after: &str) -> Result<Option<(String, usize)>> {
        let mut rows = db.withheld_after(after, PAGE)?;
        let Some(last) = rows.last().map(|row| row.key.clone()) else { return Ok(None) };
        rows.retain(|row| is_unmapped(&row.reason));
        let customers = db.customer_ids(rows.iter().map(|row| row.alias.as_str()).unique())?;
        let late = rows.iter().map(|row| EventId(row.source.clone())).collect();

        let (mut state, how) = (self.working_set(db)?, Crediting { late, ..Crediting::default() });
        let customers = customers.into_iter().map(|(_, id)| id).collect_vec();
        state.with_ledger(|ledger| ledger.credit_customers(&customers, &how))?;
        state.save()?;
        let left = db.withheld(rows.iter().map(|row| row.key.as_str()))?.len();
        Ok(Some((last, rows.len() - left)))
    }

    /// RevenueCat's ids of the subscriptions in a read whose transactions may show a payment that we have not credited.
    pub fn subscriptions_in_doubt(&self, read: &Fact) -> Result<Vec<String>> {
        let (FactKind::Read(reading), known) = (&read.kind, self.settings.read().clone()) else {
            return Ok(Vec::new());
        };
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
        let logged = [LoggedFact::decode(&Delivery::internal("READ", read, self.now()).row)?];
        self.inspect(|state| {
            // Those whom the read names may be new, or about to be merged.
            derive(state, &logged)?;
            let told = state.file_reports(&logged)?.into_iter().flatten();
            let circles = state.circles(told.filter(|part| part.day() == 0))?;
            let all = circles.iter().flat_map(|circle| state.reports_in_circle(circle));
            let mut in_doubt = Vec::new();
            for &environment in &current.environments {
                in_doubt.extend(subscriptions_in_doubt(&payments(all.clone(), environment), since));
            }
            Ok(granting.iter().filter(|it| in_doubt.contains(&&it.key())).map(|it| it.id.clone()).collect())
        })
    }
}
