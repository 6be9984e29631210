//! Brings facts into the state. Live processing and `rebuild` both come through here.

use std::collections::BTreeSet;

use foldhash::HashSet;
use itertools::Itertools;
use steadycat_core::{
    Custody, Environment, EventId, Fact, Inert, News, Observed, Policy, Purchase, PurchaseEvent, PurchaseKey,
    ReadStamp, Reading, Recorded, Store, Time, Transfer, UserId, is_trouble,
};
use steadycat_store::CustomerId;

use crate::feed::Weight;
use crate::readings::Belief;
use crate::working_set::WorkingSet;
use crate::{Error, Flag, Outcome, Result, Resulting, Skip};

/// What one fact did.
pub(crate) struct Effect {
    pub outcome: Outcome,
    pub resulting: Option<Resulting>,
    /// One id of each customer that the fact concerns.
    pub parties: Vec<UserId>,
    pub merged: bool,
    /// A read of balances seemed to lack a recent change, and should be repeated.
    pub doubted: bool,
    /// Customers whom the fact does not name, and who may have lost a purchase through it.
    pub former_holders: Vec<UserId>,
    /// A fact may cast doubt on an event other than its own.
    pub flags: Vec<(EventId, Flag)>,
}

impl Effect {
    pub fn only(outcome: Outcome) -> Self {
        Self {
            outcome,
            resulting: None,
            parties: Vec::new(),
            merged: false,
            doubted: false,
            former_holders: Vec::new(),
            flags: Vec::new(),
        }
    }
}

/// Needs the state lock. Deriving a fact again changes nothing but versions. `now` only dates the drift that is found.
pub(crate) fn derive(
    state: &mut WorkingSet<'_>,
    facts: &[(EventId, Fact)],
    policy: &Policy,
    now: Time,
) -> Result<Vec<Effect>> {
    state.load_users(facts.iter().flat_map(|(_, fact)| fact.parties()).flatten())?;
    let (mut keys, mut read) = (Vec::new(), Vec::new());
    for (_, fact) in facts {
        match &fact.news {
            News::Purchase(event) => keys.push(event.key.clone()),
            News::Read(reading) => {
                keys.extend(reading.observed.iter().map(Observed::key));
                read.extend(state.find(&fact.users[0])?);
            }
            _ => {}
        }
    }
    state.load_purchases(&keys)?;
    keys.retain(|key| !key.is_observed() && state.purchase(key).is_ok_and(|held| held.is_none()));
    state.load_purchases(&keys.iter().map(without_store).collect_vec())?;
    state.load_holdings(read)?;

    let mut deriver = Deriver { state, policy, now, unsettled: Vec::new(), former_holders: Vec::new() };
    facts.iter().map(|(id, fact)| deriver.record(id, fact)).collect()
}

fn without_store(key: &PurchaseKey) -> PurchaseKey {
    key.in_store(Store::new(Store::UNKNOWN))
}

struct Deriver<'a, 'db> {
    state: &'a mut WorkingSet<'db>,
    policy: &'a Policy,
    now: Time,
    /// Customers whose summary the current fact changed, so that their transfers may now move something else.
    unsettled: Vec<UserId>,
    former_holders: Vec<UserId>,
}

