//! The checks of whole wallets that `rebuild` makes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use steadycat_core::{Cause, Environment, Posting, UserId};
use steadycat_store::CustomerId;

use super::books::{Account, Books, Revision, admit};
use crate::Result;

impl Books<'_, '_> {
    /// Loads every lot and transaction of these customers, and nobody else's.
    pub fn load_whole(&mut self, ids: &[CustomerId]) -> Result<()> {
        self.load(ids.iter().copied(), Vec::new())?;
        let aliases: Vec<UserId> = ids.iter().map(|&id| self.aliases(id)).flatten_ok().try_collect()?;
        admit(&mut self.lots, self.state.db().lots_of(aliases.iter().map(UserId::as_str))?)?;
        admit(&mut self.transactions, self.state.db().transactions_of(aliases.iter().map(UserId::as_str))?)?;
        self.whole.extend(aliases);
        self.revisions.get_or_insert_default();
        Ok(())
    }

    /// Makes each balance of these currencies the sum of its lots and transactions.
    pub fn correct_sums(&mut self, currencies: &BTreeSet<&str>) -> Result<()> {
        let mut gaps: BTreeMap<(UserId, Environment, String), i64> = BTreeMap::new();
        let mut add = |account: &Account, currency: &str, amount: i64| {
            if self.whole.contains(&account.user) && currencies.contains(currency) {
                *gaps.entry((account.user.clone(), account.environment, currency.into())).or_default() += amount;
            }
        };
        for kept in self.lots.values().flatten() {
            kept.value.posted().for_each(|(currency, amount)| add(&kept.account, currency, amount));
        }
        for kept in self.transactions.values().flatten().filter(|kept| kept.value.transaction.reversed_at.is_none()) {
            kept.value.transaction.adjustments.iter().for_each(|(code, &amount)| add(&kept.account, code, amount));
        }
        for (user, purses) in &self.purses {
            for ((environment, currency), purse) in purses {
                add(&Account { user: user.clone(), environment: *environment }, currency, -purse.balance);
            }
        }
        for ((user, environment, currency), amount) in gaps.into_iter().filter(|&(_, gap)| gap != 0) {
            let account = Account { user, environment };
            // While RevenueCat kept the currency, its reads made entries of their own.
            if !self.purse_mut(&account, &currency).mirrored {
                let correction = Posting { currency, amount, cause: Cause::Correction, at: self.now };
                self.post(&account, correction, None, Some("rebuild"))?;
            }
        }
        Ok(())
    }

    pub fn balance_of(&mut self, alias: &str, environment: &str, currency: &str) -> Result<i64> {
        Ok(self.purse_mut(&Account::of(alias, environment)?, currency).balance)
    }

    /// The key of each lot whose terms have changed since [`Books::load_whole`], as it was and as it is.
    pub fn take_revisions(&mut self) -> Vec<Revision> {
        self.revisions.take().unwrap_or_default()
    }
}
