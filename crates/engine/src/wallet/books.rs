//! The wallets that one transaction works on: loaded in bulk, changed in memory, saved in bulk.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Cause, Environment, Lot, Posting, Time, Transaction, UserId};
use steadycat_store::{BalanceRow, CustomerId, LedgerRow, WalletRow};

use super::purse::Purse;
use super::withheld::WithheldChanges;
use crate::feed::Weight;
use crate::working_set::{WorkingSet, is_new};
use crate::{Error, Result, json};

pub(crate) struct Books<'a, 'db> {
    pub state: &'a mut WorkingSet<'db>,
    pub now: Time,
    pub(super) purses: HashMap<UserId, BTreeMap<(Environment, String), Purse>>,
    /// `None` marks what was looked for and is not stored.
    pub(super) lots: HashMap<String, Option<Kept<Lot>>>,
    pub(super) transactions: HashMap<String, Option<Kept<Made>>>,
    /// The aliases whose lots and transactions are all in memory.
    pub(super) whole: HashSet<UserId>,
    pub(super) withheld: Vec<WithheldChanges>,
    /// Kept only for `rebuild`.
    pub(super) revisions: Option<Vec<Revision>>,
    entries: Vec<LedgerRow>,
}

/// How the lot under `key` was, and how it is now.
pub(crate) struct Revision {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A lot or a transaction, and whose it is.
pub(super) struct Kept<T> {
    pub account: Account,
    pub value: T,
    pub unsaved: bool,
}

/// Where entries are posted. A customer's wallet is the sum over their aliases.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Account {
    pub user: UserId,
    pub environment: Environment,
}

/// A transaction, with the answer that a repeat of its request gets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Made {
    pub transaction: Transaction,
    pub balances: BTreeMap<String, i64>,
    /// Whether RevenueCat made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
}

impl<'a, 'db> Books<'a, 'db> {
    pub fn new(state: &'a mut WorkingSet<'db>, now: Time) -> Self {
        let (purses, lots, transactions, whole, withheld, revisions, entries) = Default::default();
        Self { state, now, purses, lots, transactions, whole, withheld, revisions, entries }
    }

    /// Those that are not yet in the ledger.
    pub fn entries(&self) -> &[LedgerRow] {
        &self.entries
    }

    pub(super) fn aliases(&mut self, id: CustomerId) -> Result<Vec<UserId>> {
        Ok(self.state.account(id)?.customer.identity.aliases().iter().cloned().collect())
    }

    /// Loads these customers' purses and open allowances, and the lots with these keys.
    pub fn load(&mut self, customers: impl IntoIterator<Item = CustomerId>, mut lots: Vec<String>) -> Result<()> {
        let mut wanted = Vec::new();
        for id in customers {
            wanted.extend(self.aliases(id)?.into_iter().filter(|alias| is_new(&mut self.purses, alias)));
        }
        for row in self.state.db().balances(wanted.iter().map(UserId::as_str))? {
            let (purse, account) = (Purse::of(&row)?, Account::of(&row.alias, &row.environment)?);
            lots.extend(purse.open.keys().cloned());
            self.purses.entry(account.user).or_default().insert((account.environment, row.currency), purse);
        }
        lots.retain(|key| is_new(&mut self.lots, key));
        let rows = self.state.db().lots(lots.iter().map(String::as_str))?;
        admit(&mut self.lots, rows)
    }

    pub(super) fn load_transactions(&mut self, mut keys: Vec<String>) -> Result<()> {
        keys.retain(|key| is_new(&mut self.transactions, key));
        let rows = self.state.db().transactions(keys.iter().map(String::as_str))?;
        admit(&mut self.transactions, rows)
    }

    pub(super) fn lot(&self, key: &str) -> Option<&Kept<Lot>> {
        self.lots.get(key)?.as_ref()
    }

    /// A lot that is new here belongs to `account`. Its key must have been loaded.
    pub(super) fn lot_mut(&mut self, key: &str, account: &Account) -> &mut Kept<Lot> {
        let slot = self.lots.entry(key.to_owned()).or_default();
        let kept = slot.get_or_insert_with(|| Kept { account: account.clone(), value: Lot::default(), unsaved: true });
        kept.unsaved = true;
        kept
    }

    pub(super) fn transaction(&self, key: &str) -> Option<&Kept<Made>> {
        self.transactions.get(key)?.as_ref()
    }

