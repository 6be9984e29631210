//! The customers and purchases that one transaction works on: loaded in bulk, changed in memory, saved in bulk.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use steadycat_core::{Customer, Environment, Holdings, Policy, Purchase, PurchaseKey, Time, UserId};
use steadycat_store::{CustomerId, CustomerRow, Db, PurchaseRow};

use crate::counter::Counters;
use crate::feed::{Outgoing, Weight};
use crate::{Error, Result, json};

pub(crate) struct WorkingSet<'db> {
    db: &'db mut Db,
    /// `None` marks what was looked for and is not stored.
    aliases: HashMap<UserId, Option<CustomerId>>,
    purchases: HashMap<PurchaseKey, Option<Held>>,
    accounts: HashMap<CustomerId, Account>,
    /// The purchases in memory that each customer holds or has held, and the customers who have no others.
    by_owner: HashMap<CustomerId, HashSet<PurchaseKey>>,
    fully_loaded: HashSet<CustomerId>,
    unsaved_aliases: HashSet<UserId>,
    counters: Counters,
    outgoing: Outgoing,
    now: Time,
}

#[derive(Default)]
pub(crate) struct Account {
    pub customer: Customer,
    production_version: i64,
    sandbox_version: i64,
    pub unsaved: bool,
}

pub(crate) struct Held {
    pub purchase: Purchase,
    pub owner: CustomerId,
    /// The row's indexed columns as stored, if it is stored.
    indexed: Option<(CustomerId, bool)>,
    unsaved: bool,
}

impl<'db> WorkingSet<'db> {
    pub fn new(db: &'db mut Db, now: Time) -> Self {
        let (aliases, purchases, accounts, by_owner, fully_loaded, unsaved_aliases, counters, outgoing) =
            Default::default();
        Self { db, aliases, purchases, accounts, by_owner, fully_loaded, unsaved_aliases, counters, outgoing, now }
    }

    pub fn db(&mut self) -> &mut Db {
        self.db
    }