impl Deriver<'_, '_> {
    fn record(&mut self, id: &EventId, fact: &Fact) -> Result<Effect> {
        let mut effect = Effect::only(Outcome::Processed);
        let before = if let News::Read(_) = fact.news { Some(self.belief(&fact.users[0])?) } else { None };
        // Identity is project-wide, so even an event that is otherwise skipped links the ids it names.
        for party in fact.parties() {
            effect.merged |= self.link(party, fact.time())?;
            effect.parties.push(party[0].clone());
        }
        if let Some(user) = fact.users.first().filter(|_| effect.merged || is_trouble(fact)) {
            let id = self.state.customer_of(user)?;
            let account = self.state.account(id)?;
            account.unsaved |= is_trouble(fact) && !std::mem::replace(&mut account.customer.troubled, true);
            self.state.review(id)?;
        }
        match (&fact.news, fact.at) {
            (News::Purchase(event), _) => {
                let (key, recorded) = self.record_event(id, fact, event)?;
                if recorded == Recorded::Stale {
                    effect.outcome = Outcome::Skipped(Skip::StaleTransition);
                }
                effect.resulting = Some(self.resulting(&key)?);
            }
            (News::Transfer(event), Some(at)) => {
                let (from, store, environment) = (event.from.clone(), event.store.clone(), event.environment);
                let transfer = Transfer { at, event: id.clone(), from, to: fact.users[0].clone(), store, environment };
                for user in &effect.parties {
                    self.update_customer(user, |customer| customer.record_transfer(&transfer))?;
                }
            }
            // With no time, nothing says which purchases the source held then.
            (News::Transfer(_), None) => effect.outcome = Outcome::Skipped(Skip::AmbiguousTransfer),
            (News::Read(reading), _) => {
                // Whoever first bought a purchase that has changed hands is a customer too, with credits of their own.
                for buyer in reading.observed.iter().flat_map(|observed| &observed.buyer).unique() {
                    self.link(std::slice::from_ref(buyer), fact.time())?;
                    effect.parties.push(buyer.clone());
                }
                self.record_reading(id, fact, reading)?;
            }
            (News::Currency(_) | News::PriceConsent(_) | News::Identity, _) => {}
            (News::Inert(inert), at) => {
                effect.outcome = Outcome::Skipped((*inert).into());
                if let (Inert::NoEntitlementNamed, Some(user), Some(at)) = (inert, fact.users.first(), at) {
                    self.update_customer(user, |customer| customer.temporary.record_announcement(at))?;
                }
            }
            (News::Malformed { cause }, _) => {
                effect.outcome = Outcome::Failed { malformed: true, cause: cause.clone() }
            }
        }
        effect.former_holders = std::mem::take(&mut self.former_holders);
        let moved = self.settle_transfers(&mut effect.flags)?;
        self.former_holders.clear();
        if let Some(before) = before {
            effect.resulting = Some(self.conclude_reading(&fact.users[0], before)?);
        }
        if let News::Transfer(_) = fact.news {
            effect.resulting = Some(Resulting::Transfer { moved });
            if effect.flags.iter().any(|(doubted, _)| doubted == id) {
                effect.outcome = Outcome::Skipped(Skip::AmbiguousTransfer);
            }
        }
        let undated = fact.at.is_none() && matches!(fact.news, News::Purchase(_) | News::Transfer(_));
        if undated || effect.outcome == Outcome::Skipped(Skip::FuturePeriod) {
            effect.flags.push((id.clone(), Flag::UnbelievableTime));
        }
        // State is kept for an environment that is off, so that turning it on needs no rebuild. No answer shows it.
        if fact.environment().is_some_and(|environment| !self.policy.environments.contains(&environment)) {
            effect.outcome = Outcome::Skipped(Skip::UnsupportedEnvironment);
        }
        Ok(effect)
    }

    /// Makes `users` one customer, and returns whether that merged some that were apart.
    fn link(&mut self, users: &[UserId], at: Time) -> Result<bool> {
        let known: BTreeSet<CustomerId> =
            users.iter().filter_map(|user| self.state.find(user).transpose()).try_collect()?;
        let survivor = match known.first() {
            Some(&id) => id,
            None => self.state.create_customer()?,
        };
        let aliases_before = self.state.account(survivor)?.customer.identity.aliases().len();
        for &absorbed in known.iter().skip(1) {
            self.state.merge(absorbed, survivor)?;
        }
        users.iter().for_each(|user| self.state.point_alias(user, survivor));
        self.update_customer(&users[0], |customer| customer.identity.link(users, at))?;

        if self.state.account(survivor)?.customer.identity.aliases().len() != aliases_before {
            let weight = if known.len() > 1 { Weight::Major } else { Weight::Minor };
            Environment::ALL.into_iter().for_each(|environment| self.state.publish(survivor, environment, weight));
        }
        if known.len() > 1 {
            // The timers of those who were absorbed no longer name anyone.
            self.state.wake_at(survivor, self.now);
        }
        Ok(known.len() > 1)
    }

