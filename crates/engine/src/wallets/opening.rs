//! Balances brought over from another system.

use itertools::Itertools;
use steadycat_core::{Cause, Credit, Environment, UserId};
use steadycat_store::{Lock, PartId};

use crate::ledger::{Crediting, Ledger, opening_key};
use crate::records::WorkingSet;
use crate::storage::erasures::erasures;
use crate::{Result, Wallets};

const PAGE: usize = 5000;

#[derive(Debug, Clone, PartialEq)]
pub struct OpeningBalance {
    pub user: UserId,
    pub environment: Environment,
    pub currency: String,
    pub amount: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Opened {
    /// The rest were loaded before, or are of erased customers.
    Loaded { new: usize },
    /// Nothing was loaded: the balance at each of these places was loaded before, with this other amount.
    Conflicts(Vec<(usize, i64)>),
}

impl OpeningBalance {
    fn key(&self) -> String {
        opening_key(&self.user, self.environment)
    }
}

impl Wallets<'_> {
    /// Loads all in one commit, or none. Each id has one opening balance of a currency, so it is safe to run again.
    pub fn open_balances(&self, balances: &[OpeningBalance]) -> Result<Opened> {
        let mut conflicts = Vec::new();
        for (page, first) in balances.chunks(PAGE).zip((0..).step_by(PAGE)) {
            let loaded = self.inspect(|state| loaded_amounts(state, page))?;
            let differing = (first..).zip(page).zip(loaded).filter(|&((_, new), old)| old != 0 && old != new.amount);
            conflicts.extend(differing.map(|((index, _), old)| (index, old)));
        }
        if !conflicts.is_empty() {
            return Ok(Opened::Conflicts(conflicts));
        }
        // An erased id's opening balance is kept under a pseudonym, where it would not be recognised.
        let mut due = Vec::new();
        for page in balances.chunks(PAGE) {
            let erased = self.database.read(|db| erasures(db, page.iter().map(|balance| &balance.user)))?;
            let known = self.database.read(|db| db.customer_ids(page.iter().map(|it| it.user.as_str()).unique()))?;
            let known: foldhash::HashSet<_> = known.iter().map(|(alias, _)| alias.as_str()).collect();
            // A balance of zero also says that a customer's earlier purchases are accounted for.
            let matters = |balance: &&OpeningBalance| balance.amount != 0 || known.contains(balance.user.as_str());
            due.extend(page.iter().filter(matters).filter(|balance| !erased.contains_key(&balance.user)));
        }
        self.introduce(due.iter().map(|balance| &balance.user))?;
        self.database.write(Lock::State, |db| {
            let mut new = 0;
            for page in due.chunks(PAGE) {
                let mut state = self.working_set(db)?;
                state.load_users(page.iter().map(|balance| &balance.user))?;
                new += state.with_ledger(|ledger| load(ledger, page))?;
                state.save()?;
            }
            Ok(Opened::Loaded { new })
        })
    }
}

/// Returns how many were new.
fn load(ledger: &mut Ledger<'_, '_>, balances: &[&OpeningBalance]) -> Result<usize> {
    let (mut customers, mut new) = (Vec::new(), 0);
    for balance in balances {
        let (key, account) = (balance.key(), ledger.account(&balance.user, balance.environment)?);
        let credit = Credit::new(balance.amount, ledger.state.now, None);
        let is_new = ledger.lot_mut(&key, account, 0)?.grant(&balance.currency, credit);
        new += usize::from(is_new && balance.amount != 0);
        ledger.settle(&key, Cause::OpeningBalance, None)?;
        customers.push(account.customer);
    }
    // A webhook for an earlier purchase may have come in since the currency was set up.
    ledger.credit_customers(&customers, &Crediting::default()).map(|()| new)
}

/// What was loaded before in the place of each, or zero.
fn loaded_amounts(state: &mut WorkingSet<'_>, balances: &[OpeningBalance]) -> Result<Vec<i64>> {
    state.load_users(balances.iter().map(|balance| &balance.user))?;
    let loaded = |balance: &OpeningBalance| {
        let Some(id) = state.find(&balance.user)? else { return Ok(0) };
        let lot = state.part(PartId::new(id, 0))?.wallet()?.lots.get(&balance.key());
        Ok(lot.and_then(|(_, lot)| lot.granted(&balance.currency)).map_or(0, |(amount, _)| amount))
    };
    balances.iter().map(loaded).collect()
}
