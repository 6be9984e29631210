//! Loads what is needed to derive again which allowances a customer's spends drew on.

use itertools::Itertools;
use steadycat_core::{Allowances, Cause, Environment, Lot, Time, Transaction, carry_over, redraw};
use steadycat_store::CustomerId;

use super::{Account, Ledger};
use crate::Result;

impl Ledger<'_, '_> {
    /// Lets `work` change the draws on those of these lots that are the account's. `keys` must be sorted.
    pub fn with_allowances(
        &mut self,
        account: Account,
        keys: &[String],
        work: impl FnOnce(&mut Allowances<'_>),
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let anothers =
            keys.iter().filter_map(|key| self.lot(key).filter(|it| it.0 != account).map(|it| (key, it.1.clone())));
        let anothers: Vec<(&String, Lot)> = anothers.collect();
        let lots = self.wallet_mut(account.record())?.lots.iter_mut();
        let own = lots.filter(|(key, _)| keys.binary_search(key).is_ok()).map(|(key, (_, lot))| (key.as_str(), lot));
        let others = anothers.iter().map(|(key, lot)| (key.as_str(), lot));
        work(&mut Allowances { own: own.collect(), others: others.collect() });
        Ok(())
    }

    /// Derives the account's draws again from `since`, after the lots `revised` have changed. Returns those to settle.
    pub(super) fn redraw(&mut self, account: Account, since: Time, revised: &[String]) -> Result<Vec<String>> {
        let mut keys =
            revised.iter().filter(|key| self.lot(key).is_some_and(|it| it.0 == account)).cloned().collect_vec();
        if self.balances(account)?.all(|(_, balance)| balance.last_transaction_at < Some(since)) {
            keys.retain(|key| self.lot(key).is_some_and(|(_, lot)| lot.predecessors().next().is_some()));
            let keys = self.with_predecessors(keys);
            return self.with_allowances(account, &keys, carry_over).map(|()| keys);
        }
        keys.extend(self.allowances_ending_after(account, since)?);
        // A merge asks for all of time, which is only worth reading if there is an allowance in it.
        if keys.is_empty() && since == Time::EPOCH {
            return Ok(keys);
        }
        let keys = self.with_predecessors(keys);
        if !self.whole.contains(&account.customer) {
            for id in self.state.stored_ids(account.customer) {
                let rows = self.state.db.transactions_since(id, since.millis())?;
                self.admit_transactions(rows)?;
            }
        }
        let mut transactions = std::mem::take(&mut self.transactions);
        let affected = transactions.iter_mut().filter_map(|(key, stored)| Some((key, stored.as_mut()?)));
        let affected = affected.filter(|(_, stored)| stored.account == account && stored.made.last_at() >= since);
        let mut affected = (affected.sorted_by_key(|(key, stored)| (stored.made.transaction.at, *key)))
            .update(|(_, stored)| stored.unsaved = true)
            .map(|(_, stored)| &mut stored.made.transaction)
            .collect_vec();
        self.with_allowances(account, &keys, |allowances| redraw(allowances, &mut affected, since))?;
        self.transactions = transactions;
        Ok(keys)
    }

    /// Derives all of the customer's draws again, and posts what that changes.
    pub fn redraw_all(&mut self, customer: CustomerId, detail: &str) -> Result<()> {
        let mut accounts = Environment::ALL.into_iter().map(|environment| Account { customer, environment });
        accounts.try_for_each(|account| self.redraw_and_settle(account, Time::EPOCH, &[], Some(detail)))
    }

    /// If the lot replaced a plan of an earlier holder, takes off it what that holder is now known to have spent.
    pub(super) fn follow_earlier_holder(&mut self, key: &str, detail: Option<&str>) -> Result<()> {
        let Some((account, lot)) = self.lot(key) else { return Ok(()) };
        let follows_another = lot.predecessors().any(|key| self.lot(key).is_some_and(|(owner, _)| owner != account));
        match lot.allowance_span().filter(|_| follows_another) {
            Some((since, _)) => self.redraw_and_settle(account, since, &[key.to_owned()], detail),
            None => Ok(()),
        }
    }

    /// Puts a transaction's draws back. A plan that has since replaced one of those allowances gains them.
    pub fn give_back(&mut self, account: Account, transaction: &Transaction, key: &str) -> Result<()> {
        let mut keys = transaction.drawn_lots().map(String::from).collect_vec();
        if keys.is_empty() {
            return Ok(());
        }
        keys.extend(self.allowances_ending_after(account, transaction.at)?);
        let keys = self.with_predecessors(keys);
        self.with_allowances(account, &keys, |allowances| {
            transaction.give_back(allowances);
            carry_over(allowances);
        })?;
        keys.iter().try_for_each(|lot| self.settle(lot, Cause::Purchase, Some(key)))
    }

    fn redraw_and_settle(
        &mut self,
        account: Account,
        since: Time,
        revised: &[String],
        detail: Option<&str>,
    ) -> Result<()> {
        let keys = self.redraw(account, since, revised)?;
        keys.iter().try_for_each(|key| self.settle(key, Cause::Purchase, detail))
    }

    fn allowances_ending_after(&mut self, account: Account, time: Time) -> Result<Vec<String>> {
        let running = self.wallet(account.record())?.lots.iter().filter(|(_, (environment, lot))| {
            *environment == account.environment && lot.allowance_span().is_some_and(|(_, end)| end > time)
        });
        Ok(running.map(|(key, _)| key.clone()).collect())
    }

    /// Sorted.
    fn with_predecessors(&self, keys: Vec<String>) -> Vec<String> {
        let lots = keys.iter().filter_map(|key| self.lot(key));
        let predecessors = lots.flat_map(|(_, lot)| lot.predecessors()).map(String::from).collect_vec();
        keys.into_iter().chain(predecessors).sorted().dedup().collect()
    }
}