    /// An event may leave its store out. It is then kept apart, and also counts in any purchase that has its original
    /// transaction, now or later. Returns the purchase that it is about.
    fn record_event(&mut self, id: &EventId, fact: &Fact, event: &PurchaseEvent) -> Result<(PurchaseKey, Recorded)> {
        let mut about = (event.key.clone(), self.record_purchase(id, fact, &event.key, event)?);
        for key in Store::known().filter(|_| event.key.store.is_unknown()).map(|store| event.key.in_store(store)) {
            if self.state.purchase(&key)?.is_some() {
                self.retire_stray(&event.key)?;
                about = (key.clone(), self.record_purchase(id, fact, &key, event)?);
                self.resulting(&key)?;
            }
        }
        Ok(about)
    }

    fn retire_stray(&mut self, key: &PurchaseKey) -> Result<()> {
        let stray = self.state.purchase_mut(key)?.ok_or(Error::DamagedState)?;
        let owner = stray.owner;
        stray.purchase.mark_absorbed();
        self.state.publish_access(owner, key.environment, self.policy)?;
        self.place(key).map(drop)
    }

    fn record_purchase(
        &mut self,
        id: &EventId,
        fact: &Fact,
        key: &PurchaseKey,
        event: &PurchaseEvent,
    ) -> Result<Recorded> {
        let claim = Custody { since: fact.time(), user: fact.users[0].clone() };
        if !event.terms.is_consumable() && !event.key.store.is_promotional() {
            self.update_customer(&claim.user, |customer| customer.record_purchase(&event.key, &claim))?;
        }
        Ok(match self.state.purchase_mut(key)? {
            Some(held) => held.purchase.record(id, fact.at, claim, event),
            None => {
                let owner = self.state.customer_of(&claim.user)?;
                let mut purchase = Purchase::first_seen(id, fact.at, claim, event);
                if let Some(stray) = self.state.purchase(&without_store(key))? {
                    purchase.absorb(&stray.purchase);
                    self.retire_stray(&without_store(key))?;
                }
                self.state.add_purchase(purchase, owner);
                Recorded::Fresh
            }
        })
    }

    fn record_reading(&mut self, id: &EventId, fact: &Fact, reading: &Reading) -> Result<()> {
        let (user, stamp) = (&fact.users[0], ReadStamp { asked_at: reading.asked_at, id: id.clone(), at: fact.time() });
        self.update_customer(user, |customer| {
            customer.record_read(user, reading.lists, &stamp) | customer.temporary.record_read(&stamp, reading)
        })?;
        let reader = self.state.customer_of(user)?;
        // What is refunded lists no entitlements, so it may be more than a consumable.
        let is_consumable = |it: &Observed| it.one_time && it.terms.is_consumable() && it.ending.is_none();
        for observed in reading.observed.iter().filter(|observed| !is_consumable(observed)) {
            let (key, sighted) = (observed.key(), Purchase::sighted(user, &stamp, observed));
            match self.state.purchase_mut(&key)? {
                Some(held) => held.purchase.record_sighting(sighted),
                None => {
                    self.state.add_purchase(sighted, reader);
                    self.former_holders.extend(observed.buyer.clone());
                }
            }
            self.place(&key)?;
        }
        Ok(())
    }

    /// Most reads only confirm what we had, and those are not published.
    fn conclude_reading(&mut self, user: &UserId, before: Belief) -> Result<Resulting> {
        let (id, after) = (self.state.customer_of(user)?, self.belief(user)?);
        for ((old, new), environment) in before.holdings.iter().zip(&after.holdings).zip(Environment::ALL) {
            if !old.looks_like(new) {
                self.state.publish_access(id, environment, self.policy)?;
                self.state.wake_at(id, self.now);
            }
        }
        // A read can end or reopen a case and leave access as it was.
        self.state.review(id)?;
        Ok(before.compared_with(after))
    }

