//! Answers what a customer has now.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Access, Customer, Environment, Holdings, Purchase, UserId};
use steadycat_store::{CustomerId, Db, Holder};

use crate::wallet::{BalancesByEnvironment, read_balances};
use crate::{Engine, Result, json};

/// A customer as read from the database, not yet decoded, so that one damaged row cannot fail a batch of reads.
pub struct StoredCustomer {
    holder: Holder,
    balances: BalancesByEnvironment,
}

/// Checks of access are the commonest call, and need no wallet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Access,
    WithBalances,
}

/// A customer in one environment, judged against the clock.
#[derive(Debug, Clone, PartialEq)]
pub struct CustomerView {
    pub customer: Customer,
    pub environment: Environment,
    pub version: i64,
    pub holdings: Holdings,
    pub balances: BTreeMap<String, i64>,
}

impl CustomerView {
    pub(crate) fn is_empty(&self) -> bool {
        self.holdings.entitlements.is_empty()
            && self.holdings.subscriptions.is_empty()
            && self.balances.values().all(|&balance| balance == 0)
    }
}

impl From<Holder> for StoredCustomer {
    fn from(holder: Holder) -> Self {
        Self { holder, balances: BTreeMap::new() }
    }
}

impl Engine {
    /// Reads many customers at once, each by any alias.
    pub fn fetch(&self, wanted: &[(UserId, Depth)]) -> Result<Vec<Option<StoredCustomer>>> {
        let fetch = |db: &mut Db| {
            let holders = db.holders(wanted.iter().map(|(user, _)| user.as_str()).unique())?;
            // What an erased customer has paid for still gives access.
            let unknown =
                wanted.iter().filter(|(user, depth)| *depth == Depth::Access && !holders.contains_key(user.as_str()));
            let erased = crate::erasure::holders(db, unknown.map(|(user, _)| user))?;
            let mut customers = wanted
                .iter()
                .map(|(user, depth)| {
                    holders.get(user.as_str()).or_else(|| erased.get(user).filter(|_| *depth == Depth::Access))
                })
                .map(|holder| holder.cloned().map(StoredCustomer::from))
                .collect_vec();
            let deep = customers.iter_mut().zip(wanted).filter(|(_, (_, depth))| *depth == Depth::WithBalances);
            self.add_balances(db, deep.filter_map(|(customer, _)| customer.as_mut()).collect())?;
            Ok(customers)
        };
        // One statement is from one moment as it is.
        Ok(if wanted.iter().all(|&(_, depth)| depth == Depth::Access) {
            self.store.read(fetch)?
        } else {
            // These answers carry a version, so they must be by the settings of the same moment.
            self.store.snapshot(|db| self.settings(db).and_then(|_| Ok(fetch(db)?)))?
        })
    }

    pub fn knows_any(&self, users: &[UserId]) -> Result<bool> {
        Ok(!self.store.read(|db| db.customer_ids(users.iter().map(UserId::as_str).unique()))?.is_empty())
    }

    /// Touches no database.
    pub fn view(&self, stored: &StoredCustomer, environment: Environment) -> Result<CustomerView> {
        let Holder { customer: row, purchases: rows } = &stored.holder;
        let customer = json::state(&row.state)?;
        let purchases: Vec<Purchase> = rows.iter().map(|(_, state)| json::state(state)).try_collect()?;
        let holdings =
            Holdings::judge(&customer, &purchases.iter().collect_vec(), environment, &self.config().policy, self.now());
        let own = if environment == Environment::Production { row.production_version } else { row.sandbox_version };
        let here = rows.iter().zip(&purchases).filter(|(_, purchase)| purchase.key.environment == environment);
        let version = here.map(|(&(version, _), _)| version).fold(own, i64::max);
        let balances = self.with_zeros(stored.balances.get(&environment).cloned().unwrap_or_default());
        Ok(CustomerView { customer, environment, version, holdings, balances })
    }

    pub fn customer(&self, user: &UserId, environment: Environment) -> Result<Option<CustomerView>> {
        let stored = self.fetch(&[(user.clone(), Depth::WithBalances)])?.pop().flatten();
        stored.map(|stored| self.view(&stored, environment)).transpose()
    }

    /// An unknown customer or entitlement simply has no access.
    pub fn access(&self, view: Option<&CustomerView>, entitlement: &str, environment: Environment) -> Access {
        let decision = view.and_then(|view| view.holdings.entitlements.get(entitlement));
        decision.map_or_else(|| self.config().policy.no_access(environment), |decision| decision.access)
    }

    /// `None` for a customer who has been merged away, or is damaged: the merge or the repair is published in turn.
    pub(crate) fn views_by_id(
        &self,
        db: &mut Db,
        wanted: &[(CustomerId, Environment)],
    ) -> Result<Vec<Option<CustomerView>>> {
        self.settings(db)?;
        let holders = db.holders_by_id(wanted.iter().map(|&(id, _)| id).unique())?;
        let mut customers: HashMap<_, StoredCustomer> =
            holders.into_iter().map(|(id, holder)| (id, holder.into())).collect();
        self.add_balances(db, customers.values_mut().collect())?;
        Ok(wanted.iter().map(|(id, environment)| self.view(customers.get(id)?, *environment).ok()).collect())
    }

    pub(crate) fn add_balances(&self, db: &mut Db, customers: Vec<&mut StoredCustomer>) -> steadycat_store::Result<()> {
        let decoded = customers
            .iter()
            .map(|stored| json::state::<Customer>(&stored.holder.customer.state).unwrap_or_default())
            .collect_vec();
        let by_alias = read_balances(
            db,
            decoded.iter().flat_map(|customer| customer.identity.aliases()).map(UserId::as_str),
            self.now(),
        )?;
        for (stored, customer) in customers.into_iter().zip(&decoded) {
            for (environment, balances) in
                customer.identity.aliases().iter().filter_map(|alias| by_alias.get(alias.as_str())).flatten()
            {
                for (currency, balance) in balances {
                    *stored.balances.entry(*environment).or_default().entry(currency.clone()).or_default() += balance;
                }
            }
        }
        Ok(())
    }
}