    pub(super) fn keep_transaction(&mut self, key: &str, account: Account, value: Made) {
        for currency in value.transaction.adjustments.keys() {
            self.purse_mut(&account, currency).last_transaction_at = Some(value.last_at());
        }
        self.transactions.insert(key.to_owned(), Some(Kept { account, value, unsaved: true }));
    }

    /// The purses of all a customer's aliases, by currency.
    pub(super) fn purses_of(&mut self, id: CustomerId, environment: Environment) -> Result<Vec<(&str, &Purse)>> {
        self.load([id], Vec::new())?;
        let aliases = self.state.account(id)?.customer.identity.aliases();
        let purses = aliases.iter().flat_map(|alias| &self.purses[alias]).filter(|((of, _), _)| *of == environment);
        Ok(purses.map(|((_, currency), purse)| (currency.as_str(), purse)).collect())
    }

    /// The account's customer must have been loaded.
    pub(super) fn purse_mut(&mut self, account: &Account, currency: &str) -> &mut Purse {
        let purses = self.purses.entry(account.user.clone()).or_default();
        let purse = purses.entry((account.environment, currency.to_owned())).or_default();
        purse.unsaved = true;
        purse
    }

    pub fn balances(&mut self, id: CustomerId, environment: Environment) -> Result<BTreeMap<String, i64>> {
        let mut balances = BTreeMap::new();
        for (currency, purse) in self.purses_of(id, environment)? {
            *balances.entry(currency.to_owned()).or_default() += purse.balance;
        }
        Ok(balances)
    }

    pub(super) fn post(
        &mut self,
        account: &Account,
        posting: Posting,
        reference: Option<&str>,
        detail: Option<&str>,
    ) -> Result<()> {
        let owner = self.state.customer_of(&account.user)?;
        self.load([owner], Vec::new())?;
        self.state.publish(owner, account.environment, Weight::Major);
        let purse = self.purse_mut(account, &posting.currency);
        purse.balance = purse.balance.checked_add(posting.amount).ok_or(Error::DamagedState)?;
        self.entries.push(LedgerRow {
            id: 0,
            alias: account.user.to_string(),
            environment: account.environment.to_string(),
            currency: posting.currency,
            amount: posting.amount,
            cause: posting.cause.to_string(),
            reference: reference.map(Into::into),
            detail: detail.map(Into::into),
            at: posting.at.millis(),
            recorded_at: self.now.millis(),
        });
        Ok(())
    }

    /// Brings the ledger up to date with a lot.
    pub(super) fn settle(&mut self, key: &str, cause: Cause, detail: Option<&str>) -> Result<()> {
        let Some(Some(kept)) = self.lots.get_mut(key) else { return Ok(()) };
        let was_open = kept.value.coming_expiries().map(|(currency, _)| currency.to_owned()).collect_vec();
        let (postings, account) = (kept.value.settle(cause, self.now), kept.account.clone());
        let still_open = kept.value.coming_expiries().map(|(currency, end)| (currency.to_owned(), end)).collect_vec();
        kept.unsaved |= !postings.is_empty() || was_open.len() != still_open.len();

        let owner = self.state.customer_of(&account.user)?;
        self.load([owner], Vec::new())?;
        for currency in was_open {
            let open = &mut self.purse_mut(&account, &currency).open;
            match still_open.iter().find(|(code, _)| *code == currency) {
                Some(&(_, end)) if open.insert(key.to_owned(), end).is_none() => self.state.wake_at(owner, end),
                Some(_) => {}
                None => drop(open.remove(key)),
            }
        }
        postings.into_iter().try_for_each(|posting| self.post(&account, posting, Some(key), detail))
    }

    /// Makes a lot `account`'s, and grant what `right` does. It must then be settled.
    pub(super) fn revise(&mut self, key: &str, account: Account, right: Lot, detail: Option<&str>) -> Result<()> {
        let (now, is_watched) = (self.now, self.revisions.is_some());
        let kept = self.lot_mut(key, &account);
        let before = Some(&kept.value).filter(|lot| is_watched && !lot.is_blank()).map(json::encode);
        let was_open = kept.value.coming_expiries().map(|(currency, _)| currency.to_owned()).collect_vec();
        let earlier = std::mem::replace(&mut kept.account, account);
        let mut undone = if earlier == kept.account { Vec::new() } else { kept.value.revise(Lot::default(), now) };
        undone.extend(kept.value.revise(right, now));
        let after = Some(&kept.value).filter(|lot| is_watched && !lot.is_blank()).map(json::encode);
        if let Some(revisions) = &mut self.revisions {
            revisions.push(Revision { key: key.into(), before, after });
        }

        let owner = self.state.customer_of(&earlier.user)?;
        self.load([owner], Vec::new())?;
        was_open.iter().for_each(|currency| _ = self.purse_mut(&earlier, currency).open.remove(key));
        undone.into_iter().try_for_each(|posting| self.post(&earlier, posting, Some(key), detail))
    }