    fn belief(&mut self, user: &UserId) -> Result<Belief> {
        let Some(id) = self.state.find(user)? else { return Ok(Belief::default()) };
        let holdings = self.state.holdings(id, self.policy, self.now)?;
        Ok(Belief { aliases: self.state.account(id)?.customer.identity.aliases().clone(), holdings })
    }

    /// Gives a purchase that has just changed to its holder, and says how it stands.
    fn resulting(&mut self, key: &PurchaseKey) -> Result<Resulting> {
        let (holder, _) = self.place(key)?;
        let held = self.state.purchase(key)?.ok_or(Error::DamagedState)?;
        let (owner, consumable, standing) = (held.owner, held.purchase.is_consumable(), held.purchase.standing());
        if !consumable {
            self.state.publish_access(owner, key.environment, self.policy)?;
        }
        // The first of these to come sets the timer for the next, from all that the customer then has.
        if standing.access(self.now, self.policy.leeway).active {
            let early_start = Some(standing.terms.start).filter(|&start| start > self.now);
            early_start.or(standing.terms.end).into_iter().for_each(|moment| self.state.wake_at(owner, moment));
        }
        Ok(Resulting::Purchase { holder, standing })
    }

    /// Follows a purchase from its latest event through each later transfer. Returns its holder, and if it moved.
    fn place(&mut self, key: &PurchaseKey) -> Result<(UserId, bool)> {
        let held = self.state.purchase(key)?.ok_or(Error::DamagedState)?;
        let (previous, transferable) = (held.owner, held.purchase.is_transferable());
        let mut custody = held.purchase.claim().clone();
        let mut followed = BTreeSet::new();
        let owner = loop {
            let id = self.state.customer_of(&custody.user)?;
            match custody.next_transfer(key, &self.state.account(id)?.customer, &followed) {
                Some(transfer) if transferable => {
                    followed.insert(transfer.event.clone());
                    custody = transfer.custody();
                }
                _ => break id,
            }
        };
        let former = self.state.purchase(key)?.ok_or(Error::DamagedState)?.purchase.custody();
        if *former != custody {
            self.state.purchase_mut(key)?.ok_or(Error::DamagedState)?.purchase.set_custody(custody.clone());
        }
        if owner != previous {
            self.state.hand_over(key, owner)?;
            self.former_holders.extend(self.state.account(previous)?.customer.identity.preferred().cloned());
            for id in [previous, owner] {
                self.state.publish_access(id, key.environment, self.policy)?;
                self.state.wake_at(id, self.now);
            }
        }
        Ok((custody.user, owner != previous))
    }

    /// Places again every purchase that may have passed through an unsettled customer. Returns those that moved.
    fn settle_transfers(&mut self, flags: &mut Vec<(EventId, Flag)>) -> Result<Vec<PurchaseKey>> {
        let mut reached = HashSet::default();
        while let Some(user) = self.unsettled.pop() {
            let id = self.state.customer_of(&user)?;
            if reached.insert(id) {
                let customer = &self.state.account(id)?.customer;
                self.unsettled.extend(customer.receivers().cloned());
                flags.extend(
                    customer.doubtful_transfers().map(|doubted| (doubted.event.clone(), Flag::AmbiguousTransfer)),
                );
            }
        }
        let mut moved = Vec::new();
        if !reached.is_empty() {
            for key in self.state.held_by(&reached)? {
                if self.place(&key)?.1 {
                    moved.push(key);
                }
            }
        }
        Ok(moved)
    }

    /// `update` returns whether it changed the customer.
    fn update_customer(
        &mut self,
        user: &UserId,
        update: impl FnOnce(&mut steadycat_core::Customer) -> bool,
    ) -> Result<()> {
        let id = self.state.customer_of(user)?;
        let account = self.state.account(id)?;
        if update(&mut account.customer) {
            account.unsaved = true;
            if account.customer.receivers().next().is_some() {
                self.unsettled.push(user.clone());
            }
        }
        Ok(())
    }
}
