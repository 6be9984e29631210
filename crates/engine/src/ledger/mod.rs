//! The wallets that one transaction works on, and the entries that it adds to the ledger.

mod audit;
mod credit;
mod draws;
mod entries;
mod lots;
mod mirror;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Balance, Environment, Posting, Time, Transaction, UserId};
use steadycat_store::{CustomerId, LedgerRow, PartId, TransactionRow};

pub(crate) use self::credit::Crediting;
pub use self::entries::LedgerEntry;
pub(crate) use self::entries::entries;
pub(crate) use self::lots::{OPENING_PREFIX, Revision, opening_key};
pub(crate) use self::mirror::{BalanceRead, CURRENCY_EVENT_PREFIX, currency_event_key};
use crate::records::{Importance, Wallet, WorkingSet, is_new};
use crate::storage::json;
use crate::{Engine, Error, Result};

pub(crate) struct Ledger<'a, 'db> {
    pub state: &'a mut WorkingSet<'db>,
    /// Where the lots are, of the parts that are in `opened`.
    lots: HashMap<String, PartId>,
    opened: HashSet<PartId>,
    /// `None` marks what was looked for and is not stored.
    transactions: HashMap<String, Option<StoredTransaction>>,
    /// The customers whose transactions are all in memory.
    whole: HashSet<CustomerId>,
    /// Kept only for `rebuild`.
    revisions: Option<Vec<Revision>>,
}

/// Where entries are posted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account {
    pub customer: CustomerId,
    pub environment: Environment,
}

pub(crate) struct StoredTransaction {
    pub account: Account,
    pub made: Made,
    unsaved: bool,
}

/// A transaction, with the answer that a repeat of its request gets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Made {
    pub transaction: Transaction,
    pub balances: BTreeMap<String, i64>,
    /// Whether RevenueCat made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
    /// Of its idempotency key alone. Format 1 did not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_hash: Option<i64>,
}

impl Engine {
    /// Changes wallets in one durable commit. `work` may run twice.
    pub(crate) fn update_ledger<T>(&self, mut work: impl FnMut(&mut Ledger<'_, '_>) -> Result<T>) -> Result<T> {
        self.update(|state| state.with_ledger(&mut work))
    }

    /// Whatever `work` changes is dropped.
    pub(crate) fn inspect_ledger<T>(&self, work: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T>) -> Result<T> {
        self.inspect(|state| state.with_ledger(work))
    }
}

impl<'db> WorkingSet<'db> {
    pub fn with_ledger<T>(&mut self, work: impl FnOnce(&mut Ledger<'_, 'db>) -> Result<T>) -> Result<T> {
        let (lots, opened, transactions, whole, revisions) = Default::default();
        let mut ledger = Ledger { state: self, lots, opened, transactions, whole, revisions };
        let value = work(&mut ledger)?;
        let unsaved = ledger.transactions.into_iter().filter_map(|(key, it)| Some((key, it.filter(|it| it.unsaved)?)));
        let rows = unsaved.map(|(key, StoredTransaction { account, made, .. })| TransactionRow {
            key,
            customer: account.customer,
            environment: account.environment.to_string(),
            last_at: made.last_at().millis(),
            state: json::encode(&made),
        });
        self.writes.transactions.extend(rows.sorted_unstable_by(|a, b| a.key.cmp(&b.key)));
        Ok(value)
    }
}

impl Ledger<'_, '_> {
    pub fn account(&mut self, user: &UserId, environment: Environment) -> Result<Account> {
        Ok(Account { customer: self.state.customer_of(user)?, environment })
    }

    /// By currency.
    pub fn balances(&mut self, account: Account) -> Result<impl Iterator<Item = (&String, &Balance)>> {
        Ok(self.wallet(account.record())?.balances.get(&account.environment).into_iter().flatten())
    }

    pub fn amounts(&mut self, account: Account) -> Result<BTreeMap<String, i64>> {
        Ok(self.balances(account)?.map(|(currency, balance)| (currency.clone(), balance.amount)).collect())
    }

    pub fn post(
        &mut self,
        account: Account,
        posting: Posting,
        reference: Option<&str>,
        detail: Option<&str>,
    ) -> Result<()> {
        self.state.publish(account.customer, account.environment, Importance::Major)?;
        let balance = self.balance_mut(account, &posting.currency)?;
        balance.amount = balance.amount.checked_add(posting.amount).ok_or(Error::DamagedState)?;
        self.state.writes.ledger.push(LedgerRow {
            id: 0,
            customer: account.customer,
            environment: account.environment.to_string(),
            currency: posting.currency,
            amount: posting.amount,
            cause: posting.cause.to_string(),
            reference: reference.map(Into::into),
            detail: detail.map(Into::into),
            at: posting.at.millis(),
            recorded_at: self.state.now.millis(),
        });
        Ok(())
    }

    /// The entries that this transaction adds.
    pub fn new_entries(&self) -> &[LedgerRow] {
        &self.state.writes.ledger
    }

    pub fn load_transactions(&mut self, mut keys: Vec<String>) -> Result<()> {
        keys.retain(|key| is_new(&mut self.transactions, key));
        let rows = self.state.db.transactions(keys.iter().map(String::as_str))?;
        self.admit_transactions(rows)
    }

    /// It must have been loaded.
    pub fn transaction(&self, key: &str) -> Option<&StoredTransaction> {
        self.transactions.get(key)?.as_ref()
    }

    pub fn keep_transaction(&mut self, key: &str, account: Account, made: Made) -> Result<()> {
        for currency in made.transaction.adjustments.keys() {
            self.balance_mut(account, currency)?.last_transaction_at = Some(made.last_at());
        }
        self.transactions.insert(key.to_owned(), Some(StoredTransaction { account, made, unsaved: true }));
        Ok(())
    }

    /// What is already in memory is newer than its row, and stays.
    fn admit_transactions(&mut self, rows: Vec<TransactionRow>) -> Result<()> {
        for row in rows {
            let account =
                Account { customer: self.state.survivor_of(row.customer), environment: json::parse(&row.environment)? };
            let stored = StoredTransaction { account, made: json::decode(&row.state)?, unsaved: false };
            self.transactions.entry(row.key).or_default().get_or_insert(stored);
        }
        Ok(())
    }

    fn balance_mut(&mut self, account: Account, currency: &str) -> Result<&mut Balance> {
        let balances = self.wallet_mut(account.record())?.balances.entry(account.environment).or_default();
        Ok(balances.entry(currency.to_owned()).or_default())
    }

    fn wallet(&mut self, id: PartId) -> Result<&Wallet> {
        let wallet = self.state.part(id)?.wallet()?;
        if self.opened.insert(id) {
            self.lots.extend(wallet.lots.keys().map(|key| (key.clone(), id)));
        }
        Ok(wallet)
    }

    fn wallet_mut(&mut self, id: PartId) -> Result<&mut Wallet> {
        self.wallet(id)?;
        self.state.part(id)?.wallet_mut()
    }
}

impl Account {
    fn record(self) -> PartId {
        PartId::new(self.customer, 0)
    }
}

impl Made {
    pub fn last_at(&self) -> Time {
        self.transaction.reversed_at.unwrap_or(self.transaction.at)
    }
}
