//! Loads what is needed to derive again which allowances a customer's spends drew on.

use itertools::Itertools;
use steadycat_core::{Allowances, Cause, Environment, Lot, Time, Transaction, UserId, carry_over, redraw};
use steadycat_store::CustomerId;

use super::books::{Account, Books, Kept, admit};
use crate::Result;

impl Books<'_, '_> {
    /// Lets `work` change the draws on those of these lots that are the aliases'. They must be loaded.
    pub(super) fn with_allowances(
        &mut self,
        aliases: &[UserId],
        keys: &[String],
        work: impl FnOnce(&mut Allowances<'_>),
    ) {
        let mut taken = keys.iter().filter_map(|key| Some((key, self.lots.get_mut(key)?.take()?))).collect_vec();
        let mut allowances = Allowances::default();
        for (key, kept) in &mut taken {
            if aliases.contains(&kept.account.user) {
                kept.unsaved = true;
                allowances.own.insert(key, &mut kept.value);
            } else {
                allowances.others.insert(key, &kept.value);
            }
        }
        work(&mut allowances);
        self.lots.extend(taken.into_iter().map(|(key, kept)| (key.clone(), Some(kept))));
    }

    /// Derives the customer's draws again from `since`, after the lots `revised` have changed. Returns those to settle.
    pub(super) fn redraw(
        &mut self,
        id: CustomerId,
        environment: Environment,
        since: Time,
        revised: &[String],
    ) -> Result<Vec<String>> {
        let aliases = self.aliases(id)?;
        let theirs = |account: &Account| account.environment == environment && aliases.contains(&account.user);
        let mut keys =
            revised.iter().filter(|key| self.lot(key).is_some_and(|it| theirs(&it.account))).cloned().collect_vec();
        if self.purses_of(id, environment)?.iter().all(|(_, purse)| purse.last_transaction_at < Some(since)) {
            keys.retain(|key| self.lot(key).is_some_and(|kept| kept.value.predecessors().next().is_some()));
            let keys = self.with_predecessors(keys)?;
            self.with_allowances(&aliases, &keys, carry_over);
            return Ok(keys);
        }
        keys.extend(self.allowances_ending_after(&aliases, environment, since)?);
        // A merge asks for all of time, which is only worth reading if there is an allowance in it.
        if keys.is_empty() && since == Time::EPOCH {
            return Ok(keys);
        }
        let keys = self.with_predecessors(keys)?;
        for alias in aliases.iter().filter(|alias| !self.whole.contains(*alias)) {
            admit(&mut self.transactions, self.state.db().transactions_since(alias.as_str(), since.millis())?)?;
        }
        let mut transactions = std::mem::take(&mut self.transactions);
        let affected = transactions.iter_mut().filter_map(|(key, kept)| Some((key, kept.as_mut()?)));
        let affected = affected.filter(|(_, kept)| theirs(&kept.account) && kept.value.last_at() >= since);
        let mut affected =
            affected.sorted_by_key(|(key, kept)| (kept.value.transaction.at, *key)).map(|(_, kept)| kept).collect_vec();
        affected.iter_mut().for_each(|kept| kept.unsaved = true);
        let mut affected = affected.into_iter().map(|kept| &mut kept.value.transaction).collect_vec();
        self.with_allowances(&aliases, &keys, |allowances| redraw(allowances, &mut affected, since));
        self.transactions = transactions;
        Ok(keys)
    }

    /// The same, and posts what that changes.
    pub(super) fn redraw_and_settle(
        &mut self,
        id: CustomerId,
        environment: Environment,
        since: Time,
        revised: &[String],
        detail: Option<&str>,
    ) -> Result<()> {
        let keys = self.redraw(id, environment, since, revised)?;
        keys.iter().try_for_each(|key| self.settle(key, Cause::Purchase, detail))
    }

    /// Derives all of the customer's draws again.
    pub(crate) fn redraw_all(&mut self, id: CustomerId, detail: &str) -> Result<()> {
        let mut environments = Environment::ALL.into_iter();
        environments.try_for_each(|environment| self.redraw_and_settle(id, environment, Time::EPOCH, &[], Some(detail)))
    }

    /// If the lot replaced a plan of an earlier holder, takes off it what that holder is now known to have spent.
    pub(super) fn follow_earlier_holder(&mut self, key: &str, detail: Option<&str>) -> Result<()> {
        let Some(Kept { account, value, .. }) = self.lot(key) else { return Ok(()) };
        let (Account { user, environment }, span) = (account.clone(), value.allowance_span());
        let earlier = value.predecessors().filter_map(|key| Some(self.lot(key)?.account.user.clone())).collect_vec();
        let id = self.state.customer_of(&user)?;
        let aliases = self.aliases(id)?;
        let Some((since, _)) = span.filter(|_| earlier.iter().any(|holder| !aliases.contains(holder))) else {
            return Ok(());
        };
        self.redraw_and_settle(id, environment, since, &[key.to_owned()], detail)
    }

    /// Puts a transaction's draws back. A plan that has since replaced one of those allowances gains them.
    pub(super) fn give_back(
        &mut self,
        id: CustomerId,
        environment: Environment,
        transaction: &Transaction,
        key: &str,
    ) -> Result<()> {
        let mut keys = transaction.drawn_lots().map(String::from).collect_vec();
        if keys.is_empty() {
            return Ok(());
        }
        self.load([], keys.clone())?;
        let aliases = self.aliases(id)?;
        keys.extend(self.allowances_ending_after(&aliases, environment, transaction.at)?);
        let keys = self.with_predecessors(keys)?;
        self.with_allowances(&aliases, &keys, |allowances| {
            transaction.give_back(allowances);
            carry_over(allowances);
        });
        keys.iter().try_for_each(|lot| self.settle(lot, Cause::Purchase, Some(key)))
    }

    fn allowances_ending_after(
        &mut self,
        aliases: &[UserId],
        environment: Environment,
        time: Time,
    ) -> Result<Vec<String>> {
        for alias in aliases.iter().filter(|alias| !self.whole.contains(*alias)) {
            admit(&mut self.lots, self.state.db().allowances_ending_after(alias.as_str(), time.millis())?)?;
        }
        let is_running = |Kept { account, value, .. }: &Kept<Lot>| {
            account.environment == environment
                && aliases.contains(&account.user)
                && value.allowance_span().is_some_and(|(_, end)| end > time)
        };
        Ok(self
            .lots
            .iter()
            .filter(|(_, kept)| kept.as_ref().is_some_and(is_running))
            .map(|(key, _)| key.clone())
            .collect())
    }

    /// Sorted, and loaded.
    fn with_predecessors(&mut self, mut keys: Vec<String>) -> Result<Vec<String>> {
        let lots = keys.iter().filter_map(|key| self.lot(key));
        let predecessors = lots.flat_map(|kept| kept.value.predecessors()).map(String::from).collect_vec();
        if !predecessors.is_empty() {
            self.load([], predecessors.clone())?;
        }
        keys.extend(predecessors);
        Ok(keys.into_iter().sorted().dedup().collect())
    }
}
