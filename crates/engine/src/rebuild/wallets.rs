//! Derives each wallet again from its payments and transactions, and compares it with the ledger.

use std::collections::BTreeMap;

use itertools::Itertools;
use steadycat_core::Environment;
use steadycat_store::{CustomerId, Db, LedgerRow};

use super::{Difference, Excess, Rebuilt, Repair};
use crate::settings::Settings;
use crate::wallet::{Books, Crediting};
use crate::working_set::WorkingSet;
use crate::{Engine, Error, Result};

const PAGE: usize = 500;

impl Engine {
    pub(super) fn check_wallets(&self, repair: Repair, report: &mut Rebuilt) -> Result<()> {
        self.in_pages_of_customers(report, |ids, report| {
            let (differences, excesses) = self.store.snapshot(|db| {
                let settings = self.settings(db)?;
                let differences = self.with_unsaved_books(db, |books| audit(books, ids, &settings))?;
                Result::<_>::Ok((differences, self.with_unsaved_books(db, |books| excesses(books, ids, &settings))?))
            })?;
            if repair != Repair::No && !differences.is_empty() {
                self.with_books(|books, settings| audit(books, ids, settings))?;
            }
            if repair == Repair::AndTakeBack && !excesses.is_empty() {
                let overpaid = excesses.iter().map(|&(id, _)| id).dedup().collect_vec();
                self.with_books(|books, settings| books.credit_customers(&overpaid, settings, &overruling()))?;
            }
            differences.into_iter().for_each(|difference| report.differ(difference));
            report.excesses.extend(excesses.into_iter().map(|(_, excess)| excess));
            Ok(())
        })
    }

    /// Credits a page of customers. Returns the last, if there was one.
    pub(crate) fn credit_customers_after(&self, after: CustomerId) -> Result<Option<CustomerId>> {
        let ids = self.store.read(|db| db.customers_after(after, PAGE))?.iter().map(|row| row.id).collect_vec();
        self.with_books(|books, settings| {
            books.state.load_accounts(ids.iter().copied())?;
            let ids = ids.iter().copied().filter(|&id| books.state.has_account(id)).collect_vec();
            books.credit_customers(&ids, settings, &Crediting::default())
        })?;
        Ok(ids.last().copied())
    }

    /// A page that has a damaged customer is tried again one by one, and that customer is reported.
    pub(super) fn in_pages_of_customers(
        &self,
        report: &mut Rebuilt,
        mut check: impl FnMut(&[CustomerId], &mut Rebuilt) -> Result<()>,
    ) -> Result<()> {
        let mut after = CustomerId(0);
        loop {
            let ids = self.store.read(|db| db.customers_after(after, PAGE))?.iter().map(|row| row.id).collect_vec();
            let Some(&last) = ids.last() else { return Ok(()) };
            after = last;
            match check(&ids, report) {
                Err(Error::DamagedState) => {}
                result => {
                    result?;
                    continue;
                }
            }
            for id in ids {
                match check(&[id], report) {
                    Err(Error::DamagedState) => report.unreadable += 1,
                    result => result?,
                }
            }
        }
    }

    fn with_unsaved_books<T>(&self, db: &mut Db, work: impl FnOnce(&mut Books<'_, '_>) -> Result<T>) -> Result<T> {
        let now = self.now();
        work(&mut Books::new(&mut WorkingSet::new(db, now), now))
    }
}

fn overruling() -> Crediting {
    Crediting { overrule_inherited: true, ..Crediting::default() }
}

/// Loads those of the customers who still exist, and posts the expiries that their timers have yet to.
fn bring_up_to_date(books: &mut Books<'_, '_>, ids: &[CustomerId]) -> Result<Vec<CustomerId>> {
    books.state.load_accounts(ids.iter().copied())?;
    let ids = ids.iter().copied().filter(|&id| books.state.has_account(id)).collect_vec();
    books.load_whole(&ids)?;
    for (&id, environment) in ids.iter().cartesian_product(Environment::ALL) {
        books.expire(id, environment)?;
    }
    Ok(ids)
}

/// Makes the wallets right, and returns what that changed.
fn audit(books: &mut Books<'_, '_>, ids: &[CustomerId], settings: &Settings) -> Result<Vec<Difference>> {
    if !settings.keeps_reports() {
        return Ok(Vec::new());
    }
    let ids = bring_up_to_date(books, ids)?;
    let entries_before = books.entries().len();
    books.credit_customers(&ids, settings, &Crediting::default())?;
    ids.iter().try_for_each(|&id| books.redraw_all(id, "rebuild"))?;
    books.correct_sums(&settings.currencies.codes())?;

    let mut differences = Vec::new();
    for ((alias, environment, currency), missing) in sums(&books.entries()[entries_before..]) {
        let balance = books.balance_of(&alias, &environment, &currency)?;
        differences.push(Difference {
            subject: format!("credits of {currency} for {alias} in {environment}"),
            stored: Some((balance - missing).to_string()),
            derived: Some(balance.to_string()),
        });
    }
    let revised = books.take_revisions().into_iter();
    differences.extend(revised.map(|revision| Difference {
        subject: format!("payment {}", revision.key),
        stored: revision.before,
        derived: revision.after,
    }));
    Ok(differences)
}

/// What each customer would lose if the rules overruled format 1's grants.
fn excesses(books: &mut Books<'_, '_>, ids: &[CustomerId], settings: &Settings) -> Result<Vec<(CustomerId, Excess)>> {
    if !settings.keeps_reports() || settings.inherited_through.0 == 0 {
        return Ok(Vec::new());
    }
    let ids = bring_up_to_date(books, ids)?;
    books.credit_customers(&ids, settings, &Crediting::default())?;
    let wallets = ids.iter().copied().cartesian_product(Environment::ALL).collect_vec();
    let before: Vec<_> = wallets.iter().map(|&(id, environment)| books.balances(id, environment)).try_collect()?;
    books.credit_customers(&ids, settings, &overruling())?;

    let mut excesses = Vec::new();
    for ((id, environment), before) in wallets.into_iter().zip(before) {
        let after = books.balances(id, environment)?;
        let customer = books.state.account(id)?.customer.identity.preferred().ok_or(Error::DamagedState)?;
        for (currency, balance) in before {
            let amount = balance - after.get(&currency).copied().unwrap_or(0);
            let excess = Excess { customer: customer.clone(), environment, currency, amount, balance };
            excesses.extend((amount > 0).then_some((id, excess)));
        }
    }
    Ok(excesses)
}

/// By alias, environment and currency, where it is not zero.
fn sums(entries: &[LedgerRow]) -> BTreeMap<(String, String, String), i64> {
    let amounts = entries.iter().map(|it| ((it.alias.clone(), it.environment.clone(), it.currency.clone()), it.amount));
    amounts.into_grouping_map().sum().into_iter().filter(|&(_, sum)| sum != 0).collect()
}
