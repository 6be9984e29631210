//! What one payment grants of one currency.

use super::eligibility::{Eligibility, Mapping};
use super::proration::{Prepaid, share_left};
use crate::wallet::schedule::Schedule;
use crate::{Credit, Funding, Grant, MAX_AMOUNT, Payment, Time};

/// With what it leaves to a plan that replaces it.
#[derive(Clone, Default)]
pub(super) struct Share {
    pub credit: Option<Credit>,
    /// On top, if it is the first payment of its subscription.
    pub bonus: i64,
    /// From when until when it takes the place of the free allowance.
    pub cover: Option<(Time, Time)>,
    /// `None` while nothing has been charged in this chain of switches.
    pub prepaid: Option<Prepaid>,
    /// Whether the chain rests on a payment or a trial that counts here.
    funded: bool,
}

/// A payment in its chain of switches.
struct Plan<'a> {
    payment: &'a Payment<'a>,
    /// What the plan that it replaced had granted.
    replaced: Option<&'a Credit>,
    /// What was unused of that plan.
    left: Option<Prepaid>,
    starts_at: Time,
    /// Earlier than its own start, if it is only the rest of a period.
    period_start: Time,
}

impl Share {
    pub fn of(payments: &[Payment<'_>], index: usize, eligibility: &Eligibility, earlier: &[Self]) -> Self {
        let (plan, payment) = (Plan::of(payments, index, earlier), &payments[index]);
        let (is_charged, before) = (payment.funding == Funding::Charged, payment.switch.map(|it| &earlier[it.from]));
        let is_paid = is_charged || (plan.left.is_some() && matches!(payment.funding, Funding::Free | Funding::Trial));
        let funded = match (payment.funding, before) {
            (Funding::Charged, _) | (Funding::Trial, None) => eligibility.counts,
            (Funding::Free | Funding::Trial, Some(before)) => before.funded && eligibility.is_after_set_up,
            _ => false,
        };
        let grant = eligibility.grant.filter(|_| funded);
        let joined = eligibility.first_mapped.filter(|_| is_paid && grant.is_none());
        let credit = match grant {
            Some(grant) if is_paid => plan.paid_credit(grant),
            Some(grant) => plan.trial_credit(grant, eligibility.rewards_trials),
            None => joined.and_then(|mapping| plan.later_cycles(mapping)),
        };

        let is_lump = |credit: &&Credit| !credit.is_timed();
        let lasting = credit.as_ref().filter(is_lump).map_or(0, |credit| credit.amount);
        let prepaid = match plan.left {
            left if is_charged => Some(left.unwrap_or(Prepaid::nothing(payment)).plus(payment, lasting)),
            left => left,
        };
        let covers_from = match joined {
            // A change of the settings must not take away the free allowance before the plan has paid anything.
            Some(Mapping { follows_free: true, .. }) => {
                credit.as_ref().and_then(|it| it.next_cycle(it.starts_at)).map(|cycle| cycle.start)
            }
            Some(Mapping { since, .. }) => Some(since.max(plan.starts_at)),
            None => (credit.is_some() || (is_paid && grant.is_some())).then_some(plan.starts_at),
        };
        Self {
            bonus: grant.filter(|_| is_charged).map_or(0, |grant| grant.first),
            cover: covers_from.zip(plan.end(credit.as_ref())),
            prepaid: prepaid.map(|prepaid| prepaid.running_as(payment)),
            funded: funded || credit.is_some(),
            credit,
        }
    }

    /// Format 1's amount stands. Only its end is derived again.
    pub fn inherit(&mut self, credit: &Credit, payment: &Payment<'_>) {
        if let (Some(prepaid), None) = (&mut self.prepaid, credit.expires_at) {
            prepaid.credits = credit.amount as f64;
        }
        let mut credit = credit.clone();
        let bought_until = credit.bought_until.take().or(credit.expires_at);
        credit.expires_at = bought_until.map(|end| payment.extended_until().map_or(end, |later| later.max(end)));
        (self.credit, self.funded) = (Some(credit), true);
    }
}

impl<'a> Plan<'a> {
    fn of(payments: &'a [Payment<'a>], index: usize, earlier: &'a [Share]) -> Self {
        let payment = &payments[index];
        let replaced = payment.switch.and_then(|switch| earlier[switch.from].credit.as_ref());
        let left = payment.switch.and_then(|switch| {
            let mut left = earlier[switch.from].prepaid?.left_at(&payments[switch.from], switch.at);
            // Of lasting credits on a schedule, only those of the running cycle have been handed out ahead.
            if let Some(old) = replaced.filter(|old| old.expires_at.is_none() && old.schedule.is_some()) {
                let cycle = old.cycle_at(switch.at);
                let is_refunded = payments[switch.from].refunded_at().is_some();
                let ahead = if cycle.start == old.starts_at { old.given_before.max(old.amount) } else { old.amount };
                let cycle_start = old.schedule.map_or(cycle.start, |it| it.cycle_at(switch.at).start);
                left.credits =
                    if is_refunded { 0.0 } else { ahead as f64 * share_left(cycle_start, cycle.due_at, switch.at) };
            }
            Some(left)
        });
        let same_period = |it: &&'a Payment<'a>| it.switch.filter(|it| it.keeps_cycle).map(|it| &payments[it.from]);
        let first = std::iter::successors(Some(payment), same_period).last().unwrap_or(payment);
        Self {
            payment,
            replaced,
            left,
            starts_at: payment.switch.map_or(payment.terms().start.min(payment.charged_at), |switch| switch.at),
            period_start: first.switch.map_or(first.terms().start, |switch| switch.at),
        }
    }

