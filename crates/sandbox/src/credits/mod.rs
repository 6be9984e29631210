//! The oracle for a currency that the app keeps. It works from what the stores charged, never from events.

mod allowances;
mod calendar;
mod charges;
mod grants;

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use jiff::Timestamp;

use self::allowances::Spend;
pub use self::calendar::CreditCycle;
use self::calendar::{cycles, end_of_month};
use self::charges::{Charge, Owner, charges_of, linked_owners, owner_of};
use self::grants::Grants;
use crate::{Environment, World};

/// What one payment for a product grants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CreditPlan {
    pub amount: i64,
    /// An allowance, which ends with its period. A one-time purchase has no period, so its credits last.
    pub expires: bool,
    /// For an allowance: how often it is given within a period, and the most that is carried into the next.
    pub every: Option<CreditCycle>,
    pub rollover: i64,
    /// What a trial gets in place of `amount`, and what a subscription's first charge gets on top.
    pub trial: i64,
    pub first: i64,
}

/// One currency.
#[derive(Debug, Clone, Default)]
pub struct CreditOracle {
    /// What was charged before this grants nothing.
    pub set_up_at: Timestamp,
    /// Each table holds from its time. Its keys are catalogue product ids.
    pub plans: Vec<(Timestamp, BTreeMap<String, CreditPlan>)>,
    /// For each calendar month, while no subscription has a plan.
    pub free: i64,
    /// By user id, in production.
    pub opening_balances: HashMap<String, i64>,
    /// By user id, in production. The amounts are positive.
    pub spends: HashMap<String, Vec<(Timestamp, i64)>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExpectedBalance {
    pub balance: i64,
    /// How far from it a right balance can be. Another's arithmetic may round each prorated grant the other way, and
    /// each id keeps what it had for free before it turned out to be part of this customer.
    pub rounding: i64,
    /// Opening balances and the full amount of every period ever started, less spends.
    pub ceiling: i64,
}

impl CreditPlan {
    /// `None` if a trial gets nothing.
    fn as_trial(self) -> Option<Self> {
        (self.trial > 0).then_some(Self { amount: self.trial, expires: self.expires, ..Self::default() })
    }
}

impl CreditOracle {
    /// `at` is the world's present or later. Only expiry depends on it.
    pub fn expected(&self, world: &World, user: &str, environment: Environment, at: Timestamp) -> ExpectedBalance {
        let owner = owner_of(world, user);
        let ids_of = |owner| production_ids(world, owner, environment);
        let owners = linked_owners(world, owner);
        let charges = charges_of(world, &owners, environment);
        let Grants { lasting, mut allowances } = Grants::of(self, &charges);

        let spends = owners.iter().flat_map(|&owner| self.spends_of(owner, ids_of(owner))).collect_vec();
        let spent: i64 = spends.iter().filter(|spend| spend.owner == owner).map(|spend| spend.amount).sum();
        allowances.draw(spends, self.free);

        let opening: i64 = ids_of(owner).into_iter().filter_map(|id| self.opening_balances.get(id)).sum();
        let lasting = lasting.iter().filter(|grant| grant.owner == owner).collect_vec();
        let granted: i64 = lasting.iter().map(|grant| grant.amount).sum();
        let periods = charges.iter().filter(|charge| charge.may_credit(owner) && !charge.is_paid_later);
        let most_granted: i64 = periods.map(|charge| self.largest_amount(charge)).sum();
        let months_spent_in = |id| self.spends.get(id).into_iter().flatten().map(|&(at, _)| end_of_month(at)).dedup();
        let months_of = |owner| ids_of(owner).into_iter().flat_map(months_spent_in).count() as i64;
        // What an earlier holder had for free decides how much of their allowance was left to hand over.
        let months_apart: i64 = owners.iter().filter(|owner| ids_of(owner).len() > 1).map(|it| months_of(it)).sum();
        ExpectedBalance {
            balance: opening + granted + allowances.used_or_usable(owner, at, self.free) - spent,
            rounding: lasting.iter().filter(|grant| grant.is_prorated).count() as i64 + months_apart * self.free,
            ceiling: opening + most_granted + (months_of(owner) + 1) * self.free - spent,
        }
    }

    /// For the whole quantity. `None` if the charge came before the set-up or no plan then named its product.
    fn plan_for(&self, charge: &Charge) -> Option<CreditPlan> {
        let transaction = &charge.period.transaction;
        if transaction.charged_at < self.set_up_at {
            return None;
        }
        let in_force = self.plans.iter().filter(|(from, _)| *from <= transaction.charged_at);
        let (_, table) = in_force.max_by_key(|(from, _)| *from)?;
        let plan = table.get(&transaction.product.id)?;
        Some(CreditPlan { amount: plan.amount * i64::from(transaction.quantity), ..*plan })
    }

    /// For a charge from before the set-up.
    fn first_plan_for(&self, charge: &Charge) -> Option<CreditPlan> {
        self.plan_for(charge).or_else(|| self.plans.first()?.1.get(&charge.period.transaction.product.id).copied())
    }

    /// Under any table, since an app that missed the webhook cannot know when the charge was made.
    fn largest_amount(&self, charge: &Charge) -> i64 {
        let transaction = &charge.period.transaction;
        let plans = self.plans.iter().filter_map(|(_, table)| table.get(&transaction.product.id));
        let period = transaction.starts_at..charge.end().unwrap_or(transaction.starts_at);
        let in_full = |plan: &CreditPlan| plan.amount * cycles(period.clone(), plan.every).len() as i64 + plan.first;
        plans.map(in_full).max().unwrap_or(0) * i64::from(transaction.quantity)
    }

    fn spends_of<'a>(&self, owner: Owner<'a>, ids: Vec<&str>) -> Vec<Spend<'a>> {
        let spends = ids.into_iter().filter_map(|id| self.spends.get(id)).flatten();
        spends.map(|&(at, amount)| Spend { owner, at, amount }).collect()
    }
}

/// The ids whose opening balances and spends count.
fn production_ids<'a>(world: &'a World, owner: Owner<'a>, environment: Environment) -> Vec<&'a str> {
    match environment {
        Environment::Production => world.customer(owner).map_or(vec![owner], |found| found.profile.ids().collect()),
        Environment::Sandbox => Vec::new(),
    }
}
