//! The oracle for a currency that the app keeps. It works from what the stores charged, never from events.

mod allowances;
mod charges;
mod grants;

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use jiff::Timestamp;

use self::allowances::Spend;
use self::charges::{Charge, Owner, linked_charges, owner_of};
use self::grants::Grants;
use crate::{Environment, World};

/// What one payment for a product grants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CreditPlan {
    pub amount: i64,
    /// An allowance, which ends with its period. A one-time purchase has no period, so its credits last.
    pub expires: bool,
}

/// One currency.
#[derive(Debug, Clone, Default)]
pub struct CreditOracle {
    /// What was charged before this grants nothing.
    pub set_up_at: Timestamp,
    /// Each table holds from its time. Its keys are catalogue product ids.
    pub plans: Vec<(Timestamp, BTreeMap<String, CreditPlan>)>,
    /// By user id, in production.
    pub opening_balances: HashMap<String, i64>,
    /// By user id, in production. The amounts are positive.
    pub spends: HashMap<String, Vec<(Timestamp, i64)>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExpectedBalance {
    pub balance: i64,
    /// How many prorated grants went into it, each of which another's arithmetic may round the other way.
    pub rounding: i64,
    /// Opening balances and the full amount of every period ever started, less spends.
    pub ceiling: i64,
}

impl CreditOracle {
    /// `at` is the world's present or later. Only expiry depends on it.
    pub fn expected(&self, world: &World, user: &str, environment: Environment, at: Timestamp) -> ExpectedBalance {
        let owner = owner_of(world, user);
        let ids_of = |owner| production_ids(world, owner, environment);
        let charges = linked_charges(world, owner, environment);
        let Grants { lasting, mut allowances } = Grants::of(self, &charges);

        let owners = charges.iter().map(|charge| charge.owner).chain([owner]).unique();
        let spends = owners.flat_map(|owner| self.spends_of(owner, ids_of(owner))).collect_vec();
        let spent: i64 = spends.iter().filter(|spend| spend.owner == owner).map(|spend| spend.amount).sum();
        allowances.draw(spends);

        let opening: i64 = ids_of(owner).into_iter().filter_map(|id| self.opening_balances.get(id)).sum();
        let lasting = lasting.iter().filter(|grant| grant.owner == owner).collect_vec();
        let granted: i64 = lasting.iter().map(|grant| grant.amount).sum();
        let periods = charges.iter().filter(|charge| charge.owner == owner && !charge.is_paid_later);
        let most_granted: i64 = periods.map(|charge| self.largest_amount(charge)).sum();
        ExpectedBalance {
            balance: opening + granted + allowances.used_or_usable(owner, at) - spent,
            rounding: lasting.iter().filter(|grant| grant.is_prorated).count() as i64,
            ceiling: opening + most_granted - spent,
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

    /// Under any table, since an app that missed the webhook cannot know when the charge was made.
    fn largest_amount(&self, charge: &Charge) -> i64 {
        let transaction = &charge.period.transaction;
        let plans = self.plans.iter().filter_map(|(_, table)| table.get(&transaction.product.id));
        plans.map(|plan| plan.amount).max().unwrap_or(0) * i64::from(transaction.quantity)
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