    fn paid_credit(&self, grant: Grant) -> Option<Credit> {
        let mut credit = self.credit(grant, self.starts_at)?;
        let is_switch = self.payment.switch.is_some();
        let is_charged = self.payment.funding == Funding::Charged;
        match (credit.expires_at, credit.schedule, self.left) {
            (Some(_), ..) => {}
            (None, None, _) if is_switch && !is_charged => credit.amount = 0,
            (None, None, Some(left)) => credit.amount = left.prorate(self.payment, credit.amount),
            (None, Some(schedule), Some(left)) => self.prorate_cycles(&mut credit, schedule, left),
            (None, _, None) => {}
        }
        (credit.amount > 0).then_some(credit)
    }

    /// Lasting credits come only with a charge. Without one, the cycles that were paid for go on, at most as they were.
    fn prorate_cycles(&self, credit: &mut Credit, schedule: Schedule, left: Prepaid) {
        if self.payment.funding == Funding::Charged {
            let cycle = schedule.cycle_at(self.starts_at);
            let gone = 1.0 - share_left(cycle.start, cycle.end, self.starts_at);
            credit.given_before = (left.credits + credit.amount as f64 * gone).round() as i64;
        } else {
            let is_alike = |old: &&Credit| old.schedule.is_some_and(|it| it.every == schedule.every);
            let old = self.replaced.filter(|old| old.expires_at.is_none()).filter(is_alike);
            credit.amount = credit.amount.min(old.map_or(0, |old| old.amount));
            credit.given_before = credit.amount.max(left.credits.round() as i64);
        }
    }

    /// A trial is granted once, and nothing of it rolls over. Switching plans in it earns no more lasting credits.
    fn trial_credit(&self, grant: Grant, rewards_trials: bool) -> Option<Credit> {
        let amount = grant.trial.or(rewards_trials.then_some(grant.amount))?;
        let credit = self.credit(Grant { amount, expires: grant.expires, ..Grant::default() }, self.starts_at)?;
        Some(credit).filter(|it| it.amount > 0 && (it.expires_at.is_some() || self.payment.switch.is_none()))
    }

    /// For a period that was running when its product came to have a schedule.
    fn later_cycles(&self, Mapping { grant, since, .. }: Mapping) -> Option<Credit> {
        let mut credit = self.credit(grant, since.max(self.starts_at))?;
        credit.given_before = credit.amount;
        let is_replaced = self.payment.replaced_at.is_some_and(|at| at <= credit.starts_at);
        let has_more = credit.next_cycle(credit.starts_at).is_some() && !is_replaced;
        has_more.then_some(credit)
    }

    fn credit(&self, grant: Grant, starts_at: Time) -> Option<Credit> {
        let amount = grant.amount.checked_mul(self.payment.quantity.into()).filter(|&it| it <= MAX_AMOUNT)?;
        let period_end = self.payment.credited_until();
        // A lifetime purchase is a period that never ends.
        let schedule = grant.every.filter(|_| !self.payment.terms().is_consumable()).map(|every| Schedule {
            every,
            period_start: self.period_start,
            period_end: period_end.unwrap_or(Time::MAX),
            stops_at: self.payment.terminated_at(),
        });
        let expires_at = schedule.map(Schedule::end).or(period_end).filter(|_| grant.expires);
        let mut credit = Credit::new(amount, starts_at, expires_at);
        credit.schedule = schedule;
        if expires_at.is_some() {
            credit.rollover = grant.rollover;
            credit.follows_since = Some(schedule.map_or(self.period_start, |it| it.cycle_at(starts_at).start));
        }
        Some(credit)
    }

    /// A pack has none.
    fn end(&self, credit: Option<&Credit>) -> Option<Time> {
        let end = self.payment.credited_until().or_else(|| Some(credit?.schedule?.period_end))?;
        Some(self.payment.ended_early_at().map_or(end, |early| early.min(end)))
    }
}