    pub fn load_users<'a>(&mut self, users: impl IntoIterator<Item = &'a UserId>) -> Result<()> {
        let wanted = users.into_iter().filter(|user| is_new(&mut self.aliases, user)).collect_vec();
        if wanted.is_empty() {
            return Ok(());
        }
        let found = self.db.customer_ids(wanted.into_iter().map(UserId::as_str))?;
        self.load_accounts(found.iter().map(|&(_, id)| id))?;
        self.aliases.extend(found.into_iter().filter_map(|(alias, id)| Some((UserId::new(alias)?, Some(id)))));
        Ok(())
    }

    pub fn load_purchases<'a>(&mut self, keys: impl IntoIterator<Item = &'a PurchaseKey>) -> Result<()> {
        let wanted =
            keys.into_iter().filter(|key| is_new(&mut self.purchases, key)).map(ToString::to_string).collect_vec();
        let rows = self.db.purchases(wanted.iter().map(String::as_str))?;
        self.admit(rows)
    }

    /// The purchases that these customers hold now, consumables aside.
    pub fn held_by(&mut self, owners: &HashSet<CustomerId>) -> Result<Vec<PurchaseKey>> {
        self.load_holdings(owners.iter().copied())?;
        Ok(owners
            .iter()
            .flat_map(|&owner| self.purchases_of(owner))
            .map(|purchase| purchase.key.clone())
            .sorted()
            .collect())
    }

    pub fn any_one_time<'k>(&mut self, keys: impl Iterator<Item = &'k PurchaseKey> + Clone) -> Result<bool> {
        self.load_purchases(keys.clone())?;
        Ok(keys.filter_map(|key| self.purchases[key].as_ref()).any(|held| held.purchase.standing().is_one_time()))
    }

    pub fn load_holdings(&mut self, owners: impl IntoIterator<Item = CustomerId>) -> Result<()> {
        let wanted = owners.into_iter().filter(|&owner| self.fully_loaded.insert(owner)).collect_vec();
        let rows = self.db.purchases_held_by(wanted)?;
        self.admit(rows)
    }

    /// What a customer has in production, and in the sandbox.
    pub fn holdings(&mut self, id: CustomerId, policy: &Policy, now: Time) -> Result<[Holdings; 2]> {
        self.load_holdings([id])?;
        self.account(id)?;
        let purchases = self.purchases_of(id).collect_vec();
        Ok(Environment::ALL
            .map(|environment| Holdings::judge(&self.accounts[&id].customer, &purchases, environment, policy, now)))
    }

    fn purchases_of(&self, owner: CustomerId) -> impl Iterator<Item = &Purchase> {
        let held = self.by_owner.get(&owner).into_iter().flatten().filter_map(|key| self.purchases[key].as_ref());
        held.filter(move |held| held.owner == owner && !held.purchase.is_consumable()).map(|held| &held.purchase)
    }

    pub fn hand_over(&mut self, key: &PurchaseKey, owner: CustomerId) -> Result<()> {
        self.purchase_mut(key)?.ok_or(Error::DamagedState)?.owner = owner;
        self.by_owner.entry(owner).or_default().insert(key.clone());
        Ok(())
    }

    pub fn find(&mut self, user: &UserId) -> Result<Option<CustomerId>> {
        self.load_users([user])?;
        Ok(self.aliases[user])
    }

    /// For an id that state refers to, which must therefore be known.
    pub fn customer_of(&mut self, user: &UserId) -> Result<CustomerId> {
        self.find(user)?.ok_or(Error::DamagedState)
    }

    pub fn account(&mut self, id: CustomerId) -> Result<&mut Account> {
        if !self.has_account(id) {
            self.load_accounts([id])?;
        }
        self.accounts.get_mut(&id).ok_or(Error::DamagedState)
    }

    pub fn create_customer(&mut self) -> Result<CustomerId> {
        let id = self.counters.next_customer_id(self.db)?;
        self.accounts.insert(id, Account::default());
        self.fully_loaded.insert(id);
        Ok(id)
    }

    pub fn has_account(&self, id: CustomerId) -> bool {
        self.accounts.contains_key(&id)
    }

    /// Gives the customer a new version in that environment, and a place in the feed.
    pub fn publish(&mut self, id: CustomerId, environment: Environment, weight: Weight) {
        self.outgoing.publish(id, environment, weight);
    }

    /// A tester's sandbox purchases give access in production too.
    pub fn publish_access(&mut self, id: CustomerId, environment: Environment, policy: &Policy) -> Result<()> {
        self.publish(id, environment, Weight::Major);
        self.review(id)?;
        if environment == Environment::Sandbox && policy.is_tester(&self.account(id)?.customer) {
            self.publish(id, Environment::Production, Weight::Major);
        }
        Ok(())
    }

    /// Has the customer's recovery cases looked at, if they can have any.
    pub fn review(&mut self, id: CustomerId) -> Result<()> {
        if self.account(id)?.customer.troubled {
            self.outgoing.review(id);
        }
        Ok(())
    }

    /// Has the customer looked at again then, or at once if that has passed.
    pub fn wake_at(&mut self, id: CustomerId, at: Time) {
        self.outgoing.wake_at(id, at.max(self.now));
    }

    pub fn point_alias(&mut self, user: &UserId, id: CustomerId) {
        if self.aliases.get(user) != Some(&Some(id)) {
            self.aliases.insert(user.clone(), Some(id));
            self.unsaved_aliases.insert(user.clone());
        }
    }

    pub fn merge(&mut self, absorbed: CustomerId, survivor: CustomerId) -> Result<()> {
        let gone = self.accounts.remove(&absorbed).ok_or(Error::DamagedState)?;
        for alias in gone.customer.identity.aliases() {
            self.point_alias(alias, survivor);
        }
        self.account(survivor)?.customer.merge(gone.customer);
        for key in self.by_owner.remove(&absorbed).unwrap_or_default() {
            if let Some(held) =
                self.purchases.get_mut(&key).and_then(Option::as_mut).filter(|held| held.owner == absorbed)
            {
                held.owner = survivor;
                self.by_owner.entry(survivor).or_default().insert(key);
            }
        }
        self.fully_loaded.remove(&survivor);
        self.outgoing.merge(absorbed, survivor);
        Ok(self.db.absorb_customer(absorbed, survivor)?)
    }

    pub fn purchase(&mut self, key: &PurchaseKey) -> Result<Option<&Held>> {
        self.load_purchases([key])?;
        Ok(self.purchases[key].as_ref())
    }

    /// The purchase will be saved with a new version, whether or not the caller changes it.
    pub fn purchase_mut(&mut self, key: &PurchaseKey) -> Result<Option<&mut Held>> {
        self.load_purchases([key])?;
        let mut held = self.purchases.get_mut(key).and_then(Option::as_mut);
        held.iter_mut().for_each(|held| held.unsaved = true);
        Ok(held)
    }

    pub fn add_purchase(&mut self, purchase: Purchase, owner: CustomerId) {
        self.by_owner.entry(owner).or_default().insert(purchase.key.clone());
        self.purchases.insert(purchase.key.clone(), Some(Held { purchase, owner, indexed: None, unsaved: true }));
    }

    pub fn save(mut self) -> Result<()> {
        let outgoing = std::mem::take(&mut self.outgoing);
        // A purchase that is being saved carries the new version, which spares the customer's own row.
        let saved = self.purchases.values().flatten().filter(|held| held.unsaved && !held.purchase.is_consumable());
        let carried: HashSet<_> = saved.map(|held| (held.owner, held.purchase.key.environment)).collect();
        for (id, environment) in outgoing.changed().filter(|changed| !carried.contains(changed)) {
            let version = self.counters.version(self.db)?;
            let account = self.account(id)?;
            *(if environment == Environment::Production {
                &mut account.production_version
            } else {
                &mut account.sandbox_version
            }) = version;
            account.unsaved = true;
        }
        outgoing.save(self.db, self.now)?;
        self.save_quietly()
    }

    /// Saves the state alone, and publishes nothing.
    pub fn save_quietly(mut self) -> Result<()> {
        // Rows go in key order, which visits each page once.
        let accounts = self.accounts.iter().filter(|(_, account)| account.unsaved).sorted_by_key(|&(id, _)| id);
        let customers = accounts.map(|(&id, account)| CustomerRow {
            id,
            production_version: account.production_version,
            sandbox_version: account.sandbox_version,
            state: json::encode(&account.customer),
        });
        self.db.save_customers(&customers.collect_vec())?;

        let aliases = self.unsaved_aliases.iter().sorted();
        self.db.save_aliases(aliases.filter_map(|user| Some((user.as_str(), self.aliases[user]?))))?;

        let (mut states, mut whole) = (Vec::new(), Vec::new());
        for held in self.purchases.values().flatten().filter(|held| held.unsaved) {
            let (customer, consumable) = (held.owner, held.purchase.is_consumable());
            let rows = if held.indexed == Some((customer, consumable)) { &mut states } else { &mut whole };
            let (key, state) = (held.purchase.key.to_string(), json::encode(&held.purchase));
            rows.push(PurchaseRow { key, customer, consumable, version: self.counters.version(self.db)?, state });
        }
        whole.sort_by_key(|row| row.customer);
        self.db.save_purchase_states(&states)?;
        self.db.save_purchases(&whole)?;
        self.counters.save(self.db)
    }

    pub fn load_accounts(&mut self, ids: impl IntoIterator<Item = CustomerId>) -> Result<()> {
        let wanted = ids.into_iter().filter(|id| !self.accounts.contains_key(id)).sorted().dedup();
        for CustomerRow { id, production_version, sandbox_version, state } in self.db.customers(wanted)? {
            let customer = json::state(&state)?;
            self.accounts.insert(id, Account { customer, production_version, sandbox_version, unsaved: false });
        }
        Ok(())
    }

    /// What is already in memory is newer than its row, and stays.
    fn admit(&mut self, rows: Vec<PurchaseRow>) -> Result<()> {
        for row in rows {
            let purchase: Purchase = json::state(&row.state)?;
            let (owner, indexed) = (row.customer, Some((row.customer, row.consumable)));
            let slot = self.purchases.entry(purchase.key.clone()).or_default();
            if slot.is_none() {
                self.by_owner.entry(owner).or_default().insert(purchase.key.clone());
                *slot = Some(Held { purchase, owner, indexed, unsaved: false });
            }
        }
        Ok(())
    }
}

/// Marks a key as looked for, and returns whether it had not been.
pub(crate) fn is_new<K: Clone + Eq + std::hash::Hash, V: Default>(known: &mut HashMap<K, V>, key: &K) -> bool {
    !known.contains_key(key) && known.insert(key.clone(), V::default()).is_none()
}
