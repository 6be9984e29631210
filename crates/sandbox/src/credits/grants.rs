//! What each charge grants, which at a switch depends on the chain of switches before it.

use std::collections::HashMap;

use jiff::Timestamp;

use super::CreditOracle;
use super::allowances::{AllowanceKey, Allowances};
use super::charges::{Charge, Owner};
use crate::world::{Period, Switch};
use crate::{Interval, Store};

const LONGEST_RENEWAL_WINDOW: Interval = Interval::hours(24);
const RENEWAL_WINDOWS_A_PERIOD: u64 = 20;

#[derive(Default)]
pub(super) struct Grants<'a> {
    /// Without those that a refund took back.
    pub lasting: Vec<LastingGrant<'a>>,
    pub allowances: Allowances<'a>,
}

pub(super) struct LastingGrant<'a> {
    pub owner: Owner<'a>,
    pub amount: i64,
    pub is_prorated: bool,
}

/// An ordinary payment or a trial, and the switches since.
struct Chain<'a> {
    /// The latest member, and when it took over.
    segment: &'a Period,
    segment_start: Timestamp,
    cycle_start: Timestamp,
    /// The lasting credits and the money that stand for the time from `segment_start` on.
    unused_credits: f64,
    unused_cents: f64,
    /// Its latest charge came at or after the set-up.
    is_funded: bool,
    allowances: Vec<AllowanceKey>,
}

impl<'a> Grants<'a> {
    /// `charges` are oldest first.
    pub fn of(oracle: &CreditOracle, charges: &[Charge<'a>]) -> Self {
        let mut grants = Self::default();
        let mut chains_by_purchase = HashMap::<u64, Chain>::new();
        for charge in charges {
            let left = charge.switch.and_then(|switch| Some((switch, chains_by_purchase.remove(&switch.from)?)));
            let chain = match left {
                Some((switch, chain)) if !chain.is_left_by_ordinary_payment(charge, switch) => {
                    grants.switch(oracle, charge, switch, chain)
                }
                _ => grants.pay(oracle, charge),
            };
            chains_by_purchase.insert(charge.purchase, chain);
        }
        grants
    }

    fn pay(&mut self, oracle: &CreditOracle, charge: &Charge<'a>) -> Chain<'a> {
        let transaction = &charge.period.transaction;
        let is_charged = transaction.price_cents > 0;
        let mut chain = Chain {
            segment: charge.period,
            segment_start: transaction.starts_at,
            cycle_start: transaction.starts_at,
            unused_credits: 0.0,
            unused_cents: transaction.price_cents as f64,
            is_funded: is_charged && transaction.charged_at >= oracle.set_up_at,
            allowances: Vec::new(),
        };
        let Some(plan) = oracle.plan_for(charge).filter(|_| is_charged) else { return chain };
        if plan.expires && charge.period.bought_until.is_some() {
            let opens_at = transaction.charged_at.min(transaction.starts_at);
            chain.allowances.push(self.allowances.open(charge, plan.amount, opens_at, &[]));
        } else {
            chain.unused_credits = plan.amount as f64;
            self.grant_lasting(charge, plan.amount, false);
        }
        chain
    }

    fn switch(&mut self, oracle: &CreditOracle, charge: &Charge<'a>, switch: &Switch, old: Chain<'a>) -> Chain<'a> {
        let transaction = &charge.period.transaction;
        let (now, is_charged) = (transaction.charged_at, transaction.price_cents > 0);
        let unused_share =
            if old.segment.refunded_at.is_some() { 0.0 } else { share_left(old.segment_start, now, switch.old_end) };
        let mut chain = Chain {
            segment: charge.period,
            segment_start: now,
            cycle_start: if switch.keeps_cycle { old.cycle_start } else { now },
            unused_credits: old.unused_credits * unused_share,
            unused_cents: old.unused_cents * unused_share,
            is_funded: if is_charged { now >= oracle.set_up_at } else { old.is_funded },
            allowances: old.allowances,
        };
        self.allowances.close(&chain.allowances, now);

        match oracle.plan_for(charge) {
            Some(plan) if plan.expires && chain.is_funded => {
                let allowance = self.allowances.open(charge, plan.amount, now, &chain.allowances);
                chain.allowances.push(allowance);
            }
            Some(plan) if !plan.expires && is_charged => {
                let prorated = chain.prorate(plan.amount as f64, charge, switch);
                let amount = prorated.map_or(plan.amount, |exact| exact.round().max(0.0) as i64);
                chain.unused_credits += amount as f64;
                self.grant_lasting(charge, amount, prorated.is_some());
            }
            _ => {}
        }
        chain.unused_cents += transaction.price_cents as f64;
        chain
    }

    fn grant_lasting(&mut self, charge: &Charge<'a>, amount: i64, is_prorated: bool) {
        if charge.period.refunded_at.is_none() {
            self.lasting.push(LastingGrant { owner: charge.owner, amount, is_prorated });
        }
    }
}

impl Chain<'_> {
    /// Whether the change ends nothing of value: it pays its way out of a trial, or is as good as a renewal.
    fn is_left_by_ordinary_payment(&self, charge: &Charge, switch: &Switch) -> bool {
        let (old, new) = (&self.segment.transaction, &charge.period.transaction);
        let old_length = Interval::between(old.starts_at, switch.old_end);
        let window = LONGEST_RENEWAL_WINDOW.min(Interval::millis(old_length.as_millis() / RENEWAL_WINDOWS_A_PERIOD));
        let is_renewal = !switch.keeps_cycle && Interval::between(new.charged_at, switch.old_end) <= window;
        new.price_cents > 0 && (old.is_trial() || is_renewal)
    }

    /// The lasting credits of a charged switch. `None` is the whole amount.
    fn prorate(&self, amount: f64, charge: &Charge, switch: &Switch) -> Option<f64> {
        let transaction = &charge.period.transaction;
        if switch.keeps_cycle {
            let worth = amount * share_left(self.cycle_start, transaction.charged_at, switch.old_end);
            let charged = transaction.price_cents as f64;
            Some((worth - self.unused_credits).min(worth * charged / (charged + self.unused_cents)))
        } else if transaction.store == Store::PlayStore {
            // Play gives the unused time back as time, so the credits that stand for it are kept.
            None
        } else {
            Some(amount - self.unused_credits)
        }
    }
}

fn share_left(start: Timestamp, now: Timestamp, end: Timestamp) -> f64 {
    Interval::between(now, end).as_millis() as f64 / Interval::between(start, end).as_millis() as f64
}
