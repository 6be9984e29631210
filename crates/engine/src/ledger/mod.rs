//! The wallets that one transaction works on, and the entries that it adds to the ledger.

mod audit;
mod catch_up;
mod credit;
mod draws;
mod entries;
mod lots;
mod mirror;
mod transactions;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use steadycat_core::{Amounts, Balance, Environment, Posting, Statement, Time, UserId, Viewpoint, Wallet};
use steadycat_store::{CustomerId, LedgerRow, Lock, PartId};

pub(crate) use self::credit::{Crediting, Occasion};
pub use self::entries::LedgerEntry;
pub(crate) use self::entries::entries;
pub(crate) use self::lots::{OPENING_PREFIX, Revision, opening_key, opening_keys};
pub(crate) use self::mirror::{BalanceRead, CURRENCY_EVENT_PREFIX, currency_event_key};
pub(crate) use self::transactions::{Made, StoredTransaction};
use crate::records::WorkingSet;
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
    /// When the clock was next due to change each changed wallet.
    due_before: HashMap<CustomerId, Option<Time>>,
    /// Kept only for `rebuild`.
    revisions: Option<Vec<Revision>>,
}

/// Where entries are posted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account {
    pub customer: CustomerId,
    pub environment: Environment,
}

impl Engine {
    /// Changes wallets in one durable commit. It is brief, so it reads through the writer's connection, whose cache is warm.
    pub(crate) fn update_ledger<T>(&self, work: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T>) -> Result<T> {
        self.database.write(Lock::State, |db| {
            let mut state = self.working_set(db)?;
            let value = state.with_ledger(work)?;
            state.save().map(|()| value)
        })
    }

    /// Whatever `work` changes is dropped.
    pub(crate) fn inspect_ledger<T>(&self, work: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T>) -> Result<T> {
        self.inspect(|state| state.with_ledger(work))
    }
}

impl<'db> WorkingSet<'db> {
    pub fn with_ledger<T>(&mut self, work: impl FnOnce(&mut Ledger<'_, 'db>) -> Result<T>) -> Result<T> {
        let (lots, opened, transactions, whole, due_before, revisions) = Default::default();
        let mut ledger = Ledger { state: self, lots, opened, transactions, whole, due_before, revisions };
        ledger.resume_transactions()?;
        let value = work(&mut ledger)?;
        ledger.save_transactions();
        ledger.set_clock_jobs()?;
        Ok(value)
    }
}

impl Ledger<'_, '_> {
    pub fn account(&mut self, user: &UserId, environment: Environment) -> Result<Account> {
        Ok(Account { customer: self.state.customer_of(user)?, environment })
    }

    /// By currency.
    pub fn balances(&mut self, account: Account) -> Result<impl Iterator<Item = (&String, &Balance)>> {
        Ok(self.wallet(account.record())?.balances_in(account.environment))
    }

    /// Reads the wallet as its owner sees it now. It must have caught up.
    pub fn read<T>(&mut self, account: Account, read: impl FnOnce(&Wallet, Viewpoint<'_>) -> T) -> Result<T> {
        let (settings, now) = (self.state.settings.clone(), self.state.now);
        let viewpoint = settings.viewpoint(account.environment, self.state.admission(account.customer)?, now);
        Ok(read(self.wallet(account.record())?, viewpoint))
    }

    pub fn statements(&mut self, account: Account) -> Result<BTreeMap<String, Statement>> {
        self.read(account, |wallet, viewpoint| wallet.statements(viewpoint, &[]))
    }

    pub fn spendable(&mut self, account: Account) -> Result<Amounts> {
        self.read(account, Wallet::spendable)
    }

    /// What the entries add up to.
    pub fn amounts(&mut self, account: Account) -> Result<Amounts> {
        Ok(self.balances(account)?.map(|(currency, balance)| (currency.clone(), balance.amount)).collect())
    }

    pub fn post(
        &mut self,
        account: Account,
        posting: Posting,
        reference: Option<&str>,
        detail: Option<&str>,
    ) -> Result<()> {
        self.state.publish_purchases(account.customer, account.environment)?;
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
        if id.day() == 0 && !self.due_before.contains_key(&id.customer()) {
            let due_at = self.wallet(id)?.next_change();
            self.due_before.insert(id.customer(), due_at);
        }
        self.state.part(id)?.wallet_mut()
    }
}

impl Account {
    fn record(self) -> PartId {
        PartId::new(self.customer, 0)
    }
}