    /// Posts the expiry of each allowance that has ended. Returns when the next one does.
    pub fn expire(&mut self, id: CustomerId, environment: Environment) -> Result<Option<Time>> {
        let now = self.now;
        let (ended, running): (Vec<_>, Vec<_>) =
            self.open_allowances(id, environment)?.into_iter().partition(|&(_, end)| end <= now);
        ended.iter().try_for_each(|(key, _)| self.settle(key, Cause::Purchase, None))?;
        Ok(running.into_iter().map(|(_, end)| end).min())
    }

    pub(super) fn open_allowances(
        &mut self,
        id: CustomerId,
        environment: Environment,
    ) -> Result<BTreeMap<String, Time>> {
        Ok(self.purses_of(id, environment)?.into_iter().flat_map(|(_, purse)| purse.open.clone()).collect())
    }

    /// Appends the entries so far, so that a query of the ledger sees them.
    pub(super) fn flush_entries(&mut self) -> Result<()> {
        if !self.entries.is_empty() {
            let db = self.state.db();
            (db.last_ledger_id()? + 1..).zip(&mut self.entries).for_each(|(id, entry)| entry.id = id);
            db.append_ledger(&std::mem::take(&mut self.entries))?;
        }
        Ok(())
    }

    pub fn save(mut self) -> Result<()> {
        let purses =
            self.purses.iter().flat_map(|(user, purses)| purses.iter().map(move |(key, purse)| (user, key, purse)));
        let purses = purses.filter(|(.., purse)| purse.unsaved).sorted_by_key(|&(user, key, _)| (user, key));
        let balances = purses.map(|(user, (environment, currency), purse)| BalanceRow {
            alias: user.to_string(),
            environment: environment.to_string(),
            currency: currency.clone(),
            balance: purse.balance,
            state: json::encode(purse),
        });
        let balances = balances.collect_vec();
        let lots = unsaved(&self.lots, |lot| lot.allowance_span().map(|(_, end)| end));
        let transactions = unsaved(&self.transactions, |made| Some(made.last_at()));
        self.flush_entries()?;
        let db = self.state.db();
        db.save_balances(&balances)?;
        db.save_lots(&lots)?;
        db.save_transactions(&transactions)?;
        self.withheld.into_iter().try_for_each(|changes| changes.save(db))
    }
}

impl Account {
    pub fn of(alias: &str, environment: &str) -> Result<Self> {
        let account =
            UserId::new(alias).zip(environment.parse().ok()).map(|(user, environment)| Self { user, environment });
        account.ok_or(Error::DamagedState)
    }
}

impl Made {
    pub fn last_at(&self) -> Time {
        self.transaction.reversed_at.unwrap_or(self.transaction.at)
    }
}

/// What is already in memory is newer than its row, and stays.
pub(super) fn admit<T: serde::de::DeserializeOwned>(
    kept: &mut HashMap<String, Option<Kept<T>>>,
    rows: Vec<WalletRow>,
) -> Result<()> {
    for row in rows {
        let stored = Kept {
            account: Account::of(&row.alias, &row.environment)?,
            value: json::state(&row.state)?,
            unsaved: false,
        };
        kept.entry(row.key).or_default().get_or_insert(stored);
    }
    Ok(())
}

fn unsaved<T: Serialize>(kept: &HashMap<String, Option<Kept<T>>>, time: impl Fn(&T) -> Option<Time>) -> Vec<WalletRow> {
    let unsaved = kept.iter().filter_map(|(key, kept)| Some((key, kept.as_ref().filter(|kept| kept.unsaved)?)));
    let row = |(key, Kept { account, value, .. }): (&String, &Kept<T>)| WalletRow {
        key: key.clone(),
        alias: account.user.to_string(),
        environment: account.environment.to_string(),
        time: time(value).map(Time::millis),
        state: json::encode(value),
    };
    unsaved.sorted_by_key(|&(key, _)| key).map(row).collect()
}
