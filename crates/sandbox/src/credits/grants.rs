//! What each charge grants, which at a switch depends on the chain of switches before it.

use jiff::Timestamp;

use super::allowances::{AllowanceKey, Allowances, Carry, Run};
use super::calendar::cycles;
use super::charges::{Charge, Owner};
use super::{CreditOracle, CreditPlan};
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
#[derive(Clone)]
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
    /// Whether anything has been charged in it, and in its subscription so far.
    is_paid: bool,
    was_ever_charged: bool,
    /// Those of each member, with the end of the time that it was bought for. A refunded member has none.
    allowances: Vec<(Timestamp, Vec<AllowanceKey>)>,
}

/// One of the charges, with what is known of it from the others.
#[derive(Clone, Copy)]
struct Member<'c, 'a> {
    charge: &'c Charge<'a>,
    /// When a switch ended it.
    replaced_at: Option<Timestamp>,
}

impl<'a> Grants<'a> {
    /// `charges` are oldest first.
    pub fn of(oracle: &CreditOracle, charges: &[Charge<'a>]) -> Self {
        let mut grants = Self::default();
        let mut chains = Vec::<Chain>::new();
        for (index, charge) in charges.iter().enumerate() {
            let earlier =
                charges[..index].iter().rposition(|earlier| charge.continues(earlier) && !earlier.is_paid_later);
            let is_replaced_by = |later: &&Charge| {
                let is_last = charge.purchase.periods.last().is_some_and(|last| std::ptr::eq(last, charge.period));
                is_last
                    && later.switch.is_some_and(|switch| {
                        switch.from == charge.purchase.id && !is_as_good_as_renewal(charge.period, later, switch)
                    })
            };
            let replaced_at = charges[index..].iter().find(is_replaced_by).map(|it| it.period.transaction.charged_at);
            let (member, old) = (Member { charge, replaced_at }, earlier.map(|earlier| &chains[earlier]));
            let mut chain = match charge.switch.zip(old) {
                Some((switch, old)) if !old.is_left_by_ordinary_payment(charge, switch) => {
                    grants.switch(oracle, member, switch, old)
                }
                _ => grants.pay(oracle, member, old),
            };
            let (is_charged, was_charged) = (
                charge.period.transaction.price_cents > 0,
                charge.purchase.is_return || old.is_some_and(|it| it.was_ever_charged),
            );
            if let Some(plan) = oracle.plan_for(charge).filter(|_| is_charged && !was_charged && charge.end().is_some())
            {
                grants.grant_lasting(charge, plan.first, false);
            }
            chain.was_ever_charged = is_charged || was_charged;
            chains.push(chain);
        }
        grants
    }

    fn pay(&mut self, oracle: &CreditOracle, member: Member<'_, 'a>, old: Option<&Chain<'a>>) -> Chain<'a> {
        let (charge, transaction) = (member.charge, &member.charge.period.transaction);
        let is_charged = transaction.price_cents > 0;
        let plan =
            oracle.plan_for(charge).filter(|_| is_charged || (transaction.is_trial() && !transaction.family_shared));
        let plan = plan.and_then(|plan| if is_charged { Some(plan) } else { plan.as_trial() });
        let mut chain = Chain {
            segment: charge.period,
            segment_start: transaction.starts_at,
            cycle_start: transaction.starts_at,
            unused_credits: 0.0,
            unused_cents: transaction.price_cents as f64,
            is_funded: (is_charged || plan.is_some()) && transaction.charged_at >= oracle.set_up_at,
            is_paid: is_charged,
            was_ever_charged: false,
            allowances: Vec::new(),
        };
        let carry = old.and_then(|old| old.renewed_by(charge)).map_or(Carry::Nothing, Carry::LeftOf);
        if let Some(plan) = plan.filter(|plan| !plan.expires || charge.end().is_none()) {
            chain.unused_credits = plan.amount as f64;
            self.grant_lasting(charge, plan.amount, false);
        }
        self.run(oracle, member, plan, &mut chain, transaction.charged_at.min(transaction.starts_at), carry);
        chain
    }

    fn switch(&mut self, oracle: &CreditOracle, member: Member<'_, 'a>, switch: &Switch, old: &Chain<'a>) -> Chain<'a> {
        let (charge, transaction) = (member.charge, &member.charge.period.transaction);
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
            is_paid: old.is_paid || is_charged,
            ..old.clone()
        };
        let plan = oracle.plan_for(charge).filter(|_| chain.is_funded);
        let plan = plan.and_then(|plan| if chain.is_paid { Some(plan) } else { plan.as_trial() });
        if let Some(plan) = plan.filter(|plan| !plan.expires && is_charged) {
            let prorated = chain.prorate(plan.amount as f64, charge, switch);
            let amount = prorated.map_or(plan.amount, |exact| exact.round().max(0.0) as i64);
            chain.unused_credits += amount as f64;
            self.grant_lasting(charge, amount, prorated.is_some());
        }
        let carry = old.last_allowance().map_or(Carry::Nothing, Carry::SameAs);
        self.run(oracle, member, plan, &mut chain, now, carry);
        chain.unused_cents += transaction.price_cents as f64;
        chain
    }

    /// Opens the allowances of the chain's new member, and has it take the place of the free allowance.
    fn run(
        &mut self,
        oracle: &CreditOracle,
        Member { charge, replaced_at }: Member<'_, 'a>,
        plan: Option<CreditPlan>,
        chain: &mut Chain<'a>,
        start: Timestamp,
        carry: Carry,
    ) {
        let Some(bought_until) = charge.end() else { return };
        let end = [replaced_at, charge.period.refunded_at].into_iter().flatten().fold(bought_until, Timestamp::min);
        let transaction = &charge.period.transaction;
        let is_paid = chain.is_paid && (transaction.price_cents > 0 || charge.switch.is_some());
        let joined = oracle.first_plan_for(charge).filter(|_| plan.is_none() && is_paid);
        if plan.is_some() || joined.is_some() {
            self.allowances.cover(charge, start..charge.period.terminated_at.map_or(end, |at| at.min(end)));
        }
        let running = chain.allowances.iter().filter(|(until, _)| *until > start);
        let earlier: Vec<_> = running.flat_map(|(_, keys)| keys.iter().copied()).collect();
        let run = |from, is_joined| Run {
            period_start: chain.cycle_start,
            time: from..end,
            chain: &earlier,
            carry,
            is_joined,
        };
        let joins_at = start.max(oracle.set_up_at);
        let has_more = |plan: &CreditPlan| {
            let later_cycles = cycles(chain.cycle_start..bought_until, plan.every).into_iter().skip(1);
            replaced_at.is_none_or(|at| at > joins_at)
                && later_cycles
                    .map(|it| it.start)
                    .any(|at| at > joins_at && charge.period.terminated_at.is_none_or(|end| at < end))
        };
        let keys = match (plan.filter(|plan| plan.expires), joined.filter(has_more)) {
            (Some(plan), _) => self.allowances.open(charge, plan, run(start, false)),
            (_, Some(plan)) => self.allowances.open(charge, plan, run(joins_at, true)),
            _ => Vec::new(),
        };
        chain.is_funded |= !keys.is_empty();
        chain.allowances.push((bought_until, if charge.period.refunded_at.is_some() { Vec::new() } else { keys }));
    }

    fn grant_lasting(&mut self, charge: &Charge<'a>, amount: i64, is_prorated: bool) {
        if charge.period.refunded_at.is_none() {
            self.lasting.push(LastingGrant { owner: charge.owner, amount, is_prorated });
        }
    }
}

impl Chain<'_> {
    fn last_allowance(&self) -> Option<AllowanceKey> {
        self.allowances.last()?.1.last().copied()
    }

    /// Its last allowance, if the charge follows it without a lapse.
    fn renewed_by(&self, charge: &Charge) -> Option<AllowanceKey> {
        let gap = self.allowances.last()?.0.duration_since(charge.period.transaction.starts_at).unsigned_abs();
        self.last_allowance().filter(|_| self.segment.terminated_at.is_none() && gap <= LONGEST_RENEWAL_WINDOW.into())
    }

    /// Whether the change ends nothing of value: it pays its way out of a trial, or is as good as a renewal.
    fn is_left_by_ordinary_payment(&self, charge: &Charge, switch: &Switch) -> bool {
        let leaves_trial = charge.period.transaction.price_cents > 0 && self.segment.transaction.is_trial();
        leaves_trial || is_as_good_as_renewal(self.segment, charge, switch)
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

fn is_as_good_as_renewal(old: &Period, charge: &Charge, switch: &Switch) -> bool {
    let (old_length, new) = (Interval::between(old.transaction.starts_at, switch.old_end), &charge.period.transaction);
    let window = LONGEST_RENEWAL_WINDOW.min(Interval::millis(old_length.as_millis() / RENEWAL_WINDOWS_A_PERIOD));
    new.price_cents > 0 && !switch.keeps_cycle && Interval::between(new.charged_at, switch.old_end) <= window
}

fn share_left(start: Timestamp, now: Timestamp, end: Timestamp) -> f64 {
    Interval::between(now, end).as_millis() as f64 / Interval::between(start, end).as_millis() as f64
}
