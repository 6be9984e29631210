//! Balances brought over from another system.

use itertools::Itertools;
use steadycat_core::{Cause, Credit, Environment, Lot, UserId};
use steadycat_store::{Db, Lock};

use super::books::{Account, Books};
use super::credit::Crediting;
use crate::erasure::erasures;
use crate::working_set::WorkingSet;
use crate::{Engine, Result, json};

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

pub(super) fn opening_key(user: &UserId, environment: Environment) -> String {
    format!("opening/{environment}/{user}")
}

impl Engine {
    /// Loads all in one commit, or none. Each id has one opening balance of a currency, so it is safe to run again.
    pub fn open_balances(&self, balances: &[OpeningBalance]) -> Result<Opened> {
        let conflicts = self.store.snapshot(|db| conflicts(db, balances))?;
        if !conflicts.is_empty() {
            return Ok(Opened::Conflicts(conflicts));
        }
        // An erased id's opening balance is kept under a pseudonym, where it would not be recognised.
        let mut due = Vec::new();
        for page in balances.chunks(PAGE) {
            let erased = self.store.read(|db| erasures(db, page.iter().map(|balance| &balance.user)))?;
            let known = self.store.read(|db| db.customer_ids(page.iter().map(|it| it.user.as_str()).unique()))?;
            let known: foldhash::HashSet<_> = known.iter().map(|(alias, _)| alias.as_str()).collect();
            // A balance of zero also says that a customer's earlier purchases are accounted for.
            let matters = |balance: &&OpeningBalance| balance.amount != 0 || known.contains(balance.user.as_str());
            due.extend(page.iter().filter(matters).filter(|balance| !erased.contains_key(&balance.user)));
        }
        self.introduce(due.iter().map(|balance| &balance.user))?;
        self.store.write(Lock::State, |db| {
            let (settings, now, mut new) = (self.settings(db)?, self.now(), 0);
            for page in due.chunks(PAGE) {
                let mut state = WorkingSet::new(db, now);
                state.load_users(page.iter().map(|balance| &balance.user))?;
                let customers: Vec<_> = page.iter().map(|balance| state.customer_of(&balance.user)).try_collect()?;
                let mut books = Books::new(&mut state, now);
                books.load(customers.iter().copied(), page.iter().map(|balance| balance.key()).collect())?;
                for balance in page {
                    let (key, account) =
                        (balance.key(), Account { user: balance.user.clone(), environment: balance.environment });
                    let credit = Credit::new(balance.amount, now, None);
                    let is_new = books.lot_mut(&key, &account).value.grant(&balance.currency, credit);
                    new += usize::from(is_new && balance.amount != 0);
                    books.settle(&key, Cause::OpeningBalance, None)?;
                }
                // A webhook for an earlier purchase may have come in since the currency was set up.
                books.credit_customers(&customers, &settings, &Crediting::default())?;
                books.save()?;
                state.save()?;
            }
            Ok(Opened::Loaded { new })
        })
    }
}

fn conflicts(db: &mut Db, balances: &[OpeningBalance]) -> Result<Vec<(usize, i64)>> {
    let mut conflicts = Vec::new();
    for (page, first) in balances.chunks(PAGE).zip((0..).step_by(PAGE)) {
        let keys = page.iter().map(OpeningBalance::key).collect_vec();
        let rows = db.lots(keys.iter().map(String::as_str).unique())?.into_iter();
        let stored: foldhash::HashMap<_, Lot> =
            rows.map(|row| json::state(&row.state).map(|lot| (row.key, lot))).try_collect()?;
        for (index, (balance, key)) in (first..).zip(page.iter().zip(&keys)) {
            let loaded = stored.get(key).and_then(|lot| lot.granted(&balance.currency)).map(|(amount, _)| amount);
            conflicts
                .extend(loaded.filter(|&amount| amount != 0 && amount != balance.amount).map(|amount| (index, amount)));
        }
    }
    Ok(conflicts)
}
